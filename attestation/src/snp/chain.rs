//! The chain from a chip's key (VCEK) through AMD's signing key (ASK) to a root (ARK).

use aws_lc_rs::signature::{RSA_PSS_2048_8192_SHA384, UnparsedPublicKey};
use surety_protocol::{Bytes, Code, Refusal, Timestamp};
use x509_parser::certificate::X509Certificate;
use x509_parser::oid_registry::{OID_KEY_TYPE_EC_PUBLIC_KEY, OID_PKCS1_RSASSAPSS};

use super::Product;
use super::vcek::Vcek;
use crate::Roots;

pub(crate) fn verify(
    certificates: &[Bytes],
    roots: &Roots,
    at: Timestamp,
) -> Result<Vcek, Refusal> {
    let offered = certificates.iter().map(|der| parse(der)).collect::<Result<Vec<_>, _>>()?;
    let leaf = offered
        .iter()
        .find(|offer| offer.public_key().algorithm.algorithm == OID_KEY_TYPE_EC_PUBLIC_KEY)
        .ok_or_else(|| missing("the chip's certificate (VCEK)"))?;
    let signer = offered
        .iter()
        .find(|offer| offer.subject().as_raw() == leaf.issuer().as_raw())
        .ok_or_else(|| missing(&format!("the certificate of `{}` (ASK)", leaf.issuer())))?;
    // Simulators share one name, so every root of that name is tried.
    let (root, anchor) = roots
        .iter()
        .filter_map(|root| Some((root, parse(&root.der).ok()?)))
        .find(|(_, anchor)| is_signed_by(signer, anchor))
        .ok_or_else(|| {
            let message =
                format!("no pinned root signed the chain, which names `{}`", signer.issuer());
            Refusal::new(Code::UntrustedRoot, message)
        })?;
    if !is_signed_by(leaf, signer) {
        let message = format!("the chip's certificate is not signed by `{}`", signer.subject());
        return Err(Refusal::new(Code::BadSignature, message));
    }
    for certificate in [&anchor, signer, leaf] {
        check_dates(certificate, at)?;
    }
    let product = Product::from_root_name(common_name(&anchor)).ok_or_else(|| {
        let message = format!("the root `{}` is for an unknown product", anchor.subject());
        Refusal::new(Code::UnsupportedEvidence, message)
    })?;
    if common_name(signer) != format!("SEV-{product}") {
        let message = format!(
            "`{}` does not issue VCEKs, and other keys (VLEK) are not supported",
            common_name(signer)
        );
        return Err(Refusal::new(Code::UnsupportedEvidence, message));
    }
    Vcek::read(leaf, product, root.clone())
}

fn parse(der: &[u8]) -> Result<X509Certificate<'_>, Refusal> {
    let (_, certificate) = x509_parser::parse_x509_certificate(der).map_err(|error| {
        Refusal::new(Code::MalformedEvidence, format!("a certificate is not DER X.509: {error}"))
    })?;
    Ok(certificate)
}

/// AMD signs with RSA-PSS, SHA-384 and a 48-byte salt. The received bytes are
/// what is checked, since AMD's spelling of the parameters is not always DER.
fn is_signed_by(certificate: &X509Certificate, issuer: &X509Certificate) -> bool {
    let key = &issuer.public_key().subject_public_key.data;
    certificate.issuer().as_raw() == issuer.subject().as_raw()
        && issuer.is_ca()
        && certificate.signature_algorithm.algorithm == OID_PKCS1_RSASSAPSS
        && UnparsedPublicKey::new(&RSA_PSS_2048_8192_SHA384, key)
            .verify(certificate.tbs_certificate.as_ref(), &certificate.signature_value.data)
            .is_ok()
}

fn check_dates(certificate: &X509Certificate, at: Timestamp) -> Result<(), Refusal> {
    let from = Timestamp::from_unix_seconds(certificate.validity().not_before.timestamp());
    let until = Timestamp::from_unix_seconds(certificate.validity().not_after.timestamp());
    if (from..=until).contains(&at) {
        return Ok(());
    }
    let name = common_name(certificate);
    let message = format!("`{name}` is valid from {from} until {until}, not at {at}");
    Err(Refusal::new(Code::InvalidCertificate, message))
}

fn common_name<'a>(certificate: &'a X509Certificate) -> &'a str {
    let name = certificate.subject().iter_common_name().next();
    name.and_then(|name| name.as_str().ok()).unwrap_or_default()
}

fn missing(what: &str) -> Refusal {
    Refusal::new(Code::MalformedEvidence, format!("the evidence lacks {what}"))
}
