//! An object store under a prefix of an S3 bucket: `object_store`'s own, with what a node needs around it.
//!
//! - Every request runs on the bucket's own threads and has a deadline ([`requests`]), and retries are few.
//! - Every error is `58030` and names the store, and is noted in its [`Health`].
//! - A multipart upload that does not complete is aborted, later if need be ([`uploads`]).

mod requests;
mod uploads;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::{self, BoxStream, StreamExt};
use millrace_types::SqlState;
use object_store::aws::AmazonS3;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::*;
use tokio::runtime::{Builder, Handle, Runtime};

use super::health::Health;
use super::location::BucketLocation;
use crate::error::ToSql;

const NAME: &str = "S3";
const THREADS: usize = 2;
const MAX_RETRIES: usize = 4;
const BACKOFF: BackoffConfig =
    BackoffConfig { init_backoff: Duration::from_millis(50), max_backoff: Duration::from_secs(1), base: 3.0 };
const MAX_CAUSE_CHARS: usize = 300;

#[derive(Clone)]
pub(super) struct Bucket(Arc<Shared>);

struct Shared {
    url: String,
    s3: PrefixStore<AmazonS3>,
    timeout: Duration,
    health: Arc<Health>,
    abandoned: uploads::Abandoned,
    threads: Handle,
    _runtime: Threads,
}

/// It may be dropped by a task, which must not wait.
struct Threads(Option<Runtime>);

impl Drop for Threads {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.url)
    }
}

impl fmt::Debug for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Of a refusal's XML only the code is kept, since the rest may quote the request with its session token.
fn cause_of(error: &Error) -> String {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    let cause = causes.last().map(ToString::to_string).unwrap_or_default();
    let code = cause.split_once("<Code>").and_then(|(_, rest)| rest.split('<').next()).unwrap_or_default();
    let words = cause.split(['<', '\n']).next().unwrap_or_default();
    words.chars().chain(code.chars()).take(MAX_CAUSE_CHARS).collect()
}

fn carrying(error: millrace_types::Error) -> Error {
    Error::Generic { store: NAME, source: Box::new(error) }
}

impl Bucket {
    pub fn open(location: &BucketLocation, health: Arc<Health>) -> millrace_types::Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(THREADS).thread_name("history").enable_all().build();
        let runtime = runtime.sql()?;
        let (threads, _runtime) = (runtime.handle().clone(), Threads(Some(runtime)));
        let (url, timeout) = (location.url.clone(), location.timeout);
        // A small request that times out is tried once more.
        let retry = RetryConfig { backoff: BACKOFF, max_retries: MAX_RETRIES, retry_timeout: timeout * 3 / 2 };
        let connector = requests::Connector { threads: threads.clone(), timeout };
        let s3 = location.client.clone().with_retry(retry).with_http_connector(connector).build();
        let s3 = s3.map_err(|error| SqlState::INVALID_PARAMETER_VALUE.error(format!("cannot use {url}: {error}")))?;
        let s3 = PrefixStore::new(s3, location.prefix.clone());
        let abandoned = uploads::Abandoned::recover(location.data_directory.as_ref().map(|data| data.join("uploads")))?;
        Ok(Self(Arc::new(Shared { url, s3, timeout, health, abandoned, threads, _runtime })))
    }

    pub fn threads(&self) -> &Handle {
        &self.0.threads
    }

    fn failure(&self, cause: impl fmt::Display) -> millrace_types::Error {
        SqlState::IO_ERROR.error(format!("the history store {self} failed: {cause}"))
    }

    /// Errors that are the store's answer about one object keep their kind.
    fn noted<T>(&self, result: Result<T>) -> Result<T> {
        let result = match result {
            Err(ref error @ Error::NotFound { ref path, .. }) => {
                let source = Box::new(self.failure(format!("{path} was not found ({})", cause_of(error))));
                Err(Error::NotFound { path: path.clone(), source })
            }
            Ok(_) | Err(Error::AlreadyExists { .. } | Error::Precondition { .. } | Error::NotModified { .. }) => result,
            Err(error) => {
                let error = self.failure(cause_of(&error));
                self.0.health.note_outage(error.clone());
                return Err(carrying(error));
            }
        };
        self.0.health.note_answer();
        result
    }

    fn may_change(&self) -> Result<()> {
        self.0.health.require_checked(self).map_err(carrying)
    }

    /// Runs requests that only find out whether the store is back, and so get one timeout in all.
    pub async fn briefly(&self, probe: impl Future<Output = millrace_types::Result<()>>) -> millrace_types::Result<()> {
        tokio::time::timeout(self.0.timeout, probe).await.unwrap_or_else(|_| {
            let error = self.failure(requests::Silence(self.0.timeout));
            self.0.health.note_outage(error.clone());
            Err(error)
        })
    }

    fn noting<T: 'static>(&self, results: BoxStream<'static, Result<T>>) -> BoxStream<'static, Result<T>> {
        let bucket = self.clone();
        results.map(move |result| bucket.noted(result)).boxed()
    }
}

#[async_trait]
impl ObjectStore for Bucket {
    async fn put_opts(&self, location: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.may_change()?;
        self.noted(self.0.s3.put_opts(location, payload, options).await)
    }

    async fn put_multipart_opts(&self, location: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        self.may_change()?;
        Ok(Box::new(self.begin_upload(location).await?))
    }

    /// The body has arrived whole by the time that this returns.
    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        self.noted(self.0.s3.get_opts(location, options).await)
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        match self.may_change() {
            Ok(()) => self.noting(self.0.s3.delete_stream(locations)),
            Err(error) => stream::iter([Err(error)]).boxed(),
        }
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.noting(self.0.s3.list(prefix))
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.noted(self.0.s3.list_with_delimiter(prefix).await)
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.may_change()?;
        self.noted(self.0.s3.copy_opts(from, to, options).await)
    }
}
