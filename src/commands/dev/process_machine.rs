//! A second simulated machine, for process agents, so that all others stay `sandboxed`. It starts when the project first has one.

use std::path::{Path, PathBuf};

use surety_base::settings::Source;
use surety_cli::failure::Result;
use surety_cli::files::write_public;
use surety_runtime::Runtime;
use tokio::sync::{Mutex, Notify, OnceCell};

use crate::commands::runtime::Machine;

pub(super) struct ProcessMachine {
    settings: Source,
    state: PathBuf,
    /// With its profile's file.
    machine: OnceCell<(Machine, PathBuf)>,
    /// It holds the runtime until that is served.
    runtime: OnceCell<Mutex<Option<Runtime>>>,
    attested: Notify,
}

impl ProcessMachine {
    pub(super) fn new(settings: Source, state: &Path) -> Self {
        let (machine, runtime, attested) = Default::default();
        Self { settings, state: state.to_owned(), machine, runtime, attested }
    }

    /// `None` if it is not needed, and never has been.
    pub(super) async fn profile(&self, is_needed: bool) -> Result<Option<&Path>> {
        let open = async || {
            write_public(&self.state.join("runtime-processes.toml"), self.settings.text())?;
            let (machine, profile) = (
                Machine::open(&self.settings, &self.state).await?,
                self.state.join("simulated-processes.toml"),
            );
            write_public(&profile, machine.simulators_profile().unwrap_or_default())?;
            Result::Ok((machine, profile))
        };
        if is_needed {
            self.machine.get_or_try_init(open).await?;
        }
        Ok(self.machine.get().map(|(_, profile)| profile.as_path()))
    }

    /// Once its profile is installed.
    pub(super) async fn attest(&self) -> Result<()> {
        if let Some((machine, _)) = self.machine.get() {
            self.runtime
                .get_or_try_init(async || machine.attest().await.map(|it| Mutex::new(Some(it))))
                .await?;
            self.attested.notify_one();
        }
        Ok(())
    }

    pub(super) async fn serve(&self, stop: impl Future<Output = ()> + Clone) -> Result<()> {
        tokio::select! {
            () = self.attested.notified() => {}
            () = stop.clone() => return Ok(()),
        }
        let Some(attested) = self.runtime.get() else { return Ok(()) };
        let Some(runtime) = attested.lock().await.take() else { return Ok(()) };
        Ok(runtime.serve(stop).await?)
    }
}
