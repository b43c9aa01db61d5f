//! The real `oidc-provider`, and a user's way through its pages.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::Value;

use super::{Folder, Process, block_on, eventually, free_port, loopback_certificate, text};

pub(crate) struct OidcProvider {
    pub(crate) url: String,
    process: Process,
}

impl OidcProvider {
    pub(crate) const CLIENT_SECRET: &str = "canary+client/secret=0123456789";

    /// With a new signing key.
    pub(crate) fn start(folder: &Folder, port: u16, access_token_seconds: u32) -> Self {
        Self::with(folder, (port, access_token_seconds), "https://127.0.0.1/unused")
    }

    /// Its client `console` must use PKCE, and comes back to `redirect_uri`.
    pub(crate) fn for_console(folder: &Folder, port: u16, redirect_uri: &str) -> Self {
        Self::with(folder, (port, 3600), redirect_uri)
    }

    /// The same over HTTPS. It writes its new CA to the file `ca`.
    pub(crate) fn over_https(folder: &Folder, ca: &str, redirect_uri: &str) -> Self {
        let ((certificate, key, root), mut command) =
            (loopback_certificate(), Command::new("node"));
        folder.write(ca, root);
        command.env("TLS_CERTIFICATE", certificate.pem()).env("TLS_KEY", key.serialize_pem());
        Self::launch(folder, command, (free_port(), 3600), redirect_uri)
    }

    fn with(folder: &Folder, settings: (u16, u32), redirect_uri: &str) -> Self {
        Self::launch(folder, Command::new("node"), settings, redirect_uri)
    }

    fn launch(
        folder: &Folder,
        mut command: Command,
        (port, access_token_seconds): (u16, u32),
        redirect_uri: &str,
    ) -> Self {
        command.env("CONSOLE_REDIRECT_URI", redirect_uri);
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/node/oidc-provider.mjs"));
        command
            .args([port.to_string(), access_token_seconds.to_string()])
            .env("JWKS", folder.path("jwks.json"));
        let mut process = folder.spawn(command);
        Self { url: text(&process.first_line()["issuer"]).to_owned(), process }
    }

    /// What it has logged under `name`.
    pub(crate) fn events(&self, name: &str) -> Vec<Value> {
        self.process
            .log()
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok()?.get(name).cloned())
            .collect()
    }

    pub(crate) fn introspect(&self, token: &str) -> Value {
        block_on(self.about(token, "introspection").json()).unwrap()
    }

    pub(crate) fn revoke(&self, token: &str) {
        self.about(token, "revocation").error_for_status().unwrap();
    }

    fn about(&self, token: &str, endpoint: &str) -> reqwest::Response {
        let request = reqwest::Client::builder()
            .no_proxy()
            .build()
            .unwrap()
            .post(format!("{}/token/{endpoint}", self.url));
        let secret = surety_protocol::runtime::http::encode(Self::CLIENT_SECRET);
        block_on(async {
            request.basic_auth("crm-app", Some(secret)).form(&[("token", token)]).send().await
        })
        .unwrap()
    }
}

/// Opens the link that `command` prints, and answers each of the provider's pages as `user` would.
pub(crate) fn browse(command: &Process, user: &str, consents: bool) {
    let mut url = eventually("a link", || {
        Some(command.log().split_once("Open ")?.1.split_once(' ')?.0.to_owned())
    });
    let browser = reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .build()
        .unwrap();
    let (mut cookies, mut form) = (BTreeMap::new(), None::<Vec<(String, String)>>);
    for _ in 0..20 {
        let request = form.take().map_or(browser.get(&url), |form| browser.post(&url).form(&form));
        let jar: Vec<_> = cookies.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let response =
            block_on(async { request.header("cookie", jar.join("; ")).send().await }).unwrap();
        for cookie in response.headers().get_all("set-cookie") {
            let (name, value) =
                cookie.to_str().unwrap().split(';').next().unwrap().split_once('=').unwrap();
            cookies.insert(name.to_owned(), value.to_owned());
        }
        let here = response.url().clone();
        if let Some(location) = response.headers().get("location") {
            url = here.join(location.to_str().unwrap()).unwrap().into();
            continue;
        }
        let page = block_on(response.text()).unwrap();
        if ["Sign-in Success", "was interrupted", "Go back to the terminal"]
            .iter()
            .any(|end| page.contains(end))
        {
            return;
        }
        let attribute = |tag: &str, name: &str| {
            Some(tag.split_once(&format!("{name}=\""))?.1.split('"').next()?.to_owned())
        };
        url = here
            .join(&attribute(&page, "action").unwrap_or_else(|| panic!("{page}")))
            .unwrap()
            .into();
        let inputs = page.split("<input").skip(1).filter_map(|rest| rest.split('>').next());
        let mut fields: Vec<_> = inputs
            .filter_map(|tag| {
                Some((attribute(tag, "name")?, attribute(tag, "value").unwrap_or(user.into())))
            })
            .collect();
        if !consents && page.contains("name=\"abort\"") {
            fields.push(("abort".into(), "yes".into()));
        }
        form = Some(fields);
    }
    panic!("the provider's pages never ended");
}
