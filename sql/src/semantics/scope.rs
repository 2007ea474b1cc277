//! The columns that a FROM clause brings into view.

use millrace_types::{Result, SqlState};

use super::Expr;

/// Hidden columns that no statement can name: the value of a function that has only one, and one that is NULL where
/// an outer join found no row.
pub const ONLY_VALUE: &str = "\0value";
pub const PRESENCE: &str = "\0presence";

#[derive(Clone, Debug)]
pub struct ScopeColumn {
    pub name: String,
    pub expr: Expr,
    /// A system column, which `*` leaves out.
    pub is_hidden: bool,
}

impl ScopeColumn {
    pub fn new(name: impl Into<String>, expr: Expr) -> Self {
        Self { name: name.into(), expr, is_hidden: false }
    }

    pub fn hidden(name: &str, expr: Expr) -> Self {
        Self { is_hidden: true, ..Self::new(name, expr) }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// By the names that qualify them.
    pub relations: Vec<(String, Vec<ScopeColumn>)>,
    /// What a bare name can mean, in the order of `*`. A USING join has merged its columns here.
    pub columns: Vec<ScopeColumn>,
}

impl Scope {
    pub fn of(name: String, columns: Vec<ScopeColumn>) -> Self {
        Self { relations: vec![(name, columns.clone())], columns }
    }

    pub fn extend(&mut self, other: Self) -> Result<()> {
        if let Some((name, _)) =
            other.relations.iter().find(|(name, _)| !name.is_empty() && self.relation(name).is_some())
        {
            return Err(SqlState::DUPLICATE_ALIAS.error(format!("table name \"{name}\" specified more than once")));
        }
        self.relations.extend(other.relations);
        self.columns.extend(other.columns);
        Ok(())
    }

    pub fn relation(&self, name: &str) -> Option<&[ScopeColumn]> {
        self.relations.iter().find(|(known, _)| known == name).map(|(_, columns)| &columns[..])
    }
}

pub fn find<'a>(columns: &'a [ScopeColumn], name: &str) -> Result<Option<&'a ScopeColumn>> {
    let mut matches = columns.iter().filter(|column| column.name == name);
    match (matches.next(), matches.next()) {
        (_, Some(_)) => Err(SqlState::AMBIGUOUS_COLUMN.error(format!("column reference \"{name}\" is ambiguous"))),
        (found, None) => Ok(found),
    }
}
