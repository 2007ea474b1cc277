//! Reaching a log's leader, through changes of leader. Every [`Op`] is safe to repeat.

use std::pin::pin;
use std::sync::Arc;

use futures::future::{Either, select};
use serde::de::DeserializeOwned;

use super::serve::Answer;
use super::{Op, Request, decode};
use crate::{Engine, Epoch, Error, LogId, MILLISECOND, Micros, Result, SECOND};

const FIRST_PAUSE: Micros = 2 * MILLISECOND;
const LONGEST_PAUSE: Micros = 50 * MILLISECOND;

/// Tries until a deadline, and remembers whether any try may have taken effect.
pub(crate) struct Retries {
    deadline: Micros,
    pause: Micros,
    is_in_doubt: bool,
}

impl Retries {
    pub fn new(engine: &Engine, patience: Micros) -> Self {
        Self { deadline: engine.runtime.steady() + patience, pause: FIRST_PAUSE, is_in_doubt: false }
    }

    pub fn time_left(&self, engine: &Engine) -> Micros {
        self.deadline - engine.runtime.steady()
    }

    /// A refusal does not undo an earlier try that may still arrive.
    fn last_word(&self, error: Error) -> Error {
        if self.is_in_doubt { error.in_doubt() } else { error }
    }

    /// Waits a little, or for new metadata. Returns the error if the time is up.
    pub async fn pause(&mut self, engine: &Engine, error: Error) -> Result<()> {
        self.is_in_doubt |= matches!(error, Error::OutcomeUnknown(_));
        let left = self.time_left(engine);
        if left <= 0 || engine.is_halted() {
            return Err(self.last_word(error));
        }
        engine.runtime.within(self.pause.min(left), engine.watch_metadata().changed()).await;
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
        Ok(())
    }
}

/// A request on its way to a leader.
pub(crate) struct Attempt {
    answer: Answer,
    epoch: Epoch,
    /// This node is the log's only replica, so the answer is sure to come, and is final.
    is_alone: bool,
    pub is_local: bool,
}

impl Engine {
    /// Sends at once.
    pub(crate) fn attempt(self: &Arc<Self>, log: LogId, op: &Arc<Op>) -> Result<Attempt> {
        let metadata = self.metadata();
        let missing = || if metadata.is_gone(log.topic) { Error::TopicDropped } else { self.not_leading(log) };
        let partition = metadata.partition(log).ok_or_else(missing)?;
        let Some(leader) = partition.leader else {
            let down = Vec::from_iter(partition.in_sync.iter().filter(|node| !metadata.is_alive(**node)));
            let why = match down.len() {
                0 => "its in-sync replicas have lost data (see unclean_election)".into(),
                all if all == partition.in_sync.len() => format!("its in-sync replicas, on nodes {down:?}, are down"),
                _ => format!(
                    "those of its replicas that are up may lack rows, so it waits for nodes {down:?} (see unclean_election)"
                ),
            };
            return Err(Error::unavailable(format!("{} has no leader: {why}", metadata.name_of(log))));
        };
        let (request, is_local) = (Request::Lead(log, partition.epoch, op.clone()), leader == self.id());
        let answer = if is_local { self.serve(leader, request) } else { self.send(leader, &request) };
        Ok(Attempt { answer, epoch: partition.epoch, is_alone: is_local && partition.replicas.len() == 1, is_local })
    }

    /// Has a log's leader do `op`. [`Op`] says what `T` is for each.
    pub(crate) async fn at_leader<T: DeserializeOwned>(
        self: &Arc<Self>,
        log: LogId,
        op: Op,
        patience: Micros,
    ) -> Result<T> {
        self.pursue(log, &Arc::new(op), &mut None, patience).await
    }

    /// The same, going on with a first attempt if there is one. If this future is dropped, a new call goes on from
    /// where it was.
    pub(crate) async fn pursue<T: DeserializeOwned>(
        self: &Arc<Self>,
        log: LogId,
        op: &Arc<Op>,
        current: &mut Option<Attempt>,
        patience: Micros,
    ) -> Result<T> {
        let mut retries = Retries::new(self, patience);
        loop {
            if current.is_none() {
                match self.attempt(log, op) {
                    Ok(attempt) => *current = Some(attempt),
                    Err(error @ Error::Unavailable(_)) => retries.pause(self, error).await?,
                    Err(error) => return Err(retries.last_word(error)),
                }
            }
            let Some(attempt) = current else { continue };
            let (is_alone, result) = (attempt.is_alone, self.outcome(log, attempt, &retries).await);
            *current = None;
            match result {
                Ok(answer) => return decode(&answer).map_err(Error::in_doubt),
                Err(error) if is_alone && self.store.failure().is_some() => return Err(retries.last_word(error)),
                // A leader whose disk has failed is about to be replaced.
                Err(error @ (Error::Unavailable(_) | Error::OutcomeUnknown(_) | Error::Stopped(_))) => {
                    retries.pause(self, error).await?
                }
                Err(error) => return Err(retries.last_word(error)),
            }
        }
    }

    async fn outcome(&self, log: LogId, attempt: &mut Attempt, retries: &Retries) -> Result<bytes::Bytes> {
        if attempt.is_alone {
            return (&mut attempt.answer).await;
        }
        let (epoch, is_local, answer) = (attempt.epoch, attempt.is_local, &mut attempt.answer);
        let unless_deposed = async {
            // A leader here that is deposed says so itself.
            if is_local {
                return answer.await;
            }
            let mut changes = self.watch_metadata();
            let is_deposed = async {
                drop(changes.wait_for(|now| now.partition(log).is_none_or(|partition| partition.epoch != epoch)).await);
                // The leader of a dropped topic is still there to say what it did.
                if self.metadata().is_gone(log.topic) {
                    self.runtime.sleep(SECOND).await;
                }
            };
            match select(answer, pin!(is_deposed)).await {
                Either::Left((result, _)) => result,
                Either::Right(_) => Err(self.not_leading(log).in_doubt()),
            }
        };
        // An attempt that has only just been made gets its chance, so that a wait which ends in refusals ends clearly.
        let answer = self.runtime.within(retries.time_left(self).max(10 * LONGEST_PAUSE), unless_deposed).await;
        answer.unwrap_or_else(|| Err(self.stalled(log)))
    }

    pub(crate) fn stalled(&self, log: LogId) -> Error {
        let name = self.metadata().name_of(log);
        Error::unavailable(format!("the in-sync replicas of {name} did not answer in time")).in_doubt()
    }
}
