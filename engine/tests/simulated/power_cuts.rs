//! The power is cut at every step of a workload in turn, and again during the recovery that follows.

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Stored,
    NotStored,
    Unknown,
}

/// Rows that must be there all together or not at all, each with its offset once that is known.
#[derive(Debug)]
struct Write {
    rows: Vec<(LogId, u32, Option<Offset>)>,
    fate: Fate,
    /// A topic whose creation commits with the rows.
    creates: Option<TopicId>,
}

#[derive(Default)]
struct Model {
    writes: Vec<Write>,
    numbers_used: u32,
}

impl Model {
    fn number(&mut self) -> u32 {
        self.numbers_used += 1;
        self.numbers_used
    }

    fn record<T>(
        &mut self,
        rows: Vec<(LogId, u32, Option<Offset>)>,
        creates: Option<TopicId>,
        result: Result<T>,
    ) -> Result<()> {
        let fate = match &result {
            Ok(_) => Fate::Stored,
            Err(Error::OutcomeUnknown(_)) => Fate::Unknown,
            Err(_) => Fate::NotStored,
        };
        self.writes.push(Write { rows, fate, creates });
        result.map(drop)
    }

    async fn produce(&mut self, engine: &Arc<Engine>, log: LogId, bytes: usize) -> Result<()> {
        let number = self.number();
        let result = produce(engine, log, number, bytes).await;
        self.record(vec![(log, number, result.clone().ok())], None, result)
    }

    /// Sends a row to each log. A row that no write records must never be seen.
    async fn send(
        &mut self,
        txn: &mut Transaction,
        logs: &[(LogId, usize)],
    ) -> Result<Vec<(LogId, u32, Option<Offset>)>> {
        let mut rows = Vec::new();
        for &(log, bytes) in logs {
            let number = self.number();
            rows.push((log, number, Some(send(txn, log, number, bytes).await?)));
        }
        Ok(rows)
    }

    async fn run(&mut self, world: &World, disk: &SimDisk) -> Result<()> {
        let mut engine = open(world, disk).await?;
        let topic = create(&engine, "t", TopicConfig { partitions: 2, ..TopicConfig::default() }).await?;
        let (first, second) = (log(topic, 0), log(topic, 1));
        for round in 0..2 {
            for bytes in [40, 3000, 3000, LARGE, 40] {
                self.produce(&engine, first, bytes).await?;
            }
            let (mut open_one, mut aborted, mut txn) =
                (begin(&engine).await, begin(&engine).await, begin(&engine).await);
            let late = self.send(&mut open_one, &[(second, 600)]).await?;
            self.send(&mut aborted, &[(first, 3000), (second, 3000), (first, 3000)]).await?;
            drop(aborted);
            let mut kept = self.send(&mut txn, &[(first, 1500), (second, LARGE)]).await?;
            let undone = self.send(&mut txn, &[(second, 40)]).await?[0].1;
            txn.undo(undone..undone + 1);
            kept.extend(self.send(&mut txn, &[(second, 900)]).await?);
            self.record(kept, None, txn.commit().await)?;

            // Removing a dropped topic takes a checkpoint, here with a transaction open and markers on their way.
            let doomed = create(&engine, "doomed", TopicConfig::default()).await?;
            produce(&engine, log(doomed, 0), 0, 40).await?;
            drop_topic(&engine, doomed).await?;
            engine.close_segments(&[first, second], PATIENCE).await?;
            engine.upkeep().await?;

            let new = engine.reserve_topic(TopicConfig::default(), PATIENCE).await?;
            let rows = [late, self.send(&mut open_one, &[(log(new.id, 0), 40)]).await?].concat();
            open_one.prepare(vec![creation(new.id, &format!("new{round}"), TopicConfig::default())]).await?;
            let committed = open_one.commit().await;
            self.record(rows, Some(new.id), committed)?;

            // A row that was not flushed must not leave a hole before a later one that was.
            let lazy = self.number();
            self.writes.push(Write { rows: vec![(second, lazy, None)], fate: Fate::Unknown, creates: None });
            produce_to(&engine, Target { fsync: false, ..target(second) }, batch(lazy, 1000)).await?;
            self.produce(&engine, second, 40).await?;
            if round == 0 {
                engine.close().await?;
                drop((engine, new));
                engine = open(world, disk).await?;
            }
        }
        engine.close().await
    }

    async fn check(&self, engine: &Arc<Engine>, when: &str) {
        let metadata = engine.metadata();
        let mut found = Vec::new();
        for topic in metadata.topics.values().filter(|topic| topic.name != "doomed") {
            for partition in 0..topic.config.partitions {
                let view = view(engine, log(topic.id, partition)).await.unwrap();
                assert_eq!(view.stable_offset, view.end_offset, "{when}: a transaction is still open");
                found
                    .extend(rows(&view).await.unwrap().into_iter().map(|(offset, number)| (view.id(), number, offset)));
            }
        }
        let mut accounted = 0;
        for write in &self.writes {
            let is_there = |&(log, number, offset): &(LogId, u32, Option<Offset>)| {
                found.iter().any(|row| (row.0, row.1) == (log, number) && offset.is_none_or(|offset| offset == row.2))
            };
            let present = write.rows.iter().filter(|row| is_there(row)).count();
            let is_stored = present == write.rows.len();
            assert!(is_stored || present == 0, "{when}: half of {write:?}");
            assert!(
                write.fate == Fate::Unknown || is_stored == (write.fate == Fate::Stored),
                "{when}: {write:?}, found {found:?}"
            );
            assert!(write.creates.is_none_or(|id| metadata.topics.contains_key(&id) == is_stored), "{when}: {write:?}");
            accounted += present;
        }
        assert_eq!(found.len(), accounted, "{when}: rows that nobody committed, among {found:?}");
    }
}

#[test]
fn every_power_cut_keeps_what_was_acknowledged_and_each_commit_whole() {
    for step in 0.. {
        let mut has_finished = true;
        for seed in [0, step + 1, step + 2, step + 3] {
            simulate(seed, 1, async |world| {
                let (disk, mut model) = (SimDisk::default(), Model::default());
                disk.lose_power_after(step);
                has_finished &= model.run(&world, &disk).await.is_ok();

                let mut disk = disk.reboot(seed);
                if seed != 0 {
                    disk.lose_power_after(seed * 7 % 60);
                    drop(open(&world, &disk).await);
                    disk = disk.reboot(seed + 1);
                }
                let when = format!("step {step}, seed {seed}");
                let engine = open(&world, &disk).await.unwrap_or_else(|error| panic!("{when}: {error}"));
                model.check(&engine, &when).await;

                // It goes on working, keeps no file of a topic that is gone, and survives the next cut too.
                if let Some(topic) = engine.metadata().topics.values().find(|topic| topic.name == "t") {
                    model.produce(&engine, log(topic.id, 1), 40).await.unwrap();
                }
                engine.upkeep().await.unwrap();
                let gone = (1..8).map(TopicId).filter(|id| !engine.metadata().topics.contains_key(id));
                assert_eq!(
                    gone.flat_map(|id| files_of(&disk, log(id, 0))).collect::<Vec<_>>(),
                    Vec::<PathBuf>::new(),
                    "{when}"
                );
                model.check(&open(&world, &disk.reboot(0)).await.unwrap(), &when).await;
            });
        }
        if has_finished {
            assert!(step > 200, "the workload took only {step} steps");
            return;
        }
    }
}
