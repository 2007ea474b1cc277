//! A draft's columns, with their defaults, identities and checks.

use datafusion::sql::sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr, FunctionArguments};
use millrace_types::tuple::take_field;
use millrace_types::{Error, Result, SqlState};

use super::{Draft, names};
use crate::catalog::{Check, ColumnDef, ColumnRef, Oid};
use crate::dialect::{self, CheckSpec, ColumnSpec, Counted, Noun, normalize_name};
use crate::query::{Env, Input};
use crate::write::{DefaultValue, compile_check};

const MAX_SLOTS: usize = 1600;

/// The sequence, if the default is just `nextval('name')`. It is then bound to that, as a serial column is.
fn sequence_in(env: &Env, sql: &str) -> Result<Option<Oid>> {
    let Expr::Function(call) = dialect::parse_expr(sql, env.context.max_nesting)? else { return Ok(None) };
    let (FunctionArguments::List(list), "nextval") = (&call.args, normalize_name(&call.name)?.name.as_str()) else {
        return Ok(None);
    };
    let [FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))] = &list.args[..] else { return Ok(None) };
    let Expr::Value(literal) = (if let Expr::Cast { expr, .. } = argument { expr } else { argument }) else {
        return Ok(None);
    };
    let find = |text: String| Ok(names::find(&env.catalog, Noun::Sequence, &dialect::parse_name(&text)?)?.oid());
    literal.value.clone().into_string().map(find).transpose()
}

impl Draft {
    pub fn slot(&self, name: &str) -> Result<usize> {
        let missing = || {
            SqlState::UNDEFINED_COLUMN
                .error(format!("column \"{name}\" of relation \"{}\" does not exist", self.stored.name))
        };
        let column = self.schema.find(name).ok_or_else(missing)?;
        column
            .slot()
            .ok_or_else(|| Error::unsupported(format!("changing system column \"{name}\""), "Every topic has it."))
    }

    pub fn check_name_is_free(&self, name: &str) -> Result<()> {
        match self.schema.find(name) {
            None => Ok(()),
            Some(system) if system.slot().is_none() && self.schema.view.is_some() => Ok(()),
            Some(ColumnRef::Slot(_)) => Err(SqlState::DUPLICATE_COLUMN
                .error(format!("column \"{name}\" of relation \"{}\" already exists", self.stored.name))),
            Some(_) => {
                Err(SqlState::DUPLICATE_COLUMN
                    .error(format!("column name \"{name}\" conflicts with a system column name")))
            }
        }
    }

    /// Compiles a column's default, and tries it if it is a constant, so that a bad one fails now.
    pub fn set_default(&mut self, env: &Env, slot: usize, sql: Option<&str>) -> Result<DefaultValue> {
        let (sequence, column) = (sql.map_or(Ok(None), |sql| sequence_in(env, sql))?, &mut self.schema.slots[slot]);
        column.set_default(sql.filter(|_| sequence.is_none()).map(str::to_owned), sequence);
        self.counted.retain(|(waiting, _)| *waiting != slot);
        let default = DefaultValue::compile(env, column)?;
        if matches!(default, DefaultValue::Operand(_)) {
            default.evaluate(env, column.ty, 1)?;
        }
        Ok(default)
    }

    pub fn add_column(&mut self, env: &Env, spec: &ColumnSpec) -> Result<DefaultValue> {
        self.check_name_is_free(&spec.name)?;
        if self.schema.slots.len() == MAX_SLOTS {
            return Err(SqlState::TOO_MANY_COLUMNS
                .error(format!("topics can have at most {MAX_SLOTS} columns, dropped ones included")));
        }
        let slot = self.schema.slots.len();
        self.schema.slots.push(ColumnDef { not_null: spec.not_null, ..ColumnDef::new(&spec.name, spec.ty.stored()?) });
        let default = self.set_default(env, slot, spec.default.as_deref())?;
        spec.counted.iter().try_for_each(|counted| self.set_counted(slot, counted))?;
        Ok(default)
    }

    pub fn add_check(&mut self, env: &Env, spec: &CheckSpec) -> Result<()> {
        let relation = self.stored.name.clone();
        let used = compile_check(env, &relation, &spec.sql, self.inputs())?.used;
        let is_taken = |name: &String| self.schema.checks.iter().any(|check| check.name == *name);
        let stem = if let [only] = &used[..] {
            format!("{relation}_{}_check", only.column.name)
        } else {
            format!("{relation}_check")
        };
        let numbered = [stem.clone()].into_iter().chain((1..).map(|number| format!("{stem}{number}")));
        let name = spec.name.clone().or_else(|| numbered.into_iter().find(|name| !is_taken(name))).unwrap_or_default();
        if is_taken(&name) {
            return Err(SqlState::DUPLICATE_OBJECT
                .error(format!("constraint \"{name}\" for relation \"{relation}\" already exists")));
        }
        let columns = used.into_iter().map(|input| (input.column.name, input.index)).collect();
        self.schema.checks.push(Check { oid: 0, name, sql: spec.sql.clone(), relation, columns });
        Ok(())
    }

    /// Old rows read an added column as the value that its default has now.
    pub fn add_later_column(&mut self, env: &Env, spec: &ColumnSpec) -> Result<()> {
        let default = self.add_column(env, spec)?;
        if default.is_volatile() {
            let hint = "Old rows are never rewritten. Add the column, then ALTER COLUMN … SET DEFAULT.";
            return Err(Error::unsupported("adding a column whose default differs from row to row", hint));
        }
        let value = default.evaluate(env, spec.ty, 1)?;
        if let Some(column) = self.schema.slots.last_mut() {
            column.missing = take_field(&mut &value.get(0)[2..]).flatten().map(<[u8]>::to_vec);
        }
        self.schema.version += 1;
        spec.checks.iter().try_for_each(|check| self.add_check(env, check))
    }

    pub fn drop_column(&mut self, slot: usize) -> Result<()> {
        let column = &mut self.schema.slots[slot];
        if self.schema.key.contains(&slot) {
            let error = SqlState::DEPENDENT_OBJECTS
                .error(format!("cannot drop column {} because it is in the topic's key", column.name));
            let is_fixed = self.stored.config.is_keyed();
            return Err(if is_fixed {
                error
            } else {
                error.with_hint("Change the key first, with ALTER TOPIC … SET or RESET.")
            });
        }
        *column = ColumnDef { is_dropped: true, ..ColumnDef::new(&column.name, column.ty) };
        self.counted.retain(|(waiting, _)| *waiting != slot);
        self.schema.indexes.retain(|index| index.used.iter().all(|(_, used)| *used != slot));
        self.schema.checks.retain(|check| check.columns.iter().all(|(_, used)| *used != slot));
        self.schema.version += 1;
        Ok(())
    }

    pub fn inputs(&self) -> Vec<Input> {
        let input = |column: ColumnRef| {
            Some(Input { column: self.schema.describe(column), index: column.slot()?, is_hidden: false })
        };
        self.schema.user_columns().into_iter().filter_map(input).collect()
    }

    /// Its sequence is made when the draft is saved.
    pub fn set_counted(&mut self, slot: usize, Counted { identity, options }: &Counted) -> Result<()> {
        let (column, relation) = (&mut self.schema.slots[slot], &self.stored.name);
        if column.ty.is_array || !column.ty.scalar.is_integer() {
            return Err(
                SqlState::INVALID_PARAMETER_VALUE.error("identity column type must be smallint, integer, or bigint")
            );
        }
        let fault = match column {
            ColumnDef { not_null: false, .. } => "must be declared NOT NULL before identity can be added",
            ColumnDef { identity: Some(_), .. } => "is already an identity column",
            _ if column.has_default() => "already has a default value",
            _ => {
                (column.identity, column.sequence) = (*identity, Some(0));
                self.counted.push((slot, options.clone()));
                return Ok(());
            }
        };
        Err(SqlState::WRONG_STATE.error(format!("column \"{}\" of relation \"{relation}\" {fault}", column.name)))
    }

    /// The slot of a column that must be an identity, or must not.
    pub fn slot_if_identity(&self, name: &str, is_wanted: bool) -> Result<usize> {
        let slot = self.slot(name)?;
        let (state, verb) = if is_wanted { (SqlState::WRONG_STATE, "is not") } else { (SqlState::SYNTAX_ERROR, "is") };
        let other =
            || state.error(format!("column \"{name}\" of relation \"{}\" {verb} an identity column", self.stored.name));
        if self.schema.slots[slot].identity.is_some() == is_wanted { Ok(slot) } else { Err(other()) }
    }
}
