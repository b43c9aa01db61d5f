//! Do we accept it?

mod enrolment;
mod snp;
mod tdx;
mod tpm;
mod trust;
mod weakness;

use surety_base::{Code, Digest, Refusal, Secret, TenantId};

use crate::check::Checks;
use crate::profile::{Dated, Expect, Hex};
use crate::{Genuine, Profile};

pub use trust::Appraised;
pub(crate) use trust::unproven;

const SKIPPED: &str = "the profile says \"any\"";

/// What a runtime states beside its evidence.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Applicant<'a> {
    /// The tenant that it wants to serve.
    pub tenant: &'a TenantId,
    /// Its configuration digest. The caller checks that the evidence covers it.
    pub configuration: Digest,
    /// The operator's secret, where machines are enrolled by one.
    pub enrolment_secret: Option<&'a Secret>,
    /// A broker has said that it knew any secret that it needed.
    is_vouched_for: bool,
}

impl<'a> Applicant<'a> {
    /// An applicant with no enrolment secret.
    pub fn new(tenant: &'a TenantId, configuration: Digest) -> Self {
        Self { tenant, configuration, enrolment_secret: None, is_vouched_for: false }
    }
}

impl Profile {
    /// Compares genuine evidence from a runtime with this profile, at the time that it was
    /// verified for. The refusal names the first check that fails.
    pub fn appraise(&self, genuine: &Genuine, applicant: Applicant) -> Result<Appraised, Refusal> {
        let mut checks = Checks::default();
        self.check(genuine, Some(applicant), &mut checks);
        checks.refusal().map_or_else(|| Ok(Appraised::of(genuine, Some(self))), Err)
    }

    /// Repeats a broker's appraisal, taking its word for what only a live machine can show: an activation, and a secret.
    #[doc(hidden)]
    pub fn reappraise(
        &self,
        mut genuine: Genuine,
        tenant: &TenantId,
        configuration: Digest,
        activated: bool,
    ) -> Result<Appraised, Refusal> {
        genuine.activated = activated;
        self.appraise(
            &genuine,
            Applicant { is_vouched_for: true, ..Applicant::new(tenant, configuration) },
        )
    }

    #[doc(hidden)]
    pub fn enrols_by_secret(&self) -> bool {
        self.0.enrolment.values().is_some_and(|enrolment| !enrolment.secrets.is_empty())
    }

    pub(crate) fn check(
        &self,
        genuine: &Genuine,
        applicant: Option<Applicant>,
        checks: &mut Checks,
    ) {
        let settings = &self.0;
        let (wanted, found) = (settings.platform, genuine.platform);
        if !checks.require("platform", wanted == found, Code::WrongPlatform, wanted, found) {
            return;
        }
        let kind = |simulated| if simulated { "a simulator" } else { "hardware" };
        let pinned = genuine.vendors_root().is_none_or(|root| match settings.simulators_roots() {
            [] => root.is_built_in,
            pinned => pinned.contains(root),
        });
        let fits = pinned && (self.is_simulated() || !genuine.is_simulated());
        let expected = format!("{} under the profile's roots", kind(self.is_simulated()));
        let actual = format!(
            "{} under {}",
            kind(genuine.is_simulated()),
            if fits { "them" } else { "another root" }
        );
        checks.require("root", fits, Code::UntrustedRoot, expected, actual);

        if let Some((reference, report)) = settings.snp.as_ref().zip(genuine.snp_report()) {
            reference.check(report, genuine, checks);
        }
        if let Some((reference, report)) = settings.tdx.as_ref().zip(genuine.td_report()) {
            reference.check(report, genuine, checks);
        }
        if let Some((reference, document)) = settings.nitro.as_ref().zip(genuine.nitro_document()) {
            check_debug("nitro.debug", document.allows_debug(), reference.allow_debug, checks);
            match reference.pcrs.values() {
                None => checks.skip("nitro.pcrs", SKIPPED),
                Some(sets) => {
                    tpm::check_pcrs("nitro.pcrs", sets, Some(document.pcrs()), genuine, checks)
                }
            }
        }
        if let Some(reference) = &settings.tpm {
            reference.check(settings.enrolment.values(), genuine, checks);
        }
        match applicant {
            None => checks.skip("runtime", "only a broker checks the tenant and the configuration"),
            Some(Applicant { tenant, configuration, .. }) => {
                let listed = settings.configurations.contains(&configuration);
                checks.require(
                    "configuration",
                    listed,
                    Code::WrongConfiguration,
                    "a listed configuration",
                    configuration,
                );
                checks.require(
                    "tenant",
                    self.serves(tenant),
                    Code::NotEnrolled,
                    "a listed tenant",
                    tenant,
                );
            }
        }
        self.check_enrolment(genuine, applicant, checks);
    }
}

/// What is checked when there is no profile.
pub(crate) fn check_defaults(genuine: &Genuine, trusts_key: bool, checks: &mut Checks) {
    if let Some(report) = genuine.snp_report() {
        snp::check_defaults(report, checks);
    }
    if let Some(report) = genuine.td_report() {
        tdx::check_defaults(report, genuine, checks);
    }
    if let Some(document) = genuine.nitro_document() {
        check_debug("nitro.debug", document.allows_debug(), false, checks);
    }
    if let Some(quote) = genuine.quote() {
        tpm::check_defaults(quote, genuine, trusts_key, checks);
    }
}

fn check_debug(name: &'static str, is_on: bool, allowed: bool, checks: &mut Checks) {
    if allowed {
        return checks.skip(name, "the profile allows debugging");
    }
    let actual =
        if is_on { "debug is on, so the host can read the guest's memory" } else { "debug is off" };
    checks.require(name, !is_on, Code::DebugEnabled, "debug off", actual);
}

fn check_measurement(
    name: &'static str,
    known: &Expect<Vec<Dated<Hex>>>,
    found: &[u8],
    genuine: &Genuine,
    checks: &mut Checks,
) {
    let Some(known) = known.values() else { return checks.skip(name, SKIPPED) };
    let (holds, ended) = among(known, genuine, |value| value.0 == found);
    let current = known.iter().filter(|each| each.holds_at(genuine.at));
    let expected = one_of(current.map(|each| hex::encode(&each.value.0)));
    checks.require(name, holds, Code::WrongMeasurement, expected, hex::encode(found) + &ended);
}

/// For a value that the host chooses at launch.
fn check_listed(name: &'static str, known: &Expect<Vec<Hex>>, found: &[u8], checks: &mut Checks) {
    let Some(known) = known.values() else { return checks.skip(name, SKIPPED) };
    let holds = known.iter().any(|value| value.0 == found);
    let expected = one_of(known.iter().map(|value| hex::encode(&value.0)));
    checks.require(name, holds, Code::WrongHostData, expected, hex::encode(found));
}

/// Whether a matching reference value still holds, and words for one that has ended.
fn among<T>(known: &[Dated<T>], genuine: &Genuine, matches: impl Fn(&T) -> bool) -> (bool, String) {
    let matching: Vec<_> = known.iter().filter(|each| matches(&each.value)).collect();
    let holds = matching.iter().any(|each| each.holds_at(genuine.at));
    let ended = matching.iter().filter_map(|each| each.until).max().filter(|_| !holds);
    (
        holds,
        ended.map(|until| format!(", which was allowed only until {until}")).unwrap_or_default(),
    )
}

fn one_of(values: impl IntoIterator<Item = String>) -> String {
    let values: Vec<_> = values.into_iter().collect();
    match values.as_slice() {
        [] => "none".to_owned(),
        [only] => only.clone(),
        _ => format!("one of {}", surety_base::excerpt(&values.join(", "), 400)),
    }
}
