//! The metadata that a restored cluster starts with. Each controller works it out by itself, and all get the same.

use std::collections::BTreeMap;
use std::sync::Arc;

use raft::eraftpb::{ConfState, Snapshot};

use super::machine::fresh_records;
use super::stored::{Replicated, SNAPSHOT, record};
use super::{Command, Counter, MAX_PARTITIONS, Metadata, Placement, Topic};
use crate::{Epoch, Error, NodeId, Result, TopicId};

pub struct Founding {
    /// It must differ if anything else here does, or any log.
    pub cluster_id: u64,
    /// Sorted. They are the only nodes.
    pub controllers: Vec<NodeId>,
    pub topics: Vec<Arc<Topic>>,
    pub last_topic_id: TopicId,
    pub counters: BTreeMap<TopicId, Counter>,
    /// Leaders' epochs go on from this one.
    pub epoch: Epoch,
    /// See [`Metadata::restored_from`].
    pub restored_from: Vec<String>,
}

impl Founding {
    /// The restore counts as a run of each node, so one that starts without it is known to lack its replicas.
    pub(crate) fn run(&self) -> u64 {
        self.cluster_id
    }

    pub fn metadata(&self) -> Result<Metadata> {
        let mut metadata = Metadata { version: 1, ..Metadata::default() };
        let controllers = self.controllers.iter().map(|id| (*id, String::new())).collect();
        metadata.apply(Command::Found { id: self.cluster_id, controllers })?;
        for node in Arc::make_mut(&mut metadata.nodes).values_mut() {
            (node.run, node.has_history) = (Some(self.run()), true);
        }
        for topic in &self.topics {
            let (config, settings) = (&topic.config, topic.config.replication);
            let mut placement =
                Placement { settings, skips_sync: !config.fsync, is_keyed: config.is_keyed(), partitions: Vec::new() };
            let others = metadata.partitions().filter(|(log, _)| log.topic != TopicId::INTERNAL);
            placement.grow(config.partitions.min(MAX_PARTITIONS), &metadata.nodes, others.map(|(_, it)| it));
            let has_its_id = (TopicId(1)..=self.last_topic_id).contains(&topic.id);
            if placement.partitions.len() != config.partitions as usize || !has_its_id {
                return Err(Error::Refused(format!("\"{}\" cannot be placed on these nodes", topic.name)));
            }
            metadata.placements.insert(topic.id, Arc::new(placement));
        }
        for placement in metadata.placements.values_mut().map(Arc::make_mut) {
            placement.partitions.iter_mut().for_each(|partition| Arc::make_mut(partition).epoch = self.epoch);
        }
        metadata.topics = Arc::new(self.topics.iter().map(|topic| (topic.id, topic.clone())).collect());
        (metadata.last_topic_id, metadata.counters) = (self.last_topic_id, self.counters.clone());
        metadata.restored_from = self.restored_from.clone();
        Ok(metadata)
    }

    /// A Raft log that is one snapshot.
    pub(crate) fn raft_records(&self, node: NodeId, metadata: Metadata) -> Result<Vec<Vec<u8>>> {
        let (mut state, index) = (Replicated::default(), metadata.version);
        state.metadata = Arc::new(metadata);
        let data = serde_json::to_vec(&state).expect("plain data serializes").into();
        let mut snapshot = Snapshot { data, ..Snapshot::default() };
        let about = snapshot.mut_metadata();
        (about.index, about.term) = (index, 1);
        about.set_conf_state(ConfState::from((
            Vec::from_iter(self.controllers.iter().map(|id| u64::from(*id))),
            vec![],
        )));
        fresh_records(node, Some(record(SNAPSHOT, &snapshot)), 0).map_err(Error::unavailable)
    }
}
