//! A snapshot of a whole cluster, and reading it as [images](crate::backup).

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};

use super::sight::{Freshness, Sight, is_ready};
use super::{Look, View};
use crate::backup::{Image, Stretch};
use crate::log::{Entry, Scan, Segment, Span};
use crate::rpc::Op;
use crate::txn::Cut;
use crate::{Engine, Error, LogId, Micros, Offset, Position, Result, TxnId};

const MAX_LOOKS_AT_ONCE: usize = 256;

pub struct Whole {
    pub views: Vec<View>,
    /// Transactions that it sees, and whose changes to the metadata may not be finished.
    pub decided: BTreeSet<TxnId>,
}

impl Engine {
    /// One try at a snapshot in which no log of a stage is seen before all those of the stages before it. It says
    /// nothing of the metadata, which the caller must compare before and after.
    pub async fn whole_snapshot(self: &Arc<Self>, stages: &[Vec<LogId>], patience: Micros) -> Result<Option<Whole>> {
        let logs = stages.concat();
        let hold = self.holds.add(&logs);
        let (cut, sights) = match self.at_one_moment(&logs) {
            Some(found) => found,
            None => match self.stage_by_stage(stages, patience).await.map_err(Error::before_decision) {
                Err(Error::TopicDropped) => return Ok(None),
                found => found?,
            },
        };
        if sights.iter().any(|sight| sight.too_new.is_none()) {
            return Ok(None);
        }
        let metadata = self.metadata();
        let view = |(log, sight)| View::new(self.clone(), log, sight, hold.clone(), &[&cut], &metadata);
        let views: Vec<View> = logs.into_iter().zip(sights).map(view).collect();
        hold.narrow(views.iter().map(View::named).collect());
        Ok(Some(Whole { views, decided: cut.unmarked.into_keys().collect() }))
    }

    /// None unless this node leads everything.
    fn at_one_moment(&self, logs: &[LogId]) -> Option<(Cut, Vec<Sight>)> {
        let metadata = self.metadata();
        let led = |log: &LogId| metadata.partition(*log).filter(|it| it.leader == Some(self.id())).map(|it| it.epoch);
        let (coordinating, epochs) = (led(&LogId::DECISIONS)?, logs.iter().map(led).collect::<Option<Vec<_>>>()?);
        let _moment = self.store.publishing.write();
        let cut = self.cut_now(coordinating, None).ok()?;
        let sight = |(log, epoch): (&LogId, _)| {
            self.lead(*log, epoch, |_, tail| Ok(is_ready(tail).then(|| Sight::of(tail, cut.commit)))).ok()?
        };
        let sights = logs.iter().zip(epochs).map(sight).collect::<Option<_>>()?;
        Some((cut, sights))
    }

    async fn stage_by_stage(self: &Arc<Self>, stages: &[Vec<LogId>], patience: Micros) -> Result<(Cut, Vec<Sight>)> {
        let cut: Cut = self.at_leader(LogId::DECISIONS, Op::Cut { topics: None, waits: false }, patience).await?;
        let look = Look { commit: cut.commit, freshness: Freshness::Acknowledged, wants_state: false };
        let mut sights = Vec::new();
        for stage in stages {
            let looks = stream::iter(stage.clone()).map(|log| self.sight(log, look, patience));
            sights.extend(looks.buffered(MAX_LOOKS_AT_ONCE).try_collect::<Vec<_>>().await?);
        }
        Ok((cut, sights))
    }
}

impl View {
    /// The published rows that it does not show, though they are not aborted. Two views of a log with the same of
    /// these, and the same [end](crate::log::LogState::end), have the same image.
    pub fn unseen(&self) -> impl Iterator<Item = Range<Offset>> {
        self.hidden.iter().cloned().chain(std::iter::once(self.end_offset..self.state.end_offset))
    }

    pub fn image(&self) -> Image {
        Image::new(&self.state, self.unseen())
    }

    /// Reads a segment of its image as it is stored, from the entry at `position` and `byte` until it has `max_bytes`.
    pub async fn stretch(
        &self,
        segment: &Segment,
        (position, byte): (Position, u64),
        max_bytes: usize,
    ) -> Result<(Stretch, Vec<u8>)> {
        let span = Span::From { position, byte };
        let scan = Scan { log: self.id(), end: self.state.end(), segment: segment.clone(), span, max_bytes };
        let entries = self.engine.scan_anywhere(scan).await?;
        let (data, end) = (Entry::encode_all(&entries), Position(position.0 + entries.len() as u64));
        Ok((Stretch { segment: segment.base, positions: position..end, bytes: byte..byte + data.len() as u64 }, data))
    }
}
