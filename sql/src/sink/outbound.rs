//! Handing one poll's rows to another system. It commits them first, and the offsets and dead letters commit here after.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use millrace_connectors::{Batch, Delivery, Hold, Record, Sink};
use millrace_types::tuple::{self, Rows};
use millrace_types::{Error, Result};

use super::batch::{Tallies, Tally};
use super::dead_letter::DeadLetters;
use crate::catalog::{ColumnRef, Connector, Topic};
use crate::duty::{Fault, outside, shown};
use crate::groups::GroupCursor;
use crate::query::Env;
use crate::write::{Layout, Writes};

pub(super) const BATCH_ROWS: usize = 64 << 10;

pub(super) struct Outbound {
    sink: Box<dyn Sink>,
    id: String,
}

impl Outbound {
    pub async fn open(connector: &Connector, source: &Topic) -> Result<Self, Fault> {
        // It can fail by a certificate's file, which may come back.
        let mut sink = connector.system.sink(&connector.options, &source.for_connector()).map_err(Fault::Outside)?;
        outside(sink.open(&connector.id)).await.map(|()| Self { sink, id: connector.id.clone() })
    }

    /// Also gives the error of a row that stops the sink. The rows before that one are delivered.
    pub async fn deliver(
        &mut self,
        env: &Env,
        cursor: &mut GroupCursor,
        writes: &mut Writes,
        rows: &Rows,
    ) -> Result<(Tallies, Option<Error>), Fault> {
        let (source, topic) = (cursor.shape.topic.clone(), cursor.table.group().duty().and_then(|it| it.dead_letter));
        let mut letters = DeadLetters::of(env, topic).await?;
        let (layout, slots) = (Layout(&source), source.schema.user_columns());
        let (mut fields, mut values, mut others) =
            (Vec::new(), Vec::with_capacity(rows.len() * slots.len()), Vec::new());
        for row in rows.iter() {
            tuple::split(row, &mut fields)?;
            values.extend(slots.iter().map(|slot| fields[layout.index_of(*slot)]));
            let key = match source.schema.key[..] {
                [] => None,
                [only] if !source.is_table() => fields[only].map(Cow::Borrowed),
                ref key => source.schema.key_from(|it| fields[key[it]], &mut Vec::new()).map(|key| key.to_vec().into()),
            };
            let [headers, deleted] = [ColumnRef::Headers, ColumnRef::Deleted].map(|it| fields[layout.index_of(it)]);
            others.push((layout.place(&fields)?, key, headers, deleted == Some(&[1])));
        }
        let records = Vec::from_iter(others.iter().enumerate().map(|(index, (place, key, headers, is_tombstone))| {
            let ((partition, offset, timestamp), fields) = (*place, &values[index * slots.len()..][..slots.len()]);
            let (key, headers, is_tombstone) = (key.as_deref(), *headers, *is_tombstone);
            Record { partition, offset, timestamp, fields, key, headers, is_tombstone }
        }));
        let partitions =
            BTreeSet::from_iter(records.chunk_by(|a, b| a.partition == b.partition).map(|it| it[0].partition));
        let holds = cursor.progress(env, &partitions).await?.into_iter().map(|(partition, row)| {
            (partition, Hold { generation: row.generation, seeks: row.seeks, delivered: row.delivered })
        });
        let cluster = format!("{:016x}", env.database.engine.cluster_id().unwrap_or_default());
        let (holds, stops_at_refusal) = (holds.collect(), letters.is_none());
        let batch = Batch { sink: &self.id, cluster: &cluster, records, holds, stops_at_refusal };
        let mut refused = match outside(self.sink.write(&batch)).await? {
            Delivery::Done(refused) => BTreeMap::from_iter(refused),
            Delivery::Behind(offsets) => {
                let sink = &cursor.table.group().name;
                tracing::warn!(sink, ?offsets, "a destination has lost rows, which it gets again");
                return Err(cursor.go_back(env, &offsets).await.into());
            }
        };
        let mut tallies = Tallies::new();
        for (index, &Record { partition, offset, .. }) in batch.records.iter().enumerate() {
            let Some(error) = refused.remove(&index) else {
                let tally = tallies.entry(partition).or_default();
                (tally.next, tally.applied) = (offset + 1, tally.applied + 1);
                continue;
            };
            let placed = source.at_row(&error, partition, offset);
            let Some(letters) = &mut letters else { return Ok((tallies, Some(placed))) };
            letters.add(env, &source, (partition, offset), rows.get(index), &error)?;
            let Tally { next, dead_letters, error, .. } = tallies.entry(partition).or_default();
            (*next, *dead_letters) = (offset + 1, *dead_letters + 1);
            *error = Some((env.database.engine.runtime.wall(), shown(&placed)));
        }
        if let Some(letters) = letters {
            letters.store(env, writes).await?;
        }
        Ok((tallies, None))
    }
}
