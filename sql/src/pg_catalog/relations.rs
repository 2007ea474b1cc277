//! The catalogs about schemas, relations, and what belongs to them.

use std::collections::BTreeSet;

use millrace_functions::Array;
use millrace_types::Result;

use super::declared::PG_CATALOG;
use super::functions::definitions::index_definition;
use super::model::{Kind, Model, Relation, Rule, number, system_columns};
use super::roles::items_of;
use super::sheet::{Sheet, row, set};
use super::types::{HEAP, Layout, collation, method, operator_class};
use super::{Fill, class, deparse, reg};
use crate::catalog::Object;
use crate::dialect::Privileges;

pub const FILLS: &[Fill] = &[
    ("pg_namespace", namespaces),
    ("pg_class", classes),
    ("pg_attribute", attributes),
    ("pg_attrdef", defaults),
    ("pg_constraint", constraints),
    ("pg_index", indexes),
    ("pg_sequence", sequences),
    ("pg_rewrite", rules),
    ("pg_depend", dependencies),
    ("pg_description", descriptions),
    ("pg_tables", table_list),
    ("pg_views", view_list),
    ("pg_indexes", index_list),
    ("pg_sequences", sequence_list),
    ("pg_stat_all_tables", |model, sheet| statistics(model.relations().filter(|it| it.is_table()), sheet)),
    ("pg_stat_user_tables", user_statistics),
    ("pg_statio_user_tables", user_statistics),
    ("pg_stat_all_indexes", index_statistics),
    ("pg_stat_user_indexes", index_statistics),
];

fn namespaces(model: &Model, sheet: &mut Sheet) -> Result<()> {
    let catalog = &model.env.catalog;
    for namespace in catalog.namespaces().filter(|it| catalog.shows(it)) {
        let (object, is_bare) = (Object::from(namespace), namespace.is_temporary());
        set!(sheet, oid = namespace.oid, nspname = namespace.name, nspowner = object.owner);
        row!(sheet, nspacl = items_of(catalog, object).filter(|_| !is_bare));
    }
    Ok(())
}

fn classes(model: &Model, sheet: &mut Sheet) -> Result<()> {
    for relation in model.relations() {
        let (kind, access) = match &relation.kind {
            Kind::Table(_) => ("r", HEAP),
            Kind::View(_) => ("v", 0),
            Kind::Index(index) => ("i", method(&index.definition.method)),
            Kind::Sequence(_) => ("S", 0),
        };
        let checks = relation.constraints.iter().filter(|it| matches!(it.rule, Rule::Check(_))).count();
        set!(sheet, oid = relation.oid, relname = relation.name(), relnamespace = relation.namespace.oid);
        set!(
            sheet,
            relowner = relation.owner,
            relacl = items_of(&model.env.catalog, relation.object()).filter(|_| kind != "i")
        );
        set!(sheet, relam = access, relhasindex = !relation.indexes.is_empty());
        set!(sheet, relpersistence = if relation.namespace.is_temporary { "t" } else { "p" }, relkind = kind);
        set!(sheet, relnatts = relation.attributes.len(), relchecks = checks, relhasrules = relation.is_view());
        if let Kind::View(Some(view)) = &relation.kind {
            let is_barrier = view.entry.schema.view.as_ref().is_some_and(|view| view.is_barrier);
            set!(sheet, reloptions = is_barrier.then_some(Array(["security_barrier=true"])));
        }
        row!(sheet, relreplident = if relation.topic().is_some() { "d" } else { "n" });
    }
    Ok(())
}

fn attributes(model: &Model, sheet: &mut Sheet) -> Result<()> {
    for relation in model.relations() {
        for column in relation.attributes.iter().chain(system_columns().iter().filter(|_| relation.topic().is_some())) {
            let (ty, layout) = (column.ty, Layout::of(column.ty));
            set!(sheet, attrelid = relation.oid, attname = &*column.name, atttypid = ty.oid());
            set!(sheet, attlen = i32::from(ty.size()), attnum = column.number);
            set!(sheet, attndims = i32::from(ty.is_array && relation.is_table()), atttypmod = ty.modifier());
            set!(sheet, attbyval = layout.is_by_value, attalign = layout.align, attstorage = layout.storage);
            if column.is_dropped {
                let name = format!("........pg.dropped.{}........", column.number);
                set!(sheet, attname = name, atttypid = 0, attstattarget = 0, attisdropped = true);
            } else {
                set!(sheet, attnotnull = column.not_null, atthasdef = column.default.is_some());
                set!(sheet, atthasmissing = column.has_missing, attidentity = column.identity);
            }
            row!(sheet, attcollation = collation(ty));
        }
    }
    Ok(())
}

/// A `pg_node_tree` holds SQL text, here and elsewhere.
fn defaults(model: &Model, sheet: &mut Sheet) -> Result<()> {
    for relation in model.relations() {
        for column in relation.columns() {
            if let Some((oid, sql)) = column.default.zip(deparse::default(model, relation, column)?) {
                row!(sheet, oid = oid, adrelid = relation.oid, adnum = column.number, adbin = sql);
            }
        }
    }
    Ok(())
}

fn constraints(model: &Model, sheet: &mut Sheet) -> Result<()> {
    for (table, constraint) in model.constraints() {
        set!(sheet, oid = constraint.oid, conname = &*constraint.name, connamespace = table.namespace.oid);
        match &constraint.rule {
            Rule::Key { index, is_primary } => {
                set!(sheet, contype = if *is_primary { "p" } else { "u" }, conindid = *index, connoinherit = true)
            }
            Rule::Check(check) => set!(sheet, contype = "c", conbin = deparse::check(model, table, check, false)?),
        }
        let columns = (!constraint.columns.is_empty()).then(|| Array(constraint.columns.iter().copied()));
        row!(sheet, conrelid = table.oid, conkey = columns);
    }
    Ok(())
}

fn indexes(model: &Model, sheet: &mut Sheet) -> Result<()> {
    for (relation, index, table) in model.indexes() {
        let (keys, predicate) = (&index.definition.keys, &index.definition.predicate);
        let types = relation.attributes.iter().take(keys.len()).map(|column| column.ty);
        let options = keys.iter().map(|key| i32::from(key.is_descending) + 2 * i32::from(key.nulls_first));
        let show = |sql: &String| deparse::of_index(model, index, sql, false);
        let expressions = keys.iter().filter(|key| key.slot.is_none()).map(|key| show(&key.sql));
        let expressions = Some(expressions.collect::<Result<Vec<_>>>()?.join(", ")).filter(|list| !list.is_empty());
        set!(sheet, indexrelid = relation.oid, indrelid = table.oid, indnatts = relation.attributes.len());
        set!(sheet, indnkeyatts = keys.len(), indisunique = index.is_unique, indisprimary = index.is_primary);
        set!(sheet, indkey = Array(index.columns()), indcollation = Array(types.clone().map(collation)));
        set!(sheet, indclass = Array(types.map(operator_class)), indoption = Array(options));
        row!(sheet, indexprs = expressions, indpred = predicate.as_ref().map(show));
    }
    Ok(())
}

fn sequences(model: &Model, sheet: &mut Sheet) -> Result<()> {
    for (relation, it) in model.sequences() {
        set!(sheet, seqrelid = relation.oid, seqtypid = it.ty.oid(), seqstart = it.start, seqincrement = it.increment);
        row!(sheet, seqmax = it.max, seqmin = it.min, seqcache = it.cache, seqcycle = it.cycles);
    }
    Ok(())
}

fn rules(model: &Model, sheet: &mut Sheet) -> Result<()> {
    for (relation, view) in model.views() {
        row!(sheet, oid = view.rule, ev_class = relation.oid, ev_action = deparse::view(model, relation, false));
    }
    Ok(())
}

fn dependencies(model: &Model, sheet: &mut Sheet) -> Result<()> {
    let [relation, namespace, constraint, default, rule] =
        ["pg_class", "pg_namespace", "pg_constraint", "pg_attrdef", "pg_rewrite"].map(class);
    let mut add = |(catalog, oid): (u32, u32), (on_catalog, on, column): (u32, u32, i32), kind: &str| -> Result<()> {
        set!(sheet, classid = catalog, objid = oid, refclassid = on_catalog, refobjid = on);
        row!(sheet, refobjsubid = column, deptype = kind);
        Ok(())
    };
    let or_whole = |columns: Vec<i32>| if columns.is_empty() { vec![0] } else { columns };
    for it in model.relations().filter(|it| it.namespace.oid != PG_CATALOG.1) {
        match &it.kind {
            Kind::Index(index) if index.is_unique => {}
            Kind::Index(index) => {
                for column in BTreeSet::from_iter(index.definition.used.iter().map(|(_, slot)| number(*slot))) {
                    add((relation, it.oid), (relation, index.table, column), "a")?;
                }
            }
            _ => add((relation, it.oid), (namespace, it.namespace.oid, 0), "n")?,
        }
        for column in it.columns() {
            column.default.map_or(Ok(()), |oid| add((default, oid), (relation, it.oid, column.number), "a"))?;
        }
    }
    for (table, it) in model.constraints() {
        for column in or_whole(it.columns.clone()) {
            add((constraint, it.oid), (relation, table.oid, column), "a")?;
            if column > 0 && matches!(it.rule, Rule::Check(_)) {
                add((constraint, it.oid), (relation, table.oid, column), "n")?;
            }
        }
        if let Rule::Key { index, .. } = it.rule {
            add((relation, index), (constraint, it.oid, 0), "i")?;
        }
    }
    for (it, sequence) in model.sequences() {
        let Some((table, column)) = model.owner(sequence) else { continue };
        let kind = if column.identity.is_empty() { "a" } else { "i" };
        add((relation, it.oid), (relation, table.oid, column.number), kind)?;
        column.default.map_or(Ok(()), |oid| add((default, oid), (relation, it.oid, 0), "n"))?;
    }
    for (it, view) in model.views() {
        ["i", "n"].into_iter().try_for_each(|kind| add((rule, view.rule), (relation, it.oid, 0), kind))?;
        for (read, columns) in &view.reads {
            for number in or_whole(columns.iter().copied().collect()) {
                add((rule, view.rule), (relation, *read, number), "n")?;
            }
        }
    }
    Ok(())
}

fn descriptions(model: &Model, sheet: &mut Sheet) -> Result<()> {
    let of_namespaces = model.namespaces().iter().map(|it| (it.oid, class("pg_namespace"), 0, &it.comment));
    let relation = class("pg_class");
    let of_relations = model.relations().flat_map(|it| {
        let of_columns = it.columns().map(move |column| (it.oid, relation, column.number, &column.comment));
        of_columns.chain([(it.oid, relation, 0, &it.comment)])
    });
    for (oid, catalog, column, comment) in of_namespaces.chain(of_relations).filter(|(.., it)| it.is_some()) {
        row!(sheet, objoid = oid, classoid = catalog, objsubid = column, description = comment.as_deref());
    }
    Ok(())
}

fn table_list(model: &Model, sheet: &mut Sheet) -> Result<()> {
    for table in model.relations().filter(|it| it.is_table()) {
        set!(
            sheet,
            schemaname = table.schema(),
            tablename = table.name(),
            tableowner = model.env.catalog.role_name(table.owner)
        );
        row!(sheet, hasindexes = !table.indexes.is_empty());
    }
    Ok(())
}

fn view_list(model: &Model, sheet: &mut Sheet) -> Result<()> {
    for view in model.relations().filter(|it| it.is_view()) {
        set!(
            sheet,
            schemaname = view.schema(),
            viewname = view.name(),
            viewowner = model.env.catalog.role_name(view.owner)
        );
        row!(sheet, definition = deparse::view(model, view, false));
    }
    Ok(())
}

fn index_list(model: &Model, sheet: &mut Sheet) -> Result<()> {
    for (index, _, table) in model.indexes() {
        set!(sheet, schemaname = table.schema(), tablename = table.name(), indexname = index.name());
        row!(sheet, indexdef = index_definition(model, index, 0, false)?);
    }
    Ok(())
}

fn sequence_list(model: &Model, sheet: &mut Sheet) -> Result<()> {
    for (relation, it) in model.sequences() {
        set!(sheet, schemaname = relation.schema(), sequencename = relation.name());
        set!(sheet, sequenceowner = model.env.catalog.role_name(relation.owner));
        set!(sheet, data_type = reg(it.ty.oid(), Some(&it.ty.to_string())), start_value = it.start, min_value = it.min);
        let (database, entry) = (&model.env.database, model.env.catalog.by_oid(relation.oid));
        let entry = entry.filter(|it| model.env.catalog.has_any(*it, Privileges::SELECT | Privileges::USAGE));
        set!(sheet, last_value = entry.and_then(|entry| database.sequences.last_value(&database.engine, entry)));
        row!(sheet, max_value = it.max, increment_by = it.increment, cycle = it.cycles, cache_size = it.cache);
    }
    Ok(())
}

/// No counters are kept, so they are NULL.
fn statistics<'a>(tables: impl Iterator<Item = &'a Relation>, sheet: &mut Sheet) -> Result<()> {
    for table in tables {
        row!(sheet, relid = table.oid, schemaname = table.schema(), relname = table.name());
    }
    Ok(())
}

fn user_statistics(model: &Model, sheet: &mut Sheet) -> Result<()> {
    statistics(model.relations().filter(|it| it.topic().is_some()), sheet)
}

fn index_statistics(model: &Model, sheet: &mut Sheet) -> Result<()> {
    for (index, _, table) in model.indexes() {
        set!(sheet, relid = table.oid, indexrelid = index.oid, schemaname = table.schema(), relname = table.name());
        row!(sheet, indexrelname = index.name());
    }
    Ok(())
}
