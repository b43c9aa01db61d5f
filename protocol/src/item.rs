//! What agents keep at the broker: memories and artifacts.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::authority::Authority;
use crate::project::Project;
use crate::reply::Fields;
use crate::resource::{ResourceId, ResourcePattern};
use crate::settings::Bounded;
use crate::{
    AgentName, CapabilityName, DataClass, EntryId, Name, PurposeName, RunId, Scope, Target,
    Timestamp,
};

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
    /// All that an outside agent may have read. The broker sees its calls one by one, and not its conversation.
    #[serde(default)]
    pub patterns: Vec<ResourcePattern>,
    /// The capabilities whose replies it was given, each with the only fields that it got, if it got only some.
    #[serde(default)]
    pub replies: BTreeMap<CapabilityName, Option<Fields>>,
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
        self.note_patterns(&other.patterns);
        other.replies.iter().for_each(|(name, fields)| self.note_reply(name, fields.as_ref()));
        self.purposes.extend(other.purposes.iter().cloned());
    }

    /// For a call through a gateway, whose agent may hold anything that `authority` lets it read.
    pub fn assume_all_of(&mut self, authority: &Authority) {
        self.note_patterns(&authority.resources);
        authority
            .capabilities
            .iter()
            .for_each(|name| self.note_reply(name, authority.fields.get(name)));
    }

    /// `authority`, and also what this lineage says that its holder has been given already.
    pub fn widen(&self, authority: &Authority) -> Authority {
        let mut wider = authority.clone();
        wider.resources.extend(self.patterns.iter().cloned());
        wider.fields.retain(|name, allowed| match self.replies.get(name) {
            Some(Some(seen)) => {
                allowed.0.extend(seen.0.iter().cloned());
                true
            }
            Some(None) => false,
            None => true,
        });
        wider
    }

    fn note_patterns(&mut self, patterns: &[ResourcePattern]) {
        for pattern in patterns {
            if !self.patterns.contains(pattern) {
                self.patterns.push(pattern.clone());
            }
        }
    }

    pub fn note_reply(&mut self, capability: &CapabilityName, fields: Option<&Fields>) {
        let known = self.replies.entry(capability.clone()).or_insert_with(|| fields.cloned());
        *known = known.take().zip(fields).map(|(known, more)| Fields(&known.0 | &more.0));
    }

    /// Those whose revocation closes an item. A standing delegation is ended by revoking it, which says nothing against its finished work.
    pub fn closing_targets(&self) -> Vec<Target> {
        let is_standing = |it: &Target| it.scope == Scope::Grant && !it.id.starts_with("entry_");
        self.targets.iter().filter(|it| !is_standing(it)).cloned().collect()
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

    /// Otherwise memory would carry a resource's data, or a hidden field, to a run that was not given it.
    pub fn is_within(&self, authority: &Authority) -> bool {
        let shows_no_more =
            |(name, allowed): (&CapabilityName, &Fields)| match self.replies.get(name) {
                Some(Some(seen)) => seen.0.iter().all(|field| allowed.covers(field)),
                Some(None) => false,
                // An item of format 1 names its capabilities only as targets.
                None => !self.targets.contains(&Target::new(Scope::Capability, name)),
            };
        self.resources
            .iter()
            .all(|id| authority.resources.iter().any(|pattern| pattern.matches(id)))
            && self.patterns.iter().all(|pattern| authority.covers(pattern))
            && authority.fields.iter().all(shows_no_more)
    }
}
