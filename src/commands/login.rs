//! `surety login`.

use std::path::PathBuf;

use surety_base::settings::file::read_text;
use surety_base::settings::suggestion;
use surety_base::{AgentName, Code, Name};
use surety_cli::duration::Timeout;
use surety_cli::failure::{Exit, Failure, Result};
use surety_cli::output::{Output, notice, one_line};
use surety_client::{BrokerAddress, Client};
use surety_net::oauth::client::{OAuthClient, Session};
use surety_net::oauth::code_flow::CodeFlow;
use surety_net::oauth::device_flow::DeviceFlow;
use surety_protocol::api::admin::LoginOption;
use surety_protocol::api::secrets::Ticket;

use crate::gateway_address::GatewayAddress;
use crate::loopback_redirect::LoopbackRedirect;
use crate::saved_login::{LOGIN, SavedLogin};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The broker's address [default: the last login's]
    #[arg(long, env = "SURETY_URL", requires = "ca")]
    url: Option<String>,
    /// The broker's CA certificate
    #[arg(long, env = "SURETY_CA", value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Which of the broker's issuers to use, if it has several
    #[arg(long, value_name = "NAME")]
    issuer: Option<Name>,
    /// Get a token for this gateway alone, which `surety mcp` then uses
    #[arg(long, value_name = "NAME")]
    gateway: Option<AgentName>,
    /// The MCP address that gets that token [default: the `audience` of the gateway's issuer]
    #[arg(long, value_name = "URL", requires = "gateway")]
    gateway_url: Option<String>,
    /// Sign in through a browser on this machine, where the issuer blocks the device flow
    #[arg(long)]
    browser: bool,
    #[command(flatten)]
    timeout: Timeout,
}

pub(crate) async fn execute(args: Args, output: Output) -> Result<Exit> {
    let ca_pem = args.ca.as_deref().map(read_text).transpose()?;
    let (url, ca_pem) = match (args.url, ca_pem) {
        (Some(url), Some(ca_pem)) => (url, ca_pem),
        (_, ca_pem) => {
            let last = SavedLogin::load(LOGIN)?.ok_or_else(|| {
                Failure::usage("name the broker: `surety login --url https://... --ca ca.pem`")
            })?;
            (last.url, ca_pem.unwrap_or(last.ca_pem))
        }
    };
    let broker = BrokerAddress::new(&url, &ca_pem)?;
    let mut options = Client::login_options(&broker).await?;
    options.retain(|it| {
        args.gateway.as_ref().map_or(it.gateways.is_empty(), |name| it.gateways.contains(name))
    });
    let option = choose(options, args.issuer, args.gateway.as_ref())?;
    let gateway = match args.gateway {
        Some(name) => Some((name, gateway_address(args.gateway_url.as_deref(), &option)?)),
        None => None,
    };
    let signing_in = sign_in(OAuthClient::public(option)?, args.browser);
    let Ok(session) = tokio::time::timeout(args.timeout.timeout, signing_in).await else {
        let unanswered = Failure::new(Code::NotSignedIn, "the sign-in was not finished in time");
        return Err(Failure { exit: Exit::Waiting, ..unanswered });
    };
    let login = SavedLogin::new(broker.origin(), ca_pem, session?);
    if let Some((gateway, address)) = gateway {
        let (path, url) = (login.save_as(&address.login_file()).await?, address.url().as_str());
        output.result(&serde_json::json!({"gateway": gateway, "gateway_url": url}), || {
            format!(
                "Signed in at {} for `{gateway}`. The token goes to {url} alone, and is in {}.",
                login.url,
                path.display()
            )
        });
        return Ok(Exit::Done);
    }
    let account = Client::new(&broker, login.token.clone())?.account().await?;
    let path = login.save_as(LOGIN).await?;
    output.result(&account, || {
        let roles: Vec<&str> = account.roles.iter().map(Name::as_str).collect();
        let roles = if roles.is_empty() { "none".to_owned() } else { roles.join(", ") };
        let who = one_line(&account.subject);
        format!(
            "Signed in as {who}, tenant {}, roles: {roles}.\nThe token is in {}.",
            account.tenant,
            path.display()
        )
    });
    Ok(Exit::Done)
}

fn gateway_address(given: Option<&str>, option: &LoginOption) -> Result<GatewayAddress> {
    match given {
        Some(url) => GatewayAddress::parse(url, "--gateway-url"),
        None => GatewayAddress::parse(&option.audience, "audience").map_err(|_| {
            Failure::usage("the issuer's `audience` is not an address, so say where the token goes: add `--gateway-url https://HOST/mcp`")
        }),
    }
}

/// By the device flow, unless the issuer has none, as Cognito does not.
async fn sign_in(client: OAuthClient, in_a_browser: bool) -> Result<Session> {
    let found = client.discover().await?;
    if !in_a_browser && found.device_authorization_endpoint.is_some() {
        let flow = DeviceFlow::start(client, found).await?;
        let prompt = &flow.prompt;
        let page = prompt.verification_uri_complete.as_ref().unwrap_or(&prompt.verification_uri);
        notice(&one_line(&format!("Open {page} and confirm the code {}", prompt.user_code)));
        return Ok(flow.finish().await?);
    }
    let redirect = LoopbackRedirect::listen(client.option.redirect_port).await?;
    // Cognito and Entra take plain HTTP for this name alone.
    let address = format!("http://localhost:{}{}", redirect.port, Ticket::REDIRECT_PATH);
    let (flow, page) = CodeFlow::start(&client, found, address, false)?;
    notice(&format!("Open {page} in a browser on this machine."));
    let state = flow.state().to_owned();
    let code = (redirect.code(state.clone()).await)
        .map_err(|said| Failure::new(Code::NotSignedIn, format!("the issuer answered `{said}`")))?;
    Ok(flow.finish(&client, &state, &code).await?)
}

fn choose(
    mut options: Vec<LoginOption>,
    wanted: Option<Name>,
    gateway: Option<&AgentName>,
) -> Result<LoginOption> {
    let position = match &wanted {
        Some(wanted) => options.iter().position(|option| option.name == *wanted),
        None => (options.len() == 1).then_some(0),
    };
    match position {
        Some(position) => Ok(options.swap_remove(position)),
        None if options.is_empty() => {
            let purpose =
                gateway.map_or("its API".to_owned(), |it| format!("a gateway named `{it}`"));
            let fix = "set one in `broker.toml`, or put a token in SURETY_TOKEN";
            Err(Failure::new(
                Code::NotSignedIn,
                format!("no issuer of this broker has a `client_id` for {purpose}: {fix}"),
            ))
        }
        None => {
            let names = options.iter().map(|option| option.name.as_str());
            Err(Failure::usage(suggestion(wanted.as_ref().map_or("", Name::as_str), names))
                .within("--issuer"))
        }
    }
}
