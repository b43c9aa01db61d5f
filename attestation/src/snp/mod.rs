//! AMD SEV-SNP reports and the certificates behind them.

mod endorsement;
mod product;
mod report;
mod table;
mod tcb;

use surety_base::{Code, Timestamp};

use crate::Roots;
use crate::check::{Checks, unsupported};
use crate::roots::Root;
use crate::x509::{Chain, der_items};

pub(crate) use endorsement::{Endorsement, Offered};
pub use product::Product;
pub use report::Report;
pub(crate) use report::{IdBlock, LENGTH as REPORT_LENGTH, RawReport, Signer};
#[doc(hidden)]
pub use table::certificates_in_table;
pub use tcb::Tcb;

const KNOWN_VERSIONS: std::ops::RangeInclusive<u32> = 2..=5;

pub(crate) fn is_known_version(version: u32, extra: &[u32]) -> bool {
    KNOWN_VERSIONS.contains(&version)
        || (version > *KNOWN_VERSIONS.end() && extra.contains(&version))
}

/// Makes every check that it can. The result counts only if none of them has failed.
pub(crate) fn examine(
    report: &[u8],
    certificates: &[u8],
    revocation_lists: &[u8],
    roots: &Roots,
    at: Timestamp,
    checks: &mut Checks,
) -> Option<(Report, Root)> {
    let parsed = RawReport::new(report).map(|raw| (raw, format!("{REPORT_LENGTH} bytes")));
    let raw = checks.attempt("snp.format", "an SEV-SNP report", parsed)?;
    let version = raw.version();
    let readable = match is_known_version(version, &roots.extra_versions) {
        true => raw.signer().map(|signer| (signer, format!("version {version}"))),
        false => Err(unsupported(format!(
            "report version {version}; once you know that a newer one keeps the layout, \
             opt in with `--accept-version` or the profile's `extra_versions`"
        ))),
    };
    let signer =
        checks.attempt("snp.version", "version 2 to 5, signed with ECDSA P-384", readable)?;

    let items = der_items(certificates);
    let offered = items.as_deref().map_err(Clone::clone).and_then(Offered::parse);
    let found =
        offered.as_ref().map_err(Clone::clone).and_then(|offered| offered.endorsement(&raw));
    let found = found.map(|(endorsement, signed)| {
        let description = format!("a {} for {}", endorsement.signer, endorsement.product);
        ((endorsement, signed), description)
    });
    let (endorsement, signed) =
        checks.attempt("snp.certificate", "the certificate of the report's key", found)?;
    let chain = offered.as_ref().ok()?.chain(&endorsement, roots, at);
    // AMD lists only its own signing keys: every chip's certificate has the serial number 0.
    let chain = Chain::check(
        chain,
        ["snp.chain", "snp.validity", "snp.revocation"],
        revocation_lists,
        1,
        at,
        checks,
    );
    let actual = if signed {
        "a valid signature"
    } else {
        "a signature that this key did not make over these bytes"
    };
    checks.require(
        "snp.signature",
        signed,
        Code::BadSignature,
        "the report signed by the certificate's key",
        actual,
    );
    check_agreement(&raw, signer, &endorsement, checks);
    Some((raw.into_report(&endorsement), chain?.root.clone()))
}

/// A leaked key for old firmware must not be able to claim newer firmware, or another chip.
fn check_agreement(
    raw: &RawReport,
    signer: Signer,
    endorsement: &Endorsement,
    checks: &mut Checks,
) {
    let (mismatch, product) = (Code::InvalidCertificate, endorsement.product);
    checks.require(
        "snp.signer",
        signer == endorsement.signer,
        mismatch.clone(),
        endorsement.signer,
        signer,
    );
    let reported = raw.reported_tcb(product);
    checks.require(
        "snp.certified_tcb",
        reported == endorsement.tcb,
        mismatch.clone(),
        endorsement.tcb,
        reported,
    );
    match (&endorsement.chip_id, raw.chip_id(product)) {
        (None, _) => {
            checks.skip("snp.chip_id", "a VLEK belongs to a cloud provider, not to a chip")
        }
        (_, None) => {
            checks.skip("snp.chip_id", "the host masks it, so only the certificate names the chip")
        }
        (Some(certified), Some(stated)) => {
            checks.require(
                "snp.chip_id",
                *certified == stated,
                mismatch.clone(),
                hex::encode(certified),
                hex::encode(stated),
            );
        }
    }
    match raw.cpuid() {
        None => checks.skip("snp.product", "a version 2 report has no CPUID"),
        Some((family, model)) => {
            let agrees = Product::from_cpuid(family, model) == Some(product);
            checks.require(
                "snp.product",
                agrees,
                mismatch,
                product,
                format!("family {family:#x}, model {model:#x}"),
            );
        }
    }
}
