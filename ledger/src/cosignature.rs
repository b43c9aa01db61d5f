//! Witnesses' signatures on checkpoints, as C2SP's `tlog-cosignature` defines them.

use std::fmt;
use std::str::FromStr;

use aws_lc_rs::signature::{ED25519, ML_DSA_44, UnparsedPublicKey};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use signed_note::Signature;
use surety_base::{Code, Refusal, Timestamp};
use surety_protocol::api::audit::Cosigned;

use crate::tree::{Hash, TreeHead, extends};

/// A signed note must be read with at least so many signatures.
const MOST_LINES: usize = 16;

#[derive(Clone)]
pub struct WitnessKey {
    name: String,
    id: u32,
    algorithm: Algorithm,
    public: Vec<u8>,
}

#[derive(Clone, Copy)]
enum Algorithm {
    Ed25519,
    MlDsa44,
}

/// A witness has seen every entry that is being checked.
#[derive(Debug, Serialize)]
pub struct Witnessed {
    pub witness: String,
    /// By its own clock.
    pub at: Timestamp,
}

impl fmt::Display for Witnessed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "The witness `{}` had seen these entries in the log by {}.",
            self.witness, self.at
        )
    }
}

/// What a verifier has checked so far, and needs the witnesses to have seen.
pub(crate) struct Claim<'a> {
    /// Its signature has been verified.
    pub(crate) checkpoint: &'a str,
    /// How many of the log's first entries a cosignature must cover.
    pub(crate) size: u64,
}

/// The checkpoint's text with the signature lines of a witness's answer. `None` if that has none.
pub fn cosigned_note(checkpoint: &str, answer: &str) -> Option<String> {
    let lines = answer.lines().filter(|line| Signature::from_bytes(line.as_bytes()).is_ok());
    let lines: String = lines
        .filter(|line| !line.contains(char::is_control))
        .take(MOST_LINES)
        .map(|line| format!("{line}\n"))
        .collect();
    checkpoint
        .split_once("\n\n")
        .filter(|_| !lines.is_empty())
        .map(|(text, _)| format!("{text}\n\n{lines}"))
}

impl FromStr for WitnessKey {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let read = || {
            let (name, rest) = text.trim().split_once('+')?;
            let (id, typed) = rest.split_once('+')?;
            let (id, typed) =
                (u32::from_str_radix(id, 16).ok()?, BASE64_STANDARD.decode(typed).ok()?);
            let (algorithm, public) = match typed.as_slice() {
                [4, public @ ..] if public.len() == 32 => (Algorithm::Ed25519, public.to_vec()),
                [6, public @ ..] if public.len() == 1312 => (Algorithm::MlDsa44, public.to_vec()),
                _ => return None,
            };
            (id == signed_note::key_id(name, &typed)).then(|| Self {
                name: name.to_owned(),
                id,
                algorithm,
                public,
            })
        };
        let fix =
            "give its Ed25519 or ML-DSA-44 cosigning key as `NAME+ID+KEY`, or a file that holds it";
        read().ok_or_else(|| {
            Refusal::new(Code::InvalidRequest, format!("this is not a witness's key: {fix}"))
        })
    }
}

impl Claim<'_> {
    /// Every one of `witnesses` is required.
    pub(crate) fn check(
        &self,
        witnesses: &[WitnessKey],
        cosigned: &[Cosigned],
    ) -> Result<Vec<Witnessed>, Refusal> {
        let check = |key: &WitnessKey| {
            let at = cosigned.iter().find_map(|it| self.time_of(key, it)).ok_or_else(|| {
                let fix = "if the witness had not seen them yet, get the file again";
                Refusal::new(
                    Code::NotWitnessed,
                    format!("no cosignature of `{}` covers these entries: {fix}", key.name),
                )
            })?;
            Ok(Witnessed { witness: key.name.clone(), at })
        };
        witnesses.iter().map(check).collect()
    }

    fn time_of(&self, key: &WitnessKey, Cosigned { note, proof }: &Cosigned) -> Option<Timestamp> {
        let ((ours, _), (theirs, signatures)) = (Text::of(self.checkpoint)?, Text::of(note)?);
        let proof: Vec<_> =
            proof.iter().map(|it| Hash::parse_hash(it).ok()).collect::<Option<_>>()?;
        let is_consistent = match theirs.tree.size >= ours.tree.size {
            true => extends(theirs.tree, ours.tree, &proof),
            false => extends(ours.tree, theirs.tree, &proof),
        };
        let covers = theirs.origin == ours.origin && theirs.tree.size >= self.size && is_consistent;
        signatures.lines().find_map(|line| key.verify(&theirs, line)).filter(|_| covers)
    }
}

/// What a checkpoint says.
struct Text<'a> {
    /// Without its last newline.
    lines: &'a str,
    origin: &'a str,
    tree: TreeHead,
}

impl<'a> Text<'a> {
    /// Also returns the signature lines.
    fn of(note: &'a str) -> Option<(Self, &'a str)> {
        let (lines, signatures) = note.split_once("\n\n")?;
        let tree = crate::Checkpoint::unverified(note)?.tree();
        Some((Self { lines, origin: lines.lines().next()?, tree }, signatures))
    }
}

impl WitnessKey {
    fn verify(&self, text: &Text, line: &str) -> Option<Timestamp> {
        let signed = Signature::from_bytes(line.as_bytes()).ok();
        let signed = signed.filter(|it| it.name() == self.name && it.id() == self.id)?;
        let (time, signature) = signed.signature().split_first_chunk()?;
        let seconds = i64::from_be_bytes(*time);
        let verdict = match self.algorithm {
            Algorithm::Ed25519 => {
                let message = format!("cosignature/v1\ntime {seconds}\n{}\n", text.lines);
                UnparsedPublicKey::new(&ED25519, &self.public).verify(message.as_bytes(), signature)
            }
            Algorithm::MlDsa44 => {
                let sized = |text: &str| {
                    Some([&[u8::try_from(text.len()).ok()?], text.as_bytes()].concat())
                };
                let (start, end) = (0_u64.to_be_bytes(), text.tree.size.to_be_bytes());
                let parts: [&[u8]; 7] = [
                    b"subtree/v1\n\0",
                    &sized(&self.name)?,
                    time,
                    &sized(text.origin)?,
                    &start,
                    &end,
                    &text.tree.root.0,
                ];
                UnparsedPublicKey::new(&ML_DSA_44, &self.public).verify(&parts.concat(), signature)
            }
        };
        (verdict.is_ok() && seconds > 0).then(|| Timestamp::from_unix_seconds(seconds))
    }
}
