//! What clients were told, and whether a read agrees with it.

use std::collections::{BTreeMap, BTreeSet};

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// It has not asked to commit.
    Open,
    Unknown,
    /// From this time on, every read must see it.
    Stored(Micros),
    NotStored,
}

#[derive(Debug)]
pub struct Write {
    pub fate: Fate,
    pub is_acknowledged: bool,
    /// The numbers of the rows that it would commit.
    pub rows: BTreeSet<u32>,
    /// The mark that it would leave in the second topic's metadata.
    pub mark: Option<String>,
}

#[derive(Debug)]
struct Row {
    write: usize,
    client: u32,
    log: LogId,
    offset: Option<Offset>,
}

#[derive(Default)]
pub struct Model {
    pub writes: Vec<Write>,
    /// By number. A client's numbers grow.
    rows: Vec<Row>,
    /// For each log, the longest prefix that a read has called stable, and its rows.
    stable: BTreeMap<LogId, (Offset, Vec<(Offset, u32)>)>,
    pub clients: u32,
    /// The clients that have not ended.
    pub running: usize,
    pub reads: usize,
}

/// A log as one read saw it.
pub struct Seen {
    pub log: LogId,
    pub rows: Vec<(Offset, u32)>,
    pub stable_offset: Offset,
}

impl Model {
    pub fn begin(&mut self) -> usize {
        self.writes.push(Write { fate: Fate::Open, is_acknowledged: false, rows: BTreeSet::new(), mark: None });
        self.writes.len() - 1
    }

    pub fn add_row(&mut self, write: usize, client: u32, log: LogId) -> u32 {
        self.rows.push(Row { write, client, log, offset: None });
        let number = self.rows.len() as u32 - 1;
        self.writes[write].rows.insert(number);
        number
    }

    pub fn place(&mut self, number: u32, offset: Offset) {
        let row = &mut self.rows[number as usize];
        let known = *row.offset.get_or_insert(offset);
        assert_eq!(known, offset, "row {number} has two offsets: {row:?}");
    }

    pub fn end<T>(&mut self, write: usize, result: &Result<T>, now: Micros) {
        let write = &mut self.writes[write];
        write.is_acknowledged = result.is_ok();
        write.fate = match (result, write.fate) {
            (Ok(_) | Err(Error::OutcomeUnknown(_)), seen @ Fate::Stored(_)) => seen,
            (Ok(_), _) => Fate::Stored(now),
            (Err(Error::OutcomeUnknown(_)), _) => Fate::Unknown,
            (Err(error), Fate::Stored(_)) => panic!("a write that was read failed with \"{error}\": {write:?}"),
            (Err(_), _) => Fate::NotStored,
        };
    }

    pub fn acknowledged(&self) -> usize {
        self.writes.iter().filter(|write| write.is_acknowledged).count()
    }

    /// `marks` are those in the second topic's metadata, if the read took it in.
    pub fn check(&mut self, began: Micros, now: Micros, seen: Vec<Seen>, marks: Option<&serde_json::Value>) {
        self.reads += 1;
        let mut found = vec![false; self.rows.len()];
        for Seen { log, rows, stable_offset } in &seen {
            let mut last_of_client = BTreeMap::new();
            for &(offset, number) in rows {
                let (row, was_found) =
                    (&self.rows[number as usize], std::mem::replace(&mut found[number as usize], true));
                let write = &self.writes[row.write];
                assert!(!was_found && row.log == *log, "row {number} is duplicated: {row:?}");
                assert!(
                    last_of_client.insert(row.client, number) < Some(number),
                    "row {number} is out of order: {row:?}"
                );
                let is_committed = write.rows.contains(&number) && !matches!(write.fate, Fate::Open | Fate::NotStored);
                assert!(is_committed, "row {number} was never committed: {row:?} of {write:?}");
                self.place(number, offset);
            }
            let (known_end, known) = self.stable.entry(*log).or_default();
            let before = |rows: &[(Offset, u32)], end: Offset| rows[..rows.partition_point(|row| row.0 < end)].to_vec();
            let shared = *stable_offset.min(known_end);
            assert!(before(rows, shared) == before(known, shared), "rows before offset {shared} of {log} have changed");
            if stable_offset > known_end {
                (*known_end, *known) = (*stable_offset, before(rows, *stable_offset));
            }
        }
        for write in &mut self.writes {
            let is_read = |number: &&u32| seen.iter().any(|seen| seen.log == self.rows[**number as usize].log);
            let mark = write.mark.as_ref().zip(marks).map(|(mark, marks)| marks.get(mark).is_some());
            let parts = || write.rows.iter().filter(is_read).map(|number| found[*number as usize]).chain(mark);
            let (is_any_seen, is_any_missing) = (parts().any(|is_seen| is_seen), parts().any(|is_seen| !is_seen));
            let rows = || {
                Vec::from_iter(write.rows.iter().map(|number| (found[*number as usize], &self.rows[*number as usize])))
            };
            assert!(!(is_any_seen && is_any_missing), "half of a commit is visible: {write:?}, {:?}", rows());
            match write.fate {
                Fate::Stored(since) => {
                    assert!(since >= began || !is_any_missing, "a commit is lost: {write:?}, {:?}", rows())
                }
                Fate::Unknown if is_any_seen => write.fate = Fate::Stored(now),
                _ => assert!(!is_any_seen, "a change that was never committed is visible: {write:?}"),
            }
        }
    }
}
