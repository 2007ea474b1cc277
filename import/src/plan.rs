//! Which field goes to which column, and how it is read.

use millrace_types::{Column, Scalar};

use crate::Options;
use crate::error::{Error, Result, shown, typed};
use crate::infer::{Doubt, Judge};
use crate::names::{column_name, key, unused};
use crate::spelling::{DateOrder, DecimalMark};
use crate::survey::Survey;

pub struct Target {
    pub field: usize,
    /// What the file calls it.
    pub header: String,
    pub column: Column,
    pub mark: DecimalMark,
    pub order: DateOrder,
    /// Why it is text.
    pub reason: Option<String>,
}

/// A field with what the flags say about it.
struct Named<'a> {
    field: usize,
    header: String,
    renamed: Option<&'a str>,
    ty: Option<millrace_types::Type>,
}

/// `existing` holds the topic's columns, if there is one.
pub fn plan(judge: &Judge, existing: Option<&[Column]>) -> Result<Vec<Target>> {
    let (survey, options) = (judge.survey, judge.options);
    let fields = name_fields(survey, options)?;
    let placed = match existing {
        Some(_) if !options.types.is_empty() => {
            return Err(Error::new("--type is for a new topic, and this one has its types already"));
        }
        Some(columns) => Some(place(&fields, columns, options)?),
        None => None,
    };
    let mut targets: Vec<Target> = Vec::new();
    for (index, named) in fields.into_iter().enumerate() {
        let Named { field, header, .. } = named;
        let profile = &survey.profiles[field];
        let as_text = placed.is_none().then(|| format!("--type {}", typed(&format!("{header}=text"))));
        let ask = |doubt: Doubt| doubt.error(&header, as_text.clone());
        let (column, reason) = match &placed {
            Some(columns) => (columns[index].clone(), None),
            None => {
                let name = named.renamed.map_or_else(|| column_name(&header, field), str::to_owned);
                let name = unused(name, |name| targets.iter().any(|target| target.column.name == name));
                match named.ty.or(survey.fields[field].stored_type) {
                    Some(ty) => (Column::new(name, ty), None),
                    None if survey.rows == 0 => {
                        return Err(Error::new("there are no rows to infer the types of a new topic from"));
                    }
                    None => judge.scalar(profile).map(|(ty, reason)| (Column::new(name, ty), reason)).map_err(ask)?,
                }
            }
        };
        let scalar = Some(column.ty.scalar).filter(|_| !column.ty.is_array);
        let (mut mark, mut order) = (DecimalMark::Point, DateOrder::Ymd);
        match scalar {
            Some(number) if number.is_number() => mark = judge.decimal_mark(profile).map_err(ask)?,
            Some(Scalar::Date | Scalar::Timestamp(_) | Scalar::Timestamptz(_)) => {
                order = judge.date_order(profile).map_err(ask)?;
            }
            _ => {}
        }
        targets.push(Target { field, header, column, mark, order, reason });
    }
    if targets.is_empty() && (survey.rows > 0 || existing.is_none()) {
        return Err(Error::new("there are no columns to load"));
    }
    Ok(targets)
}

/// The fields to load: all but the ignored, and those with neither a header nor a value.
fn name_fields<'a>(survey: &Survey, options: &'a Options) -> Result<Vec<Named<'a>>> {
    let named = |(field, header): (usize, &String)| {
        let header = if header.is_empty() { column_name("", field) } else { header.clone() };
        Named { field, header, renamed: None, ty: None }
    };
    let mut fields: Vec<_> = survey.fields.iter().map(|field| &field.header).enumerate().map(named).collect();
    let find = |fields: &[Named], flag: &str, wanted: &str| {
        let exact = fields.iter().position(|named| named.header == wanted);
        exact.or_else(|| fields.iter().position(|named| key(&named.header) == key(wanted))).ok_or_else(|| {
            let hint = format!("It has {}.", list(fields.iter().map(|named| &named.header)));
            Error::new(format!("{flag} names {}, but the file has no such header", shown(wanted))).with_hint(hint)
        })
    };
    for (header, column) in &options.rename {
        let index = find(&fields, "--rename", header)?;
        fields[index].renamed = Some(column);
    }
    for (header, ty) in &options.types {
        let index = find(&fields, "--type", header)?;
        fields[index].ty = Some(*ty);
    }
    for header in &options.ignore {
        fields.remove(find(&fields, "--ignore", header)?);
    }
    let is_void = |field: usize| survey.fields[field].header.is_empty() && survey.profiles[field].filled == 0;
    fields.retain(|named| options.no_header || !is_void(named.field));
    Ok(fields)
}

fn list<'a>(names: impl Iterator<Item = &'a String>) -> String {
    names.map(|name| shown(name)).collect::<Vec<_>>().join(", ")
}

/// The column of each field. Closer likenesses are settled first.
fn place(fields: &[Named], columns: &[Column], options: &Options) -> Result<Vec<Column>> {
    let mut placed: Vec<Option<usize>> = vec![None; fields.len()];
    let keys: Vec<_> = columns.iter().map(|column| key(&column.name)).collect();
    for round in 0..4 {
        for (index, named) in fields.iter().enumerate() {
            if placed[index].is_some() {
                continue;
            }
            let name = named.renamed.unwrap_or(&named.header);
            let is_taken = |name: &str| placed.iter().flatten().any(|column| columns[*column].name == name);
            let wanted = match round {
                0 => name.to_owned(),
                1 => column_name(name, named.field),
                2 => key(name),
                // As an earlier import would have named the second of two alike.
                _ => unused(column_name(name, named.field), is_taken),
            };
            let is_like = |column: &usize| match round {
                _ if options.no_header && named.renamed.is_none() => round == 3 && *column == index,
                2 => !wanted.is_empty() && keys[*column] == wanted,
                _ => columns[*column].name == wanted,
            };
            let like: Vec<_> = (0..columns.len()).filter(is_like).filter(|at| !placed.contains(&Some(*at))).collect();
            if let [column] = like[..] {
                placed[index] = Some(column);
            }
        }
    }
    let homeless = || fields.iter().zip(&placed).filter(|(_, column)| column.is_none()).map(|(named, _)| &named.header);
    let Some(first) = homeless().next() else {
        return Ok(placed.into_iter().flatten().map(|column| columns[column].clone()).collect());
    };
    let free = columns.iter().enumerate().filter(|(index, _)| !placed.contains(&Some(*index)));
    let (free, first) = (list(free.map(|(_, column)| &column.name)), first.as_str());
    let hint = match free.is_empty() {
        true => format!("Add one with ALTER TOPIC, or leave it out with --ignore {}.", typed(first)),
        false => format!(
            "Its other columns are {free}. Choose one with --rename {}, or pass --ignore {}.",
            typed(&format!("{first}=COLUMN")),
            typed(first)
        ),
    };
    Err(Error::new(format!("the topic has no column for {}", list(homeless()))).with_hint(hint))
}
