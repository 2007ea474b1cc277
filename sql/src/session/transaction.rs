//! Transaction blocks, implicit transactions and savepoints.

use std::sync::Arc;

use millrace_engine::Micros;
use millrace_engine::txn::Acks;
use millrace_types::{Error, Result, SqlState};
use tokio::time::Instant;

use super::client::Deadline;
use super::memory::SAVEPOINT_BYTES;
use super::settings::Limit;
use super::{Charge, Session, SettingScopes, Severity};
use crate::catalog::Edits;
use crate::dialect::{Modes, TransactionCommand};
use crate::producers::Produced;
use crate::query::Pinned;
use crate::work::Work;
use crate::write::{Mark, Sent, Writes};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransactionStatus {
    /// No block is open. Statements up to the next Sync share an implicit transaction.
    Idle,
    InBlock,
    Failed,
}

/// What a rollback goes back to.
struct Restore {
    settings: SettingScopes,
    portals_made: u64,
}

struct Savepoint {
    name: String,
    mark: Mark,
    edits: Edits,
    produced: Option<Produced>,
    acked: usize,
    restore: Restore,
    _charge: Charge,
}

pub(super) struct Txn {
    pub status: TransactionStatus,
    /// It spans the several statements of one Query message, which for some purposes makes it a block.
    pub is_script: bool,
    pub work: Box<Work>,
    pub started_at: Micros,
    pub has_queried: bool,
    /// It has run an ACK, whatever came of that.
    pub has_acked: bool,
    pub pinned: Option<Pinned>,
    started: Instant,
    restore: Restore,
    savepoints: Vec<Savepoint>,
}

impl Session {
    /// The open transaction, begun now if there is none.
    pub(super) fn txn(&mut self) -> &mut Txn {
        self.txn.get_or_insert_with(|| {
            let started_at = self.database.engine.runtime.wall();
            Txn {
                status: TransactionStatus::Idle,
                is_script: false,
                work: Box::new(Work::new(Writes::new(self.writer.clone(), started_at, self.settings.current.patience))),
                started_at,
                has_queried: false,
                has_acked: false,
                pinned: None,
                started: Instant::now(),
                restore: Restore { settings: self.settings.clone(), portals_made: self.portals_made },
                savepoints: Vec::new(),
            }
        })
    }

    pub fn status(&self) -> TransactionStatus {
        self.txn.as_ref().map_or(TransactionStatus::Idle, |txn| txn.status)
    }

    /// Ends the implicit transaction, if one is open. Never drop this future.
    pub async fn sync(&mut self) -> Result<()> {
        let is_implicit = self.txn.is_some() && self.status() == TransactionStatus::Idle;
        if is_implicit { Box::pin(self.commit()).await.map(drop) } else { Ok(()) }
    }

    /// Waits, briefly, until what was rolled back holds no reader back, on any node.
    pub async fn settle(&mut self) {
        self.writer.settle().await;
    }

    /// Aborts what an error aborts.
    pub fn fail(&mut self) {
        match &mut self.txn {
            Some(txn) if txn.status != TransactionStatus::Idle => {
                txn.status = TransactionStatus::Failed;
                // Nothing after the last savepoint can be saved, so readers and locks need not wait for the ROLLBACK.
                match txn.savepoints.last() {
                    Some(savepoint) => txn.work.writes.roll_back_to(savepoint.mark),
                    None => {
                        txn.work.writes =
                            Writes::new(self.writer.clone(), txn.started_at, self.settings.current.patience)
                    }
                }
            }
            _ => self.roll_back(),
        }
    }

    /// Returns the batches that RETURNING asked about.
    pub(super) async fn commit(&mut self) -> Result<Sent> {
        let env = self.txn.is_some().then(|| self.env(Arc::default())).transpose()?;
        let Some((Txn { status, mut work, restore, has_acked, is_script, .. }, env)) = self.txn.take().zip(env) else {
            return Ok(Sent::new());
        };
        let acks = if status == TransactionStatus::Idle { env.settings.acks } else { Acks::All };
        let acked = std::mem::take(&mut work.acked);
        let result = work.commit(&env, acks).await;
        self.end_in_groups(&acked, result.is_ok(), has_acked || is_script || status != TransactionStatus::Idle);
        self.end(result.is_err().then_some(&restore));
        result
    }

    pub(super) fn roll_back(&mut self) {
        if let Some(txn) = self.txn.take() {
            self.end_in_groups(
                &txn.work.acked,
                false,
                txn.has_acked || txn.is_script || txn.status != TransactionStatus::Idle,
            );
            self.end(Some(&txn.restore));
        }
    }

    fn end(&mut self, restore: Option<&Restore>) {
        if let Some(restore) = restore {
            self.settings = restore.settings.clone();
        }
        self.settings.current = self.settings.lasting.clone();
        self.portals
            .retain(|_, portal| portal.is_held && restore.is_none_or(|restore| portal.outlives(restore.portals_made)));
    }

    /// The limits apply to a transaction that holds readers back or holds locks, and to any other only if the user set them.
    fn limit(&self, limit: Limit) -> Option<std::time::Duration> {
        let is_holding = self.txn.as_ref()?.work.writes.transaction().is_some();
        limit.length.filter(|_| is_holding || limit.was_set)
    }

    pub(super) fn transaction_deadline(&self) -> Option<Deadline> {
        let error = || SqlState::TRANSACTION_TIMEOUT.error("terminating connection due to transaction_timeout");
        Some((self.txn.as_ref()?.started + self.limit(self.settings.current.transaction_limit)?, error))
    }

    /// When the session must end if its client says nothing from now on, and with what error.
    pub fn idle_deadline(&self) -> Option<(Instant, Error)> {
        let error: fn() -> _ = || {
            SqlState::IDLE_IN_TRANSACTION_TIMEOUT
                .error("terminating connection due to idle_in_transaction_session_timeout")
        };
        let idle = self.limit(self.settings.current.idle_limit).map(|limit| (Instant::now() + limit, error));
        idle.into_iter().chain(self.transaction_deadline()).min_by_key(|(at, _)| *at).map(|(at, error)| (at, error()))
    }

    pub(super) fn require_block(&mut self, what: &str) -> Result<()> {
        match self.status() {
            TransactionStatus::Idle => {
                Err(SqlState::NO_ACTIVE_TRANSACTION.error(format!("{what} can only be used in transaction blocks")))
            }
            _ => Ok(()),
        }
    }

    /// For statements that have no effect outside a block.
    pub(super) fn warn_outside_block(&mut self, what: &str) {
        if !self.txn().is_script
            && let Err(warning) = self.require_block(what)
        {
            self.notices.push(Severity::Warning, warning);
        }
    }

    /// Returns the command tag.
    pub(super) async fn transaction_command(&mut self, command: &TransactionCommand) -> Result<&'static str> {
        let status = self.status();
        match command {
            TransactionCommand::Begin { tag, modes } => {
                if status == TransactionStatus::InBlock {
                    self.notices.push(
                        Severity::Warning,
                        SqlState::ACTIVE_TRANSACTION.error("there is already a transaction in progress"),
                    );
                }
                self.txn().status = TransactionStatus::InBlock;
                self.set_modes(modes, "").map(|()| *tag)
            }
            TransactionCommand::Commit { chain } | TransactionCommand::Rollback { chain } => {
                if *chain {
                    self.require_block("AND CHAIN")?;
                } else if status == TransactionStatus::Idle {
                    self.notices.push(
                        Severity::Warning,
                        SqlState::NO_ACTIVE_TRANSACTION.error("there is no transaction in progress"),
                    );
                }
                let before = self.settings.current.clone();
                let commits =
                    matches!(command, TransactionCommand::Commit { .. }) && status != TransactionStatus::Failed;
                if commits {
                    self.commit().await.map(drop)?
                } else {
                    self.roll_back()
                }
                if *chain {
                    self.txn().status = TransactionStatus::InBlock;
                    Arc::make_mut(&mut self.settings.current).keep_transaction_modes(&before);
                }
                Ok(if commits { "COMMIT" } else { "ROLLBACK" })
            }
            TransactionCommand::Savepoint(name) => {
                self.require_block("SAVEPOINT")?;
                let restore = Restore { settings: self.settings.clone(), portals_made: self.portals_made };
                // A later SET leaves it with copies of its own.
                let charge = self.account.charge(SAVEPOINT_BYTES + 2 * self.settings.current.bytes())?;
                let txn = self.txn();
                txn.savepoints.push(Savepoint {
                    _charge: charge,
                    name: name.clone(),
                    mark: txn.work.writes.mark(),
                    edits: txn.work.edits.clone(),
                    produced: txn.work.produced.clone(),
                    acked: txn.work.acked.len(),
                    restore,
                });
                Ok("SAVEPOINT")
            }
            TransactionCommand::Release(name) => {
                let index = self.savepoint("RELEASE SAVEPOINT", name)?;
                self.txn().savepoints.truncate(index);
                Ok("RELEASE")
            }
            TransactionCommand::RollbackTo(name) => {
                let index = self.savepoint("ROLLBACK TO SAVEPOINT", name)?;
                let txn = self.txn();
                txn.savepoints.truncate(index + 1);
                let Savepoint { mark, edits, produced, acked, restore, .. } = &txn.savepoints[index];
                txn.work.writes.roll_back_to(*mark);
                (txn.work.edits, txn.status) = (edits.clone(), TransactionStatus::InBlock);
                txn.work.produced = produced.clone();

                let (portals_made, acked) = (restore.portals_made, *acked);
                self.settings = restore.settings.clone();
                self.portals.retain(|_, portal| portal.outlives(portals_made));
                self.undo_acks(acked);
                self.txn().work.writes.settle_locks().await;
                Ok("ROLLBACK")
            }
            TransactionCommand::SetModes { modes, for_session: true } => {
                self.set_modes(modes, "default_").map(|()| "SET")
            }
            TransactionCommand::SetModes { modes, for_session: false } => {
                self.warn_outside_block("SET TRANSACTION");
                self.set_modes(modes, "").map(|()| "SET")
            }
        }
    }

    fn savepoint(&mut self, command: &str, name: &str) -> Result<usize> {
        self.require_block(command)?;
        let found = self.txn().savepoints.iter().rposition(|savepoint| savepoint.name == name);
        found.ok_or_else(|| SqlState::INVALID_SAVEPOINT.error(format!("savepoint \"{name}\" does not exist")))
    }

    fn set_modes(&mut self, modes: &Modes, prefix: &str) -> Result<()> {
        modes.iter().try_for_each(|(mode, value)| self.set(&format!("{prefix}transaction_{mode}"), Some(value), false))
    }

    pub(super) fn set(&mut self, name: &str, value: Option<&str>, is_local: bool) -> Result<()> {
        let (has_queried, before) = (self.txn().has_queried, self.settings.current.clone());
        let (catalog, login) = (self.env(Arc::default())?.catalog, self.login);
        let is_mode =
            |name: &str| matches!(name, "transaction_isolation" | "transaction_read_only" | "transaction_deferrable");
        let current = Arc::make_mut(&mut self.settings.current);
        // A new default is for later transactions.
        if let Some(mode) = name.strip_prefix("default_").filter(|mode| is_mode(mode)) {
            current.set(mode, Some(&before.show(mode)?.1), &self.initial)?;
        }
        current.set_as(&catalog, login, (name, value), &self.initial)?;
        if has_queried
            && (current.has_one_snapshot != before.has_one_snapshot || (before.is_read_only && !current.is_read_only))
        {
            return Err(SqlState::ACTIVE_TRANSACTION.error(format!("{name} must be set before any query")));
        }
        if is_local || is_mode(name) {
            Ok(())
        } else {
            Arc::make_mut(&mut self.settings.lasting).set_as(&catalog, login, (name, value), &self.initial)
        }
    }

    pub(super) fn reset_all(&mut self) -> Result<()> {
        self.forget_producer()?;
        let catalog = self.env(Arc::default())?.catalog;
        let [mut current, lasting] = [&self.settings.current, &self.settings.lasting].map(|old| {
            let mut new = super::Settings::clone(&self.initial);
            new.act_as(&catalog, old.session_role, old.taken_role);
            new
        });
        current.keep_transaction_modes(&self.settings.current);
        self.settings = SettingScopes { current: Arc::new(current), lasting: Arc::new(lasting) };
        Ok(())
    }

    pub(super) fn check_writable(&self, verb: &str) -> Result<()> {
        if self.settings.current.is_read_only {
            return Err(
                SqlState::READ_ONLY_TRANSACTION.error(format!("cannot execute {verb} in a read-only transaction"))
            );
        }
        if self.settings.current.has_one_snapshot {
            return Err(Error::unsupported(
                "writing above Read Committed",
                "A transaction that only reads may use any level.",
            ));
        }
        Ok(())
    }

    pub(super) fn check_not_failed(&self, statement: Option<&crate::dialect::Statement>) -> Result<()> {
        use TransactionCommand::{Commit, Rollback, RollbackTo};
        let ends_failure = matches!(
            statement,
            None | Some(crate::dialect::Statement::Transaction(Commit { .. } | Rollback { .. } | RollbackTo(_)))
        );
        if self.status() == TransactionStatus::Failed && !ends_failure {
            return Err(SqlState::IN_FAILED_TRANSACTION
                .error("current transaction is aborted, commands ignored until end of transaction block"));
        }
        Ok(())
    }
}
