//! Writing a receipt a piece at a time, so that its size costs the broker no memory.

use std::collections::BTreeMap;

use aws_lc_rs::digest::{Context, SHA256};
use serde::Serialize;
use serde_json::json;
use surety_base::key::KeyError;
use surety_base::{Bytes, Digest, RunId, TenantId};
use surety_protocol::api::audit::{LedgerRow, Witnessing};
use surety_protocol::api::bundle::Bundle;

use super::{FORMAT, Included, Redaction, statement};
use crate::tree::Hash;
use crate::{LogSigner, LongParts, Names};

/// Each method returns the file's next piece. Together they are a [`Receipt`](super::Receipt) with its seal.
pub struct ReceiptWriter {
    tenant: TenantId,
    sealed: Context,
    parts: LongParts,
    has_entries: bool,
}

/// The members of a receipt that follow its entries.
#[derive(Default, Serialize)]
pub struct Grounds {
    pub evidence: BTreeMap<Digest, Bytes>,
    pub bundles: BTreeMap<Digest, Bundle>,
    pub names: Names,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redaction: Option<Redaction>,
    #[serde(skip_serializing_if = "Witnessing::is_empty")]
    pub witnessing: Witnessing,
}

impl ReceiptWriter {
    pub fn begin(tenant: &TenantId, run: &RunId, checkpoint: &str) -> (Self, String) {
        let (sealed, parts) = (Context::new(&SHA256), LongParts::of_a_receipt());
        let mut writer = Self { tenant: tenant.clone(), sealed, parts, has_entries: false };
        let [tenant, run, checkpoint] = [json!(tenant), json!(run), json!(checkpoint)];
        let start = writer.seal(format!(
            r#"{{"tenant":{tenant},"run":{run},"checkpoint":{checkpoint},"entries":["#
        ));
        (writer, format!(r#"{{"format":{FORMAT},"receipt":{start}"#))
    }

    /// In the log's order.
    pub fn entry(&mut self, mut row: LedgerRow, proof: Vec<Hash>) -> Result<String, KeyError> {
        self.parts.shorten(&mut row);
        let included = Included { row, proof };
        let comma = if std::mem::replace(&mut self.has_entries, true) { "," } else { "" };
        Ok(self.seal(format!("{comma}{}", serde_json::to_string(&included).map_err(|_| KeyError)?)))
    }

    /// `signer` is the one that signed the checkpoint.
    pub fn finish(mut self, grounds: &Grounds, signer: &LogSigner) -> Result<String, KeyError> {
        let object = serde_json::to_string(grounds).map_err(|_| KeyError)?;
        let end = self.seal(object.replacen('{', "],", 1));
        let digest = hex::encode(self.sealed.finish()).parse().map_err(|_| KeyError)?;
        let text = statement(digest);
        let seal =
            format!("{text}\n{}", signer.signature_line(&signer.origin(&self.tenant, 0), &text));
        Ok(format!(r#"{end},"seal":{}}}"#, json!(seal)))
    }

    fn seal(&mut self, piece: String) -> String {
        self.sealed.update(piece.as_bytes());
        piece
    }
}
