//! The commands that check and make attestation evidence, for `surety-verify` and `surety`.
//!
//! This crate is internal to Surety. To verify in your own program, use `surety-attestation`.

mod attest;
mod doctor;
pub mod machine;
mod sim;
pub mod verify;

use surety_cli::failure::{Exit, Result};
use surety_cli::output::Output;
use surety_cli::program::Program;

#[derive(clap::Subcommand)]
// Building every command's flags would take longer than checking a report does.
#[command(defer = true)]
pub enum Command {
    /// Check attestation evidence: SEV-SNP, TDX, TPM, Azure or Nitro
    Verify(Box<verify::Args>),
    /// Write this machine's evidence for a verifier's nonce
    Attest(attest::Args),
    /// Run a command with a simulated TPM, processor or cloud VM
    Sim(sim::Args),
    /// Say what this machine can attest with, and what is missing
    Doctor(doctor::Args),
}

impl Program for Command {
    async fn execute(self, output: Output) -> Result<Exit> {
        match self {
            Self::Verify(args) => verify::execute(*args, output).await,
            Self::Attest(args) => attest::execute(&args, output),
            Self::Sim(args) => sim::execute(args, output).await,
            Self::Doctor(args) => doctor::execute(&args, output),
        }
    }

    fn needs_threads(&self) -> bool {
        !matches!(self, Self::Verify(args) if !args.serves())
    }
}
