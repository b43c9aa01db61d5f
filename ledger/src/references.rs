//! What an event names.

use surety_base::{AgentName, Digest, EntryId, PersonId, WaitId};
use surety_protocol::api::admin::Difference;

use crate::{Actor, CallRef, Event};

impl Event {
    pub fn actor(&self) -> Option<&Actor> {
        match self {
            Self::Grant { actor, .. }
            | Self::Lease { actor, .. }
            | Self::NoCredential { actor, .. }
            | Self::Handoff { actor, .. }
            | Self::Access { actor, .. }
            | Self::Preflight { actor, .. }
            | Self::Wait { actor, .. }
            | Self::Regrant { actor, .. }
            | Self::Denial { actor, .. }
            | Self::Handback { actor, .. } => Some(actor),
            Self::Outcome { actor, .. } => actor.as_ref(),
            _ => None,
        }
    }

    pub fn call(&self) -> Option<&CallRef> {
        match self {
            Self::Grant { call, .. }
            | Self::Lease { call, .. }
            | Self::NoCredential { call, .. }
            | Self::Handoff { call, .. }
            | Self::Access { call, .. }
            | Self::Preflight { call, .. }
            | Self::Wait { call, .. }
            | Self::Regrant { call, .. }
            | Self::Denial { call, .. }
            | Self::Outcome { call, .. }
            | Self::Resolution { call, .. } => Some(call),
            _ => None,
        }
    }

    pub fn grants(&self) -> bool {
        matches!(
            self,
            Self::Grant { .. } | Self::Regrant { .. } | Self::Handoff { .. } | Self::Access { .. }
        )
    }

    /// For a call that was allowed, the rules that matched and the approval that it used.
    pub fn allowance(&self) -> Option<(&[String], Option<&WaitId>)> {
        match self {
            Self::Grant { rules, approval, .. }
            | Self::Handoff { rules, approval, .. }
            | Self::Access { rules, approval, .. } => Some((rules, approval.as_ref())),
            _ => None,
        }
    }

    /// The one that evidence or a call was judged under.
    pub fn bundle(&self) -> Option<Digest> {
        match self {
            Self::Attestation { bundle, .. }
            | Self::Grant { bundle, .. }
            | Self::Lease { bundle, .. }
            | Self::Handoff { bundle, .. }
            | Self::Access { bundle, .. }
            | Self::Preflight { bundle, .. }
            | Self::Wait { bundle, .. }
            | Self::Denial { bundle, .. } => Some(*bundle),
            _ => None,
        }
    }

    /// The entries that it rests on, outside its own run.
    pub fn grounds(&self) -> Vec<&EntryId> {
        match self {
            Self::Delegation { parent, release, .. } => parent.iter().chain([release]).collect(),
            other => other.actor().map(|actor| &actor.attestation).into_iter().collect(),
        }
    }

    pub fn people(&self) -> Vec<&PersonId> {
        match self {
            Self::Installation { by, asked_by, .. } => asked_by.values().chain([by]).collect(),
            Self::Revocation { by, asked_by, .. } => asked_by.iter().chain(by).collect(),
            Self::ReleaseRequest { by, .. }
            | Self::LiftRequest { by, .. }
            | Self::ChangeRejection { by, .. }
            | Self::Download { by, .. }
            | Self::LabelReset { by }
            | Self::Resolution { by, .. } => vec![by],
            Self::Delegation { by, trigger: other, .. }
            | Self::Hold { by, person: other, .. }
            | Self::Entitlements { person: by, by: other, .. } => {
                other.iter().chain([by]).collect()
            }
            Self::Standing { by, acts_for: other, .. }
            | Self::PersonErasure { by, person: other } => vec![by, other],
            Self::Secret { owner, by, .. } => owner.iter().chain(by).collect(),
            Self::LeaseEnd { forgotten_by: by, .. }
            | Self::WaitChange { by, .. }
            | Self::Stop { by, .. }
            | Self::Erasure { by, .. } => by.iter().collect(),
            _ => Vec::new(),
        }
    }

    pub fn workloads(&self) -> Vec<Digest> {
        match self {
            Self::Attestation { binding, .. } => {
                binding.subjects.iter().map(|it| it.key.id()).collect()
            }
            other => other.actor().map(|actor| actor.workload).into_iter().collect(),
        }
    }

    /// The definitions that it concerns, besides its run's.
    pub fn definitions(&self) -> Vec<(Option<&AgentName>, Option<Digest>)> {
        match self {
            Self::Attestation { binding, .. } => {
                binding.subjects.iter().map(|it| (None, it.digest)).collect()
            }
            Self::Installation { changes, .. } => (changes.iter())
                .filter_map(|change| {
                    if let Difference::Released { agent, digest } = change {
                        Some((Some(agent), Some(*digest)))
                    } else {
                        None
                    }
                })
                .collect(),
            Self::Standing { agent, .. } => vec![(Some(agent), None)],
            _ => Vec::new(),
        }
    }
}
