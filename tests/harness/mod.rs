//! What the tests stand on. Every server here listens on loopback.

mod applicant;
pub(crate) mod bench;
mod browser;
mod canary;
mod cluster;
mod conversation;
mod database;
mod dev;
mod gateway;
mod guest;
mod imitation;
mod issuer;
mod oidc;
mod process;
pub(crate) mod programs;
mod project;
mod provided;
mod relay;
mod site;
pub(crate) mod template;
mod tool;
mod vault;
pub(crate) mod vectors;
mod witness;

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde_json::Value;
use surety_client::ClientError;

pub(crate) use applicant::Applicant;
pub(crate) use browser::{Browser, Chromium, assert_says};
pub(crate) use canary::echo;
pub(crate) use cluster::Cluster;
pub(crate) use conversation::{Talker, noise};
pub(crate) use database::Database;
pub(crate) use dev::Dev;
pub(crate) use gateway::Mcp;
pub(crate) use guest::Guest;
pub(crate) use imitation::{Form, Habits, Imitation};
pub(crate) use issuer::Issuer;
pub(crate) use oidc::{OidcProvider, browse};
pub(crate) use process::{Folder, Process, Ran};
pub(crate) use project::{GATEWAY, POLICIES, SETTINGS, refund_of};
pub(crate) use provided::provided;
pub(crate) use relay::Relay;
pub(crate) use site::Site;
pub(crate) use tool::{Seen, Tool, loopback_certificate, private_ca, private_ca_until};
pub(crate) use vault::Vault;
pub(crate) use witness::Witness;

/// Only a bound on hanging: no test measures time.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(120);

static THREADS: LazyLock<tokio::runtime::Runtime> =
    LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());

/// Another of Surety's programs. Cargo builds them beside `surety`, since each has a test target of this name.
pub(crate) fn sibling(program: &str) -> PathBuf {
    Path::new(env!("CARGO_BIN_EXE_surety")).with_file_name(program)
}

pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    THREADS.block_on(future)
}

#[track_caller]
pub(crate) fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(started.elapsed() < TIMEOUT, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(25));
    }
}

/// The URL of a new, empty PostgreSQL database.
pub(crate) fn postgres() -> Option<String> {
    let server = provided("SURETY_TEST_POSTGRES")?;
    let name = surety_base::RunId::generate();
    block_on(async {
        let (client, connection) =
            tokio_postgres::connect(&server, tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(connection);
        client.batch_execute(&format!("CREATE DATABASE {name}")).await.unwrap();
    });
    Some(format!("{server}{}dbname={name}", if server.contains('?') { '&' } else { '?' }))
}

/// The flags for SQLite, which needs none, and for a new PostgreSQL database.
pub(crate) fn each_database() -> impl Iterator<Item = String> {
    [String::new()].into_iter().chain(postgres().map(|url| format!("--database {url}")))
}

/// A port for a server that must be told its address before it starts. It is
/// below the range that the system hands out, so no other socket takes it meanwhile.
pub(crate) fn free_port() -> u16 {
    eventually("a free port", || {
        let port = 10_000 + u16::from_le_bytes(surety_base::random::bytes()) % 20_000;
        TcpListener::bind(("127.0.0.1", port)).is_ok().then_some(port)
    })
}

/// Serves `router` until the tests end, and returns its address.
pub(crate) fn serve(router: impl FnOnce(&str) -> axum::Router) -> String {
    let listener = block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    THREADS.spawn(axum::serve(listener, router(&url)).into_future());
    url
}

#[track_caller]
pub(crate) fn refusal<T: std::fmt::Debug>(result: Result<T, ClientError>) -> String {
    match result {
        Err(ClientError::Refused(refusal)) => refusal.code.to_string(),
        other => panic!("expected a refusal, got {other:?}"),
    }
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

pub(crate) fn copy_folder(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in from.read_dir().unwrap().map(Result::unwrap) {
        if entry.path().is_file() {
            std::fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
        } else if !["target", ".surety", ".archive"].iter().any(|it| entry.file_name() == *it) {
            copy_folder(&entry.path(), &to.join(entry.file_name()));
        }
    }
}

/// Numbers that a seed decides.
pub(crate) struct Dice(pub(crate) String);

impl Dice {
    pub(crate) fn below(&mut self, bound: u64) -> u64 {
        self.0 = surety_base::Digest::of(&self.0).to_hex();
        u64::from_str_radix(self.0.get(..16).unwrap(), 16).unwrap() % bound
    }
}

/// The status and body that a server gives anybody, or 0 if it does not answer.
pub(crate) fn probe(url: &str, ca: Option<&str>) -> (u16, Value) {
    let client = surety_net::outbound::client(&url.parse().unwrap(), ca).unwrap();
    block_on(async {
        let response = client.get(url).send().await.ok()?;
        Some((response.status().as_u16(), response.json().await.unwrap_or_default()))
    })
    .unwrap_or_default()
}
