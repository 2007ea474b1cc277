//! Each key's newest row in a view of a keyed log, from the nearest replica whose index has it.

use bytes::Bytes;

use super::View;
use crate::log::Version;
use crate::rpc::{Request, Retries};
use crate::table::{Find, Page, Visibility, Wanted};
use crate::{Error, MILLISECOND, Micros, Result, SECOND};

/// Long enough for a replica to restart.
const PATIENCE: Micros = 15 * SECOND;
const KEYS_AT_ONCE: usize = 1024;

/// Gives rows a page at a time, in the order of the index or of the keys.
pub struct Newest {
    view: View,
    /// The last is next.
    wanted: Vec<Wanted>,
    rows_since: Micros,
}

impl View {
    /// Of these keys, or of all. Rows from before `rows_since` count as absent.
    pub fn newest(self, keys: Option<&[Bytes]>, rows_since: Micros) -> Newest {
        let wanted = match keys {
            _ if self.start_offset >= self.end_offset => Vec::new(),
            Some(keys) => keys.chunks(KEYS_AT_ONCE).rev().map(|keys| Wanted::Keys(keys.to_vec())).collect(),
            None => vec![Wanted::From(Bytes::new())],
        };
        Newest { view: self, wanted, rows_since }
    }

    /// It waits for an index that is being built, however long that takes.
    async fn find(&self, wanted: Wanted) -> Result<Page> {
        let (engine, log) = (&self.engine, self.id());
        let visibility = Visibility {
            offsets: self.start_offset..self.end_offset,
            stable_offset: self.stable_offset,
            hidden: self.hidden.clone(),
            aborted: self.state.aborted.clone(),
        };
        let (find, mut retries) = (Find { log, end: self.state.end(), visibility, wanted }, None);
        loop {
            let mut error = match engine.find_here(&find).await {
                Ok(page) => return Ok(page),
                Err(error) => error,
            };
            let metadata = engine.metadata();
            for node in engine.other_replicas(&metadata, log).ok_or(Error::TopicDropped)? {
                match Box::pin(engine.call_while_alive::<Page>(node, Request::Find(find.clone())))
                    .await
                    .map_err(Error::before_decision)
                {
                    Ok(page) => {
                        let bytes = page.versions.iter().map(|version| version.as_bytes().len() as u64).sum();
                        engine.count_read(&metadata, node, bytes);
                        return Ok(page);
                    }
                    Err(other) if matches!(error, Error::Unavailable(_)) => error = other,
                    Err(_) => {}
                }
            }
            match error {
                Error::Indexing if !engine.is_halted() => engine.runtime.sleep(5 * MILLISECOND).await,
                Error::Unavailable(_) => {
                    retries.get_or_insert(Retries::new(engine, PATIENCE)).pause(engine, error).await?
                }
                _ => return Err(error),
            }
        }
    }
}

impl Newest {
    /// A page may be empty.
    pub async fn next(&mut self) -> Result<Option<Vec<Version>>> {
        let Some(wanted) = self.wanted.pop() else { return Ok(None) };
        let Page { mut versions, rest } = self.view.find(wanted).await?;
        self.wanted.extend(rest);
        versions.retain(|version| version.is_live(self.rows_since));
        Ok(Some(versions))
    }
}
