//! `millrace restore`: its flags, and what it prints.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use millrace_engine::NodeId;
use millrace_engine::disk::OsDisk;
use millrace_sql::{Destination, HistoryLocation, Restore, StoreUrl};

use crate::{Fatal, config};

#[derive(Args)]
pub struct Options {
    /// The store that has the backup, as file://PATH or s3://BUCKET/PREFIX [default: DIR/history]
    #[arg(long, env = "MILLRACE_HISTORY", value_name = "URL")]
    history: Option<StoreUrl>,
    /// How long a bucket has for a request, and again for each 4 MB of it [default: 5s]
    #[arg(long, env = "MILLRACE_HISTORY_TIMEOUT", value_name = "TIME", value_parser = config::request_time)]
    history_timeout: Option<Duration>,
    /// The new node's data directory, which must be empty
    #[arg(long, env = "MILLRACE_DATA", value_name = "DIR", default_value = "millrace-data")]
    data: PathBuf,
    /// The new node's number
    #[arg(long, env = "MILLRACE_NODE_ID", value_name = "N", default_value = "1", value_parser = clap::value_parser!(u32).range(1..=i64::from(config::MAX_NODE_ID)))]
    node_id: NodeId,
    /// The new cluster's controllers, each of which is restored [default: this node alone]
    #[arg(long, env = "MILLRACE_CONTROLLERS", value_name = "LIST", value_parser = config::controllers)]
    controllers: Option<BTreeMap<NodeId, String>>,
    /// Write nothing, and check every checksum of the backup and its Parquet files
    #[arg(long)]
    check: bool,
    /// Leave out rows whose files are missing or damaged, and list them
    #[arg(long)]
    allow_loss: bool,
}

pub fn run(options: Options) -> Result<(), Fatal> {
    let Options { history, history_timeout, data, node_id, controllers, check, allow_loss } = options;
    let directory = std::path::absolute(&data)?;
    let mut history =
        history.unwrap_or_else(|| StoreUrl::Directory(directory.join("history"))).locate(Arc::new(OsDisk))?;
    match (&mut history, history_timeout) {
        (HistoryLocation::Bucket(bucket), Some(timeout)) => bucket.timeout = timeout,
        (_, Some(_)) => return Err("--history-timeout is only for an s3:// --history".into()),
        (_, None) => {}
    }
    let controllers = controllers.map_or(vec![node_id], |controllers| controllers.into_keys().collect());
    let next = match controllers.len() {
        1 => format!("Start node {node_id} with the same --data and --history."),
        _ => format!("Restore each of nodes {controllers:?} so, then start them with the same flags."),
    };
    let restore = Restore {
        history,
        destination: (!check).then(|| Destination { disk: Arc::new(OsDisk), directory, node_id, controllers }),
        allows_loss: allow_loss,
    };
    let recovered = tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(restore.run())?;

    let (files, bytes) = recovered.parquet;
    let mut lines = vec![format!("{} has what was committed by {}", recovered.backup, recovered.time())];
    lines.extend(recovered.objects.iter().map(|(noun, count)| format!("  {noun}s: {count}")));
    lines.push(format!("  Parquet files, which stay in the store: {files}, of {bytes} bytes"));
    lines.push(format!("  tables and unconverted rows: {} bytes", recovered.log_bytes));
    lines.extend(recovered.notes);
    lines.extend(recovered.losses.iter().map(|loss| format!("LOST: {loss}")));
    lines.push(match (check, recovered.losses.len()) {
        (true, 0) => "Every checksum holds.".into(),
        (true, _) => "The rest is whole.".into(),
        (false, _) => format!("{} is restored. {next}", data.display()),
    });
    // A reader that has stopped reading is no fault of the restore.
    let _ = writeln!(std::io::stdout(), "{}", lines.join("\n"));
    Ok(())
}
