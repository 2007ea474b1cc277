//! The server's side of SCRAM-SHA-256 and SCRAM-SHA-256-PLUS (RFC 5802, RFC 7677), as functions over bytes.
//!
//! As in Postgres, the role is the startup message's, and the name in the exchange is ignored.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use millrace_sql::Verifier;
use millrace_types::{Error, Result, SqlState};
use ring::{digest, hmac};
use subtle::ConstantTimeEq;

const PLAIN: &str = "SCRAM-SHA-256";
const BOUND: &str = "SCRAM-SHA-256-PLUS";

/// An exchange that waits for the client's proof.
pub struct Exchange<'a> {
    verifier: &'a Verifier,
    /// The client's header, then the channel's binding if that is in use.
    channel: Vec<u8>,
    is_bound: bool,
    nonce: String,
    /// The messages so far, which both sides sign.
    transcript: Vec<u8>,
}

/// What the server offers, on a channel that has this `tls-server-end-point` binding.
pub fn mechanisms(binding: Option<&[u8]>) -> Vec<String> {
    binding.map(|_| BOUND).into_iter().chain([PLAIN]).map(str::to_owned).collect()
}

fn malformed(detail: impl Into<String>) -> Error {
    SqlState::PROTOCOL_VIOLATION.error("malformed SCRAM message").with_detail(detail)
}

fn attribute(part: Option<&[u8]>, name: char) -> Result<&[u8]> {
    let value = part.and_then(|part| part.strip_prefix(&[name as u8, b'=']));
    value.ok_or_else(|| malformed(format!("Expected attribute \"{name}\".")))
}

/// Optional extensions are ignored.
fn skip_extensions<'a>(mut parts: impl Iterator<Item = &'a [u8]>) -> Result<()> {
    let is_attribute = |part: &[u8]| matches!(part, [name, b'=', ..] if name.is_ascii_alphabetic());
    if parts.all(is_attribute) { Ok(()) } else { Err(malformed("Attribute expected.")) }
}

/// Whether the client binds the exchange to the channel.
fn negotiate(mechanism: &str, flag: &[u8], is_offered: bool) -> Result<bool> {
    match (mechanism, flag) {
        // Somebody has taken the stronger mechanism out of the server's list.
        (PLAIN, b"y") if is_offered => {
            Err(SqlState::INVALID_AUTHORIZATION.error("SCRAM channel binding negotiation error").with_detail(
                "The client supports SCRAM channel binding but thinks the server does not.  \
                 However, this server does support channel binding.",
            ))
        }
        (PLAIN, b"n" | b"y") => Ok(false),
        (BOUND, b"p=tls-server-end-point") => Ok(true),
        (BOUND, [b'p', b'=', ..]) => Err(SqlState::PROTOCOL_VIOLATION.error("unsupported SCRAM channel-binding type")),
        _ => Err(malformed(format!("The channel-binding flag does not suit {mechanism}."))),
    }
}

impl<'a> Exchange<'a> {
    /// Reads the client's first message, and gives the server's. `random` must be fresh for each exchange.
    pub fn begin(
        verifier: &'a Verifier,
        binding: Option<&[u8]>,
        mechanism: &str,
        message: &[u8],
        random: &[u8],
    ) -> Result<(Self, String)> {
        if !mechanisms(binding).iter().any(|offered| offered == mechanism) {
            return Err(SqlState::PROTOCOL_VIOLATION.error("client selected an invalid SASL authentication mechanism"));
        }
        let mut parts = message.splitn(3, |byte| *byte == b',');
        let (Some(flag), Some(acting_as), Some(bare), false) =
            (parts.next(), parts.next(), parts.next(), message.contains(&0))
        else {
            return Err(malformed("Expected a header and attributes."));
        };
        let is_bound = negotiate(mechanism, flag, binding.is_some())?;
        if acting_as.starts_with(b"a=") {
            return Err(Error::unsupported("an authorization identity in SCRAM", "Connect as that role."));
        } else if !acting_as.is_empty() {
            return Err(malformed("Unexpected attribute in client-first-message."));
        } else if bare.starts_with(b"m=") {
            return Err(Error::unsupported("a mandatory SCRAM extension", "Leave it out."));
        }
        let mut parts = bare.split(|byte| *byte == b',');
        attribute(parts.next(), 'n')?;
        let theirs = attribute(parts.next(), 'r')?;
        if theirs.is_empty() || !theirs.iter().all(u8::is_ascii_graphic) {
            return Err(SqlState::PROTOCOL_VIOLATION.error("non-printable characters in SCRAM nonce"));
        }
        skip_extensions(parts)?;

        let nonce = format!("{}{}", String::from_utf8_lossy(theirs), BASE64.encode(random));
        let reply = format!("r={nonce},s={},i={}", BASE64.encode(&verifier.salt), verifier.iterations);
        let channel = [flag, b",,", binding.filter(|_| is_bound).unwrap_or_default()].concat();
        let transcript = [bare, b",", reply.as_bytes(), b","].concat();
        Ok((Self { verifier, channel, is_bound, nonce, transcript }, reply))
    }

    /// Reads the client's last message, and gives the server's. None if the password is wrong.
    pub fn finish(mut self, message: &[u8]) -> Result<Option<String>> {
        let mut parts = message.rsplitn(2, |byte| *byte == b',');
        let (proof, signed) = (attribute(parts.next(), 'p')?, parts.next().unwrap_or_default());
        let mut parts = signed.split(|byte| *byte == b',');
        if attribute(parts.next(), 'c')? != BASE64.encode(&self.channel).as_bytes() {
            return Err(match self.is_bound {
                true => SqlState::INVALID_AUTHORIZATION.error("SCRAM channel binding check failed"),
                false => SqlState::PROTOCOL_VIOLATION
                    .error("unexpected SCRAM channel-binding attribute in client-final-message"),
            });
        }
        if attribute(parts.next(), 'r')? != self.nonce.as_bytes() {
            return Err(SqlState::PROTOCOL_VIOLATION
                .error("invalid SCRAM response")
                .with_detail("Nonce does not match."));
        }
        skip_extensions(parts)?;
        let proof = BASE64.decode(proof).ok().filter(|proof| proof.len() == digest::SHA256_OUTPUT_LEN);
        let proof = proof.ok_or_else(|| malformed("Malformed proof in client-final-message."))?;

        self.transcript.extend_from_slice(signed);
        let sign = |key: &[u8]| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), &self.transcript);
        let Verifier { stored_key, server_key, .. } = self.verifier;
        let client_key: Vec<u8> = proof.iter().zip(sign(stored_key).as_ref()).map(|(a, b)| a ^ b).collect();
        let is_right = bool::from(digest::digest(&digest::SHA256, &client_key).as_ref().ct_eq(stored_key));
        Ok(is_right.then(|| format!("v={}", BASE64.encode(sign(server_key)))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: &str = "n=user,r=rOprNGfwEbeRWgbNEkqO";
    const NONCE: &str = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
    const PROOF: &str = "dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";

    /// Of the password "pencil".
    fn verifier() -> Verifier {
        let bytes = |text| BASE64.decode(text).unwrap();
        Verifier {
            iterations: 4096,
            salt: bytes("W22ZaJ0SNY7soEsUEjb6gQ=="),
            stored_key: bytes("WG5d8oPm3OtcPnkdi4Uo7BkeZkBFzpcXkuLmtbsT4qY=").try_into().unwrap(),
            server_key: bytes("wfPLwcE6nTWhTAmQ7tl2KeoiWGPlZqQxSrmfPwDl2dU=").try_into().unwrap(),
        }
    }

    /// The example of RFC 7677, whose nonce is not base64.
    fn finish(
        binding: Option<&[u8]>,
        mechanism: &str,
        header: &str,
        last: &str,
    ) -> Result<Option<String>, &'static str> {
        let (verifier, first) = (verifier(), format!("{header}{FIRST}"));
        let (exchange, reply) =
            Exchange::begin(&verifier, binding, mechanism, first.as_bytes(), b"").map_err(|error| error.state.0)?;
        let transcript = format!("{FIRST},{},", reply.replace(&exchange.nonce, NONCE)).into_bytes();
        Exchange { nonce: NONCE.into(), transcript, ..exchange }.finish(last.as_bytes()).map_err(|error| error.state.0)
    }

    #[test]
    fn the_standard_exchange_passes_and_no_changed_one_does() {
        let last = format!("c=biws,r={NONCE},p={PROOF}");
        let signature = "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=";
        assert_eq!(finish(None, PLAIN, "n,,", &last), Ok(Some(signature.into())));
        assert_eq!(finish(None, PLAIN, "n,,", &last.replace("dHzb", "dHzc")), Ok(None));
        assert_eq!(finish(None, PLAIN, "n,,", &last.replace(",p=", ",x=1,p=")), Ok(None));
        assert_eq!(finish(None, PLAIN, "n,,", &last.replace("$k0", "$k1")), Err("08P01"));
        (0..last.len()).for_each(|end| assert_eq!(finish(None, PLAIN, "n,,", &last[..end]), Err("08P01")));
    }

    #[test]
    fn a_downgrade_or_another_channel_is_refused() {
        let (ours, bound) = (Some(&b"ours"[..]), "p=tls-server-end-point,,");
        for (binding, mechanism, header, data, expected) in [
            (ours, BOUND, bound, "ours", Ok(None)),
            (ours, BOUND, bound, "theirs", Err("28000")),
            (ours, PLAIN, "y,,", "", Err("28000")),
            (None, PLAIN, "y,,", "", Ok(None)),
            (None, BOUND, bound, "", Err("08P01")),
            (ours, BOUND, "n,,", "", Err("08P01")),
            (ours, PLAIN, bound, "ours", Err("08P01")),
            (ours, BOUND, "p=tls-unique,,", "ours", Err("08P01")),
            (None, PLAIN, "n,a=other,", "", Err("0A000")),
            (None, PLAIN, "n,,m=x,", "", Err("0A000")),
        ] {
            let last = format!("c={},r={NONCE},p={PROOF}", BASE64.encode(format!("{header}{data}")));
            assert_eq!(finish(binding, mechanism, header, &last), expected, "{mechanism} {header}{data}");
        }
    }
}
