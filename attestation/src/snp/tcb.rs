use std::fmt;

use serde::Deserialize;

use super::Product;

/// The patch level of each piece of firmware that a report relies on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Tcb {
    /// The first mutable code. Only Turin has one; elsewhere it is 0.
    #[serde(default)]
    pub fmc: u8,
    /// The secure processor's boot loader.
    pub bootloader: u8,
    /// The secure processor's operating system.
    pub tee: u8,
    /// The SNP firmware.
    pub snp: u8,
    /// The lowest microcode level of any core.
    pub microcode: u8,
}

impl Tcb {
    /// The layout goes by product, never by report version.
    pub(crate) fn from_bytes(product: Product, bytes: [u8; 8]) -> Self {
        match (product, bytes) {
            (Product::Turin, [fmc, bootloader, tee, snp, .., microcode]) => {
                Self { fmc, bootloader, tee, snp, microcode }
            }
            (Product::Milan | Product::Genoa, [bootloader, tee, .., snp, microcode]) => {
                Self { fmc: 0, bootloader, tee, snp, microcode }
            }
        }
    }

    /// Whether no component is below `minimum`'s. A newer one makes up for none.
    pub(crate) fn meets(self, minimum: Self) -> bool {
        self.levels().iter().zip(minimum.levels()).all(|(level, least)| *level >= least)
    }

    pub(crate) fn lowest(self, other: Self) -> Self {
        Self {
            fmc: self.fmc.min(other.fmc),
            bootloader: self.bootloader.min(other.bootloader),
            tee: self.tee.min(other.tee),
            snp: self.snp.min(other.snp),
            microcode: self.microcode.min(other.microcode),
        }
    }

    fn levels(self) -> [u8; 5] {
        [self.fmc, self.bootloader, self.tee, self.snp, self.microcode]
    }
}

impl fmt::Display for Tcb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { fmc, bootloader, tee, snp, microcode } = self;
        write!(
            f,
            "{{ fmc = {fmc}, bootloader = {bootloader}, tee = {tee}, snp = {snp}, \
             microcode = {microcode} }}"
        )
    }
}
