//! Backing one topic up: the bytes of its segments that the store lacks, and its manifest.

use std::collections::BTreeMap;

use bytes::Bytes;
use millrace_engine::backup::Image;
use millrace_engine::checksum::crc32c;
use millrace_engine::read::View;
use millrace_engine::{Position, TopicId};
use millrace_types::{Result, SqlState};
use object_store::PutPayload;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::format::{self, Manifest, PACK_HEADER, Partition, Piece, Rows};
use super::shelf::{Listing, Shelf, is_loss};
use crate::error::ToSql;

const PIECE_BYTES: u64 = 1 << 20;
/// A pack is written once it is this large, and is in memory until then.
const PACK_BYTES: u64 = 8 << 20;

pub struct Copier<'a> {
    pub shelf: &'a Shelf,
    /// The parts that were in the store before this backup.
    pub stored: &'a Listing,
    /// Those that it has begun to write.
    pub written: Mutex<Vec<String>>,
    /// How many more bytes of segments it may copy.
    pub allowance: Mutex<u64>,
}

struct Pack {
    name: String,
    data: Vec<Bytes>,
    bytes: u64,
}

/// One topic's new files.
struct Output<'a> {
    copier: &'a Copier<'a>,
    topic: TopicId,
    pack: Option<Pack>,
    parts: Listing,
}

/// By their segment and their first byte in it.
type Pieces = BTreeMap<(Position, u64), Piece>;

fn stamp(views: &[View]) -> String {
    let mut digest = Sha256::new();
    for view in views {
        let (end, unseen) = (view.state.end(), Vec::from_iter(view.unseen().flat_map(|it| [it.start, it.end])));
        let numbers = [end.epoch.into(), end.position.0, unseen.len() as u64].into_iter().chain(unseen);
        numbers.for_each(|number| digest.update(number.to_be_bytes()));
    }
    digest.finalize()[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Copier<'_> {
    fn is_stored(&self, name: &str, rows: &Rows) -> bool {
        self.stored.get(name).is_some_and(|bytes| rows.parts.get(name) == Some(bytes))
    }

    async fn make_room(&self, bytes: u64) -> Result<()> {
        self.shelf.check_room(bytes).await?;
        let allowance = &mut *self.allowance.lock();
        let full = || SqlState::DISK_FULL.error("the disk is full: a backup would take the room that DROP needs");
        allowance.checked_sub(bytes).map(|left| *allowance = left).ok_or_else(full)
    }

    /// `views` are of all the topic's partitions, and `earlier` is from the last backup.
    pub async fn copy(&self, topic: TopicId, views: &[View], earlier: Option<&Rows>) -> Result<Option<Rows>> {
        if views.iter().all(|view| view.state.end_offset == 0) {
            return Ok(None);
        }
        let stamp = stamp(views);
        let is_current = |rows: &&Rows| rows.stamp == stamp && rows.parts.keys().all(|name| self.is_stored(name, rows));
        if let Some(rows) = earlier.filter(is_current) {
            return Ok(Some(rows.clone()));
        }
        let logs = Vec::from_iter(views.iter().filter(|it| it.state.end_offset > 0).map(|view| (view, view.image())));
        let mut kept = match earlier {
            Some(rows) => self.reusable(rows, &logs).await?,
            None => BTreeMap::new(),
        };
        let all_bytes: u64 = logs.iter().flat_map(|(_, image)| image.segments()).map(|segment| segment.bytes).sum();
        let kept_bytes = kept.values().flat_map(Pieces::values).map(Piece::bytes).sum();
        self.make_room(all_bytes.saturating_sub(kept_bytes)).await?;

        let (mut output, mut manifest) =
            (Output { copier: self, topic, pack: None, parts: Listing::new() }, Manifest::default());
        for (view, log) in logs {
            let number = view.id().partition;
            let pieces = output.log(view, &log, kept.remove(&number).unwrap_or_default()).await?;
            manifest.partitions.insert(number, Partition { log, pieces });
        }
        output.flush().await?;
        let name = format::new_part_name(topic, "json");
        output.write(name.clone(), format::seal(&manifest).into()).await?;
        let end_offsets = views.iter().map(|view| view.state.end_offset).collect();
        Ok(Some(Rows { manifest: name, stamp, end_offsets, parts: output.parts }))
    }

    /// The pieces of the last backup that serve again, by partition. A pack of which less than half is needed is
    /// given up, so the store holds at most twice what it must.
    async fn reusable(&self, rows: &Rows, logs: &[(&View, Image)]) -> Result<BTreeMap<u32, Pieces>> {
        let mut manifest = match self.shelf.read(&rows.manifest).await {
            Err(error) if is_loss(&error) => {
                tracing::warn!(%error, "a topic is backed up anew");
                Manifest::default()
            }
            manifest => manifest?,
        };
        let (mut kept, mut needed) = (BTreeMap::<u32, Pieces>::new(), Listing::new());
        for (view, image) in logs {
            let earlier = manifest.partitions.remove(&view.id().partition).filter(|it| image.continues(&it.log));
            for piece in earlier.into_iter().flat_map(|partition| partition.pieces) {
                let place = (piece.stretch.segment, piece.stretch.bytes.start);
                if image.segments().binary_search_by_key(&place.0, |segment| segment.base).is_ok() {
                    *needed.entry(piece.pack.clone()).or_default() += piece.bytes();
                    kept.entry(view.id().partition).or_default().insert(place, piece);
                }
            }
        }
        needed.retain(|pack, bytes| self.is_stored(pack, rows) && *bytes >= self.stored[pack] / 2);
        kept.values_mut().for_each(|pieces| pieces.retain(|_, piece| needed.contains_key(&piece.pack)));
        Ok(kept)
    }
}

impl Output<'_> {
    async fn log(&mut self, view: &View, image: &Image, mut kept: Pieces) -> Result<Vec<Piece>> {
        let mut pieces = Vec::new();
        for segment in image.segments() {
            let (mut position, mut byte) = (segment.base, 0);
            while byte < segment.bytes {
                let piece = match kept.remove(&(segment.base, byte)) {
                    Some(piece) => {
                        self.parts.insert(piece.pack.clone(), self.copier.stored[&piece.pack]);
                        piece
                    }
                    None => {
                        let next = kept.range((segment.base, byte)..(segment.base, segment.bytes)).next();
                        let lacking = next.map_or(segment.bytes, |((_, start), _)| *start) - byte;
                        let read = view.stretch(segment, (position, byte), lacking.min(PIECE_BYTES) as usize);
                        let (stretch, data) = read.await.sql()?;
                        let checksum = crc32c(&data);
                        let (pack, byte) = self.add(data.into()).await?;
                        Piece { stretch, pack, byte, checksum }
                    }
                };
                (position, byte) = (piece.stretch.positions.end, piece.stretch.bytes.end);
                pieces.push(piece);
            }
        }
        Ok(pieces)
    }

    /// Returns the pack that it goes in, and where.
    async fn add(&mut self, data: Bytes) -> Result<(String, u64)> {
        let pack = self.pack.get_or_insert_with(|| Pack {
            name: format::new_part_name(self.topic, "pack"),
            data: vec![Bytes::from_static(PACK_HEADER)],
            bytes: PACK_HEADER.len() as u64,
        });
        let place = (pack.name.clone(), pack.bytes);
        pack.bytes += data.len() as u64;
        pack.data.push(data);
        if pack.bytes >= PACK_BYTES {
            self.flush().await?;
        }
        Ok(place)
    }

    async fn flush(&mut self) -> Result<()> {
        let Some(Pack { name, data, .. }) = self.pack.take() else { return Ok(()) };
        self.write(name, data.into_iter().collect()).await
    }

    async fn write(&mut self, name: String, data: PutPayload) -> Result<()> {
        self.parts.insert(name.clone(), data.content_length() as u64);
        self.copier.written.lock().push(name.clone());
        self.copier.shelf.write(&name, data).await
    }
}
