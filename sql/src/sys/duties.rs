//! `sys.sinks` and `sys.sources`.

use std::sync::Arc;

use millrace_engine::{LogId, TopicId};

use super::{Row, text};
use crate::catalog::{Catalog, Connector, Duty, Landing, Topic};
use crate::groups::{lag, progress};
use crate::query::Env;

/// The first four columns of both.
async fn standing(env: &Env, table: &Arc<Topic>, duty: &Duty) -> Row {
    let summary = progress::summary(env, table).await.ok();
    let (applied, error) =
        summary.map_or((None, None), |summary| (text(summary.applied), summary.trouble.or(summary.refusal)));
    vec![text(&table.group().name), text(duty.state()), applied, duty.failure.clone().or(error)]
}

/// Its name, and its schema's.
fn named(catalog: &Catalog, id: Option<TopicId>) -> Row {
    let topic = id.and_then(|id| catalog.get(id));
    vec![topic.map(|topic| catalog.label(topic)), topic.and_then(|topic| text(catalog.namespace_of(topic).name))]
}

/// The system, and what it reads or writes there. No other option is shown, since some are secrets.
fn other_side(connector: Option<&Connector>) -> Row {
    let Some(Connector { system, options, .. }) = connector else { return Vec::new() };
    let parts = Vec::from_iter(["schema", "table", "topic"].into_iter().filter_map(|name| options.get(name)));
    vec![text(system.name()), text(parts.join("."))]
}

pub async fn sinks(env: &Env, catalog: &Catalog) -> Vec<Row> {
    let (mut rows, env) = (Vec::new(), env.with_patience(lag::WAIT));
    for table in catalog.groups() {
        let Some(sink) = table.group().sink.as_ref().filter(|_| catalog.sees(table)) else { continue };
        let statement = text(&sink.sql).filter(|_| sink.connector.is_none());
        rows.push(
            [
                standing(&env, table, &sink.duty).await,
                vec![statement, text(catalog.role_name(table.schema.owner))],
                named(catalog, table.group().topics.first().copied()),
                named(catalog, sink.duty.dead_letter),
                other_side(sink.connector.as_ref()),
            ]
            .concat(),
        );
    }
    rows
}

/// A mirror keeps no count of its own, since its topics have no other rows.
async fn mirrored_rows(env: &Env, catalog: &Catalog, table: &Topic) -> Option<u64> {
    let logs: Vec<LogId> = catalog.mirrored_by(table).flat_map(|topic| topic.logs()).collect();
    let views = env.database.engine.survey(&logs, lag::WAIT).await.ok()?.1;
    views.iter().map(|view| Some(view.as_ref()?.state.appended_rows)).sum()
}

pub async fn sources(env: &Env, catalog: &Catalog) -> Vec<Row> {
    let (mut rows, env) = (Vec::new(), env.with_patience(lag::WAIT));
    for table in catalog.groups() {
        let Some(source) = table.group().source.as_ref().filter(|_| catalog.sees(table)) else { continue };
        let (mut standing, mut target) = (standing(&env, table, &source.duty).await, named(catalog, source.topic()));
        if source.is_mirror() {
            standing[2] = mirrored_rows(&env, catalog, table).await.and_then(text);
        }
        if let Landing::Schema(oid) = source.into {
            target[1] = catalog.namespaces().find(|it| it.oid == oid).and_then(|it| text(it.name));
        }
        let (owner, letters) = (text(catalog.role_name(table.schema.owner)), named(catalog, source.duty.dead_letter));
        rows.push([standing, vec![owner], target, letters, other_side(Some(&source.connector))].concat());
    }
    rows
}
