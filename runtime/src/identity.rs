//! Getting workload identities, and keeping them fresh.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use surety_attestation::{Attester, AttesterError};
use surety_base::binding::{Binding, Subject};
use surety_base::key::SigningKey;
use surety_base::sync::IgnorePoison;
use surety_base::{Bytes, Code, Digest, Refusal};
use surety_net::ClientError;
use surety_protocol::runtime::handshake::{IssuedIdentity, MAX_SUBJECTS, Submission, Verdict};
use tokio::time::{Instant, sleep};

use crate::backoff::{Backoff, random_fraction};
use crate::broker::{AttestationChannel, WorkloadClient};
use crate::{Config, RuntimeError, configuration_digest};

const RENEWAL_CHECK: Duration = Duration::from_millis(500);
/// A device that is asked too often is throttled by its host, and may then lose its key.
const REFUSAL_MEMORY: Duration = Duration::from_secs(5);

type Issued = Result<IssuedIdentity, RuntimeError>;

/// One key, for one digest. The key outlives its certificates, so its claims do too.
pub(crate) struct Workload {
    digest: Option<Digest>,
    pub(crate) key: SigningKey,
    current: Mutex<Option<Arc<Certified>>>,
}

/// Timed by durations alone, because a guest's wall clock can be months off.
struct Certified {
    client: WorkloadClient,
    asked: Instant,
    renew_at: Instant,
    expires: Instant,
}

pub(crate) struct Identities {
    config: Config,
    attester: Arc<dyn Attester>,
    workloads: Mutex<Vec<Weak<Workload>>>,
    /// Held during a renewal, so that callers share it. Holds the last one's refusal.
    renewing: tokio::sync::Mutex<Option<(Instant, Refusal)>>,
}

impl Identities {
    pub(crate) fn new(config: Config, attester: Arc<dyn Attester>) -> Self {
        Self { config, attester, workloads: Mutex::default(), renewing: Default::default() }
    }

    /// A new key, attested for `digest`. It is renewed for as long as it is held.
    pub(crate) async fn add(
        &self,
        digest: Option<Digest>,
    ) -> Result<(Arc<Workload>, IssuedIdentity), RuntimeError> {
        let workload =
            Arc::new(Workload { digest, key: SigningKey::generate()?, current: Mutex::default() });
        let issued =
            self.handshake(&self.with_own_key(std::slice::from_ref(&workload))).await?.pop();
        let identity =
            issued.ok_or_else(|| RuntimeError::unavailable("the broker gave no verdict"))??;
        self.workloads.locked().push(Arc::downgrade(&workload));
        Ok((workload, identity))
    }

    /// Makes a request as `workload`, attesting again first if its identity no longer holds.
    pub(crate) async fn ask<T, F: Future<Output = Result<T, ClientError>>>(
        &self,
        workload: &Workload,
        request: impl Fn(WorkloadClient) -> F,
    ) -> Result<T, RuntimeError> {
        let used = self.certified(workload).await?;
        match request(used.client.clone()).await {
            Err(error) if used.is_ended_by(&error) => {
                workload.current.locked().take_if(|current| Arc::ptr_eq(current, &used));
                Ok(request(self.certified(workload).await?.client.clone()).await?)
            }
            answer => Ok(answer?),
        }
    }

    pub(crate) async fn keep_fresh(&self) -> Infallible {
        let mut backoff = Backoff::default();
        loop {
            sleep(RENEWAL_CHECK).await;
            let due = |workload: &Arc<Workload>| {
                workload.valid().is_some_and(|valid| valid.renew_at <= Instant::now())
            };
            match self.renew_all_if(|| self.live().iter().any(due)).await {
                Ok(()) => backoff = Backoff::default(),
                Err(error) => {
                    if backoff.is_fresh() {
                        tracing::warn!("identities cannot be renewed: {error}");
                    }
                    backoff.pause().await;
                }
            }
        }
    }

    async fn certified(&self, workload: &Workload) -> Result<Arc<Certified>, RuntimeError> {
        if let Some(valid) = workload.valid() {
            return Ok(valid);
        }
        let renewed = self.renew_all_if(|| workload.valid().is_none()).await;
        workload.valid().ok_or_else(|| {
            renewed.err().unwrap_or_else(|| RuntimeError::unavailable("no identity holds"))
        })
    }

    /// One report renews every identity, so a busy runtime asks its device no more often than an idle one.
    async fn renew_all_if(&self, needed: impl Fn() -> bool) -> Result<(), RuntimeError> {
        let mut refused = self.renewing.lock().await;
        if !needed() {
            return Ok(());
        }
        if let Some((_, refusal)) = refused.as_ref().filter(|(at, _)| at.elapsed() < REFUSAL_MEMORY)
        {
            return Err(RuntimeError::Refused(refusal.clone()));
        }
        let mut result = Ok(());
        for batch in self.live().chunks(MAX_SUBJECTS - 1) {
            let verdicts = self.handshake(&self.with_own_key(batch)).await;
            result = result.and(
                verdicts.and_then(|all| all.into_iter().try_for_each(|issued| issued.map(drop))),
            );
        }
        if let Err(RuntimeError::Refused(refusal)) = &result {
            *refused = Some((Instant::now(), refusal.clone()));
        }
        result
    }

    /// The runtime's own key is in every binding, so that revoking it also revokes its agents' keys.
    fn with_own_key(&self, workloads: &[Arc<Workload>]) -> Vec<Arc<Workload>> {
        let is_missing = workloads.iter().all(|it| it.digest.is_some());
        let own = self.live().into_iter().find(|it| is_missing && it.digest.is_none());
        own.into_iter().chain(workloads.iter().cloned()).collect()
    }

    fn live(&self) -> Vec<Arc<Workload>> {
        let mut workloads = self.workloads.locked();
        workloads.retain(|workload| workload.strong_count() > 0);
        workloads.iter().filter_map(Weak::upgrade).collect()
    }

    async fn handshake(&self, workloads: &[Arc<Workload>]) -> Result<Vec<Issued>, RuntimeError> {
        let mut channel = AttestationChannel::open(&self.config.broker).await?;
        let subjects =
            workloads.iter().map(|it| Subject { digest: it.digest, key: it.key.public() });
        let binding = Binding {
            nonce: channel.challenge().await?.nonce,
            exporter: channel.exporter(),
            configuration: configuration_digest(&self.config.broker),
            subjects: subjects.collect(),
            processes: self.config.processes,
        };
        let encoded = binding.encode();
        let signatures =
            workloads.iter().map(|it| it.key.sign(&encoded)).collect::<Result<_, _>>()?;
        let evidence = self.ask_device(move |device| device.attest(&encoded)).await?;
        let cbor = evidence.to_cbor().map_err(RuntimeError::Refused)?;
        let mut activation = None;
        if evidence.tpm.is_some_and(|tpm| tpm.endorsement_key.is_some()) {
            let challenge = channel.activation(cbor.clone()).await?;
            activation =
                Some(Bytes(self.ask_device(move |device| device.activate(&challenge)).await?));
        }
        let submission = Submission {
            tenant: self.config.tenant.clone(),
            binding,
            signatures,
            evidence: Bytes(cbor),
            activation,
            enrolment_secret: self.config.enrolment_secret.clone(),
        };
        // Before the broker's clock starts on the lifetime, so that ours ends first.
        let asked = Instant::now();
        let verdicts = channel.submit(&submission).await?.subjects;
        let adopt = |(workload, verdict): (&Arc<Workload>, Verdict)| match verdict {
            Verdict::Issued(identity) => self.adopt(workload, &identity, asked).map(|()| identity),
            Verdict::Refused(reason) => Err(RuntimeError::Refused(reason)),
        };
        Ok(workloads.iter().zip(verdicts).map(adopt).collect())
    }

    async fn ask_device<T: Send + 'static>(
        &self,
        request: impl FnOnce(&dyn Attester) -> Result<T, AttesterError> + Send + 'static,
    ) -> Result<T, RuntimeError> {
        let attester = self.attester.clone();
        let answer = tokio::task::spawn_blocking(move || request(&*attester)).await;
        answer.map_err(RuntimeError::unavailable)?.map_err(RuntimeError::unavailable)
    }

    fn adopt(
        &self,
        workload: &Workload,
        identity: &IssuedIdentity,
        asked: Instant,
    ) -> Result<(), RuntimeError> {
        let lifetime = Duration::from_millis(identity.lifetime_ms);
        *workload.current.locked() = Some(Arc::new(Certified {
            client: WorkloadClient::new(&self.config.broker, &workload.key, &identity.certificate)?,
            asked,
            renew_at: asked + lifetime.mul_f64(0.4 + 0.2 * random_fraction()),
            expires: asked + lifetime,
        }));
        Ok(())
    }
}

impl Certified {
    fn is_ended_by(&self, error: &ClientError) -> bool {
        match error {
            // A broker whose clock differs from its database's refuses each new one too.
            ClientError::CertificateOutOfDate => self.asked.elapsed() >= REFUSAL_MEMORY,
            _ => matches!(error.code(), Some(Code::IdentityExpired | Code::IdentityStale)),
        }
    }
}

impl Workload {
    pub(crate) fn client(&self) -> Option<WorkloadClient> {
        Some(self.valid()?.client.clone())
    }

    fn valid(&self) -> Option<Arc<Certified>> {
        self.current.locked().clone().filter(|current| Instant::now() < current.expires)
    }
}
