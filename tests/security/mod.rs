//! How clients and other nodes get in. Every connection is to loopback, and each test makes its own certificates.

mod http;
mod import;
mod passwords;
mod peers;
mod tls;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use millrace_tls::{PemFile, provider};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair};
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use tempfile::TempDir;

use crate::node::Node;
use crate::wire::{Wire, message};

const PASSWORD: &str = "correct horse";

type Encrypted = StreamOwned<ClientConnection, TcpStream>;

struct Authority {
    files: TempDir,
    issuer: CertifiedIssuer<'static, KeyPair>,
    /// What its certificates need after them in a chain.
    chain: String,
    path: String,
}

/// The paths of a certificate and its key.
#[derive(Clone)]
struct Issued {
    cert: String,
    key: String,
}

fn subject(name: &str, hosts: &[&str]) -> CertificateParams {
    let mut params = CertificateParams::new(Vec::from_iter(hosts.iter().map(|host| host.to_string()))).unwrap();
    params.distinguished_name.push(DnType::OrganizationName, "Tests");
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

impl Authority {
    fn new(name: &str) -> Self {
        Self::under(None, name)
    }

    fn under(parent: Option<&Self>, name: &str) -> Self {
        // With SHA-384, so that a channel's binding is not under the commonest hash.
        let (mut params, key) = (subject(name, &[]), KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = match parent {
            Some(parent) => CertifiedIssuer::signed_by(params, key, &parent.issuer).unwrap(),
            None => CertifiedIssuer::self_signed(params, key).unwrap(),
        };
        let (files, chain) = (TempDir::new().unwrap(), parent.map(|_| issuer.pem()).unwrap_or_default());
        let path = format!("{}/ca.pem", files.path().display());
        std::fs::write(&path, issuer.pem()).unwrap();
        Self { files, issuer, chain, path }
    }

    fn sign(&self, file: &str, params: &CertificateParams) -> Issued {
        let pair = KeyPair::generate().unwrap();
        let [cert, key] = ["pem", "key"].map(|kind| format!("{}/{file}.{kind}", self.files.path().display()));
        std::fs::write(&cert, params.signed_by(&pair, &self.issuer).unwrap().pem() + &self.chain).unwrap();
        std::fs::write(&key, pair.serialize_pem()).unwrap();
        Issued { cert, key }
    }

    /// Good for either end of a connection.
    fn issue(&self, name: &str, hosts: &[&str]) -> Issued {
        self.sign(name, &subject(name, hosts))
    }

    fn issue_to_client(&self, name: &str) -> Issued {
        let mut params = subject(name, &["127.0.0.1"]);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        self.sign(name, &params)
    }

    /// A running node with a certificate for 127.0.0.1.
    fn node(&self, flags: &[&str]) -> Node {
        let own = self.issue("server", &["127.0.0.1"]);
        Node::new(&[&["--tls-cert", &own.cert, "--tls-key", &own.key], flags].concat())
    }

    /// Trusts this authority. The handshake happens at the first use.
    fn encrypt(&self, stream: TcpStream, own: Option<&Issued>) -> Encrypted {
        fn file(path: &str) -> PemFile<'_> {
            PemFile { setting: "a test's", path: path.as_ref() }
        }
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
        let builder = builder.with_root_certificates(file(&self.path).authorities().unwrap());
        let config = match own.map(|own| file(&own.cert).with_key(file(&own.key)).unwrap()) {
            Some(own) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(own))),
            None => builder.with_no_client_auth(),
        };
        StreamOwned::new(ClientConnection::new(Arc::new(config), "127.0.0.1".try_into().unwrap()).unwrap(), stream)
    }

    fn encrypt_postgres(&self, node: &Node, own: Option<&Issued>) -> Encrypted {
        let (mut stream, mut answer) = (dial(&node.address), [0]);
        stream.write_all(&ssl_request()).unwrap();
        stream.read_exact(&mut answer).unwrap();
        assert_eq!(answer, *b"S");
        self.encrypt(stream, own)
    }

    fn wire(&self, node: &Node, own: Option<&Issued>) -> Wire<Encrypted> {
        Wire::over(self.encrypt_postgres(node, own))
    }
}

fn ssl_request() -> Vec<u8> {
    message("", &80_877_103u32.to_be_bytes())
}

fn dial(address: &str) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    stream
}

/// All that comes back before the server ends the connection, cleanly or not.
fn answer(mut stream: impl Read + Write, request: &[u8]) -> String {
    let mut bytes = Vec::new();
    if let Err(error) = stream.write_all(request).and_then(|()| stream.read_to_end(&mut bytes)) {
        assert_ne!(error.kind(), std::io::ErrorKind::WouldBlock, "the server kept the connection");
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

fn until_logged(node: &Node, text: &str) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !node.log().contains(text) {
        assert!(Instant::now() < deadline, "no {text:?} in {}", node.log());
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A client, or the SQLSTATE and message of its refusal.
async fn log_in(address: &str, user: &str, password: &str) -> Result<tokio_postgres::Client, String> {
    let mut config: tokio_postgres::Config = format!("postgres://{address}/any").parse().unwrap();
    let connected = config.user(user).password(password).connect(tokio_postgres::NoTls).await;
    let (client, connection) = connected.map_err(|error| {
        error.as_db_error().map_or(error.to_string(), |error| format!("{} {}", error.code().code(), error.message()))
    })?;
    tokio::spawn(connection);
    Ok(client)
}
