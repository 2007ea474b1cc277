//! Mirrors. The leader of the source's own table [follows](follow) the origin's definitions and [groups], and the
//! leader of each partition [copies](copy) its rows. [`definitions`] is the origin's side.
//!
//! Invariants:
//! - A mirror's rows are a first part of the origin's, less what either has expired or compacted. That is [checked](lineage)
//!   when a topic becomes one, and on each connection.
//! - Rows are appended only under the columns of the very version that they were read in.
//! - A group is never moved past the mirror's end, nor at all once it has been used here.

mod copy;
mod describe;
mod follow;
mod groups;
mod lineage;

use std::sync::Arc;

pub use describe::{definitions, id_of};
use millrace_connectors::mirror::{Link, Origin};
use millrace_types::{Error, SqlState};

use crate::catalog::{Source, Topic};
use crate::duty::{Fault, Worker, is_conflict, is_passing, outside};

pub(super) fn workers(table: &Arc<Topic>, source: Source) -> Vec<Box<dyn Worker>> {
    vec![
        Box::new(follow::Follower::new(table.clone(), source.clone())),
        Box::new(copy::Copier::new(table.clone(), source)),
    ]
}

async fn connect(source: &Source) -> Result<(Origin, Link), Fault> {
    let origin = Origin::new(&source.connector.options).map_err(Fault::Outside)?;
    let link = outside(origin.connect()).await?;
    Ok((origin, link))
}

/// What one topic's fault means for the source. It holds up no other topic, unless the connection is lost or there is no other.
fn contain(source: &Source, topic: &str, fault: Fault) -> Result<Option<Error>, Fault> {
    let named = |error: Error| error.state.error(format!("\"{topic}\": {error}"));
    match fault {
        Fault::Own(error) | Fault::Outside(error) if is_conflict(&error) => Ok(None),
        Fault::Outside(error) if error.state == SqlState::CONNECTION_FAILURE => Err(Fault::Outside(error)),
        Fault::Outside(error) => Ok(Some(named(error))),
        Fault::Own(error) if is_passing(&error) || error.state == SqlState::DEPENDENT_OBJECTS => Ok(Some(named(error))),
        Fault::Own(error) | Fault::Final(error) if source.topic().is_some() => Err(Fault::Final(named(error))),
        Fault::Own(error) | Fault::Final(error) => Ok(Some(named(error))),
    }
}
