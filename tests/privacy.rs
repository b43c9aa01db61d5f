//! What a user's receipt leaves out, and what an erasure leaves behind.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::{Value, json};

use crate::harness::{
    Browser, Dev, Folder, Guest, POLICIES, SETTINGS, Site, Tool, each_database, text,
};

#[test]
fn a_users_receipt_verifies_and_holds_nothing_that_their_run_could_not_show() {
    let folder = Folder::new();
    folder.append(SETTINGS, "[guardrails.cards]\non = 'output'\ndeny = 'card-number'\n[services.other]\nurl = 'https://hidden-host.example'");
    folder.append(POLICIES, r#"@id("hide") @obligation @fields("id, note") permit (principal, action == Action::"payments.refund", resource); // hidden-comment"#);
    let dev = Dev::with(folder, "");
    dev.tool.script(|seen| {
        let note = if seen.body.contains("pay_2") { "card-number" } else { "made" };
        let id = seen.target.strip_prefix("/payments/").unwrap_or("re_1");
        let reply = json!({"id": id, "amount": 50_000, "currency": "USD", "owner": "hidden-owner", "note": note});
        Some(axum::Json(reply).into_response())
    });
    let (approved, refused) = (dev.refund("pay_1", 5000, ""), dev.refund("pay_2", 5, ""));
    refused.ends("failed", "guardrail");
    dev.decide("approve", &approved, "--as operator").succeeds();
    dev.end_of(approved.id()).succeeds();
    dev.write("log.key", text(&dev.surety("audit key").succeeds()["key"]));

    let receipt = |run: &str, flags: &str| {
        dev.surety(&format!("audit receipt {run} --out receipt.json --force {flags}")).succeeds();
        (
            dev.read("receipt.json"),
            dev.surety("audit verify receipt.json --key log.key --allow-simulated").succeeds(),
        )
    };
    let hidden = ["hidden-owner", "hidden-comment", "hidden-host", "card-number"];
    let (whole, checked) = receipt(refused.id(), "--as auditor");
    assert!(hidden.iter().all(|it| whole.contains(it)) && checked["withheld"] == json!([]));
    let (own, checked) = receipt(refused.id(), "");
    let page =
        Browser::at(&dev, "requester").get(&format!("/console/runs/{}", refused.id())).body.clone();
    assert!(hidden.iter().all(|it| !own.contains(it) && !page.contains(it)));
    assert!(checked["withheld"].to_string().contains("output"));
    let (_, checked) = receipt(approved.id(), "");
    assert!(
        checked["approvers"] == json!(["operator"])
            && checked["story"].to_string().contains("amount = 5000")
    );
}

#[test]
fn refused_output_does_not_come_back_in_the_arguments_of_a_read() {
    let folder = Folder::new();
    folder.append(SETTINGS, "[guardrails.cards]\non = 'output'\ndeny = 'card-number'");
    folder.action("payments.search", "http = { method = 'POST', path = '/' }\neffect = 'read'");
    folder.agent("searcher", Guest::default().call("payments.search", r#"{"text":"card-number"}"#));
    let dev = Dev::with(folder, "");
    dev.tool.script(|seen| Some(seen.body.clone().into_response()));
    let run = dev.start("searcher", "", &json!({}));
    run.ends("failed", "guardrail");
    dev.surety(&format!("audit receipt {} --out own.json", run.id())).succeeds();
    dev.surety(&format!("audit receipt {} --out whole.json --as auditor", run.id())).succeeds();
    let seen = [run.json.to_string(), dev.read("own.json"), dev.read("whole.json")];
    assert_eq!(seen.map(|it| it.contains("card-number")), [false, false, true]);
}

#[test]
fn an_erasure_leaves_no_reason_chosen_id_or_way_back_to_the_pseudonym() {
    for database in each_database() {
        let mut site = Site::installed(&database);
        site.restart_runtime();
        site.write("log.key", text(&site.surety("audit key").succeeds()["key"]));
        let clerk = site.as_user("clerk", json!({}));
        site.refund("pay_1", 5, &format!("--id personal-1 {clerk}")).succeeds();
        // It raises an alert.
        site.refund("pay_1", 5, &format!("--id personal-2 --resource other/1 {clerk}"));
        let pseudonym = || site.tool.requests().pop().unwrap().claims()["person"].take();
        let before = pseudonym();
        site.surety("audit receipt personal-1 --out receipt.json").succeeds();
        assert_eq!(
            site.surety("audit verify receipt.json --key log.key --allow-simulated").succeeds()["run"],
            "personal-1"
        );
        site.surety("revoke run personal-1 --reason personal-3").succeeds();
        assert_eq!(
            site.surety("audit hold clerk --reason personal-4").succeeds()["holds"][0]["reason"],
            "personal-4"
        );
        site.surety("audit hold clerk --lift").succeeds();
        site.surety("revoke subject clerk --reason personal-5").succeeds();
        site.surety("revoke agent refund-gateway --reason personal-6").succeeds();

        let seen = || {
            site.ledger("");
            site.surety("audit verify ledger.jsonl --key log.key").succeeds();
            let listings = ["revocations list", "revocations feed", "alerts"]
                .map(|it| site.surety(it).succeeds().to_string());
            let all = site.read("ledger.jsonl") + &listings.concat();
            (1..=6).filter(|number| all.contains(&format!("personal-{number}"))).collect::<Vec<_>>()
        };
        assert_eq!(seen(), [1, 2, 3, 4, 5, 6]);
        site.surety("audit erase clerk").succeeds();
        assert_eq!(seen(), [6]);
        assert_eq!(site.surety("audit search --user clerk").succeeds()["entries"], json!([]));
        site.surety(&format!("audit prune --ended-before {}", surety_base::Timestamp::now()))
            .succeeds();
        assert_eq!(seen(), [0; 0]);

        site.refund("pay_2", 5, &clerk).is_refused(1, "revoked");
        let listed = site.surety("revocations list").succeeds()["revocations"].take();
        let bar: &Value =
            listed.as_array().unwrap().iter().find(|it| it["scope"] == "subject").unwrap();
        site.surety(&format!("revocations lift {}", text(&bar["id"]))).succeeds();
        site.refund("pay_2", 5, &format!("--id personal-1 {clerk}")).is_refused(1, "wrong_state");
        site.refund("pay_2", 5, &clerk).succeeds();
        assert_ne!(pseudonym(), before);
    }
}

#[test]
fn an_erasure_drops_the_webhook_messages_that_were_not_delivered() {
    let (mut site, receiver) = (Site::installed(""), Tool::start());
    receiver.script(|_| Some(StatusCode::BAD_GATEWAY.into_response()));
    site.append("broker.toml", &format!("[webhooks.desk]\nurl = '{}'", receiver.url));
    site.restart_broker();
    site.restart_runtime();
    for user in ["leaver", "stayer"] {
        let run = site.refund("pay_1", 5000, &site.as_user(user, json!({})));
        site.surety(&format!("revoke run {}", run.id())).succeeds();
    }
    let database = rusqlite::Connection::open(site.path("surety.db")).unwrap();
    let undelivered = || -> u32 {
        database.query_row("SELECT count(*) FROM deliveries", [], |row| row.get(0)).unwrap()
    };
    assert_eq!(undelivered(), 2);
    site.surety("audit erase leaver").succeeds();
    assert_eq!(undelivered(), 1);
}

#[test]
fn no_earlier_export_is_replaced_unasked() {
    let dev = Dev::start();
    let run = dev.refund("pay_1", 5, "");
    for command in ["audit export".to_owned(), format!("audit receipt {}", run.id())] {
        dev.write("earlier", "evidence");
        let line = format!("{command} --out earlier --as auditor");
        assert!(dev.surety(&line).is_refused(2, "invalid_request").contains("--force"));
        assert_eq!(dev.read("earlier"), "evidence");
        dev.surety(&format!("{line} --force")).succeeds();
        assert_ne!(dev.read("earlier"), "evidence");
    }
}
