//! The Postgres endpoint with no port and no files, for the fuzzer.

use std::net::Ipv4Addr;
use std::sync::Arc;

use clap::{Args, Command, FromArgMatches};
use millrace_engine::disk::SimDisk;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::config::Config;
use crate::gate::Gate;
use crate::lobby::Lobby;
use crate::tls::{Stream, Tls};
pub use crate::wire::scram::Exchange;
use crate::wire::{Server, connection};
use crate::{Fatal, node};

pub struct Endpoint(Arc<Server>);

impl Endpoint {
    pub async fn open(flags: &[&str]) -> Result<Self, Fatal> {
        let command = Config::augment_args(Command::new("millrace").no_binary_name(true));
        let config = Config::from_arg_matches(&command.try_get_matches_from(flags)?)?;
        let tls = Tls::load(&config.security, String::new())?;
        let database = node::open(&config, Arc::new(SimDisk::default()), String::new(), tls.clone())?;
        database.join().await?;
        Ok(Self(Server::new(database, &config, tls, Gate::new(&config))))
    }

    /// Serves a client on loopback, until its connection ends.
    pub async fn serve(&self, stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {
        let place = Lobby::new(1).enter((Ipv4Addr::LOCALHOST, 1).into());
        connection::serve(self.0.clone(), Stream::Right(Box::new(stream)), place).await;
    }
}
