//! The names of what a program can attest with.

use std::fmt;

use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::Deserialize;
use surety_base::Platform;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Hardware {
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
    /// Intel TDX
    Tdx,
    /// An Azure confidential VM on Intel TDX
    AzureTdx,
    /// An EC2 instance's NitroTPM, with documents that AWS signs
    NitroTpm,
    /// A simulated SEV-SNP processor
    SimSnp,
    /// A simulated TPM in this process
    SimTpm,
    /// A simulated Azure confidential VM
    SimAzure,
    /// A simulated SEV-SNP processor and TPM together
    SimSnpTpm,
    /// A simulated Intel TDX guest
    SimTdx,
    /// A simulated Azure confidential VM on Intel TDX
    SimAzureTdx,
    /// A simulated EC2 instance with a NitroTPM
    SimNitroTpm,
    /// A managed swtpm, which must be installed
    Swtpm,
}

impl Hardware {
    /// `None` for `auto`.
    pub fn platform(self) -> Option<Platform> {
        match self {
            Self::Auto => None,
            Self::SevSnp | Self::SimSnp => Some(Platform::SevSnp),
            Self::Tpm | Self::SimTpm | Self::Swtpm => Some(Platform::Tpm),
            Self::Azure | Self::SimAzure => Some(Platform::Azure),
            Self::SevSnpTpm | Self::SimSnpTpm => Some(Platform::SevSnpTpm),
            Self::Tdx | Self::SimTdx => Some(Platform::Tdx),
            Self::AzureTdx | Self::SimAzureTdx => Some(Platform::AzureTdx),
            Self::NitroTpm | Self::SimNitroTpm => Some(Platform::NitroTpm),
        }
    }

    pub fn is_simulated(self) -> bool {
        !matches!(
            self,
            Self::Auto
                | Self::SevSnp
                | Self::Tpm
                | Self::Azure
                | Self::SevSnpTpm
                | Self::Tdx
                | Self::AzureTdx
                | Self::NitroTpm
        )
    }

    pub fn simulated_parser() -> impl TypedValueParser<Value = Self> {
        let simulated = Self::value_variants().iter().filter(|it| it.is_simulated());
        PossibleValuesParser::new(simulated.filter_map(Self::to_possible_value))
            .try_map(|name| Self::from_str(&name, true))
    }
}

impl fmt::Display for Hardware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().iter().try_for_each(|value| f.write_str(value.get_name()))
    }
}
