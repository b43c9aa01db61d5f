//! What an installation changes in a tenant, and whose consent that needs.

use std::collections::BTreeSet;
use std::sync::Arc;

use surety_base::{Code, Digest};
use surety_ledger::Exemption;
use surety_project::Project;
use surety_project::definition::Definition;
use surety_protocol::api::admin::Difference;
use surety_protocol::api::bundle::PROJECT_FILE;
use surety_protocol::api::definition::Signature;
use surety_store::Release;

use super::widening;
use crate::admin::proposals::Widening;
use crate::failure::{Result, refuse};
use crate::settings::ChangeReview;
use crate::state::bundles::CompiledBundle;

pub(super) struct Plan<'a> {
    pub(super) current: Option<Arc<CompiledBundle>>,
    pub(super) next: Arc<CompiledBundle>,
    /// Each definition that differs from its agent's latest release, and that release.
    pub(super) releases: Vec<(&'a Definition, Option<Release>)>,
}

pub(super) enum Consent {
    Exempt(Exemption),
    Needed(Widening),
}

impl Plan<'_> {
    pub(super) fn changes_files(&self) -> bool {
        self.current.as_ref().is_none_or(|it| it.version() != self.next.version())
    }

    pub(super) fn changes(&self) -> Vec<Difference> {
        let (current, empty) = (self.current.as_ref().map(|it| &it.source), Default::default());
        let is_upgrade = current.is_some_and(|it| it.format() != self.next.source.format());
        let (before, after) = (current.map_or(&empty, |it| it.files()), self.next.source.files());
        let paths: BTreeSet<_> = before.keys().chain(after.keys()).cloned().collect();
        let files =
            paths.into_iter().filter_map(|file| match (before.get(&file), after.get(&file)) {
                (None, _) => Some(Difference::Added { file }),
                (_, None) => Some(Difference::Removed { file }),
                // The same settings mean something else in a later format.
                (old, new) => (old != new || (file == PROJECT_FILE && is_upgrade))
                    .then_some(Difference::Changed { file }),
            });
        let released = self.releases.iter().map(|(it, _)| Difference::Released {
            agent: it.manifest().name.clone(),
            digest: it.digest(),
        });
        files.chain(released).collect()
    }

    /// The bundle and the definitions that it would bring in, each after the one that it would replace.
    fn steps(&self) -> Vec<(Option<Digest>, Digest)> {
        let bundle = (self.current.as_ref().map(|it| it.version()), self.next.version());
        let releases = self
            .releases
            .iter()
            .map(|(new, old)| (old.as_ref().map(|it| it.agent.digest), new.digest()));
        self.changes_files().then_some(bundle).into_iter().chain(releases).collect()
    }

    pub(super) fn new_digests(&self) -> impl Iterator<Item = Digest> {
        self.steps().into_iter().map(|(_, new)| new)
    }

    pub(super) fn id(&self) -> Digest {
        let mut steps = self.steps();
        steps.sort();
        let fields = steps.iter().flat_map(|(old, new)| {
            [old.as_ref().map_or(&[][..], |it| it.as_bytes()), new.as_bytes()]
        });
        Digest::of_fields(&fields.collect::<Vec<_>>())
    }

    /// One for each release, or none if no project lists a publisher. A signature must suit both projects, so that
    /// listing oneself takes a change of its own.
    pub(super) fn signatures(&self, offered: &[Signature]) -> Result<Vec<Signature>> {
        let demanding: Vec<_> =
            self.projects().into_iter().filter(|it| !it.publishers.is_empty()).collect();
        let signature = |(definition, _): &(&Definition, _)| {
            let (name, digest) = (&definition.manifest().name, definition.digest());
            let suits = |signature: &&Signature| {
                demanding.iter().all(|it| {
                    it.publishers.values().any(|it| it.has_signed(name, digest, signature))
                })
            };
            offered.iter().find(suits).cloned().map_or_else(
                || refuse(Code::NotSigned, format!("no publisher that may release `{name}` has signed {digest}: one runs `surety agent sign`")),
                Ok,
            )
        };
        self.releases.iter().filter(|_| !demanding.is_empty()).map(signature).collect()
    }

    pub(super) async fn consent(&self, review: ChangeReview) -> Result<Consent> {
        let current = match &self.current {
            _ if review == ChangeReview::Off => return Ok(Consent::Exempt(Exemption::ReviewOff)),
            None => return Ok(Consent::Exempt(Exemption::First)),
            Some(current) => current.clone(),
        };
        let (projects, is_signed) =
            (self.projects(), !current.rules.project().publishers.is_empty());
        let mut reasons =
            widening::lowered_guards(current.rules.project(), self.next.rules.project());
        for (definition, latest) in &self.releases {
            let any_gain = || {
                widening::of_release(definition, latest.as_ref(), is_signed)
                    .filter(|_| review == ChangeReview::Widening)
            };
            reasons.extend(
                widening::high_risk_gain(definition, latest.as_ref(), &projects).or_else(any_gain),
            );
        }
        if review == ChangeReview::Widening && self.changes_files() {
            let next = self.next.clone();
            reasons.extend(
                tokio::task::spawn_blocking(move || widening::of_bundle(&current, &next)).await?,
            );
        }
        Ok(match review {
            _ if !reasons.is_empty() => {
                Consent::Needed(Widening { id: self.id(), reasons, lifts: None })
            }
            ChangeReview::Widening => Consent::Exempt(Exemption::Narrows),
            _ => Consent::Exempt(Exemption::NotHighRisk),
        })
    }

    fn projects(&self) -> Vec<&Project> {
        self.current.iter().chain([&self.next]).map(|it| it.rules.project()).collect()
    }
}
