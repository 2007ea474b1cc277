//! `--url` and libpq's variables: where the server is, and what to show and ask of it.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use millrace_tls::PemFile;
use tokio_postgres::config::SslMode;
use tokio_postgres::{Client, Config};

use crate::error::{Error, Result};
use crate::tls::{Check, Tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// The parameters that tokio-postgres does not read as libpq does.
const TLS_PARAMETERS: [&str; 4] = ["sslmode", "sslrootcert", "sslcert", "sslkey"];

pub async fn connect(url: &str) -> Result<Client> {
    let (config, tls) = configure(url, |name| std::env::var(name).ok().filter(|value| !value.is_empty()))?;
    let start = "Start one with `millrace`, or give its address with --url.";
    let connected = tokio::time::timeout(CONNECT_TIMEOUT, config.connect(tls)).await;
    let connected = connected.map_err(|_| Error::new("the server does not answer").with_hint(start))?;
    let (client, connection) = connected.map_err(|error| {
        let (is_absent, error) = (error.to_string() == "error connecting to server", Error::from(error));
        if error.to_string().ends_with("password missing") {
            return Error::new("the server asks for a password").with_hint("Give it in PGPASSWORD, or in --url.");
        }
        if is_absent { error.with_hint(start) } else { error }
    })?;
    tokio::spawn(connection);
    Ok(client)
}

fn configure(url: &str, variable: impl Fn(&str) -> Option<String>) -> Result<(Config, Tls)> {
    let (mut config, mut given) = parse(url).map_err(|error| {
        // A password with a stray space or delimiter would be quoted in part.
        let has_password =
            url.contains("password") || url.rsplit_once('@').is_some_and(|it| it.0.matches(':').count() > 1);
        let hidden = || Error::new("it is not a connection string").with_hint("Give the password in PGPASSWORD.");
        if has_password { hidden() } else { Error::from(error) }.at("--url")
    })?;
    if config.get_user().is_none() {
        config.user("millrace");
    }
    if let Some(password) = variable("PGPASSWORD").filter(|_| config.get_password().is_none_or(<[u8]>::is_empty)) {
        config.password(password);
    }
    let [mode, roots, certificate, key] =
        TLS_PARAMETERS.map(|name| given.remove(name).or_else(|| variable(&format!("PG{}", name.to_uppercase()))));
    let mode = mode.as_deref().unwrap_or("prefer");
    config.ssl_mode(match mode {
        "disable" => SslMode::Disable,
        "prefer" => SslMode::Prefer,
        "require" | "verify-ca" | "verify-full" => SslMode::Require,
        _ => return Err(Error::new("sslmode is one of disable, prefer, require, verify-ca and verify-full")),
    });
    if mode == "disable" {
        return Ok((config, Tls::new(Check::Nothing, None)?));
    }
    let check = match (mode, file("sslrootcert", &roots)) {
        ("verify-full", Some(roots)) => Check::AuthorityAndName(roots),
        (_, Some(roots)) => Check::Authority(roots),
        ("prefer" | "require", None) => Check::Nothing,
        (_, None) => return Err(Error::new(format!("sslmode={mode} needs sslrootcert"))),
    };
    let own = match (file("sslcert", &certificate), file("sslkey", &key)) {
        (Some(certificate), Some(key)) => Some(certificate.with_key(key).map_err(Error::new)?),
        (None, None) => None,
        _ => return Err(Error::new("sslcert and sslkey go together")),
    };
    Ok((config, Tls::new(check, own)?))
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
            let error = configure(text, |_| None).err().unwrap().to_string();
            assert!(error.starts_with("--url") && !error.contains("secret"), "{error}");
        }
    }
}
