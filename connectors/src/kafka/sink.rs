//! Writing to a Kafka topic, at least once.
//!
//! When one of a partition's batches fails, the client goes on to send the next. So records go in waves, each of which
//! is at most one batch for each partition and is acknowledged before the next leaves. That keeps the order through any
//! failure. A broker refuses a whole batch for one record, so a refused wave is halved until that record is alone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use krafka::admin::{ConfigResource, DescribeConfigsOptions};
use krafka::consumer::Consumer;
use krafka::producer::{Acks, Producer, murmur2};
use krafka::{CloseOptions, Compression, Kafka};
use millrace_types::{Context, Error, Result, SqlState};

use super::cluster::{self, Cluster, REQUEST_TIMEOUT, remote, step};
use super::headers;
use super::record::{self, Mapping};
use crate::{Batch, Delivery, Options, Record, Sink, Table};

const MAX_RECORD_BYTES: usize = 32 << 20;
const WAVE_BYTES: usize = 4 << 20;
const BATCH_BYTES: usize = 512 << 10;
/// For a topic whose own limit this user may not see.
const CAUTIOUS_BATCH_BYTES: usize = 64 << 10;
/// Longer than a wave takes to queue, so that only the flush at its end closes a batch.
const LINGER: Duration = Duration::from_secs(5);
/// How long a topic that the broker makes on demand may take to appear.
const CREATION_TIMEOUT: Duration = Duration::from_secs(5);
const COMPRESSIONS: [(&str, Compression); 4] = [
    ("none", Compression::None),
    ("gzip", Compression::Gzip),
    ("snappy", Compression::Snappy),
    ("lz4", Compression::Lz4),
];

pub struct KafkaSink {
    cluster: Cluster,
    mapping: Mapping,
    compression: Compression,
    link: Option<Link>,
}

struct Link {
    producer: Arc<Producer>,
    /// The producer would not notice new partitions by itself.
    metadata: Consumer,
    limits: Limits,
}

struct Limits {
    batch_bytes: usize,
    is_compacted: bool,
}

/// Records, each with its index in the [`Batch`].
type Wave = Vec<(usize, krafka::Record)>;

impl Limits {
    async fn of(kafka: &Kafka, topic: &str) -> Self {
        let (resource, options) = (ConfigResource::topic(topic), DescribeConfigsOptions::default());
        let described = kafka.admin().describe_configs([resource.clone()], options.timeout(REQUEST_TIMEOUT / 2)).await;
        let entries = described.ok().and_then(|mut all| all.remove(&resource)?.ok()).unwrap_or_default();
        let setting = |name| entries.iter().find(|entry| entry.name == name)?.value.as_deref();
        let most = setting("max.message.bytes").and_then(|bytes| bytes.parse::<usize>().ok());
        // That leaves room for the batch's own header, and for compression that gains nothing.
        let batch_bytes = most.map_or(CAUTIOUS_BATCH_BYTES, |most| (most / 2).clamp(1, BATCH_BYTES));
        Self { batch_bytes, is_compacted: setting("cleanup.policy").is_some_and(|policy| policy.contains("compact")) }
    }

    /// Spares the search for a record that is sure to be refused.
    fn check(&self, record: krafka::Record) -> Result<krafka::Record> {
        if record.estimated_size() > MAX_RECORD_BYTES {
            return Err(SqlState::LIMIT_EXCEEDED.error(format!("the record is larger than {MAX_RECORD_BYTES} bytes")));
        }
        if self.is_compacted && record.key.is_none() {
            return Err(SqlState::NULL_NOT_ALLOWED.error("the record has no key, and the Kafka topic is compacted"));
        }
        record.validate().map_err(|error| SqlState::LIMIT_EXCEEDED.error(error.to_string()))?;
        Ok(record)
    }
}

impl Link {
    /// Gives the records to send again, which are all from each partition's first refused one, and why.
    async fn send(&self, mut wave: Wave) -> Result<Option<(Wave, Error)>> {
        let answers = step(async {
            let mut handles = Vec::with_capacity(wave.len());
            for (_, record) in &wave {
                handles.push(self.producer.enqueue(record.clone()).await?);
            }
            self.producer.flush().await?;
            let mut answers = Vec::with_capacity(wave.len());
            for handle in handles {
                answers.push(handle.await.err());
            }
            Ok(answers)
        });
        let (mut refusal, mut partitions, mut settled) = (None, BTreeSet::new(), Vec::new());
        for (answer, (_, record)) in answers.await?.into_iter().zip(&wave) {
            if let Some(error) = answer.filter(|_| partitions.insert(record.partition)).map(remote) {
                if ![SqlState::LIMIT_EXCEEDED, SqlState::DATA_EXCEPTION].contains(&error.state) {
                    return Err(error);
                }
                refusal = Some(error);
            }
            settled.push(!partitions.contains(&record.partition));
        }
        let mut settled = settled.into_iter();
        wave.retain(|_| settled.next() == Some(false));
        Ok(refusal.map(|error| (wave, error)))
    }

    async fn deliver(&self, wave: Wave, stops_at_refusal: bool) -> Result<Vec<(usize, Error)>> {
        let (mut waves, mut refused) = (vec![wave], Vec::new());
        while let Some(wave) = waves.pop().filter(|_| !stops_at_refusal || refused.is_empty()) {
            let is_alone = wave.len() == 1;
            match self.send(wave).await? {
                None => {}
                Some((wave, error)) if is_alone => refused.push((wave[0].0, error)),
                Some((mut head, _)) => waves.extend([head.split_off(head.len() / 2), head]),
            }
        }
        Ok(refused)
    }
}

/// Left alone, the producer would go on trying, and its records could land behind those of its successor.
impl Drop for Link {
    fn drop(&mut self) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let producer = self.producer.clone();
            runtime.spawn(async move { producer.close_with(CloseOptions::new().timeout(Duration::ZERO)).await });
        }
    }
}

impl KafkaSink {
    pub fn new(options: &Options, table: &Table) -> Result<Self> {
        options.check_known(&[cluster::OPTIONS, record::OPTIONS, &["compression"]].concat())?;
        let compression = options.choice("compression", &COMPRESSIONS)?.unwrap_or(Compression::None);
        Ok(Self { cluster: Cluster::new(options)?, mapping: Mapping::new(options, table)?, compression, link: None })
    }

    fn encode(&self, record: &Record<'_>, partitions: u32) -> Result<krafka::Record> {
        let (context, mut out) = (Context::default(), krafka::Record::new(&self.cluster.topic, ""));
        (out.key, out.value) = (self.mapping.key(record, &context)?, self.mapping.value(record, &context)?);
        if let Some(jsonb) = record.headers.filter(|_| !record.is_tombstone) {
            out.headers = headers::of(jsonb, &context)?;
        }
        let spread = out.key.as_ref().map_or(record.partition, |key| murmur2(key) & 0x7fff_ffff);
        Ok(out.partition((spread % partitions) as i32).timestamp(record.timestamp.div_euclid(1000)))
    }
}

#[async_trait]
impl Sink for KafkaSink {
    async fn open(&mut self, _sink: &str) -> Result<()> {
        let kafka = step(self.cluster.client().allow_auto_create_topics(true).connect()).await?;
        let producer = (kafka.producer().acks(Acks::All).idempotent(true).metrics_push(false))
            .compression(self.compression)
            .batch_size(BATCH_BYTES)
            .buffer_memory(MAX_RECORD_BYTES)
            .linger(LINGER)
            .delivery_timeout(LINGER + REQUEST_TIMEOUT)
            .max_block(CREATION_TIMEOUT);
        let producer = Arc::new(step(producer.build()).await?);
        step(producer.partitions_for(&self.cluster.topic)).await?;
        let metadata = step(cluster::consumer(&kafka).build()).await?;
        self.link = Some(Link { producer, metadata, limits: Limits::of(&kafka, &self.cluster.topic).await });
        Ok(())
    }

    async fn write(&mut self, batch: &Batch<'_>) -> Result<Delivery> {
        let link = self.link.as_ref().ok_or_else(|| Error::internal("a sink is not open"))?;
        let partitions = self.cluster.partitions(&link.metadata).await?;
        let encode = |index| self.encode(&batch.records[index], partitions).and_then(|it| link.limits.check(it));
        let mut records = (0..batch.records.len()).map(encode).enumerate().peekable();
        let mut refused = Vec::new();
        while records.peek().is_some() && (refused.is_empty() || !batch.stops_at_refusal) {
            let (mut wave, mut unfit, mut bytes, mut total) = (Wave::new(), Vec::new(), BTreeMap::new(), 0);
            // A record that is larger than a batch goes alone.
            let mut fits = |record: &krafka::Record| {
                let (size, is_first) = (record.estimated_size(), total == 0);
                let batched = bytes.entry(record.partition).or_insert(0);
                *batched += size;
                total += if size > link.limits.batch_bytes { WAVE_BYTES } else { size };
                is_first || (*batched <= link.limits.batch_bytes && total <= WAVE_BYTES)
            };
            while (unfit.is_empty() || !batch.stops_at_refusal)
                && let Some((index, record)) = records.next_if(|(_, it)| it.as_ref().map_or(true, &mut fits))
            {
                match record {
                    Ok(record) => wave.push((index, record)),
                    Err(error) => unfit.push((index, error)),
                }
            }
            refused.extend(link.deliver(wave, batch.stops_at_refusal).await?.into_iter().chain(unfit));
        }
        refused.sort_by_key(|(index, _)| *index);
        refused.truncate(if batch.stops_at_refusal { 1 } else { usize::MAX });
        Ok(Delivery::Done(refused))
    }
}
