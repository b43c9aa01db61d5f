//! `surety runtime`: the commands of `surety-runtime`, with simulators, and those that set one up.

mod machine;

pub(crate) use machine::Machine;
use std::path::{Path, PathBuf};

use serde_json::json;
use surety_base::TenantId;
use surety_base::settings::file::{folder_of, read_source};
use surety_cli::failure::{Exit, Result};
use surety_cli::files::{as_seen_from, write_public, wrong};
use surety_cli::hardware::Hardware;
use surety_cli::output::Output;
use surety_net::BrokerAddress;
use surety_project::overrides::quoted;
use surety_runtime::command::SettingsFile;
use surety_verify::verify::Trust;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Write a runtime's settings
    Init(InitArgs),
    /// Print a platform profile that accepts this machine as it is now
    Profile {
        /// Write it to this file instead
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
        #[command(flatten)]
        trust: Trust,
        #[command(flatten)]
        file: SettingsFile,
    },
    #[command(flatten)]
    Operate(surety_runtime::command::Command),
}

pub(crate) async fn execute(command: Command, output: Output) -> Result<Exit> {
    match command {
        Command::Init(args) => init(&args, output)?,
        Command::Profile { out, trust, file } => {
            let machine =
                Machine::open(&read_source(&file.config)?, folder_of(&file.config)).await?;
            let profile = machine.profile(&trust).await?;
            out.iter().try_for_each(|path| write_public(path, &profile))?;
            output.result(&json!({"profile": profile}), || match &out {
                Some(path) => format!(
                    "Wrote {0}. Install it with `surety broker apply DIR --profile {0}`.",
                    path.display()
                ),
                None => profile.clone(),
            });
        }
        Command::Operate(command) => {
            return command
                .execute_with(|it| Ok(machine::open_device(it)?.attester()), output)
                .await;
        }
    }
    Ok(Exit::Done)
}

#[derive(clap::Args)]
pub(crate) struct InitArgs {
    /// The broker's address
    #[arg(long, env = "SURETY_URL")]
    url: String,
    /// The broker's CA certificate
    #[arg(long, env = "SURETY_CA", value_name = "FILE")]
    ca: PathBuf,
    /// The tenant whose runs it executes
    #[arg(long, default_value = "default")]
    tenant: TenantId,
    /// What it attests with
    #[arg(long, default_value = "auto", ignore_case = true)]
    platform: Hardware,
    /// Let it run process agents. All that it runs is then at most `contained`
    #[arg(long)]
    processes: bool,
    #[command(flatten)]
    file: SettingsFile,
}

fn init(args: &InitArgs, output: Output) -> Result<()> {
    let config = &args.file.config;

    if config.exists() {
        return Err(wrong(config)("this runtime is set up already: edit the file, or delete it"));
    }
    let broker = BrokerAddress::load(&args.url, &args.ca)?;
    write_public(
        config,
        new_settings(
            &broker.origin(),
            &as_seen_from(folder_of(config), &args.ca)?,
            &args.tenant,
            args.platform,
            args.processes,
        ),
    )?;
    output.result(&json!({"config": config.to_string_lossy()}), || {
        format!(
            "Wrote {0}.\nNext: `surety runtime profile --config {0} --out FILE`.",
            config.display()
        )
    });
    Ok(())
}

pub(crate) fn new_settings(
    broker: &str,
    ca: &Path,
    tenant: &TenantId,
    platform: Hardware,
    processes: bool,
) -> String {
    let processes = if processes { "processes = true\n" } else { "" };
    let (broker, ca, tenant) = (quoted(broker), quoted(ca.display()), quoted(tenant));
    format!(
        "format = 1\nbroker = {broker}\nca = {ca}\ntenant = {tenant}\nplatform = \"{platform}\"\n{processes}"
    )
}
