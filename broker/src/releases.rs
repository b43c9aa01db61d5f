//! What a release needs beyond an admin: a publisher's signature, and for more risk a second person.

use std::collections::BTreeMap;
use std::time::Duration;

use surety_ledger::Event;
use surety_protocol::definition::Definition;
use surety_protocol::project::Project;
use surety_protocol::publisher::Signature;
use surety_protocol::{CapabilityName, Code, Digest, PersonId, Refusal, Risk, Scope, Target};
use surety_store::{Change, Release};

use crate::Broker;
use crate::failure::{Result, refuse};
use crate::users::SignedIn;

const REQUEST_LASTS: Duration = Duration::from_secs(7 * 86_400);

/// The releases of one installation, as far as they have been checked.
#[derive(Default)]
pub(crate) struct Review {
    pub(crate) signatures: Vec<Signature>,
    pub(crate) asked_by: BTreeMap<Digest, PersonId>,
    /// Each step and digest that no second person has asked for, and what it gains.
    unseconded: Vec<(Digest, Digest, String)>,
}

impl Review {
    /// `projects` are the one in force, if any, and the next. A signature must suit both, so that listing oneself takes a change of its own.
    pub(crate) fn check_signature(
        &mut self,
        definition: &Definition,
        signatures: &[Signature],
        projects: &[&Project],
    ) -> Result<()> {
        let (name, digest) = (&definition.manifest().name, definition.digest());
        let mut demanding =
            projects.iter().filter(|project| !project.publishers.is_empty()).peekable();
        if demanding.peek().is_none() {
            return Ok(());
        }
        let suits = |signature: &&Signature| {
            demanding.clone().all(|project| {
                project.publishers.values().any(|it| it.has_signed(name, digest, signature))
            })
        };
        let Some(signature) = signatures.iter().find(suits) else {
            return refuse(
                Code::NotSigned,
                format!(
                    "no publisher that may release `{name}` has signed {digest}: one runs `surety agent sign`"
                ),
            );
        };
        self.signatures.push(signature.clone());
        Ok(())
    }

    pub(crate) fn outstanding(&self) -> Option<Refusal> {
        let gains: Vec<_> = self.unseconded.iter().map(|(.., gain)| gain.as_str()).collect();
        let message = format!(
            "{}. Another admin must review it with `surety agent diff`, and then run this same command",
            gains.join("; ")
        );
        (!gains.is_empty()).then(|| Refusal::new(Code::SecondPersonRequired, message))
    }
}

impl Broker {
    /// A capability counts as high-risk if either project says so, so that one change cannot both lower and gain it.
    pub(crate) async fn check_gains(
        &self,
        (review, change): (&mut Review, &mut Change),
        user: &SignedIn,
        (definition, latest): (&Definition, Option<&Release>),
        projects: &[&Project],
    ) -> Result<()> {
        let is_gained = |name: &CapabilityName| {
            latest.is_none_or(|latest| !latest.agent.capabilities.contains(name))
                && projects
                    .iter()
                    .filter_map(|it| it.capabilities.get(name))
                    .any(|it| it.highest_risk() >= Risk::R3)
        };
        let gained: Vec<_> = definition
            .manifest()
            .declared()
            .into_iter()
            .filter(is_gained)
            .map(|name| format!("`{name}`"))
            .collect();
        if gained.is_empty() {
            return Ok(());
        }
        let (tenant, digest) = (&user.account.tenant, definition.digest());
        let step = Digest::of_fields(&[
            digest.as_bytes(),
            latest.map_or(&[], |it| it.agent.digest.as_bytes()),
        ]);
        for asker in self.store.other_askers(tenant, step, &user.person).await? {
            if self.revocation_of(tenant, &[Target::new(Scope::Subject, &asker)]).await?.is_none() {
                change.close_release_requests(step);
                review.asked_by.insert(digest, asker);
                return Ok(());
            }
        }
        review.unseconded.push((
            step,
            digest,
            format!("`{}` gains the high-risk {}", definition.manifest().name, gained.join(", ")),
        ));
        Ok(())
    }

    pub(crate) async fn record_request(&self, user: &SignedIn, review: &Review) -> Result<()> {
        let (tenant, expires) = (&user.account.tenant, self.store.now().await? + REQUEST_LASTS);
        let mut change = Change::new(tenant);
        review
            .unseconded
            .iter()
            .for_each(|(step, ..)| change.ask_for_release(*step, &user.person, expires));
        let event = Event::ReleaseRequest {
            by: user.person.clone(),
            digests: review.unseconded.iter().map(|(_, digest, _)| *digest).collect(),
        };
        self.record_for_tenant(&mut change, tenant, Some(user), event).await?;
        Ok(self.store.commit(change).await.map(drop)?)
    }
}
