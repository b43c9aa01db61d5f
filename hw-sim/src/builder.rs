use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{Context, SHA384};
use surety_attestation::Platform;

use crate::azure::Paravisor;
use crate::keys::Keys;
use crate::nitro::Nitro;
use crate::snp::Processor;
use crate::tdx::TrustDomain;
use crate::tpm::{Options, Tpm};
use crate::{Fault, Simulator, SimulatorError};

/// The machine that [`Self::start`] makes. By default it is new, in this process, and has no fault.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    platform: Platform,
    seed: Option<u64>,
    state: Option<PathBuf>,
    measurement: Option<[u8; 48]>,
    fault: Option<Fault>,
    swtpm: bool,
    sends_certificates: bool,
}

impl Builder {
    pub(crate) fn new(platform: Platform) -> Self {
        let (seed, state, measurement, fault, swtpm) = Default::default();
        Self { platform, seed, state, measurement, fault, swtpm, sends_certificates: true }
    }

    /// Fixes the roots, the measurement and every key but swtpm's own.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Keeps the machine in `folder`, so that it is the same one at each start.
    pub fn state(self, folder: impl Into<PathBuf>) -> Self {
        Self { state: Some(folder.into()), ..self }
    }

    /// What it was launched with, which PCR 4 measures too. By default it is the
    /// SHA-384 of the running executable, or follows from the seed.
    pub fn measurement(self, measurement: [u8; 48]) -> Self {
        Self { measurement: Some(measurement), ..self }
    }

    /// Puts `fault` in all its evidence.
    pub fn fault(self, fault: Fault) -> Self {
        Self { fault: Some(fault), ..self }
    }

    /// Runs its TPM as a `swtpm` process, which other programs can reach too. That must be installed.
    pub fn swtpm(self) -> Self {
        Self { swtpm: true, ..self }
    }

    /// Sends no certificate with its SEV-SNP reports, as many hosts do, and no collateral with its TD quotes. See [`crate::FakeKds`].
    pub fn without_certificates(self) -> Self {
        Self { sends_certificates: false, ..self }
    }

    /// Makes the machine.
    pub fn start(self) -> Result<Simulator, SimulatorError> {
        let Self { platform, fault, sends_certificates, .. } = self;
        if let Some(fault) = fault.filter(|fault| !fault.applies_to(platform)) {
            return Err(SimulatorError::InapplicableFault(fault, platform));
        }
        let keys = Keys::new(self.seed, self.state.as_deref())?;
        let measurement = match self.measurement.or(self.seed.map(|_| keys.bytes("measurement"))) {
            Some(fixed) => fixed,
            None => std::env::current_exe()
                .and_then(|path| measure(&path))
                .map_err(SimulatorError::file("this program"))?,
        };
        let processor =
            matches!(platform, Platform::SevSnp | Platform::Azure | Platform::SevSnpTpm)
                .then(|| Processor::new(&keys, measurement, fault))
                .transpose()?;
        let trust_domain = matches!(platform, Platform::Tdx | Platform::AzureTdx)
            .then(|| TrustDomain::new(&keys, measurement, fault, platform.is_azure()))
            .transpose()?;
        let nitro = matches!(platform, Platform::NitroTpm | Platform::NitroEnclave)
            .then(|| Nitro::new(&keys, &measurement, fault, platform == Platform::NitroEnclave))
            .transpose()?;
        // Where there are two chains, the fault is in AMD's.
        let in_amds_chain = |fault: &Fault| {
            processor.is_some() && matches!(fault, Fault::RevokedChain | Fault::ExpiredChain)
        };
        let options = Options {
            swtpm: self.swtpm,
            state: self.state.as_deref(),
            azure: platform
                .is_azure()
                .then(|| processor.as_ref().map_or(Paravisor::Tdx, Paravisor::Snp)),
            measurement: &measurement,
            fault: fault.filter(|fault| !in_amds_chain(fault)),
        };
        let has_tpm =
            matches!(platform, Platform::Tpm | Platform::SevSnpTpm) || platform.is_azure();
        let tpm = has_tpm.then(|| Tpm::new(&keys, options)).transpose()?;
        Ok(Simulator {
            platform,
            measurement,
            processor,
            trust_domain,
            nitro,
            tpm,
            fault,
            sends_certificates,
        })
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
