//! A profile's `[snp]`.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, de};
use surety_base::Platform;
use surety_base::settings::Bounded;

use super::values::{Pem, Required};
use super::{Dated, Expect, Hex, Mistake};
use crate::azure;
use crate::snp::{Product, Tcb};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SnpReference {
    #[serde(default)]
    pub(crate) root: Pem,
    pub(crate) measurements: Expect<Vec<Dated<Hex>>>,
    pub(crate) minimum_tcb: Expect<MinimumTcb>,
    /// The bits that both mitigation vectors must have. Each product numbers them in its own way.
    #[serde(default)]
    pub(crate) mitigations: ByProduct<u64>,
    pub(crate) alias_check: Option<Expect<Required>>,
    /// The digests of the keys that may have signed the guest's ID block.
    #[serde(default)]
    pub(crate) id_keys: Vec<Hex>,
    pub(crate) minimum_guest_svn: Option<u32>,
    pub(crate) vmpl: Expect<Bounded<0, 3>>,
    pub(crate) host_data: Expect<Vec<Hex>>,
    pub(crate) revocation: Expect<Required>,
    #[serde(default)]
    pub(crate) policy_may_allow: Vec<Permission>,
    #[serde(default)]
    pub(crate) policy_must_require: Vec<Protection>,
    #[serde(default)]
    pub(crate) cloud_providers: Vec<String>,
    #[serde(default)]
    pub(crate) extra_versions: Vec<u32>,
    /// The operator's word that the launch measurement covers the runtime binary.
    #[serde(default)]
    pub(crate) measures_runtime: bool,
    /// The operator's word that the guest keeps the host's ACPI code away from its private memory.
    #[serde(default)]
    pub(crate) confines_acpi: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum MinimumTcb {
    /// A product that is not named is refused.
    ByProduct(ByProduct<Tcb>),
    ForAll(Tcb),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct ByProduct<T>(pub(crate) Vec<(Product, T)>);

impl SnpReference {
    fn names(&self, product: Product) -> bool {
        matches!(self.minimum_tcb.values(), Some(MinimumTcb::ByProduct(all)) if all.get(product).is_some())
    }

    pub(super) fn mistake(&self, platform: Platform) -> Option<Mistake> {
        if self
            .measurements
            .values()
            .is_some_and(|all| all.is_empty() || all.iter().any(|each| each.value.0.len() != 48))
        {
            Some((&["snp", "measurements"], "list at least one measurement, each of 96 hex digits"))
        } else if self
            .host_data
            .values()
            .is_some_and(|all| all.is_empty() || all.iter().any(|each| each.0.len() != 32))
        {
            Some((&["snp", "host_data"], "list at least one value, each of 64 hex digits"))
        } else if self.id_keys.iter().any(|each| each.0.len() != 48 || each.0 == [0; 48]) {
            Some((
                &["snp", "id_keys"],
                "an ID key's digest has 96 hex digits, which are not all zero",
            ))
        } else if !self.id_keys.is_empty() && self.minimum_guest_svn.is_none() {
            Some((
                &["snp", "id_keys"],
                "the key has also signed older firmware: set `minimum_guest_svn`",
            ))
        } else if self.id_keys.is_empty() && self.minimum_guest_svn.is_some() {
            Some((
                &["snp", "minimum_guest_svn"],
                "a host can state any version in an ID block of its own: list `id_keys`",
            ))
        } else if platform == Platform::Azure
            && self.minimum_guest_svn.is_some_and(|it| azure::firmware_version(it) != it)
        {
            Some((
                &["snp", "minimum_guest_svn"],
                "on Azure only the low 16 bits are the version: write 11 for 65547",
            ))
        } else if self.mitigations.0.iter().any(|(product, _)| !self.names(*product)) {
            Some((
                &["snp", "mitigations"],
                "`minimum_tcb` does not name this product: add it there, as in `minimum_tcb.genoa = { … }`",
            ))
        } else if self.measures_runtime && self.measurements.values().is_none() {
            Some((
                &["snp", "measures_runtime"],
                "with any measurement allowed, none covers the runtime: list some",
            ))
        } else if self.measures_runtime && platform == Platform::Azure {
            Some((
                &["snp", "measures_runtime"],
                "Azure's measurement covers only its paravisor: list PCRs, and set `tpm.measures_runtime`",
            ))
        } else if self.root.0.iter().any(|root| !root.is_simulators()) {
            Some((
                &["snp", "root"],
                "AMD's roots are built in, and this is for a simulator's: remove it",
            ))
        } else {
            None
        }
    }
}

impl<T> ByProduct<T> {
    pub(crate) fn get(&self, product: Product) -> Option<&T> {
        self.0.iter().find(|(named, _)| *named == product).map(|(_, value)| value)
    }
}

impl<T: DeserializeOwned> ByProduct<T> {
    fn read(table: toml::Table) -> Result<Self, String> {
        let mut all = Self(Vec::new());
        for (name, value) in table {
            let product = Product::ALL.into_iter().find(|it| it.key().eq_ignore_ascii_case(&name));
            let product = product.filter(|it| all.get(*it).is_none()).ok_or_else(|| {
                format!("{name:?} is unknown or repeated: the products are `milan`, `genoa` (with Bergamo and Siena) and `turin`")
            })?;
            let value =
                value.try_into().map_err(|why| format!("for `{name}`, {}", why.message()))?;
            all.0.push((product, value));
        }
        Ok(all)
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for ByProduct<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(deserializer)? {
            toml::Value::Table(table) => Self::read(table).map_err(de::Error::custom),
            _ => Err(de::Error::custom("name the product, as in `mitigations.genoa = 0xb`")),
        }
    }
}

impl<'de> Deserialize<'de> for MinimumTcb {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let table = toml::Table::deserialize(deserializer)?;
        let names_a_product = |(name, value): (&String, &toml::Value)| {
            value.is_table() || Product::ALL.iter().any(|it| it.key().eq_ignore_ascii_case(name))
        };
        let read = match table.iter().any(names_a_product) {
            false => table.try_into().map(Self::ForAll).map_err(|why| why.message().to_owned()),
            true => ByProduct::read(table).map(Self::ByProduct),
        };
        read.map_err(de::Error::custom)
    }
}

/// A bit of the SEV-SNP guest policy that gives something away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Permission {
    Smt = 16,
    MigrationAgent = 18,
    Debug = 19,
    Cxl = 21,
}

impl Permission {
    /// Debugging has a check of its own.
    pub(crate) const NAMED: [(Self, &str); 3] =
        [(Self::Smt, "smt"), (Self::MigrationAgent, "migration_agent"), (Self::Cxl, "cxl")];

    pub(crate) fn is_in(self, policy: u64) -> bool {
        policy >> (self as u8) & 1 == 1
    }
}

/// A bit of the guest policy that asks for more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Protection {
    SingleSocket = 20,
    #[serde(rename = "aes_256_xts")]
    Aes256Xts = 22,
    RaplDisabled = 23,
    CiphertextHiding = 24,
    PageSwapDisabled = 25,
}

impl Protection {
    pub(crate) const NAMED: [(Self, &str); 5] = [
        (Self::SingleSocket, "single_socket"),
        (Self::Aes256Xts, "aes_256_xts"),
        (Self::RaplDisabled, "rapl_disabled"),
        (Self::CiphertextHiding, "ciphertext_hiding"),
        (Self::PageSwapDisabled, "page_swap_disabled"),
    ];

    pub(crate) fn is_in(self, policy: u64) -> bool {
        policy >> (self as u8) & 1 == 1
    }
}
