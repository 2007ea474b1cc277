//! A connector's own part of CREATE and ALTER. Nothing here reaches the other system.

use datafusion::sql::sqlparser::ast::Expr;
use millrace_connectors::System;
use millrace_connectors::mirror::Origin;
use millrace_types::{Error, Result, SqlState};

use super::{Work, names};
use crate::catalog::{Catalog, Connector, Group, Landing, OnExpired, Seek, Source};
use crate::dialect::{self, NewLanding, TopicOption};
use crate::query::{self, Env};

fn invalid(message: &str) -> Error {
    SqlState::INVALID_PARAMETER_VALUE.error(message)
}

pub(super) fn new_connector(system: System) -> Connector {
    Connector { system, options: Default::default(), id: uuid::Uuid::new_v4().to_string() }
}

/// Whether its options fit its topic.
pub(super) fn check(catalog: &Catalog, group: &Group) -> Result<()> {
    let Some(Connector { system, options, .. }) = group.connector() else { return Ok(()) };
    let id = group.source.as_ref().map_or(group.topics.first().copied(), Source::topic);
    let topic = id.and_then(|id| catalog.get(id));
    match (&group.source, topic) {
        (Some(source), _) if source.is_mirror() => match (Origin::new(options)?.topic, topic) {
            _ if source.duty.dead_letter.is_some() => Err(invalid("a mirror has no dead letters: it takes every row")),
            _ if group.on_expired == OnExpired::Latest => {
                Err(invalid("a mirror's on_expired is 'error' or 'earliest'"))
            }
            (Some(_), None) => Err(invalid("option \"topic\" needs INTO and a topic")),
            (None, Some(_)) => Err(invalid("option \"topic\" is required").with_hint("INTO SCHEMA mirrors a schema.")),
            _ => Ok(()),
        },
        (_, None) => Err(invalid("only a mirror fills a whole schema")),
        (Some(source), Some(topic)) if source.duty.dead_letter == Some(topic.id) => {
            Err(invalid("dead_letter cannot be the source's own topic"))
        }
        (Some(_), Some(topic)) => {
            catalog.check_writable(topic).and(system.source(options, &topic.for_connector()).map(drop))
        }
        (None, Some(topic)) => system.sink(options, &topic.for_connector()).map(drop),
    }
}

/// A mirror's rows are those of the topics that it began with.
pub(super) fn check_change(group: &Group, name: &str) -> Result<()> {
    match group.source.as_ref().is_some_and(Source::is_mirror) && ["topic", "schema"].contains(&name)
        || group.source.is_some() && name == "topic"
    {
        true => Err(Error::unsupported(format!("changing a source's {name}"), "Create a new source.")),
        false => Ok(()),
    }
}

pub(super) fn new_source(env: &Env, system: System, into: &NewLanding, given: &[TopicOption]) -> Result<Source> {
    let schema = |name: &str| {
        let namespace = names::own_namespace(&env.catalog, name)?;
        let temporary = || Error::unsupported("a temporary schema in a source", "Use one that outlives the session.");
        if namespace.is_temporary() { Err(temporary()) } else { Ok(Landing::Schema(namespace.oid)) }
    };
    let into = match into {
        NewLanding::Topic(name) => Landing::Topic(env.catalog.target(name)?.id),
        NewLanding::Schema(name) => schema(name)?,
        NewLanding::Unnamed => match given.iter().find(|(name, _)| name == "schema") {
            Some((_, Some(name))) => schema(name)?,
            _ => return Err(SqlState::SYNTAX_ERROR.error("a source needs INTO, unless it mirrors a schema")),
        },
    };
    Ok(Source { connector: new_connector(system), into, seeks: Vec::new(), duty: Default::default() })
}

impl Work {
    pub(super) async fn seek_source(
        &mut self,
        env: &Env,
        source: &mut Source,
        start: &dialect::Start,
        partition: Option<&Expr>,
    ) -> Result<()> {
        if source.is_mirror() {
            return Err(Error::unsupported("choosing where a mirror reads", "It goes on from the end of its topic."));
        }
        let partition = match partition {
            Some(expr) => Some(query::integer(env, &mut self.writes, "PARTITION", expr).await?),
            None => None,
        };
        let number = |partition: i64| i32::try_from(partition).ok().and_then(|it| u32::try_from(it).ok());
        let partition =
            partition.map(|it| number(it).ok_or_else(|| invalid("PARTITION is out of range"))).transpose()?;
        let number = source.seeks.last().map_or(1, |last| last.number + 1);
        source.seeks.retain(|earlier| partition.is_some() && earlier.partition != partition);
        source.seeks.push(Seek { number, start: query::start(env, &mut self.writes, start).await?, partition });
        Ok(())
    }
}
