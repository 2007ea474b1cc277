//! A stand-in for the SQL layer's history: it converts, merges, publishes and sweeps through the same calls, in memory.

use millrace_engine::log::HistoryFile;
use millrace_engine::{Epoch, Led};

use super::*;

struct File {
    log: LogId,
    epoch: Epoch,
    offset: Offset,
    rows: Vec<(Offset, u32)>,
}

#[derive(Default)]
pub struct Store(Mutex<BTreeMap<String, File>>, Mutex<Merged>);

/// The files that a merge was written from.
type Merged = std::collections::BTreeSet<String>;

impl Store {
    /// The rows before `end`.
    pub fn read(&self, view: &View, end: Offset) -> Result<Vec<(Offset, u32)>> {
        Ok(self.rows_of(&view.state.history)?.into_iter().filter(|(offset, _)| *offset < end).collect())
    }

    /// A reader whose node was taken for dead meanwhile may find that a merge has removed its file.
    fn rows_of(&self, named: &[HistoryFile]) -> Result<Vec<(Offset, u32)>> {
        let (files, mut rows) = (self.0.lock(), Vec::new());
        for HistoryFile { name, .. } in named {
            assert!(files.contains_key(name) || self.1.lock().contains(name), "a published file is gone");
            rows.extend(&files.get(name).ok_or_else(|| Error::Unavailable("a file was merged away".into()))?.rows);
        }
        Ok(rows)
    }

    async fn merge(&self, run: &Run, engine: &Arc<Engine>, Led { log, epoch, state, .. }: &Led) -> Result<()> {
        let Some(old @ [first, _, last]) = state.history.last_chunk() else { return Ok(()) };
        let (rows, name) = (self.rows_of(old)?, run.world.executor.random().to_string());
        let (offsets, replaced) = (first.offsets.start..last.offsets.end, old.clone().map(|file| file.name));
        self.1.lock().extend(replaced.clone());
        self.0.lock().insert(name.clone(), File { log: *log, epoch: *epoch, offset: offsets.start, rows });
        run.world.sleep(run.world.executor.some_time(100 * MILLISECOND)).await;
        let file = HistoryFile { name: name.clone(), offsets, ..HistoryFile::default() };
        self.settle(&name, engine.publish_merge(*log, *epoch, replaced.into(), file).await)
    }

    fn settle(&self, name: &str, published: Result<()>) -> Result<()> {
        if published.as_ref().is_err_and(|error| !matches!(error, Error::OutcomeUnknown(_))) {
            self.0.lock().remove(name);
        }
        published
    }

    async fn convert(&self, run: &Run, engine: &Arc<Engine>, Led { log, epoch, state, .. }: &Led) -> Result<()> {
        let is_ready = |state: &millrace_engine::log::LogState| {
            let next = state.closed.iter().find(|segment| segment.offsets.end > state.converted_offset);
            next.filter(|segment| segment.offsets.end <= state.stable_offset()).cloned()
        };
        if is_ready(state).is_none() {
            return Ok(());
        }
        let view = view(engine, *log).await?;
        let Some(segment) = is_ready(&view.state).filter(|segment| segment.offsets.end <= view.stable_offset) else {
            return Ok(());
        };
        let (rows, name) = (rows_among(&view, segment.offsets.clone()).await?, run.world.executor.random().to_string());
        let file = HistoryFile { name: name.clone(), offsets: segment.offsets.clone(), ..HistoryFile::default() };
        run.world.sleep(run.world.executor.some_time(500 * MILLISECOND)).await;
        self.0.lock().insert(name.clone(), File { log: *log, epoch: *epoch, offset: segment.offsets.start, rows });
        run.world.sleep(run.world.executor.some_time(100 * MILLISECOND)).await;
        self.settle(&name, engine.publish_history(*log, *epoch, segment.offsets.end, Some(file)).await)
    }

    async fn sweep(&self, engine: &Arc<Engine>, Led { log, epoch, state, .. }: &Led) -> Result<()> {
        let is_stray = |(name, file): &(&String, &File)| {
            file.log == *log && file.epoch < *epoch && state.history.iter().all(|known| known.name != **name)
        };
        let strays: Vec<_> =
            self.0.lock().iter().filter(is_stray).map(|(name, file)| (file.offset, name.clone())).collect();
        if !strays.is_empty() {
            engine.orphans(*log, Some(*epoch), strays).await?.iter().for_each(|name| drop(self.0.lock().remove(name)));
        }
        Ok(())
    }

    pub async fn keep_up(run: Arc<Run>, engine: Arc<Engine>) {
        loop {
            run.world.sleep(300 * MILLISECOND).await;
            engine.upkeep().await.into_iter().flatten().for_each(|name| drop(run.history.0.lock().remove(&name)));
            for led in engine.led().iter().filter(|led| led.log.topic == run.logs[0].topic) {
                drop(run.history.convert(&run, &engine, led).await);
                drop(run.history.merge(&run, &engine, led).await);
                drop(run.history.sweep(&engine, led).await);
            }
        }
    }

    /// Every row is converted in the end, once, and no other file is left.
    pub async fn check_files(&self, run: &Run) {
        let is_tidy = async || {
            drop(run.world.engine(1).close_segments(&run.logs[..2], PATIENCE).await);
            let Ok(snapshot) = run.world.engine(1).snapshot(&run.logs[..2], READER).await else { return false };
            let files = || snapshot.views.iter().flat_map(|view| view.state.history.iter());
            for view in &snapshot.views {
                assert!(
                    view.state.history.is_sorted_by(|a, b| a.offsets.end <= b.offsets.start),
                    "rows were converted twice"
                );
            }
            snapshot.views.iter().all(|view| view.state.converted_offset == view.end_offset)
                && snapshot.views.iter().all(|view| view.state.history.len() < 3)
                && files().all(|file| self.0.lock().contains_key(&file.name))
                && files().count() == self.0.lock().len()
        };
        run.world.until("conversion and the sweep", is_tidy).await;
    }
}
