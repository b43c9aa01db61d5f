//! What `items forget` erases, and what it leaves as evidence.

use serde_json::json;

use crate::harness::{Browser, Dev, each_database, text};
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
