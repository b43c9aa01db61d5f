//! Installing the project, at the start and whenever its files change.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use surety_cli::failure::{Failure, Result};
use surety_cli::output::notice;
use surety_cli::output::warning;
use surety_client::Client;
use surety_project::folder::ProjectFolder;
use surety_project::overrides::Override;
use surety_protocol::api::admin::{Installation, Installed};

use super::process_machine::ProcessMachine;
use crate::commands::agent::{build_outdated, upload};
use crate::commands::broker::describe_change;

const INTERVAL: Duration = Duration::from_millis(250);

pub(crate) struct Installer {
    pub(super) dir: PathBuf,
    pub(super) overrides: Vec<Override>,
    pub(super) profile: PathBuf,
    pub(super) admin: Client,
    pub(super) process_machine: ProcessMachine,
}

pub(super) struct Watch {
    dir: PathBuf,
    installed: Stamps,
}

type Stamps = Vec<(PathBuf, Option<(SystemTime, u64)>)>;

impl Installer {
    pub(super) async fn install(&self) -> Result<Installed> {
        let mut project = load(&self.dir, &self.overrides).await?;
        project.add_profile(&self.profile)?;
        let has_processes = project.definitions.iter().any(|it| it.archive().is_some());
        if let Some(profile) = self.process_machine.profile(has_processes).await? {
            project.add_profile(profile)?;
        }
        upload(&self.admin, &project.definitions, &project.pieces).await?;
        let installed = self
            .admin
            .install(&Installation { unreviewed: true, ..project.installation(false) })
            .await?;
        self.process_machine.attest().await.map(|()| installed)
    }
}

/// Builds the process agents first, if they need it.
pub(super) async fn load(dir: &Path, overrides: &[Override]) -> Result<ProjectFolder> {
    let (dir, overrides) = (dir.to_owned(), overrides.to_vec());
    let loading = tokio::task::spawn_blocking(move || {
        build_outdated(&dir)?;
        Ok(ProjectFolder::load(&dir, &overrides)?)
    });
    loading.await.map_err(Failure::unavailable)?
}

impl Watch {
    pub(super) fn of(dir: &Path) -> Self {
        Self { dir: dir.to_owned(), installed: stamps(dir) }
    }

    /// A project with a mistake is reported, and leaves the one before in force.
    pub(super) async fn reload(mut self, installer: &Installer) -> Infallible {
        let mut seen = self.installed.clone();
        loop {
            tokio::time::sleep(INTERVAL).await;
            // An editor may be halfway through saving.
            if std::mem::replace(&mut seen, stamps(&self.dir)) != seen || seen == self.installed {
                continue;
            }
            self.installed = seen.clone();
            match installer.install().await {
                Ok(installed) => {
                    installed.changes.iter().for_each(|change| {
                        notice(&format!("reloaded: {}", describe_change(change)))
                    });
                    installed.warnings.iter().for_each(warning);
                }
                Err(why) => notice(&format!("not reloaded: {why}")),
            }
        }
    }
}

fn stamps(dir: &Path) -> Stamps {
    let stamp = |path: &Path| path.metadata().and_then(|it| Ok((it.modified()?, it.len()))).ok();
    ProjectFolder::inputs(dir).into_iter().map(|path| (path.clone(), stamp(&path))).collect()
}
