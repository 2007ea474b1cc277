//! The columns that a FROM clause brings into view.

use datafusion::sql::sqlparser::ast::{Expr, Ident};
use millrace_types::{Result, SqlState};

/// A name as DataFusion gets it: quoted, so that it is taken as it is.
pub fn exact(name: &str) -> Ident {
    Ident::with_quote('"', name)
}

#[derive(Clone, Debug)]
pub struct ScopeColumn {
    pub name: String,
    /// How DataFusion knows it.
    pub expr: Expr,
    /// A system column, which `*` leaves out.
    pub is_hidden: bool,
}

#[derive(Debug, Default)]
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
