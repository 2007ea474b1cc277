//! Getting a log's published state from its leader. A replica that has the entries is only told how far they reach.

use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Hold;
use crate::log::{LogState, Named, Tail, TooNew};
use crate::rpc::Op;
use crate::{CommitNumber, Engine, Epoch, Error, LogId, Micros, NodeId, Offset, Position, Result};

/// What must be published before the leader answers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Freshness {
    /// Nothing. The leader may be unable to publish more until the asker has copied what there is.
    Any,
    Acknowledged,
    Appended,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Look {
    pub commit: CommitNumber,
    pub freshness: Freshness,
    /// Send the whole state, whatever the asker has.
    pub wants_state: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Answer {
    Reaches(Epoch, Position),
    /// The state as JSON, and the directory of its files.
    State(Bytes, Option<TooNew>, PathBuf),
}

pub(super) struct Sight {
    pub state: Arc<LogState>,
    /// None if the snapshot is too old.
    pub too_new: Option<TooNew>,
    /// None for this node's.
    pub directory: Option<PathBuf>,
}

impl Sight {
    pub fn of(tail: &Tail, commit: CommitNumber) -> Self {
        Self { state: tail.published.clone(), too_new: tail.too_new_for(commit), directory: None }
    }
}

/// A new leader may not know that the last rows of the old one were acknowledged.
pub(crate) fn is_ready(tail: &Tail) -> bool {
    tail.role.leadership().is_some_and(|leadership| tail.published.next_position >= leadership.start)
}

impl Engine {
    pub(crate) async fn look(&self, from: NodeId, id: LogId, epoch: Epoch, look: Look) -> Result<Answer> {
        let wait = |_: &_, tail: &mut Tail| {
            let waits =
                look.freshness == Freshness::Appended || look.freshness == Freshness::Acknowledged && !is_ready(tail);
            Ok(waits.then(|| tail.when_published()))
        };
        if let Some(published) = self.lead(id, epoch, wait)? {
            published.wait().await?;
        }
        let (sight, has_it) = self.lead(id, epoch, |_, tail| {
            let end = tail.published.next_position;
            let follower = tail.role.leading(epoch).and_then(|leadership| leadership.follower(from));
            let has_it = from == self.id() || follower.is_some_and(|it| it.end.is_some() && it.position() >= end);
            Ok((Sight::of(tail, look.commit), has_it))
        })?;
        if has_it && !look.wants_state {
            return Ok(Answer::Reaches(epoch, sight.state.next_position));
        }
        let json = serde_json::to_vec(&sight.state).expect("plain data serializes");
        Ok(Answer::State(json.into(), sight.too_new, self.options.directory.clone()))
    }

    pub(super) async fn sight(self: &Arc<Self>, id: LogId, mut look: Look, patience: Micros) -> Result<Sight> {
        loop {
            match self.at_leader(id, Op::Look(look), patience).await.map_err(Error::before_decision)? {
                Answer::State(json, too_new, directory) => {
                    let state = serde_json::from_slice(&json).map_err(Error::unavailable)?;
                    return Ok(Sight { state, too_new, directory: Some(directory) });
                }
                Answer::Reaches(epoch, position) => match self.own_sight(id, epoch, position, look.commit) {
                    Some(sight) => return Ok(sight),
                    None => look.wants_state = true,
                },
            }
        }
    }

    fn own_sight(&self, id: LogId, epoch: Epoch, position: Position, commit: CommitNumber) -> Option<Sight> {
        let log = self.store.find(id)?;
        self.store.publish(&log, |tail| {
            if let Some(following) = tail.role.following(epoch).filter(|following| following.is_matched) {
                following.high_watermark = following.high_watermark.max(position);
            }
        });
        let tail = &mut *log.tail.lock();
        let is_same = tail.role.leading(epoch).is_some() || tail.role.following(epoch).is_some_and(|it| it.is_matched);
        (is_same && tail.published.next_position >= position).then(|| Sight::of(tail, commit))
    }

    /// For a replica that is to copy it.
    pub(crate) async fn leaders_state(self: &Arc<Self>, id: LogId, patience: Micros) -> Result<(LogState, Arc<Hold>)> {
        let (hold, look) = (
            self.holds.add(&[id]),
            Look { commit: CommitNumber(u64::MAX), freshness: Freshness::Any, wants_state: true },
        );
        let state = self.sight(id, look, patience).await?.state;
        hold.narrow(vec![(id, Named::by(&state, Offset::MAX..Offset::MAX))]);
        Ok((Arc::unwrap_or_clone(state), hold))
    }
}
