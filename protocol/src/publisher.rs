//! Publishers, who sign definitions.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::digest::join_fields;
use crate::key::{KeyError, PublicKey, SigningKey};
use crate::settings::Format;
use crate::{AgentName, Bytes, Digest};

/// Beside `agent.toml`, and no part of the digest.
pub const SIGNATURE_FILE: &str = "agent.sig";

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Publisher {
    pub key: PublicKey,
    /// Without it, any.
    pub agents: Option<BTreeSet<AgentName>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Signature {
    format: Format,
    pub digest: Digest,
    pub key: PublicKey,
    signature: Bytes,
}

impl Signature {
    pub fn new(key: &SigningKey, digest: Digest) -> Result<Self, KeyError> {
        Ok(Self {
            format: Format,
            digest,
            key: key.public(),
            signature: key.sign(&statement(digest))?,
        })
    }
}

impl Publisher {
    pub fn has_signed(&self, agent: &AgentName, digest: Digest, signature: &Signature) -> bool {
        self.agents.as_ref().is_none_or(|agents| agents.contains(agent))
            && (&signature.key, signature.digest) == (&self.key, digest)
            && self.key.verifies(&statement(digest), &signature.signature)
    }
}

fn statement(digest: Digest) -> Vec<u8> {
    join_fields(&[b"surety definition signature v1", digest.as_bytes()])
}
