//! Who is logged in. A login lives in this node's memory, under the hash of its token.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use millrace_sql::{Proof, Verifier};
use millrace_types::{Error, Result, SqlState};
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use tokio::sync::Semaphore;

use super::guard::Visitor;

const LIFETIME: Duration = Duration::from_secs(12 * 60 * 60);
const MAX_LOGINS: usize = 4096;
const MAX_LOGINS_PER_ROLE: usize = 64;
const MAX_WAITING_PASSWORDS: usize = 64;

pub struct Login {
    token_hash: Vec<u8>,
    pub user: String,
    /// Each session checks it again, which is how a new password or a dropped role ends the login.
    pub proof: Proof,
    expires: Instant,
}

pub struct Logins {
    /// The oldest first.
    all: Mutex<Vec<Arc<Login>>>,
    waiting: Semaphore,
    /// Guessing passwords can take one core at most.
    hashing: Arc<Semaphore>,
}

impl Default for Logins {
    fn default() -> Self {
        Self {
            all: Mutex::default(),
            waiting: Semaphore::new(MAX_WAITING_PASSWORDS),
            hashing: Semaphore::new(1).into(),
        }
    }
}

fn hash(token: &str) -> Vec<u8> {
    digest(&SHA256, token.as_bytes()).as_ref().to_vec()
}

impl Logins {
    pub async fn matches(&self, verifier: Verifier, password: String) -> Result<bool> {
        let busy = |_| SqlState::TOO_MANY_CONNECTIONS.error("too many logins are waiting").with_hint("Try again.");
        let _place = self.waiting.try_acquire().map_err(busy)?;
        let turn = self.hashing.clone().acquire_owned().await.map_err(Error::internal)?;
        let check = move || {
            let _turn = turn;
            verifier.matches(&password)
        };
        tokio::task::spawn_blocking(check).await.map_err(Error::internal)
    }

    /// Returns its token. A role with too many logins loses its own oldest, and not another's.
    pub fn add(&self, user: String, proof: Proof) -> String {
        let (token, now) = (URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>()), Instant::now());
        let mut all = self.all.lock();
        all.retain(|login| login.expires > now);
        let own: Vec<usize> = (0..all.len()).filter(|index| all[*index].user == user).collect();
        if own.len() >= MAX_LOGINS_PER_ROLE || all.len() >= MAX_LOGINS {
            all.remove(own.first().copied().unwrap_or(0));
        }
        all.push(Arc::new(Login { token_hash: hash(&token), user, proof, expires: now + LIFETIME }));
        token
    }

    pub fn find(&self, visitor: &Visitor) -> Result<Arc<Login>> {
        let (token_hash, all) = (visitor.token.as_deref().map(hash), self.all.lock());
        let login = all.iter().find(|login| Some(&login.token_hash) == token_hash.as_ref());
        let holds = |login: &&Arc<Login>| {
            login.expires > Instant::now() && (visitor.is_local || !matches!(login.proof, Proof::Trust))
        };
        login.filter(holds).cloned().ok_or_else(|| SqlState::INVALID_AUTHORIZATION.error("the login has ended"))
    }

    pub fn remove(&self, login: &Login) {
        self.all.lock().retain(|other| other.token_hash != login.token_hash);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logins_expire_and_are_bounded_in_number() {
        let logins = Logins::default();
        let holds = |token: &String| {
            let address = ([127, 0, 0, 1], 9).into();
            logins.find(&Visitor { address, is_local: true, token: Some(token.clone()) }).is_ok()
        };
        let other = logins.add("other".into(), Proof::Trust);
        let own = Vec::from_iter((0..=MAX_LOGINS_PER_ROLE).map(|_| logins.add("busy".into(), Proof::Trust)));
        assert_eq!([&other, &own[0], &own[1]].map(holds), [true, false, true]);

        Arc::get_mut(&mut logins.all.lock()[0]).unwrap().expires = Instant::now();
        assert!(!holds(&other));

        (0..MAX_LOGINS).for_each(|role| drop(logins.add(role.to_string(), Proof::Trust)));
        assert_eq!(logins.all.lock().len(), MAX_LOGINS);
    }
}
