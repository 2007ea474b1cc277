//! The `millrace` program: its command line, and the ports in front of the database.

mod cli;
mod config;
#[doc(hidden)]
pub mod fuzzing;
mod gate;
mod http;
mod lobby;
mod logging;
mod node;
mod peers;
mod tls;
mod wire;

pub use cli::run;

/// A failure that ends the program with one line of explanation.
pub type Fatal = Box<dyn std::error::Error + Send + Sync>;
