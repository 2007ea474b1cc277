//! Members of a consumer group, which come, go and stall. They copy a source topic into a log of effects, by the steps
//! that the SQL layer takes. Each effect names its member and generation, so that log is the history of their commits.

use std::collections::BTreeSet;

use millrace_engine::group::{Member, Subscription};
use millrace_engine::table::Mode;
use millrace_engine::txn::Writer;

use super::*;
use crate::keyed::{change, changes, compacted, from_log, lock};

const PARTITIONS: u32 = 4;
const MAX_POLL_INTERVAL: Micros = 2 * SECOND;
/// Those of the other clients' writers are lower, and an eviction aborts by label.
const FIRST_LABEL: u64 = 1000;

/// A partition's row in the group's table holds the next offset. An effect holds its source row's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Stamp {
    generation: u64,
    member: u64,
    offset: Offset,
}

impl Stamp {
    fn unpack(value: Option<i64>) -> Self {
        let [generation, member, offset] = [40, 20, 0].map(|shift| (value.unwrap_or(0) as u64 >> shift) & 0xf_ffff);
        Self { generation, member, offset }
    }

    fn row(self, partition: u32) -> Entry {
        change(partition as u8, Some(((self.generation << 40) | (self.member << 20) | self.offset) as i64))
    }
}

pub struct Group {
    pub table: LogId,
    source: TopicId,
    effects: LogId,
    joins: AtomicU64,
    /// The effects that are known to have committed.
    acknowledged: Mutex<BTreeSet<(u32, Stamp)>>,
    is_drained: AtomicBool,
}

struct Consumer {
    run: Arc<Run>,
    id: u64,
    member: Member,
    writer: Arc<Writer>,
    /// For each partition, the spell in which it was claimed, and its row as this member last wrote it.
    claims: BTreeMap<u32, (u64, Stamp)>,
}

impl Group {
    pub async fn open(engine: &Arc<Engine>) -> Self {
        let table = log(create(engine, "group", compacted(1, SECOND)).await.unwrap(), 0);
        let source = create(engine, "source", replicated(PARTITIONS, 3)).await.unwrap();
        let effects = log(create(engine, "effects", replicated(1, 3)).await.unwrap(), 0);
        for partition in 0..PARTITIONS {
            produce(engine, log(source, partition), 0, 8).await.unwrap();
        }
        let (joins, acknowledged, is_drained) = Default::default();
        Self { table, source, effects, joins, acknowledged, is_drained }
    }

    pub fn attend(run: Arc<Run>, engine: Arc<Engine>) {
        let runtime = engine.runtime.clone();
        for _ in 0..=run.world.executor.below(2) {
            runtime.spawn(Box::pin(Consumer::come_and_go(run.clone(), engine.clone())));
        }
        runtime.spawn(Box::pin(async move {
            while !run.is_over.load(Ordering::Relaxed) {
                if engine.has_joined() {
                    let partition = run.world.executor.below(PARTITIONS as usize) as u32;
                    drop(produce(&engine, log(run.group.source, partition), 0, 8).await);
                }
                run.world.sleep(run.world.executor.some_time(2 * SECOND)).await;
            }
        }));
    }

    /// Checks one snapshot, and says whether every source row has had its effect.
    async fn audit(&self, engine: &Arc<Engine>) -> Result<bool> {
        let mut missing = self.acknowledged.lock().clone();
        let sources = (0..PARTITIONS).map(|partition| log(self.source, partition));
        let views = engine
            .snapshot(&Vec::from_iter([self.table, self.effects].into_iter().chain(sources)), READER)
            .await?
            .views;
        let (table, effects, mut is_drained) = (from_log(&views[0]).await?, changes(&views[1]).await?, true);
        for (partition, source) in (0..).zip(&views[2..]) {
            let ours = effects.iter().filter(|(_, key, _)| *key == partition);
            let history = Vec::from_iter(ours.map(|(.., value)| Stamp::unpack(*value)));
            let next = Stamp::unpack(table.get(&partition).copied()).offset;
            let offsets = Vec::from_iter(rows(source).await?.into_iter().map(|(offset, _)| offset));
            let (done, left) = offsets.split_at(offsets.partition_point(|offset| *offset < next));
            assert_eq!(Vec::from_iter(history.iter().map(|it| it.offset)), done, "each row has one effect, in order");
            let follows = |a: &Stamp, b: &Stamp| {
                a.generation < b.generation || (a.generation, a.member) == (b.generation, b.member)
            };
            assert!(history.is_sorted_by(follows), "partition {partition} had two owners: {history:?}");
            history.into_iter().for_each(|effect| _ = missing.remove(&(partition.into(), effect)));
            is_drained &= left.is_empty();
        }
        assert!(missing.is_empty(), "effects are lost: {missing:?}");
        Ok(is_drained)
    }

    pub async fn check_progress(&self, world: &World) {
        let engine = world.engine(1);
        world.until("the group's draining", async || self.audit(&engine).await.unwrap_or(false)).await;
        assert!(self.effects() > 0, "no ACK is known to have committed");
        self.is_drained.store(true, Ordering::Relaxed);
        let is_empty = async || engine.owners(self.table.topic, PATIENCE).await.is_ok_and(|owners| owners.is_empty());
        world.until("the last member's leaving", is_empty).await;
    }

    pub fn effects(&self) -> usize {
        self.acknowledged.lock().len()
    }
}

impl Consumer {
    /// Once the run is over, members are dynamic, and neither leave nor stall.
    async fn come_and_go(run: Arc<Run>, engine: Arc<Engine>) {
        let (group, executor) = (&run.group, &run.world.executor);
        let is_unruly = |odds| !run.is_over.load(Ordering::Relaxed) && executor.chance(odds);
        loop {
            run.world.sleep(executor.some_time(3 * SECOND)).await;
            if group.is_drained.load(Ordering::Relaxed) {
                return;
            }
            let subscription = Subscription {
                group: group.table.topic,
                topic: group.source,
                name: format!("member-{}", executor.below(3)),
                session_timeout: is_unruly(0.4).then(|| executor.some_time(8 * SECOND)),
                max_poll_interval: MAX_POLL_INTERVAL,
            };
            let Ok(member) = engine.join_group(subscription, executor.some_time(PATIENCE)).await else { continue };
            let id = FIRST_LABEL + group.joins.fetch_add(1, Ordering::Relaxed);
            let mut consumer =
                Self { run: run.clone(), id, member, writer: engine.writer(id as i32), claims: BTreeMap::new() };
            while !group.is_drained.load(Ordering::Relaxed) && !consumer.member.is_expelled() && !is_unruly(0.03) {
                consumer.poll().await;
                run.world.sleep(executor.some_time(SECOND)).await;
            }
        }
    }

    async fn poll(&mut self) {
        drop(self.member.polling());
        for (partition, holding) in self.member.holdings() {
            let result = self.consume(partition, holding.spell).await;
            self.member.set_acknowledging(None);
            self.member.let_go(partition);
            if !matches!(result, Ok(None)) {
                let node = self.writer.engine.id();
                self.run.trace(|| format!("member {} on node {node}: partition {partition}: {result:?}", self.id));
            }
        }
    }

    /// Returns the row that it committed. After a failure the claim is gone, and the partition is claimed anew.
    async fn consume(&mut self, partition: u32, spell: u64) -> Result<Option<Stamp>> {
        let polling = self.member.polling();
        let claim = match self.claims.remove(&partition).filter(|(claimed_in, _)| *claimed_in == spell) {
            Some((_, claim)) => claim,
            None => self.claim(partition).await?,
        };
        let view = view(&self.writer.engine, log(self.run.group.source, partition)).await?;
        let mut rows = rows_among(&view, claim.offset..view.end_offset).await?;
        rows.truncate(1 + self.run.world.executor.below(8));
        drop(polling);
        if rows.is_empty() || !self.member.keep(partition, spell) {
            self.claims.insert(partition, (spell, claim));
            return Ok(None);
        }
        self.dawdle().await;
        let effects = Vec::from_iter(rows.into_iter().map(|(offset, _)| Stamp { offset, ..claim }));
        let committed = self.ack(partition, &effects).await?;
        self.claims.extend(committed.map(|row| (partition, (spell, row))));
        Ok(committed)
    }

    async fn claim(&self, partition: u32) -> Result<Stamp> {
        let (table, mut txn) = (self.run.group.table, self.writer.begin(0, PATIENCE).await?);
        let row = Stamp::unpack(lock(&mut txn, table, partition as u8, Mode::Upsert, 0).await?);
        let claim = Stamp { generation: row.generation + 1, member: self.id, ..row };
        txn.commit_alone(target(table), claim.row(partition)).await.map(|_| claim)
    }

    /// It does not ask whether it was expelled, since the row alone must stop it.
    async fn ack(&self, partition: u32, effects: &[Stamp]) -> Result<Option<Stamp>> {
        let (group, last) = (&self.run.group, effects[effects.len() - 1]);
        let mut txn = self.writer.begin(0, self.run.world.executor.some_time(PATIENCE)).await?;
        self.member.set_acknowledging(Some(self.writer.clone()));
        let row = Stamp::unpack(lock(&mut txn, group.table, partition as u8, Mode::Upsert, 0).await?);
        if row.generation != last.generation {
            return Ok(None);
        }
        let row = Stamp { offset: last.offset + 1, ..last };
        txn.send(target(group.table), row.row(partition), 0);
        (1..).zip(effects).for_each(|(number, effect)| txn.send(target(group.effects), effect.row(partition), number));
        self.dawdle().await;
        txn.commit().await?;
        group.acknowledged.lock().extend(effects.iter().map(|effect| (partition, *effect)));
        Ok(Some(row))
    }

    async fn dawdle(&self) {
        let world = &self.run.world;
        let stalls = !self.run.is_over.load(Ordering::Relaxed) && world.executor.chance(0.04);
        let pause = world.executor.some_time(if stalls { 4 * SECOND } else { 20 * MILLISECOND });
        world.sleep(pause + if stalls { MAX_POLL_INTERVAL } else { 0 }).await;
    }
}
