//! A statement's catalog in Postgres's terms, where tables, views, indexes and sequences are all relations.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, LazyLock, OnceLock};

use millrace_types::{Result, SqlState, Type};

use super::declared::{self, Declared, Home};
use super::routines::{self, Routine};
use super::{Table, objects, quote_ident};
use crate::catalog::{self, Check, Object, Sequence, Topic, no_namespace};
use crate::dialect::Name;
use crate::query::Env;

#[derive(Debug)]
pub struct Namespace {
    pub oid: u32,
    pub name: String,
    pub comment: Option<String>,
    pub is_temporary: bool,
}

pub struct Relation {
    pub oid: u32,
    pub namespace: Arc<Namespace>,
    pub name: String,
    pub kind: Kind,
    pub owner: u32,
    /// It holds the grants. An index has its table's.
    pub secured_by: Secured,
    /// Dropped ones too.
    pub attributes: Vec<Attribute>,
    pub constraints: Vec<Constraint>,
    pub indexes: Vec<u32>,
    pub comment: Option<String>,
}

#[derive(Clone)]
pub enum Secured {
    Entry(Arc<Topic>),
    System(Table),
}

impl Secured {
    pub fn object(&self) -> Object<'_> {
        match self {
            Self::Entry(entry) => entry.into(),
            Self::System(table) => table.object(),
        }
    }
}

pub enum Kind {
    /// None for one of the system's, here and in the next.
    Table(Option<Arc<Topic>>),
    View(Option<View>),
    Index(Index),
    Sequence(Sequence),
}

pub struct View {
    pub rule: u32,
    /// Each relation, with the numbers of the columns.
    pub reads: BTreeMap<u32, BTreeSet<i32>>,
    pub entry: Arc<Topic>,
}

pub struct Index {
    pub table: u32,
    pub is_unique: bool,
    pub is_primary: bool,
    pub definition: catalog::Index,
}

#[derive(Clone)]
pub struct Attribute {
    /// From 1.
    pub number: i32,
    pub name: String,
    pub ty: Type,
    pub not_null: bool,
    /// Its OID.
    pub default: Option<u32>,
    /// `a` for ALWAYS, `d` for BY DEFAULT, or empty.
    pub identity: &'static str,
    pub has_missing: bool,
    pub is_dropped: bool,
    pub comment: Option<String>,
}

pub struct Constraint {
    pub oid: u32,
    pub name: String,
    pub columns: Vec<i32>,
    pub rule: Rule,
}

pub enum Rule {
    Key { index: u32, is_primary: bool },
    Check(Check),
}

/// The number of a slot's column.
pub fn number(slot: usize) -> i32 {
    slot as i32 + 1
}

/// A topic's. They have negative numbers, as Postgres's own do.
pub fn system_columns() -> &'static [Attribute] {
    static ALL: LazyLock<Vec<Attribute>> = LazyLock::new(|| {
        let empty = catalog::Schema::default();
        let columns = empty.all_columns().into_iter().map(|column| empty.describe(column));
        (1..).zip(columns).map(|(place, it)| Attribute::new(-place, &it.name, it.ty)).collect()
    });
    &ALL
}

impl Index {
    /// Its keys, with 0 for an expression, and then those of INCLUDE.
    pub fn columns(&self) -> impl Iterator<Item = i32> {
        let keys = self.definition.keys.iter().map(|key| key.slot.map_or(0, number));
        keys.chain(self.definition.included.iter().copied().map(number))
    }
}

impl Namespace {
    pub fn of_system((name, oid): Home) -> Arc<Self> {
        Arc::new(Self { oid, name: name.into(), comment: None, is_temporary: false })
    }
}

impl Attribute {
    pub fn new(number: i32, name: &str, ty: Type) -> Self {
        let (not_null, has_missing, is_dropped) = (false, false, false);
        Self {
            number,
            name: name.into(),
            ty,
            not_null,
            default: None,
            identity: "",
            has_missing,
            is_dropped,
            comment: None,
        }
    }
}

impl Relation {
    pub fn new(
        oid: u32,
        namespace: &Arc<Namespace>,
        name: &str,
        kind: Kind,
        attributes: Vec<Attribute>,
        secured_by: Secured,
    ) -> Self {
        let (namespace, name, owner) = (namespace.clone(), name.into(), secured_by.object().owner);
        let (constraints, indexes, comment) = Default::default();
        Self { oid, namespace, name, kind, owner, secured_by, attributes, constraints, indexes, comment }
    }

    pub fn object(&self) -> Object<'_> {
        self.secured_by.object()
    }

    fn of_system(declared: &'static Declared) -> Arc<Self> {
        let attribute = |(number, field): (i32, &declared::Field)| Attribute {
            not_null: field.not_null,
            ..Attribute::new(number, &field.column.name, field.column.ty)
        };
        let kind = if declared.is_view { Kind::View(None) } else { Kind::Table(None) };
        let attributes = (1..).zip(&declared.fields).map(attribute).collect();
        Arc::new(Self::new(
            declared.oid,
            &Namespace::of_system(declared.home),
            declared.name,
            kind,
            attributes,
            Secured::System(Table(declared)),
        ))
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn schema(&self) -> &str {
        &self.namespace.name
    }

    pub fn qualified_name(&self) -> String {
        format!("{}.{}", quote_ident(self.schema()), quote_ident(&self.name))
    }

    pub fn is_table(&self) -> bool {
        matches!(self.kind, Kind::Table(_))
    }

    pub fn is_view(&self) -> bool {
        matches!(self.kind, Kind::View(_))
    }

    pub fn topic(&self) -> Option<&Arc<Topic>> {
        if let Kind::Table(topic) = &self.kind { topic.as_ref() } else { None }
    }

    pub fn columns(&self) -> impl Iterator<Item = &Attribute> {
        self.attributes.iter().filter(|attribute| !attribute.is_dropped)
    }

    pub fn column(&self, number: i32) -> Option<&Attribute> {
        self.columns().find(|column| column.number == number)
    }

    pub fn column_named(&self, name: &str) -> Result<&Attribute> {
        self.columns().find(|column| column.name == name).ok_or_else(|| {
            SqlState::UNDEFINED_COLUMN.error(format!("column \"{name}\" of relation \"{}\" does not exist", self.name))
        })
    }
}

static SYSTEM: LazyLock<Vec<Arc<Relation>>> = LazyLock::new(|| declared::ALL.iter().map(Relation::of_system).collect());

struct Relations {
    by_oid: BTreeMap<u32, Arc<Relation>>,
    by_name: HashMap<String, Vec<u32>>,
    /// The table of each constraint.
    constrained: HashMap<u32, u32>,
}

/// Each part is worked out when it is first needed.
pub struct Model {
    pub env: Arc<Env>,
    namespaces: OnceLock<Vec<Arc<Namespace>>>,
    relations: OnceLock<Relations>,
    routines: OnceLock<Vec<Routine>>,
}

impl Model {
    pub fn new(env: Arc<Env>) -> Self {
        Self { env, namespaces: OnceLock::new(), relations: OnceLock::new(), routines: OnceLock::new() }
    }

    pub fn namespaces(&self) -> &[Arc<Namespace>] {
        self.namespaces.get_or_init(|| objects::namespaces(&self.env.catalog))
    }

    pub fn namespace(&self, oid: u32) -> Option<&Arc<Namespace>> {
        self.namespaces().iter().find(|namespace| namespace.oid == oid)
    }

    pub fn namespace_named(&self, name: &str) -> Result<&Arc<Namespace>> {
        self.env.catalog.namespace(name).and_then(|it| self.namespace(it.oid)).ok_or_else(|| no_namespace(name))
    }

    pub fn routines(&self) -> &[Routine] {
        self.routines.get_or_init(|| routines::all(&self.env))
    }

    fn indexed(&self) -> &Relations {
        self.relations.get_or_init(|| {
            let own = objects::relations(self).into_iter().map(Arc::new);
            let by_oid = BTreeMap::from_iter(SYSTEM.iter().cloned().chain(own).map(|it| (it.oid, it)));
            let (mut by_name, mut constrained) = (HashMap::<_, Vec<_>>::new(), HashMap::new());
            for relation in by_oid.values() {
                by_name.entry(relation.name.clone()).or_default().push(relation.oid);
                constrained.extend(relation.constraints.iter().map(|constraint| (constraint.oid, relation.oid)));
            }
            Relations { by_oid, by_name, constrained }
        })
    }

    pub fn relations(&self) -> impl Iterator<Item = &Relation> {
        self.indexed().by_oid.values().map(Arc::as_ref)
    }

    pub fn relation(&self, oid: u32) -> Option<&Relation> {
        self.indexed().by_oid.get(&oid).map(Arc::as_ref)
    }

    /// Each with its table.
    pub fn indexes(&self) -> impl Iterator<Item = (&Relation, &Index, &Relation)> {
        self.relations().filter_map(|relation| match &relation.kind {
            Kind::Index(index) => Some((relation, index, self.relation(index.table)?)),
            _ => None,
        })
    }

    pub fn sequences(&self) -> impl Iterator<Item = (&Relation, &Sequence)> {
        self.relations()
            .filter_map(|it| if let Kind::Sequence(sequence) = &it.kind { Some((it, sequence)) } else { None })
    }

    /// The table and column that a sequence belongs to.
    pub fn owner(&self, sequence: &Sequence) -> Option<(&Relation, &Attribute)> {
        let (table, slot) = sequence.owner?;
        self.relation(table).and_then(|table| Some((table, table.column(number(slot))?)))
    }

    pub fn views(&self) -> impl Iterator<Item = (&Relation, &View)> {
        self.relations().filter_map(|it| if let Kind::View(Some(view)) = &it.kind { Some((it, view)) } else { None })
    }

    pub fn constraints(&self) -> impl Iterator<Item = (&Relation, &Constraint)> {
        self.relations().flat_map(|table| table.constraints.iter().map(move |constraint| (table, constraint)))
    }

    pub fn constraint(&self, oid: u32) -> Option<(&Relation, &Constraint)> {
        let table = self.relation(*self.indexed().constrained.get(&oid)?)?;
        Some((table, table.constraints.iter().find(|constraint| constraint.oid == oid)?))
    }

    fn find_in(&self, schema: &str, name: &str) -> Option<&Relation> {
        let namesakes = self.indexed().by_name.get(name)?.iter().filter_map(|oid| self.relation(*oid));
        namesakes.into_iter().find(|relation| relation.schema() == schema)
    }

    fn find_in_path(&self, name: &str) -> Option<&Relation> {
        self.env.catalog.path(true).find_map(|namespace| self.find_in(namespace.name, name))
    }

    pub fn relation_named(&self, name: &Name) -> Result<&Relation> {
        let found = match &name.schema {
            Some(schema) => self.find_in(&self.namespace_named(schema)?.name, &name.name),
            None => self.find_in_path(&name.name),
        };
        found.ok_or_else(|| SqlState::UNDEFINED_TABLE.error(format!("relation \"{name}\" does not exist")))
    }

    /// Whether its bare name finds it.
    pub fn is_visible(&self, relation: &Relation) -> bool {
        self.find_in_path(&relation.name).is_some_and(|found| found.oid == relation.oid)
    }

    pub fn shortest_name(&self, relation: &Relation) -> String {
        if self.is_visible(relation) { quote_ident(&relation.name).into() } else { relation.qualified_name() }
    }
}
