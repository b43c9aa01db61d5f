//! Where the master key is. A token or a service is asked only at start, and when the root key changes.

mod aws_kms;
mod pkcs11;
mod vault;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::time::Duration;

use reqwest::{Client, Request, StatusCode};
use serde::Deserialize;
use surety_base::address::is_https_or_loopback;
use surety_base::settings::SecretSource;
use surety_base::settings::file::{read_secret, read_text};
use surety_base::{Secret, causes};
use surety_net::outbound::{self, Route};
use surety_protocol::runtime::scrub::Scrubber;
use surety_store::{MasterKey, StoreError};
use url::Url;
use zeroize::Zeroizing;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 64 << 10;

/// The setting `master_key`.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub enum MasterKeySource {
    Secret(SecretSource),
    Service(Box<ServiceKey>),
}

#[derive(Clone, Debug)]
pub struct ServiceKey {
    /// As it was written. It holds no secret.
    text: String,
    address: Address,
}

#[derive(Clone, Debug)]
enum Address {
    Pkcs11(pkcs11::Address),
    Vault(vault::Address),
    AwsKms(aws_kms::Address),
}

impl TryFrom<String> for MasterKeySource {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let text = text.trim().to_owned();
        if text.contains("pin-value") {
            return Err(
                "a PIN in the settings would reach logs: use `pin-source=file:PATH` or `env:NAME`"
                    .into(),
            );
        }
        let (scheme, rest) = text.split_once(':').unwrap_or_default();
        let (key, query) = rest.split_once('?').unwrap_or((rest, ""));
        let options = || Options::parse(query, '&');
        let address = match scheme.to_ascii_lowercase().as_str() {
            "pkcs11" => Address::Pkcs11(pkcs11::Address::parse(key, options()?)?),
            "vault" => Address::Vault(vault::Address::parse(key, options()?)?),
            "aws-kms" => Address::AwsKms(aws_kms::Address::parse(key, options()?)?),
            _ => {
                let unknown = |why| {
                    format!(
                        "{why}, or name a key that starts with `pkcs11:`, `vault:` or `aws-kms:`"
                    )
                };
                return SecretSource::try_from(text).map(Self::Secret).map_err(unknown);
            }
        };
        Ok(Self::Service(ServiceKey { text, address }.into()))
    }
}

impl fmt::Display for MasterKeySource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Secret(source) => source.fmt(f),
            Self::Service(key) => f.write_str(&key.text),
        }
    }
}

impl MasterKeySource {
    /// Reads the files that it names, from `folder`. It asks no service yet.
    pub(crate) fn open(
        &self,
        folder: &Path,
        route: impl Fn() -> Result<Route, String>,
    ) -> Result<MasterKey, String> {
        let secret = |source| read_secret(source, folder).map_err(|why| why.to_string());
        let client = |url: &Url, ca: &Option<String>| {
            let ca = ca.as_ref().map(|path| read_text(&folder.join(path))).transpose();
            let builder = route()?.builder(url, ca.map_err(|why| why.to_string())?.as_deref());
            builder
                .map_err(|why| why.to_string())?
                .timeout(TIMEOUT)
                .build()
                .map_err(|why| causes(&why))
        };
        let address = match self {
            Self::Service(key) => &key.address,
            Self::Secret(source) => {
                let wrong = || {
                    format!(
                        "`{source}` does not hold 64 hex digits, as from `openssl rand -hex 32`"
                    )
                };
                return MasterKey::parse(&secret(source)?).ok_or_else(wrong);
            }
        };
        Ok(match address {
            Address::Pkcs11(it) => MasterKey::kept_by(it.token(folder, secret(&it.pin)?)),
            Address::Vault(it) => {
                MasterKey::kept_by(it.transit(client(&it.url, &it.ca)?, secret(&it.token)?))
            }
            Address::AwsKms(it) => MasterKey::kept_by(it.kms(client(&it.url, &it.ca)?, route()?)),
        })
    }
}

/// `NAME=VALUE` pairs, percent-encoded. No error repeats a value, since a person may have pasted a secret there.
struct Options(BTreeMap<String, String>);

impl Options {
    fn parse(text: &str, separator: char) -> Result<Self, String> {
        let mut options = BTreeMap::new();
        for pair in text.split(separator).filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').ok_or("write each option as `NAME=VALUE`")?;
            let value = percent_encoding::percent_decode_str(value).decode_utf8_lossy();
            if options.insert(name.to_owned(), value.into_owned()).is_some() {
                return Err(format!("`{name}` is given twice"));
            }
        }
        Ok(Self(options))
    }

    fn take(&mut self, name: &str) -> Option<String> {
        self.0.remove(name)
    }

    fn secret(&mut self, name: &str) -> Result<Option<SecretSource>, String> {
        self.take(name)
            .map(SecretSource::try_from)
            .transpose()
            .map_err(|why| format!("`{name}`: {why}"))
    }

    fn finish(self, known: &str) -> Result<(), String> {
        self.0.keys().next().map_or(Ok(()), |name| {
            Err(format!("`{name}` is not an option here: there are {known}"))
        })
    }
}

fn server_address(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| {
        is_https_or_loopback(url) && url.username().is_empty() && url.password().is_none()
    });
    url.ok_or_else(|| {
        "the server's address must start with `https://`, and hold no user or password".to_owned()
    })
}

async fn ask(
    http: &Client,
    request: Request,
) -> Result<(StatusCode, Zeroizing<Vec<u8>>), StoreError> {
    let server = request.url().origin().ascii_serialization();
    let down = |error: reqwest::Error| {
        StoreError::KeyServiceDown(format!("{server}: {}", causes(&error.without_url())))
    };
    let response = http.execute(request).await.map_err(down)?;
    let status = response.status();
    let body = outbound::read_body(response, MAX_REPLY_BYTES).await.map_err(down)?;
    Ok((status, body.unwrap_or_default().into()))
}

/// For a server that answered, but not with what was asked for. It may have repeated any of what it was `sent`.
fn failure(url: &Url, status: StatusCode, said: &str, sent: &[Secret]) -> StoreError {
    let said = &Scrubber::new(sent).clean(said.as_bytes());
    let message = format!(
        "{} answered {status}: {}",
        url.origin().ascii_serialization(),
        surety_base::excerpt(said, 300)
    );
    match status.as_u16() {
        408 | 429 | 500.. => StoreError::KeyServiceDown(message),
        _ => StoreError::KeyServiceRefused(message),
    }
}
