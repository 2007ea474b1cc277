//! What the user sees: progress on a terminal, what was inferred, and what became of values on their way.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::convert::{Converter, Remark, Remarked};
use crate::error::{shown, typed};
use crate::names::readable;
use crate::plan::Target;
use crate::read::{Format, Input};
use crate::server::Topic;
use crate::survey::Survey;

fn styled(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates are valid").progress_chars("=> ");
    ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear)
}

/// It is drawn on standard error, and only if that is a terminal.
pub fn bar(step: &'static str) -> ProgressBar {
    styled("{prefix:8} [{wide_bar}] {percent:>3}%, {eta} left").with_prefix(step)
}

pub fn counter() -> ProgressBar {
    styled("Receiving {bytes}")
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(count), if count == 1 { "" } else { "s" })
}

pub fn file(name: &str, input: &Input) -> Vec<String> {
    let gzipped = if input.source.is_gzipped { "gzipped " } else { "" };
    let (encoding, layout) = match &input.format {
        Format::Parquet => return vec![format!("{name}: {gzipped}Parquet")],
        Format::Json(encoding) => return vec![format!("{name}: {gzipped}JSON, {}", encoding.name())],
        Format::Delimited(encoding, layout) => (encoding.name(), layout),
    };
    let delimiter = match layout.delimiter {
        None => "one column".to_owned(),
        Some(b'\t') => "delimiter tab".to_owned(),
        Some(byte) => format!("delimiter {}", shown(&char::from(byte).to_string())),
    };
    let mut lines = vec![format!("{name}: {gzipped}CSV, {encoding}, {delimiter}")];
    if layout.first_line > 1 {
        let title = layout.title.as_ref().map(|title| format!(", from {}", shown(title))).unwrap_or_default();
        lines.push(format!("Skipped {} above the table{title}", counted(layout.first_line - 1, "line")));
    }
    lines
}

pub fn columns(topic: &Topic, targets: &[Target], survey: &Survey) -> Vec<String> {
    let mut lines = Vec::new();
    if survey.blank_rows > 0 {
        lines.push(format!("Skipped {}", counted(survey.blank_rows, "blank row")));
    }
    lines.push(format!(
        "{} topic {}:",
        if topic.columns.is_some() { "Existing" } else { "New" },
        readable(&topic.name)
    ));
    let described = |target: &Target| {
        let origin = (target.header != target.column.name).then(|| format!("from {}", shown(&target.header)));
        let notes: Vec<_> = origin.into_iter().chain(target.reason.clone()).collect();
        [target.column.name.clone(), target.column.ty.to_string(), notes.join("; ")]
    };
    let mut table: Vec<_> = targets.iter().map(described).collect();
    for column in topic.columns.iter().flatten() {
        if targets.iter().all(|target| target.column != *column) {
            table.push([column.name.clone(), column.ty.to_string(), "not in the file, so it takes its default".into()]);
        }
    }
    let [names, types] = [0, 1].map(|index| table.iter().map(|row| row[index].chars().count()).max().unwrap_or(0));
    let aligned =
        |[name, ty, notes]: [String; 3]| format!("  {name:names$}  {ty:types$}  {notes}").trim_end().to_owned();
    lines.extend(table.into_iter().map(aligned));
    lines
}

pub fn remarks(converters: &[Converter]) -> Vec<String> {
    let line = |column: &str, Remarked { remark, count, example, stored }: &Remarked| {
        let what = match remark {
            Remark::Missing => format!("read as NULL, such as {example}"),
            Remark::Kept => {
                format!("kept as text, such as {example}; --null {} would make it NULL", typed(example.text.trim()))
            }
            Remark::Trimmed => format!("trimmed, such as {example}; --keep-spaces would not"),
            Remark::Respelled => format!("respelled, such as {example} to {stored}"),
            Remark::Rounded => format!("rounded, such as {example} to {stored}"),
            Remark::Zoned => format!("given a time zone, such as {example} to {stored}; --time-zone chooses it"),
        };
        format!("{column}: {} {what}", counted(*count, "value"))
    };
    let each = converters.iter().flat_map(|each| each.remarks.iter().map(|remark| (&each.target.column.name, remark)));
    each.map(|(column, remark)| line(column, remark)).collect()
}
