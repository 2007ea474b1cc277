//! Taking a backup.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::{StreamExt, stream};
use millrace_engine::read::View;
use millrace_engine::{Epoch, Micros, SECOND, TopicId};
use millrace_types::{Result, SqlState};

use super::copy::Copier;
use super::format::{self, Entry, PARTS, ROOTS, Root, RootName};
use super::shelf::{is_loss, roots_in};
use crate::catalog::{Committed, Space, Topic};
use crate::database::Database;
use crate::error::ToSql;

const PATIENCE: Micros = 5 * SECOND;
const PAUSE: Duration = Duration::from_millis(20);
/// Each may have a pack in memory.
const TOPICS_AT_ONCE: usize = 4;
/// A directory may be on the node's own disk, which has given up its reserve once it is full.
const BYTES_ON_FULL_DISK: u64 = 1 << 20;

/// All but the temporary relations, in the order of their ids.
fn lasting(catalog: &Committed) -> Vec<Arc<Topic>> {
    let is_temporary = |topic: &&Arc<Topic>| matches!(topic.schema.space, Some(Space::Temporary(_)));
    let mut left_out = BTreeSet::from_iter(catalog.topics().filter(is_temporary).map(|topic| topic.number()));
    let mut topics = Vec::from_iter(catalog.topics().filter(|topic| !is_temporary(topic)).cloned());
    loop {
        let depends = |topic: &mut Arc<Topic>| topic.ties.needs.iter().any(|number| left_out.contains(number));
        let more = Vec::from_iter(topics.extract_if(.., depends).map(|topic| topic.number()));
        if more.is_empty() {
            return topics;
        }
        left_out.extend(more);
    }
}

impl Database {
    /// Says whether it was for this node to do.
    pub(crate) async fn back_up(self: &Arc<Self>) -> Result<bool> {
        let Some(epoch) = self.engine.coordinating_epoch() else { return Ok(false) };
        let database = self.clone();
        let take = async move {
            let mut confirmed = database.backups.taking.lock().await;
            let taken_at = database.take(epoch, &mut confirmed).await?;
            *database.backups.reached.lock() = Some((epoch, Some(taken_at)));
            Ok(())
        };
        if self.history.is_enabled { self.background.run(take).await.map(|()| true) } else { Ok(true) }
    }

    /// Returns once no backup that began before the call is holding compaction back.
    pub(crate) async fn outwait_backup(&self) {
        drop(self.backups.taking.lock().await);
    }

    /// The catalog as a root that has no rows yet, and the views of each topic's partitions.
    async fn snapshot_of_all(&self) -> Result<(Root, BTreeMap<TopicId, Vec<View>>)> {
        let deadline = self.engine.runtime.steady() + PATIENCE;
        let versions = |topics: &[Arc<Topic>]| Vec::from_iter(topics.iter().map(|topic| (topic.id, topic.version)));
        loop {
            let taken_at = self.engine.runtime.wall();
            self.engine.get_informed(PATIENCE).await.sql()?;
            let topics = lasting(&*self.committed()?);
            // An ACK by itself needs no commit number, so only this order keeps a group from being past its topic's end.
            let stages = [true, false].map(|is_group| {
                Vec::from_iter(
                    topics.iter().filter(|it| it.schema.group.is_some() == is_group).flat_map(|it| it.logs()),
                )
            });
            let whole = self.engine.whole_snapshot(&stages, PATIENCE).await.sql()?;
            // Read after the logs, so that each counter is past every value in their rows.
            let after = self.committed()?;
            let metadata = &after.metadata;
            if let Some(whole) = whole.filter(|it| metadata.prepared.keys().all(|txn| !it.decided.contains(txn)))
                && versions(&lasting(&after)) == versions(&topics)
            {
                let mut views = BTreeMap::<TopicId, Vec<View>>::new();
                whole.views.into_iter().for_each(|view| views.entry(view.id().topic).or_default().push(view));
                let counter = |id| metadata.counters.get(&id).copied();
                let entry =
                    |it: &Arc<Topic>| Entry { definition: it.stored.clone(), counter: counter(it.id), rows: None };
                let (last_topic_id, oids) = (metadata.last_topic_id, counter(TopicId::INTERNAL));
                return Ok((
                    Root { taken_at, last_topic_id, oids, catalog: topics.iter().map(entry).collect() },
                    views,
                ));
            }
            if self.engine.runtime.steady() > deadline {
                return Err(SqlState::INSUFFICIENT_RESOURCES.error("the topics keep changing"));
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Returns the time of the snapshot.
    async fn take(&self, epoch: Epoch, confirmed: &mut Option<RootName>) -> Result<Micros> {
        let (shelf, cluster) = (self.shelf(), self.engine.cluster_id().unwrap_or_default());
        self.history.reach(&self.engine).await?;
        let (roots, stored) = (shelf.list(Some(ROOTS)).await?, shelf.list(Some(PARTS)).await?);
        self.check_store_is_ours().await?;
        let names = roots_in(&roots);
        let earlier = match names.iter().find(|name| name.cluster == cluster) {
            None => None,
            Some(name) => match shelf.read::<Root>(&name.to_string()).await {
                Err(error) if is_loss(&error) => {
                    tracing::warn!(%error, "everything is backed up anew");
                    None
                }
                root => Some((*name, root?)),
            },
        };
        // The views hold every file that the root will name, until it is there to name them.
        let (mut root, views) = self.snapshot_of_all().await?;
        let is_pressed = self.history.directory().is_some() && self.engine.check_space().is_err();
        let allowance = if is_pressed { BYTES_ON_FULL_DISK } else { u64::MAX }.into();
        let copier = Copier { shelf: &shelf, stored: &stored, written: Default::default(), allowance };
        if let Err(error) = copy_rows(&copier, &mut root, &views, earlier.as_ref().map(|(_, root)| root)).await {
            // What cannot be removed now goes after the next backup.
            drop(shelf.remove(copier.written.into_inner()).await);
            return Err(error);
        }
        // Any other root may yet be taken back by its writer.
        let earlier = earlier.filter(|(name, _)| Some(*name) == *confirmed);
        let unchanged = earlier.filter(|(_, earlier)| earlier.catalog == root.catalog).map(|(name, _)| name);
        let number = names.iter().map(|name| name.number.saturating_add(1)).fold(root.taken_at.max(0) as u64, Ord::max);
        let root_name = unchanged.unwrap_or(RootName { epoch, number, cluster });
        let name = root_name.to_string();
        if unchanged.is_none() {
            shelf.write(&name, format::seal(&root)).await?;
        }
        let confirm = async {
            self.engine.confirm_coordinating(epoch, PATIENCE).await.sql()?;
            self.check_store_is_ours().await
        };
        if let Err(error) = confirm.await {
            // Another node may be removing what it names. Its parts stay, since that node may be building on them.
            return shelf.remove(Vec::from_iter(unchanged.is_none().then_some(name))).await.and(Err(error));
        }
        *confirmed = Some(root_name);
        drop(views);
        let needed = BTreeSet::from_iter(root.parts());
        shelf.remove(roots.into_keys().filter(|other| *other != name).collect()).await?;
        shelf.remove(stored.keys().filter(|part| !needed.contains(part)).cloned().collect()).await?;
        Ok(root.taken_at)
    }
}

async fn copy_rows(
    copier: &Copier<'_>,
    root: &mut Root,
    views: &BTreeMap<TopicId, Vec<View>>,
    earlier: Option<&Root>,
) -> Result<()> {
    let earlier = earlier.iter().flat_map(|root| &root.catalog);
    let earlier = BTreeMap::from_iter(earlier.filter_map(|entry| Some((entry.definition.id, entry.rows.as_ref()?))));
    // After a failure the writes under way are seen to their end, so that none is left that cannot be removed.
    let has_failed = AtomicBool::new(false);
    let copy = |topic: TopicId| {
        let views = views.get(&topic).filter(|_| !has_failed.load(Ordering::Relaxed)).map_or(&[][..], Vec::as_slice);
        let (copy, has_failed) = (copier.copy(topic, views, earlier.get(&topic).copied()), &has_failed);
        async move { copy.await.inspect_err(|_| has_failed.store(true, Ordering::Relaxed)) }
    };
    let topics = Vec::from_iter(root.catalog.iter().map(|entry| entry.definition.id));
    let copied: Vec<_> = stream::iter(topics).map(copy).buffered(TOPICS_AT_ONCE).collect().await;
    root.catalog.iter_mut().zip(copied).try_for_each(|(entry, rows)| rows.map(|rows| entry.rows = rows))
}
