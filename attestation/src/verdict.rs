//! Both steps at once, with every check listed: what `surety verify` prints.

use serde::Serialize;
use serde_json::json;
use surety_base::{Code, Digest, Refusal, Timestamp, Trust};

use crate::check::{Check, Checks, Outcome, malformed};
use crate::key::PublicKey;
use crate::tpm::{Activated, Pcrs, check_replay, replay};
use crate::verify::examine;
use crate::x509::{self, Chain, der_items};
use crate::{Appraised, Claims, Evidence, Genuine, Profile, Roots, appraisal};

const AZURE_CHECKS: &str = "azure.format azure.runtime_data azure.key";
const SNP_CHECKS: &str = "snp.format snp.version snp.certificate snp.chain snp.validity snp.revocation snp.signature snp.signer \
                          snp.certified_tcb snp.chip_id snp.product snp.debug snp.guest_policy snp.vmpl snp.minimum_tcb \
                          snp.alias_check snp.mitigations snp.id_key snp.guest_svn snp.measurement snp.host_data snp.cloud_provider";
const TDX_CHECKS: &str = "tdx.format tdx.certificate tdx.chain tdx.validity tdx.revocation tdx.enclave_report tdx.key \
                          tdx.signature tdx.collateral tdx.tcb_level tdx.debug tdx.attributes tdx.tcb_status \
                          tdx.measurement tdx.config_id tdx.rtmrs tdx.event_log";
const NITRO_CHECKS: &str = "nitro.format nitro.chain nitro.validity nitro.revocation nitro.signature nitro.debug nitro.pcrs";
const TPM_CHECKS: &str = "tpm.format tpm.signature tpm.key_attributes tpm.pcr_digest tpm.certificate tpm.chain tpm.validity \
                          tpm.revocation tpm.signature_hash tpm.key_origin tpm.pcrs tpm.event_log";
const PROFILE_CHECKS: &str = "platform root enrolment";

/// Verifies and appraises evidence. Without a profile it checks authenticity and safe defaults.
#[derive(Clone, Debug)]
pub struct Verifier {
    roots: Roots,
    profile: Option<Profile>,
    strict: bool,
}

/// What the caller asked the machine for.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Expected {
    /// The SEV-SNP report's or TD quote's data, which is filled out with zeros. On Azure it is not the caller's to choose.
    pub report_data: Option<Vec<u8>>,
    /// The TPM quote's qualifying data, or the Nitro document's nonce. For an HCL report with no quote, its user data.
    pub nonce: Option<Vec<u8>>,
    /// The launch measurement, which on TDX is MRTD.
    pub measurement: Option<Vec<u8>>,
    /// Proof that the quote's key is in the endorsement key's TPM.
    pub activated: Option<Activated>,
    /// The caller vouches for the TPM quote's key, as when it has put its own copy in the evidence. A profile ignores this.
    pub trusts_attestation_key: bool,
}

/// The answer as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// No check failed, and none that is needed was left out.
    Accepted,
    /// A check failed.
    Rejected,
    /// The evidence is of a kind that this build cannot check.
    Unsupported,
    /// A certificate or revocation list could not be had. This says nothing against the evidence.
    Unavailable,
}

/// What a [`Verifier`] found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Verdict {
    /// The answer.
    pub status: Status,
    /// Why it is not accepted.
    pub reason: Option<Refusal>,
    /// Whether it was accepted by a profile.
    pub appraised: bool,
    /// Whether it is genuine and covers the caller's nonce.
    pub fresh: bool,
    /// Every check, made or not.
    pub checks: Vec<Check>,
    /// What the evidence states. Empty unless it is genuine.
    pub claims: Claims,
    /// What accepted evidence proves.
    pub trust: Option<Trust>,
    /// What accepted evidence still does not prove.
    pub unproven: Vec<&'static str>,
    /// The evidence, if it is genuine.
    #[serde(skip)]
    pub genuine: Option<Genuine>,
}

impl Expected {
    /// Evidence that covers `binding`, as [`crate::Attester::attest`] makes it.
    pub fn binding(binding: &[u8]) -> Self {
        let nonce = Some(Digest::of(binding).as_bytes().to_vec());
        Self { report_data: Some(crate::report_data(binding).to_vec()), nonce, ..Self::default() }
    }
}

impl Verifier {
    /// A verifier with no profile.
    pub fn new(roots: Roots) -> Self {
        Self { roots, profile: None, strict: false }
    }

    /// Appraises against `profile`, and trusts its roots too.
    #[must_use]
    pub fn with_profile(self, profile: Profile) -> Self {
        Self { roots: self.roots.with_profile(&profile), profile: Some(profile), ..self }
    }

    /// Accepts nothing without a profile, a nonce and a revocation check.
    #[must_use]
    pub fn strict(self) -> Self {
        Self { strict: true, ..self }
    }

    /// The roots that it trusts.
    pub fn roots(&self) -> &Roots {
        &self.roots
    }

    /// Whether it accepts no SEV-SNP report without a current revocation list from AMD.
    pub fn requires_amd_revocation_list(&self) -> bool {
        self.strict || self.profile.as_ref().is_some_and(Profile::requires_amd_revocation_list)
    }

    /// Judges the evidence as of time `at`.
    pub fn judge(&self, evidence: &Evidence, expected: &Expected, at: Timestamp) -> Verdict {
        let mut checks = Checks::default();
        let genuine = examine(evidence, &self.roots, at, &mut checks);
        let genuine = genuine
            .map(|genuine| expected.activated.iter().fold(genuine, Genuine::with_activation));
        let mut fresh = false;
        if let Some(genuine) = &genuine {
            fresh = check_expected(genuine, expected, &mut checks);
            match &self.profile {
                Some(profile) => profile.check(genuine, None, &mut checks),
                None => {
                    appraisal::check_defaults(genuine, expected.trusts_attestation_key, &mut checks)
                }
            }
            if self.strict {
                self.check_strictly(genuine, fresh, &mut checks);
            }
        }
        let why = match (&genuine, &self.profile) {
            (Some(_), None) => "no profile was given",
            _ => "an earlier check rules it out",
        };
        let is_azures_snp = evidence.hcl_report.is_some() && evidence.tdx.is_none();
        let lists = [
            (AZURE_CHECKS, evidence.hcl_report.is_some()),
            ("azure.vmpl", is_azures_snp),
            (SNP_CHECKS, evidence.snp_report.is_some() || is_azures_snp),
            (TDX_CHECKS, evidence.tdx.is_some()),
            (NITRO_CHECKS, evidence.nitro_document.is_some()),
            (TPM_CHECKS, evidence.tpm.is_some()),
            (PROFILE_CHECKS, true),
        ];
        for name in lists
            .into_iter()
            .filter(|(_, applies)| *applies)
            .flat_map(|(names, _)| names.split(' '))
        {
            if checks.outcome(name).is_none() {
                checks.skip(name, why);
            }
        }

        let mut verdict = Verdict {
            fresh,
            claims: genuine.as_ref().map(Claims::of).unwrap_or_default(),
            ..Verdict::of(checks.clone())
        };
        if let Some(genuine) = genuine.as_ref().filter(|_| verdict.status == Status::Accepted) {
            let appraised = Appraised::of(genuine, self.profile.as_ref());
            verdict.appraised = self.profile.is_some();
            verdict.unproven =
                appraisal::unproven(genuine, self.profile.as_ref(), &appraised, fresh, &checks);
            verdict.trust = Some(appraised.trust().clone());
        }
        Verdict { genuine, ..verdict }
    }

    fn check_strictly(&self, genuine: &Genuine, fresh: bool, checks: &mut Checks) {
        let given = |is_given| if is_given { "one" } else { "none" };
        let has_profile = self.profile.is_some();
        checks.require(
            "strict.profile",
            has_profile,
            Code::NotAppraised,
            "a profile",
            given(has_profile),
        );
        checks.require(
            "strict.freshness",
            fresh,
            Code::WrongNonce,
            "a nonce that the evidence covers",
            given(fresh),
        );
        let why = "a strict verifier needs a current revocation list, and none is at hand";
        if genuine.snp.is_some() && !genuine.snp_revocation_checked {
            checks.lack("snp.revocation", why);
        }
        if genuine.tdx.is_some() && !genuine.tdx_revocation_checked {
            checks.lack("tdx.revocation", why);
        }
        if genuine.quote().is_some_and(|quote| quote.certified.is_some())
            && !genuine.tpm_revocation_checked
        {
            checks.lack("tpm.revocation", why);
        }
    }

    /// Replays an event log, and compares the PCRs that it extends with `pcrs`, if they are given.
    #[doc(hidden)]
    pub fn judge_event_log(&self, log: &[u8], pcrs: Option<&Pcrs>) -> Verdict {
        let mut checks = Checks::default();
        let replayed = replay(log).and_then(|replayed| match replayed.0.len() {
            0 => Err(malformed("it has no event that extends a PCR")),
            count => Ok((replayed, format!("events for {count} PCRs"))),
        });
        let Some(replayed) = checks.attempt("event_log.format", "a TCG event log", replayed) else {
            return Verdict::of(checks);
        };
        const NAME: &str = "event_log.pcrs";
        if pcrs.is_some_and(|given| !check_replay(NAME, &replayed, given, |_| true, &mut checks)) {
            checks.require(
                NAME,
                false,
                Code::EventLogMismatch,
                "the given PCR values",
                "none of them",
            );
        }
        if self.strict {
            checks.require(
                "strict.profile",
                false,
                Code::NotAppraised,
                "signed evidence and a profile",
                "an event log alone",
            );
        }
        let mut verdict = Verdict::of(checks);
        verdict.claims.add(json!({"pcrs": replayed}));
        verdict
            .unproven
            .push("that these events happened: only a quote of the same PCRs shows that");
        verdict
    }

    /// Judges one certificate's chain, such as an EK's or AMD's signing key's. The others may come in any order.
    #[doc(hidden)]
    pub fn judge_certificate(
        &self,
        certificate: &[u8],
        others: &[u8],
        revocation_lists: &[u8],
        at: Timestamp,
    ) -> Verdict {
        let mut checks = Checks::default();
        let mut claims = Claims::default();
        let items = der_items(certificate).and_then(|own| {
            let others = x509::possible_issuers(&own, x509::trusted_items(others)?);
            Ok([own, others].concat())
        });
        let parsed = items.as_ref().map_err(Clone::clone).and_then(|items| {
            let all = x509::parse_all(items)?;
            let leaf = all.first().filter(|_| !certificate.is_empty()).ok_or_else(|| malformed("an empty file"))?.clone();
            let key = PublicKey::from_spki(leaf.public_key())?.id()?;
            claims.add(json!({"key": key, "subject": leaf.subject().to_string(), "issuer": leaf.issuer().to_string()}));
            Ok(((leaf, all), format!("the certificate of the key {key}")))
        });
        if let Some((leaf, all)) = checks.attempt("certificate", "an X.509 certificate", parsed) {
            let chain = Chain::build(&leaf, &all, self.roots.all(), at);
            Chain::check(
                chain,
                ["chain", "validity", "revocation"],
                revocation_lists,
                0,
                at,
                &mut checks,
            );
        }
        if self.strict && checks.outcome("revocation") == Some(Outcome::NotMade) {
            checks.lack(
                "revocation",
                "a strict verifier needs a current revocation list, and none is at hand",
            );
        }
        let verdict = Verdict::of(checks);
        if verdict.status == Status::Accepted { Verdict { claims, ..verdict } } else { verdict }
    }
}

impl Verdict {
    /// The verdict on evidence that could not even be read.
    #[doc(hidden)]
    pub fn unreadable(why: Refusal) -> Self {
        let mut checks = Checks::default();
        checks.attempt::<()>("format", "readable evidence", Err(why));
        Self::of(checks)
    }

    fn of(checks: Checks) -> Self {
        let reason = checks.refusal();
        let status = match reason.as_ref().map(|reason| &reason.code) {
            None => Status::Accepted,
            Some(Code::UnsupportedEvidence) => Status::Unsupported,
            Some(Code::Unavailable) => Status::Unavailable,
            Some(_) => Status::Rejected,
        };
        let (appraised, fresh, claims, trust, unproven, genuine) = Default::default();
        Self {
            status,
            reason,
            appraised,
            fresh,
            checks: checks.0,
            claims,
            trust,
            unproven,
            genuine,
        }
    }
}

/// Returns whether the evidence is fresh: every part that is signed afresh covers a nonce, which is not empty.
fn check_expected(genuine: &Genuine, expected: &Expected, checks: &mut Checks) -> bool {
    let mut compare = |name, wanted: &Option<Vec<u8>>, actual: &[u8], padded: bool| {
        let Some(wanted) = wanted else {
            checks.skip(name, "no nonce was given");
            return false;
        };
        let matches = actual
            .strip_prefix(wanted.as_slice())
            .is_some_and(|rest| rest.iter().all(|byte| padded && *byte == 0));
        checks.require(
            name,
            matches,
            Code::WrongNonce,
            hex::encode(wanted),
            if actual.is_empty() { "none".to_owned() } else { hex::encode(actual) },
        ) && !wanted.is_empty()
    };
    let mut fresh = true;
    if let Some(data) = genuine.report_data().filter(|_| genuine.azure.is_none()) {
        let name = if genuine.snp.is_some() { "snp.report_data" } else { "tdx.report_data" };
        fresh &= compare(name, &expected.report_data, data, true);
    }
    if let Some(document) = genuine.nitro_document() {
        fresh &=
            compare("nitro.nonce", &expected.nonce, document.nonce().unwrap_or_default(), false);
    }
    match (genuine.quote(), &genuine.azure) {
        (Some(quote), _) => fresh &= compare("tpm.nonce", &expected.nonce, quote.nonce(), false),
        (None, Some(azure)) => {
            fresh &= compare("azure.user_data", &expected.nonce, &azure.user_data, true);
            // The report from boot, which may be months old, has zeros here.
            fresh &= azure.user_data.iter().any(|byte| *byte != 0);
        }
        (None, None) => {}
    }
    if let Some(wanted) = &expected.measurement {
        let actual = genuine.launch_measurement().map(|it| it.as_slice());
        let found = actual.map_or("no launch measurement".to_owned(), hex::encode);
        checks.require(
            "measurement",
            actual == Some(wanted),
            Code::WrongMeasurement,
            hex::encode(wanted),
            found,
        );
    }
    fresh
}
