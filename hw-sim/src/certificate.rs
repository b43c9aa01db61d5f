//! Certificates shaped like those of AMD's key distribution service.

use std::time::Duration;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::KeyPair;
use aws_lc_rs::signature::RSA_PSS_SHA384;
use surety_attestation::SIMULATOR_ORGANISATION;
use x509_cert::der::asn1::{BitString, Ia5StringRef, ObjectIdentifier, OctetString, UtcTime};
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::{Any, Decode, Encode, Tag, TagNumber};
use x509_cert::ext::Extension;
use x509_cert::ext::pkix::{BasicConstraints, KeyUsage, KeyUsages};
use x509_cert::name::Name;
use x509_cert::serial_number::SerialNumber;
use x509_cert::spki::{AlgorithmIdentifierOwned, SubjectPublicKeyInfoOwned};
use x509_cert::time::Validity;
use x509_cert::{Certificate, TbsCertificate, Version};

pub(crate) type Failure = Box<dyn std::error::Error + Send + Sync>;

const RSASSA_PSS: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.1.10");
const MGF1: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.1.8");
const SHA384: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.16.840.1.101.3.4.2.2");
const START_OF_2020: Duration = Duration::from_secs(1_577_836_800);
const START_OF_2049: Duration = Duration::from_secs(2_493_072_000);

pub(crate) struct Draft<'a> {
    pub(crate) serial: u32,
    pub(crate) subject: &'a str,
    /// A DER SubjectPublicKeyInfo.
    pub(crate) key: &'a [u8],
    pub(crate) extensions: Vec<Extension>,
}

impl Draft<'_> {
    pub(crate) fn sign(self, issuer: &str, issuer_key: &KeyPair) -> Result<Vec<u8>, Failure> {
        let tbs_certificate = TbsCertificate {
            version: Version::V3,
            serial_number: SerialNumber::from(self.serial),
            signature: pss_with_sha384()?,
            issuer: name(issuer)?,
            validity: Validity {
                not_before: UtcTime::from_unix_duration(START_OF_2020)?.into(),
                not_after: UtcTime::from_unix_duration(START_OF_2049)?.into(),
            },
            subject: name(self.subject)?,
            subject_public_key_info: SubjectPublicKeyInfoOwned::from_der(self.key)?,
            issuer_unique_id: None,
            subject_unique_id: None,
            extensions: Some(self.extensions),
        };
        let mut signature = vec![0; issuer_key.public_modulus_len()];
        let signed = tbs_certificate.to_der()?;
        issuer_key.sign(&RSA_PSS_SHA384, &SystemRandom::new(), &signed, &mut signature)?;
        let certificate = Certificate {
            tbs_certificate,
            signature_algorithm: pss_with_sha384()?,
            signature: BitString::from_bytes(&signature)?,
        };
        Ok(certificate.to_der()?)
    }
}

pub(crate) fn authority_extensions(depth: Option<u8>) -> Result<Vec<Extension>, Failure> {
    let constraints = BasicConstraints { ca: true, path_len_constraint: depth };
    let usage = KeyUsage(KeyUsages::KeyCertSign | KeyUsages::CRLSign);
    Ok(vec![
        extension(BasicConstraints::OID, true, constraints.to_der()?)?,
        extension(KeyUsage::OID, true, usage.to_der()?)?,
    ])
}

/// A Milan VCEK's statement of its chip and patch level.
pub(crate) fn vcek_extensions(chip_id: &[u8], tcb: [u8; 8]) -> Result<Vec<Extension>, Failure> {
    let [bootloader, tee, .., snp, microcode] = tcb;
    let values = [
        ("1", 0u8.to_der()?),
        ("2", Ia5StringRef::new("Milan-B0")?.to_der()?),
        ("3.1", bootloader.to_der()?),
        ("3.2", tee.to_der()?),
        ("3.3", snp.to_der()?),
        ("3.8", microcode.to_der()?),
        ("4", chip_id.to_vec()),
    ];
    let amd = |(arc, value)| extension(format!("1.3.6.1.4.1.3704.1.{arc}").parse()?, false, value);
    values.into_iter().map(amd).collect()
}

fn extension(id: ObjectIdentifier, critical: bool, value: Vec<u8>) -> Result<Extension, Failure> {
    Ok(Extension { extn_id: id, critical, extn_value: OctetString::new(value)? })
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
