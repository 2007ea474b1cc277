//! Statements about consumer groups, sinks and sources.

use datafusion::sql::sqlparser::ast::Expr;
use millrace_connectors::System;
use millrace_types::{Error, Result, SqlState};

use super::parser::Parser;
use super::{Ddl, Name, RoleName, Start, Statement, TopicOption};

/// Sinks and sources are groups too, but each statement is for one kind.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GroupKind {
    Group,
    Sink,
    Source,
}

impl GroupKind {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Group => "consumer group",
            Self::Sink => "sink",
            Self::Source => "source",
        }
    }

    pub fn undefined(self, name: &str) -> Error {
        SqlState::UNDEFINED_OBJECT.error(format!("{} \"{name}\" does not exist", self.noun()))
    }
}

#[derive(Clone, Debug)]
pub enum GroupDdl {
    Create(Box<NewGroup>),
    Alter { name: String, if_exists: bool, action: GroupAction },
    Drop { names: Vec<String>, if_exists: bool },
}

#[derive(Clone, Debug)]
pub struct NewGroup {
    pub name: String,
    pub if_not_exists: bool,
    pub topics: Vec<Name>,
    pub start: Option<Start>,
    pub options: Vec<TopicOption>,
    /// A sink's, as written.
    pub statement: Option<String>,
    /// A connector's.
    pub system: Option<System>,
    /// A source's.
    pub into: Option<NewLanding>,
}

#[derive(Clone, Debug)]
pub enum NewLanding {
    Topic(Name),
    Schema(String),
    /// The schema of the origin's name.
    Unnamed,
}

#[derive(Clone, Debug)]
pub enum GroupAction {
    Seek { start: Box<Start>, partition: Option<Box<Expr>>, keeps_dedup: Option<bool> },
    SetOptions(Vec<TopicOption>),
    SetOwner(RoleName),
    Pause,
    Resume,
    SetStatement(String),
}

/// What an ACK covers.
#[derive(Clone, Debug)]
pub enum AckScope {
    Latest,
    All,
    /// A partition, and an offset.
    Record(Box<[Expr; 2]>),
}

impl Parser<'_> {
    /// None unless the statement is about one of the three.
    pub fn group_ddl(&mut self, verb: &str) -> Result<Option<Ddl>> {
        let kind = match self.eat_any(&["consumer group", "sink", "source"]) {
            Some("source") => GroupKind::Source,
            Some("sink") => GroupKind::Sink,
            Some(_) => GroupKind::Group,
            None => return Ok(None),
        };
        let ddl = match (verb, verb != "create" && self.eat("if exists")) {
            ("create", _) => GroupDdl::Create(Box::new(self.new_group(kind)?)),
            ("alter", if_exists) => {
                GroupDdl::Alter { name: self.identifier()?, if_exists, action: self.group_action(kind)? }
            }
            (_, if_exists) => {
                let names = self.list(Self::identifier)?;
                self.cascades();
                GroupDdl::Drop { names, if_exists }
            }
        };
        Ok(Some(Ddl::Group(kind, Box::new(ddl))))
    }

    fn new_group(&mut self, kind: GroupKind) -> Result<NewGroup> {
        let (if_not_exists, name) = (self.eat("if not exists"), self.identifier()?);
        let into = (kind == GroupKind::Source).then(|| self.landing()).transpose()?;
        self.expect(if kind == GroupKind::Group { "on" } else { "from" })?;
        let (topics, mut system) = match kind {
            GroupKind::Group => (self.list(Self::name)?, None),
            GroupKind::Sink => (vec![self.name()?], None),
            GroupKind::Source => (Vec::new(), Some(self.system()?)),
        };
        let start = self.sees("at").then(|| self.start()).transpose()?;
        if kind == GroupKind::Sink && self.eat("into") {
            system = Some(self.system()?);
        }
        let options = if self.eat("with") { self.topic_options(true)? } else { Vec::new() };
        let has_statement = kind == GroupKind::Sink && system.is_none();
        let statement = has_statement.then(|| self.expect("as").and_then(|()| self.statement_text())).transpose()?;
        Ok(NewGroup { name, if_not_exists, topics, start, options, statement, system, into })
    }

    fn landing(&mut self) -> Result<NewLanding> {
        Ok(match self.eat("into") {
            true if !self.sees("schema from") && self.eat("schema") => NewLanding::Schema(self.identifier()?),
            true => NewLanding::Topic(self.name()?),
            false => NewLanding::Unnamed,
        })
    }

    fn system(&mut self) -> Result<System> {
        match self.label()?.as_str() {
            "postgres" | "postgresql" => Ok(System::Postgres),
            "kafka" => Ok(System::Kafka),
            "millrace" => Ok(System::Millrace),
            other => Err(SqlState::UNDEFINED_OBJECT
                .error(format!("connector \"{other}\" does not exist"))
                .with_hint("Sinks write to postgres and kafka, and sources read from kafka and millrace.")),
        }
    }

    fn start(&mut self) -> Result<Start> {
        self.expect("at")?;
        Ok(match self.eat_any(&["earliest", "latest", "offset", "timestamp"]).ok_or_else(|| self.unexpected())? {
            "earliest" => Start::Earliest,
            "latest" => Start::Latest,
            "offset" => Start::Offset(self.expr()?),
            _ => Start::Timestamp(self.expr()?),
        })
    }

    fn group_action(&mut self, kind: GroupKind) -> Result<GroupAction> {
        let verbs = ["seek", "set", "reset", "owner to", "pause", "resume", "as"];
        let count = match kind {
            GroupKind::Group => 4,
            GroupKind::Source => 6,
            GroupKind::Sink => 7,
        };
        Ok(match self.eat_any(&verbs[..count]).ok_or_else(|| self.unexpected())? {
            "seek" => GroupAction::Seek {
                start: Box::new(self.start()?),
                partition: self.eat("partition").then(|| self.expr().map(Box::new)).transpose()?,
                keeps_dedup: self.eat_any(&["keep dedup", "reset dedup"]).map(|words| words == "keep dedup"),
            },
            "owner to" => GroupAction::SetOwner(self.role()?),
            "pause" => GroupAction::Pause,
            "resume" => GroupAction::Resume,
            "as" => GroupAction::SetStatement(self.statement_text()?),
            verb => GroupAction::SetOptions(self.topic_options(verb == "set")?),
        })
    }

    pub fn ack(&mut self) -> Result<Statement> {
        let cursor = self.identifier()?;
        let scope = match self.eat_any(&["all", "partition"]) {
            None => AckScope::Latest,
            Some("all") => AckScope::All,
            Some(_) => AckScope::Record(Box::new([self.expr()?, self.expect("offset").and_then(|()| self.expr())?])),
        };
        Ok(Statement::Ack { cursor, scope })
    }
}
