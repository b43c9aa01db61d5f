//! The attestation result: an EAR (draft-ietf-rats-ear-03) as COSE_Sign1.

use coset::cbor::Value;
use coset::{CoseSign1Builder, HeaderBuilder, TaggedCborSerializable, iana};
use surety_protocol::handshake::Subject;
use surety_protocol::key::SigningKey;
use surety_protocol::{Digest, Timestamp};

use crate::Appraised;

const PROFILE: &str = "tag:ietf.org,2026:rats/ear#03";

const EXPIRES: i64 = 4;
const ISSUED: i64 = 6;
const NONCE: i64 = 10;
const EAT_PROFILE: i64 = 265;
const SUBMODULES: i64 = 266;
const STATUS: i64 = 1000;
const POLICY_IDS: i64 = 1003;
const VERIFIER_ID: i64 = 1004;
/// From CWT's range for private use.
const SURETY_CLAIMS: i64 = -70_100;

const AFFIRMING: i64 = 2;
const WARNING: i64 = 32;

#[derive(Debug, thiserror::Error)]
#[error("the attestation result could not be encoded or signed")]
pub struct EarError;

pub struct Ear<'a> {
    pub appraised: &'a Appraised,
    pub subject: &'a Subject,
    pub spiffe_id: &'a str,
    /// The digest of the profile that was met.
    pub profile: Digest,
    pub nonce: &'a [u8],
    pub issued: Timestamp,
    pub expires: Timestamp,
}

impl Ear<'_> {
    pub fn sign(&self, key: &SigningKey, key_id: &str) -> Result<Vec<u8>, EarError> {
        let mut payload = Vec::new();
        coset::cbor::into_writer(&self.claims()?, &mut payload).map_err(|_| EarError)?;
        let header = HeaderBuilder::new().algorithm(iana::Algorithm::ES256).key_id(key_id.into());
        let signed = CoseSign1Builder::new()
            .protected(header.build())
            .payload(payload)
            .try_create_signature(&[], |message| key.sign(message).map(|signature| signature.0))
            .map_err(|_| EarError)?;
        signed.build().to_tagged_vec().map_err(|_| EarError)
    }

    fn claims(&self) -> Result<Value, EarError> {
        let trust = self.appraised.trust();
        let surety = Value::Map(vec![
            ("spiffe_id".into(), self.spiffe_id.into()),
            ("workload".into(), self.subject.key.id().to_string().into()),
            ("trust".into(), Value::serialized(trust).map_err(|_| EarError)?),
        ]);
        // A reader that knows nothing of Surety's claims must not take a simulator for hardware.
        let status = if trust.simulated { WARNING } else { AFFIRMING };
        let appraisal = map([
            (STATUS, status.into()),
            (POLICY_IDS, Value::Array(vec![self.profile.to_string().into()])),
            (SURETY_CLAIMS, surety),
        ]);
        let build = concat!("surety ", env!("CARGO_PKG_VERSION"));
        Ok(map([
            (EXPIRES, self.expires.unix_seconds().into()),
            (ISSUED, self.issued.unix_seconds().into()),
            (NONCE, self.nonce.into()),
            (EAT_PROFILE, PROFILE.into()),
            (SUBMODULES, Value::Map(vec![(trust.platform.to_string().into(), appraisal)])),
            (VERIFIER_ID, map([(0, "Surety".into()), (1, build.into())])),
        ]))
    }
}

fn map<const N: usize>(entries: [(i64, Value); N]) -> Value {
    Value::Map(entries.into_iter().map(|(label, value)| (label.into(), value)).collect())
}
