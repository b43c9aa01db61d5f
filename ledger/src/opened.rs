use std::collections::BTreeMap;

use surety_base::{Code, Digest, PersonId, Refusal};
use surety_policy::{Action, DecisionInput};
use surety_protocol::api::audit::{ChosenId, LedgerRow};

use crate::{Entry, Private, tree};

/// The subjects of those who have not been erased.
pub type Names = BTreeMap<PersonId, String>;

/// A row, parsed.
pub struct Opened {
    pub position: u64,
    pub entry: Entry,
    pub private: Option<Private>,
    /// What a user's receipt says that the call was, in place of a decision that it withholds.
    pub stated: Option<Action>,
}

impl Opened {
    /// Checks that the row's parts belong together, and nothing more.
    pub fn of(row: &LedgerRow) -> Result<Self, Refusal> {
        Self::with_private(row, row.private.as_ref().map(|raw| raw.get()))
    }

    pub(crate) fn with_private(row: &LedgerRow, private: Option<&str>) -> Result<Self, Refusal> {
        let wrong = |what: &str| altered(format!("the entry at position {} {what}", row.position));
        if tree::leaf_hash(row.entry.get().as_bytes()).0 != *row.hash {
            return Err(wrong("has been changed"));
        }
        let unreadable = |_| wrong("cannot be read: it may need a newer release of Surety");
        let mut entry: Entry = serde_json::from_str(row.entry.get()).map_err(unreadable)?;
        if let Some(ChosenId { run, salt }) = &row.chosen
            && entry.run.replace(run.clone()) != Some(run.alias(*salt))
        {
            return Err(wrong("has a changed run id"));
        }
        if private.is_some_and(|text| Some(Digest::of(text)) != entry.private) {
            return Err(wrong("has a changed private part"));
        }
        Ok(Self {
            position: row.position,
            stated: None,
            entry,
            private: private.map(Private::decode).transpose().map_err(unreadable)?,
        })
    }

    /// Why its call was refused, unless that has been erased or withheld.
    pub fn refusal(&self) -> Option<&Refusal> {
        match &self.private {
            Some(Private::Decision { reason, .. }) => reason.as_ref(),
            Some(Private::Unreadable { reason, .. }) => Some(reason),
            _ => None,
        }
    }

    pub fn decision(&self) -> Option<&DecisionInput> {
        match &self.private {
            Some(Private::Decision { input, .. }) => Some(input),
            _ => None,
        }
    }
}

pub(crate) fn altered(message: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::Altered, message)
}
