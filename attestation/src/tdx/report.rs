//! What a verified quote says of its trust domain (TD).

use serde::Deserialize;

use super::quote::Body;
use super::tcb::Tcb;
use super::{Pck, Register, TcbStatus};

/// The attributes' first byte: debugging, and profiling by the host.
const UNDER_DEBUG: u64 = 0xFF;
const SERVTD_EXT: u64 = 1 << 17;
const SEPT_VE_DISABLE: u64 = 1 << 28;
const MIGRATABLE: u64 = 1 << 29;
/// Bits 8 to 15, 23 to 26 and 32 to 61. A later module may give something away with them.
const RESERVED: u64 = 0x3FFF_FFFF_0780_FF00;

/// A TD quote whose signatures have been checked.
#[derive(Clone, Debug)]
pub struct Report {
    pub(crate) version: u16,
    pub(crate) body: Body,
    pub(crate) pck: Pck,
    /// Or else why there is no usable collateral.
    pub(crate) tcb: Result<Tcb, String>,
    /// The RTMRs that its event log gives.
    pub(crate) logged: Option<[Register; 4]>,
}

/// Something in a TD's attributes that gives protection away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Allowance {
    Debug,
    Migration,
    ServiceTd,
    /// The host can raise an exception in the guest at any access to private memory.
    PendingVe,
    ReservedBits,
}

impl Allowance {
    /// Debugging has a check of its own.
    pub(crate) const NAMED: [(Self, &str); 4] = [
        (Self::Migration, "migration"),
        (Self::ServiceTd, "service_td"),
        (Self::PendingVe, "pending_ve"),
        (Self::ReservedBits, "reserved_bits"),
    ];
}

impl Report {
    /// The hash of what the TD was launched with, which is usually its firmware.
    pub fn mrtd(&self) -> &[u8; 48] {
        &self.body.mrtd
    }

    /// The four registers that measure what it has loaded since.
    pub fn rtmrs(&self) -> &[[u8; 48]; 4] {
        &self.body.rtmrs
    }

    /// The bytes that the guest chose.
    pub fn report_data(&self) -> &[u8; 64] {
        &self.body.report_data
    }

    /// Whether the host may debug or profile the guest.
    pub fn allows_debug(&self) -> bool {
        self.allows(Allowance::Debug)
    }

    /// `None` without current collateral.
    pub fn tcb_status(&self) -> Option<TcbStatus> {
        self.tcb.as_ref().ok().map(|tcb| tcb.status)
    }

    pub(crate) fn allows(&self, allowance: Allowance) -> bool {
        let has = |bits: u64| self.body.attributes & bits != 0;
        match allowance {
            Allowance::Debug => has(UNDER_DEBUG),
            Allowance::Migration => has(MIGRATABLE),
            Allowance::ServiceTd => {
                has(SERVTD_EXT) || self.body.mrservicetd.is_some_and(|hash| hash != [0; 48])
            }
            Allowance::PendingVe => !has(SEPT_VE_DISABLE),
            Allowance::ReservedBits => has(RESERVED),
        }
    }
}
