//! The views of the SQL standard. They show a role only the relations that it owns or has some privilege on.

use std::collections::{BTreeSet, HashMap};

use millrace_types::{Result, Scalar, Type};

use super::model::{Attribute, Constraint, Model, Relation, Rule};
use super::server::as_declared;
use super::sheet::{Sheet, row, set};
use super::types::{COLLATIONS, format_type, short_name};
use super::{Fill, deparse, quote_ident};
use crate::catalog::Object;

pub const FILLS: &[Fill] = &[
    ("information_schema_catalog_name", as_declared),
    ("character_sets", as_declared),
    ("collations", collations),
    ("schemata", schemata),
    ("tables", tables),
    ("views", views),
    ("columns", columns),
    ("column_udt_usage", column_types),
    ("element_types", element_types),
    ("sequences", sequences),
    ("table_constraints", table_constraints),
    ("check_constraints", check_constraints),
    ("key_column_usage", key_columns),
    ("constraint_column_usage", constraint_columns),
    ("constraint_table_usage", constraint_tables),
    ("view_table_usage", view_tables),
    ("view_column_usage", view_columns),
    ("routines", routines),
    ("parameters", parameters),
];

type Measure = fn(Type) -> Option<i32>;

/// The columns that give a type's size, each with the helper function that has the same value.
pub const MEASURES: [(&str, &str, Measure); 6] = [
    ("character_maximum_length", "_pg_char_max_length(oid, int4) -> int4", |ty| match ty.scalar {
        Scalar::Varchar(chars) | Scalar::Char(chars) => chars.map(u32::cast_signed),
        _ => None,
    }),
    ("character_octet_length", "_pg_char_octet_length(oid, int4) -> int4", |ty| match ty.scalar {
        Scalar::Varchar(Some(chars)) | Scalar::Char(Some(chars)) => chars.cast_signed().checked_mul(4),
        Scalar::Text | Scalar::Varchar(None) | Scalar::Char(None) => Some(1 << 30),
        _ => None,
    }),
    ("numeric_precision", "_pg_numeric_precision(oid, int4) -> int4", |ty| match ty.scalar {
        Scalar::Numeric(digits) => digits.map(|(precision, _)| precision.into()),
        Scalar::Float4 => Some(24),
        Scalar::Float8 => Some(53),
        scalar => scalar.is_integer().then(|| 8 * i32::from(ty.size())),
    }),
    ("numeric_precision_radix", "_pg_numeric_precision_radix(oid, int4) -> int4", |ty| {
        ty.scalar.is_number().then_some(if ty.scalar.is_numeric() { 10 } else { 2 })
    }),
    ("numeric_scale", "_pg_numeric_scale(oid, int4) -> int4", |ty| match ty.scalar {
        Scalar::Numeric(digits) => digits.map(|(_, scale)| scale.into()),
        scalar => scalar.is_integer().then_some(0),
    }),
    ("datetime_precision", "_pg_datetime_precision(oid, int4) -> int4", |ty| match ty.scalar {
        Scalar::Time(digits) | Scalar::Timestamp(digits) | Scalar::Timestamptz(digits) => {
            Some(digits.unwrap_or(6).into())
        }
        Scalar::Interval => Some(6),
        scalar => (scalar == Scalar::Date).then_some(0),
    }),
];

pub fn yes_or_no(is_so: bool) -> &'static str {
    if is_so { "YES" } else { "NO" }
}

fn data_type(oid: u32) -> Option<String> {
    let is_array = Type::from_oid(oid).is_some_and(|ty| ty.is_array || ty.scalar.vector_of().is_some());
    if is_array { Some("ARRAY".into()) } else { format_type(oid, None) }
}

fn udt_name(oid: u32) -> Option<String> {
    Type::from_oid(oid).map(short_name).or_else(|| Some(format_type(oid, None)?.replace('"', "")))
}

fn shows(model: &Model, relation: &Relation) -> bool {
    model.env.catalog.has_part_in(relation.object())
}

pub fn tables_and_views(model: &Model) -> impl Iterator<Item = &Relation> {
    model.relations().filter(|relation| (relation.is_table() || relation.is_view()) && shows(model, relation))
}

fn constraints(model: &Model) -> impl Iterator<Item = (&Relation, &Constraint)> {
    model.constraints().filter(|(table, _)| shows(model, table))
}

fn all_columns(model: &Model) -> impl Iterator<Item = (&Relation, &Attribute)> {
    tables_and_views(model).flat_map(|table| table.columns().map(move |column| (table, column)))
}

pub fn name_table(sheet: &mut Sheet, table: &Relation) -> Result<()> {
    sheet.set("table_schema", table.schema()).and(sheet.set("table_name", table.name()))
}

fn name_constraint(sheet: &mut Sheet, table: &Relation, name: &str) -> Result<()> {
    set!(sheet, constraint_schema = table.schema(), constraint_name = name);
    name_table(sheet, table)
}

fn collations(_: &Model, sheet: &mut Sheet) -> Result<()> {
    for (_, name) in COLLATIONS {
        row!(sheet, collation_name = name);
    }
    Ok(())
}

fn schemata(model: &Model, sheet: &mut Sheet) -> Result<()> {
    let catalog = &model.env.catalog;
    for namespace in catalog.namespaces().filter(|it| catalog.shows(it) && catalog.has_part_in(*it)) {
        row!(sheet, schema_name = namespace.name, schema_owner = catalog.role_name(Object::from(namespace).owner));
    }
    Ok(())
}

fn tables(model: &Model, sheet: &mut Sheet) -> Result<()> {
    for table in tables_and_views(model) {
        let kind = match () {
            () if table.namespace.is_temporary => "LOCAL TEMPORARY",
            () if table.is_view() => "VIEW",
            () => "BASE TABLE",
        };
        name_table(sheet, table)?;
        row!(sheet, table_type = kind, is_insertable_into = yes_or_no(table.topic().is_some()));
    }
    Ok(())
}

fn views(model: &Model, sheet: &mut Sheet) -> Result<()> {
    for view in tables_and_views(model).filter(|relation| relation.is_view()) {
        name_table(sheet, view)?;
        row!(sheet, view_definition = model.env.catalog.owns(view.object()).then(|| deparse::view(model, view, false)));
    }
    Ok(())
}

fn columns(model: &Model, sheet: &mut Sheet) -> Result<()> {
    let sequences = HashMap::<_, _>::from_iter(model.sequences().map(|(_, sequence)| (sequence.owner, sequence)));
    for (table, column) in all_columns(model) {
        name_table(sheet, table)?;
        set!(sheet, column_name = &*column.name, ordinal_position = column.number);
        set!(
            sheet,
            column_default = deparse::default(model, table, column)?,
            is_nullable = yes_or_no(!column.not_null)
        );
        set!(sheet, data_type = data_type(column.ty.oid()));
        for (name, _, measure) in MEASURES.iter().filter(|_| !column.ty.is_array) {
            sheet.set(name, measure(column.ty))?;
        }
        set!(sheet, udt_name = short_name(column.ty), dtd_identifier = column.number.to_string());
        if let Some(it) =
            sequences.get(&Some((table.oid, column.number as usize - 1))).filter(|_| !column.identity.is_empty())
        {
            let generation = if column.identity == "a" { "ALWAYS" } else { "BY DEFAULT" };
            set!(sheet, is_identity = "YES", identity_generation = generation, identity_start = it.start.to_string());
            set!(sheet, identity_increment = it.increment.to_string(), identity_maximum = it.max.to_string());
            set!(sheet, identity_minimum = it.min.to_string(), identity_cycle = yes_or_no(it.cycles));
        }
        row!(sheet, is_updatable = yes_or_no(table.topic().is_some()));
    }
    Ok(())
}

fn column_types(model: &Model, sheet: &mut Sheet) -> Result<()> {
    for (table, column) in all_columns(model) {
        name_table(sheet, table)?;
        row!(sheet, column_name = &*column.name, udt_name = short_name(column.ty));
    }
    Ok(())
}

fn element_types(model: &Model, sheet: &mut Sheet) -> Result<()> {
    for (table, column) in all_columns(model).filter(|(_, column)| column.ty.is_array) {
        let (element, number) = (column.ty.scalar, column.number);
        set!(sheet, object_schema = table.schema(), object_name = table.name());
        set!(sheet, collection_type_identifier = number.to_string(), data_type = data_type(element.oid()));
        row!(sheet, udt_name = element.short_name(), dtd_identifier = format!("a{number}"));
    }
    Ok(())
}

/// Those of identity columns are left out.
fn sequences(model: &Model, sheet: &mut Sheet) -> Result<()> {
    for (relation, it) in model.sequences().filter(|(relation, _)| shows(model, relation)) {
        if model.owner(it).is_none_or(|(_, column)| column.identity.is_empty()) {
            set!(sheet, sequence_schema = relation.schema(), sequence_name = relation.name());
            set!(sheet, data_type = it.ty.to_string(), numeric_precision = 8 * i32::from(Type::of(it.ty).size()));
            set!(sheet, start_value = it.start.to_string(), minimum_value = it.min.to_string());
            set!(sheet, maximum_value = it.max.to_string(), increment = it.increment.to_string());
            row!(sheet, cycle_option = yes_or_no(it.cycles));
        }
    }
    Ok(())
}

/// The standard counts NOT NULL as a check, so each gets a name.
fn not_nulls(model: &Model) -> impl Iterator<Item = (&Relation, &Attribute, String)> {
    all_columns(model).filter(|(_, column)| column.not_null).map(|(table, column)| {
        (table, column, format!("{}_{}_{}_not_null", table.namespace.oid, table.oid, column.number))
    })
}

fn table_constraints(model: &Model, sheet: &mut Sheet) -> Result<()> {
    for (table, constraint) in constraints(model) {
        name_constraint(sheet, table, &constraint.name)?;
        match constraint.rule {
            Rule::Key { is_primary: true, .. } => row!(sheet, constraint_type = "PRIMARY KEY"),
            Rule::Key { .. } => row!(sheet, constraint_type = "UNIQUE", nulls_distinct = "YES"),
            Rule::Check(_) => row!(sheet, constraint_type = "CHECK"),
        }
    }
    for (table, _, name) in not_nulls(model) {
        name_constraint(sheet, table, &name)?;
        row!(sheet, constraint_type = "CHECK");
    }
    Ok(())
}

fn check_constraints(model: &Model, sheet: &mut Sheet) -> Result<()> {
    for (table, constraint) in constraints(model) {
        let Rule::Check(check) = &constraint.rule else { continue };
        let clause = format!("({})", deparse::check(model, table, check, false)?);
        row!(sheet, constraint_schema = table.schema(), constraint_name = &*constraint.name, check_clause = clause);
    }
    for (table, column, name) in not_nulls(model) {
        let clause = format!("{} IS NOT NULL", quote_ident(&column.name));
        row!(sheet, constraint_schema = table.schema(), constraint_name = name, check_clause = clause);
    }
    Ok(())
}

fn key_columns(model: &Model, sheet: &mut Sheet) -> Result<()> {
    for (table, key) in constraints(model).filter(|(_, it)| matches!(it.rule, Rule::Key { .. })) {
        for (position, column) in (1..).zip(key.columns.iter().filter_map(|number| table.column(*number))) {
            name_constraint(sheet, table, &key.name)?;
            row!(sheet, column_name = &*column.name, ordinal_position = position);
        }
    }
    Ok(())
}

fn constraint_columns(model: &Model, sheet: &mut Sheet) -> Result<()> {
    for (table, constraint) in constraints(model) {
        for column in constraint.columns.iter().filter_map(|number| table.column(*number)) {
            name_constraint(sheet, table, &constraint.name)?;
            row!(sheet, column_name = &*column.name);
        }
    }
    Ok(())
}

fn constraint_tables(model: &Model, sheet: &mut Sheet) -> Result<()> {
    for (table, key) in constraints(model).filter(|(_, it)| matches!(it.rule, Rule::Key { .. })) {
        name_constraint(sheet, table, &key.name)?;
        sheet.end_row();
    }
    Ok(())
}

/// Each view, with a relation that it reads and the numbers of the columns.
fn reads(model: &Model) -> impl Iterator<Item = (&Relation, &Relation, &BTreeSet<i32>)> {
    model.views().filter(|(view, _)| shows(model, view)).flat_map(move |(relation, view)| {
        view.reads.iter().filter_map(move |(read, columns)| Some((relation, model.relation(*read)?, columns)))
    })
}

fn view_tables(model: &Model, sheet: &mut Sheet) -> Result<()> {
    for (view, table, _) in reads(model) {
        name_table(sheet, table)?;
        row!(sheet, view_schema = view.schema(), view_name = view.name());
    }
    Ok(())
}

fn view_columns(model: &Model, sheet: &mut Sheet) -> Result<()> {
    for (view, table, numbers) in reads(model) {
        for column in numbers.iter().filter_map(|number| table.column(*number)) {
            name_table(sheet, table)?;
            row!(sheet, view_schema = view.schema(), view_name = view.name(), column_name = &*column.name);
        }
    }
    Ok(())
}

fn routines(model: &Model, sheet: &mut Sheet) -> Result<()> {
    for it in model.functions() {
        set!(sheet, specific_name = format!("{}_{}", it.name, it.oid), routine_name = &*it.name);
        set!(sheet, routine_type = (!it.is_aggregate()).then_some("FUNCTION"), data_type = data_type(it.result));
        set!(sheet, type_udt_name = udt_name(it.result), routine_definition = &*it.name, is_deterministic = "NO");
        row!(sheet, is_null_call = yes_or_no(!it.is(|function| !function.is_strict)));
    }
    Ok(())
}

fn parameters(model: &Model, sheet: &mut Sheet) -> Result<()> {
    for routine in model.functions() {
        for (position, it) in (1..).zip(routine.parameters()) {
            set!(sheet, specific_name = format!("{}_{}", routine.name, routine.oid), ordinal_position = position);
            set!(sheet, parameter_mode = if it.mode == "o" { "OUT" } else { "IN" });
            set!(sheet, parameter_name = Some(it.name).filter(|name| !name.is_empty()), data_type = data_type(it.ty));
            row!(
                sheet,
                udt_name = udt_name(it.ty),
                dtd_identifier = position.to_string(),
                parameter_default = it.default
            );
        }
    }
    Ok(())
}
