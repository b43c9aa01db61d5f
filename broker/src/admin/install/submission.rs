//! Reading and checking the files of an installation, which needs no store.

use std::collections::BTreeSet;
use std::sync::Arc;

use surety_base::{Code, Name, Refusal};
use surety_project::definition::Definition;
use surety_protocol::api::admin::Installation;
use surety_protocol::api::bundle::{Bundle, Folder, PROFILE_FOLDER};
use surety_protocol::api::definition::Signature;

use super::invalid;
use crate::state::bundles::CompiledBundle;

/// An installation whose files have all been read and checked.
pub(super) struct Submission {
    pub(super) compiled: Option<Arc<CompiledBundle>>,
    pub(super) definitions: Vec<Definition>,
    pub(super) policy_warnings: Vec<String>,
    pub(super) signatures: Vec<Signature>,
    pub(super) dry_run: bool,
    pub(super) unreviewed: bool,
    pub(super) reset_totals: BTreeSet<Name>,
    pub(super) drop_profiles: BTreeSet<Name>,
}

impl Submission {
    /// What replacing `current` would lose, though the admin has not said that it may.
    pub(super) fn unconfirmed_losses(
        &self,
        current: &CompiledBundle,
        next: &CompiledBundle,
    ) -> Vec<String> {
        let resets = current
            .rules
            .sums_reset_by(&next.rules)
            .into_iter()
            .filter(|(name, _)| !self.reset_totals.contains(*name));
        let resets = resets.map(|(name, how)| format!("{how}, so what has been spent would no longer count (to accept that, `broker apply` takes `--reset-total {name}`)"));
        let dropped = current.profiles.keys().filter(|name| {
            !next.profiles.contains_key(*name) && !self.drop_profiles.contains(*name)
        });
        let dropped = dropped.map(|name| format!("the profile `{name}` is missing, so its runtimes would stop (give it with `--profile`, or accept that with `--drop-profile {name}`)"));
        resets.chain(dropped).collect()
    }

    /// To keep for a reviewer.
    pub(super) fn installation(&self) -> Installation {
        Installation {
            bundle: self.compiled.as_ref().map(|it| it.source.clone()),
            definitions: self.definitions.iter().map(|it| it.contents().clone()).collect(),
            signatures: self.signatures.clone(),
            dry_run: self.dry_run,
            unreviewed: self.unreviewed,
            reset_totals: self.reset_totals.clone(),
            drop_profiles: self.drop_profiles.clone(),
        }
    }

    pub(super) fn check(
        installation: Installation,
        production: bool,
    ) -> std::result::Result<Self, Refusal> {
        let compiled =
            installation.bundle.map(|bundle| check_bundle(bundle, production)).transpose()?;
        let policy_warnings = compiled
            .as_ref()
            .map(|it| it.rules.validate(&it.source.project_source()))
            .transpose()
            .map_err(invalid)?
            .unwrap_or_default();
        let mut definitions: Vec<Definition> = Vec::new();
        let mut names = BTreeSet::new();
        for files in installation.definitions {
            let definition = Definition::from_files(files).map_err(invalid)?;
            let name = &definition.manifest().name;
            if !names.insert(name.clone()) {
                return Err(invalid(format!("two agents are named `{name}`: rename one")));
            }
            definitions.push(definition);
        }
        Ok(Self {
            compiled: compiled.map(Arc::new),
            definitions,
            policy_warnings,
            signatures: installation.signatures,
            dry_run: installation.dry_run,
            unreviewed: installation.unreviewed,
            reset_totals: installation.reset_totals,
            drop_profiles: installation.drop_profiles,
        })
    }
}

fn check_bundle(bundle: Bundle, production: bool) -> std::result::Result<CompiledBundle, Refusal> {
    bundle.check_size()?;
    let compiled = CompiledBundle::compile(bundle.in_latest_format()).map_err(invalid)?;
    let simulated = compiled.profiles.iter().find(|(_, known)| known.profile.is_simulated());
    if let Some((name, _)) = simulated.filter(|_| production) {
        let Folder { prefix: folder, extension } = PROFILE_FOLDER;
        let message = format!(
            "{folder}{name}{extension} trusts a simulator, and this is a production broker"
        );
        return Err(Refusal::new(Code::SimulatedEvidence, message));
    }
    check_kinds_of_machine(&compiled)?;
    compiled
        .rules
        .project()
        .check_addresses(&compiled.source.project_source(), false)
        .map_err(invalid)?;
    for (setting, path) in compiled.rules.project().certificate_files() {
        let pem = compiled.source.files().get(path.as_str()).map_or("", String::as_str);
        surety_net::tls::certificates(pem).map_err(|why| {
            invalid(compiled.source.project_source().error(&setting, format!("`{path}`: {why}")))
        })?;
    }
    Ok(compiled)
}

/// A process that escapes its sandbox can attest anything that its machine can, so that must not include `sandboxed`.
fn check_kinds_of_machine(compiled: &CompiledBundle) -> std::result::Result<(), Refusal> {
    let (for_processes, ordinary): (Vec<_>, Vec<_>) =
        compiled.profiles.iter().partition(|(_, it)| it.profile.runs_processes());
    for (name, own) in for_processes {
        if let Some((other, _)) =
            ordinary.iter().find(|(_, it)| own.profile.may_share_a_machine_with(&it.profile))
        {
            return Err(invalid(format!(
                "one machine could meet both the profile `{name}`, which has `processes = true`, and `{other}`, which has not: \
                 give them different measurements or PCRs, or enrol different machines in one and the same way"
            )));
        }
    }
    Ok(())
}
