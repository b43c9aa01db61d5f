//! A simulated machine, and ways to spoil one thing in its evidence or profile.

use surety_attestation::{Attester, Evidence, Platform, TpmEvidence, nonce_binding};
use surety_hw_sim::{Fault, Simulator};

use super::{Folder, Ran};

pub(crate) const NONCE: &str = "0a1b2c3d";
const MEASUREMENT: [u8; 48] = [0xAB; 48];

pub(crate) struct Bench {
    pub(crate) folder: Folder,
    platform: Platform,
    pub(crate) machine: Simulator,
}

impl Bench {
    pub(crate) fn new(platform: Platform) -> Self {
        let folder = Folder::new();
        let machine = Simulator::builder(platform)
            .state(folder.path("state"))
            .measurement(MEASUREMENT)
            .start()
            .unwrap();
        folder.write("roots.pem", machine.roots());
        let bench = Self { folder, platform, machine };
        bench.changed(|_| {}).finds("accepted", &[]);
        bench
    }

    pub(crate) fn evidence_of(machine: &Simulator) -> Evidence {
        machine.attest(&nonce_binding(&hex::decode(NONCE).unwrap())).unwrap()
    }

    pub(crate) fn verify(&self, evidence: &Evidence, profile: &str, flags: &str) -> Ran {
        self.folder.write("evidence", evidence.to_cbor().unwrap());
        self.folder.write("profile.toml", profile);
        self.folder.surety(&format!("verify evidence evidence --offline {flags}"))
    }

    pub(crate) fn appraise(&self, evidence: &Evidence, profile: &str) -> Ran {
        self.verify(evidence, profile, &format!("--profile profile.toml --nonce {NONCE}"))
    }

    pub(crate) fn changed(&self, change: impl FnOnce(&mut Evidence)) -> Ran {
        let mut evidence = Self::evidence_of(&self.machine);
        change(&mut evidence);
        self.appraise(&evidence, &self.machine.profile())
    }

    pub(crate) fn changed_quote(&self, change: impl FnOnce(&mut TpmEvidence)) -> Ran {
        self.changed(|evidence| change(evidence.tpm.as_mut().unwrap()))
    }

    /// The chip really signs the report, with `bytes` at `offset`.
    pub(crate) fn resigned(&self, offset: usize, bytes: &[u8]) -> Evidence {
        let mut evidence = Self::evidence_of(&self.machine);
        let report = (evidence.tdx.as_mut().map(|tdx| tdx.quote.as_mut_slice()))
            .or(evidence.snp_report.as_deref_mut())
            .or(evidence.hcl_report.as_mut().map(|hcl| &mut hcl[32..32 + 1184]))
            .unwrap();
        report[offset..offset + bytes.len()].copy_from_slice(bytes);
        report.copy_from_slice(&self.machine.sign_report(report).unwrap());
        evidence
    }

    pub(crate) fn signed(&self, offset: usize, bytes: &[u8]) -> Ran {
        self.appraise(&self.resigned(offset, bytes), &self.machine.profile())
    }

    pub(crate) fn faulty(&self, fault: Fault) -> Ran {
        let machine = Simulator::builder(self.platform)
            .state(self.folder.path("state"))
            .measurement(MEASUREMENT)
            .fault(fault)
            .start()
            .unwrap();
        self.appraise(&Self::evidence_of(&machine), &self.machine.profile())
    }

    #[track_caller]
    pub(crate) fn profile_with(&self, old: &str, new: &str) -> String {
        assert!(self.machine.profile().contains(old), "{old}");
        self.machine.profile().replacen(old, new, 1)
    }

    pub(crate) fn under(&self, old: &str, new: &str) -> Ran {
        self.appraise(&Self::evidence_of(&self.machine), &self.profile_with(old, new))
    }
}

#[track_caller]
pub(crate) fn only(verdict: Ran, check: &str, code: &str) {
    assert_eq!(verdict.finds("rejected", &[check]), code);
    let failed = verdict.json["checks"]
        .as_array()
        .unwrap()
        .iter()
        .find(|each| each["name"] == check)
        .unwrap();
    assert!(
        failed["expected"] != "" && failed["actual"] != "" && verdict.json["appraised"] == false
    );
}
