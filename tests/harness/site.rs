use std::ops::Deref;

use serde_json::{Value, json};
use surety_client::{BrokerAddress, Client, Secret};

use super::{Folder, Issuer, Process, Tool, eventually, free_port, probe};

/// The production form: a broker and a runtime as separate processes. It is set
/// to `staging`, because the hardware is simulated. Commands run as its first admin.
pub(crate) struct Site {
    pub(crate) broker: Option<Process>,
    pub(crate) runtime: Option<Process>,
    pub(crate) url: String,
    pub(crate) issuer: Issuer,
    pub(crate) tool: Tool,
    pub(crate) folder: Folder,
}

impl Site {
    /// A broker with nothing installed. `flags` go to `broker init`.
    pub(crate) fn empty(flags: &str) -> Self {
        let (mut folder, issuer) = (Folder::new(), Issuer::start());
        let url = format!("https://127.0.0.1:{}", free_port());
        folder.write("issuer.pem", &issuer.ca);
        let required = format!(
            "--url {url} --issuer {} --issuer-ca issuer.pem --client-id surety",
            issuer.url
        );
        let init = format!(
            "broker init {required} --admin first-admin --admin second-admin --master-key file:master.key --environment staging --set kds.url=http://127.0.0.1:1 {flags}"
        );
        folder.surety(&init).succeeds();
        folder.variables = vec![
            ("SURETY_URL", url.clone()),
            ("SURETY_CA", "ca.pem".into()),
            ("SURETY_TOKEN", issuer.token(json!({}))),
        ];
        let mut site =
            Self { broker: None, runtime: None, url, issuer, tool: Tool::start(), folder };
        site.restart_broker();
        site
    }

    /// With the project installed and a machine enrolled, but no runtime serving.
    pub(crate) fn installed(flags: &str) -> Self {
        Self::with_machine("sim-snp", flags)
    }

    /// The same, and the purpose may run from standing delegations.
    pub(crate) fn unattended(flags: &str) -> Self {
        let site = Self::installed(flags);
        site.replace(
            "project/surety.toml",
            "resolver_roles",
            "unattended = [\"standing\"]\nresolver_roles",
        );
        site.apply("").succeeds();
        site
    }

    pub(crate) fn with_machine(platform: &str, flags: &str) -> Self {
        Self::empty(flags).install(platform)
    }

    pub(crate) fn install(self, platform: &str) -> Self {
        self.surety(&format!("runtime init --platform {platform}")).succeeds();
        self.surety("runtime profile --out project/profiles/machine.toml").succeeds();
        self.apply("").succeeds();
        self
    }

    pub(crate) fn apply(&self, flags: &str) -> super::Ran {
        self.surety(&format!(
            "broker apply project --set services.payments.url={} {flags}",
            self.tool.url
        ))
    }

    /// The flag that signs in as `subject`, with these further claims.
    pub(crate) fn as_user(&self, subject: &str, mut claims: Value) -> String {
        claims["sub"] = subject.into();
        format!("--token {}", self.issuer.token(claims))
    }

    pub(crate) fn client(&self, claims: Value) -> Client {
        let broker = BrokerAddress::new(&self.url, &self.read("ca.pem")).unwrap();
        Client::new(&broker, Secret::new(self.issuer.token(claims))).unwrap()
    }

    /// Waits until the broker is `ready`, or says why it is not with this code.
    #[track_caller]
    pub(crate) fn becomes(&self, state: &str) {
        eventually(state, || {
            let (status, body) = probe(&format!("{}/readyz", self.url), Some(&self.read("ca.pem")));
            (if status == 200 { body["status"] == state } else { body["error"]["code"] == state })
                .then_some(())
        });
    }

    /// Waits until `file` has the latest checkpoint.
    pub(crate) fn await_witness(&self, file: &str) {
        let latest = self.surety("audit checkpoint").succeeds()["size"].as_u64();
        eventually("the witness", || {
            let text = std::fs::read_to_string(self.path(file)).ok()?;
            (text.lines().rev().find_map(|line| line.parse().ok()) >= latest).then_some(())
        });
    }

    /// Restarts the broker as a production one, which needs a folder apart for its witness.
    pub(crate) fn become_production(&mut self, witness: &std::path::Path) {
        self.broker = None;
        self.replace("broker.toml", "staging", "production");
        self.replace("broker.toml", "witness.txt", witness.join("witness.txt").to_str().unwrap());
        self.restart_broker();
    }

    /// As `surety broker keys LINE`.
    pub(crate) fn keys(&self, line: &str) -> super::Ran {
        self.surety(&format!("broker keys {line}"))
    }

    /// Makes `source` the only master key. A broker that is serving goes on.
    pub(crate) fn change_master_key(&self, source: &str) {
        self.keys(&format!("add-master {source}")).succeeds();
        let files = ["broker.toml", "replica-0.toml", "replica-1.toml"];
        for file in files.into_iter().filter(|it| self.path(it).exists()) {
            let settings = self.read(file);
            let line = settings.lines().find(|it| it.starts_with("master_key")).unwrap();
            self.replace(file, line, &format!("master_key = '{source}'"));
        }
        self.keys("retire-masters").succeeds();
    }

    pub(crate) fn restart_broker(&mut self) {
        self.broker = None;
        self.broker = Some(self.folder.serve("broker serve"));
    }

    pub(crate) fn restart_runtime(&mut self) {
        self.runtime = None;
        self.runtime = Some(self.folder.serve("runtime serve"));
    }

    #[track_caller]
    pub(crate) fn assert_nothing_was_granted(&self) {
        let grants = self.ledger("").into_iter().filter(|entry| entry["kind"] == "grant");
        assert_eq!((grants.count(), self.tool.requests().len()), (0, 0));
    }
}

impl Deref for Site {
    type Target = Folder;

    fn deref(&self) -> &Folder {
        &self.folder
    }
}
