//! Files that are not the evidence that was asked for, recognised only to name the cause.

use surety_base::Refusal;

use crate::check::{malformed, unsupported};

/// Shorter than any evidence, and too long to be text by chance.
const SHORTEST_TEXT: usize = 64;

pub(crate) fn refuse(bytes: &[u8]) -> Result<(), Refusal> {
    refuse_text(bytes)?;
    Err(unsupported(match bytes {
        // A quote's version, key type and TEE type. An SEV-SNP report has zeros for the key type.
        [4 | 5, 0, 2 | 3, 0, 0x81, 0, 0, 0, ..] => {
            "this is an Intel TDX quote: check it with `verify tdx --quote`"
        }
        [0x81, 0, _, 0, ..] if bytes.len() == 1024 => {
            "this is an Intel TDX report, which only its own machine can check: get a quote for it"
        }
        [3..=5, 0, 2 | 3, 0, 0, 0, 0, 0, ..] | [2, 0, 0 | 1, 0, ..] if is_sgx(bytes) => {
            "this is Intel SGX evidence, which Surety does not verify"
        }
        _ if is_nitro_document(bytes) => {
            "this is a document of NitroTPM or Nitro Enclaves: check it with `verify nitro --document`"
        }
        _ => return Ok(()),
    }))
}

/// Tools and web services often print evidence as text.
pub(crate) fn refuse_text(bytes: &[u8]) -> Result<(), Refusal> {
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii();
    let text = text.strip_prefix(b"0x").unwrap_or(text);
    let has_only = |is_digit: fn(&u8) -> bool| {
        text.len() >= SHORTEST_TEXT
            && text.iter().all(|it| is_digit(it) || it.is_ascii_whitespace())
    };
    Err(malformed(if has_only(u8::is_ascii_hexdigit) {
        "this is hex text, and the bytes themselves are needed: decode it with `xxd -r -p`"
    } else if has_only(|it| it.is_ascii_alphanumeric() || b"+/=".contains(it)) {
        "this is base64 text, and the bytes themselves are needed: decode it with `base64 -di`"
    } else if has_only(|it| it.is_ascii_alphanumeric() || b"-_=".contains(it)) {
        "this is base64url text, and the bytes themselves are needed: decode it with `basenc --base64url -di`"
    } else {
        return Ok(());
    }))
}

/// A COSE_Sign1 whose payload starts with this key.
pub(crate) fn is_nitro_document(bytes: &[u8]) -> bool {
    matches!(bytes, [0x84, ..] | [0xD2, 0x84, ..])
        && bytes.windows(9).take(64).any(|window| window == b"module_id")
}

/// A DCAP quote has a key type. An EPID quote starts like a version 2 report, but has another length.
fn is_sgx(bytes: &[u8]) -> bool {
    const EPID_HEADER: usize = 436;
    let signature =
        bytes.get(EPID_HEADER - 4..EPID_HEADER).and_then(|length| length.try_into().ok());
    let stated =
        signature.map(|length| u32::from_le_bytes(length) as usize).filter(|length| *length > 0);
    bytes.first() != Some(&2)
        || (bytes.len() != crate::snp::REPORT_LENGTH
            && stated == bytes.len().checked_sub(EPID_HEADER)
            && stated.is_some())
}
