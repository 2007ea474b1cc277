//! The controller keeps the metadata in a raft-rs group. No row passes through it.
//!
//! The group has one voter, so there are no messages to send. Its entries, vote and snapshots are rows of a log of
//! their own, which gives them the checksums and recovery of any other.

mod machine;
mod metadata;

use std::sync::Arc;

use tokio::sync::{Mutex, watch};

use machine::Machine;
pub(crate) use machine::Stored;
pub use metadata::{Change, Command, Metadata, Topic, TopicConfig};

use crate::log::{BatchBuilder, Compression, Control, Flush, Header, Record, Store};
use crate::{Error, LogId, Result};

const SEGMENT_BYTES: u64 = 4 << 20;
const ENTRIES_PER_SNAPSHOT: u64 = 512;

pub(crate) struct Controller {
    store: Arc<Store>,
    /// Taken while it is ahead of the disk. If that step fails or is dropped, the next one reloads it from the log.
    machine: Mutex<Option<Machine>>,
    pub metadata: watch::Sender<Arc<Metadata>>,
}

impl Controller {
    pub fn open(store: Arc<Store>) -> Result<Self> {
        let metadata = Self::replay(&store)?.into_latest().map_err(|fault| Self::damaged(&store, fault))?;
        Ok(Self { store, machine: Mutex::new(None), metadata: watch::Sender::new(Arc::new(metadata)) })
    }

    fn damaged(store: &Store, fault: impl ToString) -> Error {
        Error::damaged(&store.layout().log(LogId::RAFT), fault)
    }

    fn replay(store: &Arc<Store>) -> Result<Stored> {
        let mut stored = Stored::new(store.node_id.into());
        store.view(LogId::RAFT).for_each_row(|_, record| stored.replay(record).map_err(|fault| fault.to_string()))?;
        Ok(stored)
    }

    pub fn current(&self) -> Arc<Metadata> {
        self.metadata.borrow().clone()
    }

    /// Commits a command, and returns the metadata just after it.
    pub async fn propose(&self, command: Command) -> Result<Arc<Metadata>> {
        let damaged = |fault| Self::damaged(&self.store, fault);
        let mut slot = self.machine.lock().await;
        let mut machine = match slot.take() {
            Some(machine) => machine,
            None => {
                self.store.barrier().await.map_err(Error::before_decision)?;
                Machine::new(self.store.node_id.into(), Self::replay(&self.store)?).map_err(damaged)?
            }
        };
        let index = machine.propose(&command).map_err(damaged)?;
        let mut answer = None;
        while let Some(to_store) = machine.ready() {
            if !to_store.records.is_empty() {
                self.append(&to_store.records).await?;
            }
            let results = machine.stored(to_store).map_err(damaged)?;
            answer = answer.or(results.into_iter().find(|(applied, _)| *applied == index));
        }
        let metadata = Arc::new(machine.metadata.clone());
        self.metadata.send_replace(metadata.clone());
        if machine.entries_since_snapshot() < ENTRIES_PER_SNAPSHOT {
            *slot = Some(machine);
        } else if let Err(error) = self.compact(machine).await {
            tracing::warn!("could not compact the metadata log: {error}");
        }
        let (_, result) = answer.ok_or_else(|| Error::OutcomeUnknown("the controller has no quorum".into()))?;
        result.map(|()| metadata)
    }

    /// The records go in one batch, so a crash keeps all or none.
    async fn append(&self, records: &[Vec<u8>]) -> Result<Header> {
        let mut batch = BatchBuilder::with_capacity(0);
        records.iter().for_each(|row| batch.push(Record { row, ..Record::default() }));
        self.store.append(LogId::RAFT, batch.finish(Compression::None, 0), SEGMENT_BYTES, Flush::Now)?.published().await
    }

    async fn compact(&self, machine: Machine) -> Result<()> {
        let records = machine.snapshot().map_err(|fault| Self::damaged(&self.store, fault))?;
        let start_offset = self.append(&records).await?.first_offset;
        self.store.append_control(LogId::RAFT, Control::Trim { start_offset }, Flush::Now)?.published().await.map(drop)
    }
}
