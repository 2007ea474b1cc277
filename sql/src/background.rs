//! What a node does unasked: retention, checkpoints, sinks, sources, and the conversion or compaction of the partitions that it leads.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use millrace_engine::log::{Chore, NEXT_PASS};
use millrace_engine::read::Reader;
use millrace_engine::{Epoch, Led, LogId, Micros, Offset, SECOND};
use millrace_types::{Error, Result, SqlState};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::database::Database;
use crate::ddl::Temporaries;
use crate::error::ToSql;
use crate::peers::Question;
use crate::{duty, metrics, sink};

const TICK: Duration = Duration::from_millis(200);
const COMPACTION_TICK: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_secs(5);
const SWEEP_INTERVAL: Duration = Duration::from_secs(600);
const PATIENCE: Micros = 5 * SECOND;

#[derive(Default)]
pub struct Background {
    converting: tokio::sync::Mutex<()>,
    compacting: tokio::sync::Mutex<()>,
    stop: CancellationToken,
    tasks: TaskTracker,
}

impl Background {
    pub async fn stop(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Runs `work` to its end, whoever stops waiting for it, unless the node stops.
    pub fn run<W: Future<Output = Result<()>> + Send + 'static>(
        &self,
        work: W,
    ) -> impl Future<Output = Result<()>> + use<W> {
        let task = self.tasks.spawn(self.stop.clone().run_until_cancelled_owned(work));
        let stopping = || Err(SqlState::INSUFFICIENT_RESOURCES.error("a node is stopping"));
        async move { task.await.map_err(Error::internal)?.unwrap_or_else(stopping) }
    }
}

/// Leaders change and nodes are away as a matter of course, so that is no news.
pub(crate) fn report(what: &str, error: &Error) {
    report_on(None, what, error);
}

/// The same, for work on the topic or sink of that name.
pub(crate) fn report_on(name: Option<&str>, what: &str, error: &Error) {
    let sqlstate = error.state.0;
    if [SqlState::INSUFFICIENT_RESOURCES, SqlState::OUTCOME_UNKNOWN].contains(&error.state) {
        tracing::debug!(name, sqlstate, %error, "{what}");
    } else {
        tracing::error!(name, sqlstate, %error, retrying = true, "{what}");
    }
}

impl Database {
    /// Without this, only `CHECKPOINT` does the work.
    pub fn start_background_work(self: &Arc<Self>) {
        let database = self.clone();
        drop(self.background.run(async move {
            loop {
                let result = database.upkeep().await.inspect_err(|error| report("upkeep failed", error));
                sleep(if result.is_ok() { TICK } else { RETRY_AFTER }).await;
            }
        }));
        drop(self.background.run(self.clone().keep_converting()));
        drop(self.background.run(self.clone().keep_merging(self.background.stop.clone())));
        drop(self.background.run(self.history.clone().keep_clearing(self.engine.clone())));
        drop(self.background.run(metrics::keep_logging(self.clone(), self.engine.metadata())));
        drop(self.background.run(Temporaries::keep_sweeping(self.clone())));
        drop(self.background.run(duty::supervise(self.clone())));
        drop(self.background.run(sink::keep_expiring(self.clone())));
        let database = self.clone();
        drop(self.background.run(async move {
            loop {
                let result = database.compact(false).await.inspect_err(|error| report("compaction failed", error));
                sleep(if result.is_ok() { COMPACTION_TICK } else { RETRY_AFTER }).await;
            }
        }));
    }

    async fn upkeep(&self) -> Result<()> {
        self.release_files(self.engine.upkeep().await.sql()?);
        Ok(())
    }

    /// A log that fails does not stop the others.
    async fn compact(&self, is_forced: bool) -> Result<()> {
        let mut result = Ok(());
        let led = if is_forced { self.engine.led() } else { self.engine.take_led(Chore::Compaction) };
        for Led { log, epoch, .. } in led.into_iter().filter(|led| led.is_keyed) {
            let _compacting = self.background.compacting.lock().await;
            result = result
                .and(self.engine.compact(log, epoch, is_forced).await.map_err(|error| error.before_decision()).sql());
        }
        result
    }

    /// Those of the logs that have closed segments to convert, each with the offset where those end. There are none until every
    /// node could read the files.
    fn backlog(&self, led: Vec<Led>) -> Vec<(LogId, Epoch, Offset)> {
        let is_shared = self.engine.metadata().nodes.values().all(|node| node.has_history || node.run.is_none());
        let closed_end = |Led { log, epoch, state, is_keyed }| {
            let end = state.closed.last()?.offsets.end;
            (!is_keyed && end > state.converted_offset).then_some((log, epoch, end))
        };
        if is_shared { led.into_iter().filter_map(closed_end).collect() } else { Vec::new() }
    }

    /// Converts a log's next segment, unless history reaches `end`. Returns whether it did.
    async fn convert(&self, (log, epoch, end): (LogId, Epoch, Offset)) -> Result<bool> {
        let _converting = self.background.converting.lock().await;
        let view =
            self.engine.snapshot(&[log], Reader { own: None, patience: PATIENCE }).await.sql()?.views.swap_remove(0);
        // Taken after the view, so that it has every column of the view's rows.
        match self.committed()?.get(log.topic).filter(|_| view.state.converted_offset < end) {
            Some(topic) => {
                let converted =
                    self.history.convert_next(&self.engine, topic.clone(), view, epoch, &self.background.stop);
                // The sweep takes a dropped topic's files, drafts and all.
                converted.await.or_else(|error| self.engine.metadata().is_gone(log.topic).then_some(false).ok_or(error))
            }
            None => Ok(false),
        }
    }

    /// One segment of each log in turn. A log that fails rests, so the others go on.
    async fn keep_converting(self: Arc<Self>) -> Result<()> {
        let (mut failed, mut swept) = (HashMap::<(LogId, Epoch), Instant>::new(), (Vec::new(), Instant::now()));
        let (mut inherited, mut version) = (Vec::new(), 0);
        loop {
            let mut has_converted = false;
            failed.retain(|_, at| at.elapsed() < RETRY_AFTER);
            for next @ (log, epoch, _) in self.backlog(self.engine.take_led(Chore::Conversion)) {
                self.engine.remind(Chore::Conversion, log, NEXT_PASS);
                if failed.contains_key(&(log, epoch)) {
                    continue;
                }
                match self.convert(next).await {
                    Ok(converted) => has_converted |= converted,
                    Err(error) => {
                        let topic = self.engine.metadata().topics.get(&log.topic).map(|topic| topic.name.clone());
                        report_on(topic.as_deref(), "could not convert a segment", &error);
                        failed.insert((log, epoch), Instant::now());
                    }
                }
            }
            if std::mem::replace(&mut version, self.engine.metadata().version) != version {
                // A log in its first epoch has had no other leader to leave files behind.
                inherited =
                    self.engine.led().iter().map(|it| (it.log, it.epoch)).filter(|(_, epoch)| *epoch > 1).collect();
            }
            let waited = swept.1.elapsed();
            if waited > SWEEP_INTERVAL || waited > RETRY_AFTER && inherited != swept.0 {
                let result =
                    self.sweep_history().await.inspect_err(|error| report("the sweep of history failed", error));
                swept = (if result.is_ok() { inherited.clone() } else { Vec::new() }, Instant::now());
            }
            if !has_converted {
                sleep(TICK).await;
            }
        }
    }

    /// This node's part of a `CHECKPOINT`.
    pub(crate) async fn convert_all(&self) -> Result<()> {
        self.upkeep().await?;
        let mut result = self.compact(true).await.and(self.history.reach(&self.engine).await);
        for next in self.backlog(self.engine.led()) {
            let convert_all = async {
                while self.convert(next).await? {}
                Ok(())
            };
            result = result.and(convert_all.await);
        }
        for led in self.engine.led() {
            result = result.and(self.merge_history(&led, &self.background.stop).await);
        }
        result.and(self.upkeep().await)
    }

    /// And its part once every leader has done its own.
    pub(crate) async fn tidy(&self) -> Result<()> {
        self.engine.learn_ends(PATIENCE).await.sql()?;
        self.upkeep().await?;
        self.history.reach(&self.engine).await?;
        self.sweep_history().await?;
        self.history.finish_removals().await
    }

    /// `CHECKPOINT`. It starts again if a partition changes leader meanwhile.
    pub(crate) async fn catch_up(self: &Arc<Self>, patience: Micros) -> Result<()> {
        let deadline = self.engine.runtime.steady() + patience;
        loop {
            self.engine.get_informed(patience).await.sql()?;
            let logs: Vec<LogId> = self.committed()?.topics().flat_map(|topic| topic.logs()).collect();
            let epochs = || {
                let metadata = self.engine.metadata();
                Vec::from_iter(logs.iter().map(|log| Some(metadata.partition(*log)?.epoch)))
            };
            let before = epochs();
            self.engine.close_segments(&logs, patience).await.sql()?;
            let mut result = Ok(false);
            for step in [Question::OutwaitBackup, Question::Convert, Question::Tidy] {
                result = result.and(self.ask_peers(step).await);
            }
            match self.back_up_after(result.map(drop)).await {
                Ok(_) if epochs() == before => return Ok(()),
                Ok(_) => {}
                Err(error)
                    if error.state == SqlState::INSUFFICIENT_RESOURCES && self.engine.runtime.steady() < deadline =>
                {
                    sleep(TICK).await
                }
                Err(error) => return Err(error),
            }
        }
    }
}
