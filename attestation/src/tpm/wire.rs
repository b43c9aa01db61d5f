//! A TPM's quotes, signatures and keys.

use surety_base::Refusal;
use tpm2_protocol::TpmUnmarshal;
use tpm2_protocol::data::{
    TpmAlgId, TpmEccCurve, TpmaObject, TpmsAttest, TpmtPublic, TpmtSignature, TpmuAttest,
    TpmuPublicId, TpmuPublicParms, TpmuSignature, TpmuSymKeyBits,
};
use x509_parser::asn1_rs::FromDer;
use x509_parser::x509::SubjectPublicKeyInfo;

use super::pcrs::{Hash, Pcr, selected};
use crate::check::{malformed, unsupported, within_limit};
use crate::foreign;
use crate::key::{Curve, PublicKey, Scheme, ecdsa_signature};
use crate::x509::{self, der_items};

/// `TPM_GENERATED_VALUE`. A restricted key signs nothing that starts with it, unless the TPM made it.
const MAGIC: &[u8] = b"\xffTCG";
const ATTEST_QUOTE: &[u8] = &[0x80, 0x18];

pub(crate) struct Attest<'a> {
    pub(crate) signed: &'a [u8],
    pub(crate) nonce: Vec<u8>,
    pub(crate) selection: Vec<Pcr>,
    pub(crate) pcr_digest: Vec<u8>,
}

impl<'a> Attest<'a> {
    pub(crate) fn parse(file: &'a [u8]) -> Result<Self, Refusal> {
        within_limit("the quote", file, 64)?;
        foreign::refuse(file)?;
        let signed = without_size(file);
        let Some(after_magic) = signed.strip_prefix(MAGIC) else {
            return Err(malformed("it does not start with the TPM's magic value, ff544347"));
        };
        if after_magic.len() >= 2 && !after_magic.starts_with(ATTEST_QUOTE) {
            return Err(malformed("it is an attestation of another type than a quote"));
        }
        let attest: TpmsAttest = whole("the quote", signed)?;
        let TpmuAttest::Quote(quote) = attest.attested else {
            return Err(malformed("it is not a quote"));
        };
        let banks =
            quote.pcr_select.iter().map(|bank| selected(bank.hash.value(), &bank.pcr_select));
        let selection = banks.collect::<Result<Vec<_>, _>>()?.concat();
        Ok(Self {
            signed,
            nonce: attest.extra_data.to_vec(),
            selection,
            pcr_digest: quote.pcr_digest.to_vec(),
        })
    }
}

pub(crate) struct Signature {
    pub(crate) scheme: Scheme,
    pub(crate) hash: Hash,
    bytes: Vec<u8>,
}

impl Signature {
    /// A bare signature names no hash, but the quote's PCR digest was made with the same one.
    pub(crate) fn parse(file: &[u8], key: &Key, attest: &Attest) -> Result<Self, Refusal> {
        let bare = match &key.public {
            PublicKey::Rsa { modulus, .. } if file.len() == modulus.len() => {
                Some(if key.uses_pss { Scheme::RsaPss } else { Scheme::Rsassa })
            }
            PublicKey::Ec { .. } if file.first() == Some(&0x30) => Some(Scheme::Ecdsa),
            _ => None,
        };
        let implied = Hash::ALL.into_iter().find(|hash| hash.length() == attest.pcr_digest.len());
        if let Some((scheme, hash)) = bare.zip(implied) {
            // A key with no public area does not say how it pads.
            let padded = Self { scheme: Scheme::RsaPss, hash, bytes: file.to_vec() };
            let is_pss = key.area.is_none() && padded.is_by(&key.public, attest.signed);
            return Ok(if is_pss { padded } else { Self { scheme, ..padded } });
        }
        let (scheme, hash, bytes) = match whole::<TpmtSignature>("the signature", file)?.signature {
            TpmuSignature::Rsassa(rsa) => (Scheme::Rsassa, rsa.hash, rsa.sig.to_vec()),
            TpmuSignature::Rsapss(rsa) => (Scheme::RsaPss, rsa.hash, rsa.sig.to_vec()),
            TpmuSignature::Ecdsa(ec) => {
                (Scheme::Ecdsa, ec.hash, ecdsa_signature(&ec.signature_r, &ec.signature_s))
            }
            _ => return Err(unsupported("the signature is not RSASSA, RSA-PSS or ECDSA")),
        };
        Ok(Self { scheme, hash: Hash::from_id(hash.value())?, bytes })
    }

    pub(crate) fn is_by(&self, key: &PublicKey, message: &[u8]) -> bool {
        key.verifies(self.scheme, self.hash, message, &self.bytes)
            || (self.scheme == Scheme::RsaPss
                && key.verifies_with_longest_salt(self.hash, message, &self.bytes))
    }
}

/// A key, with its public area if the file had one.
#[derive(Clone, Debug)]
pub(crate) struct Key {
    pub(crate) public: PublicKey,
    pub(crate) area: Option<PublicArea>,
    uses_pss: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct PublicArea {
    /// The TPM's name for the key, which covers its attributes.
    pub(crate) name: Vec<u8>,
    pub(crate) name_hash: Hash,
    /// What an attestation key needs and this one lacks.
    pub(crate) missing_attributes: Vec<&'static str>,
    pub(crate) aes_key_bytes: Option<usize>,
}

impl From<PublicKey> for Key {
    fn from(public: PublicKey) -> Self {
        Self { public, area: None, uses_pss: false }
    }
}

impl Key {
    pub(crate) fn parse(file: &[u8]) -> Result<Self, Refusal> {
        within_limit("the key", file, 64)?;
        // A public area starts with a small number: its type, or its size.
        if matches!(file.first(), Some(0..=3)) {
            return Self::from_area(without_size(file));
        }
        let wrong = || malformed("the key is not PEM, DER, TPM2B_PUBLIC or TPMT_PUBLIC");
        let [der] = der_items(file).map_err(|_| wrong())?.try_into().map_err(|_| wrong())?;
        let public = match (SubjectPublicKeyInfo::from_der(&der), x509::parse(&der)) {
            (Ok((_, info)), _) => PublicKey::from_spki(&info)?,
            (_, Ok(certificate)) => PublicKey::from_spki(certificate.public_key())?,
            _ => PublicKey::from_pkcs1(&der).map_err(|_| wrong())?,
        };
        Ok(public.into())
    }

    fn from_area(bytes: &[u8]) -> Result<Self, Refusal> {
        let area: TpmtPublic = whole("the key", bytes)?;
        let (public, symmetric, uses_pss) = match (&area.parameters, &area.unique) {
            (TpmuPublicParms::Rsa(rsa), TpmuPublicId::Rsa(modulus)) => {
                let exponent =
                    Some(rsa.exponent.value()).filter(|stated| *stated != 0).unwrap_or(65_537);
                (
                    PublicKey::rsa(modulus, &exponent.to_be_bytes()),
                    rsa.symmetric,
                    rsa.scheme.scheme == TpmAlgId::Rsapss,
                )
            }
            (TpmuPublicParms::Ecc(ecc), TpmuPublicId::Ecc(point)) => {
                let curve = match ecc.curve_id {
                    TpmEccCurve::NistP256 => Curve::P256,
                    TpmEccCurve::NistP384 => Curve::P384,
                    TpmEccCurve::NistP521 => Curve::P521,
                    other => return Err(unsupported(format!("the curve {other}"))),
                };
                (PublicKey::ec(curve, &point.x, &point.y), ecc.symmetric, false)
            }
            _ => return Err(unsupported("the key is neither RSA nor on an elliptic curve")),
        };
        let needed = [
            (TpmaObject::RESTRICTED, "restricted"),
            (TpmaObject::SIGN_ENCRYPT, "sign"),
            (TpmaObject::FIXED_TPM, "fixedTPM"),
        ];
        let missing = needed.into_iter().filter(|(bit, _)| !area.object_attributes.contains(*bit));
        let name_hash = Hash::from_id(area.name_alg.value())?;
        let area = PublicArea {
            name: [area.name_alg.value().to_be_bytes().as_slice(), &name_hash.of(bytes)].concat(),
            name_hash,
            missing_attributes: missing.map(|(_, name)| name).collect(),
            aes_key_bytes: match symmetric.key_bits {
                TpmuSymKeyBits::Aes(bits) => Some(usize::from(bits.value() / 8)),
                _ => None,
            },
        };
        Ok(Self { public, area: Some(area), uses_pss })
    }
}

/// The contents, if `bytes` is a `TPM2B`.
fn without_size(bytes: &[u8]) -> &[u8] {
    match bytes.split_first_chunk() {
        Some((size, rest)) if usize::from(u16::from_be_bytes(*size)) == rest.len() => rest,
        _ => bytes,
    }
}

fn whole<T: TpmUnmarshal>(what: &str, bytes: &[u8]) -> Result<T, Refusal> {
    match T::unmarshal(bytes) {
        Ok((value, [])) => Ok(value),
        Ok((_, rest)) => Err(malformed(format!("{what} has {} bytes after its end", rest.len()))),
        Err(error) => Err(malformed(format!("{what} is truncated or damaged: {error}"))),
    }
}

/// A `TPM2B`.
#[doc(hidden)]
pub fn sized(bytes: &[u8]) -> Vec<u8> {
    [(bytes.len() as u16).to_be_bytes().as_slice(), bytes].concat()
}
