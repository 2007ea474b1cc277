//! Everything but the connection: files go in, and COPY's own reader takes what would be sent.

mod files;
mod parquet;
mod values;

use clap::Parser;
use millrace_types::copy;
use millrace_types::{Column, Context, format_text, tuple};

use crate::error::Result;
use crate::infer::Judge;
use crate::read::Input;
use crate::rows::Rows;
use crate::survey::Survey;
use crate::{Options, plan, report};

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    options: Options,
}

#[derive(Debug)]
struct Loaded {
    /// As in `CREATE TABLE`.
    columns: String,
    /// Values parted by `|`, and rows by ` / `.
    rows: String,
    report: String,
}

/// `existing` lists a topic's columns as `name=type`, or is empty for a new one.
fn try_load(data: &[u8], existing: &str, flags: &str) -> Result<Loaded> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, data).unwrap();
    let parse = |flags: &str| {
        let fixed = ["import", file.path().to_str().unwrap(), "--topic", "t"];
        Command::try_parse_from(fixed.into_iter().chain(flags.split_whitespace())).unwrap().options
    };
    let declared = parse(&existing.split_whitespace().map(|column| format!("--type {column} ")).collect::<String>());
    let existing: Vec<_> = declared.types.into_iter().map(|(name, ty)| Column::new(name, ty)).collect();
    let options = &parse(flags);

    let input = Input::open(options)?;
    let survey = Survey::take(&input, options)?;
    let judge = Judge { survey: &survey, options, delimiter: input.delimiter() };
    let targets = plan::plan(&judge, (!existing.is_empty()).then_some(&existing))?;
    let context = Context { zone: options.time_zone.unwrap_or(Context::default().zone), ..Context::default() };
    let mut rows = Rows::new(input.reader(&indicatif::ProgressBar::hidden())?, &targets, &survey, options, context);

    let columns: Vec<_> = targets.iter().map(|target| target.column.clone()).collect();

    let mut server =
        copy::Reader::new("t", columns.clone(), copy::Options::new(rows.format), Context::default(), 1 << 24);
    while let Some(chunk) = rows.next_chunk()? {
        server.push(&chunk).unwrap();
    }
    server.finish().unwrap();
    let print = |row: &[u8]| {
        let mut fields = Vec::new();
        tuple::split(row, &mut fields).unwrap();
        let value = |(field, column): (tuple::Field, &Column)| {
            let mut text = Vec::new();
            field.inspect(|bytes| format_text(column.ty, bytes, &Context::default(), &mut text).unwrap());
            field.map_or("∅".into(), |_| String::from_utf8(text).unwrap())
        };
        fields.into_iter().zip(&columns).map(value).collect::<Vec<_>>().join("|")
    };
    let reasons = targets.iter().filter_map(|target| target.reason.clone()).collect();
    Ok(Loaded {
        columns: columns.iter().map(|column| format!("{} {}", column.name, column.ty)).collect::<Vec<_>>().join(", "),
        rows: server.take().rows.iter().map(print).collect::<Vec<_>>().join(" / "),
        report: [report::file("f", &input), reasons, report::remarks(&rows.converters)].concat().join("\n"),
    })
}

#[track_caller]
fn load(data: impl AsRef<[u8]>, existing: &str, flags: &str) -> Loaded {
    match try_load(data.as_ref(), existing, flags) {
        Ok(loaded) => loaded,
        Err(error) => panic!("{}: {error}", String::from_utf8_lossy(data.as_ref())),
    }
}

#[track_caller]
fn refused(data: impl AsRef<[u8]>, existing: &str, flags: &str, parts: &[&str]) {
    let message = try_load(data.as_ref(), existing, flags).unwrap_err().to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}

fn gzip(data: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut encoder, data).unwrap();
    encoder.finish().unwrap()
}
