//! The messages of the attestation handshake, and the binding that evidence covers.

use aws_lc_rs::digest::{SHA512, digest};
use serde::{Deserialize, Serialize};

pub use crate::digest::join_fields;
use crate::key::PublicKey;
use crate::{Bytes, Code, Digest, Refusal, Secret, TenantId, Trust};

const BINDING_LABEL: &[u8] = b"surety identity binding v1";
/// RFC 9266's label for a TLS 1.3 channel binding, which is 32 bytes long.
pub const EXPORTER_LABEL: &[u8] = b"EXPORTER-Channel-Binding";
pub const MAX_SUBJECTS: usize = 256;

#[derive(Debug, Serialize, Deserialize)]
pub struct Challenge {
    pub nonce: Bytes,
}

/// A key, and the agent digest it will speak for. With no digest it speaks for the runtime.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Subject {
    pub digest: Option<Digest>,
    pub key: PublicKey,
}

/// Everything that one piece of evidence vouches for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Binding {
    pub nonce: Bytes,
    pub exporter: Bytes,
    pub configuration: Digest,
    pub subjects: Vec<Subject>,
}

impl Binding {
    /// The one encoding that is hashed into the report and that each key signs.
    pub fn encode(&self) -> Vec<u8> {
        let mut fields =
            vec![BINDING_LABEL, &self.nonce, &self.exporter, self.configuration.as_bytes()];
        for subject in &self.subjects {
            fields.push(subject.digest.as_ref().map_or(&[], |digest| digest.as_bytes()));
            fields.push(subject.key.as_bytes());
        }
        join_fields(&fields)
    }
}

/// What goes into an SEV-SNP report's `REPORT_DATA` for an encoded binding.
pub fn report_data(binding: &[u8]) -> [u8; 64] {
    let mut data = [0; 64];
    data.copy_from_slice(digest(&SHA512, binding).as_ref());
    data
}

/// A runtime's request for identities. It travels as CBOR.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Submission {
    pub tenant: TenantId,
    pub binding: Binding,
    /// Each subject's signature over the encoded binding, in order.
    pub signatures: Vec<Bytes>,
    pub evidence: Bytes,
    /// What the TPM recovered from this connection's activation challenge.
    pub activation: Option<Bytes>,
    #[serde(serialize_with = "Secret::reveal_optional")]
    pub enrolment_secret: Option<Secret>,
}

impl Submission {
    pub fn to_cbor(&self) -> Result<Vec<u8>, Refusal> {
        serde_cbor::to_vec(self).map_err(malformed)
    }

    pub fn from_cbor(bytes: &[u8]) -> Result<Self, Refusal> {
        serde_cbor::from_slice(bytes).map_err(malformed)
    }
}

fn malformed(error: serde_cbor::Error) -> Refusal {
    Refusal::new(Code::MalformedEvidence, format!("the submission is not as expected: {error}"))
}

/// The broker's answer when it accepts the platform: a verdict for each subject, in order.
#[derive(Debug, Serialize, Deserialize)]
pub struct Verdicts {
    pub subjects: Vec<Verdict>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Issued(IssuedIdentity),
    Refused(Refusal),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IssuedIdentity {
    pub spiffe_id: String,
    /// The X.509-SVID, in DER.
    pub certificate: Bytes,
    /// A duration, because a guest's clock cannot be trusted.
    pub lifetime_ms: u64,
    /// The attestation result, as COSE_Sign1.
    pub ear: Bytes,
    pub trust: Trust,
}
