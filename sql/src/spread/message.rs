//! What nodes say to each other about a run, encoded by postcard.

use std::collections::BTreeSet;

use bytes::Bytes;
use millrace_engine::NodeId;
use millrace_engine::rpc::Lane;
use millrace_types::{Error, Result, SqlState};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::steps::Stage;

/// Starts each question. The others that nodes ask are JSON, which never does.
const MARK: u8 = 0;
/// Plans name functions by their places in a library, so only nodes of one version work together.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
const MAX_SQLSTATES: usize = 1024;

pub type RunId = u128;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TaskId {
    /// A run has a plan of its own for each subquery whose rows it holds.
    pub plan: u128,
    pub stage: usize,
    pub task: usize,
}

/// One partition of a task's rows.
pub type FlowId = (TaskId, usize);

#[derive(Serialize, Deserialize)]
pub enum Question {
    Open {
        version: String,
        owner: NodeId,
        batch_rows: usize,
        is_large: bool,
    },
    /// The query's node still wants the run.
    Keep,
    /// The query is about to give its first rows, after which it cannot start again.
    Settle,
    End,
    /// With the number of tasks in its stage.
    Take(TaskId, usize, Stage),
    /// Pulls are numbered, so that one which is repeated skips nothing.
    Pull(FlowId, u64),
    /// No more of its rows are wanted.
    Close(FlowId),
    Measure(TaskId),
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Done,
    /// The node has no part in the run, or no longer.
    Gone,
    Failed(Fault),
    Settled {
        batch_rows: Option<usize>,
        lost: Option<NodeId>,
    },
    /// Part of a batch, or the rest of it.
    Piece {
        bytes: Bytes,
        is_last: bool,
    },
    Ended,
    Figures(Vec<Figures>),
}

/// Of one step of a task.
#[derive(Serialize, Deserialize)]
pub struct Figures {
    pub rows: Option<usize>,
    pub nanoseconds: Option<usize>,
}

impl Question {
    pub fn lane(&self) -> Lane {
        match self {
            Self::Take(..) | Self::Pull(..) | Self::Close(_) => Lane::Query,
            _ => Lane::Control,
        }
    }

    pub fn encode(&self, run: RunId) -> Bytes {
        encode(&(MARK, run, self)).into()
    }

    pub fn decode(bytes: &[u8]) -> Result<(RunId, Self)> {
        decode::<(u8, RunId, Self)>(bytes).map(|(_, run, question)| (run, question))
    }
}

/// Whether another node's question is one of these.
pub fn is_asked(question: &[u8]) -> bool {
    question.first() == Some(&MARK)
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("plain data serializes")
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(malformed)
}

pub fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::internal(format!("a node's message about a query is malformed: {cause}"))
}

/// An error, as its client is to see it.
#[derive(Serialize, Deserialize)]
pub struct Fault {
    code: String,
    message: String,
    detail: Option<String>,
    hint: Option<String>,
}

impl Fault {
    pub fn of(error: Error) -> Self {
        let (detail, hint) = (error.detail.clone(), error.hint.clone());
        Self { code: error.state.0.into(), message: error.message.clone(), detail, hint }
    }

    pub fn into_error(self) -> Error {
        let Self { code, message, detail, hint } = self;
        let error = detail.into_iter().fold(state_of(code).error(message), Error::with_detail);
        hint.into_iter().fold(error, Error::with_hint)
    }
}

/// A SQLSTATE lives for ever, so each that arrives is kept once.
fn state_of(code: String) -> SqlState {
    static SEEN: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
    let mut seen = SEEN.lock();
    if let Some(known) = seen.get(code.as_str()) {
        return SqlState(known);
    }
    if code.len() != 5 || !code.bytes().all(|byte| byte.is_ascii_alphanumeric()) || seen.len() >= MAX_SQLSTATES {
        return SqlState::INTERNAL_ERROR;
    }
    let code: &'static str = code.leak();
    seen.insert(code);
    SqlState(code)
}
