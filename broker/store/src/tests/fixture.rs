//! A new store, and what tests put in it.

use super::*;

pub(super) struct Fixture {
    pub(super) store: Store,
    pub(super) database: Database,
    pub(super) master: MasterKey,
    pub(super) tenant: TenantId,
    _folder: tempfile::TempDir,
}

pub(super) async fn new_postgres_database(test: &str) -> Option<Database> {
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

pub(super) fn new_master() -> MasterKey {
    MasterKey::parse(&MasterKey::generate()).unwrap()
}

pub(super) fn digest() -> Digest {
    Digest::of("an agent")
}

pub(super) fn stop() -> Event {
    Event::Stop { by: None, reason: Code::Cancelled }
}

impl Fixture {
    pub(super) async fn new(database: Option<Database>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let database = database.unwrap_or(Database::Sqlite(folder.path().join("surety.db")));
        let master = new_master();
        let store = Store::create(&database, &master).await.unwrap();
        Self { store, database, master, tenant: "bank".parse().unwrap(), _folder: folder }
    }

    pub(super) async fn new_run(&self, subject: &str, purpose: &str) -> StoredRun {
        self.new_run_with(subject, purpose, None).await
    }

    /// Another broker's store.
    pub(super) async fn replica(&self) -> Store {
        Store::open(&self.database, &self.master).await.unwrap()
    }

    pub(super) async fn new_run_with(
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
            mode: Default::default(),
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
            mode: Default::default(),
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

    pub(super) async fn read(&self, id: &RunId) -> StoredRun {
        self.store.run(&self.tenant, id).await.unwrap().unwrap()
    }

    pub(super) async fn entries(&self) -> usize {
        ledger(&self.store, &self.tenant).await.len()
    }

    pub(super) async fn install(&self, text: &str) -> Digest {
        let (mut bundle, mut change) = (Bundle::default(), Change::new(&self.tenant));
        bundle.insert("surety.toml", text);
        change.install(self.store.tenant(&self.tenant).await.unwrap(), &bundle).unwrap();
        self.store.commit(change).await.unwrap();
        bundle.digest()
    }
}

pub(super) fn conflicts<T>(result: Result<T, StoreError>) -> bool {
    matches!(result, Err(StoreError::Conflict))
}

/// On one payment's total.
pub(super) fn charge(amount: u64) -> [Charge; 1] {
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

pub(super) fn revocation(target: Target, now: surety_base::Timestamp) -> StoredRevocation {
    let id = RevocationId::from_cause(Digest::of(EntryId::generate().as_str()));
    let revocation = Revocation::new(id, target, None, now);
    StoredRevocation { revocation, lifetime: Lifetime::Final, signalled: None }
}

pub(super) async fn ledger(
    store: &Store,
    tenant: &TenantId,
) -> Vec<surety_protocol::api::audit::LedgerRow> {
    store.sequence(tenant).await.unwrap();
    store
        .search(tenant, &store.head(tenant).await.unwrap(), &[], &Default::default())
        .await
        .unwrap()
        .0
}
