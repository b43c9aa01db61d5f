//! The attestation handshake: from evidence to workload identities.

mod identities;
mod session;

use surety_attestation::{Applicant, Appraised, Evidence, Genuine, Roots};
use surety_ledger::{Draft, Event};
use surety_protocol::handshake::{MAX_SUBJECTS, Submission, Verdicts};
use surety_protocol::{Code, Digest, Name, Refusal, Timestamp};
use surety_store::Change;

use crate::Broker;
use crate::failure::{Failure, Result, internal, refuse, until_committed};
use crate::governance::Governance;
pub(crate) use session::Session;

/// Evidence that is fresh, covers its binding, and meets this profile.
struct Accepted<'a> {
    appraised: Appraised,
    profile: &'a Name,
    profile_digest: Digest,
}

impl Broker {
    pub(crate) async fn attest(
        &self,
        session: &Session,
        submission: &Submission,
    ) -> Result<Verdicts> {
        let verdicts = async {
            session.redeem(&submission.binding)?;
            until_committed(|| self.judge(submission)).await
        };
        verdicts.await.inspect_err(|failure| {
            if let Failure::Refused(reason) = failure {
                tracing::warn!(tenant = %submission.tenant, reason = ?reason.to_string(), "attestation refused");
            }
        })
    }

    async fn judge(&self, submission: &Submission) -> Result<Verdicts> {
        if !(1..=MAX_SUBJECTS).contains(&submission.binding.subjects.len()) {
            return refuse(
                Code::InvalidRequest,
                format!("a binding has 1 to {MAX_SUBJECTS} subjects"),
            );
        }
        let evidence = Evidence::from_cbor(&submission.evidence)?;
        if self.is_production() && evidence.names_simulator() {
            return Err(simulator_in_production().into());
        }
        let governance = self.governance(&submission.tenant).await?;
        let Some(governance) = governance.filter(|governance| !governance.profiles.is_empty())
        else {
            let mend = "install one with `surety broker apply`";
            return refuse(
                Code::NoProfile,
                format!("the tenant `{}` has no platform profile: {mend}", submission.tenant),
            );
        };
        let now = self.store.now().await?;
        let genuine = self.verify(evidence, &governance, now).await?;
        match self.accept(&genuine, submission, &governance) {
            Ok(accepted) => self.issue_identities(&accepted, submission, &governance, now).await,
            Err(reason) => {
                self.record_refusal(&genuine, submission, &governance, now, &reason).await?;
                Err(reason.into())
            }
        }
    }

    async fn verify(
        &self,
        evidence: Evidence,
        governance: &Governance,
        now: Timestamp,
    ) -> Result<Genuine> {
        let profiles = governance.profiles.values();
        let roots = profiles.fold(Roots::amd(), |roots, known| roots.with_profile(&known.profile));
        let turn = self.verifications.clone().acquire_owned().await.map_err(internal)?;
        let verifying = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            surety_attestation::verify(&evidence, &roots, now)
        });
        Ok(verifying.await??)
    }

    fn accept<'a>(
        &self,
        genuine: &Genuine,
        submission: &Submission,
        governance: &'a Governance,
    ) -> std::result::Result<Accepted<'a>, Refusal> {
        if self.is_production() && genuine.is_simulated() {
            return Err(simulator_in_production());
        }
        check_binding(genuine, submission)?;
        let mut applicant = Applicant::new(&submission.tenant, submission.binding.configuration);
        applicant.enrolment_secret = submission.enrolment_secret.as_ref();
        let mut refusals = Vec::new();
        for (name, known) in &governance.profiles {
            match known.profile.appraise(genuine, applicant) {
                Ok(appraised) => {
                    return Ok(Accepted { appraised, profile: name, profile_digest: known.digest });
                }
                Err(why) => refusals
                    .push(Refusal::new(why.code, format!("profile `{name}`: {}", why.message))),
            }
        }
        // The profile that got furthest is most likely the one that was meant.
        let furthest = refusals.into_iter().max_by_key(|refusal| progress(&refusal.code));
        Err(furthest
            .unwrap_or_else(|| Refusal::new(Code::NoProfile, "the tenant has no platform profile")))
    }

    async fn record_refusal(
        &self,
        genuine: &Genuine,
        submission: &Submission,
        governance: &Governance,
        now: Timestamp,
        reason: &Refusal,
    ) -> Result<()> {
        if !self.recorded_refusals.admits(&submission.tenant) {
            return Ok(());
        }
        let mut change = Change::new(&submission.tenant);
        let event = Event::AttestationRefused {
            evidence: change.keep_evidence(&submission.evidence),
            binding: submission.binding.clone(),
            bundle: governance.version(),
            reason: reason.clone(),
        };
        change.record(Draft::new(now, genuine.is_simulated(), event))?;
        self.store.commit(change).await?;
        Ok(())
    }
}

fn check_binding(genuine: &Genuine, submission: &Submission) -> std::result::Result<(), Refusal> {
    let Submission { binding, signatures, .. } = submission;
    let encoded = binding.encode();
    if !genuine.covers(&encoded) {
        let message =
            "the signed report does not cover this nonce, configuration, digests and keys";
        return Err(Refusal::new(Code::BindingMismatch, message));
    }
    let mut proofs = binding.subjects.iter().zip(signatures);
    if signatures.len() != binding.subjects.len()
        || !proofs.all(|(subject, signature)| subject.key.verifies(&encoded, signature))
    {
        return Err(Refusal::new(Code::KeyNotProven, "a key in the binding did not sign it"));
    }
    Ok(())
}

/// How far an appraisal got before it refused with `code`.
fn progress(code: &Code) -> u8 {
    match code {
        Code::UntrustedRoot => 0,
        Code::WrongMeasurement => 2,
        Code::WrongConfiguration => 3,
        Code::NotEnrolled => 4,
        _ => 1,
    }
}

fn simulator_in_production() -> Refusal {
    let message = "this evidence comes from a simulator, and this is a production broker";
    Refusal::new(Code::SimulatedEvidence, message)
}
