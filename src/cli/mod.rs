//! The command line.

mod inspect;
mod restore;

use std::path::PathBuf;

use clap::{ArgMatches, Args, Command, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::config::{self, Config};
use crate::{Fatal, logging, node};

/// A stream database: a partitioned log behind the Postgres wire protocol
#[derive(Parser)]
#[command(name = "millrace", version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    serve: Config,
}

#[derive(Subcommand)]
enum Action {
    /// Run a node (the default)
    Serve(Box<Config>),
    /// Load a CSV, JSON or Parquet file into a topic, all or nothing
    Import(Box<millrace_import::Options>),
    /// Make a new node's data directory from the backup in a history store
    Restore(restore::Options),
    /// Verify and list a stopped node's files
    Inspect {
        directory: PathBuf,
        /// Where its Parquet files are, as file://PATH or s3://BUCKET/PREFIX [default: DIRECTORY/history]
        #[arg(long, env = "MILLRACE_HISTORY", value_name = "URL")]
        history: Option<millrace_sql::StoreUrl>,
    },
}

fn parse(command: Command) -> Result<Action, Fatal> {
    let matches: ArgMatches = command
        .try_get_matches()
        .map_err(|error| if error.use_stderr() { config::first_line(&error) } else { error.exit() })?;
    let cli = Cli::from_arg_matches(&matches)?;
    Ok(cli.action.unwrap_or(Action::Serve(Box::new(cli.serve))))
}

fn serve(config: Config) -> Result<(), Fatal> {
    let format = config.log_format;
    logging::start(config.log_level, format);
    config::check_environment(&Cli::command());
    match node::serve(config) {
        Err(error) if format == logging::Format::Json => {
            tracing::error!(%error, "this node cannot go on");
            std::process::exit(1)
        }
        result => result,
    }
}

pub fn run() -> Result<(), Fatal> {
    let mut action = parse(Cli::command())?;
    if let Action::Serve(settings) = &action
        && let Some(file) = &settings.config
    {
        let serve = config::with_file(Config::augment_args(Command::new("serve")), file)?;
        action = parse(config::with_file(Cli::command(), file)?.mut_subcommand("serve", |_| serve))?;
    }
    match action {
        Action::Serve(settings) => serve(*settings),
        Action::Import(options) => Ok(millrace_import::run(&options, &mut std::io::stdout())?),
        Action::Restore(options) => restore::run(options),
        Action::Inspect { directory, history } => inspect::run(&directory, history),
    }
}
