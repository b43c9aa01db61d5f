//! An identity provider's CAEP and RISC events become revocations and lost roles.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::identity::users::EntitlementsCause;
use surety_base::{Code, Digest, PersonId, RevocationId, TenantId};
use surety_protocol::{Revocation, Scope, Target};
use surety_store::{Entitlements, Lifetime, StoredRevocation};

use crate::admin::accounts::Accounts;
use crate::failure::{Result, refuse, until_committed};
use crate::identity::users::signals::{SecurityEvent, Signal, UserId};

impl Accounts {
    /// Several tables may share a transmitter. Each gets the event, whatever becomes of it at the others.
    pub(crate) async fn receive_signal(&self, token: &str) -> Result<()> {
        let (readings, failures): (Vec<_>, Vec<_>) =
            self.users.read_signal(token).await?.into_iter().partition(Result::is_ok);
        let events: Vec<_> = readings.into_iter().flatten().flatten().collect();
        let mut has_named_anyone = events.is_empty();
        for event in &events {
            for tenant in &event.tenants {
                for person in self.people_of(tenant, event).await? {
                    has_named_anyone = true;
                    self.apply_signal(tenant, person, event).await?;
                }
            }
        }
        failures.into_iter().try_for_each(|failure| failure.map(drop))?;
        // Acknowledging it would hide that a leaver was not barred.
        match has_named_anyone {
            true => Ok(()),
            false => refuse(
                Code::InvalidRequest,
                "the signal is refused: no token has had this email address: have the issuer put `email` in its tokens, or send `iss_sub` subjects",
            ),
        }
    }

    /// With their former pseudonyms. A subject that the broker has not met gets one, so that a leaver who never signed in is barred too.
    async fn people_of(
        &self,
        tenant: &TenantId,
        event: &SecurityEvent,
    ) -> Result<BTreeSet<PersonId>> {
        let issuer = &event.issuer_id;
        let named = match &event.user {
            UserId::Email(email) => self.store.people_with_email(tenant, issuer, email).await?,
            UserId::Subject(subject) => {
                match self.store.people_named(tenant, issuer, subject).await? {
                    none if none.is_empty() => {
                        [self.store.person(tenant, issuer, subject).await?].into()
                    }
                    people => people,
                }
            }
        };
        let mut formers = BTreeSet::new();
        for person in &named {
            formers.extend(self.store.formers(tenant, person).await?);
        }
        if matches!(event.signal, Signal::Enabled) && named.difference(&formers).count() > 1 {
            let why = "the signal is refused: several people have had this name, and it could lift the wrong one's bar";
            return refuse(Code::InvalidRequest, why);
        }
        Ok(&named | &formers)
    }

    /// Safe to repeat, and to get out of order: a repeat of an older event undoes nothing that is newer.
    async fn apply_signal(
        &self,
        tenant: &TenantId,
        person: PersonId,
        event: &SecurityEvent,
    ) -> Result<()> {
        let target = Target::new(Scope::Subject, &person);
        let (known, at) = (self.store.entitlements(tenant, &person).await?, Some(event.at));
        // The revocations go first, so that a crash leaves no lost role unnoticed.
        if self.bundles.in_force(tenant).await?.is_some() {
            self.revoke_for(tenant, &person, &known, event).await?;
        }
        until_committed(|| async {
            let mut known = self.store.entitlements(tenant, &person).await?;
            match &event.signal {
                Signal::Enabled => known.enabled = known.enabled.max(at),
                // A moment later, so that a token of the same second counts as older.
                Signal::Roles(roles) if known.stated <= at => {
                    (known.roles, known.stated) =
                        (&known.roles & roles, Some(event.at + Duration::from_millis(1)))
                }
                Signal::Roles(_) => return Ok(()),
                Signal::Disabled | Signal::SessionsEnded | Signal::LoggedOut => {
                    known.sessions_ended = known.sessions_ended.max(at)
                }
            }
            self.users
                .store_entitlements(
                    tenant,
                    &person,
                    &known,
                    match event.signal {
                        Signal::Roles(_) => EntitlementsCause::Issuer,
                        _ => EntitlementsCause::Renewal,
                    },
                )
                .await
        })
        .await?;
        self.reconciler.reconcile_soon(tenant).await;
        for stored in self.store.revocations_of(tenant, &[target]).await? {
            let is_undone = matches!(event.signal, Signal::Enabled)
                && stored.signalled.is_some()
                && stored.signalled < at;
            if is_undone || stored.lifetime == Lifetime::Momentary {
                self.revoker.commit_lift(tenant, &stored.revocation.id, None).await?;
            }
        }
        Ok(())
    }

    async fn revoke_for(
        &self,
        tenant: &TenantId,
        person: &PersonId,
        known: &Entitlements,
        event: &SecurityEvent,
    ) -> Result<()> {
        let (at, subject) = (Some(event.at), vec![Target::new(Scope::Subject, person)]);
        // Tokens count whole seconds, so work of the event's own second may have come before it.
        let before = event.at + Duration::from_millis(999);
        let why = format!("the issuer `{}` signalled {}", event.issuer, event.kind);
        let (targets, lifetime) = match &event.signal {
            Signal::Disabled if known.enabled <= at => (subject, Lifetime::Liftable),
            Signal::Roles(roles) if !known.roles.is_subset(roles) && known.stated <= at => {
                (subject, Lifetime::Momentary)
            }
            Signal::LoggedOut => {
                return self.stop_runs_begun_by(tenant, person, before, &why).await;
            }
            // The signal is late: they have signed in again since.
            Signal::SessionsEnded if known.stated.or(known.confirmed) > at => {
                self.stop_runs_begun_by(tenant, person, before, &why).await?;
                (self.standing_confirmed_by(tenant, person, before).await?, Lifetime::Final)
            }
            Signal::SessionsEnded if known.sessions_ended < at => (subject, Lifetime::Momentary),
            _ => return Ok(()),
        };
        for target in targets {
            let id = match target.scope {
                Scope::Subject => RevocationId::from_cause(Digest::of_fields(&[
                    event.id.as_bytes(),
                    person.as_str().as_bytes(),
                ])),
                _ => RevocationId::generate(),
            };
            let revocation =
                Revocation::new(id, target, Some(why.clone()), self.store.now().await?);
            self.revocations
                .commit(
                    tenant,
                    &StoredRevocation { revocation, lifetime, signalled: at },
                    None,
                    None,
                )
                .await?;
        }
        Ok(())
    }
}
