//! A node's members of one group, and the task that speaks for them. It also evicts those that have gone silent, since
//! it is here that they poll.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{Either, select};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::coordinator::log_of;
use super::member::Standing;
use super::roster::MemberId;
use super::{Grants, Report};
use crate::rpc::Op;
use crate::{Engine, Epoch, Error, MILLISECOND, Micros, SECOND, TopicId};

const POLL_WAIT: Micros = SECOND;
const RETRY_AFTER: Micros = 100 * MILLISECOND;

#[derive(Default)]
pub(super) struct Roll {
    pub members: BTreeMap<MemberId, Arc<Mutex<Standing>>>,
    evicted: Vec<MemberId>,
    seen: (Epoch, u64),
}

#[derive(Default)]
pub(super) struct Agent {
    /// Its lock is taken before a member's.
    pub roll: Mutex<Roll>,
    /// There is something new to report.
    pub news: Notify,
}

#[derive(Default)]
pub(crate) struct Agents(Mutex<BTreeMap<TopicId, Arc<Agent>>>);

impl Engine {
    pub(super) fn enrol(self: &Arc<Self>, group: TopicId, id: MemberId, standing: Arc<Mutex<Standing>>) -> Arc<Agent> {
        let mut agents = self.agents.0.lock();
        let start = || {
            let agent = Arc::new(Agent::default());
            self.spawn(self.clone().run_agent(group, agent.clone()));
            agent
        };
        let agent = agents.entry(group).or_insert_with(start);
        agent.roll.lock().members.insert(id, standing);
        agent.news.notify_one();
        agent.clone()
    }

    pub(crate) fn report(&self, group: TopicId) -> Report {
        let agents = self.agents.0.lock();
        let (roll, incarnation) =
            (agents.get(&group).map(|agent| agent.roll.lock()), self.incarnation().unwrap_or_default());
        let order = (incarnation, self.owner.next_number(incarnation));
        roll.map_or(Report { order, ..Report::default() }, |roll| {
            let members = roll.members.iter().map(|(id, standing)| (*id, standing.lock().as_reported())).collect();
            Report { order, seen: roll.seen, members, evicted: roll.evicted.clone() }
        })
    }

    /// Returns how long it is until the next member could be due.
    fn evict_silent(&self, agent: &Agent) -> Micros {
        let (Roll { members, evicted, .. }, now) = (&mut *agent.roll.lock(), self.runtime.steady());
        let mut soonest = POLL_WAIT;
        members.retain(|id, standing| {
            let standing = &mut *standing.lock();
            let left = standing.time_left(now);
            if left > 0 {
                soonest = soonest.min(left);
            } else {
                evicted.push(*id);
                standing.expel(self);
            }
            left > 0
        });
        soonest
    }

    fn pass_on(&self, agent: &Agent, report: &Report, grants: Grants) {
        let roll = &mut *agent.roll.lock();
        roll.seen = grants.version;
        roll.evicted.retain(|id| !report.evicted.contains(id));
        grants
            .replaced
            .iter()
            .filter_map(|id| roll.members.remove(id))
            .for_each(|standing| standing.lock().expel(self));
        for (id, partitions) in grants.members {
            roll.members.get(&id).into_iter().for_each(|standing| standing.lock().grant(grants.version, &partitions));
        }
    }

    async fn run_agent(self: Arc<Self>, group: TopicId, agent: Arc<Agent>) {
        loop {
            let (wait, report) = (self.evict_silent(&agent), Arc::new(self.report(group)));
            let wait = if report.members.is_empty() { 0 } else { wait };
            let heard = self.at_leader::<Grants>(log_of(group), Op::Report(report.clone(), wait), SECOND);
            let is_all_told = match select(pin!(heard), pin!(agent.news.notified())).await {
                Either::Left((Ok(grants), _)) => {
                    self.pass_on(&agent, &report, grants);
                    report.members.is_empty()
                }
                Either::Left((Err(error), _)) => {
                    self.runtime.sleep(RETRY_AFTER).await;
                    matches!(error.before_decision(), Error::TopicDropped)
                }
                // Members that come or go together are reported together.
                Either::Right(_) => self.runtime.sleep(MILLISECOND).map(|()| false).await,
            };
            let mut agents = self.agents.0.lock();
            if is_all_told && agent.roll.lock().members.is_empty() {
                agents.remove(&group);
                return;
            }
        }
    }
}
