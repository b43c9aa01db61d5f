//! What agents keep at the broker: memories and artifacts.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::authority::Authority;
use crate::project::Project;
use crate::resource::ResourceId;
use crate::settings::Bounded;
use crate::{AgentName, DataClass, EntryId, Name, PurposeName, RunId, Scope, Target, Timestamp};

/// Of targets and resources together. A run with more can keep nothing.
pub const MAX_LINEAGE: usize = 5000;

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

/// A capability's `memory` or `artifact`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Keeping {
    pub act: ItemAct,
    /// Capabilities with the same one share their items.
    pub space: Option<Name>,
    #[serde(default = "Bounded::of::<2_592_000>")]
    pub keep_seconds: Bounded<1, 315_360_000>,
}

/// Where all that a run has been told came from.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Lineage {
    /// Revoking any of these closes what the run keeps.
    pub targets: BTreeSet<Target>,
    pub resources: BTreeSet<ResourceId>,
    /// Those for which the items behind it were kept. Their user needs a role of each.
    pub purposes: BTreeSet<PurposeName>,
    /// The earliest of any item that it has read, so that copying an item does not renew it.
    pub expires: Option<Timestamp>,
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
}

/// One page of a user's items, newest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ItemPage {
    pub items: Vec<Item>,
    /// Pass this as `before` for the next page.
    pub next: Option<EntryId>,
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

    pub(crate) fn arguments(self, act: ItemAct) -> Value {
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

impl Lineage {
    pub fn absorb(&mut self, other: &Self) {
        self.note(&other.targets, &other.resources);
        self.purposes.extend(other.purposes.iter().cloned());
        self.expires = self.expires.into_iter().chain(other.expires).min();
    }

    pub fn note<'a>(
        &mut self,
        targets: impl IntoIterator<Item = &'a Target>,
        resources: impl IntoIterator<Item = &'a ResourceId>,
    ) {
        if !self.has_overflowed() {
            self.targets.extend(targets.into_iter().cloned());
            self.resources.extend(resources.into_iter().cloned());
        }
    }

    pub fn has_overflowed(&self) -> bool {
        self.targets.len() + self.resources.len() > MAX_LINEAGE
    }

    pub fn runs(&self) -> impl Iterator<Item = &str> {
        self.targets.iter().filter(|it| it.scope == Scope::Run).map(|it| it.id.as_str())
    }

    /// One of its purposes that these roles no longer open.
    pub fn lost_purpose(&self, project: &Project, roles: &BTreeSet<Name>) -> Option<&PurposeName> {
        let is_lost = |name: &&PurposeName| {
            project.purposes.get(*name).is_none_or(|it| it.roles.is_disjoint(roles))
        };
        self.purposes.iter().find(is_lost)
    }

    /// Otherwise memory would carry a resource's data to a run that was not given it.
    pub fn is_within(&self, authority: &Authority) -> bool {
        self.resources
            .iter()
            .all(|id| authority.resources.iter().any(|pattern| pattern.matches(id)))
    }
}
