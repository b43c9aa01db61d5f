use surety_protocol::{Code, Refusal};
use x509_parser::asn1_rs::FromDer;
use x509_parser::certificate::X509Certificate;

use super::{Product, Tcb};
use crate::roots::Root;

const AMD_ARC: &str = "1.3.6.1.4.1.3704.1";

/// What a verified certificate says of a chip's key: which chip, at which patch level.
pub(crate) struct Vcek {
    pub(crate) key: Vec<u8>,
    pub(crate) chip_id: Vec<u8>,
    pub(crate) tcb: Tcb,
    pub(crate) product: Product,
    pub(crate) root: Root,
}

impl Vcek {
    pub(super) fn read(
        certificate: &X509Certificate,
        product: Product,
        root: Root,
    ) -> Result<Self, Refusal> {
        let lacks = |arc: &str| {
            let message =
                format!("the chip's certificate lacks a usable extension {AMD_ARC}.{arc}");
            Refusal::new(Code::InvalidCertificate, message)
        };
        let extension = |arc: &str| {
            let id = format!("{AMD_ARC}.{arc}");
            let found = certificate.extensions().iter().find(|each| each.oid.to_id_string() == id);
            found.map(|extension| extension.value).ok_or_else(|| lacks(arc))
        };
        let level = |arc: &str| {
            u8::from_der(extension(arc)?).map(|(_, level)| level).map_err(|_| lacks(arc))
        };
        Ok(Self {
            key: certificate.public_key().subject_public_key.data.to_vec(),
            // The hardware id is raw bytes, with no DER around it.
            chip_id: extension("4")?.to_vec(),
            tcb: Tcb {
                fmc: if product == Product::Turin { level("3.9")? } else { 0 },
                bootloader: level("3.1")?,
                tee: level("3.2")?,
                snp: level("3.3")?,
                microcode: level("3.8")?,
            },
            product,
            root,
        })
    }
}
