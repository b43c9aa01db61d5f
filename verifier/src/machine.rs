//! What a command attests with: this machine's devices, or a simulator that was asked for by name.

use std::sync::Arc;

use surety_attestation::device::Device;
use surety_attestation::{Attester, Platform};
use surety_cli::failure::Result;
use surety_cli::hardware::Hardware;
use surety_hw_sim::{Builder, Simulator};

pub const FAULT_HELP: &str = "Put a fault in its evidence: debug, old-tcb, revoked-chain, expired-chain, \
                                     wrong-pcr, unrestricted-ak or stale-nonce";

pub enum Opened {
    Real(Arc<Device>),
    Simulated(Arc<Simulator>),
}

// How to reach this machine's devices. A doc comment here would replace its command's help.
#[derive(clap::Args)]
pub struct Access {
    /// How to reach the TPM [default: device:/dev/tpmrm0]
    #[arg(long, env = "SURETY_TCTI")]
    pub tcti: Option<String>,
    /// Ask this address for Azure's VCEK or TD quote, in place of its metadata service
    #[arg(long, value_name = "URL")]
    pub metadata_url: Option<String>,
}

impl Access {
    pub(crate) fn open(&self, platform: Option<Platform>) -> Result<Device> {
        let device = Device::open(platform, self.tcti.as_deref())?;
        Ok(self.metadata_url.as_deref().into_iter().fold(device, Device::with_metadata_service))
    }
}

impl Opened {
    /// `access` is for real devices, and `shape` for a simulator.
    pub fn open(
        hardware: Hardware,
        access: &Access,
        shape: impl FnOnce(Builder) -> Builder,
    ) -> Result<Self> {
        let Some(platform) = hardware.platform().filter(|_| hardware.is_simulated()) else {
            return Ok(Self::Real(Arc::new(access.open(hardware.platform())?)));
        };
        let builder = Simulator::builder(platform);
        let builder = if hardware == Hardware::Swtpm { builder.swtpm() } else { builder };
        Ok(Self::Simulated(Arc::new(shape(builder).start()?)))
    }

    pub fn attester(&self) -> Arc<dyn Attester> {
        match self {
            Self::Real(device) => device.clone(),
            Self::Simulated(simulator) => simulator.clone(),
        }
    }
}

// The flags that shape a simulator. A doc comment here would replace its command's help.
#[derive(clap::Args)]
pub struct Shape {
    /// Fix the simulator's roots and measurement
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    #[arg(long, value_name = "NAME", help = FAULT_HELP)]
    fault: Option<surety_hw_sim::Fault>,
}

impl Shape {
    pub fn apply(&self, builder: Builder) -> Builder {
        self.fault
            .into_iter()
            .fold(self.seed.into_iter().fold(builder, Builder::seed), Builder::fault)
    }

    pub fn is_given(&self) -> bool {
        self.seed.is_some() || self.fault.is_some()
    }
}
