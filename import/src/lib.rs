//! `millrace import`: loads a file into a topic, as a client.
//!
//! The file is read twice, a row at a time. The first pass (`survey`) sees every value before any type or convention
//! is chosen (`infer`, `plan`), so a late odd one changes the choice and never the data. The second (`convert`, `rows`)
//! feeds one COPY, in one transaction with the `CREATE`.
//!
//! A value is stored as it was written, or the report says what became of it. Where the file allows two readings, the
//! import stops and names the flag that chooses.

mod connect;
mod convert;
mod error;
mod infer;
mod names;
mod options;
mod plan;
mod read;
mod report;
mod rows;
mod server;
mod source;
mod spelling;
mod survey;
#[cfg(test)]
mod tests;

use std::io::Write;

pub use error::Error;
use error::Result;
use indicatif::ProgressBar;
use infer::Judge;
use millrace_types::Context;
pub use options::Options;
use read::{Input, Place, Record};
use rows::Rows;
use server::{Failure, Server};
use survey::Survey;

/// Writes its report to `out`.
pub fn run(options: &Options, out: &mut dyn Write) -> Result<()> {
    // A closed pipe must not stop the load, or hide that it was committed.
    let mut say = |lines: Vec<String>| lines.iter().for_each(|line| drop(writeln!(out, "{line}")));
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(import(options, &mut say))
}

async fn import(options: &Options, say: &mut dyn FnMut(Vec<String>)) -> Result<()> {
    let server = Server::connect(&options.url).await?;
    let topic = server.topic(&options.topic).await?;
    let zone = match options.time_zone {
        Some(zone) => zone,
        None => server.zone().await?,
    };

    let name = if options.file.as_os_str() == "-" { "standard input".into() } else { options.file.to_string_lossy() };
    let in_file = |error: Error| error.at(&name);
    let input = Input::open(options).map_err(in_file)?;
    say(report::file(&name, &input));
    let survey = Survey::take(&input, options).map_err(in_file)?;
    let judge = Judge { survey: &survey, options, delimiter: input.delimiter() };
    let targets = plan::plan(&judge, topic.columns.as_deref()).map_err(in_file)?;
    say(report::columns(&topic, &targets, &survey));

    let reader = input.reader(&report::bar("Loading")).map_err(in_file)?;
    let mut rows = Rows::new(reader, &targets, &survey, options, Context { zone, ..Context::default() });
    if options.dry_run || targets.is_empty() {
        while rows.next_chunk().map_err(in_file)?.is_some() {}
    } else {
        server.load(&topic, &mut rows).await.map_err(|failure| match failure {
            Failure::File(error) => in_file(error),
            Failure::Row(row, error) => in_file(error.at(find_row(&input, row).unwrap_or(Place::Row(row)))),
            Failure::Server(error) => error,
        })?;
    }
    say(report::remarks(&rows.converters));
    let verb = if options.dry_run { "Would import" } else { "Imported" };
    say(vec![format!("{verb} {} into {}", report::counted(survey.rows, "row"), names::readable(&topic.name))]);
    Ok(())
}

/// Reads the file again, since a list of every row's line would grow with it.
fn find_row(input: &Input, row: u64) -> Option<Place> {
    let (mut reader, mut record) = (input.reader(&ProgressBar::hidden()).ok()?, Record::default());
    (0..row).all(|_| matches!(reader.next(&mut record), Ok(true))).then_some(record.place)
}
