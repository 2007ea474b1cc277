//! One member of a group, as its reader sees it.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::agent::Agent;
use super::coordinator::log_of;
use super::roster::{MemberId, Profile};
use crate::txn::Writer;
use crate::{Engine, Epoch, Micros, Result, TopicId};

#[derive(Clone, Debug)]
pub struct Subscription {
    pub group: TopicId,
    pub topic: TopicId,
    pub name: String,
    /// Makes it static: its partitions wait this long for another member of its name.
    pub session_timeout: Option<Micros>,
    pub max_poll_interval: Micros,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Holding {
    /// Differs after the partition may have been another's.
    pub spell: u64,
    /// It may be read. Otherwise it is to be handed over.
    pub is_granted: bool,
    /// It has rows that are not acknowledged, so it cannot be handed over yet.
    is_busy: bool,
}

pub(super) struct Standing {
    profile: Profile,
    max_poll_interval: Micros,
    /// None during a poll.
    silent_since: Option<Micros>,
    holdings: BTreeMap<u32, Holding>,
    spells: u64,
    is_expelled: bool,
    /// Its open transaction has locked the group's rows.
    acknowledging: Option<Arc<Writer>>,
    changed: watch::Sender<()>,
}

impl Standing {
    pub fn as_reported(&self) -> (Profile, Vec<u32>) {
        (self.profile.clone(), self.holdings.keys().copied().collect())
    }

    pub fn time_left(&self, now: Micros) -> Micros {
        self.max_poll_interval - self.silent_since.map_or(0, |since| now - since)
    }

    pub fn grant(&mut self, version: (Epoch, u64), partitions: &[u32]) {
        let granted = self.holdings.iter().filter(|(_, holding)| holding.is_granted).map(|(partition, _)| partition);
        if self.profile.seated_in.is_some() && granted.eq(partitions) {
            return;
        }
        self.profile.seated_in.get_or_insert(version);
        self.spells += 1;
        self.holdings.values_mut().for_each(|holding| holding.is_granted = false);
        for partition in partitions {
            let new = Holding { spell: self.spells, is_granted: true, is_busy: false };
            self.holdings.entry(*partition).or_insert(new).is_granted = true;
        }
        self.holdings.retain(|_, holding| holding.is_granted || holding.is_busy);
        self.changed.send_replace(());
    }

    /// Its heirs must not wait for its locks.
    pub fn expel(&mut self, engine: &Engine) {
        (self.holdings, self.is_expelled) = (BTreeMap::new(), true);
        self.acknowledging.take().into_iter().for_each(|writer| engine.spawn(async move { writer.abort().await }));
        self.changed.send_replace(());
    }
}

/// Dropping it leaves the group.
pub struct Member {
    engine: Arc<Engine>,
    id: MemberId,
    agent: Arc<Agent>,
    standing: Arc<Mutex<Standing>>,
}

/// A member is not silent while it has one of these.
pub struct Polling(Arc<Engine>, Arc<Mutex<Standing>>);

impl Drop for Polling {
    fn drop(&mut self) {
        self.1.lock().silent_since = Some(self.0.runtime.steady());
    }
}

impl Engine {
    /// Returns once the coordinator knows of the member.
    pub async fn join_group(self: &Arc<Self>, subscription: Subscription, patience: Micros) -> Result<Member> {
        let Subscription { group, topic, name, session_timeout, max_poll_interval } = subscription;
        let (id, (changed, mut changes)) =
            (self.owner.next_number(self.wait_for_incarnation(patience).await?), watch::channel(()));
        let standing = Arc::new(Mutex::new(Standing {
            profile: Profile { topic, name, session_timeout, seated_in: None },
            max_poll_interval,
            silent_since: None,
            holdings: BTreeMap::new(),
            spells: 0,
            is_expelled: false,
            acknowledging: None,
            changed,
        }));
        let member = Member { engine: self.clone(), id, agent: self.enrol(group, id, standing.clone()), standing };
        let _polling = member.polling();
        self.runtime
            .within(patience, changes.changed())
            .await
            .map(|_| member)
            .ok_or_else(|| self.not_leading(log_of(group)))
    }
}

impl Member {
    pub fn polling(&self) -> Polling {
        self.standing.lock().silent_since = None;
        Polling(self.engine.clone(), self.standing.clone())
    }

    /// It was evicted or replaced, and holds nothing any more.
    pub fn is_expelled(&self) -> bool {
        let standing = self.standing.lock();
        standing.is_expelled || standing.time_left(self.engine.runtime.steady()) <= 0
    }

    pub fn set_max_poll_interval(&self, length: Micros) {
        self.standing.lock().max_poll_interval = length;
    }

    pub fn holdings(&self) -> BTreeMap<u32, Holding> {
        self.standing.lock().holdings.clone()
    }

    /// Sees every change to the holdings after this call.
    pub fn watch(&self) -> watch::Receiver<()> {
        self.standing.lock().changed.subscribe()
    }

    /// Before rows of a partition are given out: keeps it until [`Self::let_go`], unless it is no longer granted.
    pub fn keep(&self, partition: u32, spell: u64) -> bool {
        let mut standing = self.standing.lock();
        let holding = standing.holdings.get_mut(&partition).filter(|it| it.is_granted && it.spell == spell);
        holding.map(|holding| holding.is_busy = true).is_some()
    }

    pub fn let_go(&self, partition: u32) {
        let holdings = &mut self.standing.lock().holdings;
        match holdings.get_mut(&partition) {
            Some(holding) if holding.is_granted => holding.is_busy = false,
            Some(_) => {
                holdings.remove(&partition);
                self.agent.news.notify_one();
            }
            None => {}
        }
    }

    /// Names the writer whose transaction is to be aborted if this member is expelled.
    pub fn set_acknowledging(&self, writer: Option<Arc<Writer>>) {
        self.standing.lock().acknowledging = writer;
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.agent.roll.lock().members.remove(&self.id);
        self.agent.news.notify_one();
    }
}
