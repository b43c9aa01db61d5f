//! The simulated vendors' certificates and revocation lists.

use std::ops::Range;
use std::time::Duration;

use surety_attestation::SIMULATOR_ORGANISATION;
use x509_cert::crl::{CertificateList, RevokedCert, TbsCertList};
use x509_cert::der::asn1::{BitString, ObjectIdentifier, OctetString, UtcTime};
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::Extension;
use x509_cert::ext::pkix::{BasicConstraints, CrlNumber, KeyUsage, KeyUsages};
use x509_cert::name::Name;
use x509_cert::spki::SubjectPublicKeyInfoOwned;
use x509_cert::time::{Time, Validity};
use x509_cert::{Certificate, TbsCertificate, Version};

use crate::Fault;
use crate::error::Failure;
use crate::keys::Keys;
use crate::signer::{MakeSigner, Signer};

const START_OF_2020: u64 = 1_577_836_800;
const START_OF_2021: u64 = 1_609_459_200;
const START_OF_2049: u64 = 2_493_072_000;
/// Of every certificate that a root signs.
pub(crate) const SERIAL: u32 = 0x10001;

pub(crate) struct Authority {
    name: &'static str,
    key: Signer,
    pub(crate) certificate: Vec<u8>,
}

pub(crate) struct Draft<'a> {
    pub(crate) serial: u32,
    pub(crate) subject: &'a str,
    /// A DER SubjectPublicKeyInfo.
    pub(crate) key: &'a [u8],
    pub(crate) extensions: Vec<Extension>,
    /// In seconds since 1970.
    pub(crate) lifetime: Range<u64>,
}

impl Authority {
    /// A root, or with `parent` an intermediate.
    pub(crate) fn new(
        keys: &Keys,
        signer: MakeSigner,
        name: &'static str,
        parent: Option<&Self>,
    ) -> Result<Self, Failure> {
        let mut authority = Self { name, key: signer(keys, name)?, certificate: Vec::new() };
        let constraints = BasicConstraints { ca: true, path_len_constraint: parent.map(|_| 0) };
        let draft = Draft {
            serial: if parent.is_some() { SERIAL } else { SERIAL - 1 },
            subject: name,
            key: &authority.key.public_key()?,
            extensions: vec![
                extension(BasicConstraints::OID, true, constraints.to_der()?)?,
                key_usage(KeyUsage(KeyUsages::KeyCertSign | KeyUsages::CRLSign))?,
            ],
            lifetime: lifetime(None),
        };
        authority.certificate = parent.unwrap_or(&authority).issue(draft)?;
        Ok(authority)
    }

    pub(crate) fn issue(&self, draft: Draft) -> Result<Vec<u8>, Failure> {
        // X.509 allows no empty list of extensions.
        let constraints = BasicConstraints { ca: false, path_len_constraint: None }.to_der()?;
        let end_entity = draft
            .extensions
            .is_empty()
            .then(|| extension(BasicConstraints::OID, true, constraints));
        let end_entity = Vec::from_iter(end_entity.transpose()?);
        let tbs_certificate = TbsCertificate {
            version: Version::V3,
            serial_number: draft.serial.into(),
            signature: self.key.algorithm()?,
            issuer: name(self.name)?,
            validity: Validity {
                not_before: time(draft.lifetime.start)?,
                not_after: time(draft.lifetime.end)?,
            },
            subject: name(draft.subject)?,
            subject_public_key_info: SubjectPublicKeyInfoOwned::from_der(draft.key)?,
            issuer_unique_id: None,
            subject_unique_id: None,
            extensions: Some([draft.extensions, end_entity].concat()),
        };
        let signature = self.sign(&tbs_certificate)?;
        Ok(Certificate { tbs_certificate, signature_algorithm: self.key.algorithm()?, signature }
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
            signature: self.key.algorithm()?,
            issuer: name(self.name)?,
            this_update: time(START_OF_2020)?,
            next_update: Some(time(START_OF_2049)?),
            revoked_certificates: revoking.then(|| vec![entry]),
            crl_extensions: Some(vec![extension(CrlNumber::OID, false, 1u8.to_der()?)?]),
        };
        let signature = self.sign(&tbs_cert_list)?;
        Ok(CertificateList { tbs_cert_list, signature_algorithm: self.key.algorithm()?, signature }
            .to_der()?)
    }

    fn sign(&self, value: &impl Encode) -> Result<BitString, Failure> {
        Ok(BitString::from_bytes(&self.key.sign_for_x509(&value.to_der()?)?)?)
    }
}

pub(crate) fn lifetime(fault: Option<Fault>) -> Range<u64> {
    START_OF_2020..if fault == Some(Fault::ExpiredChain) { START_OF_2021 } else { START_OF_2049 }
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
