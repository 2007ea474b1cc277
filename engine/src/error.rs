//! Errors, by what the caller should do. After any but [`Error::OutcomeUnknown`], a write stored nothing, and never
//! will.

use std::cell::Cell;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error, Serialize, Deserialize)]
pub enum Error {
    /// Free some space and try again.
    #[error("the disk is full: could not write {}", .path.display())]
    DiskFull { path: PathBuf },
    #[error("could not use {}: {cause}", .path.display())]
    Io { path: PathBuf, is_missing: bool, cause: String },
    /// Restore the file.
    #[error("{} is damaged: {cause}", .path.display())]
    Damaged { path: PathBuf, cause: String },
    /// The write may or may not be there later.
    #[error("the outcome of the write is unknown: {0}")]
    OutcomeUnknown(#[serde(deserialize_with = "decode_cause")] Box<Error>),
    /// Restart the node.
    #[error("this node takes no writes until it is restarted: {0}")]
    Stopped(String),
    /// Try again in a moment.
    #[error("{0}")]
    Unavailable(String),
    /// Start the node with other settings, or in another directory.
    #[error("{0}")]
    Refused(String),
    #[error("the topic was dropped")]
    TopicDropped,
    #[error("relation \"{0}\" already exists")]
    NameTaken(String),
    /// Run the transaction again.
    #[error("another transaction changed \"{0}\"")]
    Conflict(String),
    /// Run the transaction again.
    #[error("the transaction was aborted: its node was out of touch, or its producer or group member was replaced")]
    Abandoned,
    /// Run the transaction again.
    #[error("the transaction lost its row locks when {0} changed leader")]
    LocksLost(String),
    /// Run the transaction again.
    #[error("deadlock detected")]
    Deadlock,
    /// Wait longer.
    #[error("could not obtain lock on row in {0}")]
    Locked(String),
    /// Lock fewer rows at once.
    #[error("a transaction can lock at most {0} rows of a partition without changing them")]
    TooManyLocks(usize),
    /// Take a new snapshot.
    #[error("snapshot too old: {0} has been compacted since")]
    SnapshotTooOld(String),
    /// Try again for as long as it takes.
    #[error("an index is being brought up to date")]
    Indexing,
}

/// A cause has no cause of its own. A message that nested them would overflow the stack.
fn decode_cause<'de, D: Deserializer<'de>>(decoder: D) -> Result<Box<Error>, D::Error> {
    thread_local!(static IS_IN_CAUSE: Cell<bool> = const { Cell::new(false) });
    if IS_IN_CAUSE.replace(true) {
        return Err(serde::de::Error::custom("an error is nested too deeply"));
    }
    let cause = Box::deserialize(decoder);
    IS_IN_CAUSE.set(false);
    cause
}

impl Error {
    pub fn io(path: &Path, error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::DiskFull { path: path.to_owned() },
            io::ErrorKind::UnexpectedEof => Self::damaged(path, "it is cut short"),
            kind => Self::Io {
                path: path.to_owned(),
                is_missing: kind == io::ErrorKind::NotFound,
                cause: error.to_string(),
            },
        }
    }

    pub fn damaged(path: &Path, cause: impl ToString) -> Self {
        Self::Damaged { path: path.to_owned(), cause: cause.to_string() }
    }

    pub(crate) fn unavailable(cause: impl ToString) -> Self {
        Self::Unavailable(cause.to_string())
    }

    pub(crate) fn stopping() -> Self {
        Self::unavailable("the node is stopping")
    }

    /// Whether a file does not hold what was written to it.
    pub(crate) fn is_loss(&self) -> bool {
        matches!(self, Self::Damaged { .. } | Self::Io { is_missing: true, .. })
    }

    /// For a failure that came after the write may have been stored.
    pub(crate) fn in_doubt(self) -> Self {
        Self::OutcomeUnknown(Box::new(self.before_decision()))
    }

    /// For a step before the one that decides: whatever became of it, the transaction stores nothing.
    pub fn before_decision(self) -> Self {
        match self {
            Self::OutcomeUnknown(cause) => *cause,
            other => other,
        }
    }
}

pub(crate) trait AtPath<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T> AtPath<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|error| Error::io(path, error))
    }
}
