//! The layout of a TD quote, versions 4 and 5, as in Intel's TDX DCAP Quoting Library API.

use surety_base::Refusal;

use crate::check::{malformed, unsupported, within_limit};
use crate::foreign;
use crate::reader::Reader;
use crate::x509::der_items;

const ECDSA_P256: u16 = 2;
const TEE_TDX: u32 = 0x81;
const INTEL_ENCLAVE: u128 = 0x939a7233_f79c_4ca9_940a_0db3957f0607;
const PCK_CHAIN: u16 = 5;
const ENCLAVE_REPORT: u16 = 6;
/// The type and length of the body for TDX 1.0, for 1.5, and for 1.5 with its extension.
const BODIES: [(u16, usize); 3] = [(2, 584), (3, 648), (4, 885)];

pub(crate) type Register = [u8; 48];

/// A quote of which nothing is checked but its layout.
pub(crate) struct RawQuote<'a> {
    pub(super) version: u16,
    /// The header and the body.
    pub(super) signed: &'a [u8],
    pub(crate) body: Body,
    pub(super) signature: &'a [u8],
    /// The attestation key's two coordinates.
    pub(super) key: &'a [u8],
    pub(super) enclave: EnclaveReport<'a>,
    pub(super) enclave_signature: &'a [u8],
    /// Hashed with the key into the enclave's report.
    pub(super) authentication_data: &'a [u8],
    /// The PCK certificate first.
    pub(crate) certificates: Vec<Vec<u8>>,
}

/// What the TDX module states of itself and of the trust domain (TD).
#[derive(Clone, Debug)]
pub(crate) struct Body {
    /// The patch levels when the TD was launched.
    pub(crate) tee_tcb_svn: [u8; 16],
    pub(crate) mrseam: Register,
    pub(super) module_signer: Register,
    pub(super) module_attributes: [u8; 8],
    pub(crate) attributes: u64,
    pub(crate) xfam: u64,
    pub(crate) mrtd: Register,
    pub(crate) mrconfigid: Register,
    pub(crate) mrowner: Register,
    pub(crate) mrownerconfig: Register,
    pub(crate) rtmrs: [Register; 4],
    pub(crate) report_data: [u8; 64],
    /// The patch levels now. TDX 1.0 has neither this nor the next.
    pub(crate) tee_tcb_svn2: Option<[u8; 16]>,
    pub(crate) mrservicetd: Option<Register>,
}

/// The SGX report of the quoting enclave, which holds the attestation key.
pub(super) struct EnclaveReport<'a> {
    pub(super) signed: &'a [u8],
    pub(super) miscselect: [u8; 4],
    pub(super) attributes: [u8; 16],
    pub(super) signer: [u8; 32],
    pub(super) product: u16,
    pub(super) svn: u16,
    pub(super) report_data: [u8; 64],
}

impl<'a> RawQuote<'a> {
    /// What follows its stated length is ignored, since kernels and tools pad a quote.
    pub(crate) fn parse(file: &'a [u8]) -> Result<Self, Refusal> {
        within_limit("the TD quote", file, 64)?;
        let mut reader = Reader::new("the TD quote", file);
        let (version, key_type, tee) = (reader.u16()?, reader.u16()?, reader.u32()?);
        if tee != TEE_TDX {
            foreign::refuse(file)?;
            return Err(malformed("its header is not that of an Intel TDX quote"));
        }
        reader.take(4)?;
        let is_intels = u128::from_be_bytes(reader.array()?) == INTEL_ENCLAVE;
        reader.take(20)?;
        if !matches!(version, 4 | 5) || key_type != ECDSA_P256 || !is_intels {
            return Err(unsupported(format!(
                "a TD quote of version {version} and key type {key_type}; \
                 this build reads versions 4 and 5, signed with P-256 by Intel's quoting enclave"
            )));
        }
        let [first @ (_, usual_length), ..] = BODIES;
        let stated @ (kind, length) =
            if version == 4 { first } else { (reader.u16()?, reader.u32()? as usize) };
        if !BODIES.contains(&stated) {
            return Err(unsupported(format!(
                "a TD quote's body of type {kind} and {length} bytes"
            )));
        }
        let body = Body::read(reader.take(length)?, length > usual_length)?;
        let signed = file.strip_suffix(reader.rest).unwrap_or_default();

        let mut outer = Reader::new("the TD quote's signature data", reader.sized()?);
        let (signature, key) = (outer.take(64)?, outer.take(64)?);
        let mut inner = certification_data(outer, ENCLAVE_REPORT)?;
        let (enclave, enclave_signature) =
            (EnclaveReport::read(inner.take(384)?)?, inner.take(64)?);
        let length = inner.u16()?;
        let authentication_data = inner.take(length.into())?;
        let pem = certification_data(inner, PCK_CHAIN)?.rest;
        let certificates = der_items(pem.strip_suffix(&[0]).unwrap_or(pem))?;
        Ok(Self {
            version,
            signed,
            body,
            signature,
            key,
            enclave,
            enclave_signature,
            authentication_data,
            certificates,
        })
    }
}

/// It is the last field of whatever holds it.
fn certification_data(mut reader: Reader<'_>, wanted: u16) -> Result<Reader<'_>, Refusal> {
    match reader.u16()? {
        kind if kind == wanted => {}
        kind @ 1..PCK_CHAIN if wanted == PCK_CHAIN => {
            return Err(unsupported(format!(
                "the quote has certification data of type {kind}, and no PCK certificate: \
                 give the host's quote generation service a caching service (PCCS) to get it from"
            )));
        }
        kind => return Err(malformed(format!("it has certification data of type {kind}"))),
    }
    let data = reader.sized()?;
    match reader.rest.len() {
        0 => Ok(Reader::new("the TD quote's certification data", data)),
        extra => Err(malformed(format!("{extra} bytes follow its certification data"))),
    }
}

impl Body {
    fn read(bytes: &[u8], is_extended: bool) -> Result<Self, Refusal> {
        let mut it = Reader::new("the TD quote's body", bytes);
        Ok(Self {
            tee_tcb_svn: it.array()?,
            mrseam: it.array()?,
            module_signer: it.array()?,
            module_attributes: it.array()?,
            attributes: u64::from_le_bytes(it.array()?),
            xfam: u64::from_le_bytes(it.array()?),
            mrtd: it.array()?,
            mrconfigid: it.array()?,
            mrowner: it.array()?,
            mrownerconfig: it.array()?,
            rtmrs: [it.array()?, it.array()?, it.array()?, it.array()?],
            report_data: it.array()?,
            tee_tcb_svn2: is_extended.then(|| it.array()).transpose()?,
            mrservicetd: is_extended.then(|| it.array()).transpose()?,
        })
    }
}

impl<'a> EnclaveReport<'a> {
    fn read(signed: &'a [u8]) -> Result<Self, Refusal> {
        let at = |offset: usize| {
            Reader::new("the quoting enclave's report", signed.get(offset..).unwrap_or_default())
        };
        Ok(Self {
            signed,
            miscselect: at(16).array()?,
            attributes: at(48).array()?,
            signer: at(128).array()?,
            product: at(256).u16()?,
            svn: at(258).u16()?,
            report_data: at(320).array()?,
        })
    }
}
