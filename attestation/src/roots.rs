use std::sync::LazyLock;

use surety_base::Refusal;

use crate::Profile;
use crate::check::malformed;
use crate::x509::{self, Name, common_name};

/// The organisation in the name of every certificate that the simulators make.
pub const SIMULATOR_ORGANISATION: &str = "Surety simulator (not hardware)";

/// One certificate for each product. See `roots/README.md`.
macro_rules! amd {
    ($file:literal) => {
        [
            include_bytes!(concat!("../roots/amd/milan/", $file)),
            include_bytes!(concat!("../roots/amd/genoa/", $file)),
            include_bytes!(concat!("../roots/amd/turin/", $file)),
        ]
    };
}

const ARKS: [&[u8]; 3] = amd!("ark.der");
/// They vouch for nothing by themselves, and only save a user from giving them.
pub(crate) const AMD_SIGNERS: [&[u8]; 3] = amd!("ask.der");

const INTEL_ROOT: &[u8] = include_bytes!("../roots/intel/sgx-root-ca.der");
const AWS_ROOT: &[u8] = include_bytes!("../roots/aws/nitro-root-g1.der");

static BUILT_IN: LazyLock<Vec<Root>> =
    LazyLock::new(|| built_in().filter_map(|der| Root::new(der.to_vec()).ok()).collect());

fn built_in<'a>() -> impl Iterator<Item = &'a [u8]> {
    ARKS.into_iter().chain([INTEL_ROOT, AWS_ROOT])
}

/// The certificates at which a chain may end. Evidence never adds to them.
#[derive(Clone, Debug)]
pub struct Roots {
    roots: Vec<Root>,
    pub(crate) extra_versions: Vec<u32>,
    /// The revocation lists that a profile holds, as concatenated DER.
    pub(crate) tpm_lists: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Root {
    pub(crate) der: Vec<u8>,
    /// So that a chain parses only the roots that it names.
    pub(crate) subject: Name,
    vendor: Vendor,
    /// One that only has the name of AMD's, Intel's or AWS's root is a simulator's.
    pub(crate) is_built_in: bool,
}

/// What a root can vouch for, which its name decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Vendor {
    Amd,
    Intel,
    Aws,
    Tpm,
}

impl Roots {
    /// The root keys of AMD, Intel and AWS Nitro. No TPM vendor's root is built in.
    pub fn built_in() -> Self {
        Self { roots: BUILT_IN.clone(), extra_versions: Vec::new(), tpm_lists: Vec::new() }
    }

    /// Only AMD's root keys, for Milan, Genoa and Turin.
    pub fn amd() -> Self {
        let mut all = Self::built_in();
        all.roots.retain(|root| root.vendor == Vendor::Amd);
        all
    }

    /// Also trusts each certificate in `bundle`, which is PEM or DER.
    pub fn with(mut self, bundle: &[u8]) -> Result<Self, Refusal> {
        self.roots.extend(Root::read(bundle)?);
        Ok(self)
    }

    /// Also uses the roots, revocation lists and report versions that `profile` names.
    #[must_use]
    pub fn with_profile(mut self, profile: &Profile) -> Self {
        self.roots.extend(profile.roots().cloned());
        self.tpm_lists.extend(profile.0.tpm.iter().flat_map(|tpm| &tpm.crls.0));
        self.extra_versions.extend(profile.0.snp.iter().flat_map(|snp| &snp.extra_versions));
        self
    }

    /// Also reads SEV-SNP reports of a version newer than this build, as if they were version 5.
    #[must_use]
    pub fn with_report_version(mut self, version: u32) -> Self {
        self.extra_versions.push(version);
        self
    }

    /// Whether any root could vouch for a TPM.
    #[doc(hidden)]
    pub fn has_tpm_roots(&self) -> bool {
        self.of(Vendor::Tpm).next().is_some()
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Root> {
        self.roots.iter()
    }

    pub(crate) fn of(&self, vendor: Vendor) -> impl Iterator<Item = &Root> {
        self.all().filter(move |root| root.vendor == vendor)
    }
}

impl Root {
    fn new(der: Vec<u8>) -> Result<Self, Refusal> {
        let certificate = x509::parse(&der)?;
        let vendor = match common_name(certificate.subject()) {
            name if name.starts_with("ARK-") => Vendor::Amd,
            "Intel SGX Root CA" => Vendor::Intel,
            "aws.nitro-enclaves" => Vendor::Aws,
            _ => Vendor::Tpm,
        };
        let (subject, is_built_in) =
            (Name::of(certificate.subject()), built_in().any(|it| it == der));
        Ok(Self { der, subject, vendor, is_built_in })
    }

    pub(crate) fn read(bundle: &[u8]) -> Result<Vec<Self>, Refusal> {
        let items = x509::trusted_items(bundle)?;
        let read = |(number, der)| {
            Self::new(der).map_err(|why| malformed(format!("item {number}: {}", why.message)))
        };
        let roots: Vec<_> = (1..).zip(items).map(read).collect::<Result<_, _>>()?;
        if roots.is_empty() { Err(malformed("there is no certificate in it")) } else { Ok(roots) }
    }

    pub(crate) fn is_simulators(&self) -> bool {
        (self.vendor != Vendor::Tpm && !self.is_built_in) || names_simulator(&self.der)
    }
}

/// Whether these are, byte for byte, a built-in signing key and its root. A test checks their
/// signatures, which saves each process an RSA-4096 verification.
pub(crate) fn is_built_in_pair(certificate: &[u8], issuer: &[u8]) -> bool {
    AMD_SIGNERS.into_iter().zip(ARKS).any(|pair| pair == (certificate, issuer))
}

pub(crate) fn names_simulator(der: &[u8]) -> bool {
    // The search is much quicker than parsing.
    let wanted = SIMULATOR_ORGANISATION.as_bytes();
    der.windows(wanted.len()).any(|bytes| bytes == wanted)
        && x509::parse(der).is_ok_and(|certificate| {
            let mut organisations = certificate.issuer().iter_organization();
            organisations.any(|name| name.as_str() == Ok(SIMULATOR_ORGANISATION))
        })
}
