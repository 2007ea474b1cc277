//! Indexes. They are only recorded, for the tools that make them and look for them afterwards.

use datafusion::sql::sqlparser::ast::{Expr, SelectItem};
use millrace_types::{Error, Result, SqlState};

use super::{Draft, Work, names, notify, skip_if};
use crate::catalog::{Catalog, Index, Topic};
use crate::dialect::{self, Alteration, IndexSpec};
use crate::query::{Env, RowExprs};
use crate::write::compile_check;

const METHODS: [&str; 6] = ["btree", "hash", "gin", "gist", "spgist", "brin"];

impl Draft {
    pub(super) fn index_name(&self, catalog: &Catalog, index: &Index) -> String {
        let name_of = |slot: usize| self.schema.slots[slot].name.clone();
        let function = |sql: &str| dialect::parse_name(sql.split_once('(')?.0).ok().map(|name| name.name);
        let keys =
            index.keys.iter().map(|key| key.slot.map(name_of).or_else(|| function(&key.sql)).unwrap_or("expr".into()));
        let columns = Vec::from_iter(keys.chain(index.included.iter().copied().map(name_of)));
        self.choose_name(catalog, &[&columns.join("_")], "idx")
    }
}

impl Work {
    pub(super) async fn create_index(&mut self, env: &Env, spec: &IndexSpec) -> Result<()> {
        let IndexSpec { name, if_not_exists, table, method, mut keys, included, predicate } = spec.clone();
        let table = env.catalog.topic(&table)?;
        if !METHODS.contains(&method.as_str()) {
            return Err(SqlState::UNDEFINED_OBJECT.error(format!("access method \"{method}\" does not exist")));
        }
        let mut draft = Draft::of(&table);
        let included = included.iter().map(|name| draft.slot(name)).collect::<Result<Vec<_>>>()?;
        let (relations, mut used) = ([(table.name.clone(), draft.inputs())], included.clone());
        for key in &mut keys {
            let mut expr = dialect::parse_expr(&key.sql, env.context.max_nesting)?;
            while let Expr::Nested(inner) = expr {
                expr = *inner;
            }
            let is_column = matches!(expr, Expr::Identifier(_));
            let read = RowExprs::compile(env, &relations, vec![SelectItem::UnnamedExpr(expr)], &[])?.used;
            key.slot = read.first().filter(|_| is_column).map(|input| input.index);
            used.extend(read.iter().map(|input| input.index));
        }
        if let Some(sql) = &predicate {
            used.extend(compile_check(env, &table.name, sql, draft.inputs())?.used.iter().map(|input| input.index));
        }
        let used = used.into_iter().map(|slot| (table.schema.slots[slot].name.clone(), slot)).collect();
        let mut index = Index { oid: 0, name: String::new(), method, keys, included, predicate, used, comment: None };
        index.name = name.unwrap_or_else(|| draft.index_name(&env.catalog, &index));
        if let Err(error) = draft.check_free(&env.catalog, &index.name) {
            return skip_if(env, if_not_exists && error.state == SqlState::DUPLICATE_TABLE, error);
        }
        notify(env, format!("index \"{}\" is recorded, but nothing is built", index.name));
        draft.schema.indexes.push(index);
        self.save(env, Some(&table), draft).await.map(drop)
    }

    pub(super) fn drop_index(&mut self, table: &Topic, name: &str) -> Result<()> {
        if table.schema.unique.as_deref() == Some(name) {
            let message =
                format!("cannot drop index {name} because constraint {name} on table {} requires it", table.name);
            return Err(SqlState::DEPENDENT_OBJECTS.error(message));
        }
        self.amend(table, |draft| draft.schema.indexes.retain(|index| index.name != name));
        Ok(())
    }

    pub(super) fn alter_index(&mut self, env: &Env, table: &Topic, name: &str, actions: &[Alteration]) -> Result<()> {
        match actions {
            [Alteration::SetOwner(role)] if env.role(role)? == table.schema.owner => Ok(()),
            [Alteration::SetOwner(_)] => Err(Error::unsupported("changing an index's owner", "Change its table's.")),
            [Alteration::Rename(new)] => names::check_free(&env.catalog, table.schema.namespace, new).map(|()| {
                self.amend(table, |Draft { schema, .. }| {
                    let all = schema.unique.iter_mut().chain(schema.indexes.iter_mut().map(|index| &mut index.name));
                    all.filter(|old| *old == name).for_each(|old| *old = new.clone());
                })
            }),
            _ => Err(Error::unsupported("this change to an index", "Drop it, and create another.")),
        }
    }
}
