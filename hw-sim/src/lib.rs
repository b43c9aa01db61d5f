//! Simulated attestation hardware, for development and CI.
//!
//! It makes the real byte formats under roots of its own, so its evidence goes
//! through the same verifier as a real chip's. That evidence proves nothing
//! about any machine, and only a profile with `simulated = true` accepts it.

mod authority;
mod certificate;
mod error;
mod snp;

pub use error::SimulatorError;
pub use snp::{Fault, SimulatedSnp};
