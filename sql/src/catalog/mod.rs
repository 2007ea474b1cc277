//! Topics as SQL sees them: the engine's metadata with each schema parsed, and a transaction's own changes on top.
//!
//! Views, sequences, namespaces and roles are entries of the same kind, with no partitions.

mod acl;
mod connector;
mod group;
mod namespace;
mod objects;
pub mod options;
mod role;
mod schema;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

pub use acl::{Acl, DATABASE_ENTRY, Grant, Object};
pub use connector::{Connector, Landing, Mirror, Original, Seek, Source};
pub use group::{Dedup, Duty, Group, OnExpired, Sink};
use millrace_engine::controller::{self, Change, Metadata, Ties};
use millrace_engine::{LogId, Offset, TopicId, partition_for_key};
use millrace_types::{Column, Error, Result, SqlState};
pub use namespace::{
    NO_NAMESPACE, Namespace, PUBLIC, PUBLIC_ENTRY, PUBLIC_OID, SYSTEM_NAMESPACES, Space, no_namespace,
};
pub use objects::{Binding, Index, Names, Sequence, View};
pub use role::*;
pub use schema::{Check, ColumnDef, ColumnRef, Schema};

use crate::dialect::Name;
pub use crate::dialect::{Generated, OnCommit};

/// Stable over restarts, renames and nodes, and never reused.
pub type Oid = u32;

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
    pub fn parse(stored: &Arc<controller::Topic>) -> Result<Self> {
        let unreadable =
            |cause| SqlState::DATA_CORRUPTED.error(format!("the schema of \"{}\" is unreadable: {cause}", stored.name));
        let mut schema: Schema = serde_json::from_value(stored.schema.clone()).map_err(unreadable)?;
        if schema.oid == 0 {
            schema.give_oids(stored.number());
            schema.is_primary = schema.unique.as_ref().is_none_or(|name| !name.ends_with("_key"));
        }
        Ok(Self { schema, stored: stored.clone(), batches_without_key: AtomicU32::new(0) })
    }

    pub fn new(mut stored: controller::Topic, schema: Schema) -> Self {
        stored.schema = serde_json::to_value(&schema).expect("plain data serializes");
        let namespace =
            Some(schema.namespace).filter(|oid| ![PUBLIC_OID, NO_NAMESPACE, ROLES, DATABASE_ENTRY.0].contains(oid));
        stored.is_mirror = schema.mirror.is_some();
        let landing = schema.group.iter().flat_map(|group| &group.source).filter_map(|source| match source.into {
            Landing::Schema(oid) if oid != PUBLIC_OID => Some(oid),
            _ => None,
        });
        let others = namespace.into_iter().chain(landing).chain(schema.mirror.as_ref().map(|mirror| mirror.source));
        stored.ties = Ties {
            number: Some(schema.oid).filter(|oid| *oid != 0),
            folder: if schema.namespace == PUBLIC_OID { 0 } else { schema.namespace },
            other_names: schema.index_names().filter(|_| !stored.name.starts_with(INTERNAL)).cloned().collect(),
            needs: others.chain(schema.needs()).chain(BTreeSet::from_iter(schema.roles())).collect(),
        };
        Self { stored: Arc::new(stored), schema, batches_without_key: AtomicU32::new(0) }
    }

    pub fn oid(&self) -> Oid {
        self.schema.oid
    }

    /// A user's table, view or sequence.
    pub fn is_relation(&self) -> bool {
        self.schema.space.is_none() && self.schema.role.is_none() && !self.name.starts_with(INTERNAL)
    }

    pub fn has_rows(&self) -> bool {
        self.config.partitions > 0
    }

    /// What a message calls it.
    pub fn noun(&self) -> &'static str {
        match &self.schema {
            Schema { view: Some(_), .. } => "view",
            Schema { sequence: Some(_), .. } => "sequence",
            Schema { space: Some(_), .. } => "schema",
            Schema { role: Some(_), .. } => "role",
            Schema { namespace, .. } if *namespace == DATABASE_ENTRY.0 => "database",
            Schema { group: Some(group), .. } => group.kind().noun(),
            _ => "table",
        }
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
    by_oid: HashMap<Oid, Arc<Topic>>,
    by_name: BTreeMap<Oid, HashMap<String, Arc<Topic>>>,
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
            next.by_name.entry(topic.schema.namespace).or_default().insert(topic.name.clone(), topic.clone());
            next.by_oid.insert(topic.oid(), topic.clone());
            next.by_id.insert(*id, topic);
        }
        Ok(next)
    }

    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.by_id.values()
    }

    /// One of Millrace's own tables.
    pub fn named(&self, name: &str) -> Option<&Arc<Topic>> {
        self.by_name.get(&PUBLIC_OID)?.get(name)
    }

    pub fn get(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.by_id.get(&id)
    }

    /// None for a built-in one that has never changed.
    pub fn role(&self, oid: Oid) -> Option<&Role> {
        self.by_oid.get(&oid)?.schema.role.as_deref()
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
    /// The namespaces that an unqualified name is looked for in, as the setting lists them.
    pub search_path: Arc<[String]>,
    /// What the session's temporary namespace is called, whether or not it has been made.
    pub temporary: Option<Arc<str>>,
    /// These come before the search path.
    pub bindings: Arc<[Binding]>,
    /// `current_user`.
    pub role: Oid,
    /// Whose privileges a relation is read with. Inside a view it is that view's owner.
    pub reader: Oid,
}

impl Catalog {
    pub fn new(committed: Arc<Committed>, search_path: Arc<[String]>) -> Self {
        let (edits, temporary, bindings) = Default::default();
        Self { committed, edits, search_path, temporary, bindings, role: SUPERUSER, reader: SUPERUSER }
    }

    /// Of every kind, Millrace's own and other sessions' too.
    pub fn entries(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.committed.topics().filter(|topic| !self.edits.touches(topic.id)).chain(self.edits.topics())
    }

    /// The tables, views and sequences that the session can name.
    pub fn relations(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.entries().filter(|entry| entry.is_relation() && self.shows(&self.namespace_of(entry)))
    }

    /// Those of them that hold rows.
    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.relations().filter(|relation| relation.has_rows())
    }

    /// Any entry, here and in the next two.
    pub fn get(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.edits.0.get(&id).map_or_else(|| self.committed.get(id), |edit| edit.topic.as_ref())
    }

    pub fn by_oid(&self, oid: Oid) -> Option<&Arc<Topic>> {
        let unedited = self.committed.by_oid.get(&oid).filter(|topic| !self.edits.touches(topic.id));
        unedited.or_else(|| self.edits.topics().find(|topic| topic.oid() == oid))
    }

    pub fn entry(&self, namespace: Oid, name: &str) -> Option<&Arc<Topic>> {
        let edited = self.edits.topics().find(|topic| topic.schema.namespace == namespace && topic.name == name);
        edited.or_else(|| self.committed.by_name.get(&namespace)?.get(name).filter(|it| !self.edits.touches(it.id)))
    }

    /// A table or a view.
    pub fn find(&self, name: &Name) -> Option<&Arc<Topic>> {
        self.relation(name).filter(|relation| relation.schema.sequence.is_none())
    }

    /// One that holds rows.
    pub fn topic(&self, name: &Name) -> Result<Arc<Topic>> {
        match self.relation(name) {
            Some(topic) if topic.has_rows() => Ok(topic.clone()),
            Some(other) => Err(SqlState::WRONG_OBJECT_TYPE.error(format!("\"{}\" is not a table", other.name))),
            None => Err(self.missing(name)),
        }
    }

    /// The same, for a statement that writes rows.
    pub fn target(&self, name: &Name) -> Result<Arc<Topic>> {
        match self.topic(name) {
            Err(_) if self.find(name).is_some() => {
                Err(Error::unsupported(format!("writing to view \"{}\"", name.name), "Write to its tables."))
            }
            found => found.and_then(|topic| self.check_writable(&topic).map(|()| topic)),
        }
    }

    pub fn missing(&self, name: &Name) -> Error {
        if let Some(closed) = name.schema.as_ref().and_then(|it| self.namespace(it)).filter(|it| !self.may_use(it)) {
            return Object::from(closed).denied();
        }
        if self.relation(name).is_some() {
            return Error::unsupported(format!("reading sequence \"{name}\""), "pg_sequences has its last value.");
        }
        if crate::pg_catalog::Table::named(self, name).is_some() {
            return SqlState::WRONG_OBJECT_TYPE.error(format!("\"{name}\" is a system relation, not a topic"));
        }
        SqlState::UNDEFINED_TABLE.error(format!("relation \"{name}\" does not exist"))
    }
}
