//! The attestation result: an EAR (draft-ietf-rats-ear-03) as COSE_Sign1.

use coset::cbor::Value;
use coset::{
    CborSerializable, CoseSign1, CoseSign1Builder, HeaderBuilder, TaggedCborSerializable, iana,
};
use surety_base::key::{PublicKey, SigningKey};
use surety_base::{Bytes, Code, Digest, Refusal, Timestamp, Trust};

use crate::check::malformed;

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

#[doc(hidden)]
#[derive(Debug, thiserror::Error)]
#[error("the attestation result could not be encoded or signed")]
pub struct EarError;

#[doc(hidden)]
pub struct Ear<'a> {
    pub trust: &'a Trust,
    /// The SPIFFE ID and key that the evidence earned.
    pub identity: Option<(&'a str, Digest)>,
    /// The digest of the profile that was met.
    pub profile: Option<Digest>,
    /// See [`crate::Profile::is_conclusive`]. False without a profile.
    pub is_conclusive: bool,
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
        let trust = self.trust;
        let mut surety = vec![("trust".into(), Value::serialized(trust).map_err(|_| EarError)?)];
        if let Some((spiffe_id, workload)) = self.identity {
            surety.extend([
                ("spiffe_id".into(), spiffe_id.into()),
                ("workload".into(), workload.to_string().into()),
            ]);
        }
        // A reader that knows nothing of Surety's claims must not take a simulator
        // for hardware, or mere authenticity for an appraisal.
        let status = if trust.simulated || !self.is_conclusive { WARNING } else { AFFIRMING };
        let mut appraisal =
            vec![(STATUS.into(), status.into()), (SURETY_CLAIMS.into(), Value::Map(surety))];
        appraisal
            .extend(self.profile.map(|profile| {
                (POLICY_IDS.into(), Value::Array(vec![profile.to_string().into()]))
            }));
        let appraisal = Value::Map(appraisal);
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

/// The payload of an ES256 COSE_Sign1 message, such as an attestation result, if `key` signed it.
///
/// `key` is an uncompressed P-256 point: 4, and then the `x` and `y` of its JWK.
pub fn verify_signature(
    message: &[u8],
    key: &[u8],
    external_data: &[u8],
) -> Result<Vec<u8>, Refusal> {
    let key = PublicKey::try_from(Bytes(key.to_vec())).map_err(malformed)?;
    let parsed = CoseSign1::from_tagged_slice(message).or_else(|_| CoseSign1::from_slice(message));
    let mut signed =
        parsed.map_err(|error| malformed(format!("this is not a COSE_Sign1 message: {error}")))?;
    let algorithm = signed.protected.header.alg.as_ref().or(signed.unprotected.alg.as_ref());
    if algorithm != Some(&coset::Algorithm::Assigned(iana::Algorithm::ES256))
        || !signed.protected.header.crit.is_empty()
    {
        return Err(Refusal::new(Code::UnsupportedEvidence, "the message is not plain ES256"));
    }
    // RFC 9052 signs an empty header as no bytes, however it was written.
    if signed.protected.is_empty() {
        signed.protected.original_data = None;
    }
    let wrong = || Refusal::new(Code::BadSignature, "this key did not sign the message");
    signed.verify_signature(external_data, |signature, data| {
        key.verifies(data, signature).then_some(()).ok_or_else(wrong)
    })?;
    signed.payload.ok_or_else(|| malformed("the message has no payload"))
}
