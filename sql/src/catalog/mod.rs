//! Topics as SQL sees them: the engine's metadata with each schema parsed, and a transaction's own changes on top.

mod group;
pub mod options;
mod schema;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

pub use group::{Dedup, Group, OnExpired, Sink};
use millrace_engine::controller::{self, Change, Metadata};
use millrace_engine::{LogId, Offset, TopicId, partition_for_key};
use millrace_types::{Column, Error, Result, SqlState};
pub use schema::{Check, ColumnDef, ColumnRef, Schema};

use crate::dialect::Name;

pub const PUBLIC: &str = "public";
/// Topics whose names start with this are Millrace's own, and no statement can name them.
pub const INTERNAL: &str = "sys.";

#[derive(Debug)]
pub struct Topic {
    pub stored: Arc<controller::Topic>,
    pub schema: Schema,
    batches_without_key: AtomicU32,
}

impl std::ops::Deref for Topic {
    type Target = controller::Topic;

    fn deref(&self) -> &controller::Topic {
        &self.stored
    }
}

impl Topic {
    fn parse(stored: &Arc<controller::Topic>) -> Result<Self> {
        let unreadable =
            |cause| SqlState::DATA_CORRUPTED.error(format!("the schema of \"{}\" is unreadable: {cause}", stored.name));
        Ok(Self {
            schema: serde_json::from_value(stored.schema.clone()).map_err(unreadable)?,
            stored: stored.clone(),
            batches_without_key: AtomicU32::new(0),
        })
    }

    pub fn new(mut stored: controller::Topic, schema: Schema) -> Self {
        stored.schema = serde_json::to_value(&schema).expect("plain data serializes");
        Self { stored: Arc::new(stored), schema, batches_without_key: AtomicU32::new(0) }
    }

    pub fn logs(&self) -> impl Iterator<Item = LogId> + use<> {
        let topic = self.id;
        (0..self.config.partitions).map(move |partition| LogId { topic, partition })
    }

    pub fn is_table(&self) -> bool {
        self.schema.unique.is_some()
    }

    pub fn log_of(&self, key: &[u8]) -> LogId {
        LogId { topic: self.id, partition: partition_for_key(key, self.config.partitions) }
    }

    /// The partitions in turn, for rows with no key.
    pub fn next_partition(&self) -> u32 {
        self.batches_without_key.fetch_add(1, Ordering::Relaxed) % self.config.partitions
    }

    /// The topic as it is now, unless it has lost one of the slots that a read gives.
    pub fn as_now(self: &Arc<Self>, catalog: &Committed, slots: impl Iterator<Item = usize>) -> Result<Arc<Self>> {
        let topic = match catalog.get(self.id) {
            Some(topic) => topic,
            None if catalog.metadata.is_gone(self.id) => {
                return Err(SqlState::UNDEFINED_TABLE.error(format!("topic \"{}\" was dropped", self.name)));
            }
            None => self,
        };
        match slots.filter_map(|slot| topic.schema.slots.get(slot)).find(|column| column.is_dropped) {
            Some(column) => {
                Err(SqlState::UNDEFINED_COLUMN.error(format!("column \"{}\" was dropped during the read", column.name)))
            }
            None => Ok(topic.clone()),
        }
    }

    /// An error that one row caused, with the row's place.
    pub fn at_row(&self, error: &Error, partition: u32, offset: Offset) -> Error {
        error.state.error(format!("{error}, in partition {partition} at offset {offset} of \"{}\"", self.name))
    }

    pub fn describe(&self, columns: &[ColumnRef]) -> Vec<Column> {
        columns.iter().map(|column| self.schema.describe(*column)).collect()
    }

    pub fn column(&self, name: &str) -> Result<ColumnRef> {
        self.schema.find(name).ok_or_else(|| {
            SqlState::UNDEFINED_COLUMN.error(format!("column \"{name}\" of relation \"{}\" does not exist", self.name))
        })
    }
}

#[derive(Debug, Default)]
pub struct Committed {
    pub metadata: Arc<Metadata>,
    by_id: BTreeMap<TopicId, Arc<Topic>>,
    by_name: HashMap<String, Arc<Topic>>,
}

impl Committed {
    /// The catalog for `metadata`, sharing this one's topics where they have not changed.
    pub fn updated(&self, metadata: Arc<Metadata>) -> Result<Self> {
        let mut next = Self { metadata: metadata.clone(), ..Self::default() };
        for (id, stored) in metadata.topics.iter() {
            let topic = match self.by_id.get(id) {
                Some(known) if known.version == stored.version => known.clone(),
                _ => Arc::new(Topic::parse(stored)?),
            };
            next.by_name.insert(topic.name.clone(), topic.clone());
            next.by_id.insert(*id, topic);
        }
        Ok(next)
    }

    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.by_id.values()
    }

    pub fn named(&self, name: &str) -> Option<&Arc<Topic>> {
        self.by_name.get(name)
    }

    pub fn get(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.by_id.get(&id)
    }
}

#[derive(Clone, Debug)]
struct Edit {
    /// The committed version that it started from; none for a new topic.
    base: Option<u64>,
    topic: Option<Arc<Topic>>,
}

/// A transaction's uncommitted DDL.
#[derive(Clone, Debug, Default)]
pub struct Edits(BTreeMap<TopicId, Edit>);

impl Edits {
    /// Creates, replaces or drops a topic.
    pub fn put(&mut self, id: TopicId, old: Option<&Topic>, new: Option<Arc<Topic>>) {
        self.0.entry(id).or_insert(Edit { base: old.map(|old| old.version), topic: None }).topic = new;
    }

    pub fn touches(&self, id: TopicId) -> bool {
        self.0.contains_key(&id)
    }

    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.0.values().filter_map(|edit| edit.topic.as_ref())
    }

    /// Fails if another transaction has changed a topic since this one did. Their columns could then share a slot.
    pub fn check_base(&self, topic: &Topic, metadata: &Metadata) -> Result<()> {
        match self.0.get(&topic.id) {
            Some(edit) if edit.base != metadata.topics.get(&topic.id).map(|now| now.version) => {
                Err(crate::query::changed(topic))
            }
            _ => Ok(()),
        }
    }

    pub fn changes(&self) -> Vec<Change> {
        let stored = |edit: &Edit| edit.topic.as_ref().map(|topic| topic.stored.clone());
        self.0.iter().map(|(id, edit)| Change { id: *id, expected: edit.base, topic: stored(edit) }).collect()
    }
}

#[derive(Clone, Debug)]
pub struct Catalog {
    pub committed: Arc<Committed>,
    pub edits: Edits,
    /// The schemas that an unqualified name is looked for in.
    pub search_path: Arc<[String]>,
}

impl Catalog {
    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        let unedited = self.committed.topics().filter(|topic| self.shows(topic));
        unedited.chain(self.edits.topics().filter(|topic| !topic.name.starts_with(INTERNAL)))
    }

    /// Millrace's own tables too.
    pub fn get(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.edits.0.get(&id).map_or_else(|| self.committed.get(id), |edit| edit.topic.as_ref())
    }

    fn shows(&self, committed: &Topic) -> bool {
        !self.edits.touches(committed.id) && !committed.name.starts_with(INTERNAL)
    }

    pub fn looks_in(&self, name: &Name, schema: &str) -> bool {
        name.schema
            .as_ref()
            .map_or_else(|| self.search_path.iter().any(|entry| entry == schema), |given| given == schema)
    }

    pub fn named(&self, name: &str) -> Option<&Arc<Topic>> {
        let edited = self.edits.topics().find(|topic| topic.name == name && !name.starts_with(INTERNAL));
        edited.or_else(|| self.committed.named(name).filter(|topic| self.shows(topic)))
    }

    pub fn find(&self, name: &Name) -> Option<&Arc<Topic>> {
        self.named(&name.name).filter(|_| self.looks_in(name, PUBLIC))
    }

    pub fn topic(&self, name: &Name) -> Result<Arc<Topic>> {
        self.find(name).cloned().ok_or_else(|| self.missing(name))
    }

    pub fn missing(&self, name: &Name) -> Error {
        if crate::sys::View::named(self, name).is_some() {
            return SqlState::WRONG_OBJECT_TYPE.error(format!("\"{name}\" is a system view, not a topic"));
        }
        if matches!(name.schema.as_deref(), Some("pg_catalog" | "information_schema")) {
            return Error::unsupported(name, "sys.topics lists the topics.");
        }
        SqlState::UNDEFINED_TABLE.error(format!("relation \"{name}\" does not exist"))
    }
}
