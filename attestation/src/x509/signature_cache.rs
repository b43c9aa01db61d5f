//! Certificates' and lists' signatures that have held before. A known chip's chain is the same at each attestation.
//!
//! Only that arithmetic is spared. Roots, dates, revocation and the evidence's own signature are checked every time.

use std::collections::BTreeSet;
use std::sync::Mutex;

use surety_base::Digest;
use surety_base::sync::IgnorePoison;

const MOST: usize = 50_000;

static HELD: Mutex<BTreeSet<Digest>> = Mutex::new(BTreeSet::new());

/// `inputs` are all that `verify` depends on.
pub(super) fn holds(inputs: &[&[u8]], verify: impl FnOnce() -> bool) -> bool {
    let (held, name) = (|| HELD.locked(), Digest::of_fields(inputs));
    if held().contains(&name) {
        return true;
    }
    let is_good = verify();
    if is_good {
        let mut held = held();
        if held.len() >= MOST {
            held.clear();
        }
        held.insert(name);
    }
    is_good
}
