//! Reading the committed records of a Kafka topic, from the offsets that the caller keeps.
//!
//! The client's consumer hides two things that must not pass in silence. It retries a failed fetch for ever, so the
//! leaders are [asked](Link::check) where their logs end. And it steps back when a log is shorter than its position,
//! so each poll is compared with what was wanted.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use krafka::consumer::{AutoOffsetReset, Consumer, IsolationLevel};
use krafka::{ConsumerRecord, Kafka, KrafkaError};
use millrace_types::tuple::RowsBuilder;
use millrace_types::{Context, Error, Result, SqlState};
use tokio::time::Instant;

use super::cluster::{self, Cluster, remote, step};
use super::headers;
use super::record::{self, Mapping};
use crate::{Arrival, Arrivals, Options, Source, Start, Table, Wanted};

/// From each broker, while compressed. A larger batch still comes, alone.
const FETCH_BYTES: i32 = 1 << 20;
/// Of one batch.
const MAX_DECOMPRESSED_BYTES: usize = 64 << 20;
/// What one read aims at. The consumer can only count records, so their number follows the size of the last ones.
const READ_BYTES: usize = 4 << 20;
const FIRST_RECORDS: usize = 16;
const MOST_RECORDS: usize = 16 << 10;
/// A poll waits for every broker, so this is how long an idle one can delay the records of another.
const FETCH_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(5);
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
const LONGEST_STALL: Duration = Duration::from_secs(15);
/// In place of a time, when asking for offsets.
const LATEST: i64 = -1;
const EARLIEST: i64 = -2;

type Offsets = BTreeMap<u32, u64>;

pub struct KafkaSource {
    cluster: Cluster,
    mapping: Mapping,
    link: Option<Link>,
    /// Of the last read.
    records: Vec<ConsumerRecord>,
}

struct Link {
    kafka: Kafka,
    topic: String,
    consumer: Consumer,
    most_records: usize,
    /// Where the consumer is, in the partitions that it is assigned.
    positions: Offsets,
    checked_at: Instant,
    /// Since when reads have brought nothing, though there is something.
    stalled_at: Option<Instant>,
}

async fn consumer(kafka: &Kafka, most_records: usize) -> Result<Consumer> {
    let consumer = cluster::consumer(kafka)
        .isolation_level(IsolationLevel::ReadCommitted)
        .auto_offset_reset(AutoOffsetReset::None)
        .fetch_max_bytes(FETCH_BYTES)
        .max_partition_fetch_bytes(FETCH_BYTES)
        .max_decompressed_size(MAX_DECOMPRESSED_BYTES)
        .fetch_max_wait(FETCH_WAIT)
        .max_poll_records(most_records as i32)
        // It then decodes twice what it gives, and keeps the rest for the next poll.
        .max_buffered_records(0);
    step(consumer.build()).await
}

impl Link {
    async fn open(cluster: &Cluster) -> Result<Self> {
        let kafka = step(cluster.client().connect()).await?;
        Ok(Self {
            consumer: consumer(&kafka, FIRST_RECORDS).await?,
            kafka,
            topic: cluster.topic.clone(),
            most_records: FIRST_RECORDS,
            positions: Offsets::new(),
            checked_at: Instant::now(),
            stalled_at: None,
        })
    }

    /// A partition with no record from that time on is left out. [`LATEST`] gives the last stable offset.
    async fn offsets_at(&self, partitions: impl Iterator<Item = u32>, time: i64) -> Result<Offsets> {
        let partitions = Vec::from_iter(partitions.map(|partition| (self.topic.as_str(), partition as i32)));
        let mut offsets = Offsets::new();
        for ((_, partition), offset) in
            step(async { Ok(self.consumer.offsets_for_times(&partitions, time).await) }).await?
        {
            offsets.extend(u64::try_from(offset.map_err(remote)?).map(|offset| (partition as u32, offset)));
        }
        Ok(offsets)
    }

    async fn seek(&mut self, offsets: &Offsets) -> Result<()> {
        if !offsets.keys().eq(self.positions.keys()) {
            step(self.consumer.assign(&self.topic, offsets.keys().map(|it| *it as i32).collect())).await?;
        }
        for (partition, offset) in offsets.iter().filter(|(it, offset)| self.positions.get(it) != Some(offset)) {
            let offset = i64::try_from(*offset).map_err(|_| self.beyond_end(*partition, *offset))?;
            step(self.consumer.seek(&self.topic, *partition as i32, offset)).await?;
        }
        self.positions.clone_from(offsets);
        Ok(())
    }

    fn beyond_end(&self, partition: u32, offset: u64) -> Error {
        let topic = &self.topic;
        SqlState::WRONG_STATE.error(format!(
            "offset {offset} is beyond the end of partition {partition} of Kafka topic \"{topic}\", \
             which has lost records or was made anew"
        ))
    }

    /// Why the brokers do not have the consumer's position in one of these.
    async fn out_of_range(&self, partitions: &[(String, i32)]) -> Result<Error> {
        let firsts = self.offsets_at(partitions.iter().map(|(_, partition)| *partition as u32), EARLIEST).await?;
        let places = firsts.iter().filter_map(|(it, first)| Some((*it, *self.positions.get(it)?, *first)));
        Ok(match places.min_by_key(|(_, offset, first)| offset >= first) {
            Some((partition, offset, first)) if offset < first => SqlState::NUMERIC_OUT_OF_RANGE.error(format!(
                "offset {offset} of partition {partition} of Kafka topic \"{}\" has expired, and the first is {first}",
                self.topic
            )),
            Some((partition, offset, _)) => self.beyond_end(partition, offset),
            None => SqlState::PROTOCOL_VIOLATION.error("Kafka does not say where a partition starts"),
        })
    }

    /// Also gives the positions that have moved.
    async fn poll(&mut self, wait: Duration) -> Result<(Vec<ConsumerRecord>, Offsets)> {
        let records = match step(async { Ok(self.consumer.poll(wait).await) }).await? {
            Err(KrafkaError::NoOffset { partitions }) => return Err(self.out_of_range(&partitions).await?),
            other => other.map_err(remote)?,
        };
        let mut moved = Offsets::new();
        for (&partition, &before) in &self.positions {
            let after = self.consumer.position(&self.topic, partition as i32).await;
            match after.and_then(|after| u64::try_from(after).ok()).filter(|after| *after >= before) {
                Some(after) => moved.extend((after > before).then_some((partition, after))),
                None => return Err(self.beyond_end(partition, before)),
            }
        }
        for record in &records {
            let before = self.positions.get(&(record.partition as u32)).copied().unwrap_or(u64::MAX);
            if u64::try_from(record.offset).map_or(true, |offset| offset < before) {
                return Err(self.beyond_end(record.partition as u32, before));
            }
        }
        self.positions.extend(&moved);
        Ok((records, moved))
    }

    /// Fails unless every leader answers. Otherwise it tells whether they have more.
    async fn check(&mut self, cluster: &Cluster) -> Result<bool> {
        cluster.partitions(&self.consumer).await?;
        let ends = self.offsets_at(self.positions.keys().copied(), LATEST).await?;
        self.checked_at = Instant::now();
        Ok(self.positions.iter().any(|(partition, offset)| ends.get(partition) > Some(offset)))
    }

    async fn read(&mut self, cluster: &Cluster, wanted: &Wanted) -> Result<(Vec<ConsumerRecord>, Offsets)> {
        self.seek(&wanted.offsets).await?;
        // First without waiting, or an idle broker would set the pace of a backlog.
        let (mut records, mut moved) = self.poll(Duration::ZERO).await?;
        if moved.is_empty() && !wanted.wait.is_zero() {
            (records, moved) = self.poll(wanted.wait.min(LONGEST_WAIT)).await?;
        }
        let is_due = moved.is_empty() || self.checked_at.elapsed() > CHECK_INTERVAL;
        let is_stalled = is_due && self.check(cluster).await? && moved.is_empty();
        self.stalled_at = is_stalled.then(|| self.stalled_at.unwrap_or_else(Instant::now));
        if self.stalled_at.is_some_and(|since| since.elapsed() > LONGEST_STALL) {
            let message =
                format!("Kafka does not give the records of topic \"{}\": may this user read it?", self.topic);
            return Err(SqlState::CONNECTION_FAILURE.error(message));
        }
        Ok((records, moved))
    }

    /// Takes another consumer if the last read's records call for far fewer or far more at a time.
    async fn adapt(&mut self, records: usize, bytes: usize) -> Result<()> {
        let suited = (READ_BYTES * records / bytes.max(1)).clamp(1, MOST_RECORDS.min(self.most_records * 32));
        let is_too_few = records == self.most_records && suited >= 2 * self.most_records;
        if is_too_few || (records > 0 && suited < self.most_records / 2) {
            step(self.consumer.close()).await?;
            (self.consumer, self.most_records) = (consumer(&self.kafka, suited).await?, suited);
            self.positions.clear();
        }
        Ok(())
    }
}

impl KafkaSource {
    pub fn new(options: &Options, table: &Table) -> Result<Self> {
        options.check_known(&[cluster::OPTIONS, record::OPTIONS].concat())?;
        let (cluster, mapping) = (Cluster::new(options)?, Mapping::new(options, table)?);
        Ok(Self { cluster, mapping, link: None, records: Vec::new() })
    }

    /// Only a call that succeeds puts it back, since any other leaves the consumer at no known place.
    async fn take_link(&mut self) -> Result<Link> {
        match self.link.take() {
            Some(link) => Ok(link),
            None => Link::open(&self.cluster).await,
        }
    }
}

fn decode(mapping: &Mapping, records: &[ConsumerRecord], context: &Context) -> Arrivals {
    let (mut arrivals, mut rows, mut row) = (Arrivals::default(), RowsBuilder::default(), Vec::new());
    for (index, record) in records.iter().enumerate() {
        row.clear();
        let fault = match mapping.put_row(record, context, &mut row) {
            Ok(omitted) => {
                rows.push_tuple(&row);
                arrivals.omitted.extend(omitted.into_iter().map(|column| (index, column)));
                None
            }
            Err(error) => {
                rows.push(std::iter::repeat_n(None, mapping.table.columns.len() + 1));
                let is_of_data = error.state.0.starts_with("22");
                Some(if is_of_data { error } else { SqlState::DATA_EXCEPTION.error(error.to_string()) })
            }
        };
        arrivals.records.push(Arrival {
            partition: record.partition as u32,
            offset: record.offset as u64,
            timestamp: record.timestamp.saturating_mul(1000),
            is_tombstone: fault.is_none() && mapping.is_tombstone(record),
            fault,
        });
    }
    Arrivals { rows: rows.finish(), ..arrivals }
}

fn size(record: &ConsumerRecord) -> usize {
    let length = |bytes: &Option<bytes::Bytes>| bytes.as_ref().map_or(0, |bytes| bytes.len());
    let headers = record.headers.iter().map(|header| size_of_val(header) + header.0.len() + length(&header.1));
    length(&record.key) + length(&record.value) + headers.sum::<usize>()
}

#[async_trait]
impl Source for KafkaSource {
    async fn locate(&mut self, start: Start) -> Result<Vec<u64>> {
        let link = self.take_link().await?;
        let partitions = 0..self.cluster.partitions(&link.consumer).await?;
        // The end comes first, so that no record can slip in between the two answers and be passed over.
        let bound = if start == Start::Earliest { EARLIEST } else { LATEST };
        let mut offsets = link.offsets_at(partitions.clone(), bound).await?;
        if let Start::Timestamp(micros) = start {
            let millis = (micros.max(0) as u64).div_ceil(1000) as i64;
            offsets.extend(link.offsets_at(partitions.clone(), millis).await?);
        }
        self.link = Some(link);
        let offsets: Option<Vec<u64>> = partitions.map(|partition| offsets.get(&partition).copied()).collect();
        offsets.ok_or_else(|| SqlState::CONNECTION_FAILURE.error("Kafka does not say where a partition starts or ends"))
    }

    async fn read(&mut self, wanted: &Wanted) -> Result<Arrivals> {
        self.records.clear();
        let mut link = self.take_link().await?;
        let (records, next) = link.read(&self.cluster, wanted).await?;
        let arrivals = Arrivals { next, ..decode(&self.mapping, &records, &wanted.context) };
        let decoded = arrivals.rows.byte_size() + size_of_val(&arrivals.omitted[..]);
        link.adapt(records.len(), decoded.max(records.iter().map(size).sum())).await?;
        (self.link, self.records) = (Some(link), records);
        Ok(arrivals)
    }

    fn original(&self, index: usize) -> Option<String> {
        self.records.get(index).map(headers::with_record)
    }
}
