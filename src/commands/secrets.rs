//! `surety secrets`. A value comes from a prompt or from stdin, never from an argument.

use std::io::{IsTerminal, Read, stdin};
use std::time::Duration;

use serde_json::json;
use surety_protocol::secrets::{NewSecret, SecretKind, SecretList};
use surety_protocol::{CapabilityName, Carried, Name, Secret};

use super::runs::parse_duration;
use crate::connection::Connection;
use crate::failure::{Exit, Failure, Result};
use crate::output::{Output, listed, notice, or_dash, table};

const MAX_INPUT_BYTES: u64 = 4 << 20;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Store or replace a service's API key, client secret, admin password or your browser session
    Set {
        service: Name,
        /// What a browser session may be used for
        #[arg(long = "capability", value_name = "NAME")]
        capabilities: Vec<CapabilityName>,
        /// Catches a value that was typed here, so that no usage error repeats it
        #[arg(hide = true)]
        misplaced: Vec<String>,
    },
    /// What is stored, and what the project still needs. No value is ever shown
    List,
    /// Remove what `set` stored
    Remove {
        service: Name,
        /// Which of the service's, as `list` names it
        #[arg(long)]
        kind: Option<SecretKind>,
        #[command(flatten)]
        whose: Whose,
    },
    /// Make the key that a tool server shows to the broker, and print it once
    ServiceKey {
        service: Name,
        /// How long its earlier keys go on working
        #[arg(long, default_value = "24h", value_parser = parse_duration, value_name = "TIME")]
        overlap: Duration,
    },
}

#[derive(clap::Args)]
pub(crate) struct Whose {
    /// Another user's, for an admin
    #[arg(long)]
    subject: Option<String>,
    /// The issuer that knows the subject [default: your own]
    #[arg(long, value_name = "NAME", requires = "subject")]
    issuer: Option<Name>,
}

impl Whose {
    pub(crate) fn user(&self) -> (Option<&str>, Option<&Name>) {
        (self.subject.as_deref(), self.issuer.as_ref())
    }
}

pub(crate) async fn execute(args: Args, output: Output) -> Result<Exit> {
    let client = args.connection.client()?;
    match args.command {
        Command::Set { misplaced, .. } if !misplaced.is_empty() => {
            return Err(Failure::usage(
                "an argument stays in your shell's history: leave the value out, and type it at the prompt or pipe it in",
            ));
        }
        Command::Set { service, capabilities, .. } => {
            let new = NewSecret {
                value: Carried(read_value(&service)?),
                capabilities: capabilities.into_iter().collect(),
            };
            let stored = client.set_secret(&service, &new).await?;
            output.result(&stored, || {
                format!("Stored the {} of `{service}`. The next call uses it.", stored.kind)
            });
        }
        Command::List => show(&client.secrets().await?, output),
        Command::Remove { service, kind, whose } => {
            let removed = client.remove_secret(&service, kind, whose.user()).await?;
            output.result(&removed, || format!("Removed the {} of `{service}`.", removed.kind));
        }
        Command::ServiceKey { service, overlap } => {
            let key = client
                .service_key(&service, overlap.as_secs().try_into().unwrap_or(u32::MAX))
                .await?;
            notice("The broker keeps only this key's hash, so it cannot be shown again.");
            output.result(&json!({"service": service, "key": key.expose()}), || {
                key.expose().to_owned()
            });
        }
    }
    Ok(Exit::Done)
}

pub(crate) fn show(list: &SecretList, output: Output) {
    let rows = list.secrets.iter().map(|it| {
        [
            it.service.to_string(),
            it.kind.to_string(),
            it.state.to_string(),
            or_dash(it.set),
            listed(&it.capabilities),
        ]
    });
    output.result(list, || table(["SERVICE", "KIND", "STATE", "SET", "FOR"], rows, None));
}

fn read_value(service: &Name) -> Result<Secret> {
    let unreadable =
        |why: std::io::Error| Failure::usage(format!("the secret cannot be read: {why}"));
    if stdin().is_terminal() {
        return rpassword::prompt_password(format!("Secret for `{service}` (not shown): "))
            .map(Secret::new)
            .map_err(unreadable);
    }
    let value = Secret::new(
        std::io::read_to_string(stdin().take(MAX_INPUT_BYTES + 1)).map_err(unreadable)?,
    );
    match value.expose().trim().len() {
        0 => Err(Failure::usage("stdin is empty: pipe the secret in, or run this in a terminal")),
        _ if value.expose().len() as u64 > MAX_INPUT_BYTES => {
            Err(Failure::usage("stdin holds over 4 MiB"))
        }
        _ => Ok(value),
    }
}
