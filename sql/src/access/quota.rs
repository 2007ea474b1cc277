//! Byte quotas. On each node a role's sessions and sinks share one rate in each direction. Passing it costs a wait.
//!
//! The wait comes before the rows are committed or sent.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use millrace_types::{Result, SqlState};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::catalog::{Catalog, Oid, Role};
use crate::database::Database;
use crate::metrics::Page;
use crate::query::Env;
use crate::session::Settings;
use crate::units::parse_bytes;

/// A role that has been idle may use this much of its rate at once.
const BURST: Duration = Duration::from_millis(250);
/// How soon a wait notices that the quota has changed.
const LOOK_AGAIN: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Flow {
    Produce,
    Fetch,
}

impl Flow {
    pub fn setting(self) -> &'static str {
        if self == Self::Produce { "produce_bytes_per_second" } else { "fetch_bytes_per_second" }
    }

    pub fn named(setting: &str) -> Option<Self> {
        [Self::Produce, Self::Fetch].into_iter().find(|flow| flow.setting() == setting)
    }

    /// None for 0, which is no quota.
    pub fn parse(self, value: &str) -> Result<Option<u64>> {
        let invalid = || {
            let message = format!("invalid value for parameter \"{}\": \"{value}\"", self.setting());
            SqlState::INVALID_PARAMETER_VALUE
                .error(message)
                .with_hint("Give a size, such as '10MB', or 0 for no quota.")
        };
        parse_bytes(value).map(|rate| (rate > 0).then_some(rate)).ok_or_else(invalid)
    }

    pub fn rate(self, role: &Role) -> Option<u64> {
        self.parse(role.settings.get(self.setting())?).ok()?
    }
}

#[derive(Default)]
pub struct Quotas {
    /// A role's rate, and when all that it has been charged for is paid at that rate.
    owed: Mutex<HashMap<(Oid, Flow), (u64, Instant)>>,
    waited: Mutex<HashMap<(Oid, Flow), Duration>>,
}

impl Quotas {
    pub fn figures(&self, page: &mut Page, catalog: &Catalog) {
        let mut waited = self.waited.lock();
        waited.retain(|(role, _), _| catalog.role(*role).is_some());
        let family = page.counter("millrace_throttled_seconds", "Time that statements have waited for a quota.");
        for (role, flow) in catalog.roles().flat_map(|role| [(role, Flow::Produce), (role, Flow::Fetch)]) {
            if let Some(time) = waited.get(&(role.oid, flow)).copied().or(flow.rate(&role).map(|_| Duration::ZERO)) {
                family.add([("role", role.name), ("quota", flow.setting())], time.as_secs_f64());
            }
        }
    }
}

#[derive(Clone)]
pub struct Quota {
    database: Arc<Database>,
    role: Oid,
    flow: Flow,
}

/// Gives back what is unpaid when a wait is cancelled, since its rows go nowhere.
struct Debt {
    quota: Quota,
    rate: u64,
    cost: Duration,
    due: Instant,
}

impl Drop for Debt {
    fn drop(&mut self) {
        let Quota { database, role, flow } = &self.quota;
        let unpaid = self.due.saturating_duration_since(Instant::now()).min(self.cost);
        if let Some((_, paid_at)) = database.quotas.owed.lock().get_mut(&(*role, *flow)).filter(|it| it.0 == self.rate)
        {
            *paid_at = paid_at.checked_sub(unpaid).unwrap_or(*paid_at);
        }
    }
}

impl Quota {
    /// That of the session's own role, which SET ROLE does not escape.
    pub fn new(database: &Arc<Database>, settings: &Settings, flow: Flow) -> Self {
        Self { database: database.clone(), role: settings.session_role, flow }
    }

    /// As it is now, so that a change reaches a statement that is running.
    pub fn rate(&self) -> Option<u64> {
        self.flow.rate(self.database.committed().ok()?.role(self.role)?)
    }

    /// The wait that these bytes cost, if there is one.
    pub fn charge(&self, bytes: usize) -> Option<impl Future<Output = Result<()>> + use<>> {
        let (rate, now) = (self.rate().filter(|_| bytes > 0)?, Instant::now());
        let cost = Duration::from_secs_f64(bytes as f64 / rate as f64);
        let due = {
            let mut all = self.database.quotas.owed.lock();
            all.retain(|_, (_, paid_at)| *paid_at > now);
            let (known, paid_at) = all.entry((self.role, self.flow)).or_insert((rate, now));
            (*known, *paid_at) = (rate, if *known == rate { *paid_at } else { now } + cost);
            paid_at.checked_sub(BURST).filter(|due| *due > now)?
        };
        let debt = Debt { quota: self.clone(), rate, cost, due };
        Some(async move {
            let (debt, mut now) = (debt, now);
            while now < due && debt.quota.rate() == Some(rate) {
                tokio::time::sleep_until(due.min(now + LOOK_AGAIN)).await;
                let (Quota { database, role, flow }, before) =
                    (&debt.quota, std::mem::replace(&mut now, Instant::now()));
                *database.quotas.waited.lock().entry((*role, *flow)).or_default() += now - before;
            }
            Ok(())
        })
    }
}

impl Env {
    pub fn quota(&self, flow: Flow) -> Quota {
        Quota::new(&self.database, &self.settings, flow)
    }

    /// For a poll of a second's worth at most. A member that waited long to pay for a larger one would be evicted.
    pub fn paced(mut self, flow: Flow) -> Self {
        if let Some(rate) = self.quota(flow).rate().filter(|rate| *rate < self.settings.fetch_max_bytes as u64) {
            Arc::make_mut(&mut self.settings).fetch_max_bytes = rate as usize;
        }
        self
    }
}
