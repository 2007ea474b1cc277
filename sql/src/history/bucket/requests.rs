//! HTTP requests to a bucket, each with a deadline, on the bucket's own threads.
//!
//! A connection is driven by the runtime that opened it, and is then shared through a pool. If that were the caller's,
//! a read could wait on a conversion's or a large query's low priority, or lose its connection when a conversion ends.

use std::time::Duration;

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::client::*;
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

/// A body gets the timeout again for each so many bytes.
const BYTES_PER_TIMEOUT: f64 = (4 << 20) as f64;
/// So that a length which makes no sense gives no endless wait.
const MAX_TIMEOUTS: f64 = 1024.0;

#[derive(Debug)]
pub struct Connector {
    pub threads: Handle,
    pub timeout: Duration,
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(Service { client, threads: self.threads.clone(), timeout: self.timeout }))
    }
}

#[derive(Debug)]
pub struct Silence(pub Duration);

impl std::fmt::Display for Silence {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "no answer within {:.1} s (history_timeout)", self.0.as_secs_f64())
    }
}

impl std::error::Error for Silence {}

#[derive(Debug)]
struct Service {
    client: HttpClient,
    threads: Handle,
    timeout: Duration,
}

async fn in_time<T>(
    timeout: Duration,
    bytes: usize,
    transfer: impl Future<Output = Result<T, HttpError>>,
) -> Result<T, HttpError> {
    let allowed = timeout.mul_f64(MAX_TIMEOUTS.min(1.0 + bytes as f64 / BYTES_PER_TIMEOUT));
    let late = |_| Err(HttpError::new(HttpErrorKind::Timeout, Silence(allowed)));
    tokio::time::timeout(allowed, transfer).await.unwrap_or_else(late)
}

#[async_trait]
impl HttpService for Service {
    /// It takes the whole body, so that one which is cut short is retried as any failure is.
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (client, timeout) = (self.client.clone(), self.timeout);
        let exchange = async move {
            let answer = in_time(timeout, request.body().content_length(), client.execute(request)).await?;
            let (head, body) = answer.into_parts();
            let length = head.headers.get(http::header::CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
            let body = in_time(timeout, length.unwrap_or(BYTES_PER_TIMEOUT as usize), body.bytes()).await;
            let cut_short = |error: HttpError| HttpError::new(HttpErrorKind::Interrupted, error);
            Ok(HttpResponse::from_parts(head, body.map_err(cut_short)?.into()))
        };
        let answer = AbortOnDropHandle::new(self.threads.spawn(exchange)).await;
        answer.unwrap_or_else(|error| Err(HttpError::new(HttpErrorKind::Unknown, error)))
    }
}
