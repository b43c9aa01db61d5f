//! Copying checkpoints to where the database's owner cannot change them.

use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::StatusCode;
use serde::Deserialize;
use surety_client::{ClientError, outside};
use surety_ledger::tree::Proof;
use surety_protocol::http::is_loopback;
use surety_protocol::{TenantId, causes};
use surety_store::Head;
use url::Url;

use crate::Broker;
use crate::failure::{Result, internal};

const INTERVAL: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WitnessSettings {
    pub file: Option<PathBuf>,
    /// The submission prefix of a C2SP `tlog-witness`.
    url: Option<Url>,
    ca: Option<PathBuf>,
    #[serde(skip)]
    ca_pem: Option<String>,
}

pub(crate) enum Witness {
    File(PathBuf),
    Remote(reqwest::Client, String),
}

impl WitnessSettings {
    /// Checks the table and reads its `ca`. An error has the wrong key, and why.
    pub(crate) fn complete<E: std::fmt::Display>(
        &mut self,
        read: impl Fn(&Path) -> std::result::Result<String, E>,
    ) -> std::result::Result<(), (&'static str, String)> {
        if self.url.as_ref().is_some_and(|url| {
            url.scheme() != "https" && !(url.scheme() == "http" && is_loopback(url))
        }) {
            return Err((
                "url",
                "anyone on the way could answer for the witness: use `https://`".to_owned(),
            ));
        }
        self.ca_pem =
            self.ca.as_deref().map(read).transpose().map_err(|error| ("ca", error.to_string()))?;
        Ok(())
    }

    pub(crate) fn open(&self) -> std::result::Result<Vec<Witness>, ClientError> {
        let remote = self.url.iter().map(|url| {
            let endpoint = format!("{}/add-checkpoint", url.as_str().trim_end_matches('/'));
            Ok(Witness::Remote(outside::client(url, self.ca_pem.as_deref())?, endpoint))
        });
        self.file.iter().map(|path| Ok(Witness::File(path.clone()))).chain(remote).collect()
    }
}

impl Broker {
    pub(crate) async fn keep_witnessing(&self, witness: &Witness) {
        let mut witnessed = HashMap::new();
        loop {
            let mut has_failed = false;
            for (tenant, size) in self.store.log_sizes().await.unwrap_or_default() {
                let known = witnessed.get(&tenant).copied().unwrap_or(0);
                if size != known {
                    match self.show(witness, &tenant, known).await {
                        Ok(size) => drop(witnessed.insert(tenant, size)),
                        Err(_) => has_failed = true,
                    }
                }
            }
            self.metrics.witness_failures.inc_by(has_failed.into());
            tokio::time::sleep(if has_failed { PAUSE_AFTER_FAILURE } else { INTERVAL }).await;
        }
    }

    /// Returns the size that the witness now has.
    async fn show(&self, witness: &Witness, tenant: &TenantId, known: u64) -> Result<u64> {
        let head = self.store.head(tenant).await?;
        let checkpoint = self.checkpoint(tenant, &head)?;
        match witness {
            Witness::File(path) => {
                let file = path.clone();
                let append = move || {
                    let mut file = std::fs::File::options().create(true).append(true).open(file)?;
                    // The empty line parts it from one that a crash cut short.
                    file.write_all(format!("\n{checkpoint}").as_bytes())
                        .and_then(|()| file.sync_data())
                };
                tokio::task::spawn_blocking(append).await?.map_err(|why| {
                    internal(format!("the witness file {}: {why}", path.display()))
                })?;
            }
            Witness::Remote(http, endpoint) => {
                let submit = |old| self.submit((http, endpoint), (tenant, &head, &checkpoint), old);
                if let Some(theirs) = submit(known).await?
                    && submit(theirs).await?.is_some()
                {
                    return Err(internal(format!(
                        "the witness has another checkpoint for `{tenant}`"
                    )));
                }
            }
        }
        Ok(head.tree.size())
    }

    /// If the witness has another size than `old`, returns that.
    async fn submit(
        &self,
        (http, endpoint): (&reqwest::Client, &str),
        (tenant, head, checkpoint): (&TenantId, &Head, &str),
        old: u64,
    ) -> Result<Option<u64>> {
        if old > head.tree.size() {
            return Err(internal(format!(
                "the witness has {old} entries of `{tenant}`, which is more than this broker read"
            )));
        }
        let proof =
            self.store.prove(tenant, head.tree.size(), &[Proof::Consistency(old)]).await?.concat();
        let proof: String = proof.iter().map(|hash| format!("{hash}\n")).collect();
        let failed = |error: reqwest::Error| {
            internal(format!("the witness did not answer: {}", causes(&error.without_url())))
        };
        let response = http
            .post(endpoint)
            .timeout(TIMEOUT)
            .body(format!("old {old}\n{proof}\n{checkpoint}"))
            .send()
            .await
            .map_err(failed)?;
        let status = response.status();
        let body = outside::read_body(response, 1 << 20).await.map_err(failed)?.unwrap_or_default();
        match (status, String::from_utf8_lossy(&body).trim().parse()) {
            (StatusCode::OK, _) => Ok(None),
            (StatusCode::CONFLICT, Ok(theirs)) => Ok(Some(theirs)),
            _ => Err(internal(format!(
                "the witness answered {status} to the checkpoint of `{tenant}`"
            ))),
        }
    }
}
