//! How calls reach services, and what comes back.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect};
use serde_json::json;

use crate::harness::{
    Dev, Folder, Guest, Site, Tool, echo, free_port, private_ca, private_ca_until, provided, text,
};

#[test]
fn arguments_are_text_in_paths_queries_and_headers() {
    let folder = Folder::new();
    folder.append(
        "project/surety.toml",
        r#"[capabilities.search]
           service = "payments"
           effect = "read"
           risk = "R0"
           resources = []
           http = { method = "GET", path = "/shelves/{shelf}/items", query = { q = "{q}", page = "{page}" }, headers = { X-Note = "re {note}" } }
           arguments = { type = "object", properties = { shelf = {}, q = {}, page = {}, note = {} } }"#,
    );
    folder.append(
        "project/policies/refunds.cedar",
        r#"permit (principal, action == Action::"search", resource);"#,
    );
    for file in ["project/surety.toml", "project/agents/refund/agent.toml"] {
        folder.replace(file, r#"["payments.get", "#, r#"["search", "payments.get", "#);
    }
    folder.write(
        "project/agents/refund/refund.wasm",
        Guest::default().call_with_input("search").build(),
    );
    let mut tool = Tool::start();
    tool.url += "/v2/";
    let dev = Dev::with_tool(folder, tool, "");
    let search = |input| dev.run("--resource payment/1", &input);

    search(json!({"shelf": "../../admin?all=1#%2e", "q": "a&page=9 é+", "note": "x; y=\"z\""}))
        .succeeds();
    let [request] = dev.tool.requests().try_into().unwrap();
    assert_eq!(
        request.target,
        "/v2/shelves/..%2F..%2Fadmin%3Fall%3D1%23%252e/items?q=a%26page%3D9%20%C3%A9%2B"
    );
    assert_eq!(request.header("x-note"), "re x; y=\"z\"");
    for input in [
        json!({"shelf": ".."}),
        json!({"shelf": ""}),
        json!({"shelf": ["a"]}),
        json!({"shelf": "a", "note": "x\r\nAuthorization: mine"}),
        json!({"shelf": "a".repeat(9000)}),
    ] {
        search(input).ends("failed", "agent_failed").strip_prefix("invalid_arguments").unwrap();
    }
    assert_eq!(dev.tool.requests().len(), 1);
}

#[test]
fn a_private_ca_is_trusted_only_where_it_is_named() {
    let (folder, mut tool) = (Folder::new(), Tool::start());
    let (url, ca) = private_ca(|_| tool.url.clone());
    tool.url = url;
    folder.write("project/right.pem", ca.replace('\n', "\r\n"));
    folder.write("project/wrong.pem", private_ca(|_| String::new()).1);
    let dev = Dev::with_tool(folder, tool, "");
    assert!(dev.refund("pay_1", 5, "").fails_its_call("fact_unavailable").contains("not sent"));
    dev.apply("--set services.payments.ca=wrong.pem");
    assert!(dev.refund("pay_1", 5, "").fails_its_call("fact_unavailable").contains("certificate"));
    assert!(dev.tool.requests().is_empty());
    dev.apply("--set services.payments.ca=right.pem");
    dev.refund("pay_1", 5, "").succeeds();
}

#[test]
fn a_runtime_whose_clock_is_held_back_refuses_a_certificate_that_has_expired() {
    let Some(library) = provided("SURETY_TEST_FAKETIME") else { return };
    let mut site = Site::installed("");
    let an_hour_ago = SystemTime::now() - Duration::from_secs(3600);
    let (url, ca) = private_ca_until(Some(an_hour_ago), |_| site.tool.url.clone());
    site.write("project/service.pem", ca);
    site.tool.url = url;
    site.apply("--set services.payments.ca=service.pem").succeeds();
    let mut slow = site.command("runtime serve", &[]);
    slow.env("LD_PRELOAD", library).env("FAKETIME", "-2h").env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    site.runtime = Some(site.spawn(slow));
    let refused = site.refund("pay_1", 5, "");
    assert!(refused.fails_its_call("fact_unavailable").contains("expired"), "{refused:?}");
    assert!(site.tool.requests().is_empty());
}

#[test]
fn no_credential_follows_a_redirect_or_a_proxy_setting() {
    let (mut folder, elsewhere) = (Folder::new(), Tool::start());
    folder.variables =
        ["HTTP_PROXY", "http_proxy", "ALL_PROXY"].map(|name| (name, elsewhere.url.clone())).into();
    let dev = Dev::with(folder, "");
    let target = format!("{}/refunds", elsewhere.url);
    dev.tool.answer_refunds(move |_| Redirect::temporary(&target));
    dev.refund("pay_1", 5, "").fails_its_call("redirected");
    assert_eq!((dev.tool.refunds("pay_1").len(), elsewhere.requests().len()), (1, 0));
}

#[test]
fn replies_are_bounded_in_size_and_time() {
    let dev = Dev::with(Folder::new(), "--set services.payments.max_reply_kib=1");
    dev.tool.answer_refunds(|_| "x".repeat(1024));
    dev.refund("pay_1", 5, "").succeeds();
    let withheld =
        || dev.refund("pay_1", 5, "").succeeds()["output"]["surety_withheld"]["code"].take();
    dev.tool.answer_refunds(|_| "x".repeat(1025));
    assert_eq!(withheld(), "reply_too_large");
    dev.tool.answer_refunds(|_| Tool::endless_reply());
    assert_eq!(withheld(), "reply_too_large");
    dev.tool.script(|_| Some(Tool::endless_reply()));
    assert!(dev.refund("pay_1", 5, "").fails_its_call("fact_unavailable").contains("1024 bytes"));
    dev.tool.script(|_| None);

    dev.apply("--set services.payments.timeout_seconds=2");
    dev.tool.hold_refunds(true);
    assert!(dev.refund("pay_2", 5, "").ends("waiting", "outcome_unknown").contains("timed out"));
    assert_eq!(dev.tool.refunds("pay_2").len(), 1);
}

#[test]
fn a_charge_is_released_only_when_the_service_surely_did_nothing() {
    let dev = Dev::start();
    let is_charged = |payment| {
        dev.tool.script(|_| None);
        dev.refund(payment, 1, "").exit != 0
    };
    dev.tool.answer_refunds(|_| (StatusCode::UNPROCESSABLE_ENTITY, "already refunded"));
    assert!(
        dev.refund("pay_1", 1000, "")
            .fails_its_call("service_error")
            .contains("422: already refunded")
    );
    assert!(!is_charged("pay_1"));
    dev.tool.answer_refunds(|_| StatusCode::INTERNAL_SERVER_ERROR);
    let failed = dev.refund("pay_2", 1000, "");
    failed.ends("waiting", "outcome_unknown");
    assert!(is_charged("pay_2"));
    dev.surety(&format!("runs cancel {}", failed.id()));
    dev.surety(&format!("runs resolve {} --step 0 --outcome unsent --as operator", failed.id()))
        .succeeds();
    assert!(!is_charged("pay_2"));
    dev.tool.answer_refunds(|_| Tool::broken_reply());
    let unknown = dev.refund("pay_3", 1000, "");
    unknown.ends("waiting", "outcome_unknown");
    assert!(is_charged("pay_3"));
    dev.surety(&format!("runs resolve {} --outcome unsent --as operator", unknown.id())).succeeds();
    dev.surety(&format!("runs wait {}", unknown.id())).fails_its_call("unsent");
    assert!(!is_charged("pay_3"));

    dev.append(
        "project/surety.toml",
        &format!("[services.down]\nurl = \"http://127.0.0.1:{}\"", free_port()),
    );
    dev.apply(r#"--set capabilities."payments.refund".service=down"#);
    assert_eq!(dev.refund("pay_4", 1000, "").json["calls"][1]["state"], "unsent");
    dev.apply("");
    assert!(!is_charged("pay_4"));
}

#[test]
fn an_idempotent_call_is_sent_three_times_at_most() {
    let dev = Dev::with(Folder::new(), r#"--set capabilities."payments.refund".effect=idempotent"#);
    let sends = AtomicUsize::new(0);
    dev.tool.answer_refunds(move |_| match sends.fetch_add(1, Ordering::SeqCst) {
        0 | 2 => Tool::broken_reply(),
        1 => "made".into_response(),
        // Says nothing about the send before it.
        _ => StatusCode::TOO_MANY_REQUESTS.into_response(),
    });
    assert_eq!(dev.refund("pay_1", 1000, "").succeeds()["output"], "made");
    dev.refund("pay_2", 1000, "").ends("waiting", "outcome_unknown");
    assert_eq!((dev.tool.refunds("pay_1").len(), dev.tool.refunds("pay_2").len()), (2, 3));
    dev.refund("pay_2", 1, "").ends("waiting", "approval_required");
}

#[test]
fn invariant_7_no_secret_reaches_the_agent_the_ledger_the_log_or_the_disk() {
    let folder = Folder::talkative();
    folder.action("payments.note", r#"http = { method = "POST", path = "/notes" }"#);
    folder.spy_on("payments.note");
    let dev = Dev::with(folder, "");
    dev.tool.script(echo);
    let runs = dev.spy(json!({"text": "the run's own data"}));
    let mut secrets: Vec<_> =
        dev.tool.requests().iter().map(|request| request.token().to_owned()).collect();
    secrets.extend([
        text(&dev.ready["tokens"]["requester"]).to_owned(),
        dev.read(".surety/master.key"),
    ]);
    dev.assert_never_shown(&secrets, &runs);

    let database = ["surety.db", "surety.db-wal"]
        .map(|file| std::fs::read(dev.path(".surety").join(file)).unwrap());
    let database = String::from_utf8_lossy(&database.concat()).into_owned();
    assert!(
        database.contains(runs[0].id()) && !database.contains("the run's own data"),
        "run data is stored encrypted"
    );
}

#[test]
fn a_services_text_cannot_steer_the_terminal() {
    let dev = Dev::start();
    dev.tool.answer_refunds(|_| (StatusCode::BAD_REQUEST, "\x1b[2J\nstatus   completed"));
    let run = dev.refund("pay_1", 5, "");
    let shown =
        String::from_utf8(dev.command("runs show", &[run.id()]).output().unwrap().stdout).unwrap();
    assert!(
        shown.contains("[2J") && !shown.contains('\x1b') && !shown.contains("\nstatus   completed"),
        "{shown}"
    );
}
