//! Intel TDX quotes, and the certificates and collateral behind them.

pub(crate) mod collateral;
pub(crate) mod pck;
mod quote;
mod report;
mod tcb;

use surety_base::{Code, Digest, Refusal, Timestamp};

use crate::check::{Checks, malformed};
use crate::key::{Curve, PublicKey};
use crate::roots::Root;
use crate::tpm::{Hash, replay};
use crate::x509::{self, Chain};
use crate::{Evidence, Roots, TdxEvidence};
use collateral::{Kind, Scope};
use tcb::Tcb;

pub(crate) use pck::Pck;
pub(crate) use quote::{RawQuote, Register};
pub(crate) use report::Allowance;
pub use report::Report;
pub use tcb::TcbStatus;

/// RTMR 3 is for the running system, whose events the firmware's log cannot know of.
pub(crate) const FIRMWARES_RTMRS: usize = 3;

/// Makes every check that it can. The result counts only if none of them has failed.
pub(crate) fn examine(
    tdx: &TdxEvidence,
    Evidence { certificates, revocation_lists, .. }: &Evidence,
    roots: &Roots,
    at: Timestamp,
    checks: &mut Checks,
) -> Option<(Report, Root)> {
    let parsed = RawQuote::parse(&tdx.quote).and_then(|raw| {
        let logged = tdx.event_log.as_deref().map(replay_registers).transpose()?;
        let description = format!("a version {} quote", raw.version);
        Ok(((raw, logged), description))
    });
    let (raw, logged) = checks.attempt("tdx.format", "an Intel TDX quote", parsed)?;
    let found = x509::parse_all(&raw.certificates).and_then(|offered| {
        let leaf = offered.first().ok_or_else(|| malformed("the quote has no certificate"))?;
        let (pck, key) = (Pck::read(leaf)?, PublicKey::from_spki(leaf.public_key())?);
        let description =
            format!("the {} CA's, for the FMSPC {}", pck.authority, hex::encode(pck.fmspc));
        Ok(((offered, pck, key), description))
    });
    let (offered, pck, key) =
        checks.attempt("tdx.certificate", "the certificate of the platform's key", found)?;
    let names = ["tdx.chain", "tdx.validity", "tdx.revocation"];
    let chain =
        Chain::check(pck::chain(&offered, roots, at), names, revocation_lists, 0, at, checks);
    check_signatures(&raw, &key, checks);
    if checks.refusal().is_some() {
        return None;
    }

    let scope = Scope { pck: &pck, root: chain?.root, revocation_lists, at };
    let open = |kind, file: &Option<Vec<u8>>| scope.open(kind, file.as_deref(), certificates);
    let documents = open(Kind::TcbInfo, &tdx.tcb_info)
        .and_then(|first| Ok([first, open(Kind::QeIdentity, &tdx.qe_identity)?]));
    let tcb = match documents {
        // The signatures hold without it. Whoever needs the status refuses the quote later.
        Err(why) if why.code == Code::Unavailable => {
            checks.skip("tdx.collateral", &why.message);
            checks.skip("tdx.tcb_level", "there is no usable collateral");
            Err(why.message)
        }
        documents => {
            let described = documents.map(|it| (it, "both, signed and current".to_owned()));
            let expected = "Intel's TCB info and the quoting enclave's identity";
            let documents = checks.attempt("tdx.collateral", expected, described)?;
            let tcb = Tcb::of(&raw.body, &raw.enclave, &pck, &documents).map(|tcb| {
                let description = format!("a level of Intel's evaluation {}", tcb.evaluation);
                (tcb, description)
            });
            Ok(checks.attempt("tdx.tcb_level", "a patch level that Intel vouches for", tcb)?)
        }
    };
    let root = scope.root.clone();
    Some((Report { version: raw.version, body: raw.body.clone(), pck, tcb, logged }, root))
}

/// From the platform's key to the quoting enclave, from that to the attestation key, and from that to the quote.
fn check_signatures(raw: &RawQuote, platform_key: &PublicKey, checks: &mut Checks) {
    let hash = Digest::of([raw.key, raw.authentication_data].concat());
    let attestation_key = PublicKey::Ec { curve: Curve::P256, point: [&[4], raw.key].concat() };
    for (name, holds, expected, fault) in [
        (
            "tdx.enclave_report",
            is_signed(platform_key, raw.enclave.signed, raw.enclave_signature),
            "the quoting enclave's report, signed by the platform's key",
            "a signature that this key did not make over these bytes",
        ),
        (
            "tdx.key",
            raw.enclave.report_data.starts_with(hash.as_bytes()),
            "an attestation key that the enclave's report names",
            "another key",
        ),
        (
            "tdx.signature",
            is_signed(&attestation_key, raw.signed, raw.signature),
            "the quote, signed by the attestation key",
            "a signature that this key did not make over these bytes",
        ),
    ] {
        checks.require(
            name,
            holds,
            Code::BadSignature,
            expected,
            if holds { expected } else { fault },
        );
    }
}

fn is_signed(key: &PublicKey, message: &[u8], signature: &[u8]) -> bool {
    key.verifies_fixed(Hash::Sha256, message, signature)
}

/// The RTMRs that a CCEL gives. It numbers them from 1, since 0 stands for MRTD.
fn replay_registers(log: &[u8]) -> Result<[Register; 4], Refusal> {
    let replayed = replay(log)?;
    let values = [1, 2, 3, 4].map(|index| replayed.get(Hash::Sha384, index)?.try_into().ok());
    if values == [None; 4] {
        return Err(malformed("the event log extends no RTMR: give the CCEL, and not a TPM's log"));
    }
    Ok(values.map(|value| value.unwrap_or([0; 48])))
}
