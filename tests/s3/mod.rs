//! History in a real S3 server, which `tests/s3/run` starts. Each test has a prefix of its own in one bucket, and its
//! nodes reach the server through a [`Relay`] that can fail. Every node is given static credentials and the endpoint.

mod outages;
mod reads;
mod relay;
mod restore;

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::Arc;

use futures::TryStreamExt;
use object_store::aws::{AmazonS3Builder, AwsAuthorizer, AwsCredential};
use object_store::client::{HttpConnector, HttpRequest, HttpRequestBody, ReqwestConnector};
use object_store::prefix::PrefixStore;
use object_store::{ClientOptions, ObjectStore, ObjectStoreExt};
use relay::Relay;
use tokio::sync::OnceCell;
use tokio_postgres::Client;
use tokio_postgres::binary_copy::BinaryCopyInWriter;
use tokio_postgres::types::Type;

use crate::node::{Node, query};

const BUCKET: &str = "history";
const REGION: &str = "us-east-1";

fn setting(name: &str) -> String {
    std::env::var(format!("S3_TEST_{name}")).expect("tests/s3/run starts the server that this test needs")
}

/// A signed request about the bucket, straight to the server. Returns the status and the body.
async fn request(method: &str, query: &str) -> (u16, String) {
    let mut request = HttpRequest::new(HttpRequestBody::empty());
    *request.method_mut() = method.parse().unwrap();
    *request.uri_mut() = format!("http://{}/{BUCKET}{query}", setting("ADDRESS")).parse().unwrap();
    let credential = AwsCredential { key_id: setting("KEY"), secret_key: setting("SECRET"), token: None };
    AwsAuthorizer::new(&credential, "s3", REGION).authorize(&mut request, None);
    let client = ReqwestConnector::default().connect(&ClientOptions::new().with_allow_http(true)).unwrap();
    let answer = client.execute(request).await.unwrap();
    (answer.status().as_u16(), String::from_utf8(answer.into_body().bytes().await.unwrap().into()).unwrap())
}

pub struct Store {
    prefix: String,
    pub relay: Relay,
    /// What is under the prefix, whatever the relay does.
    pub objects: Arc<dyn ObjectStore>,
}

impl Store {
    pub async fn new() -> Self {
        static BUCKET_MADE: OnceCell<()> = OnceCell::const_new();
        let bucket = AmazonS3Builder::new()
            .with_bucket_name(BUCKET)
            .with_region(REGION)
            .with_endpoint(format!("http://{}", setting("ADDRESS")))
            .with_allow_http(true)
            .with_access_key_id(setting("KEY"))
            .with_secret_access_key(setting("SECRET"));
        let (bucket, prefix) = (bucket.build().unwrap(), format!("tests/{:016x}", rand::random::<u64>()));
        let make_bucket = async || {
            let (status, answer) = request("PUT", "").await;
            assert!([200, 409].contains(&status), "{status} {answer}");
            // The server makes a bucket's volumes during its first writes, which can take longer than a node waits.
            for number in 0..32 {
                bucket.put(&format!("first/{number}").into(), vec![0; 1 << 19].into()).await.unwrap();
            }
        };
        BUCKET_MADE.get_or_init(make_bucket).await;
        let objects = Arc::new(PrefixStore::new(bucket, prefix.as_str()));
        Self { prefix, relay: Relay::to(setting("ADDRESS").parse().unwrap()), objects }
    }

    pub fn url(&self) -> String {
        format!("s3://{BUCKET}/{}", self.prefix)
    }

    /// What any command that is given [`Self::url`] must have.
    pub fn variables(&self) -> Vec<(String, String)> {
        let variables = [
            ("AWS_ACCESS_KEY_ID", setting("KEY")),
            ("AWS_SECRET_ACCESS_KEY", setting("SECRET")),
            ("AWS_REGION", REGION.into()),
            ("AWS_ENDPOINT_URL", format!("http://{}", self.relay.address)),
        ];
        variables.map(|(name, value)| (name.into(), value)).into()
    }

    /// A node with its history here, not yet started.
    pub fn stopped_node(&self, flags: &[&str]) -> Node {
        let mut node = Node::stopped(&[&["--history", &self.url()], flags].concat());
        node.variables = self.variables();
        node
    }

    pub fn node(&self, flags: &[&str]) -> Node {
        let mut node = self.stopped_node(flags);
        node.start();
        node
    }

    /// The URLs of the Parquet files.
    pub async fn files(&self) -> BTreeSet<String> {
        let urls = self.objects.list(None).map_ok(|file| format!("{}/{}", self.url(), file.location));
        urls.try_collect::<Vec<_>>().await.unwrap().into_iter().filter(|url| url.ends_with(".parquet")).collect()
    }

    /// How many multipart uploads were begun, and neither completed nor aborted.
    pub async fn unfinished_uploads(&self) -> usize {
        let (status, answer) = request("GET", "?uploads=").await;
        assert_eq!(status, 200, "{answer}");
        answer.matches(&format!("<Key>{}/", self.prefix)).count()
    }

    /// Whether the store holds the files that the topics name, and no other file or upload.
    pub async fn is_tidy(&self, client: &Client) -> bool {
        let named = query(client, "SELECT location FROM sys.segments WHERE format = 'parquet'").await.unwrap();
        self.files().await == named.concat().into_iter().collect() && self.unfinished_uploads().await == 0
    }

    /// DuckDB's answer, as CSV.
    pub fn duckdb(&self, sql: &str) -> String {
        let [httpfs, key, secret, address] = ["HTTPFS", "KEY", "SECRET", "ADDRESS"].map(setting);
        let script = format!(
            "SET autoinstall_known_extensions = false; SET autoload_known_extensions = false; LOAD '{httpfs}';
             CREATE SECRET (TYPE s3, KEY_ID '{key}', SECRET '{secret}', REGION '{REGION}', ENDPOINT '{address}',
                            URL_STYLE 'path', USE_SSL false);
             {sql}"
        );
        let (home, mut duckdb) = (tempfile::TempDir::new().unwrap(), Command::new(setting("DUCKDB")));
        // conda-forge's extensions do not carry DuckDB's signature.
        duckdb.env_clear().env("HOME", home.path()).args(["-unsigned", "-csv", "-noheader", "-c", &script]);
        let output = duckdb.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim_start_matches("true").trim().into()
    }
}

/// Adds rows of 4 kB that do not compress to `t (n int, noise bytea)`, numbered from `first`.
pub async fn add_noise(client: &Client, first: i32, rows: i32) {
    let copy = client.copy_in("COPY t FROM STDIN (FORMAT binary)").await.unwrap();
    let mut copy = std::pin::pin!(BinaryCopyInWriter::new(copy, &[Type::INT4, Type::BYTEA]));
    for number in first..first + rows {
        copy.as_mut().write(&[&number, &noise(number)]).await.unwrap();
    }
    copy.finish().await.unwrap();
}

fn noise(number: i32) -> Vec<u8> {
    let next = |word: &u64| Some(word.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1).rotate_left(29));
    let mut bytes = Vec::with_capacity(4096);
    std::iter::successors(Some(number as u64), next).take(512).for_each(|word| bytes.extend(word.to_be_bytes()));
    bytes
}

/// Replays `t`, and checks that it is what [`add_noise`] gave for `0..rows`.
pub async fn check_noise(client: &Client, rows: i32) {
    let found = client.query("SELECT n, noise FROM t AT EARLIEST", &[]).await.unwrap();
    assert_eq!(found.len(), rows as usize);
    for (number, row) in (0..).zip(found) {
        assert!(row.get::<_, i32>(0) == number && row.get::<_, &[u8]>(1) == noise(number), "row {number}");
    }
}
