//! Statements about consumer groups and sinks.

use datafusion::sql::sqlparser::ast::Expr;
use millrace_types::{Error, Result, SqlState};

use super::parser::Parser;
use super::{Ddl, Name, RoleName, Start, Statement, TopicOption};

/// A sink is a group too, but each statement is for one of the two.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GroupKind {
    Group,
    Sink,
}

impl GroupKind {
    pub fn noun(self) -> &'static str {
        if self == Self::Sink { "sink" } else { "consumer group" }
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
    pub start: Start,
    pub options: Vec<TopicOption>,
    /// A sink's, as written.
    pub statement: Option<String>,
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
    /// None unless the statement is about a group or a sink.
    pub fn group_ddl(&mut self, verb: &str) -> Result<Option<Ddl>> {
        let kind = match self.eat_any(&["consumer group", "sink"]) {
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
        let (if_not_exists, name, is_sink) = (self.eat("if not exists"), self.identifier()?, kind == GroupKind::Sink);
        self.expect(if is_sink { "from" } else { "on" })?;
        let topics = if is_sink { vec![self.name()?] } else { self.list(Self::name)? };
        let start = if self.sees("at") { self.start()? } else { Start::Earliest };
        if self.sees("into") {
            return Err(Error::unsupported(
                "a sink into another system",
                "Consume in a group, and write from your own program.",
            ));
        }
        let options = if self.eat("with") { self.topic_options(true)? } else { Vec::new() };
        let statement = is_sink.then(|| self.expect("as").and_then(|()| self.statement_text())).transpose()?;
        Ok(NewGroup { name, if_not_exists, topics, start, options, statement })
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
        Ok(
            match self
                .eat_any(&verbs[..if kind == GroupKind::Sink { 7 } else { 4 }])
                .ok_or_else(|| self.unexpected())?
            {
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
            },
        )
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
