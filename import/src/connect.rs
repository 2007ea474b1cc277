//! Reaching the server that `--url` and libpq's variables name.

use std::time::Duration;

use millrace_connectors::postgres::{Server, UrlError};
use tokio_postgres::Client;

use crate::error::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

pub async fn connect(url: &str) -> Result<Client> {
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    let Server { config, tls } = Server::new(url, variable).map_err(|error| match error {
        UrlError::Syntax(None) => {
            Error::new("it is not a connection string").with_hint("Give the password in PGPASSWORD.").at("--url")
        }
        UrlError::Syntax(Some(cause)) => Error::from(cause).at("--url"),
        UrlError::Tls(message) => Error::new(message),
    })?;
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
