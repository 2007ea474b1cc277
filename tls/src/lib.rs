//! Certificates and keys: reading them from PEM files, and the two facts about a certificate that rustls does not give.

mod certificate;

use std::path::Path;
use std::sync::Arc;

pub use certificate::{common_name, end_point_hash};
use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

/// A file, with the name of the setting that gave it.
#[derive(Clone, Copy)]
pub struct PemFile<'a> {
    pub setting: &'a str,
    pub path: &'a Path,
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but it is small and quick to build")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

impl PemFile<'_> {
    pub fn fault(self, what: impl std::fmt::Display) -> String {
        format!("{} {}: {what}", self.setting, self.path.display())
    }

    fn read(self) -> Result<Vec<u8>, String> {
        std::fs::read(self.path).map_err(|error| self.fault(error))
    }

    /// One at the least.
    pub fn certificates(self) -> Result<Vec<CertificateDer<'static>>, String> {
        match CertificateDer::pem_slice_iter(&self.read()?).collect::<Result<Vec<_>, _>>() {
            Ok(certificates) if !certificates.is_empty() => Ok(certificates),
            _ => Err(self.fault("expected certificates in PEM form")),
        }
    }

    pub fn authorities(self) -> Result<RootCertStore, String> {
        let mut roots = RootCertStore::empty();
        for certificate in self.certificates()? {
            roots.add(certificate).map_err(|error| self.fault(error))?;
        }
        Ok(roots)
    }

    /// This file's chain of certificates, with the key of the first.
    pub fn with_key(self, key: PemFile<'_>) -> Result<Arc<CertifiedKey>, String> {
        let chain = self.certificates()?;
        // The parser's own errors quote the file.
        let secret = PrivateKeyDer::from_pem_slice(&key.read()?)
            .map_err(|_| key.fault("expected a private key in PEM form, with no passphrase"))?;
        CertifiedKey::from_der(chain, secret, &provider()).map(Arc::new).map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => key.fault(format!("it is not the key of {}", self.path.display())),
            rustls::Error::InvalidCertificate(cause) => {
                self.fault(format!("expected a certificate of X.509 version 3 ({cause})"))
            }
            _ => key.fault("expected a key for RSA of 2048 bits or more, ECDSA P-256 or P-384, or Ed25519"),
        })
    }
}
