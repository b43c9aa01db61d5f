use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::str::FromStr;

use aws_lc_rs::digest::{Context, SHA384};
use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P384_SHA384_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use surety_attestation::{Attester, AttesterError, Digest, Evidence, TenantId, report_data};

use crate::SimulatorError;
use crate::authority::Authority;
use crate::certificate::Failure;

/// Milan's layout. The microcode level is over 127, so it takes two bytes in DER.
const CURRENT_TCB: [u8; 8] = [4, 0, 0, 0, 0, 0, 24, 219];
const OLD_TCB: [u8; 8] = [4, 0, 0, 0, 0, 0, 8, 219];
/// Bit 17 is always set, and bit 16 allows SMT.
const POLICY: u64 = 0x3_0000;
const POLICY_DEBUG: u64 = 1 << 19;
const SIGNED_LENGTH: usize = 0x2A0;
const REPORT_LENGTH: usize = 0x4A0;

/// Something to get wrong on purpose, to see a verifier refuse it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// The guest was launched with debugging allowed.
    Debug,
    /// The SNP firmware is older than the profile's minimum.
    OldTcb,
}

impl FromStr for Fault {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name {
            "debug" => Ok(Self::Debug),
            "old-tcb" => Ok(Self::OldTcb),
            _ => Err(format!("unknown fault `{name}`: use `debug` or `old-tcb`")),
        }
    }
}

/// A simulated Milan processor that signs version 3 reports.
pub struct SimulatedSnp {
    authority: Authority,
    key: EcdsaKeyPair,
    measurement: [u8; 48],
    fault: Option<Fault>,
}

impl SimulatedSnp {
    /// The machine kept in `state`, which is made on first use. Its launch
    /// measurement is the SHA-384 of the running executable.
    pub fn open(state: impl AsRef<Path>) -> Result<Self, SimulatorError> {
        let executable = std::env::current_exe().map_err(SimulatorError::file("this program"))?;
        let measurement = measure(&executable).map_err(SimulatorError::file(executable))?;
        Self::with_measurement(state, measurement)
    }

    /// The machine kept in `state`, as if launched with `measurement`.
    pub fn with_measurement(
        state: impl AsRef<Path>,
        measurement: [u8; 48],
    ) -> Result<Self, SimulatorError> {
        let authority = Authority::open(state.as_ref())?;
        let key = EcdsaKeyPair::generate(&ECDSA_P384_SHA384_FIXED_SIGNING);
        Ok(Self { authority, key: key.map_err(SimulatorError::key)?, measurement, fault: None })
    }

    /// The same machine, with `fault` in all its evidence.
    #[must_use]
    pub fn with_fault(self, fault: Fault) -> Self {
        Self { fault: Some(fault), ..self }
    }

    /// The TOML of a profile that enrols this machine and accepts it when it has no fault.
    pub fn profile(
        &self,
        tenant: &TenantId,
        configuration: Digest,
    ) -> Result<String, SimulatorError> {
        let root = self.authority.root_pem().map_err(SimulatorError::key)?;
        let chip = hex::encode(self.authority.chip_id);
        let measurement = hex::encode(self.measurement);
        let [bootloader, tee, .., snp, microcode] = CURRENT_TCB;
        Ok(format!(
            r#"# Trusts one simulated SEV-SNP machine. A production broker refuses it.
simulated = true
tenants = ["{tenant}"]
configurations = ["{configuration}"]

[enrolment]
chips = ["{chip}"]

[snp]
measurements = ["{measurement}"]
minimum_tcb = {{ bootloader = {bootloader}, tee = {tee}, snp = {snp}, microcode = {microcode} }}
root = """
{root}"""
"#
        ))
    }

    fn evidence(&self, binding: &[u8]) -> Result<Evidence, Failure> {
        let tcb = if self.fault == Some(Fault::OldTcb) { OLD_TCB } else { CURRENT_TCB };
        let mut report = self.signed_fields(&report_data(binding), tcb);
        let signature = self.key.sign(&SystemRandom::new(), &report)?;
        for half in signature.as_ref().chunks(48) {
            report.extend(half.iter().rev().chain(&[0; 24]));
        }
        report.resize(REPORT_LENGTH, 0);
        let vcek = self.authority.endorse(self.key.public_key().as_der()?.as_ref(), tcb)?;
        let Authority { signer, root, .. } = &self.authority;
        Ok(Evidence::snp(report, vec![vcek, signer.clone(), root.clone()]))
    }

    fn signed_fields(&self, report_data: &[u8; 64], tcb: [u8; 8]) -> Vec<u8> {
        let debug = if self.fault == Some(Fault::Debug) { POLICY_DEBUG } else { 0 };
        let firmware = [29, 55, 1];
        let fields: [(usize, &[u8]); 15] = [
            (0x000, &3u32.to_le_bytes()),             // VERSION
            (0x008, &(POLICY | debug).to_le_bytes()), // POLICY
            (0x034, &1u32.to_le_bytes()),             // SIGNATURE_ALGO
            (0x038, &tcb),                            // CURRENT_TCB
            (0x040, &1u64.to_le_bytes()),             // PLATFORM_INFO: SMT is on
            (0x050, report_data),                     // REPORT_DATA
            (0x090, &self.measurement),               // MEASUREMENT
            (0x160, &[0xFF; 32]),                     // REPORT_ID_MA: no migration agent
            (0x180, &tcb),                            // REPORTED_TCB
            (0x188, &[0x19, 0x01, 0x01]),             // CPUID family, model, stepping
            (0x1A0, &self.authority.chip_id),         // CHIP_ID
            (0x1E0, &tcb),                            // COMMITTED_TCB
            (0x1E8, &firmware),                       // CURRENT_BUILD, MINOR, MAJOR
            (0x1EC, &firmware),                       // COMMITTED_BUILD, MINOR, MAJOR
            (0x1F0, &tcb),                            // LAUNCH_TCB
        ];
        let mut report = Vec::with_capacity(REPORT_LENGTH);
        for (offset, bytes) in fields {
            report.resize(offset, 0);
            report.extend(bytes);
        }
        report.resize(SIGNED_LENGTH, 0);
        report
    }
}

impl Attester for SimulatedSnp {
    fn attest(&self, binding: &[u8]) -> Result<Evidence, AttesterError> {
        self.evidence(binding).map_err(AttesterError::new)
    }
}

fn measure(executable: &Path) -> io::Result<[u8; 48]> {
    let mut file = File::open(executable)?;
    let mut hash = Context::new(&SHA384);
    let mut buffer = vec![0; 1 << 20];
    while let length @ 1.. = file.read(&mut buffer)? {
        hash.update(buffer.get(..length).unwrap_or_default());
    }
    hash.finish().as_ref().try_into().map_err(io::Error::other)
}
