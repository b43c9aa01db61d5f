//! Vault and OPA, each as its makers would have it serve, on loopback with TLS.

use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{
    Folder, Process, eventually, free_port, loopback_certificate, probe, refund_of,
};
use crate::load::{Connection, Contender, Request, Sample, post, trusting};

const ROUND: usize = 32;

pub(crate) struct Peer {
    pub(crate) process: Process,
    url: String,
    ca: String,
    request: Box<dyn Fn() -> Request>,
    is_success: fn(&Value) -> bool,
    _folder: Folder,
}

pub(crate) fn program(variable: &str) -> Command {
    Command::new(
        std::env::var(variable)
            .unwrap_or_else(|_| panic!("{variable} is not set: use scripts/bench")),
    )
}

/// A folder with `cert` and `key`, their CA, and an address.
fn premises() -> (Folder, String, String) {
    let (folder, (certificate, key, ca)) = (Folder::new(), loopback_certificate());
    folder.write("cert", certificate.pem());
    folder.write("key", key.serialize_pem());
    (folder, ca, format!("127.0.0.1:{}", free_port()))
}

impl Peer {
    /// It makes service tokens, with raft storage and a file audit device.
    pub(crate) fn vault() -> Self {
        let (folder, ca, address) = premises();
        let (url, cluster) = (format!("https://{address}"), format!("127.0.0.1:{}", free_port()));
        let settings = json!({
            "storage": {"raft": {"path": ".", "node_id": "only"}},
            "listener": {"tcp": {"address": address, "cluster_address": cluster, "tls_cert_file": "cert", "tls_key_file": "key"}},
            "api_addr": url, "cluster_addr": format!("https://{cluster}"), "disable_mlock": true,
        });
        folder.write("vault.json", settings.to_string());
        let vault = |line: &str| {
            let mut command = program("SURETY_TEST_VAULT");
            command.args(line.split(' ')).current_dir(folder.path("")).env_clear();
            command.env("HOME", folder.path("")).env("VAULT_ADDR", &url).env("VAULT_CACERT", "ca");
            command
        };
        let run = |command: &mut Command| {
            let output = command.output().unwrap();
            assert!(output.status.success(), "{output:?}");
            output.stdout
        };
        folder.write("ca", &ca);
        let process = folder.spawn(vault("server -config vault.json"));
        let health = || probe(&format!("{url}/v1/sys/health"), Some(&ca)).0;
        eventually("Vault", || (health() != 0).then_some(()));
        let keys: Value = serde_json::from_slice(&run(&mut vault(
            "operator init -key-shares=1 -key-threshold=1 -format=json",
        )))
        .unwrap();
        run(vault("operator unseal").arg(keys["unseal_keys_hex"][0].as_str().unwrap()));
        eventually("Vault to lead", || (health() == 200).then_some(()));
        let root = keys["root_token"].as_str().unwrap().to_owned();
        run(vault("audit enable file file_path=audit.log").env("VAULT_TOKEN", &root));

        let request = Box::new(move || {
            let mut request = post(
                "/v1/auth/token/create",
                &json!({"type": "service", "policies": ["default"], "ttl": "1h"}),
            );
            request.headers_mut().insert("x-vault-token", root.parse().unwrap());
            request
        });
        let is_success = |reply: &Value| {
            reply["auth"]["token_type"] == "service" && reply["auth"]["client_token"].is_string()
        };
        Self { process, url, ca, request, is_success, _folder: folder }
    }

    /// It decides on the refund rules, and logs nothing.
    pub(crate) fn opa() -> Self {
        let (folder, ca, address) = premises();
        folder.write("refunds.rego", include_str!("refunds.rego"));
        let mut command = program("SURETY_TEST_OPA");
        let flags = "run --server --skip-version-check --log-level error --tls-cert-file cert --tls-private-key-file key refunds.rego";
        command.args(flags.split(' ')).args(["--addr", &address]).current_dir(folder.path(""));
        let (process, url) = (folder.spawn(command), format!("https://{address}"));
        eventually("OPA", || (probe(&format!("{url}/health"), Some(&ca)).0 == 200).then_some(()));
        let request = Box::new(|| {
            let input = json!({"capability": "payments.refund", "arguments": refund_of("pay_1", 1), "totals": {"refunded": 1}});
            post("/v1/data/refunds/allow", &json!({"input": input}))
        });
        Self {
            process,
            url,
            ca,
            request,
            is_success: |reply| reply["result"] == true,
            _folder: folder,
        }
    }
}

impl Contender for Peer {
    fn measure(&mut self, connections: usize, time: Duration) -> Sample {
        let mut open: Vec<_> =
            (0..connections).map(|_| Connection::open(&self.url, trusting(&self.ca))).collect();
        let mut sample = Sample::default();
        while sample.elapsed < time {
            let requests =
                (0..connections).map(|_| (0..ROUND).map(|_| (self.request)()).collect()).collect();
            for reply in sample.exchange(&mut open, requests, || ()).iter().flatten() {
                assert!((self.is_success)(reply), "{reply}");
            }
        }
        sample
    }
}
