//! The Postgres endpoint.
//!
//! pgwire encodes the server's control messages. Reading is done here, so that a frame's length is checked before it
//! is buffered and invalid UTF-8 is refused; so are rows, which are copied straight from their binary tuples.

pub mod connection;
mod frontend;
mod large;
mod login;
mod replies;
pub mod scram;
mod socket;
mod startup;

use std::collections::HashMap;
use std::sync::Arc;

pub use large::{LONG_STATEMENT_BYTES, apart};
pub use login::{starting_up, wrong_password};
use millrace_sql::{Database, Interrupt};
use millrace_types::{Result, SqlState};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::config::Config;
use crate::gate::Gate;
use crate::lobby::Lobby;
use crate::tls::{Stream, Tls};

/// A pid is its node's id, then six digits, so that it names one session in the whole cluster.
pub const PIDS_PER_NODE: i32 = 1_000_000;
/// As many clients as the node can hold may be logging in at once, and this many more.
const SPARE_LOGINS: usize = 64;

#[derive(Default)]
struct Sessions {
    last_pid: i32,
    /// Each with the secret that a cancel request must give.
    by_pid: HashMap<i32, (i32, Arc<Interrupt>)>,
}

pub struct Server {
    pub database: Arc<Database>,
    config: Config,
    allowance: large::Allowance,
    tls: Arc<Tls>,
    gate: Gate,
    sessions: Mutex<Sessions>,
    stopping: CancellationToken,
    /// Stopping waits for these.
    pub connections: TaskTracker,
}

/// A session's place among the server's, given up when it is dropped.
pub struct Registration {
    server: Arc<Server>,
    pub pid: i32,
    secret: i32,
    pub interrupt: Arc<Interrupt>,
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.server.sessions.lock().by_pid.remove(&self.pid);
    }
}

impl Server {
    pub fn new(database: Arc<Database>, config: &Config, tls: Arc<Tls>, gate: Gate) -> Arc<Self> {
        let (sessions, stopping, connections) = Default::default();
        let allowance = large::Allowance::new(config.message_memory());
        Arc::new(Self { database, config: config.clone(), allowance, tls, gate, sessions, stopping, connections })
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        let lobby = Lobby::new(self.config.max_connections as usize + SPARE_LOGINS);
        loop {
            let (stream, place) = lobby.accept(&listener).await;
            self.connections.spawn(connection::serve(self.clone(), Stream::Left(stream), place));
        }
    }

    /// Ends every session, letting commits that have begun finish.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.sessions.lock().by_pid.values().for_each(|(_, interrupt)| interrupt.terminate());
        self.connections.close();
        self.connections.wait().await;
    }

    pub fn register(self: &Arc<Self>) -> Result<Registration> {
        let (sessions, most) = (&mut *self.sessions.lock(), self.config.max_connections);
        if sessions.by_pid.len() >= most as usize {
            return Err(SqlState::TOO_MANY_CONNECTIONS
                .error(format!("sorry, too many clients already: the most is {most} (max_connections)")));
        }
        loop {
            sessions.last_pid = self.config.node_id as i32 * PIDS_PER_NODE + (sessions.last_pid + 1) % PIDS_PER_NODE;
            if !sessions.by_pid.contains_key(&sessions.last_pid) {
                break;
            }
        }
        let (pid, secret, interrupt) = (sessions.last_pid, rand::random(), Arc::new(Interrupt::default()));
        if self.stopping.is_cancelled() {
            interrupt.terminate();
        }
        sessions.by_pid.insert(pid, (secret, interrupt.clone()));
        Ok(Registration { server: self.clone(), pid, secret, interrupt })
    }

    fn cancel(&self, pid: i32, secret: i32) {
        if let Some((_, interrupt)) = self.sessions.lock().by_pid.get(&pid).filter(|(known, _)| *known == secret) {
            interrupt.cancel();
        }
    }
}
