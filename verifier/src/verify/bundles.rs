//! Certificates, revocation lists and collateral, in the files and folders that users keep them in.

use std::path::{Path, PathBuf};

use surety_attestation::snp::certificates_in_table;
use surety_attestation::{Code, Evidence, TdxEvidence, der_items, possible_issuers, trusted_items};
use surety_cli::failure::{Failure, Result};
use surety_cli::files::wrong;

use super::inputs::read;

const COLLATERAL_SIGNERS: [&str; 2] = ["tcb-info-issuer-chain.pem", "qe-identity-issuer-chain.pem"];
const COLLATERAL_LISTS: [&str; 2] = ["root-crl.der", "pck-crl.der"];

/// A file itself, or the certificates' files in a folder.
pub(super) fn files_at(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let is_certificate = |file: &PathBuf| {
        let name = file.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        file.is_file()
            && !name.contains("crl")
            && !name.starts_with('.')
            && [".pem", ".der", ".crt", ".cer"].iter().any(|ending| name.ends_with(ending))
    };
    let entries = path.read_dir().map_err(wrong(path))?.flatten();
    let mut files: Vec<_> = entries.map(|entry| entry.path()).filter(is_certificate).collect();
    files.sort();
    Ok(files)
}

/// The DER of each certificate or list in these files.
pub(super) fn read_items(paths: &[PathBuf]) -> Result<Vec<Vec<u8>>> {
    let mut all = Vec::new();
    for file in paths.iter().map(|path| files_at(path)).collect::<Result<Vec<_>>>()?.concat() {
        let bytes = read(&file)?;
        let in_table = || der_items(&certificates_in_table(&bytes).ok()?).ok();
        let items = trusted_items(&bytes).or_else(|why| in_table().ok_or(why));
        let items = items.map_err(|why| Failure::from(why).within(file.display()))?;
        if items.is_empty() {
            let why = "it holds no certificate or list";
            return Err(Failure::new(Code::MalformedEvidence, why).within(file.display()));
        }
        all.extend(items);
    }
    Ok(all)
}

/// `own` and the certificates in these files, as concatenated DER. Of a vendor's whole collection, only the chain is kept.
pub(super) fn read_chain(own: &[u8], paths: &[PathBuf]) -> Result<Vec<u8>> {
    Ok(possible_issuers(&[], [der_items(own)?, read_items(paths)?].concat()).concat())
}

/// Whatever the folder lacks is looked for in the cache, and then at Intel.
pub(super) fn add_collateral(
    folder: &Path,
    tdx: &mut TdxEvidence,
    evidence: &mut Evidence,
) -> Result<()> {
    folder.read_dir().map_err(wrong(folder))?;
    let present = |names: &[&str]| -> Vec<_> {
        names.iter().map(|name| folder.join(name)).filter(|path| path.exists()).collect()
    };
    let document = |name| present(&[name]).first().map(|path| read(path)).transpose();
    (tdx.tcb_info, tdx.qe_identity) = (document("tcb-info.json")?, document("qe-identity.json")?);
    evidence.certificates = read_chain(&evidence.certificates, &present(&COLLATERAL_SIGNERS))?;
    evidence.revocation_lists.extend(read_items(&present(&COLLATERAL_LISTS))?.concat());
    Ok(())
}
