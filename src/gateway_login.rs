//! Which saved login goes to which gateway.
//!
//! `surety login --gateway NAME` knows no address. So a login is bound to the first address whose gateway has that name,
//! and its token is sent nowhere else.

use std::io::ErrorKind;

use serde::Deserialize;
use surety_base::{AgentName, Code, Digest, causes};
use surety_cli::failure::{Failure, Result};
use surety_cli::files::wrong;
use surety_cli::output::notice;
use surety_net::outbound;
use url::Url;

use crate::saved_login::{SavedLogin, path};

const PREFIX: &str = "gateway-login-";
const METADATA: &str = "/.well-known/oauth-protected-resource/mcp";
const MAX_METADATA_BYTES: usize = 64 << 10;
const METADATA_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(30);

/// RFC 9728.
#[derive(Deserialize)]
struct Metadata {
    resource_name: AgentName,
}

/// The file of a login that no address has used yet.
pub(crate) fn unbound(name: &AgentName) -> String {
    format!("{PREFIX}{name}.json")
}

/// The login for the gateway at `url`, and its file.
pub(crate) async fn bind(http: &reqwest::Client, url: &Url) -> Result<(SavedLogin, String)> {
    if !has_any() {
        let fix = "run `surety login --gateway NAME`, or set SURETY_TOKEN";
        return Err(Failure::new(Code::NotSignedIn, fix));
    }
    let origin = url.origin().ascii_serialization();
    let name = name_at(http, &origin).await?;
    let (new, bound) =
        (unbound(&name), format!("{PREFIX}{name}@{}.json", Digest::of(&origin).to_hex()));
    match (SavedLogin::load(&new)?, SavedLogin::load(&bound)?) {
        // Staging and production often share their gateways' names.
        (Some(new), Some(own)) if new.url != own.url => notice(&format!(
            "{origin} keeps its login at {}, and does not get the newer one at {}. If the broker has moved, delete {}.",
            own.url,
            new.url,
            path(&bound)?.display()
        )),
        (Some(_), _) => match std::fs::rename(path(&new)?, path(&bound)?) {
            // `NotFound` means that another bridge was quicker.
            Err(why) if why.kind() != ErrorKind::NotFound => return Err(wrong(&path(&new)?)(why)),
            _ => {}
        },
        (None, _) => {}
    }
    let login = SavedLogin::load(&bound)?.ok_or_else(|| {
        let why = format!("{origin} has no login, and each goes to one address only: run `surety login --gateway {name}`");
        Failure::new(Code::NotSignedIn, why)
    })?;
    Ok((login, bound))
}

fn has_any() -> bool {
    let files = path("").ok().and_then(|folder| folder.read_dir().ok());
    files
        .into_iter()
        .flatten()
        .flatten()
        .any(|it| it.file_name().to_string_lossy().starts_with(PREFIX))
}

async fn name_at(http: &reqwest::Client, origin: &str) -> Result<AgentName> {
    let address = format!("{origin}{METADATA}");
    let read = async {
        let response = http.get(&address).timeout(METADATA_TIMEOUT).send().await?;
        outbound::read_body(response.error_for_status()?, MAX_METADATA_BYTES).await
    };
    let failed = |why: String| {
        Failure::unavailable(format!("{address} names no gateway, so check `--gateway`: {why}"))
    };
    let body = read.await.map_err(|why| failed(causes(&why.without_url())))?;
    let body = body.ok_or_else(|| failed("the reply is over 64 KiB".to_owned()))?;
    let metadata: Metadata =
        serde_json::from_slice(&body).map_err(|why| failed(why.to_string()))?;
    Ok(metadata.resource_name)
}
