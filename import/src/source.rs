//! The bytes of the input, which can be read any number of times.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Path;

use flate2::read::MultiGzDecoder;
use indicatif::ProgressBar;

use crate::error::{Error, Result};
use crate::report;

const BUFFER_BYTES: usize = 64 << 10;

const UNREADABLE: [(&[u8], &str, &str); 6] = [
    (b"PK\x03\x04", "a zip archive or a workbook", "Unpack it, or save the sheet as CSV."),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook", "Save the sheet as CSV."),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd", "Pipe it in: zstd -dc FILE | millrace import - …"),
    (b"\xfd7zXZ", "compressed with xz", "Pipe it in: xz -dc FILE | millrace import - …"),
    (b"BZh91AY", "compressed with bzip2", "Pipe it in: bzip2 -dc FILE | millrace import - …"),
    (b"PGCOPY\n", "in COPY's binary format", "Load it with psql's \\copy."),
];

pub struct Source {
    file: File,
    pub is_gzipped: bool,
    pub is_parquet: bool,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        let file = if path == Path::new("-") { spool(io::stdin())? } else { File::open(path)? };
        let file = if file.metadata()?.is_file() { file } else { spool(file)? };
        let mut source = Self { file, is_gzipped: false, is_parquet: false };
        source.is_gzipped = source.head()?.starts_with(b"\x1f\x8b");
        let head = source.head()?;
        if let Some((_, what, hint)) = UNREADABLE.iter().find(|(magic, ..)| head.starts_with(magic)) {
            return Err(Error::new(format!("this is {what}")).with_hint(*hint));
        }
        // A header may begin with these letters too, but no control character follows them there.
        source.is_parquet = head.starts_with(b"PAR1") && head.iter().any(|byte| matches!(byte, 0 | 0x15));
        if source.is_parquet && source.is_gzipped {
            source.file = spool(source.bytes(&ProgressBar::hidden())?)?;
        }
        Ok(source)
    }

    /// The first bytes, after gzip.
    pub fn head(&self) -> Result<Vec<u8>> {
        let mut head = Vec::new();
        self.bytes(&ProgressBar::hidden())?.take(64).read_to_end(&mut head)?;
        Ok(head)
    }

    /// All handles share one position, so only the latest may be read.
    pub fn file(&self) -> Result<File> {
        let mut file = self.file.try_clone()?;
        file.rewind()?;
        Ok(file)
    }

    pub fn bytes(&self, progress: &ProgressBar) -> Result<Box<dyn BufRead>> {
        progress.set_length(self.file.metadata()?.len());
        let stored = progress.wrap_read(self.file()?);
        Ok(match self.is_gzipped {
            true => Box::new(BufReader::with_capacity(BUFFER_BYTES, Gunzip(MultiGzDecoder::new(stored)))),
            false => Box::new(BufReader::with_capacity(BUFFER_BYTES, stored)),
        })
    }
}

/// Says in its errors that gzip is at fault.
struct Gunzip<R>(MultiGzDecoder<R>);

impl<R: Read> Read for Gunzip<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let damaged = |error| io::Error::other(format!("the gzip data is damaged or cut short ({error})"));
        self.0.read(out).map_err(damaged)
    }
}

/// Copies to a file that has no name, so that nothing is left however the program ends.
fn spool(input: impl Read) -> Result<File> {
    let no_room = |error| Error::new(format!("cannot keep a copy: {error}")).with_hint("Set TMPDIR to another disk.");
    let (mut file, mut input) = (tempfile::tempfile().map_err(no_room)?, report::counter().wrap_read(input));
    io::copy(&mut input, &mut file).map_err(|error| match error.kind() {
        io::ErrorKind::StorageFull => no_room(error),
        _ => error.into(),
    })?;
    Ok(file)
}
