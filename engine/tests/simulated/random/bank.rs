//! Clients of a table, which is compacted all the while. They move money between accounts, count up one row, and
//! produce under one name that they take from each other, by the steps that the SQL layer takes.

use std::collections::BTreeSet;

use bytes::Bytes;
use millrace_engine::table::Mode;
use millrace_engine::txn::Writer;

use super::*;
use crate::keyed::{Table, change, compacted, from_index, from_log, lock};

const ACCOUNTS: u8 = 6;
const TOTAL: i64 = 1000;
const COUNTER: u8 = 10;
/// The producer's epoch, above 16 bits of its next sequence.
const PRODUCER: u8 = 11;

#[derive(Default)]
struct Acknowledged {
    counts: BTreeSet<i64>,
    epoch: i64,
    sequences: BTreeSet<i64>,
}

pub struct Bank {
    pub logs: [LogId; 2],
    /// The producer writes each sequence here.
    ledger: LogId,
    acknowledged: Mutex<Acknowledged>,
}

struct Teller {
    run: Arc<Run>,
    writer: Arc<Writer>,
    /// In which it took the producer's name.
    epoch: Option<i64>,
}

impl Bank {
    pub async fn open(engine: &Arc<Engine>) -> Self {
        let config = TopicConfig { segment_age: 2 * SECOND, ..compacted(2, SECOND) };
        let (table, ledger) =
            (create(engine, "bank", config).await.unwrap(), create(engine, "ledger", replicated(1, 3)).await.unwrap());
        produce_to(engine, target(log(table, 0)), change(0, Some(TOTAL))).await.unwrap();
        Self { logs: [log(table, 0), log(table, 1)], ledger: log(ledger, 0), acknowledged: Mutex::default() }
    }

    fn log_of(&self, key: u8) -> LogId {
        self.logs[usize::from(key % 2)]
    }

    pub fn attend(run: Arc<Run>, engine: Arc<Engine>) {
        let (runtime, mut teller) =
            (engine.runtime.clone(), Teller { run: run.clone(), writer: engine.writer(1), epoch: None });
        runtime.spawn(Box::pin(async move {
            while !teller.run.is_over.load(Ordering::Relaxed) {
                teller.run.world.sleep(teller.run.world.executor.some_time(500 * MILLISECOND)).await;
                if teller.writer.engine.has_joined() {
                    teller.work().await;
                }
            }
        }));
        runtime.spawn(Box::pin(async move {
            while !run.is_over.load(Ordering::Relaxed) {
                for led in engine.led().into_iter().filter(|led| led.is_keyed) {
                    drop(engine.compact(led.log, led.epoch, run.world.executor.chance(0.3)).await);
                }
                run.world.sleep(700 * MILLISECOND).await;
            }
        }));
    }

    /// Checks one snapshot, and returns how many compactions it has seen.
    pub async fn audit(&self, world: &World, engine: &Arc<Engine>) -> Result<u64> {
        let (count, sequence) = {
            let acknowledged = self.acknowledged.lock();
            (acknowledged.counts.last().copied(), acknowledged.sequences.last().copied())
        };
        let (logs, mut table) = ([self.logs[0], self.logs[1], self.ledger], Table::new());
        let views = engine.snapshot(&logs, READER).await?.views;
        for view in &views[..2] {
            world.sleep(world.executor.some_time(2 * SECOND)).await;
            let keys = Vec::from_iter((0..=PRODUCER).map(|key| Bytes::from(vec![key])));
            let rows = from_index(view, world.executor.chance(0.5).then_some(&keys)).await?;
            assert_eq!(rows, from_log(view).await?, "the index and the log differ");
            table.extend(rows);
        }
        assert_eq!(table.range(..ACCOUNTS).map(|(_, balance)| balance).sum::<i64>(), TOTAL, "{table:?}");
        assert!(table.get(&COUNTER).copied() >= count, "the counter is behind {count:?}: {table:?}");
        let next = table.get(&PRODUCER).map_or(0, |head| head & 0xffff);
        let produced = Vec::from_iter(rows(&views[2]).await?.into_iter().map(|(_, sequence)| i64::from(sequence)));
        assert_eq!(produced, Vec::from_iter(0..next), "each sequence is stored once, in order");
        assert!(sequence < Some(next), "sequence {sequence:?} is lost");
        Ok(views[0].state.compacted.round + views[1].state.compacted.round)
    }

    /// No lock is left behind.
    pub async fn check_progress(&self, world: &World) {
        let lock_all = async || {
            let mut txn = begin(&world.engine(1)).await;
            for key in 0..=PRODUCER {
                lock(&mut txn, self.log_of(key), key, Mode::Upsert, 0).await?;
            }
            txn.commit().await
        };
        world.until("locking every row", async || lock_all().await.is_ok()).await;
    }
}

impl Teller {
    async fn work(&mut self) {
        let (run, engine) = (self.run.clone(), self.writer.engine.clone());
        let (what, result) = match run.world.executor.below(12) {
            0..4 => ("transfer", self.transfer().await),
            4..6 => ("count", self.count().await),
            6..10 if let Some(epoch) = self.epoch => ("produce", self.produce(epoch).await),
            6..8 => ("take the name", self.take_name().await),
            _ => ("audit", run.bank.audit(&run.world, &engine).await.map(drop)),
        };
        run.trace(|| format!("teller on node {}: {what}: {result:?}", engine.id()));
    }

    async fn begin(&self) -> Result<Transaction> {
        self.writer.begin(0, self.run.world.executor.some_time(PATIENCE)).await
    }

    async fn dawdle(&self) {
        let world = &self.run.world;
        world.sleep(world.executor.some_time(if world.executor.chance(0.1) { 2 * SECOND } else { MILLISECOND })).await;
    }

    /// Accounts are locked in any order, so there are deadlocks. One that is emptied is deleted.
    async fn transfer(&mut self) -> Result<()> {
        let (bank, executor, mut txn) = (&self.run.bank, &self.run.world.executor, self.begin().await?);
        let from = executor.below(ACCOUNTS.into()) as u8;
        let to = (from + 1 + executor.below(usize::from(ACCOUNTS) - 1) as u8) % ACCOUNTS;
        let Some(balance) = lock(&mut txn, bank.log_of(from), from, Mode::Update, 0).await? else { return Ok(()) };
        let amount = if executor.chance(0.2) { balance } else { balance / 2 };
        txn.send(target(bank.log_of(from)), change(from, Some(balance - amount).filter(|left| *left > 0)), 0);
        self.dawdle().await;
        if executor.chance(0.2) {
            txn.note_savepoint(1);
            lock(&mut txn, bank.log_of(to), to, Mode::Upsert, 1).await?;
            txn.send(target(bank.log_of(to)), change(to, Some(-TOTAL)), 1);
            txn.flush().await?;
            txn.undo(1..2);
            self.dawdle().await;
        }
        let balance = lock(&mut txn, bank.log_of(to), to, Mode::Upsert, 2).await?.unwrap_or(0);
        txn.send(target(bank.log_of(to)), change(to, Some(balance + amount)), 2);
        if executor.chance(0.1) { Ok(()) } else { txn.commit().await.map(drop) }
    }

    /// Changes one row in a commit that needs no decision, and returns its new value.
    async fn raise(&self, key: u8, by: i64) -> Result<i64> {
        let (log, mut txn) = (self.run.bank.log_of(key), self.begin().await?);
        let value = lock(&mut txn, log, key, Mode::Upsert, 0).await?.unwrap_or(0) + by;
        self.dawdle().await;
        txn.commit_alone(target(log), change(key, Some(value))).await.map(|_| value)
    }

    async fn count(&mut self) -> Result<()> {
        let before = self.run.bank.acknowledged.lock().counts.last().copied();
        let count = self.raise(COUNTER, 1).await?;
        assert!(
            self.run.bank.acknowledged.lock().counts.insert(count) && Some(count) > before,
            "an update was lost at {count}"
        );
        Ok(())
    }

    async fn take_name(&mut self) -> Result<()> {
        let epoch = self.raise(PRODUCER, 1 << 16).await? >> 16;
        let newest = &mut self.run.bank.acknowledged.lock().epoch;
        (*newest, self.epoch) = (epoch.max(*newest), Some(epoch));
        Ok(())
    }

    /// Its row is sent first, and the name is locked only for the commit.
    async fn produce(&mut self, epoch: i64) -> Result<()> {
        let (run, mut txn) = (self.run.clone(), self.begin().await?);
        let (bank, log) = (&run.bank, run.bank.log_of(PRODUCER));
        let head =
            from_index(&view(&self.writer.engine, log).await?, Some(&[Bytes::from(vec![PRODUCER])])).await?[&PRODUCER];
        send(&mut txn, bank.ledger, head as u32 & 0xffff, 8).await?;
        self.dawdle().await;
        let newest = bank.acknowledged.lock().epoch;
        let now = lock(&mut txn, log, PRODUCER, Mode::Update, 1 << 16).await?;
        if now != Some(head) || head >> 16 != epoch {
            self.epoch.take_if(|_| now.map(|now| now >> 16) != Some(epoch));
            return Ok(());
        }
        txn.send(target(log), change(PRODUCER, Some(head + 1)), 1 << 16);
        txn.commit().await?;
        assert!(epoch >= newest, "epoch {epoch} committed after {newest} had taken the name");
        assert!(bank.acknowledged.lock().sequences.insert(head & 0xffff), "a sequence was acknowledged twice");
        Ok(())
    }
}
