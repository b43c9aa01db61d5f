//! What a command attests with: this machine's devices, or a simulator that was asked for by name.

use std::fmt;
use std::sync::Arc;

use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::Deserialize;
use surety_attestation::device::Device;
use surety_attestation::{Attester, Platform};
use surety_hw_sim::{Builder, Simulator};

use crate::failure::Result;

pub(crate) const FAULT_HELP: &str = "Put a fault in its evidence: debug, old-tcb, revoked-chain, expired-chain, \
                                     wrong-pcr, unrestricted-ak or stale-nonce";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Hardware {
    /// The most that this machine offers, and never a simulator
    Auto,
    /// AMD SEV-SNP
    SevSnp,
    /// A TPM 2.0
    Tpm,
    /// An Azure confidential VM's vTPM and HCL report
    Azure,
    /// SEV-SNP and a vTPM together, as on GCP and AWS
    SevSnpTpm,
    /// A simulated SEV-SNP processor
    SimSnp,
    /// A simulated TPM in this process
    SimTpm,
    /// A simulated Azure confidential VM
    SimAzure,
    /// A simulated SEV-SNP processor and TPM together
    SimSnpTpm,
    /// A managed swtpm, which must be installed
    Swtpm,
}

pub(crate) enum Opened {
    Real(Arc<Device>),
    Simulated(Arc<Simulator>),
}

impl Hardware {
    pub(crate) fn simulated_parser() -> impl TypedValueParser<Value = Self> {
        let simulated = Self::value_variants().iter().filter(|it| it.simulator().is_some());
        PossibleValuesParser::new(simulated.filter_map(Self::to_possible_value))
            .try_map(|name| Self::from_str(&name, true))
    }

    fn platform(self) -> Option<Platform> {
        match self {
            Self::Auto => None,
            Self::SevSnp | Self::SimSnp => Some(Platform::SevSnp),
            Self::Tpm | Self::SimTpm | Self::Swtpm => Some(Platform::Tpm),
            Self::Azure | Self::SimAzure => Some(Platform::Azure),
            Self::SevSnpTpm | Self::SimSnpTpm => Some(Platform::SevSnpTpm),
        }
    }

    pub(crate) fn simulator(self) -> Option<Builder> {
        let builder = Simulator::builder(self.platform()?);
        match self {
            Self::SimSnp | Self::SimTpm | Self::SimAzure | Self::SimSnpTpm => Some(builder),
            Self::Swtpm => Some(builder.swtpm()),
            _ => None,
        }
    }

    /// `tcti` is for a real TPM, and `shape` for a simulator.
    pub(crate) fn open(
        self,
        tcti: Option<&str>,
        shape: impl FnOnce(Builder) -> Builder,
    ) -> Result<Opened> {
        Ok(match self.simulator() {
            Some(builder) => Opened::Simulated(Arc::new(shape(builder).start()?)),
            None => Opened::Real(Arc::new(Device::open(self.platform(), tcti)?)),
        })
    }
}

impl fmt::Display for Hardware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().iter().try_for_each(|value| f.write_str(value.get_name()))
    }
}

impl Opened {
    pub(crate) fn attester(&self) -> Arc<dyn Attester> {
        match self {
            Self::Real(device) => device.clone(),
            Self::Simulated(simulator) => simulator.clone(),
        }
    }
}

// The flags that shape a simulator. A doc comment here would replace its command's help.
#[derive(clap::Args)]
pub(crate) struct Shape {
    /// Fix the simulator's roots and measurement
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    #[arg(long, value_name = "NAME", help = FAULT_HELP)]
    fault: Option<surety_hw_sim::Fault>,
}

impl Shape {
    pub(crate) fn apply(&self, builder: Builder) -> Builder {
        self.fault
            .into_iter()
            .fold(self.seed.into_iter().fold(builder, Builder::seed), Builder::fault)
    }

    pub(crate) fn is_given(&self) -> bool {
        self.seed.is_some() || self.fault.is_some()
    }
}
