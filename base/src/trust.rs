use std::fmt;

use serde::{Deserialize, Serialize};

/// The kind of hardware that evidence comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Platform {
    /// AMD SEV-SNP.
    SevSnp,
    /// A TPM 2.0 alone.
    Tpm,
    /// Azure's SEV-SNP paravisor with its vTPM.
    Azure,
    /// An SEV-SNP report and a hypervisor's vTPM over one binding, as on GCP and AWS.
    SevSnpTpm,
    /// Intel TDX.
    Tdx,
    /// Azure's Intel TDX paravisor with its vTPM.
    AzureTdx,
    /// An EC2 instance's NitroTPM.
    NitroTpm,
    /// An AWS Nitro enclave. Its evidence is verified, and earns no identity.
    NitroEnclave,
}

impl Platform {
    /// Whether its processor can encrypt a guest's memory, and says so in the evidence.
    #[doc(hidden)]
    pub fn is_confidential(self) -> bool {
        !matches!(self, Self::Tpm | Self::NitroTpm | Self::NitroEnclave)
    }

    /// Whether Azure's paravisor stands between the processor and the guest.
    #[doc(hidden)]
    pub fn is_azure(self) -> bool {
        matches!(self, Self::Azure | Self::AzureTdx)
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::SevSnp => "sev-snp",
            Self::Tpm => "tpm",
            Self::Azure => "azure",
            Self::SevSnpTpm => "sev-snp-tpm",
            Self::Tdx => "tdx",
            Self::AzureTdx => "azure-tdx",
            Self::NitroTpm => "nitro-tpm",
            Self::NitroEnclave => "nitro-enclave",
        })
    }
}

/// What accepted evidence proves, and no more. It travels in identities,
/// tokens, policy input and the ledger.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Trust {
    /// The kind of hardware.
    pub platform: Platform,
    /// The launch measurement, or for a TPM or NitroTPM alone a digest of its PCRs, in hex.
    pub measurement: String,
    /// The evidence comes from a simulator, and proves nothing about a machine.
    pub simulated: bool,
    /// The host could have changed the runtime unnoticed: no measurement rooted
    /// at the hardware's vendor reaches the runtime binary.
    pub host_trusted: bool,
    /// The guest's memory is encrypted against the host.
    pub memory_encrypted: bool,
}

impl Trust {
    /// The weakest claims, which an appraisal then raises.
    #[doc(hidden)]
    pub fn least(platform: Platform, measurement: String) -> Self {
        Self { platform, measurement, simulated: true, host_trusted: true, memory_encrypted: false }
    }
}

words! {
    /// How much of what decided a call was attested.
    Assurance {
        /// The agent itself, which ran in the WebAssembly sandbox.
        Sandboxed = "sandboxed",
        /// The agent itself, on a machine that runs processes. There only the kernel confines an agent.
        Contained = "contained",
        /// Only the gateway that an outside agent called.
        Gateway = "gateway",
    }
}
