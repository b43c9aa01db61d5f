use serde::{Deserialize, Serialize};
use surety_protocol::admin::Difference;
use surety_protocol::handshake::Binding;
use surety_protocol::{
    AgentName, Bytes, CallState, Code, Digest, EntryId, Name, PersonId, Refusal, RunStatus,
    Timestamp, Trust,
};

/// The public part of what happened. Evidence, bundles and definitions are
/// stored whole beside the ledger, under the digests given here.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Event {
    /// An admin changed the bundle, released definitions, or both.
    Installation { by: PersonId, bundle: Digest, changes: Vec<Difference> },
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
    /// A user asked for a run.
    Delegation {
        by: PersonId,
        agent: AgentName,
        digest: Digest,
        /// The installation that released the digest.
        release: EntryId,
        bundle: Digest,
        refused: Option<Code>,
    },
    /// A call was allowed, and this credential made for it.
    Grant {
        call: CallRef,
        actor: Actor,
        delegation: EntryId,
        bundle: Digest,
        rules: Vec<String>,
        credential: CredentialRef,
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
    },
    /// A person settled an unknown outcome.
    Resolution { call: CallRef, by: PersonId, grant: EntryId, state: CallState },
    /// A runtime gave a run back, and signed its journal.
    Handback { actor: Actor, status: RunStatus },
    /// A run was ended from outside.
    Stop { by: Option<PersonId>, reason: Code },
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
    /// The token's `jti`.
    pub id: String,
    /// The SHA-256 of the token as it is sent.
    pub fingerprint: Digest,
    pub expires: Timestamp,
}
