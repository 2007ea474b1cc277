//! Finding the files that a crash or a change of leader left unpublished, or unremoved.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use futures::TryStreamExt;
use millrace_engine::{Engine, Epoch, LogId, Offset};
use millrace_types::Result;
use object_store::ObjectStore;

use super::History;
use crate::error::ToSql;

/// Only the leader of that epoch can publish the file.
pub fn new_name(log: LogId, first_offset: Offset, epoch: Epoch) -> String {
    format!("{log}/{first_offset:020}-{epoch}-{:016x}.parquet", rand::random::<u64>())
}

/// The reverse, for a file or its draft.
pub fn parse_name(name: &str) -> Option<(LogId, Offset, Epoch)> {
    let (log, file) = name.strip_suffix(".parquet").or_else(|| name.strip_suffix(".draft"))?.split_once('/')?;
    let [offset, epoch, random] = file.split('-').collect::<Vec<_>>()[..] else { return None };
    (offset.len() == 20 && random.len() == 16).then_some((
        LogId::parse(log)?,
        offset.parse().ok()?,
        epoch.parse().ok()?,
    ))
}

impl History {
    /// For backups, whose files are no log's.
    pub fn objects(&self) -> &dyn ObjectStore {
        &*self.store
    }

    /// The files to remove, but for those `known`, of the logs that this node leads and of topics that are gone. A log
    /// that has lost rows keeps every file.
    pub async fn sweep(&self, engine: &Arc<Engine>, known: &BTreeSet<String>) -> Result<Vec<String>> {
        if !self.is_enabled {
            return Ok(Vec::new());
        }
        let (metadata, led) = (engine.metadata(), engine.led());
        let named: HashSet<&str> =
            led.iter().flat_map(|led| led.state.history.iter().map(|file| &*file.name)).collect();
        let epochs: BTreeMap<LogId, Epoch> =
            led.iter().filter(|led| led.state.unclean_offset.is_none()).map(|led| (led.log, led.epoch)).collect();
        let (mut files, mut strays) = (self.store.list(None), BTreeMap::<LogId, Vec<_>>::new());
        while let Some(file) = files.try_next().await.sql()? {
            let name = file.location.to_string();
            if let Some((log, offset, epoch)) =
                parse_name(&name).filter(|_| !named.contains(&*name) && !known.contains(&name))
                && (metadata.is_gone(log.topic) || epochs.get(&log).is_some_and(|now| epoch < *now))
            {
                strays.entry(log).or_default().push((offset, name));
            }
        }
        let mut found = Vec::new();
        for (log, files) in strays {
            let epoch = epochs.get(&log).copied().filter(|_| !metadata.is_gone(log.topic));
            let orphans = engine.orphans(log, epoch, files).await.map_err(millrace_engine::Error::before_decision);
            found.extend(orphans.sql()?);
        }
        Ok(found)
    }
}
