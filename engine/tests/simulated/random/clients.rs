//! A client, which runs in its node's process and dies with it.

use millrace_engine::txn::Writer;

use super::model::{Fate, Seen};
use super::*;

pub struct Client {
    run: Arc<Run>,
    engine: Arc<Engine>,
    writer: Arc<Writer>,
    id: u32,
    patience: Micros,
}

/// Counts a client as running for as long as its task lives.
struct Presence(Arc<Run>);

impl Drop for Presence {
    fn drop(&mut self) {
        self.0.model.lock().running -= 1;
    }
}

impl Client {
    pub fn new(run: &Arc<Run>, engine: Arc<Engine>, patience: Micros) -> Self {
        let mut model = run.model.lock();
        model.clients += 1;
        Self { run: run.clone(), writer: engine.writer(0), engine, id: model.clients, patience }
    }

    pub fn spawn(mut self) {
        self.run.model.lock().running += 1;
        let (presence, executor) = (Presence(self.run.clone()), self.run.world.executor.clone());
        self.engine.runtime.clone().spawn(Box::pin(async move {
            while !presence.0.is_over.load(Ordering::Relaxed) {
                executor.sleep(executor.some_time(600 * MILLISECOND)).await;
                let logs = &presence.0.logs;
                let (what, result) = match executor.below(20) {
                    0..8 => ("produce", self.produce().await),
                    8..15 => ("transact", self.transact().await),
                    15..18 => ("read", self.read(logs).await),
                    _ => ("read one", self.read(&[self.any_log()]).await),
                };
                presence.0.trace(|| format!("client {} on node {}: {what}: {result:?}", self.id, self.engine.id()));
            }
        }));
    }

    fn any_log(&self) -> LogId {
        self.run.logs[self.run.world.executor.below(self.run.logs.len())]
    }

    fn new_row(&self, write: usize, log: LogId) -> (Target, Entry, u32) {
        let (number, executor) = (self.run.model.lock().add_row(write, self.id, log), &self.run.world.executor);
        let bytes = if executor.chance(0.004) { LARGE } else { [8, 8, 8, 900][executor.below(4)] };
        self.run.trace(|| format!("client {} writes row {number} to {log}", self.id));
        (Target { fsync: self.run.fsync, ..target(log) }, batch(number, bytes), number)
    }

    async fn produce(&mut self) -> Result<()> {
        let write = self.run.model.lock().begin();
        let (target, batch, number) = self.new_row(write, self.any_log());
        self.run.model.lock().writes[write].fate = Fate::Unknown;
        let result = self.writer.produce(target, batch, Acks::All, self.patience).await;
        let mut model = self.run.model.lock();
        model.end(write, &result, self.run.world.executor.now());
        result.map(|placed| model.place(number, placed.unwrap().first_offset))
    }

    async fn commit(&self, write: usize, txn: Transaction) -> Result<()> {
        self.run.model.lock().writes[write].fate = Fate::Unknown;
        let result = txn.commit().await;
        let mut model = self.run.model.lock();
        model.end(write, &result, self.run.world.executor.now());
        result.map(|placed| placed.into_iter().for_each(|(number, placed)| model.place(number, placed.first_offset)))
    }

    pub async fn commit_everywhere(&mut self) -> Result<()> {
        let mut txn = self.writer.begin(0, self.patience).await?;
        let write = self.run.model.lock().begin();
        for log in &self.run.logs {
            let (target, batch, number) = self.new_row(write, *log);
            txn.send(target, batch, number);
        }
        self.commit(write, txn).await
    }

    async fn transact(&mut self) -> Result<()> {
        let (executor, mut txn) = (&self.run.world.executor, self.writer.begin(0, self.patience).await?);
        let write = self.run.model.lock().begin();
        for _ in 0..2 + executor.below(4) {
            let (target, batch, number) = self.new_row(write, self.any_log());
            txn.send(target, batch, number);
            if executor.chance(0.2) {
                drop(txn.flush().await);
                executor.sleep(executor.some_time(SECOND)).await;
            }
            if executor.chance(0.1) {
                txn.undo(number..number + 1);
                self.run.model.lock().writes[write].rows.remove(&number);
            }
        }
        if executor.chance(0.1) {
            let (topic, mark) = (self.engine.metadata().topics[&self.run.logs[2].topic].clone(), write.to_string());
            self.run.model.lock().writes[write].mark = Some(mark.clone());
            txn.prepare(vec![alteration(&topic, |topic| topic.schema[&mark] = true.into())]).await?;
        }
        if executor.chance(0.15) { Ok(()) } else { self.commit(write, txn).await }
    }

    pub async fn read(&mut self, logs: &[LogId]) -> Result<()> {
        let (run, mut seen) = (&self.run, Vec::new());
        let began = run.world.executor.now();
        let snapshot = self.engine.snapshot(logs, Reader { own: None, patience: self.patience }).await?;
        for view in &snapshot.views {
            run.world.sleep(run.world.executor.some_time(200 * MILLISECOND)).await;
            let local = view.state.local_offset();
            let mut rows = run.history.read(view, local)?;
            rows.extend(rows_among(view, local..view.end_offset).await?);
            seen.push(Seen { log: view.id(), rows, stable_offset: view.stable_offset });
        }
        let marks = logs.contains(&run.logs[2]).then(|| &snapshot.metadata.topics[&run.logs[2].topic].schema);
        run.model.lock().check(began, run.world.executor.now(), seen, marks);
        Ok(())
    }
}
