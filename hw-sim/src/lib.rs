//! Simulated attestation hardware, for development and CI.
//!
//! It makes the real byte formats under roots of its own, so its evidence goes
//! through the same verifier as a real machine's. That evidence proves nothing
//! about any machine, and only a profile with `simulated = true` accepts it.
//!
//! ```
//! use surety_attestation::{Attester, Expected, Platform, Profile, Roots, Status, Timestamp, Verifier};
//! use surety_hw_sim::{Fault, Simulator};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let machine = Simulator::builder(Platform::SevSnp).fault(Fault::OldTcb).start()?;
//! let verifier = Verifier::new(Roots::built_in()).with_profile(Profile::parse("profile", &machine.profile())?);
//! let verdict = verifier.judge(&machine.attest(b"nonce")?, &Expected::binding(b"nonce"), Timestamp::now());
//! assert_eq!(verdict.status, Status::Rejected);
//! assert_eq!(verdict.reason.map(|reason| reason.code.to_string()), Some("tcb_too_old".into()));
//! # Ok(())
//! # }
//! ```

mod azure;
mod builder;
mod certificate;
mod error;
mod fault;
mod kds;
mod keys;
mod layout;
mod nitro;
mod profile;
mod signer;
mod simulator;
mod snp;
mod tdx;
mod tpm;

pub use builder::Builder;
pub use error::SimulatorError;
pub use fault::Fault;
pub use kds::FakeKds;
pub use simulator::Simulator;
