//! The `millrace` program: its command line, and the ports in front of the database.

mod cli;
mod config;
mod gate;
mod http;
mod lobby;
mod logging;
mod node;
mod peers;
mod tls;
mod wire;

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A failure that ends the program with one line of explanation.
type Fatal = Box<dyn std::error::Error + Send + Sync>;

fn main() -> ExitCode {
    cli::run().map(|()| ExitCode::SUCCESS).unwrap_or_else(|error| {
        eprintln!("millrace: {error}");
        ExitCode::FAILURE
    })
}
