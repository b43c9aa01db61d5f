//! The `[witness]` table of `broker.toml`.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use surety_store::Database;
use url::Url;

use crate::settings::read_peer;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WitnessSettings {
    pub file: Option<PathBuf>,
    /// The submission prefix of a C2SP `tlog-witness`.
    url: Option<Url>,
    other_urls: Vec<Url>,
    ca: Option<PathBuf>,
    /// Lets the broker start while a remote witness is down.
    pub(crate) optional: bool,
    #[serde(skip)]
    pub(crate) ca_pem: Option<String>,
}

impl WitnessSettings {
    /// Checks the table and reads its `ca`. An error has the wrong key, and why.
    pub(crate) fn complete<E: std::fmt::Display>(
        &mut self,
        read: impl Fn(&Path) -> std::result::Result<String, E>,
    ) -> std::result::Result<(), (&'static str, String)> {
        let mut ca_pem = None;
        for url in self.urls() {
            ca_pem = read_peer(url, self.ca.as_deref(), &read)?;
        }
        self.ca_pem = ca_pem;
        Ok(())
    }

    pub(crate) fn urls(&self) -> impl Iterator<Item = &Url> {
        self.url.iter().chain(&self.other_urls)
    }

    /// Whether restoring the database's folder would take every witness back with it, or there is none.
    pub fn would_go_back_with(&self, database: &Database) -> bool {
        let is_inside = |file: &PathBuf| {
            let Database::Sqlite(path) = database else { return false };
            real_folder(file)
                .zip(real_folder(path))
                .is_some_and(|(own, folder)| own.starts_with(folder))
        };
        // A device such as `/dev/null` is as good as no witness.
        let keeps_nothing = |file: &PathBuf| file.exists() && !file.is_file();
        self.urls().next().is_none()
            && self.file.as_ref().is_none_or(|it| is_inside(it) || keeps_nothing(it))
    }
}

/// The folder that holds `file`, or will, with every link followed.
fn real_folder(file: &Path) -> Option<PathBuf> {
    let file = file.canonicalize().or_else(|_| std::path::absolute(file)).ok()?;
    file.parent()?.canonicalize().ok()
}
