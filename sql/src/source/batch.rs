//! Writing one read's records, in order, in one transaction.

use std::ops::Range;
use std::sync::Arc;

use millrace_connectors::{Arrival, Arrivals, Source};
use millrace_types::tuple::{self, Rows, RowsBuilder, put_field};
use millrace_types::{Error, Result};

use crate::catalog::{ColumnRef, Group, Topic};
use crate::dialect::Privileges;
use crate::duty::{is_of_row, shown};
use crate::query::Env;
use crate::sink::{DeadLetters, Tallies};
use crate::write::{Conflict, Producer, Writes, Written};

pub(super) struct Batch<'a> {
    env: &'a Env,
    producer: Producer,
    writes: &'a mut Writes,
    arrivals: &'a Arrivals,
    /// As the producer takes them.
    rows: Rows,
}

/// Adds the partition that keeps each row in order with its neighbours.
fn with_partitions(arrivals: &Arrivals, topic: &Topic) -> Result<Rows> {
    let mut rows = RowsBuilder::with_capacity(arrivals.rows.byte_size() + 8 * arrivals.rows.len());
    for (row, record) in arrivals.rows.iter().zip(&arrivals.records) {
        rows.push_with(tuple::field_count(row) + 1, |out| {
            out.extend_from_slice(&row[2..]);
            put_field(out, Some(&(record.partition % topic.config.partitions).to_be_bytes()));
            Ok(())
        })?;
    }
    Ok(rows.finish())
}

impl<'a> Batch<'a> {
    /// Also gives the error of a record that stops the source. The records before that one are written.
    pub async fn apply(
        env: &'a Env,
        group: &Group,
        topic: Arc<Topic>,
        writes: &'a mut Writes,
        arrivals: &'a Arrivals,
        source: &mut dyn Source,
    ) -> Result<(Tallies, Option<Error>)> {
        let changes = if topic.config.is_keyed() { &[Privileges::UPDATE, Privileges::DELETE][..] } else { &[] };
        [Privileges::INSERT].iter().chain(changes).try_for_each(|needed| env.catalog.require(&topic, *needed))?;
        let (mut targets, mut rows) = ([topic.schema.user_columns(), vec![ColumnRef::Headers]].concat(), None);
        if topic.schema.key.is_empty() {
            targets.push(ColumnRef::Partition);
            rows = Some(with_partitions(arrivals, &topic)?);
        }
        let (producer, rows) =
            (Producer::new(env, topic, &targets, true)?, rows.unwrap_or_else(|| arrivals.rows.clone()));
        let mut letters = DeadLetters::of(env, group.duty().and_then(|duty| duty.dead_letter)).await?;
        let (mut batch, records) = (Self { env, producer, writes, arrivals, rows }, &arrivals.records);
        let (mut tallies, mut next, mut length) = (Tallies::new(), 0, records.len());
        while next < records.len() {
            let sound = records[next..].iter().take(length).take_while(|record| record.fault.is_none()).count();
            let error = match &records[next].fault {
                Some(fault) => fault.clone(),
                None => match batch.try_run(next..next + sound).await {
                    Ok(()) => {
                        for record in &records[next..next + sound] {
                            let tally = tallies.entry(record.partition).or_default();
                            (tally.next, tally.applied) = (record.offset + 1, tally.applied + 1);
                        }
                        (next, length) = (next + sound, length.max(sound * 2));
                        continue;
                    }
                    Err(error) if !is_of_row(&error) => return Err(error),
                    Err(_) if sound > 1 => {
                        length = sound / 2;
                        continue;
                    }
                    Err(error) => error,
                },
            };
            let Arrival { partition, offset, .. } = records[next];
            let placed = error.state.error(format!("{error}, in partition {partition} at offset {offset}"));
            let Some(letters) = &mut letters else { return Ok((tallies, Some(placed))) };
            letters.add_json(env, &group.name, (partition, offset), source.original(next).as_deref(), &error)?;
            let tally = tallies.entry(partition).or_default();
            (tally.next, tally.dead_letters) = (offset + 1, tally.dead_letters + 1);
            (tally.error, next) = (Some((env.database.engine.runtime.wall(), shown(&placed))), next + 1);
        }
        if let Some(letters) = letters {
            letters.store(env, batch.writes).await?;
        }
        Ok((tallies, None))
    }

    /// A run that fails is undone.
    async fn try_run(&mut self, run: Range<usize>) -> Result<()> {
        let mark = self.writes.mark();
        self.run(run).await.inspect_err(|_| self.writes.roll_back_to(mark))
    }

    async fn run(&mut self, run: Range<usize>) -> Result<()> {
        let (Arrivals { records, omitted, .. }, mut first) = (self.arrivals, run.start);
        for alike in Vec::from_iter(records[run].chunk_by(|a, b| a.is_tombstone == b.is_tombstone)) {
            let (part, mut written) = (first..first + alike.len(), Written::default());
            let later = &omitted[omitted.partition_point(|(row, _)| *row < part.start)..];
            let inside = later.iter().take_while(|(row, _)| *row < part.end);
            let omitted = Vec::from_iter(inside.map(|(row, column)| (row - first, *column)));
            let rows = self.rows.slice(part);
            match alike[0].is_tombstone {
                true => self.producer.delete(self.env, self.writes, &rows).await?,
                false => {
                    (self.producer.produce(self.env, self.writes, (&rows, &omitted), &Conflict::Replace, &mut written))
                        .await
                        .map_err(|error| error.0)?
                }
            }
            first += alike.len();
        }
        Ok(())
    }
}
