//! A gateway's MCP address. A login is saved for one such address, and its token goes to no other.

use surety_base::Digest;
use surety_base::address::is_https_or_loopback;
use surety_cli::failure::{Failure, Result};
use url::Url;

pub(crate) struct GatewayAddress(Url);

impl GatewayAddress {
    /// `flag` names the option that gave `text`.
    pub(crate) fn parse(text: &str, flag: &str) -> Result<Self> {
        let is_safe = |url: &Url| is_https_or_loopback(url) && url.password().is_none();
        Url::parse(text).ok().filter(is_safe).map(Self).ok_or_else(|| {
            Failure::usage(format!(
                "your token goes there, so write `{flag}` like `https://gateway.example.com/mcp`"
            ))
        })
    }

    pub(crate) fn url(&self) -> &Url {
        &self.0
    }

    pub(crate) fn login_file(&self) -> String {
        let address = Digest::of(self.0.as_str().trim_end_matches('/'));
        format!("gateway-login-{}.json", address.to_hex())
    }

    pub(crate) fn login_command(&self) -> String {
        format!("surety login --gateway NAME --gateway-url {}", self.0)
    }
}
