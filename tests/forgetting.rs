//! What `items forget` erases, and what it leaves as evidence.

use serde_json::json;

use crate::harness::{Browser, Dev, Guest, each_database, refund_of, text};
use crate::memory::project;

#[test]
fn forgetting_erases_the_content_everywhere_and_the_record_still_verifies() {
    for flags in each_database() {
        let dev = Dev::with(project(), &flags);
        let note = json!({"key": "note", "value": "to-be-forgotten"});
        let runs =
            [dev.start("remember", "", &note), dev.start("recall", "", &json!({"key": "note"}))];
        let holds_it = || {
            dev.ledger("--as auditor");
            let shown = runs.iter().map(|run| dev.show(run.id()).succeeds().to_string());
            shown
                .chain([dev.read("ledger.jsonl")])
                .map(|it| it.contains("to-be-forgotten"))
                .collect::<Vec<_>>()
        };
        assert_eq!(holds_it(), [true; 3]);
        let item = text(&runs[0].json["output"]["id"]);
        if flags.is_empty() {
            dev.surety(&format!("items forget {item}")).succeeds();
        } else {
            let mut browser = Browser::at(&dev, "requester");
            let (path, token) = (format!("/console/items/{item}/forget"), browser.form_token());
            assert!(browser.get("/console/items").body.contains(&path));
            assert_eq!(browser.send(&path, Some(&[("form_token", &token)]), None).status, 200);
        }
        assert_eq!(holds_it(), [false; 3]);
        dev.assert_receipts_hold();
        dev.surety("audit verify ledger.jsonl --key log.key").succeeds();
    }
}

#[test]
fn forgetting_a_note_erases_its_earlier_versions_and_their_copies() {
    for flags in each_database() {
        let dev = Dev::with(project(), &flags);
        let write =
            |key, value| dev.start("remember", "", &json!({"key": key, "value": value})).succeeds();
        write("other", "to-be-kept");
        write("note", "first-version");
        let copy = dev.start("copy", "", &json!({})).succeeds();
        write("note", "second-version");
        let latest = write("note", "third-version");
        dev.surety(&format!("items forget {}", text(&latest["output"]["id"]))).succeeds();

        dev.ledger("--as auditor");
        let ledger = dev.read("ledger.jsonl");
        assert!(ledger.contains("to-be-kept") && !ledger.contains("-version"));
        dev.surety(&format!("items download {} --out file", text(&copy["output"]["id"])))
            .is_refused(1, "revoked");
    }
}

#[test]
fn forgetting_does_not_hide_from_an_auditor_what_a_run_read() {
    let dev = Dev::with(project(), "");
    let kept = dev.start("learn", "", &json!({})).succeeds();
    dev.surety(&format!("items forget {}", text(&kept["output"]["id"]))).succeeds();
    let impact = dev.surety("audit impact --resource payment/pay_1 --as auditor").succeeds();
    assert_eq!(
        (&impact["calls"][0]["capability"], &impact["resources"]),
        (&json!("payments.get"), &json!(["payment/pay_1"]))
    );
}

#[test]
fn forgetting_reaches_past_a_version_whose_run_was_pruned() {
    for flags in each_database() {
        let folder = project();
        folder.capability("question", "ask = 'input'");
        folder
            .agent("lingers", Guest::default().call_with_input("remember").call("question", "{}"));
        let dev = Dev::with(folder, &flags);
        let note = |value| json!({"key": "note", "value": value});
        let first = dev.start("lingers", "", &note("first-version"));
        dev.start("remember", "", &note("second-version")).succeeds();
        let cutoff = surety_base::Timestamp::now();
        let latest = dev.start("remember", "", &note("third-version")).succeeds();
        dev.surety(&format!("runs answer {} --text done", first.id())).succeeds();
        dev.end_of(first.id()).succeeds();
        dev.surety(&format!("audit prune --ended-before {cutoff} --as admin")).succeeds();
        let holds = |version| {
            dev.ledger("--as auditor");
            dev.read("ledger.jsonl").contains(version)
        };
        assert!(holds("first-version") && !holds("second-version"));
        dev.surety(&format!("items forget {}", text(&latest["output"]["id"]))).succeeds();
        assert!(!holds("-version"));
    }
}

#[test]
fn an_approvals_page_outlasts_the_forgetting_of_its_runs_note() {
    let folder = project();
    let refund = refund_of("pay_1", 5000).to_string();
    folder.agent(
        "both",
        Guest::default().call_with_input("remember").call("payments.refund", &refund),
    );
    let dev = Dev::with(folder, "");
    let run = dev.start("both", "", &json!({"key": "note", "value": "to-be-forgotten"}));
    dev.decide("approve", &run, "--as operator").succeeds();
    dev.end_of(run.id()).succeeds();
    let item = dev.surety("items list").succeeds()["items"][0]["id"].take();
    dev.surety(&format!("items forget {}", text(&item))).succeeds();
    let page =
        Browser::at(&dev, "operator").read(&format!("/console/approvals/{}", run.approval()));
    assert!(page.contains("50.00") && !page.contains("to-be-forgotten"), "{page}");
}
