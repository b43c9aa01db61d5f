//! A real Vault, whose root token is `root`.

use std::process::Command;

use reqwest::Method;
use serde_json::{Value, json};

use super::{Folder, Process, block_on, eventually, free_port, provided, text};

pub(crate) struct Vault {
    pub(crate) url: String,
    process: Process,
}

impl Vault {
    /// It is at `secret/data/crm`.
    pub(crate) const SECRET: &str = "canary-from-vault-0123456789";

    pub(crate) fn start(folder: &Folder) -> Option<Self> {
        let (mut command, address) =
            (Command::new(provided("SURETY_TEST_VAULT")?), format!("127.0.0.1:{}", free_port()));
        command.args([
            "server",
            "-dev",
            "-dev-no-store-token",
            "-dev-root-token-id=root",
            &format!("-dev-listen-address={address}"),
        ]);
        command.env_clear().env("HOME", folder.path(""));
        let vault = Self { url: format!("http://{address}"), process: folder.spawn(command) };
        let secret = json!({"data": {"key": Self::SECRET}});
        eventually("Vault to start", || vault.ask(Method::POST, "secret/data/crm", &secret));
        Some(vault)
    }

    pub(crate) fn ask(&self, method: Method, path: &str, body: &Value) -> Option<Value> {
        let request = reqwest::Client::builder()
            .no_proxy()
            .build()
            .unwrap()
            .request(method, format!("{}/v1/{path}", self.url));
        let response = block_on(async {
            request.bearer_auth("root").json(body).send().await?.error_for_status()
        })
        .ok()?;
        Some(block_on(response.json()).unwrap_or_default())
    }

    #[track_caller]
    pub(crate) fn write(&self, path: &str, body: Value) {
        self.ask(Method::POST, path, &body).unwrap();
    }

    /// Makes the transit key `surety`, and writes `vault.token`, which may do only `operations` with it. Returns the `master_key`.
    pub(crate) fn transit_key(&self, folder: &Folder, operations: &[&str]) -> String {
        self.ask(Method::POST, "sys/mounts/transit", &json!({"type": "transit"}));
        self.write("transit/keys/surety", json!({}));
        let rule =
            |it: &&str| format!("path \"transit/{it}/surety\" {{ capabilities = [\"update\"] }}\n");
        self.write(
            "sys/policies/acl/surety",
            json!({"policy": operations.iter().map(rule).collect::<String>()}),
        );
        let created =
            self.ask(Method::POST, "auth/token/create", &json!({"policies": ["surety"]})).unwrap();
        folder.write("vault.token", text(&created["auth"]["client_token"]));
        format!("vault:{}/v1/transit/keys/surety?token=file:vault.token", self.url)
    }

    pub(crate) fn unseal(&self) {
        let printed = self.process.printed();
        let key = printed.lines().find_map(|line| line.strip_prefix("Unseal Key: ")).unwrap();
        self.write("sys/unseal", json!({"key": key}));
        eventually("Vault to serve", || self.ask(Method::GET, "secret/data/crm", &json!({})));
    }
}
