//! From Millrace's objects to the [`Model`]'s.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use millrace_types::{Scalar, Type};

use super::model::{Attribute, Constraint, Index, Kind, Model, Namespace, Relation, Rule, Secured, View, number};
use super::{declared, deparse};
use crate::catalog::{self, Catalog, ColumnDef, Topic};
use crate::dialect::{Generated, IndexKey};

pub fn namespaces(catalog: &Catalog) -> Vec<Arc<Namespace>> {
    let namespace = |it: catalog::Namespace<'_>| Namespace {
        oid: it.oid,
        name: it.name.into(),
        comment: it.entry.and_then(|entry| entry.schema.comment.clone()),
        is_temporary: it.is_temporary(),
    };
    catalog.namespaces().filter(|it| catalog.shows(it)).map(namespace).map(Arc::new).collect()
}

pub fn relations(model: &Model) -> Vec<Relation> {
    let (mut all, catalog) = (Vec::new(), &model.env.catalog);
    let namespaces = BTreeMap::from_iter(model.namespaces().iter().map(|namespace| (namespace.oid, namespace)));
    for topic in catalog.relations() {
        let (schema, Some(namespace)) = (&topic.schema, namespaces.get(&topic.schema.namespace)) else { continue };
        let mut attributes = Vec::from_iter(schema.slots.iter().enumerate().map(attribute));
        let kind = match (&schema.view, &schema.sequence) {
            (Some(view), _) => {
                Kind::View(Some(View { rule: topic.oid() + 3, reads: reads(view), entry: topic.clone() }))
            }
            (_, Some(sequence)) => {
                let columns = [("last_value", Scalar::Int8), ("log_cnt", Scalar::Int8), ("is_called", Scalar::Bool)];
                let column = |(number, (name, ty)): (i32, (&str, Scalar))| Attribute {
                    not_null: true,
                    ..Attribute::new(number, name, ty.into())
                };
                attributes = (1..).zip(columns).map(column).collect();
                Kind::Sequence(sequence.clone())
            }
            _ => Kind::Table(Some(topic.clone())),
        };
        let mut relation =
            Relation::new(topic.oid(), namespace, &topic.name, kind, attributes, Secured::Entry(topic.clone()));
        (relation.constraints, relation.comment) = (constraints(topic), schema.comment.clone());
        let keys = key_index(topic).into_iter().map(|it| (it, true));
        for (definition, is_unique) in keys.chain(schema.indexes.iter().map(|it| (it.clone(), false))) {
            relation.indexes.push(definition.oid);
            let index = Index { table: topic.oid(), is_unique, is_primary: is_unique && schema.is_primary, definition };
            all.push(index_relation(model, index, &relation));
        }
        all.push(relation);
    }
    all
}

fn attribute((slot, column): (usize, &ColumnDef)) -> Attribute {
    Attribute {
        not_null: column.not_null,
        default: column.has_default().then_some(column.default_oid),
        identity: match column.identity {
            Some(Generated::Always) => "a",
            Some(Generated::ByDefault) => "d",
            None => "",
        },
        has_missing: column.missing.is_some(),
        is_dropped: column.is_dropped,
        comment: column.comment.clone(),
        ..Attribute::new(number(slot), &column.name, column.ty)
    }
}

fn reads(view: &catalog::View) -> BTreeMap<u32, BTreeSet<i32>> {
    let mut reads = BTreeMap::<_, BTreeSet<_>>::new();
    for binding in &view.names.bindings {
        let is_named = |it: &&declared::Declared| {
            it.name == binding.name.name && binding.name.schema.as_ref().is_none_or(|schema| schema == it.home.0)
        };
        if let Some(oid) = binding.relation.or_else(|| Some(declared::ALL.iter().find(is_named)?.oid)) {
            reads.entry(oid).or_default().extend(binding.used.iter().copied().map(number));
        }
    }
    reads
}

fn constraints(topic: &Topic) -> Vec<Constraint> {
    let schema = &topic.schema;
    let key = schema.unique.iter().map(|name| Constraint {
        oid: schema.key_oid + 1,
        name: name.clone(),
        columns: schema.key.iter().copied().map(number).collect(),
        rule: Rule::Key { index: schema.key_oid, is_primary: schema.is_primary },
    });
    let checks = schema.checks.iter().map(|check| Constraint {
        oid: check.oid,
        name: check.name.clone(),
        columns: check.columns.iter().map(|(_, slot)| number(*slot)).collect(),
        rule: Rule::Check(check.clone()),
    });
    key.chain(checks).collect()
}

fn key_index(topic: &Topic) -> Option<catalog::Index> {
    let key =
        |slot: &usize| IndexKey { slot: Some(*slot), sql: String::new(), is_descending: false, nulls_first: false };
    Some(catalog::Index {
        oid: topic.schema.key_oid,
        name: topic.schema.unique.clone()?,
        method: "btree".into(),
        keys: topic.schema.key.iter().map(key).collect(),
        included: Vec::new(),
        predicate: None,
        used: Vec::new(),
        comment: topic.schema.key_comment.clone(),
    })
}

fn index_relation(model: &Model, index: Index, table: &Relation) -> Relation {
    let attribute = |(place, number): (i32, i32)| match table.column(number) {
        Some(column) => Attribute::new(place, &column.name, column.ty),
        None => {
            let key = index.definition.keys.get(place as usize - 1);
            let found = key.and_then(|key| deparse::index_column(model, table, &index, &key.sql));
            let (name, ty) = found.unwrap_or_else(|| ("expr".into(), Type::TEXT));
            Attribute::new(place, &name, ty)
        }
    };
    let (attributes, definition) = ((1..).zip(index.columns()).map(attribute).collect(), &index.definition);
    let (oid, name, comment) = (definition.oid, definition.name.clone(), definition.comment.clone());
    Relation {
        comment,
        ..Relation::new(oid, &table.namespace, &name, Kind::Index(index), attributes, table.secured_by.clone())
    }
}
