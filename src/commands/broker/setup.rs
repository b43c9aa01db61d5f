use std::path::{Path, PathBuf};

use surety_broker::{Broker, Database, DatabaseSetting, MasterKey, Settings};
use surety_protocol::settings::{SecretSource, Source};

use crate::failure::{Failure, Result};
use crate::files::{read_secret, read_text, write_private};

/// A broker's settings, with the database and the master key that they point to.
pub(crate) struct Setup {
    pub(crate) settings: Settings,
    pub(super) database: Database,
    pub(super) master: MasterKey,
    folder: PathBuf,
}

impl Setup {
    pub(crate) fn read(source: &Source, folder: &Path) -> Result<Self> {
        Self::resolve(parse(source, folder)?, source, folder)
    }

    /// Like [`Self::read`], but first makes the master key if its file does not exist.
    pub(crate) fn create(source: &Source, folder: &Path) -> Result<Self> {
        let settings = parse(source, folder)?;
        create_master_key(&settings.master_key, folder)?;
        Self::resolve(settings, source, folder)
    }

    fn resolve(settings: Settings, source: &Source, folder: &Path) -> Result<Self> {
        let secret =
            |key, place| read_secret(place, folder).map_err(|why| source.error(&[key], why));
        let master = read_master_key(&settings.master_key, folder)
            .map_err(|why| source.error(&["master_key"], why))?;
        let database = match &settings.database {
            DatabaseSetting::Sqlite(path) => Database::Sqlite(folder.join(path)),
            DatabaseSetting::Postgres(url) => Database::Postgres(url.clone()),
            DatabaseSetting::PostgresAt(place) => Database::Postgres(secret("database", place)?),
        };
        Ok(Self { settings, database, master, folder: folder.to_owned() })
    }

    /// Returns the broker's CA certificate.
    pub(crate) async fn initialise(&self) -> Result<String> {
        Ok(Broker::initialise(&self.database, &self.master).await?)
    }

    pub(crate) async fn open(mut self) -> Result<Broker> {
        self.settings.read_secrets(|source| read_secret(source, &self.folder))?;
        Ok(Broker::open(self.settings, &self.database, &self.master).await?)
    }
}

/// Does nothing unless `source` is a file that does not exist.
pub(super) fn create_master_key(source: &SecretSource, folder: &Path) -> Result<()> {
    match source {
        SecretSource::File(path) if !folder.join(path).exists() => {
            write_private(&folder.join(path), MasterKey::generate().expose())
        }
        _ => Ok(()),
    }
}

pub(super) fn read_master_key(source: &SecretSource, folder: &Path) -> Result<MasterKey> {
    let wrong = || {
        Failure::usage(format!(
            "`{source}` does not hold 64 hex digits, as from `openssl rand -hex 32`"
        ))
    };
    MasterKey::parse(&read_secret(source, folder)?).ok_or_else(wrong)
}

fn parse(source: &Source, folder: &Path) -> Result<Settings> {
    let mut settings = Settings::parse(source, |path| read_text(&folder.join(path)))?;
    settings.kds.cache = settings.kds.cache.map(|cache| folder.join(cache));
    settings.witness.file = settings.witness.file.map(|file| folder.join(file));
    Ok(settings)
}
