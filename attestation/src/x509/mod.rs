//! Certificates and revocation lists, as tools and TPMs store them.

mod chain;
mod name;
mod signature_cache;

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use surety_base::settings::normalise;
use surety_base::{Digest, Refusal};
use x509_parser::asn1_rs::{Any, FromDer};
use x509_parser::certificate::X509Certificate;
use x509_parser::pem::Pem;

use crate::check::{malformed, within_limit};

pub(crate) use chain::Chain;
pub(crate) use name::{Name, common_name, same_name};

/// In evidence, where each may cost a signature check at each step of a chain.
const MAX_ITEMS: usize = 64;
const MAX_BUNDLE_KIB: usize = 1024;
/// In a user's own files, such as a bundle of every TPM vendor's authorities.
const MAX_TRUSTED_ITEMS: usize = 8192;
const MAX_TRUSTED_KIB: usize = 16 << 10;
const MAX_CERTIFICATE_KIB: usize = 32;
const OCTET_STRING: u8 = 0x04;
const SEQUENCE: u8 = 0x30;

/// The DER of each item in a PEM bundle, or in DER that is concatenated, padded or wrapped.
pub fn der_items(bytes: &[u8]) -> Result<Vec<Vec<u8>>, Refusal> {
    items_within(bytes, MAX_ITEMS, MAX_BUNDLE_KIB)
}

/// The same for a file that a user gives, which may be a vendor's whole collection.
pub fn trusted_items(bytes: &[u8]) -> Result<Vec<Vec<u8>>, Refusal> {
    items_within(bytes, MAX_TRUSTED_ITEMS, MAX_TRUSTED_KIB)
}

fn items_within(bytes: &[u8], most: usize, most_kib: usize) -> Result<Vec<Vec<u8>>, Refusal> {
    within_limit("a file of certificates", bytes, most_kib)?;
    let items = match str::from_utf8(bytes) {
        Ok(text) if text.contains("-----BEGIN") => pem_items(text)?,
        _ => binary_items(bytes, most)?,
    };
    if items.len() > most {
        return Err(malformed(format!("there are more than {most} certificates or lists")));
    }
    Ok(items)
}

/// The items without repeats. Of more than evidence can hold, it keeps those that could be on the way up from
/// one of `leaves`, or from a certificate among them that is no authority's.
pub fn possible_issuers(leaves: &[Vec<u8>], mut items: Vec<Vec<u8>>) -> Vec<Vec<u8>> {
    let mut seen = BTreeSet::new();
    items.retain(|der| seen.insert(Digest::of(der)));
    if items.len() + leaves.len() <= MAX_ITEMS {
        return items;
    }
    let (mut authorities, mut kept) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    let mut wanted: Vec<_> =
        leaves.iter().filter_map(|der| Some(Name::of(parse(der).ok()?.issuer()))).collect();
    for (der, certificate) in items.iter().filter_map(|der| Some((der, parse(der).ok()?))) {
        let issuer = Name::of(certificate.issuer());
        if certificate.is_ca() {
            authorities.entry(Name::of(certificate.subject())).or_default().push((der, issuer));
        } else {
            kept.push(der.clone());
            wanted.push(issuer);
        }
    }
    while let Some(name) = wanted.pop() {
        for (der, issuer) in authorities.remove(&name).unwrap_or_default() {
            kept.push(der.clone());
            wanted.push(issuer);
        }
    }
    kept
}

fn pem_items(text: &str) -> Result<Vec<Vec<u8>>, Refusal> {
    let lines: String = normalise(text).lines().flat_map(|line| [line.trim(), "\n"]).collect();
    let blocks =
        Pem::iter_from_buffer(lines.as_bytes()).map(|block| block.map(|block| block.contents));
    blocks
        .collect::<Result<_, _>>()
        .map_err(|error| malformed(format!("a PEM block is damaged: {error}")))
}

fn binary_items(bytes: &[u8], most: usize) -> Result<Vec<Vec<u8>>, Refusal> {
    // The TCG's header for a certificate in NV memory.
    let mut rest = match bytes {
        [0x10, 0x01, 0x00, _, _, 0x10, 0x02, rest @ ..] | [0x10, 0x01, 0x00, _, _, rest @ ..] => {
            rest
        }
        // Some TPMs keep it in an OCTET STRING.
        [OCTET_STRING, ..] => Any::from_der(bytes).map_or(bytes, |(_, wrapper)| wrapper.data),
        plain => plain,
    };
    let mut items = Vec::new();
    while rest.first() == Some(&SEQUENCE) && items.len() <= most {
        let (after, _) =
            Any::from_der(rest).map_err(|_| malformed("a DER item is truncated or damaged"))?;
        items.extend(rest.split_off(..rest.len() - after.len()).map(<[u8]>::to_vec));
    }
    // NV memory is filled out with one byte.
    let is_padding = rest.trim_ascii().windows(2).all(|pair| pair.first() == pair.last());
    if items.len() <= most && (!is_padding || (items.is_empty() && !bytes.is_empty())) {
        return Err(malformed("this is neither PEM nor DER"));
    }
    Ok(items)
}

pub fn to_pem(label: &str, der: &[u8]) -> String {
    let lines: String = der.chunks(48).map(|chunk| BASE64_STANDARD.encode(chunk) + "\n").collect();
    format!("-----BEGIN {label}-----\n{lines}-----END {label}-----\n")
}

pub(crate) fn parse(der: &[u8]) -> Result<X509Certificate<'_>, Refusal> {
    within_limit("a certificate", der, MAX_CERTIFICATE_KIB)?;
    match X509Certificate::from_der(der) {
        Ok(([], certificate)) => Ok(certificate),
        Ok(_) => Err(malformed("a certificate has bytes after its end")),
        Err(error) => Err(malformed(format!("a certificate is not X.509: {error}"))),
    }
}

pub(crate) fn parse_all(items: &[impl AsRef<[u8]>]) -> Result<Vec<X509Certificate<'_>>, Refusal> {
    items.iter().map(|der| parse(der.as_ref())).collect()
}

/// Those items of a bundle that are certificates, as concatenated DER.
pub(crate) fn certificates_in(bundle: &[u8]) -> Vec<u8> {
    let items = der_items(bundle).unwrap_or_default();
    items.into_iter().filter(|der| parse(der).is_ok()).flatten().collect()
}
