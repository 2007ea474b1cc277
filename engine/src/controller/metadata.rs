//! The cluster's metadata, and the commands that change it. Applying a command is deterministic, so every controller
//! that applies the same Raft log holds the same metadata.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::log::Compression;
use crate::{Error, Micros, Offset, Result, TopicId, TxnId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TopicConfig {
    pub partitions: u32,
    pub fsync: bool,
    pub compression: Compression,
    pub segment_bytes: u64,
    pub segment_age: Micros,
    pub retention: Option<Micros>,
    pub retention_bytes: Option<u64>,
    pub local_retention: Micros,
}

impl Default for TopicConfig {
    fn default() -> Self {
        const MINUTE: Micros = 60_000_000;
        Self {
            partitions: 1,
            fsync: true,
            compression: Compression::None,
            segment_bytes: 64 << 20,
            segment_age: 5 * MINUTE,
            retention: None,
            retention_bytes: None,
            local_retention: 60 * MINUTE,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: String,
    /// Grows with every change.
    pub version: u64,
    pub config: TopicConfig,
    /// Each partition's end at the last truncation. Keeping it here makes truncation part of a transaction's other
    /// changes; the logs are trimmed to it afterwards.
    pub truncated: Vec<Offset>,
    /// The engine stores this and never reads it.
    pub schema: serde_json::Value,
}

impl Topic {
    pub fn truncated_offset(&self, partition: u32) -> Offset {
        self.truncated.get(partition as usize).copied().unwrap_or(0)
    }
}

/// Creates, replaces or drops a topic, if nobody else has changed it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub id: TopicId,
    /// The version that the change was made from; none for a new topic.
    pub expected: Option<u64>,
    pub topic: Option<Arc<Topic>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    /// A node has started, and has settled the transactions of its last run.
    Start,
    /// Takes the next topic id, so that a transaction can write to a topic before it commits its creation.
    Reserve,
    /// Gives up reserved ids. Their logs may then be removed.
    Release(Vec<TopicId>),
    Apply(Vec<Change>),
    /// Promises that `Finish` can apply these changes, for a transaction that also wrote rows.
    Prepare {
        txn: TxnId,
        changes: Vec<Change>,
    },
    Finish {
        txn: TxnId,
        commit: bool,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Metadata {
    pub starts: u64,
    pub last_topic_id: TopicId,
    pub topics: BTreeMap<TopicId, Arc<Topic>>,
    pub reserved: BTreeSet<TopicId>,
    pub prepared: BTreeMap<TxnId, Vec<Change>>,
}

impl Metadata {
    /// Whether the topic was dropped, or never committed. An id that this metadata has not reached is neither.
    pub fn is_gone(&self, id: TopicId) -> bool {
        id != TopicId::INTERNAL
            && id <= self.last_topic_id
            && !self.topics.contains_key(&id)
            && !self.reserved.contains(&id)
    }

    pub fn is_changing(&self, id: TopicId) -> bool {
        self.prepared.values().flatten().any(|change| change.id == id)
    }

    /// A command that is refused changes nothing.
    pub(crate) fn apply(&mut self, command: Command) -> Result<()> {
        match command {
            Command::Start => {
                self.starts += 1;
                self.reserved.clear();
            }
            Command::Reserve => {
                self.last_topic_id.0 += 1;
                self.reserved.insert(self.last_topic_id);
            }
            Command::Release(ids) => {
                let unused: Vec<TopicId> = ids.into_iter().filter(|id| !self.is_changing(*id)).collect();
                self.reserved.retain(|id| !unused.contains(id));
            }
            Command::Apply(changes) => {
                self.check(&changes)?;
                self.install(changes);
            }
            Command::Prepare { txn, changes } => {
                self.check(&changes)?;
                self.prepared.insert(txn, changes);
            }
            Command::Finish { txn, commit } => {
                let changes = self.prepared.remove(&txn).filter(|_| commit);
                self.install(changes.unwrap_or_default());
            }
        }
        Ok(())
    }

    fn check(&self, changes: &[Change]) -> Result<()> {
        let promised = self.prepared.values().flatten().filter_map(|change| change.topic.as_ref());
        let others =
            self.topics.values().chain(promised).filter(|topic| changes.iter().all(|change| change.id != topic.id));
        let taken: BTreeSet<&str> = others.map(|topic| topic.name.as_str()).collect();
        for change in changes {
            let current = self.topics.get(&change.id);
            if current.map(|topic| topic.version) != change.expected
                || self.is_gone(change.id)
                || self.is_changing(change.id)
            {
                let name = current.or(change.topic.as_ref()).map_or("a topic", |topic| &topic.name);
                return Err(Error::Conflict(name.to_owned()));
            }
            if let Some(topic) = change.topic.as_ref().filter(|topic| taken.contains(topic.name.as_str())) {
                return Err(Error::NameTaken(topic.name.clone()));
            }
        }
        Ok(())
    }

    fn install(&mut self, changes: Vec<Change>) {
        for change in changes {
            self.reserved.remove(&change.id);
            match change.topic {
                Some(topic) => self.topics.insert(change.id, topic),
                None => self.topics.remove(&change.id),
            };
        }
    }
}
