//! Views of many logs under one snapshot.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::try_join_all;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use super::sight::{Freshness, Sight, is_ready};
use super::{Look, View};
use crate::controller::Metadata;
use crate::log::TooNew;
use crate::rpc::{Op, Request, Retries};
use crate::txn::{Cut, Transaction};
use crate::{CommitNumber, Engine, Error, LogId, MILLISECOND, Micros, Result, SECOND, TopicId};

const MAX_LOOKS_AT_ONCE: usize = 256;
/// Up to this many futures, `try_join_all` polls them in a fixed order. A stream goes by the order of their wakers,
/// which a simulation's seed does not decide.
const FEW_LOOKS: usize = 30;

async fn look_at_all<T>(looks: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    match looks.len() {
        ..=FEW_LOOKS => try_join_all(looks).await,
        _ => stream::iter(looks).buffered(MAX_LOOKS_AT_ONCE).try_collect().await,
    }
}
/// How long one attempt to quiet a topic keeps new transactions out.
const QUIET_ATTEMPT: Micros = 500 * MILLISECOND;
/// How long a partition has to answer, where one that does not is left out.
const SURVEY_WAIT: Micros = 2 * SECOND;

#[derive(Clone, Copy)]
pub struct Reader<'a> {
    /// Its flushed rows are seen too.
    pub own: Option<&'a Transaction>,
    /// How long to wait for leaders.
    pub patience: Micros,
}

pub struct Snapshot {
    pub metadata: Arc<Metadata>,
    /// A log whose topic is gone looks empty.
    pub views: Vec<View>,
}

/// What is kept of the reader's transaction, which cannot be shared between threads.
struct Own {
    cut: Cut,
    is_prepared: bool,
}

impl Own {
    fn of(reader: &Reader<'_>) -> Self {
        let unmarked = reader.own.map(|own| (own.id(), own.as_committed())).into_iter().collect();
        Self { cut: Cut { unmarked, ..Cut::default() }, is_prepared: reader.own.is_some_and(Transaction::is_prepared) }
    }
}

impl Engine {
    /// Sees every commit that has returned, each whole or not at all. It waits while another's commit is changing one
    /// of the topics, since that commit's rows and metadata appear one after the other.
    pub fn snapshot<'a>(
        self: &'a Arc<Self>,
        logs: &'a [LogId],
        reader: Reader<'_>,
    ) -> impl Future<Output = Result<Snapshot>> + use<'a> {
        let (own, patience) = (Own::of(&reader), reader.patience);
        async move { self.take(logs, &own, own.is_prepared, patience).await }
    }

    /// A snapshot in which no other transaction has rows on both sides of the logs' ends. New transactions are kept
    /// out for a while, and let in between attempts, since an open one may be waiting for them.
    pub fn quiet_snapshot<'a>(
        self: &'a Arc<Self>,
        logs: &'a [LogId],
        reader: Reader<'_>,
    ) -> impl Future<Output = Result<Snapshot>> + use<'a> {
        let (own, patience) = (Own::of(&reader), reader.patience);
        let bar = move |length| self.ask_all::<()>(Request::Bar(topics_of(logs), length), QUIET_ATTEMPT);
        async move {
            let mut barred_at = None;
            loop {
                let snapshot = self.take(logs, &own, true, patience).await?;
                if snapshot.views.iter().all(|view| view.stable_offset == view.end_offset) {
                    if barred_at.is_some() {
                        bar(0).await;
                    }
                    return Ok(snapshot);
                }
                if barred_at.is_none_or(|at| self.runtime.steady() - at > 2 * QUIET_ATTEMPT) {
                    barred_at = Some(self.runtime.steady());
                    bar(QUIET_ATTEMPT).await;
                }
                self.runtime.sleep(10 * MILLISECOND).await;
            }
        }
    }

    /// Each log's view by itself, or None if it cannot be reached.
    pub async fn survey(
        self: &Arc<Self>,
        logs: &[LogId],
        patience: Micros,
    ) -> Result<(Arc<Metadata>, Vec<Option<View>>)> {
        self.catch_up(patience).await?;
        let (metadata, hold) = (self.metadata(), self.holds.add(logs));
        let cut = self.take_cut(logs, false, SURVEY_WAIT.min(patience)).await.ok();
        let (look, deadline) = (
            Look { commit: CommitNumber(u64::MAX), freshness: Freshness::Acknowledged, wants_state: false },
            self.runtime.steady() + SURVEY_WAIT,
        );
        let view = async |log: LogId| {
            self.metadata().partition(log)?.leader?;
            let left = Some(deadline - self.runtime.steady()).filter(|left| *left > 0)?;
            let sight = self.sight(log, look, left).await.ok()?;
            // Without the coordinator, an open transaction may have committed.
            let is_known = cut.is_some() || sight.state.open.is_empty();
            is_known.then(|| View::new(self.clone(), log, sight, hold.clone(), &Vec::from_iter(&cut), &metadata))
        };
        let views = look_at_all(logs.iter().map(|log| view(*log).map(Ok)).collect()).await?;
        hold.narrow(views.iter().flatten().map(View::named).collect());
        Ok((self.metadata(), views))
    }

    async fn take(self: &Arc<Self>, logs: &[LogId], own: &Own, waits: bool, patience: Micros) -> Result<Snapshot> {
        let (mut retries, topics) = (Retries::new(self, patience), topics_of(logs));
        self.catch_up(patience).await?;
        let changing = |metadata: &Metadata| {
            let is_others = |topic: &&TopicId| {
                metadata.changer(**topic).is_some_and(|(txn, _)| !own.cut.unmarked.contains_key(&txn))
            };
            let name =
                topics.iter().find(is_others).map(|topic| metadata.topics.get(topic).map_or("", |topic| &topic.name));
            name.map(|name| Error::unavailable(format!("another transaction is changing \"{name}\"")))
        };
        let versions =
            |metadata: &Metadata| Vec::from_iter(topics.iter().map(|id| Some(metadata.topics.get(id)?.version)));
        loop {
            let metadata = self.metadata();
            if let Some(error) = changing(&metadata) {
                if self.is_sole_controller() {
                    self.store.check_running()?;
                }
                retries.pause(self, error).await?;
                continue;
            }
            let hold = self.holds.add(logs);
            let (cut, sights) = match (!waits).then(|| self.sights_here(logs, &topics, &metadata)).flatten() {
                Some(found) => found,
                None => Box::pin(self.sights(logs, own, waits, retries.time_left(self))).await?,
            };
            let now = self.metadata();
            for txn in own.cut.unmarked.keys() {
                now.node_of(txn.owner()).ok_or(Error::Abandoned)?;
                self.owner.change(*txn, |_| {})?;
            }
            let is_same =
                Arc::ptr_eq(&now, &metadata) || changing(&now).is_none() && versions(&now) == versions(&metadata);
            if is_same && sights.iter().all(|sight| sight.too_new.is_some()) {
                let view = |(log, sight): (&LogId, Sight)| {
                    View::new(self.clone(), *log, sight, hold.clone(), &[&cut, &own.cut], &metadata)
                };
                let views: Vec<View> = logs.iter().zip(sights).map(view).collect();
                hold.narrow(views.iter().map(View::named).collect());
                return Ok(Snapshot { metadata, views });
            }
            retries.pause(self, Error::unavailable("the topics keep changing")).await?;
        }
    }

    /// Where this node leads everything, all logs are seen at one moment.
    fn sights_here(&self, logs: &[LogId], topics: &[TopicId], metadata: &Metadata) -> Option<(Cut, Vec<Sight>)> {
        let led = |log: LogId| metadata.partition(log).filter(|it| it.leader == Some(self.id())).map(|it| it.epoch);
        let epochs: Vec<_> = logs.iter().map(|log| led(*log)).collect::<Option<_>>()?;
        let (coordinating, _moment) = (led(LogId::DECISIONS)?, self.store.publishing.write());
        let cut = self.cut_now(coordinating, Some(topics)).ok()?;
        let sight = |(log, epoch): (&LogId, _)| {
            self.lead(*log, epoch, |_, tail| Ok(is_ready(tail).then(|| Sight::of(tail, cut.commit)))).ok()?
        };
        let sights = logs.iter().zip(epochs).map(sight).collect::<Option<_>>()?;
        Some((cut, sights))
    }

    pub(crate) async fn take_cut(self: &Arc<Self>, logs: &[LogId], waits: bool, patience: Micros) -> Result<Cut> {
        let cut =
            self.at_leader::<Cut>(LogId::DECISIONS, Op::Cut { topics: Some(topics_of(logs)), waits }, patience).await;
        cut.inspect(|cut| self.owner.note_commit(cut.commit)).map_err(Error::before_decision)
    }

    async fn sights(
        self: &Arc<Self>,
        logs: &[LogId],
        own: &Own,
        waits: bool,
        patience: Micros,
    ) -> Result<(Cut, Vec<Sight>)> {
        let freshness = if waits { Freshness::Appended } else { Freshness::Acknowledged };
        let see = async |log: LogId, commit: CommitNumber| match self
            .sight(log, Look { commit, freshness, wants_state: false }, patience)
            .await
        {
            Err(Error::TopicDropped) => {
                Ok(Sight { state: Arc::default(), too_new: Some(TooNew::default()), directory: None })
            }
            sight => sight,
        };
        // One log with nothing undecided is its own snapshot.
        if let [log] = logs {
            let sight = see(*log, CommitNumber(u64::MAX)).await?;
            if sight.state.open.keys().all(|txn| own.cut.unmarked.contains_key(txn)) {
                return Ok((Cut::default(), vec![sight]));
            }
        }
        let cut = self.take_cut(logs, waits, patience).await?;
        let sights = look_at_all(logs.iter().map(|log| see(*log, cut.commit)).collect()).await?;
        Ok((cut, sights))
    }
}

fn topics_of(logs: &[LogId]) -> Vec<TopicId> {
    logs.iter().map(|log| log.topic).collect::<BTreeSet<_>>().into_iter().collect()
}
