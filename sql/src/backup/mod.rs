//! Backups: the history store describes itself, so that a cluster can be [restored](restore) from it alone.
//!
//! A backup is one snapshot of everything. Its [root](format::Root) has the catalog, and names a manifest for each
//! topic. That names the topic's Parquet files, and the *packs* with the bytes of its other segments: a table's, or a
//! stream's tail. No file is ever changed. A backup writes only what the last one lacks, then its root, and then
//! removes what only earlier ones need.
//!
//! Invariants:
//! - A file is not [removed](release) while a root in the store names it, unless the store is full.
//! - Only the leader of the transaction log [takes](take) backups, and it removes nothing until it has confirmed, after
//!   writing its root, that it still leads. So the next leader finds that root, and all that it names.
//! - A leader that cannot confirm takes its root back. So the next writes its own, even if nothing has changed.
//! - A cluster removes nothing, and takes no backup, once another has [taken the store over](takeover).

mod copy;
mod format;
mod release;
mod restore;
mod shelf;
mod take;
mod takeover;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use millrace_engine::meters::seconds;
use millrace_engine::{Epoch, MILLISECOND, Micros, SECOND, TopicId};
use millrace_types::{Result, SqlState};
use parking_lot::Mutex;
pub use restore::{Destination, Recovered, Restore};

use crate::background::report;
use crate::database::Database;
use crate::metrics::Page;
use crate::peers::Question;

const TICK: Duration = Duration::from_millis(500);
const RETRY_AFTER: Micros = 10 * SECOND;

#[derive(Default)]
pub struct Backups {
    /// With the last root that this node wrote and confirmed.
    taking: tokio::sync::Mutex<Option<format::RootName>>,
    /// The epoch in which this node coordinates, and a time before which the store has every commit, if one is known.
    reached: Mutex<Option<(Epoch, Option<Micros>)>>,
    /// Files that the cluster is done with, and that have not been compared with the backup yet.
    released: Mutex<BTreeSet<String>>,
    spared: tokio::sync::Mutex<release::Spared>,
}

impl Database {
    /// Without this, or with an `interval` of zero, only `CHECKPOINT` takes a backup.
    pub fn start_backups(self: &Arc<Self>, interval: Duration) {
        let interval = interval.as_micros().min(millrace_engine::FOREVER as u128) as Micros;
        if self.history.is_enabled {
            drop(self.background.run(self.clone().keep_backing_up(interval)));
            drop(self.background.run(self.clone().keep_removing()));
        }
    }

    async fn keep_backing_up(self: Arc<Self>, interval: Micros) -> Result<()> {
        let (runtime, mut due, mut has_failed) = (&self.engine.runtime, None::<(Epoch, Micros)>, false);
        loop {
            if let Some(epoch) = self.engine.coordinating_epoch() {
                let began = runtime.steady();
                let wait = match due.filter(|(known, _)| *known == epoch) {
                    None => Some(self.first_wait(epoch, interval).await),
                    Some((_, at)) if at <= began => Some(self.back_up_everywhere().await.map(|()| pause(interval))),
                    Some(_) => None,
                };
                if let Some(wait) = wait {
                    match &wait {
                        // Once may be a change of leader. A partition that stays without one stops every backup.
                        Err(error) if has_failed && error.state == SqlState::INSUFFICIENT_RESOURCES => {
                            tracing::warn!(sqlstate = error.state.0, %error, retrying = true, "could not take a backup")
                        }
                        Err(error) => report("could not take a backup", error),
                        Ok(_) => {}
                    }
                    has_failed = wait.is_err();
                    let retry = runtime.steady() + RETRY_AFTER.min(pause(interval));
                    due = Some((epoch, wait.map_or(retry, |wait| began + wait)));
                }
            }
            tokio::time::sleep(TICK.min(Duration::from_micros(pause(interval).max(10 * MILLISECOND) as u64))).await;
        }
    }

    /// How long a new coordinator waits. A restored cluster does not, since the store has no backup of its own.
    async fn first_wait(&self, epoch: Epoch, interval: Micros) -> Result<Micros> {
        let (shelf, now) = (self.shelf(), self.engine.runtime.wall());
        let is_new = self.engine.metadata().last_topic_id == TopicId::INTERNAL;
        let since = match shelf.roots().await.map(|roots| roots.first().copied()) {
            Err(error) => Err(error),
            Ok(None) if is_new => Ok(now),
            Ok(None) => {
                self.note_reached(epoch, None);
                return Ok(if interval == 0 { pause(interval) } else { interval.min(RETRY_AFTER) });
            }
            Ok(Some(name)) if Some(name.cluster) != self.engine.cluster_id() => {
                self.note_reached(epoch, None);
                return Ok(0);
            }
            Ok(Some(name)) => shelf.read::<format::Root>(&name.to_string()).await.map(|root| root.taken_at),
        };
        self.note_reached(epoch, since.as_ref().ok().copied());
        match since {
            Err(error) if shelf::is_loss(&error) => Ok(0),
            since => Ok((pause(interval) - now.saturating_sub(since?).max(0)).max(0)),
        }
    }

    /// A `CHECKPOINT` in this epoch knows better.
    fn note_reached(&self, epoch: Epoch, since: Option<Micros>) {
        let reached = &mut *self.backups.reached.lock();
        reached.take_if(|(known, _)| *known != epoch);
        reached.get_or_insert((epoch, since));
    }

    /// The end of a `CHECKPOINT`. If that has found a disk full, this is what may free some of it.
    pub(crate) async fn back_up_after(&self, so_far: Result<()>) -> Result<()> {
        match so_far {
            Err(error) if error.state != SqlState::DISK_FULL => Err(error),
            so_far => so_far.and(self.back_up_everywhere().await),
        }
    }

    /// Has the coordinator take a backup, and then every node remove what that frees.
    async fn back_up_everywhere(&self) -> Result<()> {
        if !self.history.is_enabled {
            return Ok(());
        }
        let nobody = || SqlState::INSUFFICIENT_RESOURCES.error("the transaction log has no leader to take a backup");
        let taken =
            self.ask_peers(Question::BackUp).await.and_then(|is_taken| is_taken.then_some(()).ok_or_else(nobody));
        // Dropping a topic is how room is made, and that must not wait for a backup which needs room.
        let is_full = taken.as_ref().is_err_and(|error| error.state == SqlState::DISK_FULL);
        if taken.is_err() && !is_full {
            return taken;
        }
        taken.and(self.ask_peers(Question::Remove { is_full }).await.map(drop))
    }

    pub(crate) fn backup_figures(&self, page: &mut Page) {
        let (epoch, reached) = (self.engine.coordinating_epoch(), *self.backups.reached.lock());
        if let Some((_, at)) = reached.filter(|(known, _)| Some(*known) == epoch && self.engine.is_informed()) {
            page.gauge("millrace_backup_age_seconds", "Age of the oldest commit that a restore might lack.")
                .set(at.map_or(f64::INFINITY, |at| seconds(self.engine.runtime.wall().saturating_sub(at).max(0))));
        }
    }
}

fn pause(interval: Micros) -> Micros {
    if interval == 0 { millrace_engine::FOREVER } else { interval }
}
