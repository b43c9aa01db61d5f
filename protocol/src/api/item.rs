//! What agents keep at the broker: memories and artifacts.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use surety_base::{AgentName, DataClass, EntryId, Name, PurposeName, RunId, Timestamp, words};

words! {
    /// A memory is found by its key, and an artifact by its id.
    ItemKind {
        Memory = "memory",
        Artifact = "artifact",
    }
}

words! {
    /// What a capability does with an item.
    ItemAct {
        Read = "read",
        Write = "write",
    }
}

/// An item, without its content.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Item {
    /// Also that of the ledger entry which allowed it, so `revoke grant` closes it.
    pub id: EntryId,
    pub kind: ItemKind,
    pub space: Option<Name>,
    /// A memory's key, or an artifact's name.
    pub name: String,
    pub class: DataClass,
    pub run: RunId,
    pub agent: AgentName,
    pub purpose: PurposeName,
    pub created: Timestamp,
    pub expires: Timestamp,
    /// What it rests on, each as `scope:id`.
    pub sources: Vec<String>,
    /// The resources whose data it may hold.
    pub resources: Vec<String>,
    /// Whether a source has been revoked or erased.
    pub closed: bool,
    /// Set when it is closed only until a revocation is lifted.
    #[serde(default)]
    pub blocked: bool,
    /// Set when its content has been erased.
    #[serde(default)]
    pub forgotten: bool,
}

/// One page of a user's items, newest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ItemPage {
    pub items: Vec<Item>,
    /// Pass this as `before` for the next page.
    pub next: Option<EntryId>,
}

impl Item {
    /// Why nobody can read it, in one word.
    pub fn unavailable_reason(&self) -> Option<&'static str> {
        let words =
            [(self.forgotten, "forgotten"), (self.blocked, "blocked"), (self.closed, "closed")];
        words.into_iter().find_map(|(applies, word)| applies.then_some(word))
    }
}

impl ItemKind {
    /// The argument that names an item when it is written, and when it is read.
    pub fn naming_argument(self, act: ItemAct) -> &'static str {
        match (self, act) {
            (Self::Memory, _) => "key",
            (Self::Artifact, ItemAct::Write) => "name",
            (Self::Artifact, ItemAct::Read) => "id",
        }
    }

    pub fn arguments(self, act: ItemAct) -> Value {
        let (name, text) = (
            self.naming_argument(act),
            json!({"type": "string", "minLength": 1, "maxLength": 200}),
        );
        let (required, properties) = match (self, act) {
            (_, ItemAct::Read) => (json!([name]), json!({name: text})),
            (Self::Memory, _) => {
                (json!([name, "value"]), json!({name: text, "value": {"description": "Any JSON"}}))
            }
            (Self::Artifact, _) => {
                let encoding = json!({"type": "string", "enum": ["text", "base64"], "description": "Of the content; text by default"});
                (
                    json!([name, "content"]),
                    json!({name: text, "content": {"type": "string"}, "encoding": encoding}),
                )
            }
        };
        json!({"type": "object", "required": required, "additionalProperties": false, "properties": properties})
    }
}
