use surety_protocol::{Code, Digest, Platform, Refusal, Secret, TenantId, Trust};

use crate::snp::Report;
use crate::{Genuine, Profile};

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
}

impl<'a> Applicant<'a> {
    /// An applicant with no enrolment secret.
    pub fn new(tenant: &'a TenantId, configuration: Digest) -> Self {
        Self { tenant, configuration, enrolment_secret: None }
    }
}

/// Genuine evidence that meets a profile. Only [`Profile::appraise`] makes one.
#[derive(Clone, Debug)]
pub struct Appraised {
    trust: Trust,
}

impl Appraised {
    /// What the evidence proves.
    pub fn trust(&self) -> &Trust {
        &self.trust
    }
}

impl Profile {
    /// Compares genuine evidence with this profile, and names the first check that fails.
    pub fn appraise(&self, genuine: &Genuine, applicant: Applicant) -> Result<Appraised, Refusal> {
        let report = &genuine.report;
        self.check_root(genuine)?;
        self.check_guest(report)?;
        self.check_tcb(report)?;
        self.check_software(report, applicant)?;
        self.check_enrolment(report, applicant)?;

        let mut trust = Trust::least(Platform::SevSnp, hex::encode(report.measurement()));
        if !genuine.is_simulated() {
            trust.simulated = false;
            trust.memory_encrypted = true;
            trust.host_trusted = !self.0.snp.measures_runtime;
        }
        Ok(Appraised { trust })
    }

    fn check_root(&self, genuine: &Genuine) -> Result<(), Refusal> {
        let pinned = match self.simulator_root() {
            Some(root) => root == genuine.root,
            None => !genuine.is_simulated(),
        };
        require(pinned, Code::UntrustedRoot, || "the chain ends at another root".to_owned())
    }

    fn check_guest(&self, report: &Report) -> Result<(), Refusal> {
        require(!report.allows_debug(), Code::DebugEnabled, || {
            "the guest's policy lets the host read its memory: launch it without debug".to_owned()
        })?;
        require(!report.allows_migration_agent(), Code::GuestPolicy, || {
            "the guest's policy allows a migration agent: launch it without one".to_owned()
        })?;
        let vmpl = self.0.snp.vmpl.get();
        require(u64::from(report.vmpl()) == vmpl, Code::GuestPolicy, || {
            format!("the report was asked for at VMPL {}, not {vmpl}", report.vmpl())
        })
    }

    fn check_tcb(&self, report: &Report) -> Result<(), Refusal> {
        let minimum = self.0.snp.minimum_tcb;
        let levels = [
            ("reported", report.reported_tcb()),
            ("committed", report.committed_tcb()),
            ("launch", report.launch_tcb()),
        ];
        levels.into_iter().try_for_each(|(kind, tcb)| {
            require(tcb.meets(minimum), Code::TcbTooOld, || {
                format!("the {kind} TCB {tcb} is below the minimum {minimum}")
            })
        })
    }

    fn check_software(&self, report: &Report, applicant: Applicant) -> Result<(), Refusal> {
        let measured = self.0.snp.measurements.iter().any(|known| known.0 == report.measurement());
        require(measured, Code::WrongMeasurement, || {
            format!("the measurement {} is not listed", hex::encode(report.measurement()))
        })?;
        let configured = self.0.configurations.contains(&applicant.configuration);
        require(configured, Code::WrongConfiguration, || {
            format!("the configuration {} is not listed", applicant.configuration)
        })
    }

    fn check_enrolment(&self, report: &Report, applicant: Applicant) -> Result<(), Refusal> {
        require(self.serves(applicant.tenant), Code::NotEnrolled, || {
            format!("the tenant `{}` is not listed", applicant.tenant)
        })?;
        let enrolment = &self.0.enrolment;
        let by_chip = enrolment.chips.iter().any(|chip| chip.0 == report.chip_id());
        let by_secret = applicant
            .enrolment_secret
            .is_some_and(|secret| enrolment.secrets.contains(&Digest::of(secret.expose())));
        require(by_chip || by_secret, Code::NotEnrolled, || {
            let chip = hex::encode(report.chip_id());
            format!("the chip {chip} is not listed, and no listed enrolment secret came with it")
        })
    }
}

fn require(holds: bool, code: Code, message: impl FnOnce() -> String) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(Refusal::new(code, message())) }
}
