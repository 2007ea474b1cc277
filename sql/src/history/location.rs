//! Where a history store is, and how to reach it. Nothing here does I/O.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use millrace_engine::disk::Disk;
use millrace_types::{Result, SqlState};
use object_store::ClientOptions;
use object_store::aws::AmazonS3Builder;
use object_store::path::Path;

use crate::error::ToSql;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
const DEFAULT_CACHE_BYTES: u64 = 1 << 30;

/// Each names a source of credentials. `object_store` would fall back on a cloud's metadata address, and off that
/// cloud a forgotten variable would then look like a store that hangs.
const CREDENTIALS: [&[&str]; 5] = [
    &["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"],
    &["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"],
    &["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"],
    &["AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"],
    &["AWS_METADATA_ENDPOINT"],
];
/// The first that is set holds.
const ENDPOINTS: [&str; 3] = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"];

/// The value of `--history`.
#[derive(Clone, Debug, PartialEq)]
pub enum StoreUrl {
    Directory(PathBuf),
    Bucket { name: String, prefix: Path },
}

#[derive(Clone)]
pub enum HistoryLocation {
    /// The path is absolute.
    Directory {
        disk: Arc<dyn Disk>,
        directory: PathBuf,
    },
    Bucket(Box<BucketLocation>),
}

#[derive(Clone)]
pub struct BucketLocation {
    pub(super) url: String,
    pub(super) prefix: Path,
    pub(super) client: AmazonS3Builder,
    /// For a small request.
    pub timeout: Duration,
    /// A node's, on the real disk. Without one there is no cache, and no record of unfinished uploads.
    pub data_directory: Option<PathBuf>,
    pub cache_bytes: u64,
}

fn is_made_of(text: &str, marks: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
}

impl FromStr for StoreUrl {
    type Err = &'static str;

    fn from_str(url: &str) -> Result<Self, Self::Err> {
        match url.split_once("://") {
            Some(("file", path)) if !path.is_empty() => Ok(Self::Directory(path.into())),
            Some(("s3", place)) => {
                let (name, prefix) = place.split_once('/').unwrap_or((place, ""));
                if !name.starts_with(|c: char| c.is_ascii_alphanumeric()) || !is_made_of(name, ".-_") {
                    return Err("expected s3://BUCKET/PREFIX, and a bucket's name has only letters, digits and .-_");
                }
                // Programs disagree on how other characters are written in an S3 URL.
                let prefix = Path::parse(prefix).ok().filter(|_| is_made_of(prefix, ".-_=/") && !place.contains("//"));
                let prefix = prefix.ok_or("a prefix is names of letters, digits and .-_= with one / between them")?;
                Ok(Self::Bucket { name: name.into(), prefix })
            }
            _ => Err("expected file://PATH or s3://BUCKET/PREFIX"),
        }
    }
}

impl StoreUrl {
    /// A bucket is reached as this process's `AWS_*` variables say.
    pub fn locate(self, disk: Arc<dyn Disk>) -> Result<HistoryLocation> {
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        self.locate_with(disk, std::env::vars_os().map(|(name, value)| (text(name), text(value))).collect())
    }

    pub fn locate_with(self, disk: Arc<dyn Disk>, variables: BTreeMap<String, String>) -> Result<HistoryLocation> {
        Ok(match self {
            Self::Directory(path) => HistoryLocation::Directory { disk, directory: std::path::absolute(path).sql()? },
            Self::Bucket { name, prefix } => HistoryLocation::Bucket(Box::new(BucketLocation {
                url: format!("s3://{name}/{prefix}").trim_end_matches('/').into(),
                prefix,
                client: client(variables)?.with_bucket_name(name),
                timeout: DEFAULT_TIMEOUT,
                data_directory: None,
                cache_bytes: DEFAULT_CACHE_BYTES,
            })),
        })
    }
}

/// `object_store` panics at a value that cannot stand in a URL or a header, so those are refused here.
fn client(mut variables: BTreeMap<String, String>) -> Result<AmazonS3Builder> {
    let refuse = |why: String| Err(SqlState::INVALID_PARAMETER_VALUE.error(why));
    variables.retain(|name, value| name.starts_with("AWS_") && !value.is_empty());
    if !CREDENTIALS.iter().any(|names| names.iter().all(|name| variables.contains_key(*name))) {
        return refuse(
            "an s3:// store needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the variables of a role".into(),
        );
    }
    // Each request has a deadline of its own, by its size.
    let options = ClientOptions::new().with_timeout_disabled().with_connect_timeout_disabled();
    let mut client = AmazonS3Builder::new().with_client_options(options);
    for (name, value) in &variables {
        let Ok(key) = name.to_ascii_lowercase().parse() else { continue };
        let is_endpoint = || {
            let has_form = |url: url::Url| ["http", "https"].contains(&url.scheme()) && url.query().is_none();
            value.parse().is_ok_and(has_form) && value.parse::<http::Uri>().is_ok_and(|uri| uri.scheme().is_some())
        };
        if name.contains("ENDPOINT") && !is_endpoint() {
            return refuse(format!("{name} is not a URL such as https://s3.example.com"));
        } else if value.contains(char::is_control) || name.ends_with("REGION") && !is_made_of(value, "-_") {
            return refuse(format!("{name} has a character that it cannot have"));
        }
        client = client.with_config(key, value);
    }
    Ok(match ENDPOINTS.iter().find_map(|name| variables.get(*name)) {
        Some(endpoint) if endpoint[..5].eq_ignore_ascii_case("http:") => client.with_allow_http(true),
        _ => client,
    })
}
