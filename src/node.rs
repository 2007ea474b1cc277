//! Starting a node, and stopping it on a signal.

use std::io::Write;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use millrace_engine::SystemRuntime;
use millrace_engine::disk::{Disk, OsDisk};
use millrace_sql::{Database, Options, STACK_BYTES};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;

use crate::config::Config;
use crate::gate::Gate;
use crate::tls::Tls;
use crate::{Fatal, http, peers, wire};

const BACKLOG: u32 = 4096;
const ENTRIES_PER_SNAPSHOT: u64 = 512;
/// A node that has not joined by then opens its ports anyway, to tell clients so.
const JOIN_WAIT: Duration = Duration::from_secs(10);

pub fn serve(config: Config) -> Result<(), Fatal> {
    let files = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }) {
        tracing::warn!(%error, "could not raise the limit on open files");
    }
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_name("wire")
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build()?;
    let result = runtime.block_on(run(config));
    runtime.shutdown_background();
    result
}

fn bind(flag: &str, address: SocketAddr) -> Result<TcpListener, Fatal> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        // Connections inherit it, and so one whose machine has vanished ends in time.
        socket.set_keepalive(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    listen().map_err(|error| format!("cannot listen on {address} (--{flag}): {error}").into())
}

pub fn open(config: &Config, disk: Arc<dyn Disk>, peer_address: String, tls: Arc<Tls>) -> Result<Arc<Database>, Fatal> {
    let directory = std::path::absolute(&config.data)?;
    let controllers = config.controllers.clone().unwrap_or_else(|| [(config.node_id, peer_address.clone())].into());
    let is_alone = controllers.keys().eq([&config.node_id]);
    let options = Options {
        history: config.history(disk.clone(), &directory, is_alone)?,
        spill_directory: directory.join("spill"),
        engine: millrace_engine::Options {
            disk,
            network: Arc::new(peers::network(tls)),
            runtime: Arc::new(SystemRuntime::default()),
            directory,
            node_id: config.node_id,
            address: peer_address,
            zone: config.zone.clone(),
            controllers,
            entries_per_snapshot: ENTRIES_PER_SNAPSHOT,
        },
        limits: config.limits(),
    };
    Ok(Database::open(options)?)
}

/// Returns only if the node cannot be part of its cluster, or may not serve clients.
async fn take_part(database: &Arc<Database>, config: &Config, gate: &Gate, joined: &Notify) -> Fatal {
    if let Err(error) = database.join().await {
        return error.into();
    }
    if let Err(error) = gate.open(database, config).await {
        return error;
    }
    database.start_background_work();
    database.start_backups(config.backup_interval);
    joined.notify_one();
    database.engine.given_up().await.into()
}

async fn run(config: Config) -> Result<(), Fatal> {
    config.check()?;
    let dialled_at = config.as_controller().unwrap_or_else(|| config.advertised(config.peer_listen));
    let (tls, gate) = (Tls::load(&config.security, dialled_at)?, Gate::new(&config));
    // With nothing to reload, the signal ends the process as it ends any.
    if tls.clients().is_some() || tls.peers().is_some() {
        tokio::spawn(tls.clone().reload_on(signal(SignalKind::hangup())?));
    }
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // Past a limit on file size, a write should fail and not end the process.
    let _file_too_big = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;
    let (clients, web, nodes) =
        (bind("listen", config.listen)?, bind("http", config.http)?, bind("peer-listen", config.peer_listen)?);
    let (database, joined) =
        (open(&config, Arc::new(OsDisk), config.advertised(nodes.local_addr()?), tls.clone())?, Notify::new());
    tokio::spawn(peers::serve(database.engine.clone(), tls.clone(), nodes));
    let server = wire::Server::new(database.clone(), &config, tls.clone(), gate.clone());
    let web_url = format!("{}://{}", if config.security.http_tls { "https" } else { "http" }, web.local_addr()?);
    // It answers while the node joins and while it stops.
    tokio::spawn(http::serve(web, http::routes(server.clone(), &config), &config, tls, gate.clone()));
    let serve_clients = async {
        if tokio::time::timeout(JOIN_WAIT, joined.notified()).await.is_err() {
            tracing::warn!("this node has not joined its cluster yet, and statements will wait until it has");
        }
        let (data, version) = (config.data.display(), env!("CARGO_PKG_VERSION"));
        let client_address = clients.local_addr()?;
        // Nobody may be reading, and that is no reason to stop.
        let _ = writeln!(
            std::io::stdout(),
            "Millrace {version} is ready, with its data in {data} and its console at {web_url}/\n\
             psql postgres://millrace@{client_address}/millrace"
        );
        server.clone().serve(clients).await;
        std::io::Result::Ok(())
    };
    let result = tokio::select! {
        result = serve_clients => result.map_err(Fatal::from),
        error = take_part(&database, &config, &gate, &joined) => Err(error),
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    if result.is_ok() {
        tracing::info!("stopping");
    }
    database.engine.hand_over().await;
    server.stop().await;
    result.and(database.close().await.map_err(Fatal::from))
}
