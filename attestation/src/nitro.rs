//! AWS Nitro's attestation documents: a NitroTPM's, or an enclave's.

use std::collections::BTreeMap;

use coset::{CborSerializable, CoseSign1, TaggedCborSerializable, iana};
use serde::Deserialize;
use serde_bytes::ByteBuf;
use surety_base::{Code, Digest, Platform, Refusal, Timestamp};

use crate::check::{Checks, malformed, unsupported, within_limit};
use crate::key::PublicKey;
use crate::roots::{Root, Vendor};
use crate::tpm::{Hash, Pcrs};
use crate::x509::{self, Chain};
use crate::{Roots, foreign};

/// A document whose signature has been checked.
#[derive(Clone, Debug)]
pub struct Document {
    is_enclave: bool,
    module_id: String,
    pub(crate) timestamp: Timestamp,
    pcrs: Pcrs,
    nonce: Option<Vec<u8>>,
    pub(crate) user_data: Option<Vec<u8>>,
    pub(crate) public_key: Option<Vec<u8>>,
}

/// A document of which nothing is checked but its layout.
pub(crate) struct RawDocument {
    message: CoseSign1,
    pub(crate) claims: Document,
    /// The signer's first.
    pub(crate) certificates: Vec<Vec<u8>>,
}

/// A member that the requester left out is null.
#[derive(Deserialize)]
struct Payload {
    module_id: String,
    digest: String,
    timestamp: i64,
    pcrs: Option<BTreeMap<u8, ByteBuf>>,
    nitrotpm_pcrs: Option<BTreeMap<u8, ByteBuf>>,
    certificate: ByteBuf,
    cabundle: Vec<ByteBuf>,
    public_key: Option<ByteBuf>,
    user_data: Option<ByteBuf>,
    nonce: Option<ByteBuf>,
}

impl Document {
    /// The instance's id, and then the TPM's or the enclave's.
    pub fn module_id(&self) -> &str {
        &self.module_id
    }

    /// Every PCR, in the SHA-384 bank.
    pub fn pcrs(&self) -> &Pcrs {
        &self.pcrs
    }

    /// The bytes that the requester chose, if it chose any.
    pub fn nonce(&self) -> Option<&[u8]> {
        self.nonce.as_deref()
    }

    /// Whether it is an enclave in debug mode, which shows only as zeros in place of its image's PCRs.
    pub fn allows_debug(&self) -> bool {
        let is_zero = |index| self.pcrs.get(Hash::Sha384, index).is_none_or(|it| it == [0; 48]);
        self.is_enclave && (0..3).all(is_zero)
    }

    pub(crate) fn platform(&self) -> Platform {
        if self.is_enclave { Platform::NitroEnclave } else { Platform::NitroTpm }
    }

    /// The EC2 instance. For an enclave, its parent.
    pub(crate) fn instance(&self) -> Option<&str> {
        self.module_id.rsplit_once('-').map(|(instance, _)| instance)
    }

    /// An enclave's image, or a digest of the PCRs that measure an instance's boot.
    pub(crate) fn measurement(&self) -> String {
        let value = |index| self.pcrs.get(Hash::Sha384, index).unwrap_or_default();
        match self.is_enclave {
            true => hex::encode(value(0)),
            false => Digest::of((0..16).map(value).collect::<Vec<_>>().concat()).to_hex(),
        }
    }
}

impl RawDocument {
    pub(crate) fn parse(file: &[u8]) -> Result<Self, Refusal> {
        within_limit("the Nitro document", file, 64)?;
        let message = CoseSign1::from_slice(file).or_else(|_| CoseSign1::from_tagged_slice(file));
        let message = message.or_else(|error| {
            foreign::refuse_text(file)?;
            if !foreign::is_nitro_document(file) {
                foreign::refuse(file)?;
            }
            Err(malformed(format!("it is not a COSE_Sign1 message: {error}")))
        })?;
        let payload: Payload = serde_cbor::from_slice(
            message.payload.as_deref().unwrap_or_default(),
        )
        .map_err(|error| {
            let error = surety_base::excerpt(&error.to_string(), 200);
            malformed(format!("its payload is not a Nitro document's: {error}"))
        })?;
        let header = &message.protected.header;
        if header.alg != Some(coset::Algorithm::Assigned(iana::Algorithm::ES384))
            || !header.crit.is_empty()
            || payload.digest != "SHA384"
        {
            return Err(unsupported(
                "the document is not signed with ES384, or its PCRs are not SHA-384",
            ));
        }
        let (is_enclave, values) = match (payload.pcrs, payload.nitrotpm_pcrs) {
            (Some(values), None) => (true, values),
            (None, Some(values)) => (false, values),
            _ => return Err(malformed("it needs one of `pcrs` and `nitrotpm_pcrs`")),
        };
        if values.is_empty() || values.values().any(|value| value.len() != Hash::Sha384.length()) {
            return Err(malformed("it has no PCR, or one that is not 48 bytes long"));
        }
        let pcrs = values.into_iter().map(|(index, it)| ((Hash::Sha384, index), it.into_vec()));
        let claims = Document {
            is_enclave,
            module_id: payload.module_id,
            timestamp: Timestamp::from_unix_millis(payload.timestamp),
            pcrs: Pcrs(pcrs.collect()),
            nonce: payload.nonce.map(ByteBuf::into_vec),
            user_data: payload.user_data.map(ByteBuf::into_vec),
            public_key: payload.public_key.map(ByteBuf::into_vec),
        };
        let certificates = [payload.certificate].into_iter().chain(payload.cabundle);
        Ok(Self { message, claims, certificates: certificates.map(ByteBuf::into_vec).collect() })
    }
}

/// Makes every check that it can. The result counts only if none of them has failed.
pub(crate) fn examine(
    file: &[u8],
    revocation_lists: &[u8],
    roots: &Roots,
    at: Timestamp,
    checks: &mut Checks,
) -> Option<(Document, Root)> {
    let parsed = RawDocument::parse(file).and_then(|raw| {
        x509::parse_all(&raw.certificates)?;
        let description = if raw.claims.is_enclave { "an enclave's" } else { "a NitroTPM's" };
        Ok((raw, description.to_owned()))
    });
    let RawDocument { message, claims, certificates } =
        checks.attempt("nitro.format", "a Nitro attestation document", parsed)?;
    let offered = x509::parse_all(&certificates).ok()?;
    let leaf = offered.first()?;
    let chain = match leaf.is_ca() {
        true => Err(Refusal::new(Code::InvalidCertificate, "the signer's certificate is a CA's")),
        false => Chain::build(leaf, &offered, roots.of(Vendor::Aws), at),
    };
    let names = ["nitro.chain", "nitro.validity", "nitro.revocation"];
    let chain = Chain::check(chain, names, revocation_lists, 0, at, checks);
    let signed = PublicKey::from_spki(leaf.public_key()).is_ok_and(|key| {
        key.verifies_fixed(Hash::Sha384, &message.tbs_data(&[]), &message.signature)
    });
    checks.require(
        "nitro.signature",
        signed,
        Code::BadSignature,
        "the document signed by the certificate's key",
        if signed {
            "a valid signature"
        } else {
            "a signature that this key did not make over these bytes"
        },
    );
    Some((claims, chain?.root.clone()))
}
