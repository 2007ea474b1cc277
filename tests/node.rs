//! A server process on ports of its own choosing.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use crate::wire::Wire;

pub struct Node {
    pub scratch: TempDir,
    pub address: String,
    pub http: String,
    pub variables: Vec<(String, String)>,
    flags: Vec<String>,
    process: Option<Child>,
}

/// The program, with none of the caller's settings, and every port left to the system.
pub fn millrace() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_millrace"));
    command.env_clear().envs(["LISTEN", "HTTP", "PEER_LISTEN"].map(|port| (format!("MILLRACE_{port}"), "127.0.0.1:0")));
    command
}

/// None once the process has ended.
fn peak_memory_mib(pid: Pid) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", pid.as_raw_nonzero())).ok()?;
    Some(status.split("VmHWM:").nth(1)?.split_whitespace().next()?.parse::<u64>().ok()? / 1024)
}

impl Node {
    pub fn stopped(flags: &[&str]) -> Self {
        let flags = flags.iter().map(|flag| flag.to_string()).collect();
        let (address, http, variables) = Default::default();
        Self { scratch: TempDir::new().unwrap(), address, http, variables, flags, process: None }
    }

    pub fn with_flag(mut self, flag: &str) -> Self {
        self.flags.push(flag.into());
        self
    }

    pub fn new(flags: &[&str]) -> Self {
        let mut node = Self::stopped(flags);
        node.start();
        node
    }

    /// It is killed once it has been larger than `mib`, as in a container.
    pub fn capped(flags: &[&str], mib: u64) -> Self {
        let node = Self::new(flags);
        let pid = Pid::from_child(node.process.as_ref().unwrap());
        std::thread::spawn(move || {
            while let Some(peak) = peak_memory_mib(pid) {
                if peak > mib {
                    eprintln!("the node took {peak} MiB, and is killed");
                    return kill_process(pid, Signal::KILL).unwrap();
                }
                std::thread::sleep(std::time::Duration::from_millis(10));
            }
        });
        node
    }

    pub fn data(&self) -> PathBuf {
        self.scratch.path().join("millrace-data")
    }

    pub fn command(&self) -> Command {
        let mut command = millrace();
        command.current_dir(&self.scratch).args(&self.flags).envs(self.variables.clone());
        command
    }

    pub fn start(&mut self) {
        self.spawn();
        self.wait_until_ready();
    }

    pub fn spawn(&mut self) {
        let log = std::fs::File::options().create(true).append(true).open(self.scratch.path().join("log")).unwrap();
        self.process = Some(self.command().stdout(Stdio::piped()).stderr(log).spawn().unwrap());
    }

    pub fn wait_until_ready(&mut self) {
        let process = self.process.as_mut().unwrap();
        let lines: Vec<String> =
            BufReader::new(process.stdout.take().unwrap()).lines().take(2).map(Result::unwrap).collect();
        assert_eq!(lines.len(), 2, "the node did not start: {}", self.log());
        let between = |line: &str, start: &str| line.split(start).nth(1).unwrap().split('/').next().unwrap().to_owned();
        (self.http, self.address) = (between(&lines[0], "://"), between(&lines[1], "psql postgres://millrace@"));
    }

    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.process.take().unwrap().wait().unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.process.as_ref().unwrap()), signal).unwrap();
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.scratch.path().join("log")).unwrap_or_default()
    }

    pub fn peak_memory_mib(&self) -> u64 {
        peak_memory_mib(Pid::from_child(self.process.as_ref().unwrap())).unwrap()
    }

    pub fn sockets(&self) -> usize {
        let files = std::fs::read_dir(format!("/proc/{}/fd", self.process.as_ref().unwrap().id())).unwrap();
        let targets = files.filter_map(|file| std::fs::read_link(file.ok()?.path()).ok());
        targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count()
    }

    pub async fn connect(&self) -> Client {
        connect(&self.address).await.unwrap()
    }

    pub fn wire(&self) -> Wire {
        Wire::connect(&self.address)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if self.process.is_some() {
            self.stop(Signal::KILL);
        }
        assert!(std::thread::panicking() || !self.log().contains("panicked"), "{}", self.log());
    }
}

pub async fn connect(address: &str) -> Result<Client, tokio_postgres::Error> {
    let (client, connection) = tokio_postgres::connect(&format!("postgres://millrace@{address}/any"), NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

/// The rows of the last statement as text, or its SQLSTATE and message.
pub async fn query(client: &Client, sql: &str) -> Result<Vec<Vec<String>>, String> {
    let described = |error: tokio_postgres::Error| {
        error.as_db_error().map_or(error.to_string(), |error| format!("{} {}", error.code().code(), error.message()))
    };
    let mut rows = Vec::new();
    for message in client.simple_query(sql).await.map_err(described)? {
        match message {
            SimpleQueryMessage::RowDescription(_) => rows.clear(),
            SimpleQueryMessage::Row(row) => {
                rows.push((0..row.len()).map(|index| row.get(index).unwrap_or("NULL").to_owned()).collect())
            }
            _ => {}
        }
    }
    Ok(rows)
}

/// The values of a row joined by spaces, and the rows by commas.
pub async fn text(client: &Client, sql: &str) -> String {
    let rows = query(client, sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
    rows.iter().map(|row| row.join(" ")).collect::<Vec<_>>().join(", ")
}

pub fn copy_directory(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in std::fs::read_dir(from).unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            copy_directory(&entry.path(), &to.join(entry.file_name()));
        } else {
            std::fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}
