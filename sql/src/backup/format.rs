//! The files of a backup. `docs/backup.md` describes them for other programs.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use millrace_engine::backup::{Image, Stretch};
use millrace_engine::checksum::crc32c;
use millrace_engine::controller::{Counter, Topic};
use millrace_engine::{Epoch, Micros, Offset, TopicId};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub const ROOTS: &str = "millrace-backup";
pub const PARTS: &str = "millrace-backup-parts";

const VERSION: u32 = 1;
/// A magic number and the version.
pub const PACK_HEADER: &[u8; 12] = b"MillPack\0\0\0\x01";

/// Later backups sort later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RootName {
    /// Of the transaction log's leader, who took it.
    pub epoch: Epoch,
    /// Its time, unless the clock has gone back. A write that failed may still arrive, so none is tried twice.
    pub number: u64,
    pub cluster: u64,
}

impl RootName {
    /// The reverse of `Display`.
    pub fn parse(name: &str) -> Option<Self> {
        let stem = name.strip_prefix(ROOTS)?.strip_prefix('/')?.strip_suffix(".json")?;
        let [epoch, number, cluster] = stem.split('-').collect::<Vec<_>>()[..] else { return None };
        let cluster = u64::from_str_radix(cluster, 16).ok()?;
        Some(Self { epoch: epoch.parse().ok()?, number: number.parse().ok()?, cluster })
            .filter(|it| it.to_string() == name)
    }
}

impl fmt::Display for RootName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{ROOTS}/{:010}-{:020}-{:016x}.json", self.epoch, self.number, self.cluster)
    }
}

pub fn new_part_name(topic: TopicId, extension: &str) -> String {
    format!("{PARTS}/{topic}-{:016x}.{extension}", rand::random::<u64>())
}

#[derive(Serialize, Deserialize)]
pub struct Root {
    /// Every commit that had returned by then is in it.
    pub taken_at: Micros,
    pub last_topic_id: TopicId,
    pub oids: Option<Counter>,
    pub catalog: Vec<Entry>,
}

impl Root {
    pub fn parts(&self) -> impl Iterator<Item = &String> {
        self.catalog.iter().flat_map(|entry| &entry.rows).flat_map(|rows| rows.parts.keys())
    }
}

/// A topic, table, group, view, sequence, schema or role.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub definition: Arc<Topic>,
    pub counter: Option<Counter>,
    /// None if it has never had a row.
    pub rows: Option<Rows>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Rows {
    pub manifest: String,
    /// A digest of where its logs ended, by which the next backup knows them unchanged without the manifest.
    pub stamp: String,
    /// By partition. If the manifest is lost, offsets can still go on from these.
    pub end_offsets: Vec<Offset>,
    /// The sizes of the manifest and its packs.
    pub parts: BTreeMap<String, u64>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Manifest {
    /// Those that have had a row.
    pub partitions: BTreeMap<u32, Partition>,
}

#[derive(Serialize, Deserialize)]
pub struct Partition {
    pub log: Image,
    /// All the bytes of its segments, in order.
    pub pieces: Vec<Piece>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Piece {
    pub stretch: Stretch,
    pub pack: String,
    /// In the pack.
    pub byte: u64,
    pub checksum: u32,
}

impl Piece {
    pub fn bytes(&self) -> u64 {
        self.stretch.bytes.end.saturating_sub(self.stretch.bytes.start)
    }

    pub fn in_pack(&self) -> Range<u64> {
        self.byte..self.byte.saturating_add(self.bytes())
    }
}

impl Manifest {
    pub fn parquet_files(&self) -> impl Iterator<Item = &String> {
        self.partitions.values().flat_map(|partition| partition.log.history()).map(|file| &file.name)
    }
}

#[derive(Deserialize)]
struct Head {
    millrace_backup: u32,
    crc32c: u32,
    /// The line ends with its name.
    #[serde(rename = "body")]
    _body: (),
}

/// JSON of three lines. The first has the version, and the checksum of the second.
pub fn seal(body: &impl Serialize) -> Vec<u8> {
    let body = serde_json::to_vec(body).expect("plain data serializes");
    let head = format!("{{\"millrace_backup\":{VERSION},\"crc32c\":{},\"body\":\n", crc32c(&body));
    [head.as_bytes(), &body, b"\n}\n"].concat()
}

#[derive(Debug, PartialEq)]
pub enum Fault {
    Damaged(String),
    Version(u32),
}

pub fn unseal<T: DeserializeOwned>(data: &[u8]) -> Result<T, Fault> {
    let damaged = |cause: &str| Fault::Damaged(cause.into());
    let (head, rest) = data.split_at(data.iter().position(|byte| *byte == b'\n').unwrap_or(data.len()));
    let head: Head =
        serde_json::from_slice(&[head, b"null}"].concat()).map_err(|_| damaged("its first line is wrong"))?;
    if head.millrace_backup != VERSION {
        return Err(Fault::Version(head.millrace_backup));
    }
    let body = rest.strip_prefix(b"\n").and_then(|rest| rest.strip_suffix(b"\n}\n"));
    let body = body.filter(|body| crc32c(body) == head.crc32c).ok_or_else(|| damaged("it fails its checksum"))?;
    serde_json::from_slice(body).map_err(|cause| damaged(&cause.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_json_and_no_flipped_bit_or_cut_goes_unnoticed() {
        let sealed = seal(&["a\nb"]);
        let checksum = crc32c(br#"["a\nb"]"#);
        assert_eq!(
            sealed,
            format!("{{\"millrace_backup\":1,\"crc32c\":{checksum},\"body\":\n[\"a\\nb\"]\n}}\n").as_bytes()
        );
        assert_eq!(serde_json::from_slice::<serde_json::Value>(&sealed).unwrap()["body"][0], "a\nb");
        assert_eq!(unseal(&sealed), Ok(vec!["a\nb".to_owned()]));
        for at in 0..sealed.len() {
            let mut flipped = sealed.clone();
            flipped[at] ^= 2;
            assert!(unseal::<Vec<String>>(&flipped).is_err() && unseal::<Vec<String>>(&sealed[..at]).is_err(), "{at}");
        }
    }
}
