//! The console: in Chromium, and its guards by plain HTTP.

use serde_json::json;

use crate::harness::{
    Browser, Chromium, Dev, Folder, Guest, OidcProvider, SETTINGS, Site, free_port, postgres,
    provided, text,
};

#[test]
fn in_chromium_a_person_signs_in_approves_follows_the_graph_and_revokes() {
    let Some(chromium) = Chromium::find() else { return };
    let folder = Folder::new();
    folder.replace(
        SETTINGS,
        "[purposes.duplicate-charge]",
        "[purposes.duplicate-charge]\nunattended = 'standing'",
    );
    let dev = Dev::with(folder, "");
    let (approved, revoked) = (dev.refund("pay_1", 6800, ""), dev.refund("pay_2", 7000, ""));
    dev.surety("standing create refund --purpose duplicate-charge --resource payment/pay_3 --capability payments.get --watch disputes").succeeds();
    chromium.browse("console.mjs", text(&dev.ready["console_link"]));
    dev.end_of(approved.id()).succeeds();
    dev.end_of(revoked.id()).ends("failed", "revoked");
    assert_eq!([dev.tool.refunds("pay_1").len(), dev.tool.refunds("pay_2").len()], [1, 0]);
    dev.refund("pay_4", 5, "").succeeds();
}

#[test]
fn in_chromium_the_sales_example_shows_scores_memory_agents_and_the_report() {
    let Some(chromium) = Chromium::find() else { return };
    let folder = Folder::sales();
    let mut dev = folder.serve("dev project");
    folder.notes("note acme", "").succeeds();
    for task in ["note globex", "announce the fair"] {
        assert!(folder.notes(task, "").json["approval"].is_string());
    }
    chromium.browse("sales-console.mjs", text(&dev.first_line()["console_link"]));
}

#[test]
fn forms_and_pages_hold_to_the_session_the_origin_and_the_role() {
    let dev = Dev::start();
    let waiting = dev.refund("pay_1", 5000, "");
    let approval = format!("/console/approvals/{}", text(&waiting.json["approval"]));
    let mut stranger = Browser::new(None);
    assert_eq!(stranger.get(text(&dev.ready["console"])).status, 401);
    assert_eq!(stranger.send(&approval, Some(&[("act", "approve")]), None).status, 401);
    assert!(
        stranger.get("/console/callback/dev?code=a&state=b").body.contains("began no such sign-in")
    );
    assert!(stranger.get("/console/sign-in/dev").body.contains("console's link"));
    assert!(
        stranger
            .get(&format!("{}/callback/dev?code=a&state=b", text(&dev.ready["console"])))
            .body
            .contains("not for the sign-in")
    );

    let [mut requester, mut operator] =
        ["requester", "operator"].map(|user| Browser::at(&dev, user));
    let (theirs, own) = (requester.form_token(), operator.form_token());
    for (token, origin) in [
        ("", None),
        (theirs.as_str(), None),
        (own.as_str(), Some("https://elsewhere.example")),
        (own.as_str(), Some("null")),
    ] {
        let page =
            operator.send(&approval, Some(&[("act", "approve"), ("form_token", token)]), origin);
        assert!(
            page.status == 403 && page.body.contains("did not come from your console"),
            "{page:?}"
        );
    }
    assert!(
        requester
            .send(&approval, Some(&[("act", "approve"), ("form_token", &theirs)]), None)
            .body
            .contains("separation_of_duties")
    );
    let stop = [("scope", "tenant"), ("target", ""), ("form_token", &theirs)];
    assert!(requester.send("/console/revoke", Some(&stop), None).body.contains("missing_role"));
    for page in [
        "/console/ledger",
        "/console/workloads",
        "/console/incidents",
        "/console/overview",
        "/console/revoke?scope=tenant",
    ] {
        assert!(requester.get(page).body.contains("missing_role"));
    }
    let run = format!("/console/runs/{}", waiting.id());
    assert_eq!(
        [
            requester
                .get(&format!("/console/runs/{}", dev.refund("pay_2", 5, "--as manager").id()))
                .status,
            requester.get(&format!("{run}/receipt")).status
        ],
        [404, 200]
    );
    assert!(
        requester.get(&run).headers["content-security-policy"]
            .to_str()
            .unwrap()
            .starts_with("default-src 'none'")
    );
    assert_eq!(dev.surety(&format!("runs show {}", waiting.id())).json["wait"]["notes"], json!([]));

    operator.get("/console/sign-in/dev?then=//elsewhere.invalid/console/");
    assert_eq!(
        operator.get(&format!("{}&user=operator", operator.page.url)).url,
        text(&dev.ready["console"])
    );
    let kept = requester.cookies.clone();
    requester.send("/console/sign-out", Some(&[("form_token", &theirs)]), None);
    requester.cookies = kept;
    assert_eq!(requester.get("/console").status, 401);
    dev.surety("revoke subject operator --as admin").succeeds();
    assert!(operator.get("/console").body.contains("<code>revoked</code>"));
    let token = operator.after("name=\"form_token\" value=\"");
    assert_eq!(
        operator.send("/console/sign-out", Some(&[("form_token", "another")]), None).status,
        403
    );
    assert!(
        operator
            .send("/console/sign-out", Some(&[("form_token", &token)]), None)
            .body
            .contains("Sign in with")
    );
    let unknown = operator.get("/console/no/such/page");
    assert!(unknown.status == 404 && unknown.body.contains("no page at this address"));
}

#[test]
fn an_agents_text_stays_text_and_hides_nothing_in_pages_and_terminals() {
    let folder = Folder::new();
    folder.capability("question", "ask = 'input'");
    folder.agent("asker", Guest::default().call_with_input("question"));
    let dev = Dev::with(folder, "");
    let hostile = "<script>alert(1)</script>\u{202e}\u{e0041}\u{3164}\u{1b}[2J";
    let waiting = dev.start("asker", "", &json!({hostile: hostile}));
    let (mut user, mut auditor) = (Browser::at(&dev, "requester"), Browser::at(&dev, "auditor"));
    let wait = format!("/console/approvals/{}", text(&waiting.json["wait"]["id"]));
    let mut shown = vec![user.get("/console").body.clone(), user.get(&wait).body.clone()];
    let token = user.form_token();
    user.send(&wait, Some(&[("act", "answer"), ("text", hostile), ("form_token", &token)]), None);
    assert_eq!(dev.end_of(waiting.id()).succeeds()["output"], hostile);
    shown.push(user.get(&format!("/console/runs/{}", waiting.id())).body.clone());
    shown.extend(
        ["", "?user=%3Cscript%3E%E2%80%AE%E3%85%A4%22"]
            .map(|query| auditor.get(&format!("/console/ledger{query}")).body.clone()),
    );
    assert!(
        shown.iter().all(|page| page.contains("&lt;script&gt;") && !page.contains("<script")),
        "{shown:?}"
    );
    shown.push(
        String::from_utf8(dev.command("audit search --as auditor", &[]).output().unwrap().stdout)
            .unwrap(),
    );
    for page in shown {
        assert!(
            page.contains("\\u{3164}")
                && !page.contains(['\u{202e}', '\u{e0041}', '\u{3164}', '\u{1b}']),
            "{page}"
        );
    }
}

#[test]
fn oidc_provider_signs_a_browser_in_with_pkce() {
    let Some(_) = provided("SURETY_TEST_NODE") else { return };
    let (folder, port) = (Folder::new(), free_port());
    let url = format!("https://127.0.0.1:{}", free_port());
    let provider =
        OidcProvider::for_console(&folder, port, &format!("{url}/console/callback/main"));
    let issuer = format!("--issuer {} --client-id console --admin first-admin", provider.url);
    folder
        .surety(&format!(
            "broker init --url {url} {issuer} --master-key file:master.key --environment staging"
        ))
        .succeeds();
    folder.write("client.secret", OidcProvider::CLIENT_SECRET);
    folder.replace(
        "broker.toml",
        "client_id =",
        "client_secret = 'file:client.secret'\nclient_id =",
    );
    let _broker = folder.serve("broker serve");

    let mut browser = Browser::new(Some(folder.read("ca.pem")));
    assert_eq!(browser.get(&format!("{url}/console/ledger")).status, 401);
    browser.get(&browser.after("primary\" href=\""));
    for prompt in ["login", "consent"] {
        browser.send(
            &browser.after("action=\""),
            Some(&[("prompt", prompt), ("login", "first-admin"), ("password", "any")]),
            None,
        );
    }
    let page = &browser.page;
    assert!(
        page.url == format!("{url}/console/ledger")
            && page.body.contains("first-admin</bdi> · default")
            && page.body.contains("No entry matches"),
        "{page:?}"
    );
    assert!(
        browser.cookies.contains_key("__Host-surety-session") && !page.body.contains("Simulated")
    );
    for path in ["/console", "/console/runs", "/console/authority", "/console/workloads"] {
        assert!(browser.get(path).body.contains("class=\"empty\""), "{:?}", browser.page);
    }
}

#[test]
fn in_chromium_two_tenants_sign_in_at_real_providers_over_https_and_see_only_their_own() {
    let Some((chromium, database)) = Chromium::find().zip(postgres()) else { return };
    let mut site = Site::installed(&format!("--database {database}"));
    site.write("client.secret", OidcProvider::CLIENT_SECRET);
    let _providers = [("staff", "default"), ("rival", "rival")].map(|(name, tenant)| {
        let provider = OidcProvider::over_https(&site, &format!("{name}.pem"), &format!("{}/console/callback/{name}", site.url));
        let client = "audience = 'console'\nclient_id = 'console'\nclient_secret = 'file:client.secret'";
        let roles = "admins = ['boss']\nsubject_roles.approver = ['finance_operator']";
        site.append("broker.toml", &format!("[issuers.{name}]\nurl = '{}'\nca = '{name}.pem'\ntenant = '{tenant}'\n{client}\n{roles}", provider.url));
        provider
    });
    site.restart_broker();
    site.restart_runtime();
    let waiting = site.refund("pay_1", 6800, "");
    chromium
        .browse("tenants.mjs", &format!("{}/console/approvals/{}", site.url, waiting.approval()));
    site.end_of(waiting.id()).succeeds();
    assert_eq!(site.tool.refunds("pay_1").len(), 1);
}

#[test]
fn invariant_3_an_admin_of_another_tenant_sees_and_changes_nothing() {
    let dev = Dev::start();
    let waiting = dev.refund("pay_1", 5000, "");
    let (run, approval) =
        (waiting.id(), format!("/console/approvals/{}", text(&waiting.json["approval"])));
    let evidence =
        format!("/console/evidence/{}", text(&dev.entries("attestation")[0]["evidence"]));
    let own = [
        format!("/console/runs/{run}"),
        format!("/console/runs/{run}/receipt"),
        format!("/console/runs/{run}/transcript"),
        format!("/console/revoke?scope=run&target={run}"),
        format!("/console/workloads/{}", text(&dev.entries("wait")[0]["actor"]["workload"])),
        format!(
            "/console/revocations/{}",
            text(&dev.surety("revoke agent refund-gateway --as admin").succeeds()["id"])
        ),
        approval.clone(),
        evidence,
    ];
    let mut admin = Browser::at(&dev, "admin");
    own.iter().for_each(|page| assert_eq!(admin.get(page).status, 200, "{page}"));
    let Dev { process, folder, tool, .. } = dev;
    drop(process);

    let dev = Dev::with_tool(folder, tool, "--set broker.issuers.dev.tenant=rival");
    let mut rival = Browser::at(&dev, "admin");
    own.iter().for_each(|page| assert_eq!(rival.get(page).status, 404, "{page}"));
    for page in ["/console", "/console/runs", "/console/approvals?status=any", "/console/ledger"] {
        let body = &rival.get(page).body;
        assert!(
            body.contains("· rival") && !body.contains(run) && !body.contains("pay_1"),
            "{body}"
        );
    }
    let token = rival.form_token();
    let revoke = [("scope", "run"), ("target", run), ("form_token", &token)];
    assert!(rival.send("/console/revoke", Some(&revoke), None).body.contains("unknown_run"));
    assert!(
        rival
            .send(&approval, Some(&[("act", "approve"), ("form_token", &token)]), None)
            .body
            .contains("not_found")
    );
}
