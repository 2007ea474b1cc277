//! Multipart uploads. S3 keeps the parts of one that is neither completed nor aborted, unlisted and for ever.
//!
//! An upload mostly fails because the store is down, and then so would its abort. So one that is dropped unfinished
//! waits here for the store to come back. Each also has a small file under `DATA/uploads` until it is finished, by
//! which the next start finds those that a crash cut off.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use millrace_types::Result as SqlResult;
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;
use object_store::{Error, MultipartUpload, PutPayload, PutResult, Result, UploadPart};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Bucket;
use crate::error::ToSql;

/// Later ones wait, as records, for the next start.
const MAX_ABANDONED: usize = 4096;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Begun {
    object: String,
    id: String,
    #[serde(skip)]
    record: Option<PathBuf>,
}

impl Begun {
    fn path(&self) -> Path {
        Path::parse(&self.object).unwrap_or_default()
    }

    /// A record that stays costs one needless abort.
    fn forget(&self) {
        self.record.iter().for_each(|record| drop(std::fs::remove_file(record)));
    }
}

pub struct Abandoned {
    directory: Option<PathBuf>,
    uploads: Mutex<Vec<Begun>>,
}

impl Abandoned {
    pub fn recover(directory: Option<PathBuf>) -> SqlResult<Self> {
        let mut uploads = Vec::new();
        if let Some(directory) = &directory {
            std::fs::create_dir_all(directory).sql()?;
            for entry in std::fs::read_dir(directory).sql()? {
                let record = entry.sql()?.path();
                match std::fs::read(&record).ok().and_then(|json| serde_json::from_slice(&json).ok()) {
                    Some(begun) => uploads.push(Begun { record: Some(record), ..begun }),
                    None => drop(std::fs::remove_file(record)),
                }
            }
        }
        Ok(Self { directory, uploads: Mutex::new(uploads) })
    }
}

impl Bucket {
    pub(super) async fn begin_upload(&self, location: &Path) -> Result<Upload> {
        let id = self.noted(self.0.s3.create_multipart(location).await)?;
        let record = self.0.abandoned.directory.as_ref().map(|it| it.join(format!("{:016x}", rand::random::<u64>())));
        let begun = Begun { object: location.to_string(), id, record };
        if let Some(record) = &begun.record
            && let Err(error) = std::fs::write(record, serde_json::to_vec(&begun).expect("plain data serializes"))
        {
            tracing::warn!(%error, retrying = true, "a crash now would leave an upload unfinished in the history store");
        }
        Ok(Upload { bucket: self.clone(), begun, parts: Arc::default(), next_part: 0, is_finished: false })
    }

    async fn abort(&self, begun: &Begun) -> Result<()> {
        self.may_change()?;
        match self.noted(self.0.s3.abort_multipart(&begun.path(), &begun.id).await) {
            Ok(()) | Err(Error::NotFound { .. }) => begun.forget(),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// One that cannot be aborted goes to the back, so that it does not keep the others waiting.
    pub async fn abort_abandoned(&self) -> SqlResult<()> {
        let waiting = self.0.abandoned.uploads.lock().clone();
        for begun in waiting {
            let aborted = self.abort(&begun).await;
            let mut uploads = self.0.abandoned.uploads.lock();
            uploads.retain(|other| *other != begun);
            aborted.inspect_err(|_| uploads.push(begun)).sql()?;
        }
        Ok(())
    }
}

#[derive(Debug)]
pub struct Upload {
    bucket: Bucket,
    begun: Begun,
    parts: Arc<Mutex<BTreeMap<usize, PartId>>>,
    next_part: usize,
    is_finished: bool,
}

#[async_trait]
impl MultipartUpload for Upload {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        let (bucket, begun, parts) = (self.bucket.clone(), self.begun.clone(), self.parts.clone());
        let number = self.next_part;
        self.next_part += 1;
        Box::pin(async move {
            let part = bucket.noted(bucket.0.s3.put_part(&begun.path(), &begun.id, number, data).await)?;
            parts.lock().insert(number, part);
            Ok(())
        })
    }

    async fn complete(&mut self) -> Result<PutResult> {
        let (Self { bucket, begun, .. }, parts) = (&*self, Vec::from_iter(self.parts.lock().values().cloned()));
        if parts.len() != self.next_part {
            return Err(super::carrying(bucket.failure("an upload lacks a part")));
        }
        let stored = bucket.noted(bucket.0.s3.complete_multipart(&begun.path(), &begun.id, parts).await)?;
        begun.forget();
        self.is_finished = true;
        Ok(stored)
    }

    /// It does not wait for a store that is down.
    async fn abort(&mut self) -> Result<()> {
        self.bucket.0.health.require_up(&self.bucket).map_err(super::carrying)?;
        self.bucket.abort(&self.begun).await?;
        self.is_finished = true;
        Ok(())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        let mut abandoned = self.bucket.0.abandoned.uploads.lock();
        if !self.is_finished && abandoned.len() < MAX_ABANDONED {
            abandoned.push(self.begun.clone());
        }
    }
}
