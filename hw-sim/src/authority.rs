//! The simulated vendor: a root and a signing key, kept in a state folder with one chip's id.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::Path;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::{KeyPair, KeySize};
use aws_lc_rs::signature::KeyPair as _;
use serde::{Deserialize, Serialize};
use x509_cert::Certificate;
use x509_cert::der::pem::LineEnding;
use x509_cert::der::{Decode, EncodePem};

use crate::SimulatorError;
use crate::certificate::{Draft, Failure, authority_extensions, vcek_extensions};

const STATE_FILE: &str = "snp.json";
const FORMAT: u32 = 1;
const ROOT_NAME: &str = "ARK-Milan";
const SIGNER_NAME: &str = "SEV-Milan";

#[derive(Serialize, Deserialize)]
pub(crate) struct Authority {
    format: u32,
    #[serde(with = "hex")]
    pub(crate) root: Vec<u8>,
    #[serde(with = "hex")]
    pub(crate) signer: Vec<u8>,
    #[serde(with = "hex")]
    signer_key: Vec<u8>,
    #[serde(with = "hex")]
    pub(crate) chip_id: [u8; 64],
}

impl Authority {
    /// Reads the folder's authority, making one first if it has none.
    pub(crate) fn open(folder: &Path) -> Result<Self, SimulatorError> {
        let path = folder.join(STATE_FILE);
        if !path.exists() {
            let state = Self::generate().map_err(SimulatorError::key)?;
            state.save(folder, &path).map_err(SimulatorError::file(&path))?;
        }
        let bytes = fs::read(&path).map_err(SimulatorError::file(&path))?;
        let state = serde_json::from_slice(&bytes).ok();
        state.filter(|state: &Self| state.format == FORMAT).ok_or(SimulatorError::State(path))
    }

    /// Of two processes that start together, one's file wins whole.
    fn save(&self, folder: &Path, path: &Path) -> std::io::Result<()> {
        fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(&serde_json::to_vec(self)?)?;
        match file.persist_noclobber(path) {
            Err(refused) if refused.error.kind() != ErrorKind::AlreadyExists => Err(refused.error),
            _ => Ok(()),
        }
    }

    fn generate() -> Result<Self, Failure> {
        // AMD's keys have 4,096 bits, which would take seconds to make on each first start.
        let root_key = KeyPair::generate(KeySize::Rsa2048)?;
        let signer_key = KeyPair::generate(KeySize::Rsa2048)?;
        let issue = |serial, subject, key: &KeyPair, depth| {
            let key = key.public_key().as_der()?;
            let extensions = authority_extensions(depth)?;
            Draft { serial, subject, key: key.as_ref(), extensions }.sign(ROOT_NAME, &root_key)
        };
        let mut chip_id = [0; 64];
        aws_lc_rs::rand::fill(&mut chip_id)?;
        Ok(Self {
            format: FORMAT,
            root: issue(0x10000, ROOT_NAME, &root_key, None)?,
            signer: issue(0x10001, SIGNER_NAME, &signer_key, Some(0))?,
            signer_key: signer_key.as_der()?.as_ref().to_vec(),
            chip_id,
        })
    }

    /// A VCEK for the chip's `key` at patch level `tcb`.
    pub(crate) fn endorse(&self, key: &[u8], tcb: [u8; 8]) -> Result<Vec<u8>, Failure> {
        let extensions = vcek_extensions(&self.chip_id, tcb)?;
        let draft = Draft { serial: 0, subject: "SEV-VCEK", key, extensions };
        draft.sign(SIGNER_NAME, &KeyPair::from_pkcs8(&self.signer_key)?)
    }

    pub(crate) fn root_pem(&self) -> Result<String, Failure> {
        Ok(Certificate::from_der(&self.root)?.to_pem(LineEnding::LF)?)
    }
}
