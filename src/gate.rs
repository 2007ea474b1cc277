//! Keeping clients out until the superuser's password is in force, on a node that is to have one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use millrace_sql::Database;

use crate::Fatal;
use crate::config::Config;

#[derive(Clone)]
pub struct Gate(Arc<AtomicBool>);

impl Gate {
    pub fn new(config: &Config) -> Self {
        Self(Arc::new((config.security.password.is_none() && config.exposed_port().is_none()).into()))
    }

    pub fn is_open(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }

    /// Once the node has joined: sets the first password, or fails if the node would be open to other machines.
    pub async fn open(&self, database: &Arc<Database>, config: &Config) -> Result<(), Fatal> {
        if let Some(password) = &config.security.password {
            if !database.set_first_password(&password.0).await? {
                tracing::warn!("millrace has another password, which stays in force: ALTER ROLE changes it");
            }
        } else if let Some((flag, address)) = config.exposed_port()
            && !database.has_password()?
        {
            let remedy = "Set MILLRACE_PASSWORD, or start on loopback and run ALTER ROLE millrace PASSWORD '...'";
            return Err(format!("--{flag} {address} is beyond loopback, and millrace has no password. {remedy}").into());
        }
        self.0.store(true, Ordering::Release);
        Ok(())
    }
}
