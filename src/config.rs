//! A node's settings. Each is a flag, a `MILLRACE_*` variable and a key of the config file, in that order of rank.

mod security;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use clap::{Args, Command};
use millrace_engine::NodeId;
use millrace_engine::disk::Disk;
use millrace_engine::rpc::tcp::loopback;
use millrace_sql::{HistoryLocation, Limits, StoreUrl};
use security::peer_address;
pub use security::{Security, server_name};

use crate::Fatal;
use crate::wire::PIDS_PER_NODE;

pub const MAX_NODE_ID: NodeId = 2000;
const PREFIX: &str = "MILLRACE_";

#[derive(Args, Clone, Debug)]
pub struct Config {
    /// A TOML file whose keys are these flags' names
    #[arg(long, env = "MILLRACE_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Where the node keeps its data
    #[arg(long, env = "MILLRACE_DATA", value_name = "DIR", default_value = "millrace-data")]
    pub data: PathBuf,
    /// The address for Postgres clients
    #[arg(long, env = "MILLRACE_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:5492", value_parser = listen_address)]
    pub listen: SocketAddr,
    /// The address for the console, /metrics, /healthz and /readyz
    #[arg(long, env = "MILLRACE_HTTP", value_name = "ADDR", default_value = "127.0.0.1:5493", value_parser = listen_address)]
    pub http: SocketAddr,
    /// The address for other nodes
    #[arg(long, env = "MILLRACE_PEER_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:5494", value_parser = listen_address)]
    pub peer_listen: SocketAddr,
    /// Where other nodes dial this one, as HOST:PORT [default: --peer-listen; for 0.0.0.0, its place in --controllers]
    #[arg(long, env = "MILLRACE_PEER_ADVERTISE", value_name = "ADDR", value_parser = peer_address)]
    pub peer_advertise: Option<String>,
    /// This node's number, fixed at its first start
    #[arg(long, env = "MILLRACE_NODE_ID", value_name = "N", default_value = "1", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_NODE_ID)))]
    pub node_id: NodeId,
    /// The controllers that found the cluster, or where to look for it, as 1=ADDR,2=ADDR,3=ADDR [default: this node alone]
    #[arg(long, env = "MILLRACE_CONTROLLERS", value_name = "LIST", value_parser = controllers)]
    pub controllers: Option<BTreeMap<NodeId, String>>,
    /// What may fail together with this node. A partition's replicas are spread over zones
    #[arg(long, env = "MILLRACE_ZONE", value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub zone: Option<String>,
    /// Where Parquet files go, as file://PATH or s3://BUCKET/PREFIX. A cluster's nodes share one [default, for one node: DIR/history]
    #[arg(long, env = "MILLRACE_HISTORY", value_name = "URL")]
    pub history: Option<StoreUrl>,
    /// Disk space for copies of a bucket's files, in DIR/cache. 0 turns the cache off [default: 1GB]
    #[arg(long, env = "MILLRACE_HISTORY_CACHE_BYTES", value_name = "SIZE", value_parser = size::<0, { usize::MAX }>)]
    pub history_cache_bytes: Option<usize>,
    /// How long a bucket has for a request, and again for each 4 MB of it [default: 5s]
    #[arg(long, env = "MILLRACE_HISTORY_TIMEOUT", value_name = "TIME", value_parser = request_time)]
    pub history_timeout: Option<Duration>,
    /// How often what has changed is backed up to the history store. With 0, only CHECKPOINT does it
    #[arg(long, env = "MILLRACE_BACKUP_INTERVAL", value_name = "TIME", default_value = "5min", value_parser = time)]
    pub backup_interval: Duration,
    /// The largest row
    #[arg(long, env = "MILLRACE_MAX_ROW_BYTES", value_name = "SIZE", default_value = "16MB", value_parser = size::<1024, { 256 << 20 }>)]
    pub max_row_bytes: usize,
    /// The largest protocol message
    #[arg(long, env = "MILLRACE_MAX_MESSAGE_BYTES", value_name = "SIZE", default_value = "64MB", value_parser = size::<1024, { 1 << 30 }>)]
    pub max_message_bytes: usize,
    /// The largest message before a client is authenticated
    #[arg(long, env = "MILLRACE_MAX_STARTUP_BYTES", value_name = "SIZE", default_value = "10kB", value_parser = size::<256, { 1 << 20 }>)]
    pub max_startup_bytes: usize,
    /// The deepest expression or JSON value
    #[arg(long, env = "MILLRACE_MAX_NESTING", value_name = "N", default_value = "1000", value_parser = clap::value_parser!(u16).range(8..=2000))]
    pub max_nesting: u16,
    /// The most Postgres clients at once
    #[arg(long, env = "MILLRACE_MAX_CONNECTIONS", value_name = "N", default_value = "2000", value_parser = clap::value_parser!(u32).range(1..i64::from(PIDS_PER_NODE)))]
    pub max_connections: u32,
    /// Memory for all queries together [default: a quarter of RAM]
    #[arg(long, env = "MILLRACE_QUERY_MEMORY", value_name = "SIZE", value_parser = size::<{ 1 << 20 }, { usize::MAX }>)]
    pub query_memory: Option<usize>,
    /// Memory for all clients' messages of over 1 MB [default: a quarter of that, or four of the largest]
    #[arg(long, env = "MILLRACE_MESSAGE_MEMORY", value_name = "SIZE", value_parser = size::<{ 1 << 20 }, { usize::MAX }>)]
    pub message_memory: Option<usize>,
    /// How long a transaction that holds readers back, or holds locks, may be idle. 0 is for ever
    #[arg(long, env = "MILLRACE_IDLE_IN_TRANSACTION_TIMEOUT", value_name = "TIME", default_value = "60s", value_parser = time)]
    pub idle_in_transaction_timeout: Duration,
    /// How long such a transaction may last
    #[arg(long, env = "MILLRACE_TRANSACTION_TIMEOUT", value_name = "TIME", default_value = "1h", value_parser = time)]
    pub transaction_timeout: Duration,
    /// A query that scans this much runs across the nodes. With `off`, none does
    #[arg(long, env = "MILLRACE_SPREAD_MIN_BYTES", value_name = "SIZE", default_value = "256MB", value_parser = threshold)]
    pub spread_min_bytes: String,
    /// error, warn, info or debug
    #[arg(long, env = "MILLRACE_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    pub log_level: tracing::Level,
    /// How each line of the log is written
    #[arg(long, env = "MILLRACE_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    pub log_format: crate::logging::Format,
    #[command(flatten)]
    pub security: Security,
}

fn listen_address(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse().ok().or_else(|| loopback(text)).ok_or("expected an address and a port, such as 127.0.0.1:5492")
}

pub fn controllers(list: &str) -> Result<BTreeMap<NodeId, String>, String> {
    let mut controllers = BTreeMap::new();
    for item in list.split(',') {
        let (id, address) = item.split_once('=').ok_or("expected a list such as 1=127.0.0.1:5494,2=127.0.0.1:5594")?;
        let id = id.trim().parse().ok().filter(|id| (1..=MAX_NODE_ID).contains(id));
        let (id, address) =
            (id.ok_or(format!("a node's number is from 1 to {MAX_NODE_ID}"))?, peer_address(address.trim())?);
        let is_same =
            |known: &String| *known == address || loopback(known).is_some_and(|it| Some(it) == loopback(&address));
        if controllers.values().any(is_same) || controllers.insert(id, address).is_some() {
            return Err(format!("{item} repeats a number or an address"));
        }
    }
    Ok(controllers)
}

fn size<const LEAST: usize, const MOST: usize>(text: &str) -> Result<usize, String> {
    let bytes = millrace_sql::parse_bytes(text).ok_or("expected a size, such as 64MB")? as usize;
    match bytes {
        _ if bytes < LEAST => Err(format!("the least is {LEAST} bytes")),
        _ if bytes > MOST => Err(format!("the most is {MOST} bytes")),
        _ => Ok(bytes),
    }
}

fn threshold(text: &str) -> Result<String, &'static str> {
    millrace_sql::parse_threshold(text).map(|_| text.to_owned()).ok_or("expected a size such as 256MB, or off")
}

fn time(text: &str) -> Result<Duration, &'static str> {
    millrace_sql::parse_millis(text).map(Duration::from_millis).ok_or("expected a time, such as 500ms, 30s, 5min or 1h")
}

pub fn request_time(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_millis(100)..=Duration::from_secs(3600);
    Some(time(text)?).filter(|time| allowed.contains(time)).ok_or("expected a time from 100ms to 1h")
}

/// Makes a config file's values the defaults of `command`'s flags, so that they are checked as flags are.
pub fn with_file(mut command: Command, path: &Path) -> Result<Command, Fatal> {
    let fault = |what: String| format!("{}: {what}", path.display());
    let text = std::fs::read_to_string(path).map_err(|error| fault(error.to_string()))?;
    let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        let line = text[..error.span().map_or(0, |span| span.start)].matches('\n').count() + 1;
        fault(format!("line {line}: {}", error.message().replace('\n', "; ")))
    })?;
    for (key, value) in table {
        let id = key.replace('-', "_");
        let Some(flag) = command.get_arguments().find(|flag| flag.get_id() == &id && id != "config") else {
            return Err(fault(format!("unknown key \"{key}\"; `millrace serve --help` lists the keys")).into());
        };
        let value: &'static str = match value {
            toml::Value::String(text) => text.leak(),
            toml::Value::Integer(number) => number.to_string().leak(),
            toml::Value::Boolean(is_on) => is_on.to_string().leak(),
            _ => return Err(fault(format!("\"{key}\" takes a string, a whole number, true or false")).into()),
        };
        let alone = Command::new("").arg(flag.clone().env(None));
        if let Err(error) = alone.try_get_matches_from(["", &format!("--{}={value}", id.replace('_', "-"))]) {
            return Err(fault(format!("key \"{key}\": {}", first_line(&error))).into());
        }
        command = command.mut_arg(id, |flag| flag.default_value(value));
    }
    Ok(command)
}

pub fn first_line(error: &clap::Error) -> String {
    // The names of missing arguments are on the lines below.
    let text = error.to_string();
    let paragraph: Vec<_> = text.lines().map(str::trim).take_while(|line| !line.is_empty()).collect();
    paragraph.join(" ").trim_start_matches("error: ").to_owned()
}

/// Speaks up about `MILLRACE_*` variables that no flag of `command` reads.
pub fn check_environment(command: &Command) {
    let is_read = |name: &str| command.get_arguments().any(|flag| flag.get_env().is_some_and(|known| known == name));
    for name in std::env::vars_os()
        .filter_map(|(name, _)| name.into_string().ok())
        .filter(|name| name.starts_with(PREFIX) && !is_read(name))
    {
        tracing::warn!(name, "a variable is not a setting");
    }
}

impl Config {
    pub fn limits(&self) -> Limits {
        let query_memory = self.query_memory.unwrap_or_else(|| memory_bytes() / 4);
        Limits {
            max_connections: self.max_connections,
            max_row_bytes: self.max_row_bytes,
            max_nesting: self.max_nesting.into(),
            query_memory,
            idle_in_transaction_timeout: self.idle_in_transaction_timeout,
            transaction_timeout: self.transaction_timeout,
            spread_min_bytes: self.spread_min_bytes.clone(),
        }
    }

    /// `data` is the absolute path of the data directory.
    pub fn history(&self, disk: Arc<dyn Disk>, data: &Path, is_alone: bool) -> Result<Option<HistoryLocation>, Fatal> {
        let url = self.history.clone().or_else(|| is_alone.then(|| StoreUrl::Directory(data.join("history"))));
        let mut location = url.map(|url| url.locate(disk)).transpose()?;
        if let Some(HistoryLocation::Bucket(bucket)) = &mut location {
            bucket.data_directory = Some(data.to_owned());
            bucket.cache_bytes = self.history_cache_bytes.map_or(bucket.cache_bytes, |bytes| bytes as u64);
            bucket.timeout = self.history_timeout.unwrap_or(bucket.timeout);
        } else if self.history_cache_bytes.is_some() || self.history_timeout.is_some() {
            return Err("--history-cache-bytes and --history-timeout are only for an s3:// --history".into());
        }
        Ok(location)
    }

    pub fn message_memory(&self) -> usize {
        self.message_memory.unwrap_or_else(|| (self.limits().query_memory / 4).max(4 * self.max_message_bytes))
    }
}

/// The machine's memory, or its container's limit.
fn memory_bytes() -> usize {
    let system = rustix::system::sysinfo();
    let container =
        std::fs::read_to_string("/sys/fs/cgroup/memory.max").ok().and_then(|limit| limit.trim().parse().ok());
    (system.totalram as usize * system.mem_unit as usize).min(container.unwrap_or(usize::MAX))
}
