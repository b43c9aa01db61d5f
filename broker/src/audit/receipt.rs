//! Gathering all that a run's entries rest on.

use std::collections::{BTreeMap, BTreeSet};

use surety_ledger::receipt::{Included, MAX_RECEIPT_BYTES, Receipt};
use surety_ledger::tree::Proof;
use surety_ledger::{Event, Opened};
use surety_protocol::audit::{LedgerQuery, LedgerRow};
use surety_protocol::{Code, RunId, TenantId};
use surety_store::{Head, Term};

use crate::Broker;
use crate::failure::{Result, internal, refuse};
use crate::runs::unknown_run;
use crate::users::SignedIn;

impl Broker {
    pub(crate) async fn receipt(&self, user: &SignedIn, id: &RunId) -> Result<String> {
        let tenant = &user.account.tenant;
        if !user.sees_all() && self.visible_run(user, id).await?.charter.user.person != user.person
        {
            return refuse(
                Code::MissingRole,
                "another user's receipt needs the role `auditor` or `admin`",
            );
        }
        let _turn = self.receipts.acquire().await.map_err(internal)?;
        let head = self.fresh_head(tenant).await?;
        let (mut rows, opened): (Vec<_>, Vec<_>) = self
            .with_grounds(tenant, self.rows_of_run((tenant, &head), id).await?)
            .await?
            .into_values()
            .unzip();
        if !user.sees_all() {
            withhold_hidden_facts(&mut rows, &opened);
        }
        let proofs: Vec<_> = rows.iter().map(|row| Proof::Inclusion(row.position)).collect();
        let proofs = self.store.prove(tenant, head.tree.size(), &proofs).await?;
        let mut receipt = Receipt {
            tenant: tenant.clone(),
            run: id.clone(),
            checkpoint: self.checkpoint(tenant, &head)?,
            entries: rows
                .into_iter()
                .zip(proofs)
                .map(|(row, proof)| Included { row, proof })
                .collect(),
            evidence: BTreeMap::new(),
            bundles: BTreeMap::new(),
            names: self.names_in(tenant, &opened).await?,
        };
        for digest in
            opened.iter().filter_map(|it| it.entry.event.bundle()).collect::<BTreeSet<_>>()
        {
            receipt.bundles.insert(digest, self.store.bundle(tenant, digest).await?);
        }
        for opened in &opened {
            if let Event::Attestation { evidence, .. } = opened.entry.event {
                receipt.evidence.extend(
                    self.store
                        .artifact(tenant, evidence)
                        .await?
                        .map(|bytes| (evidence, surety_protocol::Bytes(bytes))),
                );
            }
        }
        let sealed = receipt.seal(&self.log_signer).map_err(internal)?;
        if sealed.len() > MAX_RECEIPT_BYTES { too_large() } else { Ok(sealed) }
    }

    async fn rows_of_run(&self, log: (&TenantId, &Head), id: &RunId) -> Result<Vec<LedgerRow>> {
        let (mut rows, mut bytes, mut after) = (Vec::new(), 0, Some(0));
        while after.is_some() {
            let page;
            (page, after) = self
                .store
                .search(
                    log,
                    &[Term::run(id)],
                    &LedgerQuery { after, limit: Some(1000), ..LedgerQuery::default() },
                )
                .await?;
            bytes += page
                .iter()
                .flat_map(|row| row.private.iter().chain([&row.entry]))
                .map(|raw| raw.get().len())
                .sum::<usize>();
            if bytes > MAX_RECEIPT_BYTES {
                return too_large();
            }
            rows.extend(page);
        }
        if rows.is_empty() { unknown_run(id) } else { Ok(rows) }
    }

    /// By position.
    async fn with_grounds(
        &self,
        tenant: &TenantId,
        mut rows: Vec<LedgerRow>,
    ) -> Result<BTreeMap<u64, (LedgerRow, Opened)>> {
        let mut all = BTreeMap::new();
        while !rows.is_empty() {
            for row in rows {
                let opened = Opened::of(&row)?;
                all.insert(row.position, (row, opened));
            }
            let known: BTreeSet<_> = all.values().map(|(_, it)| &it.entry.id).collect();
            let wanted: BTreeSet<_> =
                all.values().flat_map(|(_, it)| it.entry.event.grounds()).collect();
            rows = self
                .store
                .rows_of(tenant, &wanted.difference(&known).copied().collect::<Vec<_>>())
                .await?;
        }
        Ok(all)
    }
}

/// A lookup's reply is read whole, for the policy. A user who may see only a part of such replies gets no entry that holds one.
fn withhold_hidden_facts(rows: &mut [LedgerRow], opened: &[Opened]) {
    let mut lookups = opened
        .iter()
        .filter_map(Opened::decision)
        .filter(|input| input.action.lookup_for.is_some());
    if lookups.any(|it| {
        it.delegation.own.authority.fields.contains_key(&it.action.capability)
            || it.delegation.own.authority.max_result_bytes.is_some()
    }) {
        for (row, opened) in rows.iter_mut().zip(opened) {
            let is_a_fact =
                matches!(&opened.entry.event, Event::Outcome { call, .. } if call.fact.is_some());
            if is_a_fact || opened.decision().is_some_and(|input| !input.facts.is_empty()) {
                row.private = None;
            }
        }
    }
}

fn too_large<T>() -> Result<T> {
    refuse(
        Code::TooLarge,
        format!(
            "the receipt would be over {} MiB: use `surety audit export`",
            MAX_RECEIPT_BYTES >> 20
        ),
    )
}
