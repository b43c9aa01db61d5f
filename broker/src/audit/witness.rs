//! Copying checkpoints to where the database's owner cannot change them.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufReader, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use reqwest::StatusCode;
use surety_base::{Digest, TenantId, causes};
use surety_ledger::tree::Proof;
use surety_ledger::{Checkpoint, LogSigner, cosigned_note, without_succession};
use surety_net::{ClientError, outbound};
use surety_store::{Head, Store, StoreError, UnavailableReason};

use crate::audit::sequencer::Sequencer;
use crate::error::StartError;
use crate::failure::{Failure, Result, internal};
use crate::metrics::Metrics;
use crate::settings::Settings;
use crate::settings::witness::WitnessSettings;

const INTERVAL: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(10);
/// Sixteen post-quantum signatures fit.
const MAX_ANSWER_BYTES: usize = 128 << 10;
/// How often a checkpoint is submitted before giving up. Other replicas submit too, which makes ours conflict.
const SUBMISSIONS: usize = 4;

pub(crate) enum Witness {
    File(PathBuf),
    Remote(Remote),
}

pub(crate) struct Remote {
    http: reqwest::Client,
    endpoint: String,
    pub(super) name: WitnessName,
}

/// Neither part holds a password or a token that its address may have.
#[derive(Clone)]
pub(super) struct WitnessName {
    /// For people.
    pub(super) origin: String,
    /// For the store.
    pub(super) id: Digest,
}

impl Witness {
    pub(super) fn remote(&self) -> Option<&Remote> {
        if let Self::Remote(remote) = self { Some(remote) } else { None }
    }
}

/// What a witness is known to have of each log: its epoch and size.
type Shown = HashMap<TenantId, (u64, u64)>;

pub(crate) struct Witnesses {
    pub(super) settings: Arc<Settings>,
    pub(super) store: Store,
    pub(super) metrics: Arc<Metrics>,
    pub(super) sequencer: Arc<Sequencer>,
    pub(super) witnesses: Vec<Witness>,
}

impl Witnesses {
    pub(crate) async fn keep_witnessing(&self, witness: &Witness) {
        let mut shown = Shown::new();
        loop {
            let has_failed = self.show_all(witness, &mut shown).await.is_err();
            self.metrics.witness_failures.inc_by(has_failed.into());
            let is_remote = witness.remote().is_some();
            tokio::time::sleep(if has_failed && is_remote {
                PAUSE_AFTER_FAILURE
            } else {
                INTERVAL
            })
            .await;
        }
    }

    /// Sends the latest checkpoints when the broker stops, so that no entry is left unwitnessed.
    pub(crate) async fn witness_at_last(&self) {
        for witness in &self.witnesses {
            let _ = self.show_all(witness, &mut Shown::new()).await;
        }
    }

    /// Closes a database that is behind what the witness file holds, or what the remote witness has seen.
    pub(crate) async fn check_database(
        &self,
        witnessed: &[(TenantId, Checkpoint)],
    ) -> std::result::Result<(), StartError> {
        self.store.guard_against_rollback(witnessed);
        match self.store.check_rollback().await {
            Ok(()) => self.consult_remote_witnesses().await,
            // The broker serves anyway, so that it can say why it is closed, and open once it is recovered.
            Err(StoreError::Closed(_)) => Ok(()),
            Err(why) => Err(why.into()),
        }
    }

    /// The file alone is not enough, since it may have been restored with the database.
    async fn consult_remote_witnesses(&self) -> std::result::Result<(), StartError> {
        for remote in self.witnesses.iter().filter_map(Witness::remote) {
            for (tenant, head) in self.store.heads().await? {
                // Even a refusal is enough to start: if it showed that entries were lost, the database is now closed.
                match self.submit(remote, &tenant, head, 0).await {
                    Ok(_) => {}
                    Err(_) if self.settings.witness.optional => break,
                    Err(_) => return Err(StartError::WitnessSilent),
                }
            }
        }
        Ok(())
    }

    /// A database that does not answer is no failure of the witness.
    async fn show_all(&self, witness: &Witness, shown: &mut Shown) -> Result<()> {
        let _ = self.sequencer.sequence_all().await;
        // A file that has been rotated away gets every log again.
        if matches!(witness, Witness::File(path) if path.metadata().map_or(true, |it| it.len() == 0))
        {
            shown.clear();
        }
        let mut result = Ok(());
        for (tenant, head) in self.store.heads().await.unwrap_or_default() {
            let (epoch, size) = (head.epoch, head.tree.size());
            let known =
                shown.get(&tenant).filter(|(of, _)| *of == epoch).map_or(0, |(_, size)| *size);
            let showing = match witness {
                _ if size == known => continue,
                Witness::File(path) => {
                    append(path, self.sequencer.checkpoint(&tenant, &head)?).await.map(|()| size)
                }
                Witness::Remote(remote) => {
                    let origin = &remote.name.origin;
                    self.submit(remote, &tenant, head, known).await.and_then(|answer| {
                        answer.map_err(|status| {
                            let is_unknown = matches!(status, StatusCode::NOT_FOUND | StatusCode::FORBIDDEN);
                            let fix = if is_unknown { ": give it that tenant's `surety audit key --current`" } else { "" };
                            internal(format!(
                                "the witness at {origin} answered {status} to the checkpoint of `{tenant}`{fix}"
                            ))
                        })
                    })
                }
            };
            result = result.and(showing.map(|size| _ = shown.insert(tenant, (epoch, size))));
        }
        result
    }

    /// Returns the size that the witness now has, or the status with which it refused.
    /// If it has a longer log or another one, the database is closed.
    async fn submit(
        &self,
        Remote { http, endpoint, name: WitnessName { origin, id } }: &Remote,
        tenant: &TenantId,
        mut head: Head,
        mut old: u64,
    ) -> Result<std::result::Result<u64, StatusCode>> {
        let epoch = head.epoch;
        let failed = |error: reqwest::Error| {
            internal(format!(
                "the witness at {origin} did not answer: {}",
                causes(&error.without_url())
            ))
        };
        for _ in 0..SUBMISSIONS {
            let size = head.tree.size();
            if old > size {
                return self.close_as_behind(epoch).await;
            }
            let proof = self.store.prove(tenant, size, &[Proof::Consistency(old)]).await?.concat();
            let proof: String = proof.iter().map(|hash| format!("{hash}\n")).collect();
            let checkpoint = without_succession(&self.sequencer.checkpoint(tenant, &head)?);
            let body = format!("old {old}\n{proof}\n{checkpoint}");
            let response =
                http.post(endpoint).timeout(TIMEOUT).body(body).send().await.map_err(failed)?;
            let status = response.status();
            let body = outbound::read_body(response, MAX_ANSWER_BYTES)
                .await
                .map_err(failed)?
                .unwrap_or_default();
            let answer = String::from_utf8_lossy(&body);
            match (status, answer.trim().parse()) {
                (StatusCode::OK, _) => {
                    if let Some(note) = cosigned_note(&checkpoint, &answer) {
                        self.store.keep_cosignature(tenant, *id, &head, note).await?;
                    }
                    return Ok(Ok(size));
                }
                (StatusCode::CONFLICT, Ok(theirs)) if theirs != old => old = theirs,
                (StatusCode::CONFLICT, _) if old == size => {
                    return self.close_as_behind(epoch).await;
                }
                (StatusCode::UNPROCESSABLE_ENTITY, _) if old > 0 => {
                    return self.close_as_behind(epoch).await;
                }
                // It has not been given this log's key yet, or wants it later.
                (
                    StatusCode::NOT_FOUND | StatusCode::FORBIDDEN | StatusCode::TOO_MANY_REQUESTS,
                    _,
                ) => return Ok(Err(status)),
                _ => return Err(internal(format!("the witness answered {status}"))),
            }
            head = Some(self.store.head(tenant).await?)
                .filter(|it| it.epoch == epoch)
                .ok_or(Failure::Conflict)?;
        }
        Ok(Err(StatusCode::CONFLICT))
    }

    async fn close_as_behind(&self, epoch: u64) -> Result<std::result::Result<u64, StatusCode>> {
        self.store.close_as_behind(epoch).await?;
        match self.store.check_rollback().await {
            Ok(()) | Err(StoreError::Closed(UnavailableReason::Behind)) => {
                Ok(Err(StatusCode::CONFLICT))
            }
            Err(why) => Err(why.into()),
        }
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Witness> {
        self.witnesses.iter()
    }
}

async fn append(path: &Path, checkpoint: String) -> Result<()> {
    let file = path.to_owned();
    let append = move || {
        let mut file = File::options().create(true).append(true).open(file)?;
        // The leading newline separates it from a checkpoint that a crash cut short.
        file.write_all(format!("\n{checkpoint}").as_bytes()).and_then(|()| file.sync_data())
    };
    let appended = tokio::task::spawn_blocking(append).await?;
    appended.map_err(|why| internal(format!("the witness file {}: {why}", path.display())))
}

impl WitnessSettings {
    /// The furthest checkpoint of each log in the witness file.
    pub(crate) fn furthest(
        &self,
        signer: &LogSigner,
    ) -> std::result::Result<Vec<(TenantId, Checkpoint)>, StartError> {
        let Some(path) = &self.file else { return Ok(Vec::new()) };
        let unreadable = |why: String| StartError::WitnessFile(path.clone(), why);
        // A folder that is not mounted must not pass for a witness that has seen nothing.
        let file = File::options().read(true).append(true).create(true).open(path);
        let file = file.map_err(|why| unreadable(why.to_string()))?;
        signer.furthest_in(BufReader::new(file)).map_err(|why| unreadable(why.message))
    }

    pub(crate) fn open(
        &self,
        route: &outbound::Route,
    ) -> std::result::Result<Vec<Witness>, ClientError> {
        let remote = self.urls().map(|url| {
            let endpoint = format!("{}/add-checkpoint", url.as_str().trim_end_matches('/'));
            let origin = url.origin().ascii_serialization();
            let id = Digest::of(format!("{origin}{}", url.path().trim_end_matches('/')));
            let http = route.client(url, self.ca_pem.as_deref())?;
            Ok(Witness::Remote(Remote { http, endpoint, name: WitnessName { origin, id } }))
        });
        self.file.iter().map(|path| Ok(Witness::File(path.clone()))).chain(remote).collect()
    }
}
