//! An identity for each subject of accepted evidence whose digest is released.

use std::time::Duration;

use surety_attestation::ear::Ear;
use surety_base::binding::Subject;
use surety_base::{Bytes, Code, Digest, EntryId, Refusal, TenantId, Timestamp};
use surety_credentials::{Unrecorded, spiffe_id};
use surety_ledger::{Draft, Event, IdentityRef};
use surety_protocol::runtime::handshake::{IssuedIdentity, Submission, Verdict, Verdicts};
use surety_protocol::{Scope, Target};
use surety_store::{Change, IdentityRecord};

use crate::failure::Result;
use crate::identity::attestation::{Accepted, Attestation};
use crate::state::bundles::CompiledBundle;

type Pending = std::result::Result<(IdentityRecord, Unrecorded<Bytes>), Refusal>;

impl Attestation {
    pub(super) async fn issue_identities(
        &self,
        accepted: &Accepted<'_>,
        submission: &Submission,
        bundle: &CompiledBundle,
        now: Timestamp,
    ) -> Result<Verdicts> {
        let Submission { tenant, binding, .. } = submission;
        let (id, trust) = (EntryId::generate(), accepted.appraised.trust());
        let lifetime = Duration::from_secs(self.settings.identity_seconds.get());
        // A certificate holds whole seconds.
        let expires = Timestamp::from_unix_seconds((now + lifetime).unix_seconds());

        let mut change = Change::new(tenant);
        change.require_bundle(bundle.version());
        change.forget_identities_expired_by(now);
        let mut pending: Vec<Pending> = Vec::new();
        let runtime = binding.subjects.iter().find(|it| it.digest.is_none()).map(|it| it.key.id());
        for subject in &binding.subjects {
            let runtime = runtime.filter(|_| subject.digest.is_some());
            let spiffe_id =
                match self.name_subject(tenant, subject, runtime, binding.processes).await? {
                    Ok(spiffe_id) => spiffe_id,
                    Err(reason) => {
                        pending.push(Err(reason));
                        continue;
                    }
                };
            let identity = IdentityRecord {
                spiffe_id,
                key: subject.key.clone(),
                digest: subject.digest,
                runtime,
                profile: accepted.profile.clone(),
                profile_digest: accepted.profile_digest,
                trust: trust.clone(),
                machine: accepted.appraised.machine().clone(),
                attestation: id.clone(),
                attested: now,
                expires,
            };
            let names =
                self.settings.gateway_names.get(tenant).filter(|_| subject.digest.is_none());
            let names =
                names.and_then(|it| it.get(accepted.profile)).map_or(&[][..], Vec::as_slice);
            let certificate =
                self.keys.certifier().authority.issue(&accepted.appraised, &identity, names)?;
            change.add_identity(certificate.fingerprint(), &identity)?;
            pending.push(Ok((identity, certificate)));
        }
        let event = Event::Attestation {
            evidence: change.keep_evidence(&accepted.evidence.to_cbor()?),
            binding: binding.clone(),
            signatures: submission.signatures.clone(),
            activated: accepted.activated,
            bundle: bundle.version(),
            profile: accepted.profile.clone(),
            trust: trust.clone(),
            verdicts: pending.iter().map(reference).collect(),
        };
        change.record(Draft { id, ..Draft::new(now, trust.simulated, event) })?;
        let committed = self.store.commit(change).await?;

        let verdict = |(subject, pending): (&Subject, Pending)| {
            let (identity, certificate) = match pending {
                Ok(issued) => issued,
                Err(reason) => return Ok(Verdict::Refused(reason)),
            };
            let ear = self.signer.sign_ear(&Ear {
                trust,
                identity: Some((&identity.spiffe_id, subject.key.id())),
                profile: Some(accepted.profile_digest),
                is_conclusive: accepted.is_conclusive,
                nonce: &binding.nonce,
                issued: now,
                expires,
            })?;
            Ok(Verdict::Issued(IssuedIdentity {
                spiffe_id: identity.spiffe_id,
                certificate: certificate.release(&committed)?,
                lifetime_ms: expires.since(now).as_millis() as u64,
                ear,
                trust: identity.trust,
            }))
        };
        Ok(Verdicts {
            subjects: binding.subjects.iter().zip(pending).map(verdict).collect::<Result<_>>()?,
        })
    }

    /// The subject's SPIFFE ID, or why it gets none.
    async fn name_subject(
        &self,
        tenant: &TenantId,
        subject: &Subject,
        runtime: Option<Digest>,
        runs_processes: bool,
    ) -> Result<std::result::Result<String, Refusal>> {
        let targets =
            subject.digest.map(|digest| Target::new(Scope::Digest, digest)).into_iter().chain(
                runtime
                    .into_iter()
                    .chain([subject.key.id()])
                    .map(|key| Target::new(Scope::Workload, key)),
            );
        if let Some(revocation) =
            self.revocations.covering(tenant, &targets.collect::<Vec<_>>()).await?
        {
            return Ok(Err(revocation.refusal()));
        }
        let domain = &self.settings.trust_domain;
        let Some(digest) = subject.digest else { return Ok(Ok(spiffe_id(domain, tenant, None))) };
        let release = self.store.release(tenant, digest).await?;
        if !runs_processes && release.as_ref().is_some_and(|it| it.agent.is_process) {
            let why = "this is a process agent: it needs a runtime with `processes = true`";
            return Ok(Err(Refusal::new(Code::OutsideProfile, why)));
        }
        let named =
            release.map(|release| spiffe_id(domain, tenant, Some((&release.agent.name, digest))));
        Ok(named.ok_or_else(|| {
            Refusal::new(Code::NotReleased, format!("{digest} has not been released"))
        }))
    }
}

fn reference(pending: &Pending) -> IdentityRef {
    match pending {
        Ok((identity, certificate)) => IdentityRef::Issued {
            spiffe_id: identity.spiffe_id.clone(),
            certificate: certificate.fingerprint(),
            expires: identity.expires,
        },
        Err(reason) => IdentityRef::Refused(reason.clone()),
    }
}
