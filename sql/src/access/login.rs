//! Who may connect. The protocols that prove a password or a certificate are outside this crate.
//!
//! A node that is out of touch with the controllers goes by what it last knew, and the session is admitted once more
//! before its first statement that needs the cluster.

use std::sync::Arc;
use std::time::Duration;

use millrace_engine::txn::Acks;
use millrace_types::time::timestamp_from_unix;
use millrace_types::{Result, SqlState};

use super::Verifier;
use crate::catalog::{Catalog, Oid, SUPERUSER_NAME};
use crate::database::Database;
use crate::dialect::{AccessDdl, Attribute, Ddl, Privileges, RoleChange, RoleName, RoleOption, Secret};
use crate::query::Env;
use crate::session::Identity;
use crate::work::Work;

const MAX_TRIES: u32 = 20;
const PAUSE: Duration = Duration::from_millis(50);

/// How a client has shown who it is.
#[derive(Clone, Debug)]
pub enum Proof {
    Trust,
    Password(Verifier),
    Certificate,
}

fn password<'a>(catalog: &'a Catalog, user: &str) -> Option<&'a Verifier> {
    catalog.role_named(user).ok()?.role.password.as_ref()
}

fn is_trusted(catalog: &Catalog, user: &str) -> bool {
    password(catalog, SUPERUSER_NAME).or(password(catalog, user)).is_none()
}

impl Database {
    /// What a client must prove, or None if it is trusted. If no password would do, the verifier is one that none
    /// matches.
    pub async fn demand(&self, user: &str, is_loopback: bool) -> Result<Option<Verifier>> {
        let catalog = self.catalog()?;
        let seed = password(&catalog, SUPERUSER_NAME).map_or(&[][..], |secret| &secret.server_key);
        let own = || password(&catalog, user).cloned().unwrap_or_else(|| Verifier::decoy(seed, user));
        Ok((!(is_loopback && is_trusted(&catalog, user))).then(own))
    }

    /// Whether the superuser has one, as far as this node knows.
    pub fn has_password(&self) -> Result<bool> {
        Ok(password(&self.catalog()?, SUPERUSER_NAME).is_some())
    }

    /// Gives the superuser a password unless it has one. False if the one that it has is another.
    pub async fn set_first_password(self: &Arc<Self>, given: &str) -> Result<bool> {
        let change = RoleChange::Options(vec![RoleOption::Password(Some(Secret(given.to_owned())))]);
        let ddl = Ddl::Access(Box::new(AccessDdl::AlterRole { role: RoleName::Current, change }));
        let mut tries = 1;
        loop {
            let env = Env::of_node(self, "UTC")?;
            if let Some(known) = password(&env.catalog, SUPERUSER_NAME) {
                return Ok(known.matches(given) || String::from(known.clone()) == given);
            }
            let mut work = Work::new(env.new_writes());
            let set = async {
                work.run(env.clone(), &ddl).await?;
                Box::new(work).commit(&env, Acks::All).await
            };
            match set.await {
                Ok(_) => return Ok(true),
                // Another node may have come first.
                Err(_) if tries < MAX_TRIES => tries += 1,
                Err(error) => return Err(error),
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// The client's role, if it may connect now.
    pub(crate) fn admit(&self, Identity { user, proof, database, address, .. }: &Identity) -> Result<Oid> {
        let (mut catalog, now) = (self.catalog()?, timestamp_from_unix(self.engine.runtime.wall()));
        let is_current = |proved: &Verifier| {
            catalog.role_named(user).is_ok_and(|role| {
                role.password.as_ref() == Some(proved) && role.valid_until.is_none_or(|until| now < until)
            })
        };
        let holds = match proof {
            Proof::Trust => is_trusted(&catalog, user) && address.is_none_or(|it| it.ip().to_canonical().is_loopback()),
            Proof::Password(proved) => is_current(proved),
            Proof::Certificate => true,
        };
        if !holds {
            return Err(SqlState::INVALID_PASSWORD.error(format!("password authentication failed for user \"{user}\"")));
        }
        let refused = |why: &str| SqlState::INVALID_AUTHORIZATION.error(format!("role \"{user}\" {why}"));
        let role = catalog.role_named(user).map_err(|_| refused("does not exist"))?.oid;
        if !catalog.role_is(role, Attribute::Login) {
            return Err(refused("is not permitted to log in"));
        }
        catalog.role = role;
        catalog.require(catalog.database(database), Privileges::CONNECT).map(|()| role)
    }

    /// What is committed, as the superuser sees it.
    pub(crate) fn catalog(&self) -> Result<Catalog> {
        Ok(Catalog::new(self.committed()?, Arc::default()))
    }
}
