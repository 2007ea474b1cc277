//! What defines a consumer group, a sink or a source. It is part of the schema of the group's own table, so it is created,
//! changed and dropped as a topic is, in transactions.

use std::sync::Arc;

use millrace_engine::{Micros, SECOND, TopicId};
use millrace_types::{Result, SqlState};
use serde::{Deserialize, Serialize};

use super::{Catalog, Connector, INTERNAL, Names, Source, Topic};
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
    /// It has no `topics`, and its rows are positions in another system.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
}

/// What sinks and sources share.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Duty {
    pub dead_letter: Option<TopicId>,
    pub is_paused: bool,
    /// Why it has stopped.
    pub failure: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sink {
    /// With one, it has no statement.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connector: Option<Connector>,
    pub sql: String,
    #[serde(default)]
    pub names: Names,
    /// The `TimeZone` of the session that gave the statement.
    pub zone: String,
    /// How many slots the source had then. Its `*` stands for those.
    pub source_slots: usize,
    pub target: Option<TopicId>,
    /// The other topics and views that the statement reads.
    pub joined: Vec<TopicId>,
    pub dedup: Option<Dedup>,
    pub skips_no_match: bool,
    #[serde(flatten)]
    pub duty: Duty,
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
        Self {
            name,
            topics,
            max_poll_interval,
            session_timeout,
            on_expired: OnExpired::Error,
            delay: None,
            sink: None,
            source: None,
        }
    }

    pub fn table_name(&self) -> String {
        format!("{INTERNAL}group.{}", self.name)
    }

    pub fn kind(&self) -> GroupKind {
        match self {
            Self { sink: Some(_), .. } => GroupKind::Sink,
            Self { source: Some(_), .. } => GroupKind::Source,
            _ => GroupKind::Group,
        }
    }

    pub fn duty(&self) -> Option<&Duty> {
        self.sink.as_ref().map(|sink| &sink.duty).or(self.source.as_ref().map(|source| &source.duty))
    }

    pub fn duty_mut(&mut self) -> Option<&mut Duty> {
        self.sink.as_mut().map(|sink| &mut sink.duty).or(self.source.as_mut().map(|source| &mut source.duty))
    }

    pub fn connector(&self) -> Option<&Connector> {
        self.sink.as_ref().and_then(|sink| sink.connector.as_ref()).or(self.source.as_ref().map(|it| &it.connector))
    }

    pub fn connector_mut(&mut self) -> Option<&mut Connector> {
        self.sink.as_mut().and_then(|sink| sink.connector.as_mut()).or(self.source.as_mut().map(|it| &mut it.connector))
    }

    /// The topics that it writes, but for those that a mirror has made.
    pub fn outputs(&self) -> impl Iterator<Item = TopicId> + use<> {
        let target = self.sink.as_ref().and_then(|sink| sink.target).or(self.source.as_ref().and_then(Source::topic));
        self.duty().and_then(|duty| duty.dead_letter).into_iter().chain(target)
    }

    /// The topics that it reads or writes.
    pub fn used(&self) -> impl Iterator<Item = TopicId> {
        self.topics.iter().chain(self.sink.iter().flat_map(|sink| &sink.joined)).copied().chain(self.outputs())
    }
}

impl Duty {
    pub fn is_running(&self) -> bool {
        !self.is_paused && self.failure.is_none()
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

    /// Whether the role may know that a group reads a topic. The topic's owner may.
    pub fn sees_reader(&self, table: &Topic, topic: &Topic) -> bool {
        self.owns(topic) || self.sees(table) && self.sees(topic)
    }

    /// The table of a group that reads the topic.
    pub fn group_of(&self, name: &str, topic: &Topic) -> Result<Arc<Topic>> {
        let table = self.group(name).ok_or_else(|| GroupKind::Group.undefined(name))?;
        let other =
            || SqlState::INVALID_PARAMETER_VALUE.error(format!("group \"{name}\" does not read \"{}\"", topic.name));
        table.group().topics.contains(&topic.id).then(|| table.clone()).ok_or_else(other)
    }
}
