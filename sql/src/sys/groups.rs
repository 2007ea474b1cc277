//! `sys.consumer_lag`.

use millrace_engine::{Micros, SECOND};
use millrace_types::Result;

use super::{Row, text};
use crate::catalog::Catalog;
use crate::groups::lag::{self, Lag};
use crate::query::Env;

pub async fn lag_rows(env: &Env, catalog: &Catalog) -> Result<Vec<Row>> {
    let (mut rows, seconds) = (Vec::new(), |micros: Micros| text(micros.max(0) as f64 / SECOND as f64));
    for table in catalog.groups() {
        if !table.group().topics.iter().filter_map(|id| catalog.get(*id)).any(|topic| catalog.sees_reader(table, topic))
        {
            continue;
        }
        let all = lag::of(env, catalog, table).await?.into_iter();
        for Lag { topic, partition, member, progress, end_offset, behind } in
            all.filter(|it| catalog.sees_reader(table, &it.topic))
        {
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
