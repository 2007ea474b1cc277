//! Copying rows into the partitions that this node leads, a topic at a time.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, join_all};
use millrace_connectors::mirror::{Link, Reader};
use millrace_connectors::{Arrivals, Source as _, Start, Wanted};
use millrace_engine::log::{BatchBuilder, Entry, Record};
use millrace_engine::txn::Target;
use millrace_engine::{Epoch, LogId, Micros, Offset, TopicId};
use millrace_types::tuple::{self, put_count, put_field};
use millrace_types::{Error, Result, SqlState};
use tokio::time::Instant;

use super::{contain, lineage};
use crate::catalog::{OnExpired, Source, Topic};
use crate::duty::{Fault, Worker, outside};
use crate::error::ToSql;
use crate::query::Env;
use crate::source::{WAIT, led};
use crate::write::batch_bytes;

/// Among several topics, one that has given nothing is left alone for twice as long each time, between these.
const RESTS: (Duration, Duration) = (Duration::from_millis(20), Duration::from_secs(2));

pub(super) struct Copier {
    table: Arc<Topic>,
    source: Source,
    link: Option<Link>,
    feeds: HashMap<TopicId, Feed>,
}

/// One version of a topic, in the partitions that are led here.
struct Feed {
    topic: Arc<Topic>,
    led: Vec<(LogId, Epoch)>,
    origin: Reader,
    is_checked: bool,
    rest: Duration,
    due: Instant,
    trouble: Option<Error>,
}

impl Worker for Copier {
    fn step(&mut self, env: Env) -> BoxFuture<'_, Result<Option<Error>, Fault>> {
        Box::pin(async move {
            let result = self.round(&env).await;
            if result.is_err() {
                (self.link, self.feeds) = Default::default();
            }
            result.map(|()| self.feeds.values().find_map(|feed| feed.trouble.clone()))
        })
    }
}

impl Copier {
    pub fn new(table: Arc<Topic>, source: Source) -> Self {
        Self { table, source, link: None, feeds: HashMap::new() }
    }

    async fn round(&mut self, env: &Env) -> Result<(), Fault> {
        let mut before = std::mem::take(&mut self.feeds);
        for topic in Vec::from_iter(env.catalog.mirrored_by(&self.table)) {
            let (led, Some(original)) = (led(env, topic), topic.original()) else { continue };
            let feed = match before.remove(&topic.id) {
                _ if led.is_empty() => continue,
                Some(feed) if feed.topic.version == topic.version && feed.led == led => feed,
                _ => {
                    let link = match &mut self.link {
                        Some(link) => link,
                        none => none.insert(super::connect(&self.source).await?.1),
                    };
                    let (version, name) =
                        ((original.id.as_str(), original.version), [&*original.schema, &original.name]);
                    let origin = link.reader(version, name, topic.config.partitions, topic.for_connector());
                    let (topic, rest, due) = (topic.clone(), RESTS.0, Instant::now());
                    Feed { topic, led, origin, is_checked: false, rest, due, trouble: None }
                }
            };
            self.feeds.insert(topic.id, feed);
        }
        self.link.take_if(|_| self.feeds.is_empty());
        let wait = if self.feeds.len() == 1 { WAIT } else { Duration::ZERO };
        for feed in self.feeds.values_mut().filter(|feed| feed.due <= Instant::now()) {
            let copied = Box::pin(feed.copy(env, &self.table, wait)).await;
            (feed.rest, feed.due) = match copied {
                Ok(has_rows) if has_rows || !wait.is_zero() => (RESTS.0, Instant::now()),
                _ => ((feed.rest * 2).min(RESTS.1), Instant::now() + feed.rest),
            };
            feed.trouble = copied.err().map_or(Ok(None), |fault| contain(&self.source, &feed.topic.name, fault))?;
        }
        let (due, mut changes) = (self.feeds.values().map(|feed| feed.due).min(), env.database.engine.watch_metadata());
        if Arc::ptr_eq(&env.catalog.committed.metadata, &env.database.engine.metadata()) {
            drop(tokio::time::timeout_at(due.unwrap_or(Instant::now() + WAIT), changes.changed()).await);
        }
        Ok(())
    }
}

/// Each partition's rows, in a batch for each run that has one time and no gap.
fn batches(topic: &Topic, arrivals: &Arrivals) -> Result<BTreeMap<u32, Vec<Entry>>> {
    let (schema, mut runs) = (&topic.schema, BTreeMap::<u32, Vec<(Offset, Micros, BatchBuilder)>>::new());
    let (mut given, mut fields, mut row, mut key) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (arrival, tuple) in arrivals.records.iter().zip(arrivals.rows.iter()) {
        tuple::split(tuple, &mut given)?;
        let (headers, mut values) = (given.pop().flatten(), given.iter().copied());
        fields.clear();
        fields.extend(schema.slots.iter().map(|column| if column.is_dropped { None } else { values.next().flatten() }));
        row.clear();
        put_count(&mut row, fields.len());
        fields.iter().for_each(|field| put_field(&mut row, *field));
        let key = schema.key_from(|place| fields[schema.key[place]], &mut key);
        if topic.config.is_keyed() && key.is_none() || arrival.is_tombstone && !topic.config.is_keyed() {
            return Err(SqlState::DATA_CORRUPTED.error("the origin gave a row that does not fit the topic's key"));
        }
        let runs = runs.entry(arrival.partition).or_default();
        let goes_on = |(first, time, batch): &(Offset, Micros, BatchBuilder)| {
            (first + u64::from(batch.rows()), *time) == (arrival.offset, arrival.timestamp)
                && batch.body_bytes() < batch_bytes(topic)
        };
        if !runs.last().is_some_and(goes_on) {
            runs.push((arrival.offset, arrival.timestamp, BatchBuilder::with_capacity(0)));
        }
        let record = Record { key, headers, is_tombstone: arrival.is_tombstone, row: &row };
        runs.last_mut().into_iter().for_each(|(_, _, batch)| batch.push(record));
    }
    let finish = |(first_offset, timestamp, batch): (Offset, Micros, BatchBuilder)| {
        let mut entry = batch.finish(topic.config.compression, schema.version);
        (entry.header.first_offset, entry.header.timestamp) = (first_offset, timestamp);
        entry
    };
    Ok(runs.into_iter().map(|(partition, runs)| (partition, runs.into_iter().map(finish).collect())).collect())
}

impl Feed {
    /// Returns whether there were rows.
    async fn copy(&mut self, env: &Env, source: &Topic, wait: Duration) -> Result<bool, Fault> {
        let (engine, topic) = (&env.database.engine, self.topic.clone());
        let reach =
            |(log, epoch): &(LogId, Epoch)| engine.reach_as_leader(*log, *epoch).map(|reach| (log.partition, reach));
        let reaches = self.led.iter().map(reach).collect::<Result<BTreeMap<_, _>, _>>().sql()?;
        if !self.is_checked {
            lineage::check(env, &mut self.origin, &reaches, true).await?;
            self.is_checked = true;
        }
        // A partition starts anew beyond its end if it was truncated, or if it has had nothing yet and the origin's starts there.
        let mut starts = BTreeMap::from_iter(reaches.keys().map(|it| (*it, topic.truncated_offset(*it))));
        let offsets = reaches.iter().map(|(it, reach)| (*it, reach.end_offset.max(starts[it]))).collect();
        let mut wanted = Wanted { offsets, wait, context: env.context };
        let arrivals = match outside(self.origin.read(&wanted)).await {
            Err(Fault::Outside(error)) if error.state == SqlState::NUMERIC_OUT_OF_RANGE => {
                let firsts = outside(self.origin.locate(Start::Earliest)).await?;
                for (partition, offset) in &mut wanted.offsets {
                    let first = firsts[*partition as usize];
                    if first > *offset && reaches[partition].end_offset == 0 {
                        starts.insert(*partition, first);
                    } else if first > *offset && source.group().on_expired == OnExpired::Error {
                        return Err(Fault::Final(error));
                    } else if first > *offset {
                        let skipped = *offset..first;
                        tracing::warn!(
                            topic = topic.name,
                            partition,
                            ?skipped,
                            "a mirror has skipped rows that expired"
                        );
                    }
                    *offset = first.max(*offset);
                }
                outside(self.origin.read(&wanted)).await?
            }
            arrivals => arrivals?,
        };
        let (mut batches, mut appends) = (batches(&topic, &arrivals)?, Vec::new());
        for (log, epoch) in &self.led {
            let (config, ends) = (&topic.config, (starts[&log.partition], reaches[&log.partition].end_offset));
            let (segment_bytes, batches) = (config.segment_bytes, batches.remove(&log.partition).unwrap_or_default());
            let target = Target { log: *log, segment_bytes, fsync: config.fsync, constraints: topic.constraints };
            if ends.0 > ends.1 || !batches.is_empty() {
                appends.push(engine.append_mirrored(target, *epoch, ends, batches));
            }
        }
        join_all(appends).await.into_iter().collect::<Result<(), _>>().sql()?;
        engine.traffic(source.id).applied.add(arrivals.records.len() as u64);
        Ok(!arrivals.records.is_empty())
    }
}
