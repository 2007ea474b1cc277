//! A view on its way to another node, which then reads the same rows of the log's segments.
//!
//! The copy holds no file. The lender's view does, on every node, so the lender keeps it until the copy is done with.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::View;
use crate::log::LogState;
use crate::{Engine, LogId, Offset};

#[derive(Serialize, Deserialize)]
pub struct Lent {
    id: LogId,
    /// Without the history's files and the writers, whose lists are long.
    state: LogState,
    offsets: Range<Offset>,
    stable_offset: Offset,
    hidden: Vec<Range<Offset>>,
}

impl View {
    pub fn lend(&self) -> Lent {
        let (history, open, writers) = Default::default();
        Lent {
            id: self.id,
            state: LogState { history, open, writers, ..LogState::clone(&self.state) },
            offsets: self.start_offset..self.end_offset,
            stable_offset: self.stable_offset,
            hidden: self.hidden.clone(),
        }
    }
}

impl Lent {
    pub fn into_view(self, engine: &Arc<Engine>) -> View {
        View {
            engine: engine.clone(),
            id: self.id,
            state: Arc::new(self.state),
            start_offset: self.offsets.start,
            stable_offset: self.stable_offset,
            end_offset: self.offsets.end,
            hidden: self.hidden,
            is_behind: true,
            directory: None,
            _hold: engine.holds.add(&[]),
        }
    }
}
