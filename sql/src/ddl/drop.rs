//! DROP, with what depends on the things dropped.

use std::collections::BTreeSet;
use std::sync::Arc;

use millrace_engine::TopicId;
use millrace_types::{Result, SqlState};

use super::{Work, names, notify, skip_if};
use crate::catalog::{Catalog, DATABASE_ENTRY, Landing, Oid, PUBLIC_ENTRY, PUBLIC_OID, Space, Topic};
use crate::dialect::{Name, Noun};
use crate::query::Env;
use crate::session::Severity;

/// How many dependents a message lists.
const MOST_LISTED: usize = 100;

/// Entries that are to go, with everything that cannot stay without them.
pub(super) struct Doomed<'a> {
    catalog: &'a Catalog,
    entries: Vec<Arc<Topic>>,
    ids: BTreeSet<TopicId>,
    /// What goes only under CASCADE, each with what it depends on.
    dependents: Vec<(String, String)>,
}

pub(super) fn described(catalog: &Catalog, entry: &Topic) -> String {
    let is_visible =
        catalog.relation(&Name { schema: None, name: entry.name.clone() }).is_some_and(|it| it.id == entry.id);
    match &entry.schema.group {
        Some(group) => format!("{} {}", entry.noun(), group.name),
        None if entry.name == PUBLIC_ENTRY => "schema public".into(),
        None if entry.name == DATABASE_ENTRY.1 => "the database".into(),
        None if is_visible || !entry.is_relation() => format!("{} {}", entry.noun(), entry.name),
        None => format!("{} {}", entry.noun(), catalog.full_name(entry)),
    }
}

impl<'a> Doomed<'a> {
    pub fn new(catalog: &'a Catalog, entries: Vec<Arc<Topic>>) -> Self {
        let ids = entries.iter().map(|entry| entry.id).collect();
        Self { catalog, entries, ids, dependents: Vec::new() }
    }

    /// Adds the entries that `depend` on `what`. Its own sequences need no CASCADE.
    pub fn add(&mut self, what: &str, depends: impl Fn(&Topic) -> bool) {
        for entry in self.catalog.entries().filter(|entry| depends(entry)) {
            if self.ids.insert(entry.id) {
                if entry.schema.sequence.as_ref().is_none_or(|sequence| sequence.owner.is_none()) {
                    self.dependents.push((described(self.catalog, entry), what.to_owned()));
                }
                self.entries.push(entry.clone());
            }
        }
    }

    fn add_contents(&mut self, what: &str, namespace: Oid) {
        self.add(what, |entry| match entry.schema.group.as_ref().and_then(|group| group.source.as_ref()) {
            Some(source) => source.into == Landing::Schema(namespace),
            None => entry.is_relation() && entry.schema.namespace == namespace,
        });
    }

    /// Follows the dependencies to their end. Returns the columns that lose their defaults.
    fn close(&mut self) -> Result<Vec<(TopicId, usize)>> {
        let mut next = 0;
        while let Some(gone) = self.entries.get(next).cloned() {
            let what = described(self.catalog, &gone);
            self.add_contents(&what, gone.oid());
            self.add(&what, |entry| match &entry.schema.group {
                Some(group) => group.used().any(|id| id == gone.id),
                None => !entry.has_rows() && entry.schema.needs().any(|oid| oid == gone.oid()),
            });
            next += 1;
        }
        let mut defaults = Vec::new();
        for table in self.catalog.entries().filter(|entry| !self.ids.contains(&entry.id)) {
            for (slot, column) in table.schema.slots.iter().enumerate() {
                let sequence = column.sequence.and_then(|oid| self.catalog.by_oid(oid));
                let Some(sequence) = sequence.filter(|it| self.ids.contains(&it.id)) else { continue };
                let what = described(self.catalog, sequence);
                let user = format!("column {} of {}", column.name, described(self.catalog, table));
                if column.identity.is_some() {
                    return Err(
                        SqlState::DEPENDENT_OBJECTS.error(format!("cannot drop {what} because {user} requires it"))
                    );
                }
                self.dependents.push((format!("default value for {user}"), what));
                defaults.push((table.id, slot));
            }
        }
        Ok(defaults)
    }

    fn listed(&self, line: impl Fn(&(String, String)) -> String) -> String {
        Vec::from_iter(self.dependents.iter().take(MOST_LISTED).map(line)).join("\n")
    }
}

impl Work {
    pub(super) async fn run_drop(
        &mut self,
        env: &Env,
        noun: Noun,
        names: &[Name],
        if_exists: bool,
        cascades: bool,
    ) -> Result<()> {
        let (catalog, mut entries, mut drops_public) = (&env.catalog, Vec::new(), false);
        for name in names {
            let found = match noun {
                Noun::Schema => names::own_namespace(catalog, &name.name).map(|namespace| match namespace.oid {
                    PUBLIC_OID => drops_public = true,
                    _ => entries.extend(namespace.entry.cloned()),
                }),
                Noun::Index => names::find(&self.edited(env).catalog, noun, name)
                    .and_then(|table| self.drop_index(&table, &name.name)),
                _ => names::find(catalog, noun, name).map(|relation| entries.push(relation)),
            };
            match found {
                Err(error) if error.state == SqlState::UNDEFINED_TABLE => {
                    let state = if noun == Noun::Index { SqlState::UNDEFINED_OBJECT } else { error.state };
                    skip_if(env, if_exists, state.error(format!("{} \"{}\" does not exist", noun.word(), name.name)))?
                }
                Err(error) => skip_if(env, if_exists && names::is_absence(&error), error)?,
                Ok(()) => {}
            }
        }
        let what = match (names, &entries[..]) {
            ([_], [only]) => described(catalog, only),
            ([only], _) => format!("{} {only}", noun.word()),
            _ => "desired object(s)".into(),
        };
        let mut doomed = Doomed::new(catalog, entries);
        if drops_public {
            doomed.add_contents("schema public", PUBLIC_OID);
            self.set_public(env, true).await?;
        }
        self.drop_doomed(env, doomed, &format!("drop {what}"), cascades)
    }

    /// Without CASCADE, fails if anything stands in the way of `action`.
    pub(super) fn drop_doomed(
        &mut self,
        env: &Env,
        mut doomed: Doomed<'_>,
        action: &str,
        cascades: bool,
    ) -> Result<()> {
        let defaults = doomed.close()?;
        match &doomed.dependents[..] {
            [] => {}
            _ if !cascades => {
                let error =
                    SqlState::DEPENDENT_OBJECTS.error(format!("cannot {action} because other objects depend on it"));
                let detail = doomed.listed(|(dependent, what)| format!("{dependent} depends on {what}"));
                return Err(error
                    .with_detail(detail)
                    .with_hint("Use DROP ... CASCADE to drop the dependent objects too."));
            }
            [(only, _)] => notify(env, format!("drop cascades to {only}")),
            all => {
                let notice = SqlState::SUCCESS.error(format!("drop cascades to {} other objects", all.len()));
                let detail = doomed.listed(|(dependent, _)| format!("drop cascades to {dependent}"));
                env.notices.push(Severity::Notice, notice.with_detail(detail));
            }
        }
        for (id, slot) in defaults {
            if let Some(table) = self.edited(env).catalog.get(id) {
                self.amend(table, |draft| draft.schema.slots[slot].set_default(None, None));
            }
        }
        doomed
            .entries
            .iter()
            .filter(|entry| entry.schema.group.is_some())
            .for_each(|table| self.end_mirror(env, table));
        for entry in doomed.entries {
            entry.schema.group.iter().for_each(|group| self.drop_dedup_table(env, group));
            if entry.schema.space == Some(Space::Ordinary) {
                self.forget_defaults(env, entry.oid());
            }
            self.edits.put(entry.id, Some(&entry), None);
        }
        Ok(())
    }

    /// With all that depends on them, and with no notice.
    pub(super) fn drop_all(&mut self, env: &Env, entries: Vec<Arc<Topic>>) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        let env = Env { notices: Default::default(), ..self.edited(env) };
        self.drop_doomed(&env, Doomed::new(&env.catalog, entries), "", true)
    }
}
