//! One connection's state: settings, the transaction, prepared statements and portals.
//!
//! The methods mirror the protocol's messages. When one returns an error, the caller must call [`Session::fail`].

mod activity;
mod client;
mod cluster;
mod copy;
mod declared;
mod execute;
mod groups;
mod known_settings;
mod memory;
mod portal;
mod prepare;
mod role;
mod set;
mod settings;
mod subqueries;
mod transaction;
mod write;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use client::Link;
pub use client::{Client, Interrupt, Notices, Reply, Severity};
pub use known_settings::{SERVER_VERSION, parse_millis};
use memory::Account;
pub use memory::Charge;
use millrace_engine::txn::Writer;
use millrace_types::time::timestamp_from_unix;
use millrace_types::{Context, Format, Result};
use portal::Portal;
use prepare::Prepared;
pub use settings::Settings;
use tokio::time::Instant;
pub use transaction::TransactionStatus;
use transaction::Txn;

use crate::access::{Flow, Proof, Quota};
use crate::catalog::{Catalog, Oid};
use crate::database::Database;
use crate::producers::{Named, Produced};
use crate::query::{Env, Given};
use crate::semantics::Param;

/// The message for a prepared statement whose columns DDL has changed.
pub const RESULT_CHANGED: &str = "cached plan must not change result type";

pub struct Identity {
    pub pid: i32,
    pub user: String,
    pub database: String,
    pub proof: Proof,
    pub address: Option<SocketAddr>,
}

impl Identity {
    /// For a client inside the process.
    pub fn trusted(pid: i32, user: &str) -> Self {
        Self { pid, user: user.into(), database: user.into(), proof: Proof::Trust, address: None }
    }
}

/// A transaction rolls these back.
#[derive(Clone)]
struct SettingScopes {
    current: Arc<Settings>,
    /// Without what SET LOCAL did.
    lasting: Arc<Settings>,
}

pub struct Session {
    database: Arc<Database>,
    identity: Arc<Identity>,
    login: Oid,
    /// It has been admitted by a node that was in touch with the controllers.
    is_confirmed: bool,
    interrupt: Arc<Interrupt>,
    writer: Arc<Writer>,
    producer: Option<Arc<Named>>,
    /// The name of its temporary namespace, once a statement may have made that.
    temporary: Option<Arc<str>>,
    /// What the running statement's locking subqueries gave.
    given: Vec<Arc<Given>>,
    notices: Notices,
    /// What RESET goes back to.
    initial: Arc<Settings>,
    settings: SettingScopes,
    /// What the client was last told.
    reported: Option<Arc<Settings>>,
    txn: Option<Txn>,
    statements: HashMap<String, Arc<Prepared>>,
    portals: HashMap<String, Portal>,
    portals_made: u64,
    account: Arc<Account>,
    /// For the running statement's message.
    charge: Option<Arc<Charge>>,
}

impl Session {
    /// `options` are the settings of the startup message.
    pub fn new(
        database: Arc<Database>,
        identity: Identity,
        options: &[(String, String)],
        interrupt: Arc<Interrupt>,
    ) -> Result<Self> {
        let is_confirmed = database.engine.is_informed();
        let (login, catalog) = (database.admit(&identity)?, database.catalog()?);
        let (mut initial, notices) = (Settings::of_node(&database.limits), Notices::default());
        initial.act_as(&catalog, login, None);
        let (defaults, stored) = (initial.clone(), catalog.role(login).map(|it| &it.role.settings));
        for (name, value) in stored.into_iter().flatten().filter(|(name, _)| Flow::named(name).is_none()) {
            // It was good when it was stored, and must not lock the role out.
            if let Err(error) = initial.set_as(&catalog, login, (name, Some(value)), &defaults) {
                notices.push(Severity::Warning, error);
            }
        }
        for (name, value) in options {
            initial.set_as(&catalog, login, (&name.to_ascii_lowercase(), Some(value)), &defaults)?;
        }
        let initial = Arc::new(initial);
        interrupt.activity.lock().address = identity.address;
        database.seat(&catalog, login, identity.pid, &interrupt)?;
        Ok(Self {
            writer: database.engine.writer(identity.pid),
            account: Account::new(&database),
            charge: None,
            database,
            identity: Arc::new(identity),
            login,
            is_confirmed,
            interrupt,
            producer: None,
            temporary: None,
            given: Vec::new(),
            notices,
            settings: SettingScopes { current: initial.clone(), lasting: initial.clone() },
            initial,
            reported: None,
            txn: None,
            statements: HashMap::new(),
            portals: HashMap::new(),
            portals_made: 0,
        })
    }

    /// Runs the statements of a Query message. Unless they say otherwise, they are one transaction.
    pub async fn simple_query(&mut self, sql: &str, client: &mut dyn Client) -> Result<()> {
        self.statements.remove("");
        self.portals.remove("");
        let statements = self.parse_charged(sql, false)?.statements;
        let (count, text) = (statements.len(), activity::shown(sql, &statements));
        for (index, statement) in statements.into_iter().enumerate() {
            self.txn().is_script = count > 1;
            let prepared =
                Prepared { text: text.clone(), charge: self.charge.clone(), ..Prepared::unplanned(statement) };
            let mut portal = self.new_portal(Arc::new(prepared), Arc::default(), None);
            self.run_portal(&mut portal, u64::MAX, index + 1 == count, client).await?;
        }
        if count == 0 {
            client.send(Reply::EmptyQuery)?;
        }
        self.sync().await
    }

    /// Sends the notices that are waiting, and the settings that have changed.
    pub fn report(&mut self, client: &mut dyn Client) -> Result<()> {
        self.show_idle();
        self.charge = None;
        self.send_notices(&mut |reply| client.send(reply))?;
        let current = &self.settings.current;
        if !self.reported.as_ref().is_some_and(|reported| Arc::ptr_eq(reported, current)) {
            let mut before = self.reported.iter().flat_map(|reported| reported.all());
            for setting @ (name, value, is_reported) in current.all() {
                if before.next() != Some(setting) && is_reported {
                    client.send(Reply::ParameterStatus(name, value))?;
                }
            }
            drop(before);
            self.reported = Some(current.clone());
        }
        Ok(())
    }

    fn send_notices(&self, send: &mut dyn FnMut(Reply<'_>) -> Result<()>) -> Result<()> {
        let wanted = self.notices.take().into_iter().filter(|(severity, _)| self.settings.current.wants(*severity));
        wanted.into_iter().try_for_each(|(severity, notice)| send(Reply::Report(severity, &notice)))
    }

    fn link<'a>(&self, client: &'a mut dyn Client) -> Link<'a> {
        let timed_out: fn() -> _ =
            || millrace_types::SqlState::QUERY_CANCELED.error("canceling statement due to statement timeout");
        let statement = self.settings.current.statement_timeout.map(|timeout| (Instant::now() + timeout, timed_out));
        Link::new(
            client,
            self.interrupt.clone(),
            self.quota(Flow::Fetch),
            statement.into_iter().chain(self.transaction_deadline()).min_by_key(|(at, _)| *at),
        )
    }

    fn quota(&self, flow: Flow) -> Quota {
        Quota::new(&self.database, &self.settings.current, flow)
    }

    fn context(&mut self) -> Context {
        let now = timestamp_from_unix(self.txn().started_at);
        Context { zone: self.settings.current.zone, now, max_nesting: self.database.limits.max_nesting }
    }

    fn env(&mut self, params: Arc<[Param]>) -> Result<Env> {
        let (context, settings) = (self.context(), self.settings.current.clone());
        let txn = self.txn();
        txn.work.writes.set_patience(settings.patience);
        let own_sequence = txn.work.produced.as_ref().and_then(Produced::next_sequence);
        let (edits, pinned) = (txn.work.edits.clone(), txn.pinned.clone());
        let committed =
            pinned.as_ref().map_or_else(|| self.database.committed(), |(committed, _)| Ok(committed.clone()))?;
        Ok(Env {
            database: self.database.clone(),
            catalog: Catalog {
                edits,
                temporary: self.temporary.clone(),
                role: settings.role(),
                reader: settings.role(),
                ..Catalog::new(committed, settings.search_path.clone())
            },
            settings,
            identity: self.identity.clone(),
            context,
            params,
            inferred: Arc::default(),
            pinned: pinned.map(|(_, views)| views),
            notices: self.notices.clone(),
            producer: self.producer.clone(),
            own_sequence,
            given: self.given.clone(),
        })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.database.sessions.lock().remove(&self.identity.pid);
        self.database.producers.forget(self.identity.pid);
        self.database.sequences.forget(self.identity.pid);
        self.temporary.iter().for_each(|name| self.database.temporaries.free(name));
    }
}

/// Spreads the protocol's list of formats over `count` items: none means text, and one is for all.
fn each_format(formats: &[Format], count: usize) -> Option<Vec<Format>> {
    match formats {
        [] => Some(vec![Format::Text; count]),
        [format] => Some(vec![*format; count]),
        _ => (formats.len() == count).then(|| formats.to_vec()),
    }
}
