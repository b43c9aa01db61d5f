//! The attestation handshake: from evidence to workload identities.

pub(crate) mod handshake;
mod identities;

use std::sync::Arc;

use surety_attestation::tpm::Activated;
use surety_attestation::{Applicant, Appraised, Evidence, Genuine, Kds, Profile, Roots};
use surety_base::{Code, Digest, Name, Refusal, TenantId, Timestamp};
use surety_credentials::Signer;
use surety_ledger::{Draft, Event};
use surety_protocol::runtime::handshake::{MAX_SUBJECTS, Submission, Verdicts};
use surety_store::{Change, Store};
use tokio::sync::Semaphore;

use crate::failure::{Failure, Result, internal, refuse, until_committed};
use crate::identity::attestation::handshake::Handshake;
use crate::identity::keys::Keys;
use crate::metrics::Metrics;
use crate::settings::Settings;
use crate::state::bundles::{Bundles, CompiledBundle};
use crate::state::revocations::Revocations;
use crate::state::throttle::Throttle;

const MAX_RECORDED_REFUSAL_BYTES: usize = 256 << 10;

/// One submission, as each profile is asked about it.
struct Application<'a> {
    submission: &'a Submission,
    evidence: Evidence,
    activated: Option<&'a Activated>,
    now: Timestamp,
}

/// Evidence that is fresh, covers its binding, and meets this profile.
struct Accepted<'a> {
    appraised: Appraised,
    /// With whatever was fetched for it, so that it can be verified again.
    evidence: Evidence,
    activated: bool,
    profile: &'a Name,
    profile_digest: Digest,
    is_conclusive: bool,
}

/// Why one profile refused. `genuine` is set if the evidence is from a real machine, and only then is the refusal
/// recorded.
struct Rejection {
    reason: Refusal,
    genuine: Option<Genuine>,
}

pub(crate) struct Attestation {
    pub(super) settings: Arc<Settings>,
    pub(super) store: Store,
    pub(super) metrics: Arc<Metrics>,
    pub(super) signer: Arc<Signer>,
    pub(super) bundles: Arc<Bundles>,
    pub(super) revocations: Arc<Revocations>,
    pub(super) keys: Arc<Keys>,
    pub(super) kds: Kds,
    pub(super) verifications: Arc<Semaphore>,
    pub(super) recorded_refusals: Throttle<TenantId>,
}

impl Attestation {
    pub(crate) async fn attest(
        &self,
        handshake: &Handshake,
        submission: &Submission,
    ) -> Result<Verdicts> {
        let verdicts = async {
            handshake.redeem(&submission.binding)?;
            let activated = handshake.finish_activation(submission.activation.as_ref())?;
            until_committed(|| self.judge(submission, activated.as_ref())).await
        };
        let verdicts = verdicts.await;
        match &verdicts {
            Ok(_) => self.metrics.attestations.add("accepted"),
            Err(Failure::Refused(reason)) => {
                self.metrics.attestations.add(&reason.code);
                tracing::warn!(tenant = %submission.tenant, reason = ?reason.to_string(), "attestation refused");
            }
            Err(_) => {}
        }
        verdicts
    }

    async fn judge(
        &self,
        submission: &Submission,
        activated: Option<&Activated>,
    ) -> Result<Verdicts> {
        if !(1..=MAX_SUBJECTS).contains(&submission.binding.subjects.len()) {
            return refuse(
                Code::InvalidRequest,
                format!("a binding has 1 to {MAX_SUBJECTS} subjects"),
            );
        }
        let evidence = Evidence::from_cbor(&submission.evidence)?;
        if self.settings.is_production() && evidence.names_simulator() {
            return Err(simulator_in_production().into());
        }
        let no_profile = || {
            let fix = "install one with `surety broker apply`";
            refuse(
                Code::NoProfile,
                format!("the tenant `{}` has no platform profile: {fix}", submission.tenant),
            )
        };
        let Some(bundle) = self.bundles.in_force(&submission.tenant).await? else {
            return no_profile();
        };
        let application =
            Application { submission, evidence, activated, now: self.store.now().await? };

        let mut rejections = Vec::new();
        for (name, known) in &bundle.profiles {
            match self.meet(&known.profile, &application).await? {
                Ok((appraised, evidence)) => {
                    let accepted = Accepted {
                        appraised,
                        evidence,
                        activated: activated.is_some(),
                        profile: name,
                        profile_digest: known.digest,
                        is_conclusive: known.profile.is_conclusive(),
                    };
                    return self
                        .issue_identities(&accepted, submission, &bundle, application.now)
                        .await;
                }
                Err(mut rejection) => {
                    rejection.reason.message =
                        format!("profile `{name}`: {}", rejection.reason.message);
                    rejections.push(rejection);
                }
            }
        }
        // The profile that got furthest is most likely the one that was meant.
        let Some(furthest) =
            rejections.into_iter().max_by_key(|rejection| progress(&rejection.reason.code))
        else {
            return no_profile();
        };
        self.record_refusal(&furthest, &application, &bundle).await?;
        Err(furthest.reason.into())
    }

    /// Verifies under the profile's own roots, so that no profile lends its trust to another.
    async fn meet(
        &self,
        profile: &Profile,
        application: &Application<'_>,
    ) -> Result<std::result::Result<(Appraised, Evidence), Box<Rejection>>> {
        let Application { submission, activated, now, .. } = *application;
        let unverified = |reason| Ok(Err(Box::new(Rejection { reason, genuine: None })));
        let (mut evidence, roots) =
            (application.evidence.clone(), Roots::built_in().with_profile(profile));
        let platform = evidence.platform()?;
        if platform != profile.platform() {
            return unverified(Refusal::new(
                Code::WrongPlatform,
                format!("it is for `{}`, not `{platform}`", profile.platform()),
            ));
        }
        // Fetch only for a machine that claims enrolment. Otherwise anyone could use up the broker's rate limit at the
        // vendor's service.
        let claims_enrolment = profile.may_enrol(&evidence, submission.enrolment_secret.as_ref());
        if claims_enrolment
            && let Err(reason) = self
                .kds
                .complete(&mut evidence, &roots, now, profile.requires_amd_revocation_list())
                .await
        {
            return unverified(reason);
        }

        let turn = self.verifications.clone().acquire_owned().await.map_err(internal)?;
        let verifying = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            (surety_attestation::verify(&evidence, &roots, now), evidence)
        });
        let (genuine, evidence) = match verifying.await? {
            (Ok(genuine), evidence) => {
                (activated.into_iter().fold(genuine, Genuine::with_activation), evidence)
            }
            (Err(reason), _) if reason.code == Code::Unavailable && !claims_enrolment => {
                return unverified(Refusal::new(
                    Code::NotEnrolled,
                    "the machine is not enrolled, so its certificate was not fetched",
                ));
            }
            (Err(reason), _) => return unverified(reason),
        };
        Ok(match self.appraise(profile, &genuine, submission) {
            Ok(appraised) => Ok((appraised, evidence)),
            Err(reason) => Err(Box::new(Rejection {
                reason,
                genuine: (claims_enrolment || genuine.is_vendor_signed()).then_some(genuine),
            })),
        })
    }

    fn appraise(
        &self,
        profile: &Profile,
        genuine: &Genuine,
        submission: &Submission,
    ) -> std::result::Result<Appraised, Refusal> {
        if self.settings.is_production() && (genuine.is_simulated() || profile.is_simulated()) {
            return Err(simulator_in_production());
        }
        genuine.check_binding(&submission.binding, &submission.signatures)?;
        let mut applicant = Applicant::new(&submission.tenant, submission.binding.configuration);
        applicant.enrolment_secret = submission.enrolment_secret.as_ref();
        let appraised = profile.appraise(genuine, applicant)?;
        if profile.runs_processes() != submission.binding.processes {
            let why = "`processes` differs between the runtime's settings and this profile: give each kind of machine its own profile";
            return Err(Refusal::new(Code::WrongConfiguration, why));
        }
        Ok(appraised)
    }

    async fn record_refusal(
        &self,
        rejection: &Rejection,
        application: &Application<'_>,
        bundle: &CompiledBundle,
    ) -> Result<()> {
        let submission = application.submission;
        let Some(genuine) = &rejection.genuine else { return Ok(()) };
        if submission.evidence.len() > MAX_RECORDED_REFUSAL_BYTES
            || !self.recorded_refusals.admits(&submission.tenant)
        {
            return Ok(());
        }
        let mut change = Change::new(&submission.tenant);
        let event = Event::AttestationRefused {
            evidence: change.keep_evidence(&submission.evidence),
            binding: submission.binding.clone(),
            bundle: bundle.version(),
            reason: rejection.reason.clone(),
        };
        change.record(Draft::new(application.now, genuine.is_simulated(), event))?;
        self.store.commit(change).await?;
        Ok(())
    }
}

/// How far a profile got before it refused with `code`. One that could not tell may yet accept.
fn progress(code: &Code) -> u8 {
    match code {
        Code::WrongPlatform => 0,
        Code::UntrustedRoot => 1,
        Code::WrongMeasurement | Code::WrongPcr => 3,
        Code::WrongConfiguration => 4,
        Code::NotEnrolled => 5,
        Code::Unavailable => 6,
        _ => 2,
    }
}

fn simulator_in_production() -> Refusal {
    let message = "this evidence comes from a simulator, and this is a production broker";
    Refusal::new(Code::SimulatedEvidence, message)
}
