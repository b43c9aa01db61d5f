//! Intel's two signed documents: a platform model's TCB info, and the quoting enclave's identity.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;
use surety_base::settings::normalise;
use surety_base::{Code, Refusal, Timestamp};

use super::{Pck, is_signed};
use crate::check::{malformed, unsupported, within_limit};
use crate::key::PublicKey;
use crate::roots::Root;
use crate::x509::{self, Chain, common_name, der_items};

const SIGNER: &str = "Intel SGX TCB Signing";
/// Intel dates a document as it serves it, by a clock that may be ahead of ours.
const CLOCK_SKEW: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    TcbInfo,
    QeIdentity,
}

/// A document that Intel has signed, which is current and is for this platform.
pub(crate) struct Document {
    /// It rises each time that Intel raises the levels which count as up to date.
    pub(crate) evaluation: u32,
    body: Value,
}

/// What decides whether a document can be used for a quote.
pub(crate) struct Scope<'a> {
    pub(crate) pck: &'a Pck,
    /// The root of the quote's own chain.
    pub(crate) root: &'a Root,
    pub(crate) revocation_lists: &'a [u8],
    pub(crate) at: Timestamp,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    id: String,
    issue_date: Timestamp,
    next_update: Timestamp,
    tcb_evaluation_data_number: u32,
    #[serde(default, with = "hex")]
    fmspc: Vec<u8>,
    #[serde(default, with = "hex")]
    pce_id: Vec<u8>,
}

impl Kind {
    fn name(self) -> &'static str {
        match self {
            Self::TcbInfo => "the TCB info",
            Self::QeIdentity => "the quoting enclave's identity",
        }
    }

    /// The member that the signature covers, and its `id` for TDX.
    fn member_and_id(self) -> (&'static str, &'static str) {
        match self {
            Self::TcbInfo => ("tcbInfo", "TDX"),
            Self::QeIdentity => ("enclaveIdentity", "TD_QE"),
        }
    }
}

impl Document {
    pub(super) fn read<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        T::deserialize(&self.body)
            .map_err(|error| unsupported(format!("Intel's collateral has another form: {error}")))
    }
}

impl Scope<'_> {
    /// The code is `Unavailable` for one that is missing, out of date or for something else.
    pub(crate) fn open(
        &self,
        kind: Kind,
        file: Option<&[u8]>,
        certificates: &[u8],
    ) -> Result<Document, Refusal> {
        let (name, (member, id)) = (kind.name(), kind.member_and_id());
        let lacking = |why: String| Refusal::new(Code::Unavailable, format!("{name} {why}"));
        let file = file.ok_or_else(|| lacking("is not at hand".to_owned()))?;
        within_limit(name, file, 256)?;
        let wrong = || malformed(format!("{name} is not JSON with `{member}` and `signature`"));
        let text = normalise(str::from_utf8(file).map_err(|_| wrong())?);
        let members: BTreeMap<String, &RawValue> =
            serde_json::from_str(&text).map_err(|_| wrong())?;
        let (signed, signature) =
            members.get(member).zip(members.get("signature")).ok_or_else(wrong)?;
        let signature = hex::decode(signature.get().trim_matches('"')).map_err(|_| wrong())?;
        let body: Value = serde_json::from_str(signed.get()).map_err(|_| wrong())?;

        // Intel signs it without spaces, which an editor or `jq` may have added since.
        let spellings = [signed.get(), &body.to_string()];
        self.check_signer(name, certificates, |key| {
            spellings.iter().any(|text| is_signed(key, text.as_bytes(), &signature))
        })?;
        let mut document = Document { evaluation: 0, body };
        let header: Header = document.read()?;
        let (pck, Header { issue_date, next_update, .. }) = (self.pck, &header);
        if header.id != id {
            Err(lacking(format!("is for `{}`, and a TD quote needs `{id}`", header.id)))
        } else if kind == Kind::TcbInfo
            && (header.fmspc != pck.fmspc || header.pce_id != pck.pce_id)
        {
            let [theirs, own] = [header.fmspc.as_slice(), &pck.fmspc].map(hex::encode);
            Err(lacking(format!(
                "is for another platform: its FMSPC is {theirs}, and the quote's {own}"
            )))
        } else if *next_update < self.at || self.at + CLOCK_SKEW < *issue_date {
            Err(lacking(format!("holds only from {issue_date} until {next_update}")))
        } else {
            document.evaluation = header.tcb_evaluation_data_number;
            Ok(document)
        }
    }

    fn check_signer(
        &self,
        name: &str,
        certificates: &[u8],
        has_signed: impl Fn(&PublicKey) -> bool,
    ) -> Result<(), Refusal> {
        let items = der_items(certificates)?;
        let mut candidates = x509::parse_all(&items)?;
        candidates.retain(|it| common_name(it.subject()) == SIGNER);
        let lacking =
            |why| Refusal::new(Code::Unavailable, format!("the certificate `{SIGNER}` {why}"));
        let mut refusal = match candidates.is_empty() {
            true => lacking("is not at hand"),
            false => Refusal::new(Code::BadSignature, format!("`{SIGNER}` did not sign {name}")),
        };
        // Intel has renewed it for the same key, so there may be several.
        for signer in &candidates {
            if PublicKey::from_spki(signer.public_key()).is_ok_and(|key| has_signed(&key)) {
                let chain = Chain::build(signer, &[], [self.root].into_iter(), self.at)?;
                chain.uncovered(self.revocation_lists, 0, self.at)?;
                if chain.is_current(self.at) {
                    return Ok(());
                }
                refusal = lacking("is out of date");
            }
        }
        Err(refusal)
    }
}
