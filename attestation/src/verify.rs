use surety_protocol::{Refusal, Timestamp};

use crate::roots::Root;
use crate::snp::{Report, chain};
use crate::{Evidence, Roots};

/// Evidence that a chip under a pinned root really signed. Only [`verify`] makes one.
///
/// It says nothing of whether the machine is acceptable, or the evidence fresh.
#[derive(Clone, Debug)]
pub struct Genuine {
    pub(crate) report: Report,
    pub(crate) root: Root,
}

impl Genuine {
    /// The signed SEV-SNP report, when the evidence has one.
    pub fn snp_report(&self) -> Option<&Report> {
        Some(&self.report)
    }

    /// Whether the signed evidence covers `binding`.
    pub fn covers(&self, binding: &[u8]) -> bool {
        *self.report.report_data() == crate::report_data(binding)
    }

    /// Whether the chain ends at a simulator's root.
    pub fn is_simulated(&self) -> bool {
        self.root.simulated
    }
}

/// Checks that `evidence` is signed by a chip that one of `roots` vouches for at time `at`.
///
/// Revocation lists are not consulted.
pub fn verify(evidence: &Evidence, roots: &Roots, at: Timestamp) -> Result<Genuine, Refusal> {
    let vcek = chain::verify(&evidence.certificates, roots, at)?;
    let report = Report::verify(&evidence.snp_report, &vcek)?;
    Ok(Genuine { report, root: vcek.root })
}
