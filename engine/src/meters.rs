//! What a node counts, and what it can say of itself without asking another. Counting is an atomic addition for each
//! batch or commit, and decides nothing, so a simulation runs the same with it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::RwLock;

use crate::{Engine, Micros, SECOND, TopicId};

/// The upper bounds of a histogram's buckets.
const BOUNDS: [Micros; 17] = [
    100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 2_500_000,
    5_000_000, 10_000_000, 60_000_000,
];

pub fn seconds(length: Micros) -> f64 {
    length as f64 / SECOND as f64
}

#[derive(Debug, Default)]
pub struct Count(AtomicU64);

impl Count {
    pub fn add(&self, more: u64) {
        self.0.fetch_add(more, Ordering::Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// Of lengths of time. `prometheus-client`'s own takes a lock, which all connections would share.
#[derive(Debug, Default)]
pub struct Histogram {
    buckets: [Count; BOUNDS.len() + 1],
    micros: Count,
}

impl Histogram {
    pub fn observe(&self, length: Micros) {
        self.buckets[BOUNDS.partition_point(|bound| *bound < length)].add(1);
        self.micros.add(length.max(0) as u64);
    }

    /// Each one's upper bound in seconds, and how many fell into it and no earlier one.
    pub fn buckets(&self) -> Vec<(f64, u64)> {
        BOUNDS.into_iter().map(seconds).chain([f64::INFINITY]).zip(self.buckets.iter().map(Count::get)).collect()
    }

    pub fn total_seconds(&self) -> f64 {
        seconds(self.micros.get() as Micros)
    }
}

#[derive(Debug, Default)]
pub struct Flow {
    pub rows: Count,
    pub bytes: Count,
}

impl Flow {
    pub fn add(&self, rows: u64, bytes: u64) {
        self.rows.add(rows);
        self.bytes.add(bytes);
    }
}

/// What this node has done with a topic since it started.
#[derive(Debug, Default)]
pub struct Traffic {
    /// Appended as leader.
    pub produced: Flow,
    /// Given to its own readers.
    pub fetched: Flow,
    /// These two are of a sink, whose own table the topic is.
    pub applied: Count,
    pub dead_letters: Count,
}

#[derive(Default)]
pub struct Meters {
    pub commits: Histogram,
    /// Bytes of rows read from other nodes' replicas. A node with no zone shares it with none.
    pub read_from_same_zone: Count,
    pub read_from_other_zones: Count,
    traffic: RwLock<BTreeMap<TopicId, Arc<Traffic>>>,
}

impl Engine {
    /// A dropped topic is forgotten when the next new one is first counted.
    pub fn traffic(&self, topic: TopicId) -> Arc<Traffic> {
        if let Some(traffic) = self.meters.traffic.read().get(&topic) {
            return traffic.clone();
        }
        let (metadata, mut all) = (self.metadata(), self.meters.traffic.write());
        all.retain(|topic, _| !metadata.is_gone(*topic));
        all.entry(topic).or_default().clone()
    }

    /// Of those topics that have had any.
    pub fn all_traffic(&self) -> BTreeMap<TopicId, Arc<Traffic>> {
        self.meters.traffic.read().clone()
    }

    /// The flush rounds that had something to sync.
    pub fn syncs(&self) -> &Histogram {
        &self.store.syncs
    }

    pub fn directory(&self) -> &Path {
        &self.options.directory
    }

    /// The size of this node's segments, by topic. It waits for appends that are under way.
    pub fn log_bytes(&self) -> BTreeMap<TopicId, u64> {
        let mut sizes = BTreeMap::new();
        for log in self.store.logs() {
            *sizes.entry(log.id.topic).or_default() += log.state().segments().map(|it| it.bytes).sum::<u64>();
        }
        sizes
    }

    /// When the oldest of this node's open transactions began.
    pub fn oldest_transaction(&self) -> Option<Micros> {
        self.owner.open_transactions().iter().map(|open| open.started_at).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_falls_into_the_first_bucket_that_reaches_it() {
        let histogram = Histogram::default();
        [-5, 100, 101, 61 * SECOND].into_iter().for_each(|length| histogram.observe(length));
        let filled = Vec::from_iter(histogram.buckets().into_iter().filter(|(_, count)| *count > 0));
        assert_eq!(filled, [(0.0001, 2), (0.00025, 1), (f64::INFINITY, 1)]);
        assert_eq!(histogram.total_seconds(), 61.000201);
    }
}
