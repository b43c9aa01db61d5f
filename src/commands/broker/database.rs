//! `surety broker backup`, `restore`, `recover` and `migrate`. They work on the database, with the master key.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::json;
use surety_broker::{Broker, Database, DatabaseSetting, Recovery, StartError, Store};
use tempfile::TempDir;

use super::setup::{locate, spell_database};
use super::{SettingsFile, Setup};
use crate::failure::{Exit, Failure, Result};
use crate::files::{folder_of, read_source, write_private, wrong};
use crate::output::Output;
use crate::overrides::{self, Override};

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
    /// Fill a new database from a backup, and recover it
    Restore {
        /// What `broker backup` wrote, from either kind of database
        backup: PathBuf,
        #[command(flatten)]
        recover: RecoverArgs,
    },
    /// Open a database that has gone back in time. It ends every run, approval and identity
    Recover(RecoverArgs),
    /// Move an SQLite installation to PostgreSQL. Stop its broker first
    Migrate {
        /// An empty database: a `postgres://` URL, or `env:NAME` or `file:PATH` for one
        #[arg(long, alias = "database", value_name = "URL")]
        to: String,
        #[command(flatten)]
        file: SettingsFile,
    },
}

#[derive(clap::Args)]
pub(crate) struct RecoverArgs {
    /// Leave each tenant revoked, until its admin has repeated what was lost and lifts that
    #[arg(long)]
    hold: bool,
    #[command(flatten)]
    file: SettingsFile,
}

pub(super) async fn execute(command: Command, output: Output) -> Result<Exit> {
    match command {
        Command::Backup { out, file } => back_up(&file.setup()?, &out, output).await?,
        Command::Restore { backup, recover: RecoverArgs { hold, file } } => {
            announce(&restore(&file.setup()?, &backup, hold).await?, hold, output);
        }
        Command::Recover(RecoverArgs { hold, file }) => {
            let Setup { settings, database, master, .. } = file.setup()?;
            announce(&Broker::recover(&settings, &database, &master, hold).await?, hold, output);
        }
        Command::Migrate { to, file } => migrate(&file, &to, output).await?,
    }
    Ok(Exit::Done)
}

async fn back_up(setup: &Setup, out: &Path, output: Output) -> Result<()> {
    if out.exists() {
        return Err(wrong(out)("it exists, and a backup replaces nothing: give a new name"));
    }
    setup.check().await?;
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
async fn restore(setup: &Setup, backup: &Path, hold: bool) -> Result<Recovery> {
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
        Broker::recover(&setup.settings, &Database::Sqlite(draft.clone()), &setup.master, hold)
            .await;
    let recovery = recovery.map_err(wrong(backup))?;
    Store::relocate(&draft, &setup.database).await.map_err(StartError::from)?;
    Ok(recovery)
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
    setup.check().await?;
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

fn announce(recovery: &Recovery, hold: bool, output: Output) {
    output.result(recovery, || {
        let tenants = recovery.tenants.iter().map(|it| {
            let lost = match it.witnessed.map(|witnessed| witnessed.saturating_sub(it.entries)) {
                Some(0) => "none that was witnessed is lost".to_owned(),
                Some(lost) => format!("at least {lost} more are lost"),
                None => "no witness file says how many it had".to_owned(),
            };
            let lift = if hold { format!(" To open it: `surety revocations lift {}`.", it.revocation) } else { String::new() };
            format!("`{}` has {} ledger entries; {lost}.{lift}\n", it.tenant, it.entries)
        });
        format!(
            "Recovered. The signing keys are new, and every run, approval, standing delegation and identity has ended.\n{}\
             Totals, revocations, policies and secrets are as they were at the backup: repeat what came after it.",
            tenants.collect::<String>()
        )
    });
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
