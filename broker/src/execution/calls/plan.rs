//! What a round of the call path ends in. Making a plan stores nothing and asks no other server.

use surety_base::{Name, Timestamp};
use surety_credentials::Issued;
use surety_protocol::Target;
use surety_protocol::runtime::call::{Grant, Next, ServiceRequest};
use surety_store::{Committed, RunChange};

use crate::execution::calls::credential::{CredentialFetch, Fetched};
use crate::execution::calls::external::{Consultation, ExternalAnswers};
use crate::failure::Result;

pub(super) enum Plan<'a> {
    /// Ask an outside policy or scorer, and go round again.
    Ask(Box<Consultation>),
    /// Commit a lease, get its credential from an outside provider, and go round again.
    FetchCredential(Box<RunChange>, Box<CredentialFetch<'a>>),
    /// Commit, and then reply.
    Commit(Box<RunChange>, Reply),
    /// There is nothing to store.
    Reply(Next),
}

pub(super) enum Reply {
    Next(Next),
    Grant(Box<PendingGrant>),
}

/// A grant whose credential stays sealed until its ledger entry is on disk.
pub(super) struct PendingGrant {
    pub(super) fact: Option<Name>,
    pub(super) request: ServiceRequest,
    pub(super) issued: Issued,
    pub(super) at: Timestamp,
    pub(super) targets: Vec<Target>,
}

/// What a request carries from one round to the next.
#[derive(Clone, Default)]
pub(super) struct Progress {
    /// What outside policies and scorers have answered.
    pub(super) decisions: Vec<ExternalAnswers>,
    /// Revoked when the request ends, unless a grant has taken it.
    pub(super) credential: Option<Fetched>,
}

impl Plan<'_> {
    pub(super) fn commit(change: RunChange, reply: impl Into<Reply>) -> Self {
        Self::Commit(Box::new(change), reply.into())
    }
}

impl From<Next> for Reply {
    fn from(next: Next) -> Self {
        Self::Next(next)
    }
}

impl Reply {
    /// Unseals a grant's credential, and takes it out of `progress` so that it is not revoked.
    pub(super) fn release(self, committed: &Committed, progress: &mut Progress) -> Result<Next> {
        let PendingGrant { fact, request, issued, at, targets } = match self {
            Self::Next(next) => return Ok(next),
            Self::Grant(grant) => *grant,
        };
        progress
            .credential
            .take_if(|it| it.result.as_ref().is_ok_and(|it| it.lease.id == issued.lease.id));
        let lifetime_ms =
            issued.reference.expires.since(issued.lease.record.created).as_millis() as u64;
        let credential = issued.credential.release(committed)?;
        Ok(Next::Send(Box::new(Grant {
            fact,
            request,
            credential,
            issued: at,
            lifetime_ms,
            targets,
        })))
    }
}
