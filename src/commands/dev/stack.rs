//! A broker, a runtime, an issuer and sample services in one process. They talk
//! over loopback through the same routes as in production.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use axum::Router;
use surety_base::settings::Source;
use surety_base::{AgentName, Carried, Code, Name, Secret, TenantId};
use surety_broker::ADMIN_ROLE;
use surety_cli::failure::{Failure, Result};
use surety_cli::files::{write_private, write_public};
use surety_cli::output::warning;
use surety_cli::serving::listen;
use surety_client::{BrokerAddress, Client, Environment, Verifier};
use surety_project::Project;
use surety_project::definition::Definition;
use surety_project::folder::ProjectFolder;
use surety_project::overrides::{self, Override, quoted};
use surety_protocol::api::secrets::{NewSecret, SecretState};
use surety_protocol::{CredentialKind, routes};
use surety_runtime::{GatewayConfig, Runtime};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::issuer::{AUDIENCE, Issuer};
use super::payments::Payments;
use super::process_machine::ProcessMachine;
use super::reload::{Installer, load};
use super::sign_in::SignIn;
use super::state::{Ready, State};
use super::{Args, TENANT};
use crate::commands::broker::Setup;
use crate::commands::runtime::{Machine, new_settings};

/// Who the ledger says installed the project.
const INSTALLER: &str = "surety-dev";

pub(crate) struct Stack {
    pub(crate) ready: Ready,
    pub(crate) broker: BrokerAddress,
    pub(crate) machine: Machine,
    pub(crate) payments: Vec<Arc<Payments>>,
    pub(super) installer: Installer,
    /// Dropping them stops them.
    _servers: JoinSet<()>,
    _state: State,
}

/// The part of the stack that is up so far.
struct Starting<'a> {
    args: &'a Args,
    state: State,
    servers: JoinSet<()>,
}

impl Stack {
    /// The runtime is attested, and the caller serves it.
    pub(crate) async fn start(args: &Args) -> Result<(Self, Runtime)> {
        if args
            .overrides
            .iter()
            .any(|it| it.under("runtime").and_then(|it| it.under("health_listen")).is_some())
        {
            return Err(Failure::usage(
                "`dev` does not serve `runtime.health_listen`: use `surety runtime serve` for health checks and metrics",
            ));
        }
        let is_projects =
            |change: &&Override| change.under("broker").or(change.under("runtime")).is_none();
        let mut overrides: Vec<Override> =
            args.overrides.iter().filter(is_projects).cloned().collect();
        let ProjectFolder { settings, definitions, .. } = load(&args.dir, &overrides).await?;

        let mut starting =
            Starting { args, state: State::open(&args.state)?, servers: JoinSet::new() };
        let for_console = starting.state.listen("console").await?;
        let console = format!("http://{}{}", address(&for_console)?, surety_console::paths::INBOX);
        let issuer = starting.issuer(&settings, &console).await?;
        let (url, ca_pem) = starting.broker(&issuer, for_console).await?;
        let listeners = starting.sample_listeners(&settings).await?;
        let samples = listeners
            .iter()
            .map(|(name, listener)| Ok((name.clone(), format!("http://{}", address(listener)?))));
        let samples: BTreeMap<Name, String> = samples.collect::<Result<_>>()?;
        let machine = starting.machine(&url).await?;

        let folder = starting.state.folder.clone();
        let profile = folder.join("simulated-dev.toml");
        write_public(&profile, machine.simulators_profile().unwrap_or_default())?;
        overrides.extend(
            samples
                .iter()
                .map(|(name, url)| Override::new(&["services", name.as_str(), "url"], url)),
        );
        let broker = BrokerAddress::new(&url, &ca_pem)?;
        let admin = Client::new(
            &broker,
            Secret::new(issuer.token(&name(INSTALLER)?, &[name(ADMIN_ROLE)?].into())?),
        )?;
        let process_machine = ProcessMachine::new(starting.runtime_settings(&url, true)?, &folder);
        let installer =
            Installer { dir: args.dir.clone(), overrides, profile, admin, process_machine };
        let mut installed = installer.install().await.map_err(|mut why| {
            if why.reason.code == Code::RecoveryRequired {
                why.reason.message +=
                    &format!(" (with `--config {}`)", folder.join("broker.toml").display());
            }
            why
        })?;
        if store_placeholder_keys(&settings, &samples, &installer.admin).await? {
            // For its warnings, which have changed.
            installed = installer.install().await?;
        }
        installed.warnings.iter().for_each(warning);

        let payments = starting.samples(&settings, listeners, &broker, &installer.admin).await?;
        let mut runtime = machine.attest().await?;
        let gateways = starting.gateways(&definitions, &mut runtime).await?;

        let users = users(&settings)?;
        let tokens =
            users.iter().map(|(user, roles)| Ok((user.clone(), issuer.token(user, roles)?)));
        let ready = Ready {
            ca: folder.join("ca.pem"),
            jwks: format!("{url}{}", routes::JWKS),
            url,
            console,
            console_link: SignIn::link(&issuer),
            mcp: gateways.values().next().map(|url| format!("{url}/mcp")),
            gateways,
            tokens: tokens.collect::<Result<_>>()?,
            default_user: settings
                .dev
                .default_user
                .or(users.into_keys().next())
                .map_or(name(INSTALLER), Ok)?,
            samples,
            state: folder,
        };
        starting.state.announce(&ready)?;
        let Starting { servers: _servers, state: _state, .. } = starting;
        Ok((Self { ready, broker, machine, payments, installer, _servers, _state }, runtime))
    }
}

impl Starting<'_> {
    async fn issuer(&mut self, project: &Project, console: &str) -> Result<Issuer> {
        let listener = self.state.listen("issuer").await?;
        let issuer = Issuer::open(
            &self.state.folder,
            format!("http://{}", address(&listener)?),
            project.dev.sign_in.clone(),
        )?;
        self.serve(
            listener,
            issuer.router()?.merge(SignIn::router(
                issuer.clone(),
                users(project)?,
                console.to_owned(),
            )),
        );
        Ok(issuer)
    }

    /// Returns the broker's address and its CA certificate.
    async fn broker(
        &mut self,
        issuer: &Issuer,
        for_console: TcpListener,
    ) -> Result<(String, String)> {
        let listener = match self.args.listen {
            Some(address) => listen(address).await?,
            None => self.state.listen("broker").await?,
        };
        let (address, console) = (address(&listener)?, address(&for_console)?);
        let text = format!(
            r#"environment = "development"
url = "https://{address}"
listen = "{address}"
other_names = ["localhost"]
trust_domain = "surety.dev.internal"
database = {}
master_key = "file:master.key"
claim_seconds = 3
witness.file = "witness.txt"
console.url = "http://{console}"
[issuers.dev]
url = "{}"
audience = "{AUDIENCE}"
client_id = "{AUDIENCE}"
tenant = "{TENANT}"
roles_claim = "roles"
"#,
            quoted(self.args.database.as_deref().unwrap_or("surety.db")),
            issuer.url,
        );
        let source = self.overridden("broker", &text)?;
        let setup = Setup::create(&source, &self.state.folder)?;
        // For `surety broker keys`. It may hold a database's password.
        let config = self.state.folder.join("broker.toml");
        write_private(&config, source.text())?;
        let (url, ca_pem) = (setup.settings.origin(), setup.initialise().await?);
        write_public(&self.state.folder.join("ca.pem"), &ca_pem)?;
        let broker = setup.open(&config).await?;
        self.servers.spawn(broker.serve(listener, Some(for_console), std::future::pending()));
        Ok((url, ca_pem))
    }

    /// One for each service that has a sample and no address.
    async fn sample_listeners(&mut self, project: &Project) -> Result<BTreeMap<Name, TcpListener>> {
        let mut listeners = BTreeMap::new();
        for (name, service) in &project.services {
            if let (None, Some(_)) = (&service.url, service.sample) {
                listeners
                    .insert(name.clone(), self.state.listen(&format!("services.{name}")).await?);
            }
        }
        Ok(listeners)
    }

    async fn samples(
        &mut self,
        project: &Project,
        mut listeners: BTreeMap<Name, TcpListener>,
        broker: &BrokerAddress,
        admin: &Client,
    ) -> Result<Vec<Arc<Payments>>> {
        let mut started = Vec::new();
        for (name, service) in &project.services {
            let Some(listener) = listeners.remove(name) else { continue };
            if let Some(script) = &service.script {
                self.serve(listener, super::script::router(self.args.dir.join(script.as_str()))?);
                continue;
            }
            // Keys that the developer has made go on working.
            let key = admin.service_key(name, u32::MAX).await?;
            let verifier = Verifier::builder(broker, service.audience(name), key)
                .environment(Environment::Development)
                .allow_simulated();
            let payments = Arc::<Payments>::default();
            self.serve(listener, payments.clone().router(&verifier.start().await?));
            started.push(payments);
        }
        Ok(started)
    }

    /// Returns the address of each.
    async fn gateways(
        &mut self,
        definitions: &[Definition],
        runtime: &mut Runtime,
    ) -> Result<BTreeMap<AgentName, String>> {
        let mut addresses = BTreeMap::new();
        for name in definitions
            .iter()
            .map(Definition::manifest)
            .filter(|it| it.gateway.is_some())
            .map(|it| it.name.clone())
        {
            let listener = self.state.listen(&format!("gateways.{name}")).await?;
            let address = format!("http://{}", address(&listener)?);
            let gateway = runtime.gateway(GatewayConfig {
                name: name.clone(),
                url: address.parse().map_err(Failure::usage)?,
                tls: None,
            });
            self.servers.spawn(async { match gateway.serve(listener).await {} });
            addresses.insert(name, address);
        }
        Ok(addresses)
    }

    /// Its settings are written out, so that `surety runtime check` can use them too.
    async fn machine(&self, broker: &str) -> Result<Machine> {
        let source = self.runtime_settings(broker, false)?;
        write_public(&self.state.folder.join("runtime.toml"), source.text())?;
        Machine::open(&source, &self.state.folder).await
    }

    fn runtime_settings(&self, broker: &str, processes: bool) -> Result<Source> {
        let tenant: TenantId = TENANT.parse().map_err(Failure::usage)?;
        let mut text =
            new_settings(broker, Path::new("ca.pem"), &tenant, self.args.platform, processes);
        text.extend(processes.then_some("simulator.state = \"simulator-processes\"\n"));
        text.extend(self.args.fault.map(|fault| format!("simulator.fault = \"{fault}\"\n")));
        self.overridden("runtime", &text)
    }

    fn overridden(&self, part: &str, text: &str) -> Result<Source> {
        let own: Vec<Override> =
            self.args.overrides.iter().filter_map(|change| change.under(part)).collect();
        let name = format!("the settings of dev's {part}");
        Ok(overrides::apply(&name, &Source::new(&name, text), &own)?)
    }

    fn serve(&mut self, listener: TcpListener, router: Router) {
        self.servers.spawn(async { drop(axum::serve(listener, router).await) });
    }
}

/// So that a sample stands in for a service that takes an API key. Returns whether it stored any.
async fn store_placeholder_keys(
    project: &Project,
    samples: &BTreeMap<Name, String>,
    admin: &Client,
) -> Result<bool> {
    let is_keyed = |name: &Name| {
        samples.contains_key(name)
            && project
                .services
                .get(name)
                .is_some_and(|it| it.credential.kind() == CredentialKind::ApiKey)
    };
    let mut lacking =
        if samples.keys().any(is_keyed) { admin.secrets().await?.secrets } else { Vec::new() };
    lacking.retain(|it| is_keyed(&it.service) && it.state != SecretState::Ready);
    for secret in &lacking {
        admin
            .set_secret(
                &secret.service,
                &NewSecret {
                    value: Carried(Secret::new("a-key-for-a-sample")),
                    capabilities: BTreeSet::new(),
                },
            )
            .await?;
    }
    Ok(!lacking.is_empty())
}

/// The project's users, or else one who has every role that a purpose asks for.
fn users(project: &Project) -> Result<BTreeMap<Name, BTreeSet<Name>>> {
    if !project.dev.users.is_empty() {
        return Ok(project.dev.users.clone());
    }
    let roles = project.purposes.values().flat_map(|purpose| purpose.roles.iter().cloned());
    Ok([(name("developer")?, roles.chain([name(ADMIN_ROLE)?]).collect())].into())
}

/// Where this machine reaches `listener`.
fn address(listener: &TcpListener) -> Result<SocketAddr> {
    let mut address = listener.local_addr().map_err(Failure::unavailable)?;
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    Ok(address)
}

fn name(text: &str) -> Result<Name> {
    text.parse().map_err(Failure::usage)
}
