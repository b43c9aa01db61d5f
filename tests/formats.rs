//! What users stored with a release opens whole in every later one. `scripts/fixture` wrote each folder.

use std::path::Path;

use serde_json::Value;

use crate::harness::{Dev, Folder, copy_folder, postgres, text};

const FORMATS: [&str; 2] = ["format-1", "format-2"];

fn stored(format: &str) -> Folder {
    let folder = Folder::new();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(format);
    ["old", ".surety"].iter().for_each(|place| copy_folder(&fixture, &folder.path(place)));
    folder
}

fn write_settings(folder: &Folder, database: &str) {
    let issuer =
        "issuers.main = { url = 'https://127.0.0.1:1', audience = 'surety', tenant = 'dev' }";
    let rest = "url = 'https://127.0.0.1'\nlisten = '127.0.0.1:0'\ntrust_domain = 'test'\nmaster_key = 'file:master.key'";
    folder.write(".surety/broker.toml", format!("database = '{database}'\n{rest}\n{issuer}"));
}

fn assert_whole(dev: &Dev) {
    assert_eq!(dev.read(".surety/ca.pem"), dev.read("old/ca.pem"));
    let show = |run: &str| dev.surety(&format!("runs show {run} --as auditor"));
    assert_eq!(show("approved").succeeds()["output"]["amount"], 5000);
    show("denied").ends("denied", "outside_purpose");
    show("erased").is_refused(1, "unknown_run");
    for run in ["completed", "approved", "kept"] {
        dev.surety(&format!("audit replay {run} --as auditor")).succeeds();
        dev.surety(&format!("audit receipt {run} --out receipt.json --force --as auditor"))
            .succeeds();
        dev.surety("audit verify receipt.json --key old/log.key --allow-simulated").succeeds();
    }
    let list = |command: &str| dev.surety(&format!("{command} --as admin")).succeeds();
    let payment = &show("approved").json["output"]["payment_id"];
    for resource in [format!("payment/{}", text(payment)), "payment/*".to_owned()] {
        let found =
            list(&format!("runs list --status completed --resource {resource}"))["runs"].take();
        let row = found.as_array().unwrap().iter().find(|it| it["run"] == "approved").unwrap();
        assert_eq!(row["payments"][0]["outcome"], "done");
    }
    assert!(
        text(
            &dev.surety("runs show approved --transcript --as auditor").succeeds()["transcript"][0]
                ["reply"]
        )
        .contains("5000")
    );
    assert_eq!(list("audit holds")["holds"][0]["subject"], "operator");
    assert_eq!(list("revocations list")["revocations"][0]["target"], "refund-gateway");
    assert_eq!(list("standing show watching")["watch"], "disputes");

    let items = dev.surety("items list").succeeds()["items"].take();
    let content = |item: &Value| {
        dev.surety(&format!("items download {} --out item --force", text(&item["id"]))).succeeds();
        dev.read("item")
    };
    let contents: Vec<_> = items.as_array().unwrap().iter().map(content).collect();
    assert_eq!(contents, ["an artifact", "\"a memory\""]);

    let entry = |line: &str| serde_json::from_str::<Value>(line).unwrap()["entry"].take();
    dev.ledger("--as auditor");
    let (now, then) = (dev.read("ledger.jsonl"), dev.read("old/ledger.jsonl"));
    assert!(now.lines().map(entry).take(then.lines().count()).eq(then.lines().map(entry)));
    dev.surety(
        "audit verify ledger.jsonl --key old/log.key --checkpoint old/witness.txt --allow-recovery",
    )
    .succeeds();
}

#[test]
fn a_stored_database_opens_and_goes_on_and_so_it_does_on_postgresql() {
    for (format, database) in FORMATS.into_iter().flat_map(|format| {
        [Some(None), postgres().map(Some)].into_iter().flatten().map(move |it| (format, it))
    }) {
        let folder = stored(format);
        if let Some(url) = &database {
            write_settings(&folder, "surety.db");
            folder
                .surety(&format!("broker migrate --to {url} --config .surety/broker.toml"))
                .succeeds();
        }
        let dev =
            Dev::with(folder, &database.map(|url| format!("--database {url}")).unwrap_or_default());
        assert_whole(&dev);
        // Its stored definition and journal are replayed, and it is told that its time is over.
        let resumed = dev.surety("runs wait suspended --as auditor");
        assert!(resumed.ends("failed", "agent_failed").contains("expired"), "{resumed:?}");
        dev.refund("pay_1", 600, "").ends("waiting", "approval_required");
    }
}

#[test]
fn what_is_new_in_format_2_opens() {
    let dev = Dev::with(stored("format-2"), "");
    let read = |command: &str| dev.surety(&format!("{command} --as admin")).json;
    for (run, comment) in [("rejected", "no duplicate"), ("cancelled", "a mistake")] {
        assert_eq!(read(&format!("runs show {run}"))["interruption"]["comment"], comment);
    }
    assert_eq!(read("revocations list")["revocations"][0]["reason"], "a drill");
    assert_eq!(read("audit holds")["holds"][0]["reason"], "a dispute");
    assert_eq!(read("audit calls --agent refund-gateway")["matching"], 2);
    assert_eq!(read("audit calls --conversation chat --capability chat")["matching"], 3);
    for run in ["first-turn", "second-turn"] {
        dev.surety(&format!("audit replay {run} --as auditor")).succeeds();
    }
    assert!(dev.surety("audit replay forgotten --as auditor").stderr.contains("forgot"));
    for file in ["old/auditors-receipt.json", "old/compact.jsonl"] {
        assert!(dev.read(file).contains("\"difference\""), "{file}");
        dev.surety(&format!("audit verify {file} --key old/log.key --allow-simulated")).succeeds();
    }
    dev.assert_receipts_hold();
}

#[test]
fn only_a_command_that_upgrades_with_the_right_key_changes_an_older_schema() {
    let folder = stored("format-1");
    write_settings(&folder, "surety.db");
    let broker =
        |command: &str| folder.surety(&format!("broker {command} --config .surety/broker.toml"));
    let is_still_old = |command: &str| broker(command).stderr.contains("the older schema 1");
    assert!(is_still_old("backup --out new.db") && is_still_old("keys rotate-signing"));
    folder.write(".surety/master.key", "0".repeat(64));
    assert!(broker("recover").stderr.contains("the master key does not open"));
    assert!(is_still_old("backup --out new.db"));
}

#[test]
fn a_stored_backup_restores() {
    for format in FORMATS {
        let folder = stored(format);
        std::fs::remove_file(folder.path(".surety/surety.db")).unwrap();
        write_settings(&folder, "surety.db");
        let held =
            folder.surety("broker restore old/backup.db --config .surety/broker.toml").succeeds();
        let dev = Dev::with(folder, "");
        dev.surety(&format!(
            "revocations lift {} --as admin",
            text(&held["tenants"][0]["revocation"])
        ))
        .succeeds();
        assert_whole(&dev);
    }
}

#[test]
fn stored_receipts_exports_and_evidence_verify() {
    for format in FORMATS {
        let folder = stored(format);
        let receipt = folder
            .surety("audit verify old/receipt.json --key old/log.key --allow-simulated")
            .succeeds();
        assert_eq!(text(&receipt["run"]), "approved");
        assert_eq!(
            folder.surety("audit verify old/ledger.jsonl --key old/log.key").succeeds()["erased_runs"],
            1
        );
        let evidence = &format!(
            "verify evidence old/evidence.cbor --nonce {} --profile old/profile.toml --at",
            folder.read("old/nonce.txt")
        );
        folder.surety_with(evidence, &[text(&receipt["story"][0]["at"])]).succeeds();
    }
}
