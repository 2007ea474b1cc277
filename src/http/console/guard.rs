//! Keeps other sites in the operator's browser out.
//!
//! - There are no cookies, which a browser would send from any site and share with every port of the host.
//! - A call is a POST with a header that no form can send, and that a script elsewhere could send only after a
//!   preflight, which is never granted. What the browser says of the call's origin is checked as well.
//! - A site that points its own name at 127.0.0.1 is its own origin, so trust also needs a loopback name in `Host`.

use std::net::{IpAddr, SocketAddr};

use axum::extract::{ConnectInfo, FromRequestParts};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue};
use axum::response::Response;
use millrace_types::{Error, Result, SqlState};

use super::refusal::Refusal;
use crate::http::Peer;

const HEADERS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; \
         form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub async fn protect(mut response: Response) -> Response {
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// The console's own page, calling over a connection that is fit for a secret.
pub struct Visitor {
    pub address: SocketAddr,
    /// Whether it may be trusted, while loopback is.
    pub is_local: bool,
    pub token: Option<String>,
}

impl<S: Sync> FromRequestParts<S> for Visitor {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let peer = parts.extensions.get::<ConnectInfo<Peer>>().ok_or_else(|| Error::internal("a call has no peer"))?;
        Ok(admit(&parts.headers, peer.address, peer.is_tls)?)
    }
}

fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}

fn is_loopback_name(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host().trim_matches(['[', ']']);
    name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(is_loopback)
}

fn admit(headers: &HeaderMap, address: SocketAddr, is_tls: bool) -> Result<Visitor> {
    let header = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let (host, origin) = (header("host").unwrap_or_default(), header("origin"));
    let is_from = |scheme: &str| origin.and_then(|origin| origin.strip_prefix(scheme)) == Some(host);
    let is_own_origin = origin.is_none() || is_from("https://") || (!is_tls && is_from("http://"));
    let is_own_site = header("sec-fetch-site").is_none_or(|site| site == "same-origin");
    if !(is_own_origin && is_own_site && headers.contains_key("x-millrace-console")) {
        let error = SqlState::INSUFFICIENT_PRIVILEGE.error("the console answers only its own pages");
        return Err(error.with_hint("A proxy must pass the Host header on as it is."));
    }
    let is_forwarded = ["forwarded", "x-forwarded-for", "x-real-ip"].iter().any(|name| headers.contains_key(*name));
    let is_local = is_loopback(address.ip()) && is_loopback_name(host) && !is_forwarded;
    let is_behind_https_proxy = is_loopback(address.ip()) && is_from("https://");
    if !(is_tls || is_local || is_behind_https_proxy) {
        let error = SqlState::INSUFFICIENT_PRIVILEGE.error("beyond loopback, the console needs HTTPS");
        return Err(error.with_hint(
            "Start the node with --http-tls, --tls-cert and --tls-key, and open an https:// address. Or open it as \
             localhost, on the node's own machine or through a tunnel.",
        ));
    }
    let token = header("authorization").and_then(|value| value.strip_prefix("Bearer ")).map(String::from);
    Ok(Visitor { address, is_local, token })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether it is local, or None if it is refused.
    fn verdict(peer: &str, is_tls: bool, host: &str, origin: &str) -> Option<bool> {
        let mut headers = HeaderMap::new();
        for (name, value) in [("host", host), ("origin", origin), ("x-millrace-console", "1")] {
            headers.insert(name, value.parse().unwrap());
        }
        admit(&headers, peer.parse().unwrap(), is_tls).ok().map(|visitor| visitor.is_local)
    }

    #[test]
    fn a_peer_beyond_loopback_needs_tls_and_is_never_trusted() {
        assert_eq!(verdict("192.0.2.1:9", false, "db.example", "http://db.example"), None);
        assert_eq!(verdict("192.0.2.1:9", false, "db.example", "https://db.example"), None);
        assert_eq!(verdict("192.0.2.1:9", false, "localhost", "http://localhost"), None);
        assert_eq!(verdict("192.0.2.1:9", true, "db.example", "http://db.example"), None);
        assert_eq!(verdict("192.0.2.1:9", true, "localhost", "https://localhost"), Some(false));
        assert_eq!(verdict("[::ffff:127.0.0.1]:9", false, "[::1]:80", "http://[::1]:80"), Some(true));
    }
}
