//! Users' connections, against `oidc-provider` with rotating refresh tokens.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::{Value, json};
use surety_base::{Carried, Secret};
use surety_protocol::api::secrets::{ConsentGiven, ConsentRequest};

use crate::harness::{
    Browser, Chromium, Dev, Folder, OidcProvider, Relay, Tool, block_on, browse, echo, eventually,
    free_port, postgres, provided, refusal, text,
};

struct Crm {
    dev: Dev,
    tool: Tool,
    provider: OidcProvider,
    /// In front of the token endpoint.
    relay: Relay,
}

impl Crm {
    fn start(access_token_seconds: u32, flags: &str) -> Option<Self> {
        provided("SURETY_TEST_NODE")?;
        let (folder, tool) = (Folder::talkative(), Tool::start());
        let provider = OidcProvider::start(&folder, free_port(), access_token_seconds);
        let relay = Relay::to(&provider.url);
        let credential = format!(
            "{{ kind = 'connection', authorization_url = '{0}/auth', token_url = '{1}/token', revocation_url = '{0}/token/revocation', client_id = 'crm-app', \
             client_authentication = 'client_secret_basic', connect_scopes = ['openid', 'offline_access'], parameters.prompt = 'consent' }}",
            provider.url, relay.url,
        );
        folder.service("crm", &tool.url, &credential);
        folder.action(
            "crm.read",
            "http = { method = 'GET', path = '/contacts' }\naccess.scopes = ['contacts.read']",
        );
        folder.action(
            "crm.write",
            "http = { method = 'POST', path = '/contacts' }\naccess.scopes = ['contacts.write']",
        );
        folder.spy_on("crm.write");
        let dev = Dev::with(folder, flags);
        dev.surety("connections connect crm").is_refused(1, "secret_missing");
        dev.set_secret("crm --as admin", OidcProvider::CLIENT_SECRET).succeeds();
        Some(Self { dev, tool, provider, relay })
    }

    fn connect(&self, flags: &str) -> Value {
        let mut command = self
            .dev
            .spawn(self.dev.command(&format!("connections connect crm --json {flags}"), &[]));
        browse(&command, "their-crm-account", true);
        command.first_line()
    }

    fn call(&self, capability: &str, flags: &str) -> crate::harness::Ran {
        self.dev.start(capability, flags, &json!({}))
    }

    fn state(&self) -> Value {
        self.dev.surety("connections list").succeeds()["secrets"][0]["state"].take()
    }

    fn refresh_tokens(&self) -> Vec<String> {
        self.provider.events("refresh_token").iter().map(|token| text(token).to_owned()).collect()
    }
}

#[test]
fn invariant_7_each_call_gets_its_own_scopes_and_the_refresh_token_stays_in_the_broker() {
    let Some(crm) = Crm::start(3600, "") else { return };
    assert_eq!(crm.state(), "missing");
    assert!(
        crm.call("crm.read", "")
            .fails_its_call("connection_required")
            .contains("surety connections connect crm")
    );
    assert_eq!(crm.connect("--capability crm.read")["capabilities"], json!(["crm.read"]));
    crm.call("crm.write", "").fails_its_call("connection_required");

    crm.connect("");
    for (capability, scope) in [
        ("crm.read", "contacts.read"),
        ("crm.write", "contacts.write"),
        ("crm.read", "contacts.read"),
    ] {
        crm.call(capability, "").succeeds();
        let token = crm.provider.introspect(crm.tool.requests().pop().unwrap().token());
        assert_eq!((text(&token["scope"]), text(&token["sub"])), (scope, "their-crm-account"));
    }
    assert_eq!(
        crm.refresh_tokens().len(),
        4,
        "two connections, and one refresh for each set of scopes"
    );
    crm.call("crm.read", "--as operator").fails_its_call("connection_required");

    crm.tool.script(echo);
    let runs = crm.dev.spy(json!({}));
    let mut secrets = crm.refresh_tokens();
    assert!(secrets.iter().all(|token| !format!("{:?}", crm.tool.requests()).contains(token)));
    secrets.extend(
        [OidcProvider::CLIENT_SECRET, crm.tool.requests().pop().unwrap().token()]
            .map(str::to_owned),
    );
    crm.dev.assert_never_shown(&secrets, &runs);
}

#[test]
fn a_connection_by_itself_authorises_nothing_and_is_nobody_elses_to_finish() {
    let Some(crm) = Crm::start(3600, "") else { return };
    crm.connect("--as auditor");
    crm.call("crm.read", "--as auditor").ends("denied", "missing_role");
    crm.connect("");
    crm.dev.surety("revoke connection crm/requester").succeeds();
    crm.call("crm.read", "").fails_its_call("revoked");
    assert_eq!((crm.refresh_tokens().len(), crm.tool.requests().len()), (2, 0));

    let service = "crm".parse().unwrap();
    let request = ConsentRequest { port: 1, capabilities: [].into() };
    let consent = block_on(crm.dev.client("requester").ask_consent(&service, &request)).unwrap();
    let given = ConsentGiven {
        ticket: consent.ticket,
        state: consent.state,
        code: Carried(Secret::new("made-up-code")),
    };
    assert_eq!(
        refusal(block_on(crm.dev.client("operator").connect(&service, &given))),
        "invalid_request"
    );
    assert_eq!(
        refusal(block_on(crm.dev.client("requester").connect(&service, &given))),
        "provider_refused"
    );
}

#[test]
fn concurrent_calls_never_lose_a_rotating_refresh_token() {
    let Some(database) = postgres() else { return };
    for flags in [String::new(), format!("--database {database}")] {
        // Too short to be kept for another call, so that every call refreshes.
        let Some(crm) =
            Crm::start(35, &format!("{flags} --set services.crm.provider_timeout_seconds=30"))
        else {
            return;
        };
        crm.connect("");
        let runs: Vec<_> = (0..8)
            .map(|index| crm.call(["crm.read", "crm.write"][index % 2], "--detach"))
            .inspect(|_| crm.relay.pause())
            .collect();
        crm.relay.resume();
        runs.iter().for_each(|run| _ = crm.dev.end_of(run.id()).succeeds());
        assert_eq!((crm.refresh_tokens().len(), crm.state()), (9, json!("ready")));
        assert!(
            crm.tool
                .requests()
                .iter()
                .all(|seen| crm.provider.introspect(seen.token())["active"] == true)
        );
    }
}

#[test]
fn a_refresh_that_outlasts_its_call_is_still_stored() {
    let Some(crm) = Crm::start(3600, "--set services.crm.provider_timeout_seconds=1") else {
        return;
    };
    crm.connect("");
    crm.relay.pause();
    crm.call("crm.read", "").fails_its_call("provider_unavailable");
    crm.relay.resume();
    eventually("the late refresh", || (crm.refresh_tokens().len() == 2).then_some(()));
    crm.dev.apply("");
    crm.call("crm.write", "").succeeds();
}

#[test]
fn a_connection_that_its_provider_has_ended_says_connect_again() {
    let Some(crm) = Crm::start(3600, "") else { return };
    crm.connect("");
    crm.call("crm.read", "").succeeds();
    crm.provider.revoke(&crm.refresh_tokens().pop().unwrap());
    crm.tool.script(|_| Some(StatusCode::UNAUTHORIZED.into_response()));
    assert!(
        crm.call("crm.read", "").fails_its_call("connection_required").contains("no longer works")
    );
    assert_eq!(
        [crm.state(), crm.dev.entries("secret").pop().unwrap()["state"].take()],
        ["connect_again", "connect_again"]
    );

    crm.tool.script(|_| None);
    crm.connect("");
    crm.call("crm.read", "").succeeds();
    let token = crm.refresh_tokens().pop().unwrap();
    assert_eq!(crm.provider.introspect(&token)["active"], true);
    // It is revoked with the secret that is stored then, and not the one of its last refresh.
    crm.dev.set_secret("crm --as admin", "a-secret-since-rotated").succeeds();
    crm.dev.surety("connections disconnect crm").succeeds();
    eventually("a try with the current secret", || {
        crm.dev
            .leases("")
            .pop()
            .filter(|lease| lease["error"].to_string().contains("invalid_client"))
    });
    crm.dev.set_secret("crm --as admin", OidcProvider::CLIENT_SECRET).succeeds();
    crm.call("crm.read", "").fails_its_call("connection_required");
    crm.dev.await_no_leases();
    assert_eq!(crm.provider.introspect(&token)["active"], false);
}

#[test]
fn the_console_and_an_erasure_each_end_a_connection_at_its_provider() {
    let Some(crm) = Crm::start(3600, "") else { return };
    let mut browser = Browser::at(&crm.dev, "requester");
    let is_ended = || {
        crm.dev.await_no_leases();
        crm.provider.introspect(&crm.refresh_tokens().pop().unwrap())["active"] == false
    };
    crm.connect("");
    assert!(browser.get("/console/authority").body.contains("crm.read") && !is_ended());
    let token = browser.form_token();
    let page = browser.send(
        "/console/disconnect",
        Some(&[("service", "crm"), ("kind", "connection"), ("form_token", &token)]),
        None,
    );
    assert!(page.status == 200 && !page.body.contains("crm.read") && is_ended());

    crm.connect("");
    crm.dev.surety("audit erase requester --as admin").succeeds();
    assert!(is_ended() && browser.get("/console").status == 401);
}

#[test]
fn in_chromium_a_user_revokes_a_connection_at_its_provider() {
    let Some((chromium, database)) = Chromium::find().zip(postgres()) else { return };
    let Some(crm) = Crm::start(3600, &format!("--database {database}")) else { return };
    crm.connect("");
    let is_active =
        || crm.provider.introspect(&crm.refresh_tokens().pop().unwrap())["active"] == true;
    assert!(is_active());
    chromium.browse("disconnect.mjs", text(&crm.dev.ready["console_link"]));
    crm.dev.await_no_leases();
    assert!(!is_active());
    crm.call("crm.read", "").fails_its_call("connection_required");
}

#[test]
fn disconnecting_also_revokes_the_connection_that_was_replaced() {
    let Some(crm) = Crm::start(3600, "") else { return };
    (0..2).for_each(|_| _ = crm.connect(""));
    let active = || {
        let tokens = crm.refresh_tokens();
        tokens
            .iter()
            .map(|token| crm.provider.introspect(token)["active"] == true)
            .collect::<Vec<_>>()
    };
    assert_eq!(active(), [true, true]);
    crm.dev.surety("connections disconnect crm").succeeds();
    crm.dev.await_no_leases();
    assert_eq!(active(), [false, false]);
}

#[test]
fn githubs_and_slacks_tokens_make_working_connections() {
    let replies = [
        (
            "github",
            json!({"access_token": "ghu_0123456789", "token_type": "bearer", "scope": "", "expires_in": 28_800, "refresh_token": "ghr_0123456789"}),
        ),
        (
            "slack",
            json!({"ok": true, "access_token": "xoxb-0123456789", "token_type": "bot", "scope": "chat:write,channels:read"}),
        ),
    ];
    let (folder, api) = (Folder::new(), Tool::start());
    for (name, reply) in replies.clone() {
        let provider = Tool::start();
        provider.answer_refunds(move |_| axum::Json(reply.clone()));
        let urls = format!("authorization_url = '{0}/auth', token_url = '{0}/token'", provider.url);
        folder.service(
            name,
            &api.url,
            &format!("{{ kind = 'connection', {urls}, client_id = 'app' }}"),
        );
        folder.action(&format!("{name}.post"), "http = { method = 'POST', path = '/' }\naccess.scopes = ['chat:write', 'channels:read']");
    }
    let dev = Dev::with(folder, "");
    for (name, reply) in replies {
        dev.connect_at_once(name);
        dev.start(&format!("{name}.post"), "", &json!({})).succeeds();
        assert_eq!(api.requests().pop().unwrap().token(), reply["access_token"]);
    }
}
