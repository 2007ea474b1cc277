//! What defines a connector, and what a mirror notes in the topics that it fills.

use millrace_connectors::{Options, Past, System, Table};
use millrace_engine::TopicId;
use millrace_types::{Error, SqlState};
use serde::{Deserialize, Serialize};

use super::{Catalog, Duty, Oid, Topic};
use crate::scan::Start;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Connector {
    pub system: System,
    pub options: Options,
    /// What the other system knows it by.
    pub id: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub connector: Connector,
    pub into: Landing,
    /// In order, without those that a later one has made void. The first is its start.
    pub seeks: Vec<Seek>,
    #[serde(flatten)]
    pub duty: Duty,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Landing {
    Topic(TopicId),
    /// A mirror makes its own topics there.
    Schema(Oid),
}

/// Only the other system knows the offsets that it stands for, so a worker carries it out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seek {
    /// From 1.
    pub number: u64,
    pub start: Start,
    pub partition: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mirror {
    /// Of the source's table.
    pub source: Oid,
    /// None until the origin has been reached, and found to have the topic's rows.
    pub original: Option<Original>,
}

/// The version of the origin's topic whose columns this one has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Original {
    pub id: String,
    pub version: u64,
    pub schema: String,
    pub name: String,
    /// The slot here of each of its own. None for one that is dropped.
    pub slots: Vec<Option<usize>>,
}

impl Source {
    pub fn is_mirror(&self) -> bool {
        self.connector.system == System::Millrace
    }

    pub fn topic(&self) -> Option<TopicId> {
        if let Landing::Topic(id) = self.into { Some(id) } else { None }
    }
}

impl Topic {
    pub fn for_connector(&self) -> Table {
        let columns = self.schema.user_columns();
        let place = |slot: &usize| columns.iter().position(|column| column.slot() == Some(*slot));
        let key = self.schema.key.iter().filter_map(place).collect();
        let past = |slot: usize| Past { slot, missing: self.schema.slots[slot].missing.clone() };
        let pasts = columns.iter().filter_map(|column| column.slot().map(past)).collect();
        Table { columns: self.describe(&columns), pasts, key, is_keyed: self.config.is_keyed() }
    }

    pub fn original(&self) -> Option<&Original> {
        self.schema.mirror.as_ref()?.original.as_ref()
    }
}

impl Catalog {
    /// The topics that a source's table fills as a mirror.
    pub fn mirrored_by(&self, source: &Topic) -> impl Iterator<Item = &std::sync::Arc<Topic>> {
        let oid = source.oid();
        self.entries().filter(move |topic| topic.schema.mirror.as_ref().is_some_and(|mirror| mirror.source == oid))
    }

    /// Fails for a mirror.
    pub fn check_writable(&self, topic: &Topic) -> Result<(), Error> {
        let Some(mirror) = &topic.schema.mirror else { return Ok(()) };
        let source = self.by_oid(mirror.source).map_or("", |table| &table.group().name);
        let message = format!("cannot change \"{}\", which source \"{source}\" mirrors into", topic.name);
        Err(SqlState::WRONG_OBJECT_TYPE.error(message).with_hint("Change it at its origin, or DROP SOURCE first."))
    }
}
