//! Gathering all that a run's entries rest on, and writing it as a stream.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::stream::{self, Stream, StreamExt};
use surety_base::{Bytes, Code, EntryId, RunId, TenantId};
use surety_ledger::receipt::{Grounds, ReceiptWriter, Redaction};
use surety_ledger::tree::Proof;
use surety_ledger::{Event, Exemption, LogSigner, Opened, Private};
use surety_project::model::TOKENS;
use surety_protocol::api::admin::Difference;
use surety_protocol::api::audit::{LedgerQuery, LedgerRow};
use surety_protocol::canonical::StrictJson;
use surety_store::{CallOutline, Head, IndexKey, Store, StoredRun};
use tokio::sync::Semaphore;

use crate::audit::cosignatures::Cosignatures;
use crate::audit::search::Search;
use crate::audit::sequencer::Sequencer;
use crate::execution::views::is_output_withheld;
use crate::execution::views::{Views, unknown_run};
use crate::failure::{Result, internal, refuse};
use crate::identity::users::SignedIn;
use crate::state::bundles::Bundles;

const ENTRIES_AT_ONCE: usize = 64;

pub(crate) struct Receipts {
    pub(super) store: Store,
    pub(super) bundles: Arc<Bundles>,
    pub(super) views: Arc<Views>,
    pub(super) sequencer: Arc<Sequencer>,
    pub(super) search: Arc<Search>,
    pub(super) cosignatures: Arc<Cosignatures>,
    /// It is held for one piece at a time, so a slow reader delays nobody.
    pub(super) builders: Semaphore,
}

/// A receipt that is partly written.
struct Draft {
    tenant: TenantId,
    size: u64,
    /// Those that are left, in order and without their private parts.
    rows: Vec<LedgerRow>,
    writer: ReceiptWriter,
    /// The one that signed the checkpoint, even if the key rotates meanwhile.
    signer: Arc<LogSigner>,
    grounds: Grounds,
    /// Set when the receipt is for the run's user.
    redacted_for: Option<StoredRun>,
}

impl Receipts {
    /// The file's pieces. One that fails ends them, and leaves the file without its seal.
    pub(crate) async fn receipt(
        self: Arc<Self>,
        user: &SignedIn,
        id: &RunId,
    ) -> Result<impl Stream<Item = Result<String>> + use<>> {
        let tenant = user.account.tenant.clone();
        // Exports and streams show an alias in place of an id that a user chose.
        let id =
            &self.store.run_in_ledger(&tenant, id).await?.map_or_else(|| id.clone(), |run| run.id);
        let redacted_for = match user.sees_all() {
            true => None,
            false => Some(self.views.visible_run(user, id).await?),
        };
        if redacted_for.as_ref().is_some_and(|run| run.spec.user.person != user.person) {
            return refuse(
                Code::MissingRole,
                "another user's receipt needs the role `auditor` or `admin`",
            );
        }
        let turn = self.builders.acquire().await.map_err(internal)?;
        let head = self.sequencer.fresh_head(&tenant).await?;
        let mut rows = self.search.rows_of_run(&tenant, &head, id).await?;
        if rows.is_empty() {
            return unknown_run(id);
        }
        rows.extend(self.installations_behind(&tenant, &head, &rows).await?);
        let rows = self.with_grounds(&tenant, rows).await?;
        drop(turn);

        let covered = rows.last().map_or(0, |row| row.position + 1);
        let (witnessing, signer) =
            (self.cosignatures.covering(&tenant, &head, covered).await?, self.sequencer.signer());
        let checkpoint = signer.checkpoint(&tenant, head.epoch, &head.tree).map_err(internal)?;
        let (writer, start) = ReceiptWriter::begin(&tenant, id, &checkpoint);
        let redaction = redacted_for.as_ref().map(|run| Redaction {
            profiles: BTreeMap::new(),
            actions: BTreeMap::new(),
            output_withheld: is_output_withheld(run),
        });
        let grounds = Grounds { redaction, witnessing, ..Grounds::default() };
        let draft =
            Draft { tenant, size: head.tree.size(), rows, writer, signer, grounds, redacted_for };
        let rest = stream::try_unfold((self, Some(draft)), async |(receipts, draft)| match draft {
            Some(mut draft) if !draft.rows.is_empty() => {
                Ok(Some((receipts.next_entries(&mut draft).await?, (receipts, Some(draft)))))
            }
            Some(Draft { writer, signer, grounds, .. }) => {
                Ok(Some((writer.finish(&grounds, &signer).map_err(internal)?, (receipts, None))))
            }
            None => Ok(None),
        });
        Ok(stream::iter([Ok(start)]).chain(rest))
    }

    async fn next_entries(&self, draft: &mut Draft) -> Result<String> {
        let _turn = self.builders.acquire().await.map_err(internal)?;
        let Draft { tenant, size, rows, writer, grounds, redacted_for, .. } = draft;
        let next = rows.chunks_mut(ENTRIES_AT_ONCE).next().unwrap_or_default();
        let done = self.store.add_private_parts(tenant, next).await?;
        let mut rows: Vec<_> = rows.drain(..done).collect();
        let mut opened = rows.iter().map(Opened::of).collect::<std::result::Result<Vec<_>, _>>()?;
        if let Some((run, redaction)) = redacted_for.as_ref().zip(grounds.redaction.as_mut()) {
            self.redact_receipt(run, &mut rows, &mut opened, redaction).await?;
        }
        self.gather_grounds(tenant, &opened, grounds).await?;
        let proofs: Vec<_> = rows.iter().map(|row| Proof::Inclusion(row.position)).collect();
        let proofs = self.store.prove(tenant, *size, &proofs).await?;
        rows.into_iter()
            .zip(proofs)
            .map(|(row, proof)| writer.entry(row, proof).map_err(internal))
            .collect()
    }

    async fn gather_grounds(
        &self,
        tenant: &TenantId,
        entries: &[Opened],
        grounds: &mut Grounds,
    ) -> Result<()> {
        grounds.names.extend(self.search.names_in(tenant, entries).await?);
        for Opened { entry, .. } in entries {
            let is_wanted =
                |digest: &_| grounds.redaction.is_none() && !grounds.bundles.contains_key(digest);
            if let Some(digest) = entry.event.bundle().filter(is_wanted) {
                grounds.bundles.insert(digest, self.store.bundle(tenant, digest).await?);
            }
            if let Event::Attestation { evidence, .. } = entry.event {
                let bytes = self.store.artifact(tenant, evidence).await?;
                grounds.evidence.extend(bytes.map(|bytes| (evidence, Bytes(bytes))));
            }
        }
        Ok(())
    }

    async fn redact_receipt(
        &self,
        run: &StoredRun,
        rows: &mut [LedgerRow],
        entries: &mut [Opened],
        Redaction { profiles, actions, .. }: &mut Redaction,
    ) -> Result<()> {
        self.search.redact(entries, run).await?;
        for (row, Opened { entry, private, .. }) in rows.iter_mut().zip(entries) {
            // Part of a decision would not match its digest, so the receipt only states the call.
            if let Some(Private::Decision { input, .. }) = private {
                let mut action = input.action.clone();
                // Each request to a model repeats the last.
                if action.amounts.contains_key(TOKENS)
                    && action.arguments.text().len() > CallOutline::MOST_ARGUMENT_BYTES
                {
                    action.arguments = StrictJson::null();
                }
                actions.insert(entry.id.clone(), action);
                *private = None;
            }
            row.private.take_if(|_| private.is_none());
            if let Event::Attestation { bundle, profile, .. } = &entry.event {
                let source = self.store.bundle(&run.tenant, *bundle).await?.profile(profile);
                profiles.extend(source.map(|it| (entry.id.clone(), it.text().to_owned())));
            }
        }
        Ok(())
    }

    /// Who let in the rules that the run met: each change to the project's files, back to the last one before the run
    /// that could widen authority.
    async fn installations_behind(
        &self,
        tenant: &TenantId,
        head: &Head,
        run: &[LedgerRow],
    ) -> Result<Vec<LedgerRow>> {
        let (start, terms) =
            (run.first().map_or(0, |it| it.position), [IndexKey::kind("installation").into()]);
        let before = run.last().map(|it| it.position);
        let (mut query, mut found) =
            (LedgerQuery { before, public_only: true, ..LedgerQuery::default() }, Vec::new());
        while query.before.is_some() {
            let page;
            (page, query.before) = self.store.search(tenant, head, &terms, &query).await?;
            for row in page {
                let Event::Installation { changes, exempt, .. } = Opened::of(&row)?.entry.event
                else {
                    continue;
                };
                if changes.iter().any(|it| !matches!(it, Difference::Released { .. })) {
                    let is_the_last = row.position < start && exempt != Some(Exemption::Narrows);
                    found.push(row);
                    if is_the_last {
                        return Ok(found);
                    }
                }
            }
        }
        Ok(found)
    }

    /// Adds the entries that these rest on, and sorts them all by position.
    async fn with_grounds(
        &self,
        tenant: &TenantId,
        mut rows: Vec<LedgerRow>,
    ) -> Result<Vec<LedgerRow>> {
        let (mut all, mut known, mut wanted) =
            (Vec::new(), BTreeSet::new(), BTreeSet::<EntryId>::new());
        while !rows.is_empty() {
            for row in rows {
                let entry = Opened::of(&row)?.entry;
                wanted.extend(entry.event.grounds().into_iter().cloned());
                known.insert(entry.id);
                all.push(row);
            }
            rows =
                self.store.rows_of(tenant, &wanted.difference(&known).collect::<Vec<_>>()).await?;
        }
        all.sort_by_key(|row| row.position);
        Ok(all)
    }
}
