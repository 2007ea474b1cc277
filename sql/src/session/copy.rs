//! COPY in and out.

use std::sync::Arc;

use bytes::Bytes;
use futures::{TryFutureExt, TryStreamExt};
use millrace_types::copy::{CopyFormat, Options, Reader, Writer};
use millrace_types::{Format, Result};

use super::client::Link;
use super::{Reply, Session};
use crate::dialect::{Copy, CopySubject, Privileges};
use crate::query::Env;
use crate::semantics::Param;
use crate::write::{Conflict, Producer, RowError, Written, copy_options};

/// Rows are produced in chunks of about this size, however small the client's messages are.
const CHUNK_BYTES: usize = 128 << 10;

fn wire_format(options: &Options) -> Format {
    if options.format == CopyFormat::Binary { Format::Binary } else { Format::Text }
}

impl Session {
    /// Returns the number of rows.
    pub(super) async fn copy(&mut self, copy: &Copy, params: Arc<[Param]>, link: &mut Link<'_>) -> Result<usize> {
        match &copy.subject {
            CopySubject::In { topic, columns } => {
                let env = self.rows_env("COPY FROM", params)?;
                let topic = env.catalog.target(topic)?;
                env.catalog.require(&topic, Privileges::INSERT)?;
                let targets = Producer::targets(&topic, columns)?;
                let (options, sequence) = copy_options(&copy.options, &topic.describe(&targets), true)?;
                let producer = Producer::new(&env, topic, &targets, options.format == CopyFormat::Jsonl)?;
                let mut written = Written::default();
                let Some(sequence) = sequence else {
                    return self.copy_in(&env, &producer, options, &mut written, link).await.map(|()| written.count);
                };
                let turn = self.take_turn(&env, sequence, &mut written, link).await?;
                written.digest = Some(producer.digest(true));
                self.copy_in(&env, &producer, options, &mut written, link).await?;
                let (receipt, is_repeat) = self.receipt(turn, &written)?;
                let count = receipt.count;
                if !is_repeat {
                    self.produced()?.add(receipt);
                }
                Ok(count)
            }
            CopySubject::Out(query) => {
                let mut results = self.query(query, params, link).await?;
                let (options, _) = copy_options(&copy.options, &results.columns, false)?;
                let is_binary = options.format == CopyFormat::Binary;
                link.send_rows(Reply::CopyOut(wire_format(&options), results.columns.len())).await?;
                let writer = Writer::new(results.columns.to_vec(), options, self.context());
                // Some drivers expect the binary header in one message with the first row, as Postgres sends it.
                let mut header = writer.header()?;
                if !is_binary && !header.is_empty() {
                    link.send(Reply::CopyData(&std::mem::take(&mut header)))?;
                }
                let mut count = 0;
                while let Some(mut rows) = link.wait(results.rows.try_next()).await? {
                    count += rows.len();
                    if !header.is_empty() && !rows.is_empty() {
                        writer.row(rows.get(0), &mut header)?;
                        link.send(Reply::CopyData(&std::mem::take(&mut header)))?;
                        rows = rows.slice(1..rows.len());
                    }
                    link.send_rows(Reply::CopyRows(&rows, &writer)).await?;
                    tokio::task::coop::consume_budget().await;
                }
                if is_binary {
                    link.send(Reply::CopyData(&[&header, writer.trailer()].concat()))?;
                }
                link.send(Reply::CopyDone).map(|()| count)
            }
        }
    }

    async fn copy_in(
        &mut self,
        env: &Env,
        producer: &Producer,
        options: Options,
        written: &mut Written,
        link: &mut Link<'_>,
    ) -> Result<()> {
        link.send(Reply::CopyIn(wire_format(&options), producer.inputs.len()))?;
        link.flush().await?;
        let (name, max_row_bytes) = (&producer.topic.name, self.database.limits.max_row_bytes);
        let mut reader = Reader::new(name, producer.inputs.clone(), options, env.context, max_row_bytes);
        let (mut unread, mut is_done, mut deadline) = (Bytes::new(), false, None);
        while !is_done {
            if unread.is_empty() {
                let data = link.copy_data(deadline).await?;
                (is_done, unread) = (data.is_none(), data.unwrap_or_default());
            }
            if is_done { reader.finish() } else { reader.push(&unread.split_to(unread.len().min(CHUNK_BYTES))) }?;
            if is_done || reader.ready_bytes() >= CHUNK_BYTES {
                let (chunk, writes) = (reader.take(), &mut self.txn().work.writes);
                let produce = producer.produce(env, writes, (&chunk.rows, &chunk.omitted), &Conflict::Fail, written);
                let produced = link.wait(produce.map_err(|RowError(error, row)| match row {
                    Some(row) => error.with_context(format!("COPY {name}, line {}", chunk.lines[row])),
                    None => error,
                }));
                produced.await.map_err(|error| self.explain(error))?;
                deadline = self.transaction_deadline();
            }
        }
        Ok(())
    }
}
