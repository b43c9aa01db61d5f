//! The long texts of a run's records. Each is stored once, however many records hold it, and a request to a model is stored
//! as its difference from an earlier one.
//!
//! Each call through a gateway is a run of its own, so its payload may rest on one of that caller's other runs. Every
//! payload is under its own run's key, and erasing a run first makes whole the payloads that rest on its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use surety_base::{RunId, TenantId};
use surety_ledger::Delta;

use crate::cache::Cache;
use crate::compression::{compress, decompress};
use crate::driver::{Commit, Row, row, sql};
use crate::sealing::SealingKey;
use crate::{Change, Store, StoreError, StoredRun, record};

/// A run may hold several conversations by turns.
const MOST_BASES: usize = 6;
const BYTES_FOR_BASES: usize = 16 << 20;
/// Reading a payload reads its whole chain. So a text is stored whole again when that gets deep, or far larger than the text.
const DEEPEST_CHAIN: u32 = 4096;
const LARGEST_CHAIN_RATIO: usize = 4;
const UNREADABLE: StoreError = StoreError::Corrupt("a payload");

/// The members of records whose texts resemble earlier ones.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Thread {
    Arguments,
    /// A gateway's call holds its arguments once more here, with another layer of escapes.
    Input,
}

pub(crate) struct PayloadCache {
    /// The latest payloads of each thread, newest last.
    bases: Cache<String, Vec<Base>>,
    /// A reader most often wants the next in a chain.
    read: Cache<String, Arc<str>>,
}

#[derive(Clone)]
struct Base {
    id: String,
    run: RunId,
    text: Arc<str>,
    depth: u32,
    chain_bytes: usize,
}

/// Finds the payloads of one change to a run.
pub(crate) struct Cutter<'a> {
    store: &'a Store,
    pub(crate) run: &'a StoredRun,
    /// Whether the change deletes the run's earlier payloads.
    starts_afresh: bool,
    kept: Vec<Base>,
    threads: Threads,
    /// Of the payloads in threads.
    added_bytes: usize,
}

/// What the cache should know of each thread once the change has committed.
#[derive(Default)]
pub(crate) struct Threads(BTreeMap<String, Vec<Base>>);

/// A payload's row, opened.
struct Link {
    run: RunId,
    base: String,
    delta: Delta,
    bytes: usize,
}

impl Thread {
    /// `before` is a record's JSON, up to and with a string's opening quote.
    pub(crate) fn of_member(before: &[u8]) -> Option<Self> {
        [(Self::Arguments, r#""arguments":""#), (Self::Input, r#""input":""#)]
            .into_iter()
            .find_map(|(thread, member)| before.ends_with(member.as_bytes()).then_some(thread))
    }

    fn key(self, run: &StoredRun) -> String {
        let owner = match &run.spec.gateway_call {
            Some(call) => call.caller.to_hex(),
            None => run.spec.delegation_entry.to_string(),
        };
        let conversation = run.spec.conversation.as_ref().map_or("", |it| it.as_str());
        let member = if self == Self::Input { "input" } else { "arguments" };
        let mut key =
            run.keyring.keyed_hash(&["thread", run.tenant.as_str(), &owner, conversation, member]);
        key.truncate(32);
        key
    }
}

impl PayloadCache {
    pub(crate) fn new() -> Self {
        Self { bases: Cache::new(BYTES_FOR_BASES), read: Cache::new(4 << 20) }
    }

    /// After a failure the threads are read again, as it may be a base that has gone.
    pub(crate) fn note(&self, threads: Threads, has_committed: bool) {
        for (thread, bases) in threads.0 {
            let bytes = bases.iter().map(|base| base.text.len()).sum();
            match has_committed {
                true => self.bases.insert(thread, bases, bytes),
                false => self.bases.remove(&thread),
            }
        }
    }

    pub(crate) fn forget_unused(&self) {
        self.bases.forget_unused();
        self.read.forget_unused();
    }
}

impl<'a> Cutter<'a> {
    pub(crate) fn new(store: &'a Store, run: &'a StoredRun, starts_afresh: bool) -> Self {
        Self {
            store,
            run,
            starts_afresh,
            kept: Vec::new(),
            threads: Threads::default(),
            added_bytes: 0,
        }
    }

    /// Returns how many bytes the change's arguments add to those that were stored.
    pub(crate) fn finish(self, all: &mut Threads) -> usize {
        all.0.extend(self.threads.0);
        self.added_bytes
    }

    /// Returns the id of the run's payload with this text, which `commit` adds if it is new.
    pub(crate) async fn keep(
        &mut self,
        thread: Option<Thread>,
        text: &str,
        commit: &mut Commit,
    ) -> Result<String, StoreError> {
        if let Some(same) = self.kept.iter().find(|it| *it.text == *text) {
            return Ok(same.id.clone());
        }
        let thread = thread.filter(|_| !self.starts_afresh).map(|it| it.key(self.run));
        let mut bases = match &thread {
            Some(thread) => self.bases_in(thread).await?,
            None => Vec::new(),
        };
        let payload = match bases.iter().find(|it| it.run == self.run.id && *it.text == *text) {
            Some(same) => self.rest_on(same, commit).clone(),
            None => self.add(thread.as_deref().unwrap_or_default(), &mut bases, text, commit)?,
        };
        self.threads.0.extend(thread.map(|thread| (thread, bases)));
        let id = payload.id.clone();
        self.kept.push(payload);
        Ok(id)
    }

    async fn bases_in(&mut self, thread: &String) -> Result<Vec<Base>, StoreError> {
        let (store, tenant) = (self.store, &self.run.tenant);
        if let Some(bases) =
            self.threads.0.remove(thread).or_else(|| store.payloads.bases.get(thread))
        {
            return Ok(bases);
        }
        let text = "SELECT id FROM payloads WHERE tenant = $1 AND thread <> '' AND thread = $2 ORDER BY created DESC LIMIT 1";
        match store.driver.column::<String>(sql!(text, tenant, thread.as_str())).await?.pop() {
            Some(latest) => Ok(vec![store.read_chain(tenant, &latest).await?]),
            None => Ok(Vec::new()),
        }
    }

    fn add(
        &mut self,
        thread: &str,
        bases: &mut Vec<Base>,
        text: &str,
        commit: &mut Commit,
    ) -> Result<Base, StoreError> {
        let run = self.run;
        let mut id = run.key.derive(text).to_hex();
        id.truncate(32);
        let mut payload =
            Base { id, run: run.id.clone(), text: text.into(), depth: 0, chain_bytes: 0 };

        let (mut base_id, mut delta) = (String::new(), None);
        if let Some((index, base)) =
            bases.iter().enumerate().max_by_key(|(_, it)| Delta::likeness(&it.text, text))
        {
            let difference = Delta::between(&base.text, text);
            let is_superseded = difference.copied() >= base.text.len() / 20 * 19;
            if difference.copied() > 0
                && base.depth < DEEPEST_CHAIN
                && base.chain_bytes < LARGEST_CHAIN_RATIO * text.len()
            {
                (payload.depth, payload.chain_bytes) = (base.depth + 1, base.chain_bytes);
                (base_id, delta) = (self.rest_on(base, commit).id.clone(), Some(difference));
            }
            if is_superseded {
                bases.remove(index);
            }
        }
        let json = record::to_json(&delta.unwrap_or_else(|| Delta::whole(text)))?;
        payload.chain_bytes += json.len();
        self.added_bytes += if thread.is_empty() { 0 } else { json.len() };
        let sealed = seal(&run.key, &payload.id, &base_id, &json)?;
        commit.write_row(
            "INSERT INTO payloads (tenant, id, run, base, thread, created, sealed_delta) {values} ON CONFLICT DO NOTHING",
            row![&run.tenant, payload.id.as_str(), &run.id, base_id, thread, run.now, sealed],
        );
        bases.push(payload.clone());
        let bytes = |bases: &[Base]| bases.iter().map(|it| it.text.len()).sum::<usize>();
        while bases.len() > MOST_BASES || (bases.len() > 1 && bytes(bases) > BYTES_FOR_BASES) {
            bases.remove(0);
        }
        Ok(payload)
    }

    /// With the tenant's shared lock, it is not erased between this check and the end.
    fn rest_on<'b>(&self, base: &'b Base, commit: &mut Commit) -> &'b Base {
        if self.kept.iter().all(|it| it.id != base.id) {
            let text = "SELECT 1 FROM payloads WHERE tenant = $1 AND id = $2";
            commit.require_row(text, row![&self.run.tenant, base.id.as_str()]);
        }
        base
    }
}

impl Store {
    /// Conflicts if it has just been erased.
    pub(crate) async fn payload(
        &self,
        run: &StoredRun,
        thread: Option<Thread>,
        id: &str,
    ) -> Result<Arc<str>, StoreError> {
        let (cache, tenant) = (&self.payloads, &run.tenant);
        let bases = thread.and_then(|it| cache.bases.get(&it.key(run))).unwrap_or_default();
        let latest = bases.into_iter().find(|it| it.id == id).map(|it| it.text);
        if let Some(text) = latest.or_else(|| cache.read.get(&id.to_owned())) {
            return Ok(text);
        }
        let text = "SELECT base, sealed_delta FROM payloads WHERE tenant = $1 AND id = $2";
        let mut row = self.driver.row(sql!(text, tenant, id)).await?.ok_or(StoreError::Conflict)?;
        let Link { base, delta, .. } = Link::open(&run.key, id, run.id.clone(), &mut row)?;
        let text: Arc<str> =
            match if base.is_empty() { Some("".into()) } else { cache.read.get(&base) } {
                Some(base) => delta.apply(&base, usize::MAX).ok_or(UNREADABLE)?.into(),
                None => self.read_chain(tenant, id).await?.text,
            };
        if thread.is_some() {
            cache.read.insert(id.to_owned(), text.clone(), text.len());
        }
        Ok(text)
    }

    /// Makes `change` delete the run's payloads. It must hold the tenant's lock exclusively, so that none is built on meanwhile.
    pub(crate) async fn erase_payloads(
        &self,
        change: &mut Change,
        run: &StoredRun,
    ) -> Result<(), StoreError> {
        macro_rules! dependents {
            () => {
                "SELECT later.id FROM (SELECT id AS erased FROM payloads WHERE tenant = $1 AND run = $2) AS own \
                 CROSS JOIN payloads AS later WHERE later.tenant = $1 AND later.base <> '' AND later.base = erased AND later.run <> $2"
            };
        }
        let (tenant, guards) = (&run.tenant, &mut change.commit.guards);
        for id in self.driver.column::<String>(sql!(dependents!(), tenant, &run.id)).await? {
            let later = self.read_chain(tenant, &id).await?;
            let key = self.run(tenant, &later.run).await?.ok_or(StoreError::Conflict)?.key;
            let sealed = seal(&key, &id, "", &record::to_json(&Delta::whole(&later.text))?)?;
            let text =
                "UPDATE payloads SET base = '', sealed_delta = $3 WHERE tenant = $1 AND id = $2";
            guards.push(sql!(text, tenant, id, sealed));
        }
        guards.extend([
            sql!(concat!("SELECT 1 WHERE NOT EXISTS (", dependents!(), ")"), tenant, &run.id)
                .required(),
            sql!("DELETE FROM payloads WHERE tenant = $1 AND run = $2", tenant, &run.id),
        ]);
        for thread in [Thread::Arguments, Thread::Input] {
            self.payloads.bases.remove(&thread.key(run));
        }
        Ok(())
    }

    async fn read_chain(&self, tenant: &TenantId, id: &str) -> Result<Base, StoreError> {
        let text = "WITH RECURSIVE chain (link, depth) AS (SELECT CAST($2 AS TEXT), 0 UNION ALL \
                    SELECT (SELECT base FROM payloads WHERE tenant = $1 AND id = link), depth + 1 FROM chain WHERE link <> '' AND depth <= $3), \
                    links AS (SELECT depth, id, run AS owner, base, sealed_delta FROM chain {look_up} payloads WHERE tenant = $1 AND id = link {end_look_up}) \
                    SELECT id, owner, (SELECT sealed_key FROM runs WHERE tenant = $1 AND run = owner), base, sealed_delta FROM links ORDER BY depth";
        let open = |mut row: Row| {
            let (id, run) = (row.text::<String>()?, row.text()?);
            Link::open(&self.run_key(tenant, &run, &row.bytes()?)?, &id, run, &mut row)
        };
        let rows = self.driver.rows(sql!(text, tenant, id, 2 * DEEPEST_CHAIN)).await?;
        let links = rows.into_iter().map(open).collect::<Result<Vec<_>, StoreError>>()?;
        let run = links.first().ok_or(StoreError::Conflict)?.run.clone();
        let (depth, chain_bytes) = (links.len() as u32 - 1, links.iter().map(|it| it.bytes).sum());
        let deltas: Vec<_> = links.into_iter().map(|it| it.delta).collect();
        let text = Delta::resolve(&deltas).ok_or(UNREADABLE)?.into();
        Ok(Base { id: id.to_owned(), run, text, depth, chain_bytes })
    }
}

impl Link {
    /// Reads the next two columns, its base and its sealed delta.
    fn open(key: &SealingKey, id: &str, run: RunId, row: &mut Row) -> Result<Self, StoreError> {
        let base: String = row.text()?;
        let json = decompress(&key.open(&["payload", id, &base], &row.bytes()?)?, &[])?;
        Ok(Self { run, base, delta: record::from_json(&json)?, bytes: json.len() })
    }
}

fn seal(key: &SealingKey, id: &str, base: &str, json: &[u8]) -> Result<Vec<u8>, StoreError> {
    key.seal(&["payload", id, base], &compress(json, &[])?)
}
