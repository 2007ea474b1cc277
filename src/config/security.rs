//! The settings that say who gets in, and the addresses that depend on them.

use std::convert::Infallible;
use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;

use clap::ArgAction::Set;
use clap::Args;
use millrace_engine::rpc::tcp::loopback;
use rustls::pki_types::ServerName;

use super::Config;

const HEADING: &str = "Security";

#[derive(Args, Clone, Debug)]
pub struct Security {
    /// The password of the superuser, millrace, unless it has one already
    #[arg(long, env = "MILLRACE_PASSWORD", help_heading = HEADING, value_name = "TEXT", value_parser = password, allow_hyphen_values = true, hide_env_values = true, hide_default_value = true)]
    pub password: Option<Password>,
    /// The certificate shown to clients, with its chain, in PEM form. It turns TLS on for Postgres clients
    #[arg(long, env = "MILLRACE_TLS_CERT", help_heading = HEADING, value_name = "FILE")]
    pub tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, env = "MILLRACE_TLS_KEY", help_heading = HEADING, value_name = "FILE")]
    pub tls_key: Option<PathBuf>,
    /// The authorities of clients' certificates. One whose CN is the role needs no password
    #[arg(long, env = "MILLRACE_TLS_CA", help_heading = HEADING, value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
    /// Refuse Postgres clients that do not use TLS
    #[arg(long, env = "MILLRACE_REQUIRE_TLS", help_heading = HEADING, value_name = "BOOL", action = Set, num_args = 0..=1, default_value = "false", default_missing_value = "true")]
    pub require_tls: bool,
    /// Refuse Postgres clients that have no certificate from --tls-ca
    #[arg(long, env = "MILLRACE_REQUIRE_CLIENT_CERT", help_heading = HEADING, value_name = "BOOL", action = Set, num_args = 0..=1, default_value = "false", default_missing_value = "true")]
    pub require_client_cert: bool,
    /// Serve HTTPS in place of HTTP, with --tls-cert
    #[arg(long, env = "MILLRACE_HTTP_TLS", help_heading = HEADING, value_name = "BOOL", action = Set, num_args = 0..=1, default_value = "false", default_missing_value = "true")]
    pub http_tls: bool,
    /// The certificate shown to other nodes. It turns mutual TLS on between nodes
    #[arg(long, env = "MILLRACE_PEER_TLS_CERT", help_heading = HEADING, value_name = "FILE")]
    pub peer_tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, env = "MILLRACE_PEER_TLS_KEY", help_heading = HEADING, value_name = "FILE")]
    pub peer_tls_key: Option<PathBuf>,
    /// The authorities that sign nodes' certificates, and nothing else
    #[arg(long, env = "MILLRACE_PEER_TLS_CA", help_heading = HEADING, value_name = "FILE")]
    pub peer_tls_ca: Option<PathBuf>,
    /// How long a Postgres client may take to log in
    #[arg(long, env = "MILLRACE_AUTHENTICATION_TIMEOUT", help_heading = HEADING, value_name = "SECONDS", default_value = "60", value_parser = clap::value_parser!(u64).range(1..=600))]
    pub authentication_timeout: u64,
    /// How long an HTTP client may take to send a request, or leave an answer unread
    #[arg(long, env = "MILLRACE_HTTP_TIMEOUT", help_heading = HEADING, value_name = "SECONDS", default_value = "30", value_parser = clap::value_parser!(u64).range(1..=600))]
    pub http_timeout: u64,
}

#[derive(Clone)]
pub struct Password(pub String);

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}

/// It cannot fail, since clap's errors quote the value.
fn password(text: &str) -> Result<Password, Infallible> {
    Ok(Password(text.to_owned()))
}

/// The host of `HOST:PORT`, as a certificate would name it.
pub fn server_name(address: &str) -> Result<ServerName<'static>, String> {
    if let Ok(address) = address.parse::<SocketAddr>() {
        return Ok(address.ip().into());
    }
    let host = address.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
    let name = host.and_then(|(host, _)| ServerName::try_from(host.to_owned()).ok());
    name.filter(|name| matches!(name, ServerName::DnsName(_)))
        .ok_or_else(|| "expected a host and a port, such as 127.0.0.1:5494 or node1.example.com:5494".into())
}

/// An address that a node can be dialled at. A name is looked up at each connection.
pub fn peer_address(text: &str) -> Result<String, String> {
    match text.parse::<SocketAddr>() {
        Ok(address) if address.ip().is_unspecified() => Err(format!("no node can be dialled at {address}")),
        Ok(address) => Ok(address.to_string()),
        Err(_) => server_name(text).map(|_| text.to_ascii_lowercase()),
    }
}

impl Config {
    /// Refuses settings that are given by half, or that would leave the peer port open.
    pub fn check(&self) -> Result<(), String> {
        let it = &self.security;
        if it.password.as_ref().is_some_and(|password| password.0.is_empty()) {
            return Err("the password is empty (--password, MILLRACE_PASSWORD)".into());
        }
        let [cert, key, ca, peer_cert, peer_key, peer_ca] = [
            ("tls-cert", &it.tls_cert),
            ("tls-key", &it.tls_key),
            ("tls-ca", &it.tls_ca),
            ("peer-tls-cert", &it.peer_tls_cert),
            ("peer-tls-key", &it.peer_tls_key),
            ("peer-tls-ca", &it.peer_tls_ca),
        ]
        .map(|(flag, path)| (flag, path.is_some()));
        for ((flag, is_given), (needed, is_there)) in [
            (cert, key),
            (key, cert),
            (ca, cert),
            (("require-tls", it.require_tls), cert),
            (("require-client-cert", it.require_client_cert), ca),
            (("http-tls", it.http_tls), cert),
            (peer_cert, peer_key),
            (peer_key, peer_ca),
            (peer_ca, peer_cert),
        ] {
            if is_given && !is_there {
                return Err(format!("--{flag} needs --{needed}"));
            }
        }
        let listen = self.peer_listen.to_string();
        let named = self.controllers.iter().flat_map(|all| all.values()).chain(&self.peer_advertise);
        if it.peer_tls_cert.is_none()
            && let Some(address) = [&listen].into_iter().chain(named).find(|address| loopback(address).is_none())
        {
            return Err(format!(
                "the peer address {address} is beyond loopback, so nodes must authenticate each other over TLS: \
                 give --peer-tls-cert, --peer-tls-key and --peer-tls-ca"
            ));
        }
        let unknown =
            |_| format!("with --peer-listen {listen}, give --peer-advertise: where other nodes dial this one");
        peer_address(&self.advertised(self.peer_listen)).map(drop).map_err(unknown)
    }

    /// The address that the cluster knows this node by, once its peer port is `bound`.
    pub fn advertised(&self, bound: SocketAddr) -> String {
        let listed = self.as_controller().filter(|_| bound.ip().is_unspecified());
        self.peer_advertise.clone().or(listed).unwrap_or_else(|| bound.to_string())
    }

    /// This node's address in `--controllers`.
    pub fn as_controller(&self) -> Option<String> {
        self.controllers.as_ref()?.get(&self.node_id).cloned()
    }

    /// A port for clients that other machines can reach, with its flag.
    pub fn exposed_port(&self) -> Option<(&'static str, SocketAddr)> {
        let mut ports = [("listen", self.listen), ("http", self.http)].into_iter();
        ports.find(|(_, address)| !address.ip().to_canonical().is_loopback())
    }
}
