//! Whether a topic's rows are the origin's. Going on from the end of any others would mix two histories.

use std::collections::BTreeMap;
use std::time::Duration;

use millrace_connectors::{Source, Start, Wanted};
use millrace_engine::Reach;
use millrace_types::SqlState;

use crate::duty::{Fault, outside};
use crate::query::Env;

/// Compares each partition's newest row with the origin's. If the topic `is_known` to have been filled from there, the
/// origin need not have that row any more.
pub(super) async fn check(
    env: &Env,
    origin: &mut dyn Source,
    reaches: &BTreeMap<u32, Reach>,
    is_known: bool,
) -> Result<(), Fault> {
    let differs = |partition: u32| {
        let message = format!("partition {partition} has rows that the origin does not: mirror into a new topic");
        Err(Fault::Final(SqlState::INVALID_OBJECT_DEFINITION.error(message)))
    };
    if reaches.values().all(|reach| reach.end_offset == 0) {
        return Ok(());
    }
    let (starts, ends) = (outside(origin.locate(Start::Earliest)).await?, outside(origin.locate(Start::Latest)).await?);
    let mut unchecked = BTreeMap::new();
    for (&partition, reach) in reaches.iter().filter(|(_, reach)| reach.end_offset > 0) {
        match (starts.get(partition as usize).zip(ends.get(partition as usize)), reach.newest) {
            (Some((start, end)), _) if *start.max(end) < reach.end_offset => return differs(partition),
            (Some((start, _)), Some(newest)) if newest.0 >= *start => _ = unchecked.insert(partition, newest),
            (Some((start, _)), None) if *start >= reach.end_offset => {}
            (Some(_), _) if is_known => {}
            _ => return differs(partition),
        }
    }
    while let Some(&first) = unchecked.keys().next() {
        let offsets = unchecked.iter().map(|(partition, (offset, _))| (*partition, *offset)).collect();
        let records =
            outside(origin.read(&Wanted { offsets, wait: Duration::ZERO, context: env.context })).await?.records;
        if records.is_empty() {
            return if is_known { Ok(()) } else { differs(first) };
        }
        for record in records {
            match unchecked.remove(&record.partition) {
                Some(newest) if newest == (record.offset, record.timestamp) => {}
                Some((offset, _)) if offset == record.offset || !is_known => return differs(record.partition),
                _ => {}
            }
        }
    }
    Ok(())
}
