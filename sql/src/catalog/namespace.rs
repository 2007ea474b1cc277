//! What SQL calls schemas, and finding relations in them. A [`Schema`](super::Schema) here is a topic's definition.
//!
//! A namespace is an entry of the metadata with no partitions, and a relation names it by its OID. `public` needs no
//! entry, and gets one only to hold a comment, grants, an owner, or the fact that it was dropped.

use std::sync::Arc;

use millrace_engine::NodeId;
use millrace_types::{Error, SqlState, Violated};
use serde::{Deserialize, Serialize};

use super::{Binding, Catalog, INTERNAL, Names, Oid, Topic};
use crate::dialect::{Name, PG_TEMP, Privileges};

pub const PUBLIC: &str = "public";
pub const PUBLIC_OID: Oid = 2200;
pub const PUBLIC_ENTRY: &str = "sys.public";
/// What the entries of namespaces have in place of one.
pub const NO_NAMESPACE: Oid = 1;
const PG_CATALOG: &str = "pg_catalog";
/// Their relations are not in the metadata.
pub const SYSTEM_NAMESPACES: [(&str, Oid); 3] = [(PG_CATALOG, 11), ("information_schema", 13000), ("sys", 14000)];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Space {
    Ordinary,
    /// A session of this node owns it.
    Temporary(NodeId),
    Public {
        is_dropped: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Namespace<'a> {
    pub oid: Oid,
    pub name: &'a str,
    pub entry: Option<&'a Arc<Topic>>,
}

impl<'a> Namespace<'a> {
    fn of(entry: &'a Arc<Topic>) -> Self {
        Self { oid: entry.oid(), name: &entry.name, entry: Some(entry) }
    }

    pub fn is_temporary(&self) -> bool {
        self.entry.is_some_and(|entry| matches!(entry.schema.space, Some(Space::Temporary(_))))
    }

    pub fn is_system(&self) -> bool {
        self.entry.is_none() && self.oid != PUBLIC_OID
    }
}

pub fn no_namespace(name: &str) -> Error {
    SqlState::INVALID_SCHEMA_NAME.error(format!("schema \"{name}\" does not exist"))
}

fn system_namespaces<'a>() -> impl Iterator<Item = Namespace<'a>> {
    SYSTEM_NAMESPACES.into_iter().map(|(name, oid)| Namespace { oid, name, entry: None })
}

impl Catalog {
    fn public(&self) -> Option<Namespace<'_>> {
        let entry = self.entry(NO_NAMESPACE, PUBLIC_ENTRY);
        let is_dropped = entry.is_some_and(|entry| entry.schema.space == Some(Space::Public { is_dropped: true }));
        (!is_dropped).then_some(Namespace { oid: PUBLIC_OID, name: PUBLIC, entry })
    }

    /// The system's too, and every session's temporary one.
    pub fn namespaces(&self) -> impl Iterator<Item = Namespace<'_>> {
        let made = self.entries().filter(|entry| entry.schema.space.is_some() && entry.name != PUBLIC_ENTRY);
        system_namespaces().chain(self.public()).chain(made.map(Namespace::of))
    }

    pub fn namespace(&self, name: &str) -> Option<Namespace<'_>> {
        match name {
            PUBLIC => self.public(),
            PUBLIC_ENTRY => None,
            PG_TEMP => self.entry(NO_NAMESPACE, self.temporary.as_deref()?).map(Namespace::of),
            _ => system_namespaces()
                .find(|system| system.name == name)
                .or_else(|| self.entry(NO_NAMESPACE, name).map(Namespace::of)),
        }
    }

    pub fn namespace_of(&self, relation: &Topic) -> Namespace<'_> {
        let made = self.by_oid(relation.schema.namespace).map(Namespace::of);
        made.unwrap_or_else(|| Namespace {
            oid: PUBLIC_OID,
            name: PUBLIC,
            entry: self.public().and_then(|it| it.entry),
        })
    }

    /// Those of `search_path` that exist and that the role may use. With `implicit`, the temporary one and `pg_catalog` come first, unless it
    /// lists them.
    pub fn path(&self, implicit: bool) -> impl Iterator<Item = Namespace<'_>> {
        let unlisted = move |name: &&str| implicit && self.search_path.iter().all(|listed| listed != name);
        let user = move || Some(self.role(self.role)?.name);
        let listed = self.search_path.iter().filter_map(move |name| if name == "$user" { user() } else { Some(name) });
        let names = [PG_TEMP, PG_CATALOG].into_iter().filter(unlisted).chain(listed);
        names.filter_map(|name| self.namespace(name)).filter(|it| self.may_use(it))
    }

    pub fn may_use(&self, namespace: &Namespace<'_>) -> bool {
        self.has_any(*namespace, Privileges::USAGE)
    }

    /// Another session's temporary relations are hidden.
    pub fn shows(&self, namespace: &Namespace<'_>) -> bool {
        !namespace.is_temporary() || self.temporary.as_deref() == Some(namespace.name)
    }

    /// The first that `get` finds, in the namespaces that the name may mean.
    pub fn search<T>(&self, name: &Name, mut get: impl FnMut(Oid) -> Option<T>) -> Option<T> {
        match &name.schema {
            Some(given) => get(self.namespace(given).filter(|it| self.shows(it) && self.may_use(it))?.oid),
            None => self.path(true).filter(|it| !it.is_system() && self.shows(it)).find_map(|it| get(it.oid)),
        }
    }

    pub fn binding(&self, name: &Name) -> Option<&Binding> {
        self.bindings.iter().find(|binding| binding.name == *name)
    }

    /// A table, view or sequence.
    pub fn relation(&self, name: &Name) -> Option<&Arc<Topic>> {
        match self.binding(name) {
            Some(binding) => self.by_oid(binding.relation?),
            None if name.name.starts_with(INTERNAL) => None,
            None => self.search(name, |namespace| self.entry(namespace, &name.name)),
        }
    }

    /// The table that has an index of this name, which may be its key's.
    pub fn indexed_by(&self, name: &Name) -> Option<&Arc<Topic>> {
        self.search(name, |namespace| self.indexed_in(namespace, &name.name))
    }

    pub fn indexed_in(&self, namespace: Oid, index: &str) -> Option<&Arc<Topic>> {
        let has_it = |topic: &&Arc<Topic>| topic.schema.index_names().any(|name| name == index);
        self.entries().filter(|topic| topic.schema.namespace == namespace && topic.is_relation()).find(has_it)
    }

    /// The catalog as stored SQL sees it.
    pub fn under(&self, names: &Names) -> Self {
        Self {
            search_path: names.search_path.as_slice().into(),
            bindings: names.bindings.as_slice().into(),
            ..self.clone()
        }
    }

    /// The name that finds it from anywhere.
    pub fn full_name(&self, relation: &Topic) -> Name {
        Name { schema: Some(self.namespace_of(relation).name.to_owned()), name: relation.name.clone() }
    }

    pub fn violated(&self, table: &Topic, name: &str) -> Violated {
        Violated { schema: self.namespace_of(table).name.to_owned(), table: table.name.clone(), name: name.to_owned() }
    }

    /// As the `sys` views give it: bare in `public`, and otherwise behind its namespace.
    pub fn label(&self, relation: &Topic) -> String {
        if relation.schema.namespace == PUBLIC_OID {
            relation.name.clone()
        } else {
            self.full_name(relation).to_string()
        }
    }
}
