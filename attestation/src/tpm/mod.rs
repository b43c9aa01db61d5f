//! TPM 2.0 quotes, PCRs, event logs and credential activation.

mod activation;
mod event_log;
mod pcrs;
mod wire;

use surety_base::{Code, Digest, Refusal, Timestamp};
use wire::Signature;
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::ExtendedKeyUsage;

use crate::check::{Checks, malformed};
use crate::key::PublicKey;
use crate::roots::{Root, Vendor};
use crate::x509::{self, Chain, der_items};
use crate::{Roots, TpmEvidence};

#[doc(hidden)]
pub use activation::CredentialKeys;
pub use activation::{Activated, Activation, Challenge};
pub(crate) use event_log::check_replay;
use event_log::is_firmwares;
#[doc(hidden)]
pub use event_log::replay;
pub(crate) use pcrs::Pcr;
pub use pcrs::{Hash, Pcrs};
#[doc(hidden)]
pub use wire::sized;
pub(crate) use wire::{Attest, Key};

const TCG_KEY_PURPOSES: &str = "2.23.133.8.";

/// A quote whose signature has been checked.
#[derive(Clone, Debug)]
pub struct Quote {
    nonce: Vec<u8>,
    hash: Hash,
    pub(crate) pcr_digest: Vec<u8>,
    pcrs: Option<Pcrs>,
    pub(crate) logged: Option<Pcrs>,
    pub(crate) key_id: Digest,
    /// The TPM's name for the key, if its public area came with it.
    pub(crate) key_name: Option<Vec<u8>>,
    /// As the evidence states it. Only an activation ties it to the quote.
    pub(crate) endorsement_key: Option<Digest>,
    pub(crate) certified: Option<(Certified, Root)>,
}

/// Which key a certificate chain vouches for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Certified {
    AttestationKey,
    EndorsementKey,
}

impl Quote {
    /// The qualifying data that the caller chose.
    pub fn nonce(&self) -> &[u8] {
        &self.nonce
    }

    /// The hash that the signature uses.
    pub fn signature_hash(&self) -> Hash {
        self.hash
    }

    /// The quoted PCRs and no others, if their values came with the quote.
    pub fn pcrs(&self) -> Option<&Pcrs> {
        self.pcrs.as_ref()
    }
}

/// The DER SubjectPublicKeyInfo of a key in any form that [`TpmEvidence::key`] takes.
#[doc(hidden)]
pub fn public_key_der(key: &[u8]) -> Result<Vec<u8>, Refusal> {
    Key::parse(key)?.public.to_spki()
}

/// Makes every check that it can. The result counts only if none of them has failed.
/// `vouched` is the key that an HCL report names.
pub(crate) fn examine(
    evidence: &TpmEvidence,
    vouched: Option<&PublicKey>,
    revocation_lists: &[u8],
    roots: &Roots,
    at: Timestamp,
    checks: &mut Checks,
) -> Option<Quote> {
    let parsed = Parts::parse(evidence, vouched).map(|parts| {
        let description = format!("a quote of {} PCRs", parts.attest.selection.len());
        (parts, description)
    });
    let Parts { attest, signature, key, endorsement_key, logged } =
        checks.attempt("tpm.format", "a TPM 2.0 quote, its signature and its key", parsed)?;
    let (key_id, endorsement_id) = (key.1, endorsement_key.as_ref().map(|key| key.1));

    let signed = signature.is_by(&key.0.public, attest.signed);
    let actual = format!(
        "{} {:?} signature with {}",
        if signed { "a valid" } else { "an invalid" },
        signature.scheme,
        signature.hash
    );
    checks.require(
        "tpm.signature",
        signed,
        Code::BadSignature,
        format!("a signature by the key {key_id}"),
        actual,
    );
    match &key.0.area {
        None => checks.skip("tpm.key_attributes", "the key came without its TPM attributes"),
        Some(area) => {
            let fit = area.missing_attributes.is_empty();
            let actual = if fit {
                "all three, by the word of the key's own file".to_owned()
            } else {
                format!("a key without {}", area.missing_attributes.join(", "))
            };
            checks.require(
                "tpm.key_attributes",
                fit,
                Code::UnrestrictedKey,
                "restricted, sign and fixedTPM",
                actual,
            );
        }
    }
    let pcrs =
        check_pcrs(&attest, signature.hash, evidence.pcrs.as_deref(), logged.as_ref(), checks);
    let certified = check_chain(
        &evidence.certificates,
        revocation_lists,
        &key.0.public,
        endorsement_key.as_ref().map(|key| &key.0.public),
        roots,
        at,
        checks,
    );
    Some(Quote {
        nonce: attest.nonce,
        hash: signature.hash,
        pcr_digest: attest.pcr_digest,
        pcrs,
        logged,
        key_id,
        key_name: key.0.area.map(|area| area.name),
        endorsement_key: endorsement_id,
        certified,
    })
}

struct Parts<'a> {
    attest: Attest<'a>,
    signature: Signature,
    key: (Key, Digest),
    endorsement_key: Option<(Key, Digest)>,
    logged: Option<Pcrs>,
}

impl<'a> Parts<'a> {
    fn parse(evidence: &'a TpmEvidence, vouched: Option<&PublicKey>) -> Result<Self, Refusal> {
        let with_id = |key: Key| key.public.id().map(|id| (key, id));
        let attest = Attest::parse(&evidence.quote)?;
        let key = match (vouched, &evidence.key) {
            (Some(key), _) => key.clone().into(),
            (None, Some(file)) => Key::parse(file)?,
            (None, None) => return Err(malformed("the quote came without its key")),
        };
        let endorsement_key =
            evidence.endorsement_key.as_deref().map(|file| with_id(Key::parse(file)?));
        Ok(Self {
            signature: Signature::parse(&evidence.signature, &key, &attest)?,
            attest,
            key: with_id(key)?,
            endorsement_key: endorsement_key.transpose()?,
            logged: evidence
                .event_log
                .as_deref()
                .map(replay)
                .transpose()?
                .filter(|pcrs| !pcrs.0.is_empty()),
        })
    }
}

/// The quoted PCRs, from the file or else from the log, if they give the quote's digest.
fn check_pcrs(
    attest: &Attest,
    hash: Hash,
    file: Option<&[u8]>,
    logged: Option<&Pcrs>,
    checks: &mut Checks,
) -> Option<Pcrs> {
    const NAME: &str = "tpm.pcr_digest";
    let (given, fix) = match (file, logged) {
        (Some(file), _) => (Pcrs::parse_for(file, &attest.selection), ""),
        (None, Some(logged)) => (
            Ok(with_reset_values(logged, &attest.selection)),
            ", from the log alone: add the PCR values",
        ),
        (None, None) => {
            checks.skip(NAME, "no PCR values came with the quote");
            return None;
        }
    };
    let quoted = given.and_then(|given| {
        let value = |pcr @ (bank, index): &Pcr| {
            given.0.get(pcr).cloned().ok_or_else(|| {
                Refusal::new(
                    Code::PcrMismatch,
                    format!("no value for {bank} PCR {index}, which is quoted"),
                )
            })
        };
        let values = attest.selection.iter().map(value).collect::<Result<Vec<_>, _>>()?;
        // With the signature's hash, whatever the banks are.
        match hash.of(&values.concat()) {
            digest if digest == attest.pcr_digest => Ok((
                Pcrs(attest.selection.iter().copied().zip(values).collect()),
                hex::encode(digest),
            )),
            _ if file.is_none() && !attest.selection.iter().all(is_firmwares) => Err(Refusal::new(
                Code::Unavailable,
                "the log alone does not give the quoted PCRs, since the running system extends some without logging: add the PCR values",
            )),
            digest => Err(Refusal::new(Code::PcrMismatch, hex::encode(digest) + fix)),
        }
    });
    checks.attempt(NAME, &hex::encode(&attest.pcr_digest), quoted)
}

fn with_reset_values(logged: &Pcrs, selection: &[Pcr]) -> Pcrs {
    let mut pcrs = logged.clone();
    for pcr @ (bank, index) in selection {
        pcrs.0.entry(*pcr).or_insert_with(|| {
            vec![if (17..=22).contains(index) { 0xFF } else { 0 }; bank.length()]
        });
    }
    pcrs
}

fn check_chain(
    bundle: &[u8],
    revocation_lists: &[u8],
    key: &PublicKey,
    endorsement_key: Option<&PublicKey>,
    roots: &Roots,
    at: Timestamp,
    checks: &mut Checks,
) -> Option<(Certified, Root)> {
    if bundle.is_empty() || !roots.has_tpm_roots() {
        let why = if bundle.is_empty() {
            "no certificate came with the quote"
        } else {
            "no TPM vendor's root is trusted"
        };
        ["tpm.certificate", "tpm.chain", "tpm.validity", "tpm.revocation"]
            .into_iter()
            .for_each(|name| checks.skip(name, why));
        return None;
    }
    let items = der_items(bundle);
    let found = items.as_ref().map_err(Clone::clone).and_then(|items| {
        let offered = x509::parse_all(items)?;
        let of = |wanted: Option<&PublicKey>| {
            offered
                .iter()
                .find(|each| {
                    wanted.is_some()
                        && PublicKey::from_spki(each.public_key()).ok().as_ref() == wanted
                })
                .cloned()
        };
        match (of(Some(key)), of(endorsement_key)) {
            (Some(leaf), _) | (None, Some(leaf)) if !is_for_a_tpm(&leaf) => Err(Refusal::new(
                Code::InvalidCertificate,
                "the key's certificate is a CA's, or is for another use than a TPM's",
            )),
            // A vendor certifies an EK for decryption only.
            (Some(leaf), _)
                if !leaf
                    .key_usage()
                    .is_ok_and(|usage| usage.is_none_or(|it| it.value.digital_signature())) =>
            {
                Err(Refusal::new(
                    Code::InvalidCertificate,
                    "the key's certificate is not for signing",
                ))
            }
            (Some(leaf), _) => {
                Ok(((Certified::AttestationKey, leaf, offered), "the attestation key's".to_owned()))
            }
            (_, Some(leaf)) => {
                Ok(((Certified::EndorsementKey, leaf, offered), "the endorsement key's".to_owned()))
            }
            _ => Err(Refusal::new(Code::InvalidCertificate, "only certificates of other keys")),
        }
    });
    let (certified, leaf, offered) = checks.attempt(
        "tpm.certificate",
        "a certificate of the attestation or endorsement key",
        found,
    )?;
    let chain = Chain::build(&leaf, &offered, roots.of(Vendor::Tpm), at);
    let lists =
        der_items(revocation_lists).map(|own| [own.concat(), roots.tpm_lists.clone()].concat());
    let chain = Chain::check(
        chain,
        ["tpm.chain", "tpm.validity", "tpm.revocation"],
        lists.as_deref().unwrap_or(revocation_lists),
        0,
        at,
        checks,
    )?;
    Some((certified, chain.root.clone()))
}

/// A vendor's root may also sign for its web servers. Google states no use at all.
fn is_for_a_tpm(leaf: &X509Certificate) -> bool {
    let is_tcgs = |usage: &ExtendedKeyUsage| {
        usage.other.iter().any(|id| id.to_id_string().starts_with(TCG_KEY_PURPOSES))
    };
    !leaf.is_ca()
        && leaf.extended_key_usage().is_ok_and(|usage| usage.is_none_or(|it| is_tcgs(it.value)))
}
