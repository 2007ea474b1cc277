//! A topic's columns, key and checks. This is stored, as JSON, in the engine's metadata.
//!
//! As in Postgres, a column keeps its *slot* for ever. A new column takes the next slot, and rows that end before it
//! read as its `missing` value. A dropped column's slot holds NULL in later rows. So any row can be read with any
//! later schema, and changing columns rewrites nothing.

use millrace_types::tuple::{Field, put_field};
use millrace_types::{Column, Origin, Scalar, Type};
use serde::{Deserialize, Serialize};

use super::{Acl, Generated, Group, Index, Mirror, Oid, OnCommit, PUBLIC_OID, Role, SUPERUSER, Sequence, Space, View};

/// OIDs that come together. A relation has its own, then its array type's, its row type's and its view rule's.
pub const RELATION_OIDS: u32 = 4;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Schema {
    /// Here and elsewhere, 0 is one that has yet to be given.
    pub oid: Oid,
    pub namespace: Oid,
    pub owner: Oid,
    /// None until a grant is made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub acl: Option<Acl>,
    /// Counts changes to the slots. Each batch records the one that it was written with.
    pub version: u32,
    pub slots: Vec<ColumnDef>,
    pub key: Vec<usize>,
    /// The name of the constraint that makes the key unique, and so the topic a table.
    pub unique: Option<String>,
    /// Of that constraint's index. The constraint's own is the next.
    pub key_oid: Oid,
    /// The constraint is a PRIMARY KEY, not a UNIQUE.
    pub is_primary: bool,
    pub checks: Vec<Check>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub indexes: Vec<Index>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
    /// On the key's index.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_comment: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_commit: Option<OnCommit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mirror: Option<Mirror>,
    /// It is this group's table.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<Group>,
    /// With any of these four it has no partitions. A view's slots are its columns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub view: Option<View>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sequence: Option<Sequence>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub space: Option<Space>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<Box<Role>>,
}

impl Default for Schema {
    fn default() -> Self {
        Self {
            oid: 0,
            namespace: PUBLIC_OID,
            owner: SUPERUSER,
            acl: None,
            version: 0,
            slots: Vec::new(),
            key: Vec::new(),
            unique: None,
            key_oid: 0,
            is_primary: true,
            checks: Vec::new(),
            indexes: Vec::new(),
            comment: None,
            key_comment: None,
            on_commit: None,
            mirror: None,
            group: None,
            view: None,
            sequence: None,
            space: None,
            role: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ColumnDef {
    pub name: String,
    pub ty: Type,
    pub not_null: bool,
    /// SQL text.
    pub default: Option<String>,
    /// The default when the column was added, in binary.
    pub missing: Option<Vec<u8>>,
    pub is_dropped: bool,
    /// Its default is this sequence's next value, and has no text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sequence: Option<Oid>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<Generated>,
    #[serde(default)]
    pub default_oid: Oid,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
}

impl ColumnDef {
    pub fn new(name: impl Into<String>, ty: impl Into<Type>) -> Self {
        Self {
            name: name.into(),
            ty: ty.into(),
            not_null: false,
            default: None,
            missing: None,
            is_dropped: false,
            sequence: None,
            identity: None,
            default_oid: 0,
            comment: None,
        }
    }

    /// It is a new object, with a new OID.
    pub fn set_default(&mut self, sql: Option<String>, sequence: Option<Oid>) {
        (self.default, self.sequence, self.default_oid) = (sql, sequence, 0);
    }

    /// As in Postgres, an identity is no default.
    pub fn has_default(&self) -> bool {
        self.default.is_some() || self.sequence.is_some() && self.identity.is_none()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    #[serde(default)]
    pub oid: Oid,
    pub name: String,
    pub sql: String,
    /// What the names in `sql` stand for, so that a rename leaves the text as it is: the topic, and each slot.
    pub relation: String,
    pub columns: Vec<(String, usize)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ColumnRef {
    Slot(usize),
    Partition,
    Offset,
    Timestamp,
    Headers,
    Deleted,
}

const SYSTEM: [(ColumnRef, &str, Scalar); 5] = [
    (ColumnRef::Partition, "_partition", Scalar::Int4),
    (ColumnRef::Offset, "_offset", Scalar::Int8),
    (ColumnRef::Timestamp, "_timestamp", Scalar::Timestamptz(None)),
    (ColumnRef::Headers, "_headers", Scalar::Jsonb),
    (ColumnRef::Deleted, "_deleted", Scalar::Bool),
];

impl ColumnRef {
    pub fn slot(self) -> Option<usize> {
        if let Self::Slot(slot) = self { Some(slot) } else { None }
    }

    pub fn system(name: &str) -> Option<Self> {
        SYSTEM.iter().find(|(_, known, _)| *known == name).map(|(column, ..)| *column)
    }
}

/// In a table, -0 is the same key as 0, and every NaN as any other.
fn canonical(float: &[u8]) -> &[u8] {
    const NANS: ([u8; 4], [u8; 8]) = (f32::NAN.to_be_bytes(), f64::NAN.to_be_bytes());
    let (narrow, wide) = (float.try_into().map(f32::from_be_bytes), float.try_into().map(f64::from_be_bytes));
    match (narrow, wide) {
        (Ok(0.0), _) | (_, Ok(0.0)) => &[0; 8][..float.len()],
        (Ok(value), _) if value.is_nan() => &NANS.0,
        (_, Ok(value)) if value.is_nan() => &NANS.1,
        _ => float,
    }
}

impl Schema {
    /// For one of Millrace's own tables, whose key is its first columns.
    pub fn internal(columns: &[(&str, Scalar)], key_columns: usize) -> Self {
        let column = |(name, scalar): &(&str, Scalar)| ColumnDef::new(*name, *scalar);
        let (slots, key) = (columns.iter().map(column).collect(), (0..key_columns).collect());
        Self { slots, key, unique: Some("key".into()), ..Self::default() }
    }

    /// The OIDs that have yet to be given, each with how many it takes.
    pub fn missing_oids(&mut self) -> impl Iterator<Item = (&mut Oid, u32)> {
        let key = self.unique.is_some().then_some((&mut self.key_oid, 2));
        let defaults =
            self.slots.iter_mut().filter(|column| column.has_default()).map(|column| &mut column.default_oid);
        let parts = defaults
            .chain(self.checks.iter_mut().map(|check| &mut check.oid))
            .chain(self.indexes.iter_mut().map(|index| &mut index.oid));
        let all = [(&mut self.oid, RELATION_OIDS)].into_iter().chain(key).chain(parts.map(|oid| (oid, 1)));
        all.filter(|(oid, _)| **oid == 0)
    }

    /// Gives those, in order, from `next` on.
    pub fn give_oids(&mut self, mut next: Oid) {
        for (oid, count) in self.missing_oids() {
            (*oid, next) = (next, next.wrapping_add(count));
        }
    }

    /// They share their namespace with the relations.
    pub fn index_names(&self) -> impl Iterator<Item = &String> {
        self.unique.iter().chain(self.indexes.iter().map(|index| &index.name))
    }

    /// The relations that it reads or takes values from, and the table that owns it.
    pub fn needs(&self) -> impl Iterator<Item = Oid> {
        let read = self.view.iter().flat_map(|view| &view.names.bindings).filter_map(|binding| binding.relation);
        let owner = self.sequence.iter().filter_map(|sequence| Some(sequence.owner?.0));
        read.chain(owner).chain(self.slots.iter().filter_map(|column| column.sequence))
    }

    /// What `*` stands for.
    pub fn user_columns(&self) -> Vec<ColumnRef> {
        self.slots
            .iter()
            .enumerate()
            .filter(|(_, column)| !column.is_dropped)
            .map(|(slot, _)| ColumnRef::Slot(slot))
            .collect()
    }

    /// The user's columns, then the system's.
    pub fn all_columns(&self) -> Vec<ColumnRef> {
        self.user_columns().into_iter().chain(SYSTEM.map(|(column, ..)| column)).collect()
    }

    /// One column's key is its binary value, and several columns' is their values, each behind its length. A NULL in
    /// any of them means no key. `value` gives the key's columns by their place in it.
    #[inline]
    pub fn key_from<'a>(&self, value: impl Fn(usize) -> Field<'a>, buffer: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        let part = |place: usize| match (value(place)?, self.slots[self.key[place]].ty) {
            (float, Type { scalar: Scalar::Float4 | Scalar::Float8, is_array: false }) if self.unique.is_some() => {
                Some(canonical(float))
            }
            (other, _) => Some(other),
        };
        match self.key.len() {
            0 => None,
            1 => part(0),
            count => {
                buffer.clear();
                (0..count).try_for_each(|place| part(place).map(|value| put_field(buffer, Some(value))))?;
                Some(buffer)
            }
        }
    }

    pub fn key_names(&self) -> Vec<&str> {
        self.key.iter().map(|slot| self.slots[*slot].name.as_str()).collect()
    }

    pub fn find(&self, name: &str) -> Option<ColumnRef> {
        let slot = self.slots.iter().position(|column| !column.is_dropped && column.name == name);
        slot.map(ColumnRef::Slot).or_else(|| ColumnRef::system(name))
    }

    pub fn origin(&self, slot: usize) -> Origin {
        (self.oid, slot as i16 + 1)
    }

    pub fn describe(&self, column: ColumnRef) -> Column {
        match column {
            ColumnRef::Slot(slot) => {
                Column { origin: Some(self.origin(slot)), ..Column::new(&self.slots[slot].name, self.slots[slot].ty) }
            }
            _ => {
                let (_, name, scalar) =
                    SYSTEM.into_iter().find(|(system, ..)| *system == column).expect("each is listed");
                Column::new(name, scalar)
            }
        }
    }
}
