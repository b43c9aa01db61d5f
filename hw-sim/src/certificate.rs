//! The simulated vendors' certificates and revocation lists, shaped like AMD's.

use std::time::Duration;

use rsa::pkcs8::{DecodePrivateKey, EncodePublicKey};
use rsa::sha2::{Digest, Sha384};
use rsa::{Pss, RsaPrivateKey};
use surety_attestation::SIMULATOR_ORGANISATION;
use x509_cert::crl::{CertificateList, RevokedCert, TbsCertList};
use x509_cert::der::asn1::{BitString, ObjectIdentifier, OctetString, UtcTime};
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::{Any, Decode, Encode, Tag, TagNumber};
use x509_cert::ext::Extension;
use x509_cert::ext::pkix::{BasicConstraints, KeyUsage, KeyUsages};
use x509_cert::name::Name;
use x509_cert::spki::{AlgorithmIdentifierOwned, SubjectPublicKeyInfoOwned};
use x509_cert::time::{Time, Validity};
use x509_cert::{Certificate, TbsCertificate, Version};

use crate::error::Failure;
use crate::keys::{Keys, generator};

const RSASSA_PSS: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.1.10");
const MGF1: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.1.8");
const SHA384: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.16.840.1.101.3.4.2.2");
const START_OF_2020: u64 = 1_577_836_800;
const START_OF_2021: u64 = 1_609_459_200;
const START_OF_2049: u64 = 2_493_072_000;
/// Of every certificate that a root signs.
pub(crate) const SERIAL: u32 = 0x10001;

pub(crate) struct Authority {
    name: &'static str,
    key: RsaPrivateKey,
    pub(crate) certificate: Vec<u8>,
}

pub(crate) struct Draft<'a> {
    pub(crate) serial: u32,
    pub(crate) subject: &'a str,
    /// A DER SubjectPublicKeyInfo.
    pub(crate) key: &'a [u8],
    pub(crate) extensions: Vec<Extension>,
    pub(crate) expired: bool,
}

impl Authority {
    /// A root, or with `parent` an intermediate.
    pub(crate) fn new(
        keys: &Keys,
        name: &'static str,
        parent: Option<&Self>,
    ) -> Result<Self, Failure> {
        let mut authority = Self {
            name,
            key: RsaPrivateKey::from_pkcs8_der(&keys.rsa(name)?)?,
            certificate: Vec::new(),
        };
        let constraints = BasicConstraints { ca: true, path_len_constraint: parent.map(|_| 0) };
        let draft = Draft {
            serial: if parent.is_some() { SERIAL } else { SERIAL - 1 },
            subject: name,
            key: &authority.key.to_public_key().to_public_key_der()?.into_vec(),
            extensions: vec![
                extension(BasicConstraints::OID, true, constraints.to_der()?)?,
                key_usage(KeyUsage(KeyUsages::KeyCertSign | KeyUsages::CRLSign))?,
            ],
            expired: false,
        };
        authority.certificate = parent.unwrap_or(&authority).issue(draft)?;
        Ok(authority)
    }

    pub(crate) fn issue(&self, draft: Draft) -> Result<Vec<u8>, Failure> {
        let not_after = time(if draft.expired { START_OF_2021 } else { START_OF_2049 })?;
        let tbs_certificate = TbsCertificate {
            version: Version::V3,
            serial_number: draft.serial.into(),
            signature: pss_with_sha384()?,
            issuer: name(self.name)?,
            validity: Validity { not_before: time(START_OF_2020)?, not_after },
            subject: name(draft.subject)?,
            subject_public_key_info: SubjectPublicKeyInfoOwned::from_der(draft.key)?,
            issuer_unique_id: None,
            subject_unique_id: None,
            extensions: Some(draft.extensions),
        };
        let signature = self.sign(&tbs_certificate)?;
        Ok(Certificate { tbs_certificate, signature_algorithm: pss_with_sha384()?, signature }
            .to_der()?)
    }

    /// If `revoking`, it lists [`SERIAL`].
    pub(crate) fn revocation_list(&self, revoking: bool) -> Result<Vec<u8>, Failure> {
        let entry = RevokedCert {
            serial_number: SERIAL.into(),
            revocation_date: time(START_OF_2020)?,
            crl_entry_extensions: None,
        };
        let tbs_cert_list = TbsCertList {
            version: Version::V2,
            signature: pss_with_sha384()?,
            issuer: name(self.name)?,
            this_update: time(START_OF_2020)?,
            next_update: Some(time(START_OF_2049)?),
            revoked_certificates: revoking.then(|| vec![entry]),
            crl_extensions: None,
        };
        let signature = self.sign(&tbs_cert_list)?;
        Ok(CertificateList { tbs_cert_list, signature_algorithm: pss_with_sha384()?, signature }
            .to_der()?)
    }

    /// The salt follows from the message, so the same keys give the same certificates.
    fn sign(&self, value: &impl Encode) -> Result<BitString, Failure> {
        let hash = Sha384::digest(value.to_der()?);
        Ok(BitString::from_bytes(&self.key.sign_with_rng(
            &mut generator(&hash),
            Pss::new::<Sha384>(),
            &hash,
        )?)?)
    }
}

pub(crate) fn key_usage(usage: KeyUsage) -> Result<Extension, Failure> {
    extension(KeyUsage::OID, true, usage.to_der()?)
}

pub(crate) fn extension(
    id: ObjectIdentifier,
    critical: bool,
    value: Vec<u8>,
) -> Result<Extension, Failure> {
    Ok(Extension { extn_id: id, critical, extn_value: OctetString::new(value)? })
}

fn time(unix_seconds: u64) -> Result<Time, Failure> {
    Ok(UtcTime::from_unix_duration(Duration::from_secs(unix_seconds))?.into())
}

fn name(common_name: &str) -> Result<Name, Failure> {
    Ok(format!("CN={common_name},O={SIMULATOR_ORGANISATION}").parse()?)
}

/// With the trailer field written out, as AMD does although DER would omit it.
fn pss_with_sha384() -> Result<AlgorithmIdentifierOwned, Failure> {
    let hash = AlgorithmIdentifierOwned { oid: SHA384, parameters: Some(Any::null()) };
    let mask = AlgorithmIdentifierOwned { oid: MGF1, parameters: Some(Any::encode_from(&hash)?) };
    let fields = [hash.to_der()?, mask.to_der()?, 48u8.to_der()?, 1u8.to_der()?];
    let mut parameters = Vec::new();
    for (number, field) in (0..).zip(fields) {
        let tag = Tag::ContextSpecific { constructed: true, number: TagNumber::new(number) };
        Any::new(tag, field)?.encode_to_vec(&mut parameters)?;
    }
    let parameters = Some(Any::new(Tag::Sequence, parameters)?);
    Ok(AlgorithmIdentifierOwned { oid: RSASSA_PSS, parameters })
}
