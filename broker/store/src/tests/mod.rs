//! One suite, run on SQLite and on PostgreSQL.

use std::io::Write;
use std::time::Duration;

use surety_base::{Bytes, Code, DataClass, Digest, EntryId, RevocationId, RunId, Secret, TenantId};
use surety_ledger::{Draft, Entry, Event, Private};
use surety_policy::{Agent, Charge, Counter, User};
use surety_protocol::api::bundle::Bundle;
use surety_protocol::runtime::call::Outcome;
use surety_protocol::runtime::claim::RunStart;
use surety_protocol::runtime::journal::{CallResult, JournalEntry};
use surety_protocol::{Revocation, Scope, Target};

use crate::driver::{Driver, sql};
use crate::*;

const MINUTE: Duration = Duration::from_secs(60);

struct Fixture {
    store: Store,
    database: Database,
    master: MasterKey,
    tenant: TenantId,
    _folder: tempfile::TempDir,
}

macro_rules! on_both {
    ($($test:ident),* $(,)?) => {
        mod sqlite {
            $(#[tokio::test]
            async fn $test() {
                super::$test(crate::tests::Fixture::new(None).await).await;
            })*
        }
        mod postgres {
            $(#[tokio::test]
            async fn $test() {
                if let Some(database) = crate::tests::new_postgres_database(stringify!($test)).await {
                    super::$test(crate::tests::Fixture::new(Some(database)).await).await;
                }
            })*
        }
    };
}

mod batches;
mod caches;
mod log;
mod payloads;
mod upgrade;

on_both![
    reopens_only_with_its_master_key,
    refuses_a_newer_schema,
    a_conflict_writes_nothing,
    a_commit_depends_on_the_bundle_and_the_clock,
    racing_charges_never_lose_an_update,
    claims_lapse_and_are_fenced,
    tenants_share_nothing,
    lists_runs_by_page_and_viewer,
    run_data_is_encrypted_and_tied_to_its_row,
];

async fn new_postgres_database(test: &str) -> Option<Database> {
    let Ok(server) = std::env::var("SURETY_TEST_POSTGRES") else {
        assert!(
            std::env::var_os("SURETY_TEST_NO_SKIPS").is_none(),
            "SURETY_TEST_POSTGRES is not set"
        );
        writeln!(std::io::stderr(), "SKIPPED postgres::{test}: scripts/test starts the server")
            .unwrap();
        return None;
    };
    let (client, connection) =
        tokio_postgres::connect(&server, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    let name = RunId::generate();
    client.batch_execute(&format!("CREATE DATABASE {name}")).await.unwrap();
    let separator = if server.contains('?') { '&' } else { '?' };
    let url = Secret::new(format!("{server}{separator}dbname={name}"));
    Some(Database::Postgres(
        Server::parse(&url, 16, |path| std::fs::read_to_string(path)).unwrap().into(),
    ))
}

fn new_master() -> MasterKey {
    MasterKey::parse(&MasterKey::generate()).unwrap()
}

fn digest() -> Digest {
    Digest::of("an agent")
}

fn stop() -> Event {
    Event::Stop { by: None, reason: Code::Cancelled }
}

impl Fixture {
    async fn new(database: Option<Database>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let database = database.unwrap_or(Database::Sqlite(folder.path().join("surety.db")));
        let master = new_master();
        let store = Store::create(&database, &master).await.unwrap();
        Self { store, database, master, tenant: "bank".parse().unwrap(), _folder: folder }
    }

    async fn new_run(&self, subject: &str, purpose: &str) -> StoredRun {
        self.new_run_with(subject, purpose, None).await
    }

    /// Another broker's store.
    async fn replica(&self) -> Store {
        Store::open(&self.database, &self.master).await.unwrap()
    }

    async fn new_run_with(
        &self,
        subject: &str,
        purpose: &str,
        gateway_call: Option<GatewayCall>,
    ) -> StoredRun {
        let (issuer, now) = ("main".parse().unwrap(), self.store.now().await.unwrap());
        let spec = RunSpec {
            gateway_call_above: None,
            seed: None,
            counts_with: None,
            has_alias: false,
            trace: surety_protocol::runtime::trace::Trace::generate(),
            inherited: Vec::new(),
            user: User {
                person: self.store.person(&self.tenant, "issuer", subject).await.unwrap(),
                issuer,
                roles: [].into(),
                confirmed: now,
                organisation: false,
            },
            agent: Agent {
                name: "refund".parse().unwrap(),
                digest: digest(),
                capabilities: [].into(),
                clearance: DataClass::Public,
                is_process: false,
            },
            conversation: None,
            instigators: [].into(),
            purpose: purpose.parse().unwrap(),
            delegation: None,
            delegation_entry: EntryId::generate(),
            request: digest(),
            limits: Default::default(),
            gateway_call,
            created: now,
        };
        let input = "the input".to_owned();
        let start = RunStart {
            input,
            seed: Bytes(vec![7]),
            at: now,
            limits: spec.limits,
            replay_version: 1,
        };
        let id = RunId::generate();
        let change = self.store.new_run(&self.tenant, &id, spec, subject, &start).unwrap();
        self.store.commit_run(change).await.unwrap();
        self.read(&id).await
    }

    async fn read(&self, id: &RunId) -> StoredRun {
        self.store.run(&self.tenant, id).await.unwrap().unwrap()
    }

    async fn entries(&self) -> usize {
        ledger(&self.store, &self.tenant).await.len()
    }

    async fn install(&self, text: &str) -> Digest {
        let (mut bundle, mut change) = (Bundle::default(), Change::new(&self.tenant));
        bundle.insert("surety.toml", text);
        change.install(self.store.tenant(&self.tenant).await.unwrap(), &bundle).unwrap();
        self.store.commit(change).await.unwrap();
        bundle.digest()
    }
}

fn conflicts<T>(result: Result<T, StoreError>) -> bool {
    matches!(result, Err(StoreError::Conflict))
}

/// On one payment's total.
fn charge(amount: u64) -> [Charge; 1] {
    let (name, resource) =
        ("refunded".parse().unwrap(), serde_json::from_str("\"payment/1\"").unwrap());
    let counter =
        Counter::Total { name, run: None, resource, person: None, day: None, currency: None };
    [Charge {
        carried: None,
        unfolded: None,
        counts_calls: false,
        estimated: false,
        counter,
        amount,
    }]
}

fn revocation(target: Target, now: surety_base::Timestamp) -> StoredRevocation {
    let id = RevocationId::from_cause(Digest::of(EntryId::generate().as_str()));
    let revocation = Revocation::new(id, target, None, now);
    StoredRevocation { revocation, lifetime: Lifetime::Final, signalled: None }
}

async fn reopens_only_with_its_master_key(it: Fixture) {
    it.store.put_key_once("signing", b"first").await.unwrap();
    let again = Store::create(&it.database, &it.master).await.unwrap();
    again.put_key_once("signing", b"second").await.unwrap();
    let reopened = Store::open(&it.database, &it.master).await.unwrap();
    assert_eq!(*reopened.key("signing").await.unwrap().material, b"first");
    assert!(matches!(
        Store::open(&it.database, &new_master()).await,
        Err(StoreError::WrongMasterKey)
    ));
    assert!(matches!(
        Store::create(&it.database, &new_master()).await,
        Err(StoreError::WrongMasterKey)
    ));
}

async fn refuses_a_newer_schema(it: Fixture) {
    it.store
        .driver
        .commit(vec![sql!("INSERT INTO schema_versions (version) VALUES (999)")])
        .await
        .unwrap();
    assert!(matches!(
        Store::open(&it.database, &it.master).await,
        Err(StoreError::TooNew { found: 999, .. })
    ));
}

async fn a_conflict_writes_nothing(it: Fixture) {
    let run = it.new_run("requester", "refunds").await;
    let change = |reply: &str| {
        let mut change = RunChange::new(run.clone());
        let entry = JournalEntry {
            request: digest(),
            result: CallResult::Reply(reply.into()),
            head: Default::default(),
            at: run.now,
            parallel: None,
        };
        change.append_journal(0, entry, false).unwrap();
        change.record(EntryId::generate(), stop(), None).unwrap();
        change
    };
    it.store.commit_run(change("first")).await.unwrap();
    assert!(conflicts(it.store.commit_run(change("second")).await));
    let journal = it.store.journal(&it.read(&run.id).await, 0).await.unwrap();
    assert_eq!(
        journal.iter().map(|entry| &entry.result).collect::<Vec<_>>(),
        [&CallResult::Reply("first".into())]
    );
    assert_eq!(it.entries().await, 1);
}

async fn a_commit_depends_on_the_bundle_and_the_clock(it: Fixture) {
    let old = it.install("# one").await;
    let stale_head = it.store.tenant(&it.tenant).await.unwrap();
    let new = it.install("# two").await;
    let now = it.store.now().await.unwrap();
    let change = |bundle, deadline| {
        let mut change = Change::new(&it.tenant);
        change.require_bundle(bundle);
        change.require_before(deadline);
        change.record(Draft::new(now, false, stop())).unwrap();
        it.store.commit(change)
    };
    assert!(conflicts(change(old, now + MINUTE).await));
    assert!(conflicts(change(new, now).await));
    assert_eq!(it.entries().await, 0);
    change(new, now + 10 * MINUTE).await.unwrap();
    assert_eq!(it.entries().await, 1);

    let mut overtaken = Change::new(&it.tenant);
    overtaken.install(stale_head, &Bundle::default()).unwrap();
    assert!(conflicts(it.store.commit(overtaken).await));
    assert_eq!(it.store.bundle(&it.tenant, old).await.unwrap().digest(), old);
}

async fn racing_charges_never_lose_an_update(it: Fixture) {
    let charges = charge(300);
    let mut racers = tokio::task::JoinSet::new();
    let mut runs = Vec::new();
    for _ in 0..12 {
        runs.push(it.new_run("requester", "refunds").await);
    }
    for run in &runs {
        let (store, charges, run) = (it.store.clone(), charges.clone(), run.clone());
        racers.spawn(async move {
            loop {
                let reader = store.reader(&run.tenant, Source::Database);
                if reader.totals(&run, &charges).await.unwrap()[0].before + 300 > 1000 {
                    return false;
                }
                let mut change = RunChange::new(run.clone());
                change.add_to_totals(&charges, |amount| amount);
                change.change.require_all_read_by(&reader);
                match store.commit_run(change).await {
                    Err(StoreError::Conflict) => {}
                    committed => return committed.map(|_| true).unwrap(),
                }
            }
        });
    }
    assert_eq!(racers.join_all().await.into_iter().filter(|charged| *charged).count(), 3);
    let reader = it.store.reader(&it.tenant, Source::Database);
    assert_eq!(reader.totals(&runs[0], &charges).await.unwrap()[0].before, 900);
}

async fn claims_lapse_and_are_fenced(it: Fixture) {
    let id = it.new_run("requester", "refunds").await.id;
    let (store, tenant) = (&it.store, &it.tenant);
    let (first, second) = (Digest::of("first"), Digest::of("second"));
    let claimable = async |version, held: &[RunId]| {
        let wanted = Claimable {
            agents: crate::AgentKinds::All,
            gateways: &[],
            served: &[],
            replay_version: version,
            held,
            takeovers: true,
            clearance: DataClass::Public,
        };
        let run = store.claimable_run(tenant, digest(), wanted).await.unwrap();
        assert_eq!(
            store.digests_with_work(tenant, wanted).await.unwrap().len(),
            usize::from(run.is_some())
        );
        run
    };
    // A runtime takes the runs of its own replay version, and of earlier ones.
    assert!(claimable(0, &[]).await.is_none() && claimable(2, &[]).await.is_some());
    let mut change = RunChange::new(claimable(1, &[]).await.unwrap());
    let lapsed = change.claim(first, Duration::ZERO);
    store.commit_run(change).await.unwrap();
    let mut too_late = RunChange::new(it.read(&id).await);
    too_late.require_live_claim();
    assert!(conflicts(store.commit_run(too_late).await));
    assert!(claimable(1, std::slice::from_ref(&id)).await.is_none());

    let queued_only = Claimable {
        agents: crate::AgentKinds::All,
        gateways: &[],
        served: &[],
        replay_version: 1,
        held: &[],
        takeovers: false,
        clearance: DataClass::Public,
    };
    assert!(store.claimable_run(tenant, digest(), queued_only).await.unwrap().is_none());
    assert!(store.digests_with_work(tenant, queued_only).await.unwrap().is_empty());

    // A renewal that lands between a takeover's read and its commit wins.
    let mut takeover = RunChange::new(claimable(1, &[]).await.unwrap());
    takeover.claim(second, MINUTE);
    store.renew_claim(tenant, &lapsed, first, 10 * MINUTE).await.unwrap();
    assert!(conflicts(store.commit_run(takeover).await));
    assert!(claimable(1, &[]).await.is_none());

    store.renew_claim(tenant, &lapsed, first, Duration::ZERO).await.unwrap();
    let mut takeover = RunChange::new(claimable(1, &[]).await.unwrap());
    let current = takeover.claim(second, MINUTE);
    store.commit_run(takeover).await.unwrap();
    assert!(conflicts(store.renew_claim(tenant, &lapsed, first, MINUTE).await));
    assert!(conflicts(store.renew_claim(tenant, &current, first, MINUTE).await));
    store.renew_claim(tenant, &current, second, MINUTE).await.unwrap();

    let mut requeue = RunChange::new(it.read(&id).await);
    requeue.run.state.requeue();
    store.commit_run(requeue).await.unwrap();
    assert_eq!(claimable(1, &[]).await.unwrap().state.claim, 2);
}

async fn tenants_share_nothing(it: Fixture) {
    let bundle = it.install("# ours").await;
    let mut change = RunChange::new(it.new_run("requester", "refunds").await);
    let run = change.run.clone();
    change.record(EntryId::generate(), stop(), None).unwrap();
    it.store.commit_run(change).await.unwrap();
    let (store, other) = (&it.store, &"rival".parse().unwrap());
    assert!(store.tenant(other).await.unwrap().is_none());
    assert!(store.artifact(other, bundle).await.unwrap().is_none());
    assert!(store.run(other, &run.id).await.unwrap().is_none());
    let wanted = Claimable {
        agents: crate::AgentKinds::All,
        gateways: &[],
        served: &[],
        replay_version: 1,
        held: &[],
        takeovers: true,
        clearance: DataClass::Public,
    };
    assert!(store.claimable_run(other, digest(), wanted).await.unwrap().is_none());
    assert!(store.runs(other, Viewer::Everyone, None, 10).await.unwrap().is_empty());
    assert!(ledger(store, other).await.is_empty());
    assert_ne!(store.person(other, "issuer", "requester").await.unwrap(), run.spec.user.person);
}

async fn lists_runs_by_page_and_viewer(it: Fixture) {
    let own = it.new_run("requester", "refunds").await;
    let shared = it.new_run("operator", "payouts").await;
    it.new_run("operator", "refunds").await;
    let list = async |viewer, before, limit| {
        it.store.runs(&it.tenant, viewer, before, limit).await.unwrap()
    };
    let ids = |runs: &[StoredRun]| {
        runs.iter().map(|run| run.id.clone()).collect::<std::collections::BTreeSet<_>>()
    };
    let first = list(Viewer::Everyone, None, 2).await;
    let second = list(Viewer::Everyone, first.last(), 2).await;
    assert_eq!((second.len(), ids(&[first.clone(), second].concat()).len()), (1, 3));
    let visible =
        list(Viewer::Person(&own.spec.user.person, vec![&shared.spec.purpose]), None, 10).await;
    assert_eq!(ids(&visible), ids(&[own.clone(), shared.clone()]));
}

async fn run_data_is_encrypted_and_tied_to_its_row(it: Fixture) {
    let other = it.new_run("operator", "refunds").await;
    let mut change = RunChange::new(it.new_run("a-named-person", "refunds").await);
    let run = change.run.clone();
    let outcome =
        Outcome::Replied { status: 200, body: "the reply".into(), headers: Default::default() };
    change.record(EntryId::generate(), stop(), Some(Private::Outcome(outcome))).unwrap();
    it.store.commit_run(change).await.unwrap();

    let row = ledger(&it.store, &it.tenant).await.remove(0);
    let (entry, private): (Entry, _) =
        (serde_json::from_str(row.entry.get()).unwrap(), row.private.unwrap());
    assert!(private.get().contains("the reply"));
    assert_eq!(entry.private, Some(Digest::of(private.get())));

    let driver: &Driver = &it.store.driver;
    let blobs = "SELECT sealed_part FROM private_parts \
                 UNION ALL SELECT sealed_start FROM run_starts UNION ALL SELECT sealed_subject FROM people";
    for mut row in driver.rows(sql!(blobs)).await.unwrap() {
        let stored = String::from_utf8_lossy(&row.bytes().unwrap()).into_owned();
        assert!(
            !["the reply", "the input", "a-named-person"]
                .iter()
                .any(|plain| stored.contains(plain))
        );
    }
    let swap = "UPDATE runs SET (sealed_key, sealed_charter, sealed_state) = \
                (SELECT sealed_key, sealed_charter, sealed_state FROM runs WHERE run = $1) WHERE run = $2";
    driver.commit(vec![sql!(swap, &other.id, &run.id)]).await.unwrap();
    assert!(matches!(it.store.run(&it.tenant, &run.id).await, Err(StoreError::Corrupt(_))));
}

async fn ledger(store: &Store, tenant: &TenantId) -> Vec<surety_protocol::api::audit::LedgerRow> {
    store.sequence(tenant).await.unwrap();
    store
        .search(tenant, &store.head(tenant).await.unwrap(), &[], &Default::default())
        .await
        .unwrap()
        .0
}

#[tokio::test]
async fn closing_an_sqlite_file_leaves_no_log_beside_it() {
    let folder = tempfile::tempdir().unwrap();
    let database = Database::Sqlite(folder.path().join("surety.db"));
    for round in 0..200 {
        let driver = Driver::connect(&database, true).unwrap();
        driver.commit(vec![sql!(format!("CREATE TABLE t{round} (a BIGINT)"))]).await.unwrap();
        driver.rows(sql!("SELECT * FROM t0")).await.unwrap();
        drop(driver);
        assert!(!folder.path().join("surety.db-wal").exists(), "in round {round}");
    }
}

#[tokio::test]
async fn a_revocation_is_announced_to_other_brokers() {
    let Some(database) = new_postgres_database("a_revocation_is_announced").await else { return };
    let it = Fixture::new(Some(database)).await;
    it.install("# ours").await;
    let other = it.replica().await;
    let (announce, mut announced) = tokio::sync::mpsc::unbounded_channel();
    // Nothing says when the other has begun to listen.
    let revoking = async {
        while announced.is_empty() {
            let (target, now) = (Target::new(Scope::Run, "a"), it.store.now().await.unwrap());
            let mut change = Change::new(&it.tenant);
            change.revoke(&revocation(target, now)).unwrap();
            it.store.commit(change).await.unwrap();
        }
    };
    tokio::select! {
        ended = other.hear_of_feeds(|tenant| announce.send(tenant.clone()).unwrap()) => panic!("{ended:?}"),
        heard = tokio::time::timeout(MINUTE, revoking) => heard.unwrap(),
    }
    assert_eq!(announced.recv().await, Some(it.tenant));
}
