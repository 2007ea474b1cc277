//! The leader of a group's log, as it answers the nodes' agents.

use std::pin::pin;
use std::sync::Arc;

use futures::future::select;
use serde::{Deserialize, Serialize};

use super::{Grants, Report, Roster};
use crate::log::Tail;
use crate::rpc::{Op, Request};
use crate::{Engine, Epoch, Error, LogId, Micros, NodeId, Result, SECOND, TopicId};

/// The member that has a partition.
#[derive(Debug, Serialize, Deserialize)]
pub struct Owner {
    pub log: LogId,
    pub name: String,
}

pub(super) fn log_of(group: TopicId) -> LogId {
    LogId { topic: group, partition: 0 }
}

impl Engine {
    /// Lets `hear` tell the roster something, brings it up to date, and reads it.
    fn in_roster<T>(
        &self,
        log: LogId,
        epoch: Epoch,
        hear: impl FnOnce(&mut Option<Roster>),
        read: impl FnOnce(&Roster) -> T,
    ) -> Result<Option<T>> {
        let metadata = self.metadata();
        self.lead(log, epoch, |_, tail| {
            let leadership = tail.role.leading(epoch).ok_or_else(|| self.not_leading(log))?;
            hear(&mut leadership.roster);
            let Some(roster) = &mut leadership.roster else { return Ok(None) };
            let is_running = |node, incarnation| metadata.is_alive(node) && metadata.node_of(incarnation) == Some(node);
            let partitions = |topic| metadata.topics.get(&topic).map_or(0, |topic| topic.config.partitions as usize);
            if roster.settle(self.runtime.steady(), is_running, partitions) {
                leadership.roster_changed.send_replace(());
            }
            Ok(Some(read(roster)))
        })
    }

    /// The same, after a new coordinator has heard every node, so that it moves nothing for want of knowing.
    async fn with_roster<T>(
        self: &Arc<Self>,
        log: LogId,
        epoch: Epoch,
        report: Option<(NodeId, &Report)>,
        read: impl Fn(&Roster) -> T,
    ) -> Result<T> {
        let hear = |roster: &mut Option<Roster>| {
            roster
                .as_mut()
                .zip(report)
                .into_iter()
                .for_each(|(roster, (node, report))| roster.hear(node, report, self.runtime.steady()))
        };
        if let Some(found) = self.in_roster(log, epoch, hear, &read)? {
            return Ok(found);
        }
        let answers = self.ask_all::<Report>(Request::Members(log.topic), SECOND).await;
        let gather = |roster: &mut Option<Roster>| {
            let first = roster.get_or_insert_with(|| Roster::new(epoch));
            let reports = answers.iter().filter_map(|(node, report)| Some((*node, report.as_ref().ok()?)));
            reports.for_each(|(node, report)| first.hear(node, report, self.runtime.steady()));
            hear(roster);
        };
        self.in_roster(log, epoch, gather, &read)?.ok_or_else(|| self.not_leading(log))
    }

    /// Answers once the grants are newer than those that the node has seen, or after `wait`.
    pub(crate) async fn hear_agent(
        self: Arc<Self>,
        from: NodeId,
        log: LogId,
        epoch: Epoch,
        report: Arc<Report>,
        wait: Micros,
    ) -> Result<Grants> {
        let mut changes = self.watch_metadata();
        if !self.metadata().is_alive(from) {
            return Err(Error::unavailable(format!("node {from} is taken to be down")));
        }
        let subscribe = |_: &_, tail: &mut Tail| Ok(tail.role.leadership().map(|it| it.roster_changed.subscribe()));
        let mut changed = self.lead(log, epoch, subscribe)?.ok_or_else(|| self.not_leading(log))?;
        let grants = self.with_roster(log, epoch, Some((from, &report)), |roster| roster.grants(from)).await?;
        if grants.version != report.seen || wait <= 0 {
            return Ok(grants);
        }
        self.runtime.within(wait, select(pin!(changed.changed()), pin!(changes.changed()))).await;
        self.with_roster(log, epoch, Some((from, &report)), |roster| roster.grants(from)).await
    }

    pub(crate) async fn owners_here(self: Arc<Self>, log: LogId, epoch: Epoch) -> Result<Vec<Owner>> {
        self.with_roster(log, epoch, None, Roster::owners).await
    }

    pub async fn owners(self: &Arc<Self>, group: TopicId, patience: Micros) -> Result<Vec<Owner>> {
        self.at_leader(log_of(group), Op::Owners, patience).await.map_err(Error::before_decision)
    }
}
