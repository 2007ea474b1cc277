//! A data directory with one file replaced: a segment, an index, the journal, the checkpoint or the seal. It is
//! inspected, recovered, read and written to. Its checksums are put right first, so that what lies behind them is
//! parsed.
//!
//! Input: which file, whether to leave its checksums and its entries' lengths, whether to start a node, and the file.

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use crc32c::{crc32c, crc32c_append};
use memchr::memmem::find_iter;
use millrace_engine::SECOND;
use millrace_engine::disk::{Disk, SimDisk, read_whole};
use millrace_engine::inspect::inspect;
use millrace_engine::log::Compression;

use crate::input::Input;
use crate::workload;
use crate::world::{directory, join, simulate};

// As in docs/storage-format.md.
const ENTRY_MAGIC: &[u8] = b"Mr\x01";
const ENTRY_HEADER_BYTES: usize = 92;
const FRAME_MAGIC: &[u8] = b"MrJ\x01";

struct Original {
    /// Each file with the directory that it is in.
    files: Vec<(SimDisk, PathBuf)>,
    disk_id: u64,
}

/// The same directory as a clean stop, a kill and a power cut leave it.
static ORIGINAL: LazyLock<Original> = LazyLock::new(|| {
    simulate(0, 1, async |world| {
        world.start(&[1]).await;
        let (engine, disk) = (world.engine(1), world.disk(1));
        workload::create(&engine, 1).await.unwrap();
        // Enough for the segment to have an index.
        for (compression, row_bytes) in [(Compression::Lz4, 200), (Compression::None, 4000), (Compression::Zstd, 200)] {
            workload::produce(&engine, compression, row_bytes).await.unwrap();
        }
        workload::transact(&engine).await.unwrap();
        workload::tidy(&engine).await.unwrap();
        world.stop(1).await.unwrap();
        let stopped = disk.copy();

        world.start(&[1]).await;
        let engine = world.engine(1);
        for compression in [Compression::Lz4, Compression::Zstd] {
            workload::produce(&engine, compression, 200).await.unwrap();
        }
        workload::transact(&engine).await.unwrap();
        workload::tidy(&engine).await.unwrap();
        workload::transact(&engine).await.unwrap();
        let (killed, cut) = (disk.copy(), disk.copy());
        // With no journal to redo, recovery goes by the segments alone.
        for name in ["journal-0", "journal-1"] {
            cut.open(&directory().join(name)).unwrap().truncate(0).unwrap();
        }
        let disk_id = inspect(Arc::new(disk), directory()).unwrap().identity.disk_id;
        let files_of = |disk: SimDisk| disk.files().into_iter().map(move |(path, size)| (disk.clone(), path, size));
        let files = [stopped, killed, cut].into_iter().flat_map(files_of).filter(|(.., size)| *size > 0);
        Original { files: files.map(|(disk, path, _)| (disk, path)).collect(), disk_id }
    })
});

fn word(data: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_be_bytes(*data.get(at..)?.first_chunk()?) as usize)
}

fn put_word(data: &mut [u8], at: usize, word: u32) {
    data[at..at + 4].copy_from_slice(&word.to_be_bytes());
}

/// If `fits`, its body is made to reach to the end of `entry`.
fn repair_entry(entry: &mut [u8], fits: bool) -> Option<()> {
    let (header, rest) = entry.split_at_mut_checked(ENTRY_HEADER_BYTES)?;
    if fits {
        put_word(header, 8, rest.len() as u32);
    }
    put_word(header, 12, rest.get(..word(header, 8)?).map_or(0, crc32c));
    put_word(header, ENTRY_HEADER_BYTES - 4, crc32c(&header[..ENTRY_HEADER_BYTES - 4]));
    Some(())
}

fn repair_frame(frame: &mut [u8]) -> Option<()> {
    let seed = crc32c(&[&ORIGINAL.disk_id.to_be_bytes(), frame.get(12..20)?].concat());
    put_word(frame, 4, crc32c_append(seed, frame.get(8..word(frame, 8)?)?));
    Some(())
}

fn repair(data: &mut [u8], fits: bool) {
    let mut end = data.len();
    for start in Vec::from_iter(find_iter(data, ENTRY_MAGIC)).into_iter().rev() {
        repair_entry(&mut data[start..std::mem::replace(&mut end, start)], fits);
    }
    for start in Vec::from_iter(find_iter(data, FRAME_MAGIC)) {
        repair_frame(&mut data[start..]);
    }
    if data.starts_with(b"Mill") && data.len() >= 16 {
        put_word(data, 12, crc32c(&data[16..]));
    }
}

pub fn run(data: &[u8]) {
    let mut input = Input(data);
    let (original, path) = input.pick(&ORIGINAL.files);
    let [is_raw, keeps_lengths, starts_node] = [(); 3].map(|()| input.pick(&[false, true]));
    let (disk, mut contents) = (original.copy(), input.0.to_vec());
    if !is_raw {
        repair(&mut contents, !keeps_lengths && path.extension().is_some_and(|extension| extension == "log"));
    }
    disk.remove(&path).and_then(|()| disk.create(&path)?.write_at(&contents, 0)).unwrap();
    // A real disk would leave a hole where this one takes memory.
    disk.set_free_bytes(Some(4 << 20));
    drop(inspect(Arc::new(disk.clone()), directory()));
    // Inspection alone parses most of it, and is many times quicker.
    if !starts_node {
        return;
    }
    simulate(0, 1, async |world| {
        world.replace_disk(1, disk);
        let Ok(node) = world.open(1) else { return };
        let work = async {
            join(&node.engine).await?;
            drop(workload::read(&node.engine).await);
            workload::produce(&node.engine, Compression::None, 1).await?;
            workload::tidy(&node.engine).await?;
            node.engine.close().await
        };
        node.engine.runtime.within(3 * SECOND, work).await;
    });
}

pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |(index, (disk, path)): (u8, &(SimDisk, PathBuf))| {
        let mut contents = read_whole(disk, path).unwrap();
        // The journal grows ahead of its frames.
        while contents.ends_with(&[0; 64]) {
            contents.pop();
        }
        [0, 1].map(|starts_node| [&[index, 0, 0, starts_node], &contents[..]].concat())
    };
    (0..).zip(&ORIGINAL.files).flat_map(seed).collect()
}
