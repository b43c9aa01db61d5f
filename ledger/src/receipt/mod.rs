//! One run's record in one file, and checking it with nothing but the log's key.

mod authority;
mod machines;
mod writer;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use surety_base::{
    AgentName, Bytes, Code, Digest, EntryId, PurposeName, Refusal, RunId, TenantId, Timestamp,
    Trust,
};
use surety_policy::Action;
use surety_protocol::api::audit::{LedgerRow, Witnessing};
use surety_protocol::api::bundle::Bundle;
use surety_protocol::canonical::StrictJson;
use surety_protocol::runtime::claim::Handback;

use crate::cosignature::Claim;
use crate::long_parts::{LongParts, is_long};
use crate::opened::altered;
use crate::tree::{self, Hash};
use crate::{Event, LogKey, Names, Opened, Private, WitnessKey, Witnessed};

pub use writer::{Grounds, ReceiptWriter};

const FORMAT: u32 = 1;
pub const MAX_RECEIPT_BYTES: usize = 256 << 20;
/// How every receipt starts, and no export does.
pub const RECEIPT_START: &str = r#"{"format""#;

#[derive(Deserialize)]
pub struct Receipt {
    pub tenant: TenantId,
    pub run: RunId,
    pub checkpoint: String,
    /// The run's, and those that they rest on, in the log's order.
    pub entries: Vec<Included>,
    pub evidence: BTreeMap<Digest, Bytes>,
    pub bundles: BTreeMap<Digest, Bundle>,
    pub names: Names,
    /// Set in a receipt that was made for the run's user.
    #[serde(default)]
    pub redaction: Option<Redaction>,
    #[serde(default)]
    pub witnessing: Witnessing,
}

/// What a user's receipt has in place of the bundles and decisions, which only auditors and admins get.
#[derive(Serialize, Deserialize)]
pub struct Redaction {
    /// By the id of each attestation, the text of the profile that it met.
    pub profiles: BTreeMap<EntryId, String>,
    /// By the id of each decision's entry, the call that it was about.
    pub actions: BTreeMap<EntryId, Action>,
    /// Whether the agent's output was refused, and is withheld with the replies that it could have come from.
    pub output_withheld: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Included {
    pub row: LedgerRow,
    #[serde(serialize_with = "tree::in_base64")]
    pub proof: Vec<Hash>,
}

/// The seal covers what no proof can: the names, and that nothing was left out.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    format: u32,
    receipt: Box<RawValue>,
    seal: String,
}

#[derive(Debug, Serialize)]
pub struct CheckedReceipt {
    pub run: RunId,
    pub user: String,
    pub agent: AgentName,
    pub digest: Digest,
    pub purpose: Option<PurposeName>,
    pub approvers: BTreeSet<String>,
    pub simulated: bool,
    pub machines: Vec<Trust>,
    #[serde(rename = "story")]
    pub timeline: Vec<Told>,
    pub proved: Vec<String>,
    pub witnessed: Vec<Witnessed>,
    /// What rests on the broker's word.
    pub asserted: BTreeSet<String>,
    /// What was left out because the receipt was made for the run's user.
    pub withheld: Vec<&'static str>,
    /// The last that an attested key signed.
    #[serde(skip)]
    pub handback: Option<Handback>,
    /// The versions of the project that the run's entries name.
    #[serde(skip)]
    pub bundles: BTreeSet<Digest>,
}

#[derive(Debug, Serialize)]
pub struct Told {
    pub at: Timestamp,
    pub position: u64,
    pub text: String,
}

/// A receipt whose entries are known to be in the log.
struct Audit<'a> {
    receipt: &'a Receipt,
    entries: BTreeMap<&'a EntryId, &'a Opened>,
    /// The run's own, in order. The first is its delegation.
    own: Vec<&'a Opened>,
    found: CheckedReceipt,
}

impl Redaction {
    fn withheld(&self) -> Vec<&'static str> {
        let always = [
            "The project's policies and settings.",
            "What each decision read, and the records that were looked up for it.",
        ];
        let output = self.output_withheld.then_some(
            "The agent's output, which was refused, and the replies and requests that could hold it.",
        );
        always.into_iter().chain(output).collect()
    }
}

impl Receipt {
    fn unseal(text: &str, key: &LogKey) -> Result<Self, Refusal> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let changed =
            || altered("the receipt is not as the broker wrote it: keep the file byte for byte");
        let file: File = serde_json::from_str(text).map_err(|_| changed())?;
        if text.contains(['\n', '\r']) {
            return Err(altered(
                "the receipt has line breaks, so an editor or a tool such as `jq` has reformatted it: \
                 its signature covers the bytes as the broker wrote them, so get it again",
            ));
        } else if file.format != FORMAT {
            return Err(altered(format!(
                "the receipt has format {}: it was changed, or needs a newer release of Surety",
                file.format
            )));
        }
        let receipt: Self = serde_json::from_str(file.receipt.get()).map_err(|_| changed())?;
        let signer = key.that_signs(&receipt.checkpoint);
        let signed = signer.and_then(|it| it.open_as(key.origin(), &file.seal)).ok_or_else(|| {
            Refusal::new(
                Code::BadSignature,
                "this key did not sign the receipt: it was changed, is another log's, or is from before this key",
            )
        })?;
        let has_one_spelling = serde_json::to_string(&file).is_ok_and(|again| again == text)
            && file.seal.lines().count() == 4;
        if signed != statement(Digest::of(file.receipt.get())).as_bytes() || !has_one_spelling {
            return Err(changed());
        }
        Ok(receipt)
    }

    /// Also returns the timeline. Long decisions are left without their arguments, or they would take the square of their size.
    fn open_entries(&self, key: &LogKey) -> Result<(Vec<Opened>, Vec<Told>), Refusal> {
        let tree = key.checkpoint(&self.checkpoint)?.tree();
        if !self.entries.is_sorted_by(|one, next| one.row.position < next.row.position) {
            return Err(altered("the receipt's entries are out of order"));
        }
        let (mut parts, mut rebuilt_bytes) = (LongParts::of_a_receipt(), 0);
        let open = |Included { row, proof }: &Included| {
            let mut opened = parts.open(row)?;
            let leaf = tree::leaf_hash(row.entry.get().as_bytes());
            if !tree::includes(tree, row.position, leaf, proof)
                || opened.entry.tenant != self.tenant
            {
                return Err(altered(format!(
                    "the entry at position {} is not in the signed log",
                    row.position
                )));
            }
            opened.stated =
                self.redaction.as_ref().and_then(|it| it.actions.get(&opened.entry.id)).cloned();
            let told = Told {
                at: opened.entry.at,
                position: opened.position,
                text: opened.tell(&self.names),
            };
            if let Some(Private::Decision { input, .. }) =
                opened.private.as_mut().filter(|_| is_long(row))
            {
                input.action.arguments = StrictJson::null();
            }
            if row.difference.is_some() {
                let kept = serde_json::to_vec(&opened.private).map_err(altered)?;
                rebuilt_bytes += kept.len() + told.text.len();
            }
            if rebuilt_bytes > MAX_RECEIPT_BYTES {
                return Err(too_large("the receipt's differences stand for"));
            }
            Ok((opened, told))
        };
        self.entries.iter().map(open).collect()
    }
}

/// Every certificate is judged at the time of its attestation, so the result never changes.
pub fn verify_receipt(
    text: &str,
    key: &LogKey,
    witnesses: &[WitnessKey],
) -> Result<CheckedReceipt, Refusal> {
    let receipt = Receipt::unseal(text, key)?;
    let (opened, timeline) = receipt.open_entries(key)?;
    let mut audit = Audit::new(&receipt, &opened, timeline)?;
    audit.check_form()?;
    audit.check_release()?;
    audit.check_machines()?;
    audit.check_chain()?;
    audit.check_decisions()?;
    audit.note_unproved_approvers();
    audit.check_witnesses(witnesses)?;
    Ok(audit.found)
}

impl<'a> Audit<'a> {
    fn new(
        receipt: &'a Receipt,
        opened: &'a [Opened],
        timeline: Vec<Told>,
    ) -> Result<Self, Refusal> {
        let own: Vec<_> =
            opened.iter().filter(|it| it.entry.run.as_ref() == Some(&receipt.run)).collect();
        let Some((Event::Delegation { by, agent, digest, .. }, private)) =
            own.first().map(|it| (&it.entry.event, &it.private))
        else {
            return Err(unsound("the run does not start with a delegation"));
        };
        if receipt.bundles.iter().any(|(digest, bundle)| bundle.digest() != *digest)
            || receipt.evidence.iter().any(|(digest, bytes)| Digest::of(&bytes.0) != *digest)
        {
            return Err(altered(
                "a bundle or a piece of evidence is not the one that the ledger names",
            ));
        }
        let mut asserted = BTreeSet::from([
            "Who each person is, and which roles they had.".to_owned(),
            "The times, and that the run has no further entries. An export shows all of them."
                .to_owned(),
        ]);
        let absent =
            own.iter().filter(|it| it.entry.private.is_some() && it.private.is_none()).count();
        asserted.extend((absent > 0).then(|| {
            format!(
                "All that {absent} of the run's entries say: their data was erased or withheld."
            )
        }));
        let found = CheckedReceipt {
            run: receipt.run.clone(),
            user: receipt.names.get(by).cloned().unwrap_or_else(|| by.to_string()),
            agent: agent.clone(),
            digest: *digest,
            purpose: private.as_ref().and_then(|it| {
                if let Private::Delegation { request, .. } = it {
                    Some(request.purpose.clone())
                } else {
                    None
                }
            }),
            approvers: BTreeSet::new(),
            simulated: own.iter().any(|it| it.entry.simulated),
            machines: Vec::new(),
            timeline,
            proved: vec![format!("All {} entries are in the signed log.", opened.len())],
            witnessed: Vec::new(),
            asserted,
            withheld: receipt.redaction.as_ref().map(Redaction::withheld).unwrap_or_default(),
            handback: None,
            bundles: own.iter().filter_map(|it| it.entry.event.bundle()).collect(),
        };
        Ok(Self {
            receipt,
            entries: opened.iter().map(|it| (&it.entry.id, it)).collect(),
            own,
            found,
        })
    }

    /// That no entry escapes a later check by having nothing to check, and that nothing is granted after the run's end.
    fn check_form(&self) -> Result<(), Refusal> {
        let mut has_ended = false;
        for (index, opened) in self.own.iter().enumerate() {
            let (event, private) = (&opened.entry.event, opened.private.as_ref());
            let has = |fits: fn(&Private) -> bool| {
                opened.entry.private.is_some() && private.is_none_or(fits)
            };
            let is_whole = match event {
                Event::Grant { .. }
                | Event::Handoff { .. }
                | Event::Access { .. }
                | Event::Wait { .. } => has(|it| matches!(it, Private::Decision { .. })),
                Event::Delegation { refused: None, .. } => {
                    index == 0
                        && has(|it| matches!(it, Private::Delegation { delegation: Some(_), .. }))
                }
                Event::Handback { .. } => has(|it| matches!(it, Private::Handback(_))),
                _ => true,
            };
            require(is_whole, opened, "lacks the private part that its kind must have")?;
            require(
                !(has_ended && event.grants()),
                opened,
                "grants a call after the run had ended",
            )?;
            has_ended |=
                matches!(event, Event::Stop { .. } | Event::Delegation { refused: Some(_), .. })
                    || matches!(event, Event::Handback { status, .. } if status.has_ended());
        }
        Ok(())
    }

    fn check_witnesses(&mut self, witnesses: &[WitnessKey]) -> Result<(), Refusal> {
        let Receipt { checkpoint, entries, witnessing, .. } = self.receipt;
        let size = entries.last().map_or(0, |it| it.row.position + 1);
        self.found.witnessed = Claim { checkpoint, size }.check(witnesses, &witnessing.cosigned)?;
        self.found.proved.extend(self.found.witnessed.iter().map(ToString::to_string));
        Ok(())
    }

    fn entry(&self, id: &EntryId) -> Result<&'a Opened, Refusal> {
        self.entries
            .get(id)
            .copied()
            .ok_or_else(|| unsound(format!("it lacks {id}, which the run rests on")))
    }

    fn bundle(&self, digest: Digest) -> Result<&'a Bundle, Refusal> {
        self.receipt
            .bundles
            .get(&digest)
            .ok_or_else(|| unsound(format!("it lacks the bundle {digest}")))
    }

    fn proves(&mut self, count: usize, what: String) {
        self.found.proved.extend((count > 0).then_some(what));
    }

    fn asserts(&mut self, applies: bool, what: &str) {
        self.found.asserted.extend(applies.then(|| what.to_owned()));
    }
}

/// Two lines, so that no checkpoint can be taken for it.
fn statement(receipt: Digest) -> String {
    format!("surety receipt v1\n{receipt}\n")
}

pub fn too_large(what: &str) -> Refusal {
    let most = MAX_RECEIPT_BYTES >> 20;
    Refusal::new(
        Code::TooLarge,
        format!("{what} more than {most} MiB, which is the limit: check an export instead"),
    )
}

/// The broker signed it, and what it signed does not hold.
fn unsound(why: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::Unsound, format!("the receipt is signed, but {why}"))
}

fn require(holds: bool, opened: &Opened, otherwise: &str) -> Result<(), Refusal> {
    if holds {
        Ok(())
    } else {
        Err(unsound(format!("the entry at position {} {otherwise}", opened.position)))
    }
}
