//! Starting a node, and stopping it on a signal.

use std::io::Write;
use std::net::SocketAddr;
use std::sync::Arc;

use millrace_engine::SystemClock;
use millrace_engine::disk::OsDisk;
use millrace_sql::{Database, HistoryLocation, Options, STACK_BYTES};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};

use crate::config::Config;
use crate::{Fatal, http, wire};

const BACKLOG: u32 = 4096;

pub fn serve(config: Config) -> Result<(), Fatal> {
    tracing_subscriber::fmt()
        .with_max_level(config.log_level)
        .with_target(false)
        .log_internal_errors(false)
        .with_writer(std::io::stderr)
        .init();
    let files = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }) {
        tracing::warn!("could not raise the limit on open files: {error}");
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
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    listen().map_err(|error| format!("cannot listen on {address} (--{flag}): {error}").into())
}

async fn open(config: &Config) -> Result<Arc<Database>, Fatal> {
    let (disk, directory) = (Arc::new(OsDisk), std::path::absolute(&config.data)?);
    let history = std::path::absolute(config.history.clone().unwrap_or_else(|| directory.join("history")))?;
    let options = Options {
        history: HistoryLocation { disk: disk.clone(), directory: history },
        spill_directory: directory.join("spill"),
        engine: millrace_engine::Options {
            disk,
            clock: Arc::new(SystemClock::default()),
            directory,
            node_id: config.node_id,
        },
        limits: config.limits(),
    };
    Ok(Database::open(options).await?)
}

async fn run(config: Config) -> Result<(), Fatal> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // Past a limit on file size, a write should fail and not end the process.
    let _file_too_big = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;
    let (clients, web, peers) =
        (bind("listen", config.listen)?, bind("http", config.http)?, bind("peer-listen", config.peer_listen)?);
    let database = open(&config).await?;
    database.start_background_work();
    let (data, version) = (config.data.display(), env!("CARGO_PKG_VERSION"));
    let (client_address, web_address) = (clients.local_addr()?, web.local_addr()?);
    // Nobody may be reading, and that is no reason to stop.
    let _ = writeln!(
        std::io::stdout(),
        "Millrace {version} is ready, with its data in {data} and its health at http://{web_address}/healthz\n\
         psql postgres://millrace@{client_address}/millrace"
    );

    let server = wire::Server::new(database.clone(), &config);
    let turn_peers_away = async {
        loop {
            drop(wire::accept(&peers).await);
        }
    };
    tokio::select! {
        () = server.clone().serve(clients) => {}
        result = axum::serve(web, http::routes(database.clone())).into_future() => result?,
        () = turn_peers_away => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("stopping");
    server.stop().await;
    Ok(database.close().await?)
}
