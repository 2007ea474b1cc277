//! `sys.consumer_lag` and `sys.sinks`.

use millrace_engine::{Micros, SECOND};
use millrace_types::Result;

use super::{Row, text};
use crate::catalog::{Catalog, Topic};
use crate::groups::lag::{self, Lag};
use crate::groups::progress;
use crate::query::Env;

pub async fn lag_rows(env: &Env, catalog: &Catalog) -> Result<Vec<Row>> {
    let (mut rows, seconds) = (Vec::new(), |micros: Micros| text(micros.max(0) as f64 / SECOND as f64));
    // A topic's owner sees who reads it.
    let shows = |table: &Topic, topic: &Topic| catalog.owns(topic) || catalog.sees(table) && catalog.sees(topic);
    for table in catalog.groups() {
        if !table.group().topics.iter().filter_map(|id| catalog.get(*id)).any(|topic| shows(table, topic)) {
            continue;
        }
        let all = lag::of(env, catalog, table).await?.into_iter();
        for Lag { topic, partition, member, progress, end_offset, behind } in all.filter(|it| shows(table, &it.topic)) {
            let age =
                behind.as_ref().map(|behind| behind.oldest.map(|oldest| env.database.engine.runtime.wall() - oldest));
            rows.push(vec![
                text(&table.group().name),
                text(catalog.label(&topic)),
                text(partition),
                member,
                progress.and_then(|progress| text(progress.offset)),
                end_offset.and_then(text),
                behind.as_ref().and_then(|behind| text(behind.rows)),
                age.and_then(|age| seconds(age.unwrap_or(0))),
                behind.as_ref().and_then(|behind| text(behind.rows_per_second)),
                topic.config.retention.zip(age.flatten()).and_then(|(retention, age)| seconds(retention - age)),
                text(catalog.namespace_of(&topic).name),
            ]);
        }
    }
    Ok(rows)
}

pub async fn sink_rows(env: &Env, catalog: &Catalog) -> Vec<Row> {
    let (mut rows, env) = (Vec::new(), env.with_patience(lag::WAIT));
    for table in catalog.groups() {
        let group = table.group();
        let Some(sink) = group.sink.as_ref().filter(|_| catalog.sees(table)) else { continue };
        let logs = Vec::from_iter(group.topics.iter().filter_map(|id| catalog.get(*id)).flat_map(|topic| topic.logs()));
        let progress = progress::read(&env, &mut env.new_writes(), table, &logs).await.ok();
        let applied = progress.as_ref().and_then(|all| text(all.iter().map(|row| row.applied).sum::<u64>()));
        let dead_letter = progress.into_iter().flatten().filter_map(|row| row.error).max().map(|(_, error)| error);
        let [source, letters] = [group.topics.first(), sink.dead_letter.as_ref()].map(|id| catalog.get(*id?));
        rows.push(vec![
            text(&group.name),
            text(sink.state()),
            applied,
            sink.failure.clone().or(dead_letter),
            text(&sink.sql),
            text(catalog.role_name(table.schema.owner)),
            source.map(|topic| catalog.label(topic)),
            source.and_then(|topic| text(catalog.namespace_of(topic).name)),
            letters.map(|topic| catalog.label(topic)),
            letters.and_then(|topic| text(catalog.namespace_of(topic).name)),
        ]);
    }
    rows
}
