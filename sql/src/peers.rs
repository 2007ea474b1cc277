//! What a statement asks of every node, this one included.

use std::sync::Arc;

use bytes::Bytes;
use millrace_types::{Error, Result, SqlState};
use serde::{Deserialize, Serialize};

use crate::catalog::{Catalog, Oid};
use crate::database::Database;
use crate::error::ToSql;

#[derive(Clone, Serialize, Deserialize)]
pub enum Question {
    OutwaitBackup,
    Convert,
    Tidy,
    /// The node that takes backups says so.
    BackUp,
    /// Removes the history files that no backup names any more.
    Remove {
        is_full: bool,
    },
    /// Ends the session with this pid, or its statement, for this role. The node that has it says so.
    Terminate(i32, Oid),
    Cancel(i32, Oid),
    /// A producer's name has gone to the holder of this epoch.
    Fence(String, i64),
}

/// An error is its SQLSTATE and message.
type Answer = Result<bool, (String, String)>;

fn to_json(value: &impl Serialize) -> Bytes {
    serde_json::to_vec(value).expect("plain data serializes").into()
}

impl Database {
    pub(crate) fn answer_peers(self: &Arc<Self>) {
        let database = Arc::downgrade(self);
        self.engine.extend(Box::new(move |question| {
            let database = database.upgrade();
            Box::pin(async move {
                if let Some(database) = database.as_ref().filter(|_| crate::spread::is_asked(&question)) {
                    return Ok(crate::spread::answer(database, &question).await);
                }
                let answer = match (database, serde_json::from_slice(&question)) {
                    (Some(database), Ok(question)) => database.answer(question).await,
                    _ => Err(SqlState::INSUFFICIENT_RESOURCES.error("a node cannot answer")),
                };
                Ok(to_json(&answer.map_err(|error| (error.state.0, error.to_string()))))
            })
        }));
    }

    async fn answer(self: Arc<Self>, question: Question) -> Result<bool> {
        let database = self.clone();
        let session = |pid, role| {
            let Some(session) = self.sessions.lock().get(&pid).cloned() else { return Ok(None) };
            let other = session.activity.lock().role;
            Catalog { role, ..self.catalog()? }.require_signal(other).map(|()| Some(session))
        };
        match question {
            Question::OutwaitBackup => {
                self.outwait_backup().await;
                Ok(true)
            }
            Question::Convert => self.background.run(async move { database.convert_all().await }).await.map(|()| true),
            Question::Tidy => self.background.run(async move { database.tidy().await }).await.map(|()| true),
            Question::BackUp => self.back_up().await,
            Question::Remove { is_full } => {
                self.remove_released(is_full).await?;
                self.history.finish_removals().await.map(|()| true)
            }
            Question::Fence(name, epoch) => {
                self.producers.fence(&name, epoch).await;
                Ok(true)
            }
            Question::Terminate(pid, role) => Ok(session(pid, role)?.inspect(|session| session.terminate()).is_some()),
            Question::Cancel(pid, role) => Ok(session(pid, role)?.inspect(|session| session.cancel()).is_some()),
        }
    }

    /// Whether any node that is alive says yes.
    pub(crate) async fn ask_peers(&self, question: Question) -> Result<bool> {
        let mut is_yes = false;
        for (_, answer) in self.engine.ask_extensions(to_json(&question)).await {
            let answer: Answer = serde_json::from_slice(&answer.sql()?).map_err(Error::internal)?;
            is_yes |= answer.map_err(|(code, message)| {
                let lasting = [
                    SqlState::DISK_FULL,
                    SqlState::IO_ERROR,
                    SqlState::DATA_CORRUPTED,
                    SqlState::INTERNAL_ERROR,
                    SqlState::INSUFFICIENT_PRIVILEGE,
                ];
                lasting
                    .into_iter()
                    .find(|state| state.0 == code)
                    .unwrap_or(SqlState::INSUFFICIENT_RESOURCES)
                    .error(message)
            })?;
        }
        Ok(is_yes)
    }
}
