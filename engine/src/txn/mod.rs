//! Atomic writes across logs.
//!
//! A transaction of one batch commits by appending it. Any other appends its batches as undecided, waits until they
//! are durable, and appends one *decision* to the transaction log. That is the commit point. Markers then carry the
//! outcome to each log, and until they are published readers look it up in the [`Registry`]. Changes to metadata are
//! prepared in the controller before the decision and finished after it.
//!
//! An abort needs no decision: recovery aborts every open transaction that has none.

mod registry;
mod transaction;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use registry::Quiet;
pub(crate) use registry::Registry;
pub use transaction::{Acks, Target, Transaction};

use crate::log::{Header, Outcome, Store};
use crate::{CommitNumber, LogId, Result, TxnId};

const SEGMENT_BYTES: u64 = 1 << 20;

/// A row of the transaction log, stored as JSON.
#[derive(Serialize, Deserialize)]
struct Decision {
    txn: TxnId,
    /// The logs that need a marker.
    logs: Vec<LogId>,
    undone: Vec<Range<u32>>,
}

impl Decision {
    fn outcome(self, stored_in: &Header) -> Outcome {
        Outcome::Committed { commit: CommitNumber(stored_in.position.next().0), undone: self.undone }
    }
}

/// The commits that the transaction log still holds.
pub(crate) fn read_decisions(store: &Arc<Store>) -> Result<HashMap<TxnId, Outcome>> {
    let mut outcomes = HashMap::new();
    store.view(LogId::DECISIONS).for_each_row(|header, row| {
        let decision: Decision = serde_json::from_slice(row).map_err(|fault| fault.to_string())?;
        outcomes.insert(decision.txn, decision.outcome(header));
        Ok(())
    })?;
    Ok(outcomes)
}
