//! Errors, by what the caller should do. After any but [`Error::OutcomeUnknown`], a write stored nothing.

use std::io;
use std::path::{Path, PathBuf};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// Free some space and try again.
    #[error("the disk is full: could not write {}", .path.display())]
    DiskFull { path: PathBuf },
    #[error("could not use {}: {cause}", .path.display())]
    Io { path: PathBuf, kind: io::ErrorKind, cause: String },
    /// Restore the file.
    #[error("{} is damaged: {cause}", .path.display())]
    Damaged { path: PathBuf, cause: String },
    /// The write may or may not be there after a restart.
    #[error("the outcome of the write is unknown: {0}")]
    OutcomeUnknown(String),
    /// Restart the node.
    #[error("this node takes no writes until it is restarted: {0}")]
    Stopped(String),
    /// Choose another directory.
    #[error("{0}")]
    WrongDirectory(String),
    #[error("the topic was dropped")]
    TopicDropped,
    #[error("relation \"{0}\" already exists")]
    NameTaken(String),
    /// Run the transaction again.
    #[error("another transaction changed \"{0}\"")]
    Conflict(String),
}

impl Error {
    pub fn io(path: &Path, error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::DiskFull { path: path.to_owned() },
            io::ErrorKind::UnexpectedEof => Self::damaged(path, "it is cut short"),
            kind => Self::Io { path: path.to_owned(), kind, cause: error.to_string() },
        }
    }

    pub fn damaged(path: &Path, cause: impl ToString) -> Self {
        Self::Damaged { path: path.to_owned(), cause: cause.to_string() }
    }

    /// For a step before the one that decides: whatever became of it, the transaction stores nothing.
    pub fn before_decision(self) -> Self {
        match self {
            Self::OutcomeUnknown(cause) => Self::Stopped(cause),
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
