//! The lag of groups and sinks. Each is reported by one node, the leader of its own table.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use millrace_engine::LogId;
use millrace_engine::meters::seconds;

use super::{Family, Page, WAIT};
use crate::groups::lag::{self, Lag};
use crate::query::Env;

const GROUPS_AT_ONCE: usize = 16;

fn known(page: &mut Page) -> &mut Family {
    page.gauge("millrace_consumer_lag_known", "0 if some of the group's lag could not be had.")
}

pub async fn lag(env: &Env) -> Page {
    let (engine, catalog, mut page) = (&env.database.engine, &env.catalog, Page::default());
    if !engine.is_informed() {
        return page;
    }
    let mut asked = Vec::new();
    for table in catalog.groups().filter(|table| table.group().source.is_none()) {
        let placed = catalog.committed.metadata.partition(LogId { topic: table.id, partition: 0 });
        if placed.is_some_and(|placed| placed.leader == Some(engine.id())) {
            let name = table.group().name.as_str();
            known(&mut page).add([("group", name)], 0);
            asked.push(Box::pin(async move { (name, lag::of(env, catalog, table).await) }));
        }
    }
    let answers = stream::iter(asked).buffer_unordered(GROUPS_AT_ONCE).take_until(tokio::time::sleep(WAIT));
    for (group, lags) in answers.collect::<Vec<_>>().await {
        let Ok(lags) = lags else { continue };
        // A sum that leaves a partition out would pass for the whole.
        let unknown = BTreeSet::from_iter(lags.iter().filter(|lag| lag.behind.is_none()).map(|lag| lag.topic.id));
        known(&mut page).add([("group", group)], unknown.is_empty());
        for Lag { topic, behind, .. } in lags {
            let Some(behind) = behind.filter(|_| !unknown.contains(&topic.id)) else { continue };
            let labels = [("group", group), ("topic", &*catalog.label(&topic))];
            let age = behind.oldest.map(|oldest| (engine.runtime.wall() - oldest).max(0));
            page.gauge("millrace_consumer_lag_rows", "Rows that the group has not acknowledged.")
                .add(labels, behind.rows as f64);
            page.gauge("millrace_consumer_lag_seconds", "Age of the oldest of them.").merge(
                labels,
                seconds(age.unwrap_or(0)),
                f64::max,
            );
            if let Some((retention, age)) = topic.config.retention.zip(age) {
                let family = page.gauge("millrace_consumer_expiry_seconds", "Time until retention may remove it.");
                family.merge(labels, seconds((retention - age).max(0)), f64::min);
            }
        }
    }
    page
}
