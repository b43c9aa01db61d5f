//! `surety broker init`.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use serde_json::json;
use surety_base::Environment;
use surety_base::address::is_loopback;
use surety_base::settings::Source;
use surety_base::settings::file::folder_of;
use surety_broker::StartError;
use surety_cli::failure::{Exit, Result};
use surety_cli::files::{as_seen_from, write_private, write_public, wrong};
use surety_cli::output::{Output, notice};
use surety_project::overrides::{self, Override, quoted};
use url::{Host, Url};

use super::provider::IssuerArgs;
use super::setup::{spell_database, spell_master_key};
use super::{SettingsFile, Setup};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The address that users and runtimes will use, like `https://broker.example.com:8443`
    #[arg(long)]
    url: Url,
    #[command(flatten)]
    issuer: IssuerArgs,
    /// Where the master key is: `env:NAME`; `file:PATH`, which is made if it does not exist; or a key that starts with `pkcs11:`, `vault:` or `aws-kms:`
    #[arg(long, value_name = "SOURCE")]
    master_key: String,
    /// `production`, or `staging` to accept simulated hardware and loopback issuers
    #[arg(long, default_value = "production")]
    environment: Environment,
    /// A `postgres://` URL, or `env:NAME` or `file:PATH` for one [default: surety.db, in SQLite]
    #[arg(long, value_name = "URL")]
    database: Option<String>,
    /// A file of the ledger's checkpoints. In production, put it where no restore of the database reaches [default: witness.txt]
    #[arg(long, value_name = "FILE")]
    witness: Option<PathBuf>,
    /// Where to listen [default: the port of --url]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Any other setting of `broker.toml`, like `issuers.main.resource=https://surety.example.com`
    #[arg(long = "set", value_name = "KEY=VALUE")]
    overrides: Vec<Override>,
    #[command(flatten)]
    file: SettingsFile,
}

pub(super) async fn execute(args: Args, output: Output) -> Result<Exit> {
    let (config, folder) = (&args.file.config, folder_of(&args.file.config));
    if config.exists() {
        return Err(wrong(config)("this broker is set up already: run `surety broker serve`"));
    }
    let name = format!("the new {}", config.display());
    let source =
        overrides::apply(&name, &Source::new(&name, &args.settings(folder)?), &args.overrides)?;
    std::fs::create_dir_all(folder).map_err(wrong(folder))?;
    let setup = Setup::create(&source, folder)?;
    let ca = folder.join("ca.pem");
    write_public(&ca, setup.initialise().await?)?;
    // Last, so that an interrupted command can simply be run again.
    write_private(config, source.text())?;

    if args.environment == Environment::Production
        && setup.settings.witness.would_go_back_with(&setup.database)
    {
        notice(&format!(
            "warning: edit {} before you serve, or {}",
            config.display(),
            StartError::NoIndependentWitness
        ));
    }
    args.issuer
        .advice(&args.url)
        .iter()
        .for_each(|it| notice(&format!("At the identity provider, {it}.")));
    let (url, key) = (setup.settings.origin(), &setup.settings.master_key);
    output.result(&json!({"config": config.to_string_lossy(), "ca": ca.to_string_lossy(), "url": url}), || {
        let (config, ca) = (config.display(), ca.display());
        format!(
            "Wrote {config} and {ca}, and set up the database.\n\
             Back up the master key ({key}) apart from the database, which cannot be read without it.\n\
             Next: `surety broker serve --config {config}`, then `surety login --url {url} --ca {ca}`."
        )
    });
    Ok(Exit::Done)
}

impl Args {
    fn settings(&self, folder: &Path) -> Result<String> {
        let master_key =
            spell_master_key(&self.master_key, folder).map_err(|why| why.within("--master-key"))?;
        let database = self.database.as_ref().map(|text| spell_database(text, folder)).transpose();
        let database =
            database.map_err(|why| why.within("--database"))?.unwrap_or("surety.db".to_owned());
        let trust_domain = match self.url.host() {
            Some(Host::Domain(name)) => name,
            _ => "surety.internal",
        };
        let witness = self.witness.as_ref().map(|path| as_seen_from(folder, path)).transpose()?;
        let lines = [
            "format = 1".to_owned(),
            format!("environment = {}", quoted(self.environment.as_str())),
            format!("url = {}", quoted(self.url.as_str().trim_end_matches('/'))),
            format!("listen = {}", quoted(self.listen.unwrap_or_else(|| self.default_listen()))),
            format!("trust_domain = {}", quoted(trust_domain)),
            format!("database = {}", quoted(database)),
            format!("master_key = {}", quoted(master_key)),
            "\n[witness]\n# Keep it where no restore of the database or of this disk reaches it."
                .to_owned(),
            format!(
                "file = {}",
                quoted(witness.as_deref().unwrap_or(Path::new("witness.txt")).display())
            ),
        ];
        Ok(lines
            .into_iter()
            .chain(self.issuer.table(&self.url, folder)?)
            .map(|line| line + "\n")
            .collect())
    }

    fn default_listen(&self) -> SocketAddr {
        let address = match self.url.host() {
            Some(Host::Ipv6(address)) => address.into(),
            Some(Host::Ipv4(address)) if address.is_loopback() => address.into(),
            _ if is_loopback(&self.url) => Ipv4Addr::LOCALHOST.into(),
            _ => Ipv4Addr::UNSPECIFIED.into(),
        };
        SocketAddr::new(address, self.url.port().unwrap_or(443))
    }
}
