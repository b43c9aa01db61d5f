//! The binding: what one piece of evidence vouches for, and its one encoding.

use aws_lc_rs::digest::{SHA512, digest};
use serde::{Deserialize, Serialize};

use crate::key::PublicKey;
use crate::{Bytes, Digest, join_fields};

const BINDING_LABEL: &[u8] = b"surety identity binding v1";

/// A key, and the agent digest it will speak for. With no digest it speaks for the runtime.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Subject {
    pub digest: Option<Digest>,
    pub key: PublicKey,
}

/// Everything that one piece of evidence vouches for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Binding {
    pub nonce: Bytes,
    pub exporter: Bytes,
    pub configuration: Digest,
    pub subjects: Vec<Subject>,
    /// Whether the runtime starts process agents.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub processes: bool,
}

impl Binding {
    /// The one encoding that is hashed into the report and that each key signs.
    pub fn encode(&self) -> Vec<u8> {
        let mut fields =
            vec![BINDING_LABEL, &self.nonce, &self.exporter, self.configuration.as_bytes()];
        for subject in &self.subjects {
            fields.push(subject.digest.as_ref().map_or(&[], |digest| digest.as_bytes()));
            fields.push(subject.key.as_bytes());
        }
        // Subjects come in pairs of fields, so a single one cannot be taken for a subject.
        fields.extend(self.processes.then_some(b"processes".as_slice()));
        join_fields(&fields)
    }
}

/// What goes into an SEV-SNP report's `REPORT_DATA` for an encoded binding.
pub fn report_data(binding: &[u8]) -> [u8; 64] {
    let mut data = [0; 64];
    data.copy_from_slice(digest(&SHA512, binding).as_ref());
    data
}
