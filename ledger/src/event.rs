use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use surety_base::binding::Binding;
use surety_base::{
    AgentName, Assurance, Bytes, Code, Digest, EntryId, LeaseId, Name, PersonId, Refusal,
    RevocationId, RunId, StandingId, Timestamp, Trust, WaitId,
};
use surety_protocol::api::admin::Difference;
use surety_protocol::api::definition::Signature;
use surety_protocol::api::item::{ItemAct, ItemKind};
use surety_protocol::api::secrets::{SecretKind, SecretState};
use surety_protocol::{
    Alert, CallState, CredentialKind, Revocation, Risk, RunStatus, WaitKind, WaitStatus,
};

/// The public part of what happened. Evidence, bundles and definitions are
/// stored whole beside the ledger, under the digests given here.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Event {
    /// The bundle was changed, definitions were released, or both. After a review, it is `by` the reviewer.
    Installation {
        by: PersonId,
        bundle: Digest,
        changes: Vec<Difference>,
        /// Of the definitions that it releases, each by a listed publisher.
        signatures: Vec<Signature>,
        /// Who had proposed each bundle or release that needed a second person.
        asked_by: BTreeMap<Digest, PersonId>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        exempt: Option<Exemption>,
    },
    /// A bundle or releases were proposed that need a second person. Nothing was installed.
    ReleaseRequest {
        by: PersonId,
        digests: Vec<Digest>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        proposal: Option<Digest>,
    },
    /// It was proposed to lift a revocation, which needs a second person.
    LiftRequest { by: PersonId, revocation: RevocationId, proposal: Digest },
    /// A proposal was turned down or withdrawn.
    ChangeRejection { by: PersonId, proposal: Digest },
    /// A machine met a profile. Each subject of the binding has a verdict, in order.
    Attestation {
        evidence: Digest,
        binding: Binding,
        signatures: Vec<Bytes>,
        /// Whether the TPM answered a credential activation, which the evidence cannot show.
        activated: bool,
        bundle: Digest,
        profile: Name,
        trust: Trust,
        verdicts: Vec<IdentityRef>,
    },
    /// A genuine machine met no profile.
    AttestationRefused { evidence: Digest, binding: Binding, bundle: Digest, reason: Refusal },
    /// A run was asked for: by a user, a standing delegation or a parent run.
    Delegation {
        /// Whom it acts for.
        by: PersonId,
        /// The entry of the edge before this one.
        parent: Option<EntryId>,
        /// How many runs are above it.
        depth: u32,
        /// Who sent the event that started it.
        trigger: Option<PersonId>,
        agent: AgentName,
        digest: Digest,
        /// The installation that released the digest.
        release: EntryId,
        bundle: Digest,
        assurance: Assurance,
        refused: Option<Code>,
    },
    /// A call was allowed, and this credential made for it.
    Grant {
        call: CallRef,
        actor: Actor,
        delegation: EntryId,
        bundle: Digest,
        rules: Vec<String>,
        risk: Risk,
        assurance: Assurance,
        approval: Option<WaitId>,
        credential: CredentialRef,
    },
    /// A call was allowed so far, and the broker is about to ask an outside provider. Nothing is charged yet.
    Lease {
        call: CallRef,
        actor: Actor,
        delegation: EntryId,
        bundle: Digest,
        lease: LeaseId,
        service: Name,
        provider: CredentialKind,
        /// The SHA-256 of the token that the provider is shown, if it is shown one.
        assertion: Option<Digest>,
    },
    /// A call was allowed, and no credential could be had for it.
    NoCredential { call: CallRef, actor: Actor, service: Name, reason: Code },
    /// A provider took a credential back. With somebody, they gave up on that instead.
    LeaseEnd { lease: LeaseId, service: Name, forgotten_by: Option<PersonId> },
    /// A secret was stored or removed. With nobody, the broker found that it no longer works.
    Secret {
        service: Name,
        secret: SecretKind,
        owner: Option<PersonId>,
        by: Option<PersonId>,
        state: SecretState,
    },
    /// The broker's operator changed its keys.
    KeyRotation { change: KeyChange },
    /// The operator began an epoch, and ended all authority. A witness had seen this many entries of the last.
    Recovery { epoch: u64, witnessed: Option<u64> },
    /// A call was allowed, and started a sub-agent's run.
    Handoff {
        call: CallRef,
        actor: Actor,
        delegation: EntryId,
        bundle: Digest,
        rules: Vec<String>,
        approval: Option<WaitId>,
        child: RunId,
    },
    /// A call was allowed, and kept an item or looked for one. This entry's id is that of an item which it kept.
    Access {
        call: CallRef,
        actor: Actor,
        delegation: EntryId,
        bundle: Digest,
        rules: Vec<String>,
        approval: Option<WaitId>,
        of: ItemKind,
        act: ItemAct,
        /// The item that a read found, and why the agent was told that there is none.
        found: Option<EntryId>,
        withheld: Option<Code>,
    },
    /// A person downloaded an item of theirs.
    Download { by: PersonId, item: EntryId },
    /// An agent asked what a call would get. Nothing was granted.
    Preflight { call: CallRef, actor: Actor, delegation: EntryId, bundle: Digest, answer: String },
    /// A call began to wait for a person.
    Wait {
        call: CallRef,
        actor: Actor,
        delegation: EntryId,
        bundle: Digest,
        wait: WaitId,
        waits_for: WaitKind,
    },
    /// A person acted on a wait, or with nobody the broker did. It then stood at `status`.
    WaitChange { wait: WaitId, by: Option<PersonId>, status: WaitStatus, bundle: Digest },
    /// An attempt that somebody should look at.
    Alert { alert: Alert },
    /// A standing delegation was made or confirmed again. Each of its runs records its terms.
    Standing {
        standing: StandingId,
        by: PersonId,
        acts_for: PersonId,
        agent: AgentName,
        bundle: Digest,
        expires: Timestamp,
    },
    /// A user's roles changed, or an admin confirmed them.
    Entitlements { person: PersonId, by: Option<PersonId>, roles: BTreeSet<Name> },
    /// A revocation was made or lifted. With nobody, by an identity provider's signal or by the broker.
    Revocation {
        revocation: Revocation,
        by: Option<PersonId>,
        /// Who had proposed a lift that needed a second person.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        asked_by: Option<PersonId>,
    },
    /// A call that was already allowed got a fresh credential, and no new charge.
    Regrant { call: CallRef, actor: Actor, grant: EntryId, credential: CredentialRef },
    /// A call was refused.
    Denial { call: CallRef, actor: Actor, delegation: EntryId, bundle: Digest, reason: Code },
    /// What came of a grant. With no actor, the broker found that nobody would report it.
    Outcome {
        call: CallRef,
        actor: Option<Actor>,
        grant: EntryId,
        state: CallState,
        /// It came from a claim that had been lost, or after the call was settled.
        late: bool,
        /// Why the agent was told that the call failed, if it was.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        error: Option<Code>,
    },
    /// A person settled an unknown outcome.
    Resolution { call: CallRef, by: PersonId, grant: EntryId, state: CallState },
    /// A runtime gave a run back, and signed its journal.
    Handback { actor: Actor, status: RunStatus },
    /// A run was ended from outside.
    Stop { by: Option<PersonId>, reason: Code },
    /// A legal hold on a person, or with none on everyone, was placed or lifted.
    Hold { by: PersonId, person: Option<PersonId>, lifted: bool },
    /// A run's key was destroyed, and with it this many private parts.
    Erasure { by: Option<PersonId>, parts: u64 },
    /// The run's user forgot an item that the run had held, which erased this many private parts.
    Forgetting { item: EntryId, parts: u64 },
    /// This many reasons for revocations and legal holds were erased.
    ReasonErasure { parts: u64 },
    /// A user started afresh at the gateways.
    LabelReset { by: PersonId },
    /// A person's key was destroyed, and with it their name.
    PersonErasure { by: PersonId, person: PersonId },
}

/// Why an installation needed no second person.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exemption {
    First,
    Narrows,
    /// The broker's settings asked for a review of high-risk changes only.
    NotHighRisk,
    ReviewOff,
}

impl Event {
    /// Says which kinds there are, if `kind` is not one.
    pub fn check_kind(kind: &str) -> Result<(), String> {
        // Any other error is about the fields that a real kind has.
        let error = serde_json::from_value::<Self>(serde_json::json!({"kind": kind}))
            .err()
            .map(|why| why.to_string());
        error
            .and_then(|why| Some(format!("unknown kind{}", why.strip_prefix("unknown variant")?)))
            .map_or(Ok(()), Err)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IdentityRef {
    Issued { spiffe_id: String, certificate: Digest, expires: Timestamp },
    Refused(Refusal),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallRef {
    pub step: u32,
    /// Set for the lookup of a fact.
    pub fact: Option<Name>,
}

/// The workload that acted, and the attestation that its identity rests on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Actor {
    pub workload: Digest,
    pub attestation: EntryId,
    pub claim: u32,
}

/// Identifies a credential without holding it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CredentialRef {
    pub id: LeaseId,
    pub provider: CredentialKind,
    /// The SHA-256 of a token that Surety signed. Of any other credential a keyed hash, so that none can be guessed from it.
    pub fingerprint: Digest,
    /// No request starts with it after this.
    pub expires: Timestamp,
    /// When it stops working by itself, if it is known to.
    pub lasts_until: Option<Timestamp>,
    /// Whether its provider is told when the call ends.
    pub revocable: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeyChange {
    Signing {
        keys: Vec<String>,
        signs_from: Timestamp,
        earlier_withdrawn: bool,
    },
    CaAdded {
        certificate: Digest,
    },
    CaRetired {
        certificate: Digest,
    },
    MasterAdded,
    MastersRetired,
    Root {
        generation: u16,
    },
    /// `key` is the one that signs the tenant's log from now on.
    Log {
        key: String,
        earlier_leaked: bool,
    },
}
