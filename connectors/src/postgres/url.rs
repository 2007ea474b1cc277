//! A connection string as libpq reads it: where the server is, and what to show and ask of it.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use millrace_tls::PemFile;
use millrace_types::SqlState;
use tokio::task::JoinSet;
use tokio_postgres::config::{Host, LoadBalanceHosts, SslMode};
use tokio_postgres::{Client, Config};

use super::remote;
use super::tls::{Check, Tls};
use crate::options::{Options, invalid};

/// For each host, unless the URL has a `connect_timeout`.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The parameters that tokio-postgres does not read as libpq does.
const TLS_PARAMETERS: [&str; 4] = ["sslmode", "sslrootcert", "sslcert", "sslkey"];

#[derive(Clone)]
pub struct Server {
    pub config: Config,
    pub tls: Tls,
}

pub enum UrlError {
    /// With no cause if that might quote a password.
    Syntax(Option<tokio_postgres::Error>),
    Tls(String),
}

impl From<String> for UrlError {
    fn from(message: String) -> Self {
        Self::Tls(message)
    }
}

/// Dropping it closes the socket, even if the server has stopped answering.
pub(crate) struct Connection {
    pub client: Client,
    _driver: JoinSet<Result<(), tokio_postgres::Error>>,
}

impl Server {
    /// `variable` gives libpq's variables, such as `PGPASSWORD`.
    pub fn new(url: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self, UrlError> {
        let (mut config, mut given) = parse(url).map_err(|error| {
            // A password with a stray space or delimiter would be quoted in part.
            let has_password =
                url.contains("password") || url.rsplit_once('@').is_some_and(|it| it.0.matches(':').count() > 1);
            UrlError::Syntax(Some(error).filter(|_| !has_password))
        })?;
        if config.get_user().is_none() {
            config.user("millrace");
        }
        if let Some(password) = variable("PGPASSWORD").filter(|_| config.get_password().is_none_or(<[u8]>::is_empty)) {
            config.password(password);
        }
        let [mode, roots, certificate, key] =
            TLS_PARAMETERS.map(|name| given.remove(name).or_else(|| variable(&format!("PG{}", name.to_uppercase()))));
        let (mode, fault) = (mode.as_deref().unwrap_or("prefer"), |message: &str| Err(UrlError::Tls(message.into())));
        config.ssl_mode(match mode {
            "disable" => SslMode::Disable,
            "prefer" => SslMode::Prefer,
            "require" | "verify-ca" | "verify-full" => SslMode::Require,
            _ => return fault("sslmode is one of disable, prefer, require, verify-ca and verify-full"),
        });
        if mode == "disable" {
            return Ok(Self { config, tls: Tls::new(Check::Nothing, None)? });
        }
        let check = match (mode, file("sslrootcert", &roots)) {
            ("verify-full", Some(roots)) => Check::AuthorityAndName(roots),
            (_, Some(roots)) => Check::Authority(roots),
            ("prefer" | "require", None) => Check::Nothing,
            (_, None) => return fault(&format!("sslmode={mode} needs sslrootcert")),
        };
        let own = match (file("sslcert", &certificate), file("sslkey", &key)) {
            (Some(certificate), Some(key)) => Some(certificate.with_key(key)?),
            (None, None) => None,
            _ => return fault("sslcert and sslkey go together"),
        };
        Ok(Self { config, tls: Tls::new(check, own)? })
    }

    /// From a connector's `url` and `password`. The node's own environment has no say.
    pub(crate) fn of(options: &Options) -> millrace_types::Result<Self> {
        let mut server = Self::new(options.required("url")?, |_| None).map_err(|error| match error {
            UrlError::Syntax(None) => invalid("url is not a connection string"),
            UrlError::Syntax(Some(cause)) => invalid(format!("url: {}", remote(cause))),
            UrlError::Tls(message) => invalid(format!("url: {message}")),
        })?;
        if server.config.get_hosts().is_empty() && server.config.get_hostaddrs().is_empty() {
            return Err(invalid("url names no host"));
        }
        if let Some(password) = options.get("password") {
            server.config.password(password);
        }
        if server.config.get_application_name().is_none() {
            server.config.application_name("millrace");
        }
        Ok(server)
    }

    /// Tries the hosts in turn. tokio-postgres's own time limit ends with the TCP handshake, which a hung server answers.
    pub(crate) async fn connect(&self) -> millrace_types::Result<Connection> {
        let limit = self.config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT);
        let silent = || SqlState::CONNECTION_FAILURE.error("the server does not answer");
        let mut failure = silent();
        for config in by_host(&self.config) {
            failure = match tokio::time::timeout(limit, config.connect(self.tls.clone())).await {
                Ok(Ok((client, connection))) => {
                    let mut driver = JoinSet::new();
                    driver.spawn(connection);
                    return Ok(Connection { client, _driver: driver });
                }
                Ok(Err(error)) => remote(error),
                Err(_) => silent(),
            };
        }
        Err(failure)
    }
}

/// A copy of the settings for each host. Hosts that are tried in a random order stay together, as do those whose
/// addresses or ports do not pair up with them.
fn by_host(all: &Config) -> Vec<Config> {
    let (hosts, addresses, ports) = (all.get_hosts(), all.get_hostaddrs(), all.get_ports());
    let is_paired = [0, hosts.len()].contains(&addresses.len()) && [0, 1, hosts.len()].contains(&ports.len());
    if hosts.len() < 2 || !is_paired || all.get_load_balance_hosts() != LoadBalanceHosts::Disable {
        return vec![all.clone()];
    }
    let for_host = |(index, host): (usize, &Host)| {
        let mut one = Config::new();
        match host {
            Host::Tcp(name) => one.host(name),
            Host::Unix(path) => one.host_path(path),
        };
        addresses.get(index).map(|address| one.hostaddr(*address));
        ports.get(index).or(ports.first()).map(|port| one.port(*port));
        all.get_user().map(|user| one.user(user));
        all.get_password().map(|password| one.password(password));
        all.get_dbname().map(|name| one.dbname(name));
        all.get_options().map(|options| one.options(options));
        all.get_application_name().map(|name| one.application_name(name));
        all.get_tcp_user_timeout().map(|limit| one.tcp_user_timeout(*limit));
        all.get_keepalives_interval().map(|interval| one.keepalives_interval(interval));
        all.get_keepalives_retries().map(|retries| one.keepalives_retries(retries));
        one.keepalives(all.get_keepalives()).keepalives_idle(all.get_keepalives_idle());
        one.ssl_mode(all.get_ssl_mode()).ssl_negotiation(all.get_ssl_negotiation());
        one.target_session_attrs(all.get_target_session_attrs()).channel_binding(all.get_channel_binding());
        one
    };
    hosts.iter().enumerate().map(for_host).collect()
}

fn file<'a>(setting: &'a str, path: &'a Option<String>) -> Option<PemFile<'a>> {
    path.as_ref().map(|path| PemFile { setting, path: Path::new(path) })
}

/// Reads a URL or `key=value` words, and sets the parameters of TLS apart.
fn parse(text: &str) -> Result<(Config, BTreeMap<&str, String>), tokio_postgres::Error> {
    let is_url = text.starts_with("postgres://") || text.starts_with("postgresql://");
    let (head, parameters, separator) = if is_url {
        let host = text.find('@').unwrap_or_default();
        let (head, query) = text.split_at(text[host..].find('?').map_or(text.len(), |mark| host + mark + 1));
        (head, query.split('&').collect(), "&")
    } else {
        ("", words(text), " ")
    };
    let (mut others, mut tls) = (Vec::new(), BTreeMap::new());
    for parameter in parameters {
        match parameter.split_once('=').filter(|(name, _)| TLS_PARAMETERS.contains(&name.trim())) {
            Some((name, value)) => {
                // Under another name, the value is unquoted as any is.
                let alone: Config = format!("{}options={value}", if is_url { "postgres://@?" } else { "" }).parse()?;
                tls.insert(name.trim(), alone.get_options().unwrap_or_default().to_owned());
            }
            None => others.push(parameter),
        }
    }
    Ok((format!("{head}{}", others.join(separator)).parse()?, tls))
}

/// Splits at the spaces that end a value.
fn words(text: &str) -> Vec<&str> {
    let (mut has_name, mut has_value, mut is_quoted, mut is_escaped) = (false, false, false, false);
    let ends_value = |c: char| {
        match c {
            _ if is_escaped => is_escaped = false,
            _ if !has_name => has_name = c == '=',
            _ if c.is_whitespace() && !is_quoted => {
                has_name = !has_value;
                return std::mem::take(&mut has_value);
            }
            '\'' if is_quoted || !has_value => (is_quoted, has_value) = (!is_quoted, true),
            _ => (is_escaped, has_value) = (c == '\\', true),
        }
        false
    };
    text.split(ends_value).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_give_up_their_parameters_of_tls() {
        for text in [
            "postgres://me:a%20b?@localhost/db?sslmode=verify-ca&connect_timeout=2&sslrootcert=my%20ca@1.pem",
            "user=me sslmode = verify-ca  password=a\\ b? sslrootcert='my ca@1.pem' host=localhost ",
        ] {
            let (config, tls) = parse(text).unwrap();
            assert_eq!((config.get_user(), config.get_password()), (Some("me"), Some(&b"a b?"[..])));
            assert_eq!(tls, [("sslmode", "verify-ca".into()), ("sslrootcert", "my ca@1.pem".into())].into());
        }
    }

    #[test]
    fn an_error_quotes_no_part_of_a_password() {
        for text in ["password=my secret=1", "postgres://localhost?password=my&secret=1", "postgres://me:a@b?secret=@c"]
        {
            assert!(matches!(Server::new(text, |_| None), Err(UrlError::Syntax(None))), "{text}");
        }
    }
}
