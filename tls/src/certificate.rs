//! Fields of an X.509 certificate (RFC 5280, section 4.1). Nothing here says whether it is to be trusted.

use ring::digest::{self, SHA256, SHA384, SHA512};
use yasna::Tag;

const COMMON_NAME: [u64; 4] = [2, 5, 4, 3];

/// The encoded members of a SEQUENCE.
fn members(der: &[u8]) -> Option<Vec<Vec<u8>>> {
    yasna::parse_der(der, |reader| reader.collect_sequence_of(|member| member.read_der())).ok()
}

/// The OID and parameters of an AlgorithmIdentifier.
fn algorithm(der: &[u8]) -> Option<(Vec<u64>, Option<Vec<u8>>)> {
    let mut members = members(der)?.into_iter();
    let oid = yasna::parse_der(&members.next()?, |reader| reader.read_oid()).ok()?;
    Some((oid.components().clone(), members.next()))
}

/// The subject's CN, if it has just one.
pub fn common_name(certificate: &[u8]) -> Option<String> {
    // After the version, serial number, algorithm, issuer and validity.
    let subject = members(members(certificate)?.first()?)?.into_iter().nth(5)?;
    let mut names = Vec::new();
    for set in members(&subject)? {
        let attributes = yasna::parse_der(&set, |reader| {
            reader.collect_set_of(|attribute| {
                attribute.read_sequence(|pair| Ok((pair.next().read_oid()?, pair.next().read_tagged_der()?)))
            })
        });
        names.extend(attributes.ok()?.into_iter().filter(|(kind, _)| *kind.components() == COMMON_NAME));
    }
    let [(_, name)] = &names[..] else { return None };
    name.as_str().map(str::to_owned)
}

/// The `tls-server-end-point` channel binding (RFC 5929): the certificate under the hash of its own signature, and
/// under SHA-256 if that is MD5 or SHA-1. An Ed25519 signature names no hash, and so gives no binding.
pub fn end_point_hash(certificate: &[u8]) -> Option<Vec<u8>> {
    let (mut oid, parameters) = algorithm(members(certificate)?.get(1)?)?;
    // RSA-PSS has its hash as its first parameter, which is left out for SHA-1.
    if oid == [1, 2, 840, 113549, 1, 1, 10] {
        let first = members(&parameters?)?.into_iter().next().unwrap_or_default();
        oid = match yasna::parse_der(&first, |reader| reader.read_tagged(Tag::context(0), |hash| hash.read_der())) {
            Ok(hash) => algorithm(&hash)?.0,
            Err(_) => vec![1, 3, 14, 3, 2, 26],
        };
    }
    // In each line RSA's, ECDSA's, then the bare hash.
    let hash = match oid[..] {
        [1, 2, 840, 113549, 1, 1, 4 | 5] | [1, 2, 840, 10045, 4, 1] | [1, 3, 14, 3, 2, 26] => &SHA256,
        [1, 2, 840, 113549, 1, 1, 11] | [1, 2, 840, 10045, 4, 3, 2] | [2, 16, 840, 1, 101, 3, 4, 2, 1] => &SHA256,
        [1, 2, 840, 113549, 1, 1, 12] | [1, 2, 840, 10045, 4, 3, 3] | [2, 16, 840, 1, 101, 3, 4, 2, 2] => &SHA384,
        [1, 2, 840, 113549, 1, 1, 13] | [1, 2, 840, 10045, 4, 3, 4] | [2, 16, 840, 1, 101, 3, 4, 2, 3] => &SHA512,
        _ => return None,
    };
    Some(digest::digest(hash, certificate).as_ref().to_vec())
}
