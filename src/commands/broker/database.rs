//! `surety broker backup`, `restore`, `recover` and `migrate`. They work on the database, with the master key.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::json;
use surety_base::Code;
use surety_base::settings::file::{folder_of, read_source, read_text};
use surety_broker::{Database, DatabaseSetting, Recovery, StartError, Store, StoreError};
use surety_cli::failure::{Exit, Failure, Result};
use surety_cli::files::{write_private, write_public, wrong};
use surety_cli::output::{Output, notice};
use surety_net::outbound;
use surety_project::overrides::{self, Override};
use surety_protocol::routes;
use tempfile::TempDir;

use super::setup::{locate, spell_database};
use super::{SettingsFile, Setup};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Write the whole database to one file, while brokers serve
    Backup {
        /// A new file
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        #[command(flatten)]
        file: SettingsFile,
    },
    /// Fill a new database from a backup, and recover it. Stop every broker first
    Restore {
        /// What `broker backup` wrote, from either kind of database
        backup: PathBuf,
        #[command(flatten)]
        file: SettingsFile,
    },
    /// Open a database that has gone back in time. It ends every run, approval and identity, and holds each tenant
    Recover(SettingsFile),
    /// Move an SQLite installation to PostgreSQL. Stop its broker first
    Migrate {
        /// An empty database: a `postgres://` URL, or `env:NAME` or `file:PATH` for one
        #[arg(long, value_name = "URL")]
        to: String,
        #[command(flatten)]
        file: SettingsFile,
    },
}

pub(super) async fn execute(command: Command, output: Output) -> Result<Exit> {
    match command {
        Command::Backup { out, file } => back_up(&file.setup()?, &out, output).await?,
        Command::Restore { backup, file } => {
            let setup = file.setup()?;
            announce(&restore(&setup, &backup).await?, &setup.folder, output)?;
        }
        Command::Recover(file) => {
            let Setup { settings, database, master, folder } = file.setup()?;
            announce(
                &surety_broker::recover(&settings, &database, &master).await?,
                &folder,
                output,
            )?;
        }
        Command::Migrate { to, file } => migrate(&file, &to, output).await?,
    }
    Ok(Exit::Done)
}

async fn back_up(setup: &Setup, out: &Path, output: Output) -> Result<()> {
    if out.exists() {
        return Err(wrong(out)("it exists, and a backup replaces nothing: give a new name"));
    }
    Store::open_without_upgrading(&setup.database, &setup.master)
        .await
        .map_err(StartError::from)?;
    let (_scratch, draft) = scratch_in(folder_of(out))?;
    let rows = Store::back_up(&setup.database, &draft).await.map_err(StartError::from)?;
    fs::set_permissions(&draft, PermissionsExt::from_mode(0o600))
        .and_then(|()| fs::rename(&draft, out))
        .and_then(|()| File::open(folder_of(out))?.sync_all())
        .map_err(wrong(out))?;
    output.result(&json!({"backup": out.to_string_lossy(), "rows": rows}), || {
        format!(
            "Wrote {rows} rows to {}. It opens only with the master key, so keep that apart.",
            out.display()
        )
    });
    Ok(())
}

/// A copy is recovered first, so that the database is never there with the backup's authority in it.
async fn restore(setup: &Setup, backup: &Path) -> Result<Recovery> {
    if is_serving(setup).await {
        let why = "a broker is serving, and all that it acknowledged from now on would be lost: stop every broker first";
        return Err(Failure::new(Code::WrongState, why));
    }
    let target_log = match &setup.database {
        Database::Sqlite(path) if !path.exists() => Some(log_of(path)),
        _ => None,
    };
    if let Some(log) = target_log
        .into_iter()
        .chain([log_of(backup)])
        .find(|log| log.metadata().is_ok_and(|it| it.len() > 0))
    {
        return Err(wrong(&log)(
            "this holds a database's latest commits: keep it beside that database, and use `surety broker recover` there, or move both aside",
        ));
    }
    let (_scratch, draft) = scratch_in(&setup.folder)?;
    File::open(backup)
        .and_then(|mut from| std::io::copy(&mut from, &mut File::create(&draft)?))
        .map_err(wrong(backup))?;
    let recovery =
        surety_broker::recover(&setup.settings, &Database::Sqlite(draft.clone()), &setup.master)
            .await;
    let recovery = recovery.map_err(|why| match why {
        StartError::Store(StoreError::NotInitialised | StoreError::Unavailable(_) | StoreError::Corrupt(_)) => {
            wrong(backup)("this is not a whole backup from `surety broker backup`, or this disk has no room for a copy")
        }
        StartError::Store(_) => wrong(backup)(why),
        other => other.into(),
    })?;
    Store::relocate(&draft, &setup.database).await.map_err(StartError::from)?;
    Ok(recovery)
}

async fn is_serving(setup: &Setup) -> bool {
    let asking = async {
        let url = format!("{}{}", setup.settings.origin(), routes::READINESS).parse().ok()?;
        let http =
            outbound::client(&url, Some(&read_text(&setup.folder.join("ca.pem")).ok()?)).ok()?;
        http.get(url).timeout(Duration::from_secs(3)).send().await.ok()
    };
    asking.await.is_some_and(|answer| answer.status().is_success())
}

async fn migrate(file: &SettingsFile, to: &str, output: Output) -> Result<()> {
    let (setup, config) = (file.setup()?, &file.config);
    let Database::Sqlite(from) = &setup.database else {
        return Err(wrong(config)("this broker is on PostgreSQL already"));
    };
    let spelled = spell_database(to, &setup.folder).map_err(|why| why.within("--to"))?;
    let target = DatabaseSetting::try_from(spelled.clone()).map_err(Failure::usage)?;
    let target @ Database::Postgres(_) = locate(&target, &setup.settings, &setup.folder)? else {
        return Err(Failure::usage(
            "`--to` takes a `postgres://` URL, or `env:NAME` or `file:PATH` for one",
        ));
    };
    let name = config.display().to_string();
    let edited =
        overrides::apply(&name, &read_source(config)?, &[Override::new(&["database"], &spelled)])?;
    match setup.check().await {
        // The move itself finds out whether an earlier try is to be finished.
        Ok(()) | Err(StartError::Store(StoreError::Closed(_))) => {}
        Err(why) => return Err(why.into()),
    }
    let rows = Store::relocate(from, &target).await.map_err(StartError::from)?;
    write_private(config, edited.text())
        .map_err(|why| why.within("the data has moved, but set `database` yourself"))?;
    output.result(&json!({"rows": rows, "config": name}), || {
        format!(
            "Moved {rows} rows, and set `database` in {name}. No broker will serve from {} again.",
            from.display()
        )
    });
    Ok(())
}

fn announce(recovery: &Recovery, folder: &Path, output: Output) -> Result<()> {
    if read_text(&folder.join("ca.pem")).is_ok_and(|pinned| !pinned.contains(recovery.ca.trim())) {
        let restored = folder.join("ca-restored.pem");
        write_public(&restored, &recovery.ca)?;
        notice(&format!(
            "warning: this database has an earlier CA than ca.pem, now in {}. Finish that rotation again, with `surety broker keys add-ca` and `retire-ca`.",
            restored.display()
        ));
    }
    if recovery.has_a_new_log_key {
        notice(
            "warning: the log's key was rotated after this backup, so the log has a new one again. Give `surety audit key` to each witness, and to verifiers who had pinned a later key than the backup's.",
        );
    }
    output.result(recovery, || {
        let tenants = recovery.tenants.iter().map(|it| {
            let lost = match it.witnessed.map(|witnessed| witnessed.saturating_sub(it.entries)) {
                Some(0) => "none that was witnessed is lost".to_owned(),
                Some(lost) => format!("at least {lost} more are lost"),
                None => "no witness file says how many it had".to_owned(),
            };
            format!("`{}` has {} ledger entries; {lost}. It is held until `surety revocations lift {}`, which may take a second person.\n", it.tenant, it.entries, it.revocation)
        });
        format!(
            "Recovered. The signing keys are new, and every run, approval, standing delegation and identity has ended.\n{}\
             Totals, revocations, legal holds, policies, secrets and the root key are as they were at the backup: repeat what came after it before you lift a hold.",
            tenants.collect::<String>()
        )
    });
    Ok(())
}

/// A folder that only its owner can read, and a file's name in it.
fn scratch_in(folder: &Path) -> Result<(TempDir, PathBuf)> {
    let mut builder = tempfile::Builder::new();
    builder.permissions(PermissionsExt::from_mode(0o700));
    let scratch = fs::create_dir_all(folder)
        .and_then(|()| builder.tempdir_in(folder))
        .map_err(wrong(folder))?;
    let file = scratch.path().join("surety.db");
    Ok((scratch, file))
}

/// SQLite's write-ahead log.
fn log_of(database: &Path) -> PathBuf {
    let mut name = database.as_os_str().to_owned();
    name.push("-wal");
    name.into()
}
