//! `surety broker keys`. It works on the database, with the master key, so no user's role is enough for it.

use std::time::Duration;

use serde_json::json;
use surety_cli::duration::parse_duration;
use surety_cli::failure::{Exit, Failure, Result};
use surety_cli::files::write_public;
use surety_cli::output::Output;

use super::setup::{create_master_key, spell_master_key};
use super::{SettingsFile, Setup};

/// For every broker to publish the new keys, and for a verifier that has just fetched the old ones to ask again.
const SHORTEST_DELAY: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    file: SettingsFile,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Publish new signing keys now, and sign with them later
    RotateSigning {
        /// When they begin to sign. Make it longer than any verifier caches the keys
        #[arg(long, default_value = "1h", value_parser = parse_duration, value_name = "TIME")]
        after: Duration,
        /// After a leak: sign with them at once and withdraw all others. Calls under way may fail
        #[arg(long, conflicts_with = "after")]
        now: bool,
    },
    /// Make the next CA, and write it to `ca-next.pem`. Peers may then pin either
    AddCa,
    /// Let the next CA take over, and write it to `ca.pem`. Peers that pin only the old one are cut off
    RetireCa,
    /// Let a second master key open the database
    AddMaster {
        /// `env:NAME`; `file:PATH`, which is made if it does not exist; or a key that starts with `pkcs11:`, `vault:` or `aws-kms:`
        source: String,
    },
    /// Let no master key open the database but the one in the settings
    RetireMasters,
    /// Seal under a new root key, so that an earlier master key with an earlier backup opens nothing later
    RotateRoot,
    /// Sign the ledger with a new key, which the present one vouches for
    RotateLog {
        /// After a leak: `audit key` gives the new key from now on, and verifiers must pin that
        #[arg(long)]
        leaked: bool,
    },
}

pub(super) async fn execute(Args { command, file }: Args, output: Output) -> Result<Exit> {
    let Setup { settings, database, master, folder } = file.setup()?;
    let next_ca = folder.join("ca-next.pem");
    match command {
        Command::RotateSigning { after, .. } if after < SHORTEST_DELAY => {
            return Err(Failure::usage(
                "verifiers need at least 5 seconds to learn new keys: raise `--after`, or use `--now`",
            ));
        }
        Command::RotateSigning { after, now } => {
            let (keys, signs_from) = surety_broker::keys::rotate_signing_keys(
                &database,
                &master,
                (!now).then_some(after),
            )
            .await?;
            output.result(&json!({"keys": keys, "signs_from": signs_from}), || {
                format!("New keys are published, and sign from {signs_from}. If `issuer_url` serves a copy of them, renew it before then.")
            });
        }
        Command::AddCa => {
            write_public(&next_ca, surety_broker::keys::add_ca(&database, &master).await?)?;
            output.result(&json!({"ca": next_ca.to_string_lossy()}), || {
                format!("Wrote {}. Move users and runtimes to it, and let servers that check workloads' certificates trust both. Then run `surety broker keys retire-ca`.", next_ca.display())
            });
        }
        Command::RetireCa => {
            let ca = next_ca.with_file_name("ca.pem");
            write_public(&ca, surety_broker::keys::retire_ca(&database, &master).await?)?;
            output.result(&json!({"ca": ca.to_string_lossy()}), || {
                format!("The old CA is retired, and {} holds the new one. Take a backup: earlier ones have the old CA.", ca.display())
            });
        }
        Command::AddMaster { source } => {
            let spelled = spell_master_key(&source, &folder)?;
            create_master_key(&spelled, &folder)?;
            let new = settings.master_key_at(&spelled, &folder).map_err(Failure::usage)?;
            surety_broker::keys::add_master_key(&database, &master, &new).await?;
            output.result(&json!({"added": source}), || {
                format!("{source} now opens the database too. Back it up, set `master_key = \"{spelled}\"` for every broker, and then run `surety broker keys retire-masters`.")
            });
        }
        Command::RetireMasters => {
            surety_broker::keys::retire_master_keys(&database, &master).await?;
            let kept = settings.master_key.to_string();
            output.result(&json!({"kept": kept}), || {
                format!(
                    "Only {kept} opens the database now. Earlier backups still need their own key, and with it they reveal the root key: run `surety broker keys rotate-root` next."
                )
            });
        }
        Command::RotateRoot => {
            let (generation, resealed) =
                surety_broker::keys::rotate_root_key(&database, &master).await?;
            output.result(&json!({"generation": generation, "resealed": resealed}), || {
                format!("Root key {generation} is in use, and {resealed} keys and secrets were sealed again. Take a backup.")
            });
        }
        Command::RotateLog { leaked } => {
            let keys = surety_broker::keys::rotate_log_key(&database, &master, leaked).await?;
            output.result(&json!({"keys": keys}), || {
                let who = if leaked {
                    "every verifier and remote witness"
                } else {
                    "each remote witness. Verifiers keep the key that they have"
                };
                let keys: String = keys.values().map(|key| format!("\n{key}")).collect();
                format!("The ledger has a new key. Take a backup, and give it to {who}.{keys}")
            });
        }
    }
    Ok(Exit::Done)
}
