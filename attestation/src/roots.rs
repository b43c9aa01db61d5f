use std::sync::LazyLock;

use sev::certs::snp::builtin::{genoa, milan, turin};
use x509_parser::pem::parse_x509_pem;

use crate::Profile;

/// The organisation in the name of every certificate that the simulator makes.
pub const SIMULATOR_ORGANISATION: &str = "Surety simulator (not hardware)";

static AMD_ROOTS: LazyLock<Vec<Root>> = LazyLock::new(|| {
    let roots = [milan::ARK, genoa::ARK, turin::ARK].into_iter().filter_map(der_from_pem);
    roots.map(|der| Root { der, simulated: false }).collect()
});

/// The certificates at which a chain may end. Evidence never adds to them.
#[derive(Clone, Debug)]
pub struct Roots(Vec<Root>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Root {
    pub(crate) der: Vec<u8>,
    pub(crate) simulated: bool,
}

impl Roots {
    /// AMD's root keys for Milan, Genoa and Turin.
    pub fn amd() -> Self {
        Self(AMD_ROOTS.clone())
    }

    /// Also trusts the simulator that `profile` names, if it names one.
    #[must_use]
    pub fn with_profile(mut self, profile: &Profile) -> Self {
        self.0.extend(profile.simulator_root());
        self
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Root> {
        self.0.iter()
    }
}

pub(crate) fn der_from_pem(pem: &[u8]) -> Option<Vec<u8>> {
    let (_, block) = parse_x509_pem(pem).ok()?;
    block.parse_x509().ok()?;
    Some(block.contents)
}

pub(crate) fn is_simulators(der: &[u8]) -> bool {
    x509_parser::parse_x509_certificate(der).is_ok_and(|(_, certificate)| {
        let mut organisations = certificate.issuer().iter_organization();
        organisations.any(|name| name.as_str() == Ok(SIMULATOR_ORGANISATION))
    })
}
