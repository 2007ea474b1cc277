//! `millrace restore`: making one controller's data directory from the store's backup. It writes nothing to the store.
//!
//! The controllers are restored one by one, and agree because each works out the same cluster from the same backup. The
//! cluster's id is a digest of all that went into that, so nodes that were restored differently refuse each other.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use millrace_engine::backup::{Founding, Image, Seed};
use millrace_engine::controller::{self, Metadata, Replication};
use millrace_engine::disk::Disk;
use millrace_engine::{LogId, Micros, NodeId, Offset, TopicId};
use millrace_types::{Error, Result, SqlState};
use sha2::{Digest, Sha256};

use super::format::{Entry, Manifest, Partition, Root, RootName};
use super::shelf::{Listing, REQUESTS_AT_ONCE, Shelf, is_loss, roots_in};
use super::takeover::{SET_ASIDE, is_parquet};
use crate::catalog::options::default_replicas;
use crate::catalog::{Committed, INTERNAL, Topic};
use crate::error::ToSql;
use crate::history::{History, HistoryLocation, owner_prefix};

pub struct Restore {
    pub history: HistoryLocation,
    /// Without one, it checks every byte that a restored cluster would need.
    pub destination: Option<Destination>,
    /// Rows whose files are missing or damaged are left out and reported, where they would be an error.
    pub allows_loss: bool,
}

pub struct Destination {
    pub disk: Arc<dyn Disk>,
    /// An absolute path.
    pub directory: PathBuf,
    pub node_id: NodeId,
    /// Sorted.
    pub controllers: Vec<NodeId>,
}

#[derive(Debug, Default)]
pub struct Recovered {
    /// Where its root is.
    pub backup: String,
    /// Every commit that had returned by then is in it.
    pub taken_at: Micros,
    /// How many there are of each kind of object.
    pub objects: BTreeMap<&'static str, usize>,
    /// How many there are, and their size.
    pub parquet: (usize, u64),
    pub log_bytes: u64,
    /// What else differs from the cluster that was backed up.
    pub notes: Vec<String>,
    pub losses: Vec<String>,
}

/// A backup that has been compared with the store.
struct Plan {
    name: RootName,
    root: Root,
    manifests: BTreeMap<TopicId, Manifest>,
    /// Each with its cause.
    losses: Vec<(String, Error)>,
}

struct Inspector<'a> {
    restore: &'a Restore,
    shelf: &'a Shelf,
    listing: &'a Listing,
}

impl Recovered {
    pub fn time(&self) -> String {
        let time = chrono::DateTime::from_timestamp_micros(self.taken_at).unwrap_or_default();
        time.format("%Y-%m-%d %H:%M:%S%.3f UTC").to_string()
    }
}

impl Restore {
    pub async fn run(&self) -> Result<Recovered> {
        let shelf = Shelf(History::open(Some(self.history.clone()))?);
        let seed = self.destination.as_ref().map(|it| it.begin(&shelf)).transpose()?;
        let listing = shelf.list(None).await?;
        let mut names = roots_in(&listing);
        // A cluster that has lost the store may have had the last word in it.
        let is_owners = |root: &RootName| {
            let mark = owner_prefix(root.cluster);
            listing.range(mark.clone()..).next().is_some_and(|(name, _)| name.starts_with(&mark))
        };
        names.sort_by_key(|root| !is_owners(root));
        let mut recovered = Recovered::default();
        let plan = Inspector { restore: self, shelf: &shelf, listing: &listing }.choose(&names, &mut recovered).await?;
        plan.describe(&shelf, &listing, &mut recovered)?;
        if let Some((destination, seed)) = self.destination.as_ref().zip(seed) {
            let founding = plan.founding(&destination.controllers, &names, &mut recovered);
            plan.write(&shelf, seed, &founding, destination.node_id).await?;
        }
        Ok(recovered)
    }
}

impl Destination {
    fn begin(&self, shelf: &Shelf) -> Result<Seed> {
        if !self.controllers.contains(&self.node_id) {
            let message = format!("node {} is not among --controllers: a broker starts empty", self.node_id);
            return Err(SqlState::IO_ERROR.error(message));
        }
        let inside =
            shelf.0.directory().and_then(|store| store.strip_prefix(&self.directory).ok()?.iter().next()?.to_str());
        Seed::begin(self.disk.clone(), &self.directory, inside).sql()
    }
}

/// The old cluster's may still be at work, or the restore be a rehearsal. Two that write to one place double its rows.
fn with_connector_paused(stored: &Arc<controller::Topic>) -> Option<Topic> {
    let mut schema = Topic::parse(stored).ok()?.schema;
    let duty = schema.group.as_mut().filter(|group| group.connector().is_some())?.duty_mut()?;
    let was_paused = std::mem::replace(&mut duty.is_paused, true);
    (!was_paused).then(|| Topic::new(controller::Topic::clone(stored), schema))
}

fn offsets(range: &Range<Offset>) -> String {
    format!("offsets {} to {}", range.start, range.end.saturating_sub(1))
}

impl Inspector<'_> {
    /// There is more than one only after a crash or a change of leader, when the newest may never have been confirmed.
    async fn choose(&self, names: &[RootName], recovered: &mut Recovered) -> Result<Plan> {
        let mut newest = None;
        for name in names {
            let plan = self.plan(*name).await;
            let fault = match &plan {
                Ok(plan) => plan.losses.first().map(|(_, cause)| cause),
                Err(error) if is_loss(error) => Some(error),
                Err(error) => return Err(error.clone()),
            };
            let Some(fault) = fault else { return plan };
            if Some(name) != names.last() {
                recovered.notes.push(format!("{} is not whole: {fault}", self.shelf.place(&name.to_string())));
            }
            newest = newest.filter(Result::is_ok).or(Some(plan));
        }
        let none = || SqlState::IO_ERROR.error(format!("{} holds no backup", self.shelf.place("")));
        let plan = newest.ok_or_else(none)??;
        match plan.losses.first().filter(|_| !self.restore.allows_loss) {
            Some((what, cause)) => Err(cause.state.error(format!(
                "{cause}. It holds {what}, and the losses number {} in all: --allow-loss lists them and goes on",
                plan.losses.len()
            ))),
            None => Ok(plan),
        }
    }

    async fn plan(&self, name: RootName) -> Result<Plan> {
        let root: Root = self.shelf.read(&name.to_string()).await?;
        let inspected = stream::iter(&root.catalog).map(|entry| self.topic(entry)).buffered(REQUESTS_AT_ONCE);
        let (mut manifests, mut losses) = (BTreeMap::new(), Vec::new());
        for (entry, (manifest, lost)) in root.catalog.iter().zip(inspected.try_collect::<Vec<_>>().await?) {
            manifests.insert(entry.definition.id, manifest);
            losses.extend(
                lost.into_iter().map(|(what, cause)| (format!("{what} of \"{}\"", entry.definition.name), cause)),
            );
        }
        Ok(Plan { name, root, manifests, losses })
    }

    fn check_size(&self, name: &str, expected: Option<u64>) -> Result<()> {
        match self.listing.get(name) {
            None => Err(self.shelf.missing(name)),
            Some(bytes) if Some(*bytes) == expected => Ok(()),
            Some(bytes) => Err(self.shelf.damaged(name, &format!("it has {bytes} bytes of {}", expected.unwrap_or(0)))),
        }
    }

    /// Its manifest without what is lost, and that.
    async fn topic(&self, entry: &Entry) -> Result<(Manifest, Vec<(String, Error)>)> {
        let Some(rows) = &entry.rows else { return Ok(Default::default()) };
        let mut manifest: Manifest = match self.shelf.read(&rows.manifest).await {
            Err(error) if is_loss(&error) => {
                let empty = |end: &Offset| Partition { log: Image::empty(*end), pieces: Vec::new() };
                let partitions = (0..).zip(rows.end_offsets.iter().map(empty)).collect();
                return Ok((Manifest { partitions }, vec![("all rows".into(), error)]));
            }
            manifest => manifest?,
        };
        let (is_check, mut losses) = (self.restore.destination.is_none(), Vec::new());
        let loss =
            |result: Result<()>| result.map(|()| None).or_else(|it| if is_loss(&it) { Ok(Some(it)) } else { Err(it) });
        for (number, Partition { log, pieces }) in &mut manifest.partitions {
            for file in log.history().to_vec() {
                let mut verdict = self.check_size(&file.name, Some(file.bytes));
                if is_check && verdict.is_ok() {
                    verdict = self.shelf.0.verify(file.clone()).await;
                }
                if let Some(cause) = loss(verdict)? {
                    log.lose_file(&file);
                    losses.push((format!("{} in partition {number}", offsets(&file.offsets)), cause));
                }
            }
            let mut verdict =
                pieces.iter().try_for_each(|it| self.check_size(&it.pack, rows.parts.get(&it.pack).copied()));
            // Otherwise damage shows as they are copied. But every node must leave out the same rows.
            if (is_check || self.restore.allows_loss) && verdict.is_ok() {
                let reads = stream::iter(pieces.clone()).map(|piece| self.shelf.read_piece(piece));
                verdict = reads.buffered(REQUESTS_AT_ONCE).map_ok(drop).try_collect().await;
            }
            // A table without some of its changes would show rows that were replaced, so all of it goes.
            if let Some(cause) = loss(verdict)? {
                pieces.clear();
                losses.push((format!("{} in partition {number}", offsets(&log.lose_segments())), cause));
            }
        }
        Ok((manifest, losses))
    }
}

impl Plan {
    fn logs(&self) -> impl Iterator<Item = &Image> {
        self.manifests.values().flat_map(|manifest| manifest.partitions.values()).map(|partition| &partition.log)
    }

    fn describe(&self, shelf: &Shelf, listing: &Listing, recovered: &mut Recovered) -> Result<()> {
        let topics = self.root.catalog.iter().map(|entry| (entry.definition.id, entry.definition.clone()));
        let mut metadata = Metadata::default();
        metadata.topics = Arc::new(topics.collect());
        for topic in Committed::default().updated(Arc::new(metadata))?.topics() {
            let noun = if topic.noun() == "table" && !topic.is_table() { "topic" } else { topic.noun() };
            if !topic.name.starts_with(INTERNAL) || topic.schema.group.is_some() {
                *recovered.objects.entry(noun).or_default() += 1;
            }
        }
        let files = Vec::from_iter(self.logs().flat_map(Image::history));
        recovered.parquet = (files.len(), files.iter().map(|file| file.bytes).sum());
        recovered.log_bytes = self.logs().flat_map(Image::segments).map(|segment| segment.bytes).sum();
        (recovered.backup, recovered.taken_at) = (shelf.place(&self.name.to_string()), self.root.taken_at);
        recovered.losses = self.losses.iter().map(|(what, cause)| format!("{what}: {cause}")).collect();
        let named = HashSet::<&String>::from_iter(files.iter().map(|file| &file.name));
        if let others @ 1.. = listing.keys().filter(|name| is_parquet(name) && !named.contains(name)).count() {
            recovered.notes.push(format!(
                "Parquet files that it does not name, which may hold later rows: {others}. The first start moves them to {}",
                shelf.place(SET_ASIDE)
            ));
        }
        Ok(())
    }

    fn founding(&self, controllers: &[NodeId], roots: &[RootName], recovered: &mut Recovered) -> Founding {
        let (nodes, mut fewer, mut paused) = (controllers.len() as u32, 0, 0);
        let fit = |entry: &Entry| {
            let mut topic = controller::Topic::clone(&entry.definition);
            if let Some(changed) = with_connector_paused(&entry.definition) {
                (topic.schema, paused) = (changed.stored.schema.clone(), paused + 1);
            }
            let (settings, is_hidden) = (&mut topic.config.replication, topic.name.starts_with(INTERNAL));
            // Millrace's own tables get what a new one would.
            let replicas = if is_hidden { default_replicas(controllers.len()) } else { settings.replicas.min(nodes) };
            if std::mem::replace(&mut settings.replicas, replicas) != replicas {
                settings.min_in_sync = Replication::of(replicas).min_in_sync;
                fewer += usize::from(!is_hidden && topic.config.partitions > 0);
            }
            Arc::new(topic)
        };
        let topics = self.root.catalog.iter().map(fit).collect();
        if fewer > 0 {
            recovered.notes.push(format!("Topics and tables that had more replicas, and now have {nodes}: {fewer}"));
        }
        if paused > 0 {
            recovered.notes.push(format!("Connectors that were running, and now wait for RESUME: {paused}"));
        }
        let others = roots.iter().filter(|name| **name != self.name);
        let restored_from = Vec::from_iter([&self.name].into_iter().chain(others).map(ToString::to_string));
        let lost = Vec::from_iter(self.losses.iter().map(|(what, _)| what));
        let inputs = serde_json::to_vec(&(&restored_from, self.root.taken_at, controllers, lost));
        let digest = Sha256::digest(inputs.expect("plain data serializes"));
        let counters = self.root.catalog.iter().map(|entry| (entry.definition.id, entry.counter));
        let counters = counters.chain([(TopicId::INTERNAL, self.root.oids)]);
        Founding {
            cluster_id: digest[..8].iter().fold(0, |id, byte| id << 8 | u64::from(*byte)),
            controllers: controllers.to_vec(),
            topics,
            last_topic_id: self.root.last_topic_id,
            counters: counters.filter_map(|(id, counter)| Some((id, counter?))).collect(),
            epoch: self.logs().map(Image::epoch).fold(self.name.epoch, Ord::max),
            restored_from,
        }
    }

    async fn write(self, shelf: &Shelf, mut seed: Seed, founding: &Founding, node: NodeId) -> Result<()> {
        let (metadata, mut logs) = (founding.metadata().sql()?, Vec::new());
        for (topic, manifest) in self.manifests {
            logs.extend(manifest.partitions.into_iter().map(|(partition, it)| (LogId { topic, partition }, it)));
        }
        logs.retain(|(log, _)| metadata.partition(*log).is_some_and(|it| it.replicas.contains(&node)));
        let pieces = Vec::from_iter(logs.iter().flat_map(|(_, partition)| partition.pieces.clone()));
        let mut reads = stream::iter(pieces).map(|piece| shelf.read_piece(piece)).buffered(REQUESTS_AT_ONCE);
        for (id, Partition { log, pieces }) in logs {
            let (mut log, mut reads) = (seed.log(id, log), reads.by_ref().take(pieces.len()));
            while let Some(data) = reads.try_next().await? {
                log.push(data).sql()?;
            }
            log.finish().sql()?;
        }
        seed.finish(founding, metadata, node, rand::random()).sql()
    }
}
