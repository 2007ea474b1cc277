//! An object store in a directory. `object_store`'s own never syncs, and a segment is dropped on the strength of
//! this copy. Going through the engine's disk also lets tests cut its power.

use std::fmt;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::object_store::path::Path;
use datafusion::object_store::*;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use millrace_engine::disk::{Disk, File, create_dir_durably, write_pieces};
use parking_lot::Mutex;

use super::health::Health;

const NAME: &str = "directory";

/// A write this large is part of a flood, and filling the page cache with it would cost more than making it.
const MIN_UNCACHED_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub(super) struct DiskStore {
    disk: Arc<dyn Disk>,
    root: PathBuf,
    health: Arc<Health>,
    /// Keeps this node from removing a directory as empty just as it makes a file in it.
    directories: Arc<Mutex<()>>,
}

impl fmt::Display for DiskStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.root.display().fmt(f)
    }
}

impl fmt::Debug for DiskStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

fn meta(location: Path, size: u64) -> ObjectMeta {
    ObjectMeta { location, size, last_modified: chrono::DateTime::UNIX_EPOCH, e_tag: None, version: None }
}

fn read_range(file: &dyn File, range: &std::ops::Range<u64>) -> std::io::Result<Bytes> {
    let mut data = vec![0; range.end.saturating_sub(range.start) as usize];
    file.read_at(&mut data, range.start).map(|()| data.into())
}

fn not_implemented(operation: &str) -> Error {
    Error::NotImplemented { operation: operation.into(), implementer: NAME.into() }
}

impl DiskStore {
    pub fn new(disk: Arc<dyn Disk>, root: PathBuf, health: Arc<Health>) -> Self {
        Self { disk, root, health, directories: Arc::default() }
    }

    /// Advises that these bytes of a file need not stay in the page cache.
    pub fn uncache(&self, name: &str, bytes: std::ops::Range<u64>) {
        if let Ok(file) = self.disk.open(&self.root.join(name)) {
            file.drop_from_cache(bytes);
        }
    }

    /// Runs disk work on the file at `location`, and names the file in its error.
    fn at<T>(&self, location: &Path, work: impl FnOnce(&Self, &std::path::Path) -> std::io::Result<T>) -> Result<T> {
        let path = self.root.join(location.as_ref());
        work(self, &path).map_err(|error| {
            let is_missing = error.kind() == ErrorKind::NotFound;
            let source = Box::new(millrace_engine::Error::io(&path, error));
            if is_missing {
                Error::NotFound { path: path.display().to_string(), source }
            } else {
                self.health.errors.add(1);
                Error::Generic { store: NAME, source }
            }
        })
    }

    /// The same, off the async threads.
    async fn with_file<T: Send + 'static>(
        &self,
        location: &Path,
        work: impl FnOnce(&Self, &std::path::Path) -> std::io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (store, location) = (self.clone(), location.clone());
        tokio::task::spawn_blocking(move || store.at(&location, work)).await?
    }

    fn remove(&self, path: &std::path::Path) -> std::io::Result<()> {
        self.disk.remove(path)?;
        let _directories = self.directories.lock();
        match path.parent().filter(|parent| *parent != self.root) {
            Some(parent) => self.disk.remove_if_empty(parent),
            None => Ok(()),
        }
    }

    /// The files of one directory. None is left out for an error, since a backup that is not seen is not spared.
    fn folder(&self, folder: &Path, path: &std::path::Path) -> std::io::Result<Vec<ObjectMeta>> {
        fn unless_gone<T>(result: std::io::Result<T>) -> std::io::Result<Option<T>> {
            result.map(Some).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(None) } else { Err(error) })
        }
        let mut files = Vec::new();
        for name in unless_gone(self.disk.list(path))?.unwrap_or_default() {
            if let Some(file) = unless_gone(self.disk.open(&path.join(&name)))? {
                files.push(meta(folder.clone().join(name), file.size()?));
            }
        }
        Ok(files)
    }

    /// The files one directory down, which is as deep as history goes.
    fn walk(&self) -> std::io::Result<Vec<ObjectMeta>> {
        let mut files = Vec::new();
        let directories = match self.disk.list(&self.root) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            listed => listed?,
        };
        for directory in directories {
            for name in self.disk.list(&self.root.join(&directory)).unwrap_or_default() {
                if let Ok(file) = self.disk.open(&self.root.join(&directory).join(&name)) {
                    files.push(meta(Path::from_iter([directory.as_str(), &name]), file.size()?));
                }
            }
        }
        Ok(files)
    }
}

#[async_trait]
impl ObjectStore for DiskStore {
    async fn put_opts(&self, location: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        if options.mode != PutMode::Overwrite {
            return Err(not_implemented("a conditional put"));
        }
        let mut upload = self.put_multipart(location).await?;
        let stored = match upload.put_part(payload).await {
            Ok(()) => upload.complete().await,
            Err(error) => Err(error),
        };
        if stored.is_err() {
            // A draft that stays is left for the sweep.
            drop(upload.abort().await);
        }
        stored
    }

    async fn put_multipart_opts(&self, location: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        let file = self.with_file(location, |store, path| {
            let (_directories, draft) = (store.directories.lock(), path.with_extension("draft"));
            create_dir_durably(&*store.disk, path.parent().unwrap_or(path))?;
            store.disk.remove(&draft).and_then(|()| store.disk.create(&draft))
        });
        Ok(Box::new(Upload { file: file.await?, store: self.clone(), location: location.clone(), bytes: 0 }))
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        let read = self.with_file(location, move |store, path| {
            let file = store.disk.open(path)?;
            let size = file.size()?;
            let range = match options.range {
                _ if options.head => 0..0,
                Some(GetRange::Bounded(range)) => range,
                Some(range) => range.as_range(size).map_err(std::io::Error::other)?,
                None => 0..size,
            };
            read_range(&*file, &range).map(|data| (data, range, size))
        });
        let (data, range, size) = read.await?;
        let payload = GetResultPayload::Stream(stream::iter([Ok(data)]).boxed());
        Ok(GetResult { payload, meta: meta(location.clone(), size), range, attributes: Attributes::new() })
    }

    /// Queries call this, on their own threads. A hop to another for each small read would leave cores idle.
    async fn get_ranges(&self, location: &Path, ranges: &[std::ops::Range<u64>]) -> Result<Vec<Bytes>> {
        self.at(location, |store, path| {
            let file = store.disk.open(path)?;
            ranges.iter().map(|range| read_range(&*file, range)).collect()
        })
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let store = self.clone();
        let delete = move |location: Path| {
            let store = store.clone();
            async move { store.with_file(&location, Self::remove).await.map(|()| location) }
        };
        locations.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (store, prefix) = (self.clone(), prefix.cloned().unwrap_or_default());
        let files = async move {
            let folder = prefix.clone();
            let list = move |store: &Self, path: &std::path::Path| match folder.as_ref() {
                "" => store.walk(),
                _ => store.folder(&folder, path),
            };
            Ok::<_, Error>(stream::iter(store.with_file(&prefix, list).await?.into_iter().map(Ok)))
        };
        stream::once(files).try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, _: Option<&Path>) -> Result<ListResult> {
        Err(not_implemented("listing with a delimiter"))
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        Err(not_implemented("copying"))
    }
}

/// Written as a draft, and renamed when it is whole.
struct Upload {
    store: DiskStore,
    location: Path,
    file: Arc<dyn File>,
    bytes: u64,
}

impl fmt::Debug for Upload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "upload of {}", self.location)
    }
}

#[async_trait]
impl MultipartUpload for Upload {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        let (store, location, file, byte) = (self.store.clone(), self.location.clone(), self.file.clone(), self.bytes);
        self.bytes += data.content_length() as u64;
        let write = move |store: &DiskStore, path: &std::path::Path| {
            let pieces = Vec::from_iter(data.iter().map(|piece| &piece[..]));
            match data.content_length() {
                ..MIN_UNCACHED_BYTES => write_pieces(&*file, &pieces, byte),
                _ => store.disk.write_uncached(&path.with_extension("draft"), &pieces, byte),
            }
        };
        Box::pin(async move { store.with_file(&location, write).await })
    }

    async fn complete(&mut self) -> Result<PutResult> {
        let file = self.file.clone();
        let finish = self.store.with_file(&self.location, move |store, path| {
            file.sync()?;
            store.disk.rename(&path.with_extension("draft"), path)?;
            store.disk.sync_dir(path.parent().unwrap_or(path))
        });
        finish.await.map(|()| PutResult { e_tag: None, version: None })
    }

    async fn abort(&mut self) -> Result<()> {
        self.store.with_file(&self.location, |store, path| store.remove(&path.with_extension("draft"))).await
    }
}

#[cfg(test)]
mod tests {
    use millrace_engine::disk::SimDisk;

    use super::*;

    #[tokio::test]
    async fn asking_for_a_files_size_reads_none_of_it() {
        let store = DiskStore::new(Arc::new(SimDisk::default()), "/history".into(), Arc::default());
        let (name, data) = (Path::from("1-0/file"), Vec::from_iter((0..5 << 20).map(|index: u32| index as u8)));
        store.put(&name, data.clone().into()).await.unwrap();
        let head = store.get_opts(&name, GetOptions { head: true, ..GetOptions::default() }).await.unwrap();
        assert_eq!((head.meta.size, head.bytes().await.unwrap().len()), (5 << 20, 0));
        assert!(store.get(&name).await.unwrap().bytes().await.unwrap() == data);
    }
}
