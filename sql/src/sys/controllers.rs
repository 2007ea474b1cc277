//! The rows of `sys.controllers`.

use millrace_engine::LogId;
use millrace_engine::controller::{Metadata, Stage};

use super::{Row, text};

pub fn rows(metadata: &Metadata) -> Vec<Row> {
    let Some((cluster, log)) = metadata.cluster.as_ref().zip(metadata.partition(LogId::DECISIONS)) else {
        return Vec::new();
    };
    let row = |node| {
        let state = match cluster.stage_of(node) {
            None => "voting",
            Some(Stage::CatchingUp) => "catching up",
            Some(Stage::HandingOver) => "handing over",
            Some(Stage::Leaving) => "leaving",
        };
        let is_in_sync = log.serving(&metadata.nodes).any(|other| other == node);
        vec![text(node), text(state), text(metadata.is_alive(node)), text(is_in_sync)]
    };
    cluster.members().map(row).collect()
}
