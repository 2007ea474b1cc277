//! The node's certificates, and the handshakes of its three ports.
//!
//! The files are read together, at the start and at each SIGHUP. A connection keeps what it began with. No session is
//! resumed, so each handshake is judged by the files in force.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use millrace_tls::{PemFile, common_name, end_point_hash, provider};
use parking_lot::RwLock;
use rustls::client::{Resumption, verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, ParsedCertificate, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::signal::unix::Signal;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};
use tokio_util::either::Either;

use crate::Fatal;
use crate::config::{Security, server_name};

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// A plain connection, or an encrypted one.
pub type Stream = Either<TcpStream, Box<dyn Duplex>>;

pub struct Tls {
    settings: Security,
    /// Where other nodes dial this one.
    peer_address: String,
    loaded: RwLock<Loaded>,
}

struct Loaded {
    clients: Option<Arc<ClientTls>>,
    peers: Option<Arc<PeerTls>>,
}

pub struct ClientTls {
    postgres: TlsAcceptor,
    /// It asks for no certificate, which would make a browser prompt for one.
    pub http: TlsAcceptor,
    end_point_hash: Option<Vec<u8>>,
}

/// What the handshake of a Postgres client has shown.
pub struct Channel {
    pub binding: Option<Vec<u8>>,
    /// Whether the client has a certificate from `--tls-ca`.
    pub is_certified: bool,
    pub common_name: Option<String>,
}

pub struct PeerTls {
    acceptor: TlsAcceptor,
    connector: TlsConnector,
    authorities: Arc<RootCertStore>,
}

impl Tls {
    pub fn load(settings: &Security, peer_address: String) -> Result<Arc<Self>, Fatal> {
        let loaded = RwLock::new(Loaded::read(settings, &peer_address)?);
        Ok(Arc::new(Self { settings: settings.clone(), peer_address, loaded }))
    }

    pub fn clients(&self) -> Option<Arc<ClientTls>> {
        self.loaded.read().clients.clone()
    }

    pub fn peers(&self) -> Option<Arc<PeerTls>> {
        self.loaded.read().peers.clone()
    }

    pub async fn reload_on(self: Arc<Self>, mut signal: Signal) {
        while signal.recv().await.is_some() {
            match tokio::task::block_in_place(|| Loaded::read(&self.settings, &self.peer_address)) {
                Ok(loaded) => {
                    *self.loaded.write() = loaded;
                    tracing::info!("reloaded the certificates");
                }
                Err(error) => {
                    tracing::error!(%error, "could not reload the certificates, so the old ones stay in force")
                }
            }
        }
    }
}

fn file<'a>(setting: &'a str, path: &'a Option<PathBuf>) -> Option<PemFile<'a>> {
    path.as_deref().map(|path| PemFile { setting, path })
}

impl Loaded {
    fn read(settings: &Security, peer_address: &str) -> Result<Self, Fatal> {
        let client_authorities = file("--tls-ca", &settings.tls_ca).map(PemFile::authorities).transpose()?;
        let mut loaded = Self { clients: None, peers: None };
        if let (Some(certificate), Some(key), Some(ca)) = (
            file("--peer-tls-cert", &settings.peer_tls_cert),
            file("--peer-tls-key", &settings.peer_tls_key),
            file("--peer-tls-ca", &settings.peer_tls_ca),
        ) {
            let (own, authorities) = (certificate.with_key(key)?, ca.authorities()?);
            let keys = || authorities.roots.iter().map(|root| &root.subject_public_key_info);
            let mut theirs = client_authorities.iter().flat_map(|store| &store.roots);
            if theirs.any(|root| keys().any(|key| *key == root.subject_public_key_info)) {
                return Err(ca.fault("it shares an authority with --tls-ca, so a client could pass as a node").into());
            }
            let peers = PeerTls::new(own, authorities, peer_address).map_err(|error| certificate.fault(error))?;
            loaded.peers = Some(Arc::new(peers));
        }
        if let Some((certificate, key)) =
            file("--tls-cert", &settings.tls_cert).zip(file("--tls-key", &settings.tls_key))
        {
            loaded.clients = Some(Arc::new(ClientTls::new(certificate.with_key(key)?, client_authorities)?));
        }
        Ok(loaded)
    }
}

fn acceptor(
    own: &Arc<CertifiedKey>,
    verifier: Arc<dyn ClientCertVerifier>,
    protocol: &str,
) -> Result<TlsAcceptor, Fatal> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(own.clone())));
    config.alpn_protocols = vec![protocol.into()];
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config).into())
}

impl ClientTls {
    fn new(own: Arc<CertifiedKey>, authorities: Option<RootCertStore>) -> Result<Self, Fatal> {
        // A client with no certificate is refused later, if at all, where it can be told why.
        let verifier = match authorities {
            Some(roots) => {
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).allow_unauthenticated().build()?
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        Ok(Self {
            postgres: acceptor(&own, verifier, "postgresql")?,
            http: acceptor(&own, WebPkiClientVerifier::no_client_auth(), "http/1.1")?,
            end_point_hash: end_point_hash(own.end_entity_cert()?),
        })
    }

    pub async fn accept(&self, stream: Stream) -> io::Result<(Stream, Channel)> {
        let stream = self.postgres.accept(stream).await?;
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let channel = Channel {
            binding: self.end_point_hash.clone(),
            is_certified: certificate.is_some(),
            common_name: certificate.and_then(|certificate| common_name(certificate)),
        };
        Ok((Either::Right(Box::new(stream)), channel))
    }
}

impl PeerTls {
    /// Fails unless other nodes would take `own`, from a caller and at `address`.
    fn new(own: Arc<CertifiedKey>, authorities: RootCertStore, address: &str) -> Result<Self, Fatal> {
        let authorities = Arc::new(authorities);
        let verifier = WebPkiClientVerifier::builder_with_provider(authorities.clone(), provider()).build()?;
        let mut config = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_root_certificates(authorities.clone())
            .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(own.clone())));
        config.resumption = Resumption::disabled();
        let acceptor = acceptor(&own, verifier.clone(), "millrace-peer")?;
        let (peers, own) = (Self { acceptor, connector: Arc::new(config).into(), authorities }, own.end_entity_cert()?);
        peers.check(own).and_then(|()| verifier.verify_client_cert(own, &[], UnixTime::now())).map_err(|error| {
            format!("it must be in date, signed by --peer-tls-ca itself, and for both servers and clients ({error})")
        })?;
        let name = server_name(address)?;
        verify_server_name(&ParsedCertificate::try_from(own)?, &name)
            .map_err(|_| format!("its subjectAltName lacks {}, where other nodes dial this one", name.to_str()))?;
        Ok(peers)
    }

    /// A node's certificate is good for a server, and has no intermediate above it. So a client's does not pass, even
    /// if the clients' authority stands under the nodes'.
    fn check(&self, certificate: &CertificateDer<'_>) -> Result<(), rustls::Error> {
        let (certificate, algorithms) =
            (ParsedCertificate::try_from(certificate)?, provider().signature_verification_algorithms);
        verify_server_cert_signed_by_trust_anchor(&certificate, &self.authorities, &[], UnixTime::now(), algorithms.all)
    }

    fn checked(&self, stream: TlsStream<TcpStream>) -> io::Result<TlsStream<TcpStream>> {
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let checked = certificate.map_or(Err(rustls::Error::NoCertificatesPresented), |it| self.check(it));
        checked.map(|()| stream).map_err(io::Error::other)
    }

    pub async fn accept(&self, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        self.checked(self.acceptor.accept(stream).await?.into())
    }

    pub async fn connect(&self, name: ServerName<'static>, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        self.checked(self.connector.connect(name, stream).await?.into())
    }
}
