//! The reasons that people give for revocations and legal holds. A reason may name somebody, so it is
//! the private part of its ledger entry, and is erased with the person it is about, with its author, or by age.

use surety_base::{EntryId, PersonId, TenantId, Timestamp};
use surety_ledger::{Draft, Event, Private};

use crate::change::Erasable;
use crate::driver::{Statement, sql};
use crate::{Change, Store, StoreError};

pub struct Reason {
    pub text: String,
    /// Names the revocation or the hold.
    pub explains: String,
    pub about: Option<PersonId>,
    pub author: PersonId,
}

/// Ends a query of `reasons`. A hold on its person, on its author or on everyone keeps a reason.
macro_rules! unless_held {
    ($conditions:literal) => {
        concat!(
            "SELECT entry FROM reasons WHERE tenant = $1 AND ", $conditions,
            " AND NOT EXISTS (SELECT 1 FROM holds WHERE holds.tenant = $1 AND holds.person IN ('', about, author))"
        )
    };
}

impl Store {
    /// Adds a ledger entry that belongs to no run.
    pub fn record_with_reason(
        &self,
        change: &mut Change,
        draft: Draft,
        reason: Option<&Reason>,
    ) -> Result<(), StoreError> {
        let Some(Reason { text, explains, about, author }) = reason else {
            return change.record(draft);
        };
        change.commit.writes.push(sql!(
            "INSERT INTO reasons (tenant, entry, explains, about, author, created) VALUES ($1, $2, $3, $4, $5, $6)",
            &change.tenant, &draft.id, explains.as_str(), about.as_ref().map_or("", PersonId::as_str), author, draft.at,
        ));
        let Erasable { entry, private, .. } =
            change.add_entry(None, draft.with(Private::Reason(text.clone())), Vec::new())?;
        let sealed = self
            .keyring
            .wrapping
            .seal(&["ledger", entry.as_str()], &private.unwrap_or_default())?;
        change.put_private_part(&entry, &[], sealed);
        Ok(())
    }

    pub async fn reason(
        &self,
        tenant: &TenantId,
        explains: &str,
    ) -> Result<Option<String>, StoreError> {
        let text = "SELECT entry, sealed_part FROM private_parts WHERE tenant = $1 AND entry = \
                    (SELECT MAX(entry) FROM reasons WHERE tenant = $1 AND explains = $2)";
        let Some(mut row) = self.driver.row(sql!(text, tenant, explains)).await? else {
            return Ok(None);
        };
        let json =
            self.keyring.wrapping.open(&["ledger", &row.text::<String>()?], &row.bytes()?)?;
        match str::from_utf8(&json).map(Private::decode) {
            Ok(Ok(Private::Reason(text))) => Ok(Some(text)),
            _ => Err(StoreError::Corrupt("a reason")),
        }
    }

    /// Erases the reasons about or by `person`. `erasure` makes the ledger entry from their number.
    pub async fn erase_reasons_of(
        &self,
        tenant: &TenantId,
        person: &PersonId,
        erasure: impl Fn(Event) -> Draft,
    ) -> Result<(), StoreError> {
        self.erase_reasons(
            tenant,
            sql!(unless_held!("$2 IN (about, author)"), tenant, person),
            erasure,
        )
        .await
    }

    pub async fn erase_reasons_before(
        &self,
        tenant: &TenantId,
        time: Timestamp,
        erasure: impl Fn(Event) -> Draft,
    ) -> Result<(), StoreError> {
        self.erase_reasons(tenant, sql!(unless_held!("created < $2"), tenant, time), erasure).await
    }

    async fn erase_reasons(
        &self,
        tenant: &TenantId,
        select: Statement,
        erasure: impl Fn(Event) -> Draft,
    ) -> Result<(), StoreError> {
        let entries: Vec<EntryId> = self.driver.column(select).await?;
        if entries.is_empty() {
            return Ok(());
        }
        let mut change = Change::new(tenant);
        change.lock_tenant();
        for entry in &entries {
            change.commit.guards.push(sql!(unless_held!("entry = $2"), tenant, entry).required());
            change.commit.writes.push(sql!(
                "DELETE FROM reasons WHERE tenant = $1 AND entry = $2",
                tenant,
                entry
            ));
            change.erase_private_part(entry);
        }
        change.record(erasure(Event::ReasonErasure { parts: entries.len() as u64 }))?;
        self.commit(change).await.map(drop)
    }
}
