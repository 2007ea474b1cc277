//! What is kept of a password: SCRAM-SHA-256's verifier (RFC 5802), which is no use for logging in.

use std::fmt;
use std::num::NonZeroU32;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use millrace_types::{Error, Result, SqlState};
use ring::{digest, hmac, pbkdf2};
use serde::{Deserialize, Serialize};

const PREFIX: &str = "SCRAM-SHA-256$";
const ITERATIONS: u32 = 4096;
/// A role may store a verifier of its own making, and the console does these rounds at each of its logins.
const MOST_ITERATIONS: u32 = 1_000_000;
const SALT_BYTES: usize = 16;
const MAX_PASSWORD_BYTES: usize = 1024;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Verifier {
    pub iterations: u32,
    pub salt: Vec<u8>,
    pub stored_key: [u8; 32],
    pub server_key: [u8; 32],
}

fn sign(key: &[u8], message: &[u8]) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), message)
}

fn key(bytes: impl AsRef<[u8]>) -> [u8; 32] {
    bytes.as_ref().try_into().expect("SHA-256 gives 32 bytes")
}

impl Verifier {
    /// `text` is a password, or a verifier that the client has made, as psql's `\password` does.
    pub(crate) fn from_given(text: &str) -> Result<Self> {
        if text.len() > MAX_PASSWORD_BYTES {
            return Err(SqlState::LIMIT_EXCEEDED.error(format!("a password is at most {MAX_PASSWORD_BYTES} bytes")));
        }
        if text
            .strip_prefix("md5")
            .is_some_and(|hash| hash.len() == 32 && hash.bytes().all(|it| it.is_ascii_hexdigit()))
        {
            return Err(Error::unsupported("an MD5 password", "Give the password, or its SCRAM-SHA-256 verifier."));
        }
        match Self::parse(text) {
            Some(given) if given.iterations > MOST_ITERATIONS => {
                Err(SqlState::INVALID_PARAMETER_VALUE
                    .error(format!("a verifier has at most {MOST_ITERATIONS} iterations")))
            }
            Some(given) => Ok(given),
            None => Ok(Self::derive(text, rand::random::<[u8; SALT_BYTES]>().into(), ITERATIONS)),
        }
    }

    /// Stands in for one that does not exist. It is the same each time, so asking twice tells nothing.
    pub(super) fn decoy(seed: &[u8], user: &str) -> Self {
        let salt = sign(seed, user.as_bytes()).as_ref()[..SALT_BYTES].to_vec();
        Self { iterations: ITERATIONS, salt, stored_key: rand::random(), server_key: rand::random() }
    }

    fn derive(password: &str, salt: Vec<u8>, iterations: u32) -> Self {
        // As in Postgres and its clients, what SASLprep refuses is used as it is.
        let (prepared, mut salted) = (stringprep::saslprep(password).unwrap_or(password.into()), [0; 32]);
        let rounds = NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN);
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, rounds, &salt, prepared.as_bytes(), &mut salted);
        let stored_key = key(digest::digest(&digest::SHA256, sign(&salted, b"Client Key").as_ref()));
        Self { iterations, salt, stored_key, server_key: key(sign(&salted, b"Server Key")) }
    }

    /// It takes milliseconds.
    pub fn matches(&self, password: &str) -> bool {
        let given = Self::derive(password, self.salt.clone(), self.iterations).stored_key;
        // `verify` compares in constant time.
        hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, &given), &[], sign(&self.stored_key, &[]).as_ref()).is_ok()
    }

    fn parse(text: &str) -> Option<Self> {
        let (rounds, keys) = text.strip_prefix(PREFIX)?.split_once('$')?;
        let ((iterations, salt), (stored_key, server_key)) = (rounds.split_once(':')?, keys.split_once(':')?);
        let key = |text| STANDARD.decode(text).ok()?.try_into().ok();
        Some(Self {
            iterations: iterations.parse::<NonZeroU32>().ok()?.get(),
            salt: STANDARD.decode(salt).ok().filter(|salt| !salt.is_empty())?,
            stored_key: key(stored_key)?,
            server_key: key(server_key)?,
        })
    }
}

/// As `pg_authid` has it.
impl From<Verifier> for String {
    fn from(it: Verifier) -> Self {
        let [salt, stored, server] = [&it.salt[..], &it.stored_key, &it.server_key].map(|part| STANDARD.encode(part));
        format!("{PREFIX}{}:{salt}${stored}:{server}", it.iterations)
    }
}

impl TryFrom<String> for Verifier {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).ok_or("a password's verifier is malformed")
    }
}

impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Verifier")
    }
}
