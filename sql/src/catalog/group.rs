//! What defines a consumer group or a sink. It is part of the schema of the group's own table, so it is created,
//! changed and dropped as a topic is, in transactions.

use std::sync::Arc;

use millrace_engine::{Micros, SECOND, TopicId};
use millrace_types::{Result, SqlState};
use serde::{Deserialize, Serialize};

use super::{Catalog, INTERNAL, Names, Topic};
use crate::dialect::GroupKind;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnExpired {
    Error,
    Earliest,
    Latest,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub name: String,
    pub topics: Vec<TopicId>,
    pub max_poll_interval: Micros,
    pub session_timeout: Micros,
    pub on_expired: OnExpired,
    pub delay: Option<Micros>,
    pub sink: Option<Sink>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sink {
    pub sql: String,
    #[serde(default)]
    pub names: Names,
    /// The `TimeZone` of the session that gave the statement.
    pub zone: String,
    /// How many slots the source had then. Its `*` stands for those.
    pub source_slots: usize,
    pub target: TopicId,
    /// The other topics and views that the statement reads.
    pub joined: Vec<TopicId>,
    pub dead_letter: Option<TopicId>,
    pub dedup: Option<Dedup>,
    pub skips_no_match: bool,
    pub is_paused: bool,
    /// Why it has stopped.
    pub failure: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dedup {
    /// Of the source.
    pub slots: Vec<usize>,
    /// None keeps keys for ever.
    pub window: Option<Micros>,
    pub table: TopicId,
}

impl Group {
    pub fn new(name: String, topics: Vec<TopicId>) -> Self {
        let (max_poll_interval, session_timeout) = (300 * SECOND, 45 * SECOND);
        Self { name, topics, max_poll_interval, session_timeout, on_expired: OnExpired::Error, delay: None, sink: None }
    }

    pub fn table_name(&self) -> String {
        format!("{INTERNAL}group.{}", self.name)
    }

    pub fn kind(&self) -> GroupKind {
        if self.sink.is_some() { GroupKind::Sink } else { GroupKind::Group }
    }

    /// The topics that it reads or writes.
    pub fn used(&self) -> impl Iterator<Item = TopicId> {
        let of_sink = self.sink.iter().flat_map(|sink| sink.joined.iter().copied().chain(sink.outputs()));
        self.topics.iter().copied().chain(of_sink)
    }
}

impl Sink {
    pub fn outputs(&self) -> impl Iterator<Item = TopicId> {
        self.dead_letter.into_iter().chain([self.target])
    }

    pub fn state(&self) -> &'static str {
        match self {
            Self { failure: Some(_), .. } => "failed",
            Self { is_paused: true, .. } => "paused",
            _ => "running",
        }
    }
}

impl Topic {
    /// Only for a table that the catalog gave as a group's.
    pub fn group(&self) -> &Group {
        self.schema.group.as_ref().expect("it is a group's table")
    }
}

impl Catalog {
    /// The groups' tables.
    pub fn groups(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.entries().filter(|topic| topic.schema.group.is_some())
    }

    pub fn group(&self, name: &str) -> Option<&Arc<Topic>> {
        self.groups().find(|table| table.group().name == name)
    }

    /// The table of a group that reads the topic.
    pub fn group_of(&self, name: &str, topic: &Topic) -> Result<Arc<Topic>> {
        let table = self.group(name).ok_or_else(|| GroupKind::Group.undefined(name))?;
        let other =
            || SqlState::INVALID_PARAMETER_VALUE.error(format!("group \"{name}\" does not read \"{}\"", topic.name));
        table.group().topics.contains(&topic.id).then(|| table.clone()).ok_or_else(other)
    }
}
