//! Legal holds, and what else keeps a run from being erased.

use std::sync::Arc;

use surety_base::{Code, Refusal};
use surety_ledger::Event;
use surety_protocol::api::audit::{HoldRequest, LedgerQuery, LegalHold, LegalHolds};
use surety_store::{Change, IndexKey, Reason, Store, StoredCall, StoredHold, StoredRun};

use crate::audit::sequencer::Sequencer;
use crate::failure::{Result, refuse};
use crate::identity::users::{ADMIN_ROLE, AUDITOR_ROLE, SignedIn, Users};
use crate::state::bundles::Bundles;
use crate::state::recorder::{Recorder, check_reason};

pub(crate) struct Holds {
    pub(super) store: Store,
    pub(super) bundles: Arc<Bundles>,
    pub(super) recorder: Arc<Recorder>,
    pub(super) users: Arc<Users>,
    pub(super) sequencer: Arc<Sequencer>,
}

impl Holds {
    pub(crate) async fn hold(&self, user: &SignedIn, request: &HoldRequest) -> Result<LegalHolds> {
        user.require_role(&[AUDITOR_ROLE, ADMIN_ROLE], "a legal hold")?;
        let HoldRequest { subject, issuer, reason, lift } = request;
        let tenant = &user.account.tenant;
        self.bundles.installed(tenant).await?;
        let person = self.users.person_if_named(user, issuer.as_ref(), subject.as_deref()).await?;
        check_reason(reason.as_deref())?;
        if let Some(person) = &person
            && self.store.subject(tenant, person).await?.is_none()
        {
            // Refuse an unknown subject, since a hold on a misspelt one would protect nothing.
            return refuse(Code::NotFound, "nobody with that subject has acted here");
        } else if *lift && self.store.holds(tenant).await?.iter().all(|hold| hold.person != person)
        {
            return refuse(Code::NotFound, "there is no such hold: see `surety audit holds`");
        }
        let mut change = Change::new(tenant);
        let hold =
            StoredHold { person: person.clone(), reason: None, since: self.store.now().await? };
        match lift {
            true => change.lift_hold(person.as_ref()),
            false => change.place_hold(&hold)?,
        }
        let reason = reason.clone().map(|text| Reason {
            text,
            explains: hold.name(),
            about: person.clone(),
            author: user.person.clone(),
        });
        let event = Event::Hold { by: user.person.clone(), person, lifted: *lift };
        self.recorder
            .record_with_reason(&mut change, tenant, Some(user.author()), event, reason.as_ref())
            .await?;
        self.store.commit(change).await?;
        self.list_holds(user).await
    }

    pub(crate) async fn list_holds(&self, user: &SignedIn) -> Result<LegalHolds> {
        user.require_role(&[AUDITOR_ROLE, ADMIN_ROLE], "listing legal holds")?;
        let (tenant, mut holds) = (&user.account.tenant, Vec::new());
        for hold in self.store.holds(tenant).await? {
            let reason = self.store.reason(tenant, &hold.name()).await?.or(hold.reason);
            let (person, since) = (hold.person, hold.since);
            let subject = match person {
                Some(person) => Some(
                    self.store
                        .subject(tenant, &person)
                        .await?
                        .unwrap_or_else(|| person.to_string()),
                ),
                None => None,
            };
            holds.push(LegalHold { subject, reason, since });
        }
        Ok(LegalHolds { holds })
    }

    pub(crate) async fn reason_to_keep(
        &self,
        run: &StoredRun,
        holds: &[StoredHold],
    ) -> Result<Option<Refusal>> {
        if self.store.calls_of_note(run).await?.iter().any(StoredCall::needs_a_person) {
            let message = format!(
                "the run {} has a call whose outcome is unknown: settle it with `surety runs resolve`",
                run.id
            );
            return Ok(Some(Refusal::new(Code::OutcomeUnknown, message)));
        }
        let query = LedgerQuery { limit: Some(1), public_only: true, ..LedgerQuery::default() };
        for person in holds.iter().filter_map(|hold| hold.person.as_ref()) {
            let (head, terms) = (
                self.sequencer.fresh_head(&run.tenant).await?,
                [self.store.run_term(&run.tenant, &run.id).await?, IndexKey::person(person).into()],
            );
            // A search that stopped before the end may have missed them, so the run is kept.
            let (found, next) = self.store.search(&run.tenant, &head, &terms, &query).await?;
            if !found.is_empty() || next.is_some() {
                let message = format!(
                    "somebody under a legal hold took part in the run {}: see `surety audit holds`",
                    run.id
                );
                return Ok(Some(Refusal::new(Code::LegalHold, message)));
            }
        }
        Ok(None)
    }
}
