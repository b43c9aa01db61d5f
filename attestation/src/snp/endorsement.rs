//! The certificate of the key that signs reports (VCEK or VLEK), and its chain.

use surety_base::{Code, Refusal, Timestamp};
use x509_parser::asn1_rs::{FromDer, Ia5String, Oid};
use x509_parser::certificate::X509Certificate;

use super::{Product, RawReport, Signer, Tcb};
use crate::Roots;
use crate::check::unsupported;
use crate::key::PublicKey;
use crate::roots::{AMD_SIGNERS, Vendor};
use crate::x509::{self, Chain, common_name, same_name};

const AMD_ARC: &str = "1.3.6.1.4.1.3704.1";

/// The certificates that came with a report.
pub(crate) struct Offered<'a>(Vec<X509Certificate<'a>>);

/// What a certificate says of its key: whose it is, and at which patch level.
pub(crate) struct Endorsement<'a> {
    certificate: &'a X509Certificate<'a>,
    pub(crate) signer: Signer,
    pub(crate) product: Product,
    pub(crate) tcb: Tcb,
    pub(crate) chip_id: Option<Vec<u8>>,
    pub(crate) cloud_provider: Option<String>,
}

impl<'der> Offered<'der> {
    pub(crate) fn parse(items: &'der [Vec<u8>]) -> Result<Self, Refusal> {
        x509::parse_all(items).map(Self)
    }

    /// The certificate whose key signed `report`, and true; or else the first candidate, and false.
    pub(crate) fn endorsement(
        &self,
        report: &RawReport,
    ) -> Result<(Endorsement<'_>, bool), Refusal> {
        let signed = |leaf: &&X509Certificate| {
            PublicKey::from_spki(leaf.public_key()).is_ok_and(|key| report.is_signed_by(&key))
        };
        let signer = self.leaves().find(signed);
        let leaf = signer.or(self.leaves().next()).ok_or_else(|| {
            Refusal::new(
                Code::Unavailable,
                format!(
                    "the report's {} certificate is not at hand",
                    report.signer().unwrap_or(Signer::Vcek)
                ),
            )
        })?;
        Ok((Endorsement::read(leaf)?, signer.is_some()))
    }

    /// The same certificate, without the cost of the report's signature where there is no choice.
    #[cfg(feature = "kds")]
    pub(crate) fn candidate(&self, report: &RawReport) -> Result<Endorsement<'_>, Refusal> {
        match self.leaves().collect::<Vec<_>>().as_slice() {
            [only] => Endorsement::read(only),
            _ => Ok(self.endorsement(report)?.0),
        }
    }

    fn leaves(&self) -> impl Iterator<Item = &X509Certificate<'der>> {
        self.0.iter().filter(|it| !it.is_ca())
    }

    pub(crate) fn chain<'a>(
        &'a self,
        endorsement: &Endorsement<'a>,
        roots: &'a Roots,
        at: Timestamp,
    ) -> Result<Chain<'a>, Refusal> {
        let (offered, leaf) = (&self.0, endorsement.certificate);
        // A genuine signer of other keys, such as the ASK beside a VLEK, leaves this one missing.
        let has_signer = offered.iter().any(|other| {
            let is_intermediate = !is_leaf(other) && !same_name(other.subject(), other.issuer());
            is_intermediate
                && (same_name(other.subject(), leaf.issuer())
                    || Chain::build(other, &[], roots.of(Vendor::Amd), at).is_err())
        });
        let pool = if has_signer { offered } else { &x509::parse_all(&AMD_SIGNERS)? };
        let chain = Chain::build(leaf, pool, roots.of(Vendor::Amd), at).map_err(|refusal| {
            let is_known = pool.iter().any(|signer| same_name(signer.subject(), leaf.issuer()));
            let missing =
                format!("the certificate of `{}` is not at hand", common_name(leaf.issuer()));
            if has_signer || is_known { refusal } else { Refusal::new(Code::Unavailable, missing) }
        })?;
        let [_, _, root] = chain.certificates.as_slice() else {
            return Err(Refusal::new(
                Code::InvalidCertificate,
                "AMD's chains have three certificates",
            ));
        };
        if common_name(root.subject()) != format!("ARK-{}", endorsement.product) {
            return Err(Refusal::new(
                Code::InvalidCertificate,
                format!("the root is not {}'s", endorsement.product),
            ));
        }
        chain.refuse_unused(offered)?;
        Ok(chain)
    }
}

fn is_leaf(certificate: &X509Certificate) -> bool {
    matches!(common_name(certificate.subject()), "SEV-VCEK" | "SEV-VLEK")
}

impl<'a> Endorsement<'a> {
    fn read(certificate: &'a X509Certificate<'a>) -> Result<Self, Refusal> {
        let issuer = common_name(certificate.issuer());
        let (signer, product) =
            match (issuer.strip_prefix("SEV-VLEK-"), issuer.strip_prefix("SEV-")) {
                (Some(product), _) => (Signer::Vlek, product),
                (_, Some(product)) => (Signer::Vcek, product),
                _ => {
                    return Err(Refusal::new(
                        Code::InvalidCertificate,
                        format!("`{issuer}` does not certify AMD's chips"),
                    ));
                }
            };
        let product = Product::from_name(product)
            .ok_or_else(|| unsupported(format!("`{issuer}` is not for Milan, Genoa or Turin")))?;
        let lacks = |arc: &str| {
            Refusal::new(
                Code::InvalidCertificate,
                format!("it lacks a usable extension {AMD_ARC}.{arc}"),
            )
        };
        let extension = |arc: &str| {
            let id: Oid = format!("{AMD_ARC}.{arc}").parse().map_err(|_| lacks(arc))?;
            let found = certificate.extensions().iter().find(|each| each.oid == id);
            found.map(|extension| extension.value).ok_or_else(|| lacks(arc))
        };
        let level = |arc: &str| {
            u8::from_der(extension(arc)?).map(|(_, level)| level).map_err(|_| lacks(arc))
        };
        let tcb = Tcb {
            fmc: if product == Product::Turin { level("3.9")? } else { 0 },
            bootloader: level("3.1")?,
            tee: level("3.2")?,
            snp: level("3.3")?,
            microcode: level("3.8")?,
        };
        let (chip_id, cloud_provider) = match signer {
            // The hardware id is raw bytes, with no DER around it.
            Signer::Vcek => (Some(extension("4")?.to_vec()), None),
            Signer::Vlek => (
                None,
                Some(Ia5String::from_der(extension("5")?).map_err(|_| lacks("5"))?.1.string()),
            ),
        };
        Ok(Self { certificate, signer, product, tcb, chip_id, cloud_provider })
    }
}
