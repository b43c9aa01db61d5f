//! One person under several names. Entra's `sub` differs for each application, and format 1 knew people by `sub` alone.

use std::collections::BTreeSet;

use surety_base::{PersonId, TenantId};

use crate::driver::{Statement, sql};
use crate::{Store, StoreError};

const SUB: &str = "sub";
const GATEWAY_SUB: &str = "gateway sub";
const EMAIL: &str = "email";

/// What one token calls its user.
pub struct Names<'a> {
    pub issuer: &'a str,
    pub subject: &'a str,
    /// Its `sub`, if another claim gave the subject.
    pub sub: Option<&'a str>,
    pub emails: Vec<&'a str>,
    pub is_for_a_gateway: bool,
}

pub struct Identified {
    pub person: PersonId,
    /// Their other pseudonyms. What bars one of these bars them.
    pub formerly: BTreeSet<PersonId>,
}

struct Alias {
    lookup: String,
    kind: String,
    has_former: bool,
}

impl Store {
    /// The user's pseudonym, which is made if they have none. Each name that is new leads to them from now on.
    pub async fn identify(
        &self,
        tenant: &TenantId,
        names: &Names<'_>,
    ) -> Result<Identified, StoreError> {
        let mut current = self.find_person(tenant, names.issuer, names.subject).await?;
        if current.is_none() && names.sub.is_none() {
            // This token lacks the claim that others of theirs have.
            let by_sub = self.people_with_alias(tenant, names.issuer, names.subject).await?;
            current = by_sub.first().filter(|_| by_sub.len() == 1).cloned();
        }
        let known = match &current {
            Some(person) => self.aliases(tenant, person).await?,
            None => Vec::new(),
        };
        let is_new = |name: &str| {
            let lookup = self.lookup(tenant, names.issuer, name);
            known.iter().all(|it| it.lookup != lookup.as_str())
        };
        let mut writes = Vec::new();
        let former;
        let new_sub = names.sub.filter(|it| is_new(it));
        let earlier = self.known_only_by_sub(tenant, names.issuer, new_sub).await?;
        let person = match (current, earlier) {
            (current, Some(earlier))
                if self
                    .keeps_earlier(tenant, names, &earlier, current.as_ref().map(|_| &known[..]))
                    .await? =>
            {
                writes.extend(self.repoint_subject(tenant, names, &earlier, current.as_ref()));
                former = current;
                earlier
            }
            (current, earlier) => {
                former = earlier;
                match current {
                    Some(person) => person,
                    None => self.person(tenant, names.issuer, names.subject).await?,
                }
            }
        };
        let sub = new_sub.map(|it| {
            (it.to_owned(), if names.is_for_a_gateway { GATEWAY_SUB } else { SUB }, former.as_ref())
        });
        let emails = names.emails.iter().map(|it| email_alias(it)).filter(|it| is_new(it));
        for (name, kind, former) in sub.into_iter().chain(emails.map(|it| (it, EMAIL, None))) {
            writes.push(sql!(
                "INSERT INTO aliases (tenant, person, lookup, kind, former) VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING",
                tenant,
                &person,
                &self.lookup(tenant, names.issuer, &name),
                kind,
                former.map_or("", PersonId::as_str)
            ));
        }
        if !writes.is_empty() {
            self.driver.commit(writes).await?;
        }
        let has_formers = former.is_some() || known.iter().any(|it| it.has_former);
        let formerly =
            if has_formers { self.formers(tenant, &person).await? } else { BTreeSet::new() };
        Ok(Identified { person, formerly })
    }

    /// Their other pseudonyms. One that has since turned out to be somebody else's subject is not theirs.
    pub async fn formers(
        &self,
        tenant: &TenantId,
        person: &PersonId,
    ) -> Result<BTreeSet<PersonId>, StoreError> {
        let text = "SELECT former FROM aliases own WHERE tenant = $1 AND person = $2 AND former <> '' AND NOT EXISTS \
                    (SELECT 1 FROM aliases WHERE tenant = $1 AND person = own.former AND kind <> $3)";
        Ok(BTreeSet::from_iter(
            self.driver.column::<PersonId>(sql!(text, tenant, person, EMAIL)).await?,
        ))
    }

    /// The pseudonyms that `person` had before, and those of which it is a former one.
    pub async fn other_pseudonyms(
        &self,
        tenant: &TenantId,
        person: &PersonId,
    ) -> Result<BTreeSet<PersonId>, StoreError> {
        let text = "SELECT person FROM aliases WHERE tenant = $1 AND former = $2";
        let mut others = self.formers(tenant, person).await?;
        for later in self.driver.column::<PersonId>(sql!(text, tenant, person)).await? {
            let formers = self.formers(tenant, &later).await?;
            if formers.contains(person) {
                others.extend(formers.into_iter().chain([later]));
            }
        }
        others.remove(person);
        Ok(others)
    }

    /// Whether a user with two pseudonyms keeps `earlier`, the one under their `sub`. `known` are the aliases of the other, if any.
    /// The first `sub` seen at the API wins, because runs, connections and standing delegations are made there.
    /// A pseudonym that never signed in does not: it has only bars, which may be meant for somebody else.
    async fn keeps_earlier(
        &self,
        tenant: &TenantId,
        names: &Names<'_>,
        earlier: &PersonId,
        known: Option<&[Alias]>,
    ) -> Result<bool, StoreError> {
        let is_first = known
            .is_none_or(|known| !names.is_for_a_gateway && known.iter().all(|it| it.kind != SUB));
        Ok(is_first && self.entitlements(tenant, earlier).await?.confirmed.is_some())
    }

    /// The person with this subject, and each who has had it as a `sub`.
    pub async fn people_named(
        &self,
        tenant: &TenantId,
        issuer: &str,
        name: &str,
    ) -> Result<BTreeSet<PersonId>, StoreError> {
        let by_alias = self.people_with_alias(tenant, issuer, name).await?;
        Ok(self.find_person(tenant, issuer, name).await?.into_iter().chain(by_alias).collect())
    }

    /// There can be several, since a provider may give a leaver's login to another.
    pub async fn people_with_alias(
        &self,
        tenant: &TenantId,
        issuer: &str,
        name: &str,
    ) -> Result<Vec<PersonId>, StoreError> {
        let text = "SELECT person FROM aliases WHERE tenant = $1 AND lookup = $2";
        self.driver.column(sql!(text, tenant, &self.lookup(tenant, issuer, name))).await
    }

    /// Each whose tokens have had this address, as an address or as their name.
    pub async fn people_with_email(
        &self,
        tenant: &TenantId,
        issuer: &str,
        email: &str,
    ) -> Result<BTreeSet<PersonId>, StoreError> {
        let mut people = BTreeSet::new();
        for name in BTreeSet::from([email_alias(email), email.to_owned(), email.to_lowercase()]) {
            people.extend(self.people_named(tenant, issuer, &name).await?);
        }
        Ok(people)
    }

    /// The person whom the broker knows by this `sub`, unless that is the stable subject of someone who has another `sub`.
    async fn known_only_by_sub(
        &self,
        tenant: &TenantId,
        issuer: &str,
        sub: Option<&str>,
    ) -> Result<Option<PersonId>, StoreError> {
        let Some(sub) = sub else { return Ok(None) };
        let Some(person) = self.find_person(tenant, issuer, sub).await? else { return Ok(None) };
        let is_linked = self.aliases(tenant, &person).await?.iter().any(|it| it.kind != EMAIL);
        Ok((!is_linked).then_some(person))
    }

    /// Makes the subject lead to `earlier`. Its `sub` leads to `current`, if there is one, so that this can still be erased.
    fn repoint_subject(
        &self,
        tenant: &TenantId,
        names: &Names,
        earlier: &PersonId,
        current: Option<&PersonId>,
    ) -> Vec<Statement> {
        let [by_subject, by_sub] = [names.subject, names.sub.unwrap_or_default()]
            .map(|it| self.lookup(tenant, names.issuer, it));
        let Some(current) = current else {
            let text = "UPDATE pseudonyms SET lookup = $3 WHERE tenant = $1 AND lookup = $2 \
                        AND NOT EXISTS (SELECT 1 FROM pseudonyms WHERE tenant = $1 AND lookup = $3)";
            return vec![sql!(text, tenant, &by_sub, &by_subject).required()];
        };
        let repoint =
            "UPDATE pseudonyms SET person = $4 WHERE tenant = $1 AND lookup = $2 AND person = $3";
        vec![
            sql!(repoint, tenant, &by_subject, current, earlier).required(),
            sql!(repoint, tenant, &by_sub, earlier, current).required(),
            sql!(
                "INSERT INTO aliases (tenant, person, lookup, kind, former) \
                 SELECT tenant, $3, lookup, kind, former FROM aliases WHERE tenant = $1 AND person = $2 ON CONFLICT DO NOTHING",
                tenant,
                current,
                earlier
            ),
            sql!("DELETE FROM aliases WHERE tenant = $1 AND person = $2", tenant, current),
        ]
    }

    async fn aliases(
        &self,
        tenant: &TenantId,
        person: &PersonId,
    ) -> Result<Vec<Alias>, StoreError> {
        let text = "SELECT lookup, kind, former FROM aliases WHERE tenant = $1 AND person = $2";
        let rows = self.driver.by_key(sql!(text, tenant, person)).await?;
        let alias = |mut row: crate::driver::Row| {
            Ok(Alias {
                lookup: row.text()?,
                kind: row.text()?,
                has_former: !row.text::<String>()?.is_empty(),
            })
        };
        rows.into_iter().map(alias).collect()
    }
}

/// No subject has a line break, so none can pose as an address.
fn email_alias(email: &str) -> String {
    format!("email\n{}", email.trim().to_lowercase())
}
