//! The certificate of a platform's provisioning certification key (PCK), and its chain.

use surety_base::{Code, Refusal, Timestamp};
use x509_parser::asn1_rs::{Any, FromDer, Oid};
use x509_parser::certificate::X509Certificate;

use crate::Roots;
use crate::roots::Vendor;
use crate::x509::{Chain, common_name};

const SGX_EXTENSION: &str = "1.2.840.113741.1.13.1";

/// What the certificate says of the platform.
#[derive(Clone, Debug)]
pub(crate) struct Pck {
    /// Intel's two authorities have a revocation list each: `platform` or `processor`.
    pub(crate) authority: &'static str,
    /// Names this one platform.
    pub(crate) ppid: [u8; 16],
    /// Names its model, and so its TCB info.
    pub(crate) fmspc: [u8; 6],
    pub(super) pce_id: [u8; 2],
    pub(crate) cpu_svn: [u8; 16],
    pub(crate) pce_svn: u16,
}

impl Pck {
    pub(crate) fn read(certificate: &X509Certificate) -> Result<Self, Refusal> {
        let authority = match common_name(certificate.issuer()) {
            "Intel SGX PCK Platform CA" => "platform",
            "Intel SGX PCK Processor CA" => "processor",
            other => return Err(invalid(format!("`{other}` does not certify Intel's platforms"))),
        };
        let mut extensions = certificate.extensions().iter();
        let extension = extensions.find(|it| it.oid.to_id_string() == SGX_EXTENSION);
        let read = |members| {
            let tcb = member(members, "2")?;
            let mut cpu_svn = [0; 16];
            for (number, level) in (1..).zip(&mut cpu_svn) {
                *level = member(tcb.data, &format!("2.{number}"))?.as_u8().ok()?;
            }
            Some(Self {
                authority,
                ppid: member(members, "1")?.data.try_into().ok()?,
                fmspc: member(members, "4")?.data.try_into().ok()?,
                pce_id: member(members, "3")?.data.try_into().ok()?,
                cpu_svn,
                pce_svn: member(tcb.data, "2.17")?.as_u16().ok()?,
            })
        };
        extension
            .and_then(|it| read(Any::from_der(it.value).ok()?.1.data))
            .ok_or_else(|| invalid(format!("it lacks a usable extension {SGX_EXTENSION}")))
    }
}

/// `offered` are the quote's own certificates.
pub(crate) fn chain<'a>(
    offered: &[X509Certificate<'a>],
    roots: &'a Roots,
    at: Timestamp,
) -> Result<Chain<'a>, Refusal> {
    let leaf = offered.first().ok_or_else(|| invalid("the quote has no certificate"))?;
    let chain = Chain::build(leaf, offered, roots.of(Vendor::Intel), at)?;
    if chain.certificates.len() != 3 {
        return Err(invalid("Intel's chains have three certificates"));
    }
    chain.refuse_unused(offered)?;
    Ok(chain)
}

/// The value beside the identifier that ends in `arc`, among sequences that each hold such a pair.
fn member<'a>(mut members: &'a [u8], arc: &str) -> Option<Any<'a>> {
    let wanted: Oid = format!("{SGX_EXTENSION}.{arc}").parse().ok()?;
    loop {
        let (rest, pair) = Any::from_der(members).ok()?;
        let (value, id) = Oid::from_der(pair.data).ok()?;
        if id == wanted {
            return Some(Any::from_der(value).ok()?.1);
        }
        members = rest;
    }
}

fn invalid(why: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::InvalidCertificate, why)
}
