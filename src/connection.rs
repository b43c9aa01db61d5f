//! Which broker a command talks to, and as whom.

use std::path::PathBuf;

use surety_base::{Code, Secret};
use surety_cli::failure::{Failure, Result};
use surety_client::Client;
use surety_net::BrokerAddress;
use tokio::sync::watch;

use crate::commands::dev::{Ready, STATE_FOLDER};
use crate::gateway_address::GatewayAddress;
use crate::saved_login::{LOGIN, SavedLogin};

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub(crate) struct Connection {
    /// The broker's address [default: a running `surety dev`, or else the last login's]
    #[arg(long, global = true, env = "SURETY_URL")]
    url: Option<String>,
    /// The broker's CA certificate
    #[arg(long, global = true, env = "SURETY_CA", value_name = "FILE")]
    ca: Option<PathBuf>,
    /// A token from your identity provider
    #[arg(long, global = true, env = "SURETY_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// The state folder of `surety dev` [default: the nearest `.surety`]
    #[arg(long, global = true, env = "SURETY_STATE", value_name = "DIR")]
    state: Option<PathBuf>,
    /// Act as this user of `surety dev`
    #[arg(id = "as", long = "as", global = true, value_name = "USER")]
    user: Option<String>,
}

// A family of commands that all talk to a broker. A doc comment here would replace each one's help.
#[derive(clap::Args)]
pub(crate) struct Connected<C: clap::Subcommand> {
    #[command(subcommand)]
    pub(crate) command: C,
    #[command(flatten)]
    pub(crate) connection: Connection,
}

/// A broker that this machine already has a token for.
enum Known {
    Dev(Box<Ready>),
    Login(Box<SavedLogin>),
}

enum Token {
    Fixed(Secret),
    Saved(Box<SavedLogin>),
}

impl Connection {
    pub(crate) async fn client(&self) -> Result<Client> {
        let (broker, token) = self.resolve()?;
        let login = match token {
            Token::Fixed(token) => return Ok(Client::new(&broker, token)?),
            Token::Saved(login) => login.fresh(LOGIN, "surety login").await?,
        };
        let client = Client::new(&broker, login.token.clone())?;
        let shared = client.clone();
        login.keep_fresh(LOGIN.to_owned(), move |token| shared.set_token(token));
        Ok(client)
    }

    /// The MCP address of the gateway of the `dev` that runs here, if one does.
    pub(crate) fn dev_gateway(&self) -> Result<Option<String>> {
        let Some(Known::Dev(dev)) = self.known()? else { return Ok(None) };
        Ok(dev.mcp)
    }

    /// Never that of a plain `surety login`, which would work at the broker too.
    pub(crate) async fn gateway_token(
        &self,
        gateway: &GatewayAddress,
    ) -> Result<watch::Receiver<Secret>> {
        if let Some(token) = self.given_token() {
            return Ok(watch::channel(Secret::new(token)).1);
        }
        let known = self.known();
        if let Ok(Some(Known::Dev(dev))) = &known
            && dev.has_gateway_at(gateway.url())
        {
            return Ok(watch::channel(dev.token(self.user.as_deref())?).1);
        } else if self.user.is_some() {
            return Err(Failure::usage(
                "`--as` picks a user of `surety dev`, and none that runs here has this gateway",
            ));
        }
        let (file, command) = (gateway.login_file(), gateway.login_command());
        let login = SavedLogin::load(&file)?.ok_or_else(|| {
            // A user who gives `--state` wants `dev`, so say that it is not running.
            if let (Some(_), Err(why)) = (&self.state, known) {
                return why;
            }
            Failure::new(
                Code::NotSignedIn,
                format!("this address has no login: run `{command}`, or set SURETY_TOKEN"),
            )
        })?;
        let login = login.fresh(&file, &command).await?;
        let (sender, receiver) = watch::channel(login.token.clone());
        login.keep_fresh(file, move |token| drop(sender.send_replace(token)));
        Ok(receiver)
    }

    fn given_url(&self) -> Option<&str> {
        self.url.as_deref().filter(|url| !url.is_empty())
    }

    pub(crate) fn given_token(&self) -> Option<&str> {
        self.token
            .as_deref()
            .map(str::trim)
            .filter(|token| !token.is_empty() && self.user.is_none())
    }

    fn resolve(&self) -> Result<(BrokerAddress, Token)> {
        let url = self.given_url();
        let ca = self.ca.as_deref().filter(|path| !path.as_os_str().is_empty());
        let token = self.given_token();
        if let (Some(url), Some(ca), Some(token)) = (url, ca, token) {
            return Ok((BrokerAddress::load(url, ca)?, Token::Fixed(Secret::new(token))));
        }
        let Some(known) = self.known()? else {
            return Err(match (url, ca) {
                _ if self.user.is_some() => {
                    Failure::usage("`--as` picks a user of `surety dev`, and none is running here")
                }
                (None, _) => Failure::unavailable(
                    "no broker is known: start `surety dev`, run `surety login`, or set SURETY_URL",
                ),
                (_, None) => Failure::usage(
                    "the broker's certificate is not known: set SURETY_CA or `--ca` to its `ca.pem`",
                ),
                _ => Failure::new(Code::NotSignedIn, "run `surety login`, or set SURETY_TOKEN"),
            });
        };
        let (broker, own_token) = match known {
            Known::Dev(dev) => (
                BrokerAddress::load(&dev.url, ca.unwrap_or(&dev.ca))?,
                Token::Fixed(dev.token(self.user.as_deref())?),
            ),
            Known::Login(login) => match ca {
                Some(ca) => (BrokerAddress::load(&login.url, ca)?, Token::Saved(login)),
                None => (BrokerAddress::new(&login.url, &login.ca_pem)?, Token::Saved(login)),
            },
        };
        Ok((broker, token.map_or(own_token, |it| Token::Fixed(Secret::new(it)))))
    }

    /// A stored token only ever goes to the address that it was stored for.
    fn known(&self) -> Result<Option<Known>> {
        let url = self.given_url();
        let wanted = |known: &str| {
            url.is_none_or(|url| url.trim_end_matches('/').eq_ignore_ascii_case(known))
        };
        if let Some(state) = self.state.clone().or_else(nearest_state) {
            match Ready::find(&state)? {
                Some(dev) if wanted(&dev.url) => return Ok(Some(Known::Dev(Box::new(dev)))),
                // Going on to a login would send a command that was meant for `dev` to a real broker.
                None if url.is_none() => {
                    let fix = "start it, or name another broker with `--url`";
                    return Err(Failure::unavailable(format!(
                        "`surety dev` is not running in {}: {fix}",
                        state.display()
                    )));
                }
                _ => {}
            }
        }
        Ok(SavedLogin::load(LOGIN)?
            .filter(|login| wanted(&login.url) && self.user.is_none())
            .map(|login| Known::Login(Box::new(login))))
    }
}

fn nearest_state() -> Option<PathBuf> {
    let here = std::env::current_dir().ok()?;
    here.ancestors().map(|folder| folder.join(STATE_FOLDER)).find(|state| state.is_dir())
}
