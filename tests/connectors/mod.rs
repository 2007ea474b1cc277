//! Connectors. Those that need a real PostgreSQL or Kafka are run by `tests/connectors/run`.

mod broker;
mod kafka;
mod mirror;
mod postgres;

use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio_postgres::{Client, NoTls};

use crate::cluster::lasting_address;
use crate::node::{Node, query};

/// Postgres does not run as root.
const NOBODY: u32 = 65534;
pub const PASSWORD: &str = "s3cret-w0rd";

/// A PostgreSQL server of a test's own, which asks for a password.
pub struct Postgres {
    scratch: TempDir,
    port: u16,
    process: Option<Child>,
}

impl Postgres {
    pub async fn new() -> Self {
        let mut server = Self { scratch: TempDir::new().unwrap(), port: lasting_address().port(), process: None };
        let password = server.scratch.path().join("password");
        std::fs::write(&password, PASSWORD).unwrap();
        std::fs::set_permissions(&password, std::fs::Permissions::from_mode(0o644)).unwrap();
        if rustix::process::geteuid().is_root() {
            chown(server.scratch.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let flags = "-D data -U tests -A scram-sha-256 --pwfile password -E UTF8 --locale C --no-sync".split(' ');
        let made = server.command("initdb").args(flags).output().unwrap();
        assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
        server.start().await;
        server
    }

    fn command(&self, program: &str) -> Command {
        let directory = std::env::var("CONNECTORS_TEST_POSTGRES").expect("tests/connectors/run finds PostgreSQL");
        let mut command = Command::new(PathBuf::from(directory).join(program));
        command.env_clear().current_dir(&self.scratch);
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    pub fn url(&self) -> String {
        format!("postgres://tests:{PASSWORD}@127.0.0.1:{}/postgres", self.port)
    }

    pub async fn start(&mut self) {
        let (port, deadline) = (self.port.to_string(), Instant::now() + Duration::from_secs(60));
        while tokio_postgres::connect(&self.url(), NoTls).await.is_err() {
            assert!(Instant::now() < deadline, "PostgreSQL did not start");
            // It refuses to start while a process of its last run is left.
            if self.process.as_mut().is_none_or(|process| process.try_wait().unwrap().is_some()) {
                let mut command = self.command("postgres");
                command.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-p", &port]).stderr(Stdio::null());
                self.process = Some(command.spawn().unwrap());
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// Every process ends at once, with nothing saved, and the next start recovers from the write-ahead log.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            kill_process(Pid::from_child(&process), Signal::QUIT).unwrap();
            process.wait().unwrap();
        }
    }

    pub async fn connect(&self) -> Client {
        let (client, connection) = tokio_postgres::connect(&self.url(), NoTls).await.unwrap();
        tokio::spawn(connection);
        client
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.kill();
    }
}

/// It keeps its address over a restart.
fn lasting_node() -> Node {
    Node::new(&["--listen", &lasting_address().to_string()])
}

/// The SQLSTATE that a statement fails with.
async fn refusal(client: &Client, sql: &str) -> String {
    query(client, sql).await.expect_err(sql)[..5].to_owned()
}
