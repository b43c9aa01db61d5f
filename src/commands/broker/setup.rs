use std::path::{Path, PathBuf};

use surety_base::settings::file::{folder_of, read_secret, read_source, read_text};
use surety_base::settings::{SecretSource, Source};
use surety_broker::{
    Broker, Database, DatabaseSetting, MasterKey, MasterKeySource, Server, Settings, StartError,
    Store,
};
use surety_cli::failure::{Failure, Result};
use surety_cli::files::{as_seen_from, write_private};

/// A broker's settings, with the database and the master key that they point to.
pub(crate) struct Setup {
    pub(crate) settings: Settings,
    pub(super) database: Database,
    pub(super) master: MasterKey,
    pub(super) folder: PathBuf,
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
        let master = master_key(&settings, source, folder)?;
        let database = locate(&settings.database, &settings, folder)
            .map_err(|why| source.error(&["database"], why))?;
        Ok(Self { settings, database, master, folder: folder.to_owned() })
    }

    /// Returns the broker's CA certificate.
    pub(crate) async fn initialise(&self) -> Result<String> {
        Ok(surety_broker::keys::initialise(&self.database, &self.master).await?)
    }

    /// That the master key opens the database, whose schema is then the latest.
    pub(super) async fn check(&self) -> std::result::Result<(), StartError> {
        Ok(Store::open(&self.database, &self.master).await.map(drop)?)
    }

    /// `config` is read again for its `master_key`, whenever the root key changes.
    pub(crate) async fn open(mut self, config: &Path) -> Result<Broker> {
        self.settings
            .read_secrets(|source| read_secret(source, &self.folder).map_err(Failure::from))?;
        let config = config.to_owned();
        let read_again = move || {
            let (source, folder) = (read_source(&config)?, folder_of(&config));
            master_key(&parse(&source, folder)?, &source, folder)
        };
        let later_master = Box::new(move || read_again().map_err(|why| why.to_string()));
        Ok(Broker::open(self.settings, &self.database, &self.master, later_master).await?)
    }
}

pub(super) fn locate(
    database: &DatabaseSetting,
    settings: &Settings,
    folder: &Path,
) -> Result<Database> {
    let url = match database {
        DatabaseSetting::Sqlite(path) => return Ok(Database::Sqlite(folder.join(path))),
        DatabaseSetting::Postgres(url) => url.clone(),
        DatabaseSetting::PostgresAt(place) => read_secret(place, folder)?,
    };
    let server = Server::parse(&url, settings.database_connections.get() as usize, |path| {
        read_text(&folder.join(path))
    });
    Ok(Database::Postgres(server.map_err(StartError::from)?.into()))
}

/// A database from the command line, as settings in `folder` must spell it.
pub(super) fn spell_database(text: &str, folder: &Path) -> Result<String> {
    Ok(match DatabaseSetting::try_from(text.to_owned()).map_err(Failure::usage)? {
        DatabaseSetting::Sqlite(path) => as_seen_from(folder, &path)?.display().to_string(),
        DatabaseSetting::Postgres(url) => url.expose().to_owned(),
        DatabaseSetting::PostgresAt(source) => relocated(source, folder)?.to_string(),
    })
}

pub(super) fn relocated(source: SecretSource, folder: &Path) -> Result<SecretSource> {
    match source {
        SecretSource::File(path) => as_seen_from(folder, &path).map(SecretSource::File),
        other => Ok(other),
    }
}

/// Does nothing unless `source` is a file that does not exist.
pub(super) fn create_master_key(source: &MasterKeySource, folder: &Path) -> Result<()> {
    match source {
        MasterKeySource::Secret(SecretSource::File(path)) if !folder.join(path).exists() => {
            write_private(&folder.join(path), MasterKey::generate().expose())
        }
        _ => Ok(()),
    }
}

fn master_key(settings: &Settings, source: &Source, folder: &Path) -> Result<MasterKey> {
    Ok(settings
        .master_key_at(&settings.master_key, folder)
        .map_err(|why| source.error(&["master_key"], why))?)
}

/// A master key from the command line, as settings in `folder` must spell it. A service's files are relative to that folder already.
pub(super) fn spell_master_key(text: &str, folder: &Path) -> Result<MasterKeySource> {
    match MasterKeySource::try_from(text.to_owned()).map_err(Failure::usage)? {
        MasterKeySource::Secret(SecretSource::File(path)) if path.starts_with("~") => {
            Err(Failure::usage("your shell did not expand the `~`: write `file:$HOME/…`"))
        }
        MasterKeySource::Secret(source) => relocated(source, folder).map(MasterKeySource::Secret),
        service => Ok(service),
    }
}

fn parse(source: &Source, folder: &Path) -> Result<Settings> {
    let mut settings = Settings::parse(source, |path| read_text(&folder.join(path)))?;
    settings.kds.cache = settings.kds.cache.map(|cache| folder.join(cache));
    settings.witness.file = settings.witness.file.map(|file| folder.join(file));
    if let Some(tls) = &mut settings.tls {
        (tls.certificate, tls.key) = (folder.join(&tls.certificate), folder.join(&tls.key));
    }
    Ok(settings)
}
