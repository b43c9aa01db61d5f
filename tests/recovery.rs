//! Backups, restores, and databases that have gone back in time.

use std::sync::{Arc, Mutex};

use axum::http::StatusCode;
use serde_json::{Value, json};

use crate::harness::{
    Cluster, Dev, Folder, Ran, Site, copy_folder, eventually, postgres, probe, serve, text,
};

fn operator(site: &Site) -> String {
    site.as_user("operator", json!({"roles": ["finance_operator"]}))
}

/// A refund that needs an approval, and has not had it.
fn waiting_refund(site: &Site) -> Ran {
    let waiting = site.refund("pay_1", 5000, "");
    waiting.ends("waiting", "approval_required");
    waiting
}

fn approve(site: &Site, waiting: &Ran) -> Ran {
    site.surety(&format!(
        "approvals approve {} {}",
        text(&waiting.json["approval"]),
        operator(site)
    ))
}

fn finish(site: &Site, run: &Ran) -> Ran {
    site.surety(&format!("runs wait {}", run.id()))
}

fn lift_hold(site: &Site, recovery: &Value) {
    site.becomes("ready");
    site.refund("pay_2", 5, "").ends("denied", "revoked");
    site.surety(&format!("revocations lift {}", text(&recovery["tenants"][0]["revocation"])))
        .succeeds();
}

fn remove_database(site: &Folder, path: &str) {
    ["", "-wal", "-shm"]
        .iter()
        .for_each(|end| _ = std::fs::remove_file(site.path(&format!("{path}{end}"))));
}

fn key_ids(site: &Site) -> Vec<Value> {
    let (_, keys) =
        probe(&format!("{}/.well-known/jwks.json", site.url), Some(&site.read("ca.pem")));
    keys["keys"].as_array().unwrap().iter().map(|key| key["kid"].clone()).collect()
}

#[test]
fn invariant_5_a_restore_revives_no_approval_on_either_database() {
    for target in [Some("restored.db".to_owned()), postgres()].into_iter().flatten() {
        let mut site = Site::unattended("");
        site.restart_runtime();
        site.write("log.key", text(&site.surety("audit key").succeeds()["key"]));
        let done = site.refund("pay_0", 600, "");
        let waiting = waiting_refund(&site);
        site.runtime = None;
        approve(&site, &waiting).succeeds();
        let standing = "standing create refund --purpose duplicate-charge --resource payment/pay_9 --watch late";
        let standing = site.surety(standing).succeeds();
        site.surety("broker backup --out backups/one.db").succeeds();
        assert_eq!(site.path("backups").read_dir().unwrap().count(), 1);
        assert!(
            site.surety("broker backup --out backups/one.db")
                .is_refused(2, "invalid_request")
                .contains("it exists")
        );
        assert!(
            site.surety("broker restore backups/one.db")
                .is_refused(1, "wrong_state")
                .contains("stop every broker")
        );

        site.restart_runtime();
        finish(&site, &waiting).succeeds();
        site.surety(&format!("revoke run {}", done.id())).succeeds();
        site.await_witness("witness.txt");
        site.surety("audit stream --cursor cursor.json --after 1000000").is_refused(1, "truncated");
        assert!(
            site.command("audit stream --cursor cursor.json", &[])
                .output()
                .unwrap()
                .status
                .success()
        );
        let (old_keys, backup) =
            (key_ids(&site), std::fs::read(site.path("backups/one.db")).unwrap());
        site.broker = None;
        assert!(
            site.surety("broker restore backups/one.db")
                .is_refused(1, "wrong_state")
                .contains("already holds")
        );
        site.replace("broker.toml", "surety.db", &target);
        let recovery = site.surety("broker restore backups/one.db").succeeds();
        assert!(
            recovery["tenants"][0]["witnessed"].as_u64()
                > recovery["tenants"][0]["entries"].as_u64()
        );
        assert!(backup == std::fs::read(site.path("backups/one.db")).unwrap());

        // The runtime was never restarted: it attests again by itself.
        site.restart_broker();
        lift_hold(&site, &recovery);
        finish(&site, &waiting).ends("failed", "revoked");
        assert_eq!(site.tool.refunds("pay_1").len(), 1);
        assert_eq!(
            site.surety(&format!("standing show {}", text(&standing["id"]))).succeeds()["status"],
            "revoked"
        );
        assert!(key_ids(&site).iter().all(|id| !old_keys.contains(id)));
        site.refund("pay_0", 600, "").ends("waiting", "approval_required");
        let after = site.refund("pay_2", 5, "");
        // A tool server that had read the lost revocation still hears of the recovery's.
        assert_eq!(
            site.surety("revocations feed --after 1").succeeds()["events"][0]["scope"],
            "tenant"
        );

        for run in [done.id(), after.id()] {
            site.surety(&format!("audit receipt {run} --out receipt.json --force")).succeeds();
            site.surety("audit verify receipt.json --key log.key --allow-simulated").succeeds();
        }
        site.await_witness("witness.txt");
        site.write("earlier.txt", site.read("witness.txt"));
        site.ledger("");
        let verify = "audit verify ledger.jsonl --key log.key --checkpoint earlier.txt";
        assert!(site.surety(verify).ends("rejected", "truncated").contains("--allow-recovery"));
        let checked = site.surety(&format!("{verify} --allow-recovery")).succeeds();
        assert!(checked["recoveries"] == 1 && checked["abandoned_checkpoints"].as_u64() > Some(0));
        assert!(
            site.surety("audit stream --cursor cursor.json")
                .is_refused(1, "forked")
                .contains("recovered")
        );
    }
}

#[test]
fn a_database_behind_the_witness_is_closed_at_start_until_it_is_recovered() {
    let mut site = Site::installed("");
    site.restart_runtime();
    let waiting = waiting_refund(&site);
    site.broker = None;
    let files =
        ["surety.db", "surety.db-wal"].map(|name| (name, std::fs::read(site.path(name)).unwrap()));
    let roll_back = |site: &mut Site| {
        site.broker = None;
        remove_database(site, "surety.db");
        files.iter().for_each(|(name, bytes)| site.write(name, bytes));
        site.restart_broker();
        site.becomes("recovery_required");
    };
    site.restart_broker();
    approve(&site, &waiting).succeeds();
    finish(&site, &waiting).succeeds();
    site.await_witness("witness.txt");
    // As an editor saves it, and as a crash ends it.
    site.write(
        "witness.txt",
        format!("\u{feff}{0}{0:.150}", site.read("witness.txt").replace('\n', "\r\n")),
    );

    roll_back(&mut site);
    assert!(
        approve(&site, &waiting)
            .is_refused(4, "recovery_required")
            .contains("surety broker recover")
    );
    // The mark is in the database, so a broker that has no witness stays closed too.
    std::fs::rename(site.path("witness.txt"), site.path("aside.txt")).unwrap();
    site.restart_broker();
    site.refund("pay_2", 5, "").is_refused(4, "recovery_required");
    std::fs::rename(site.path("aside.txt"), site.path("witness.txt")).unwrap();

    let held = site.surety("broker recover").succeeds();
    site.becomes("ready");
    finish(&site, &waiting).ends("failed", "revoked");
    approve(&site, &waiting).is_refused(1, "wrong_state");
    lift_hold(&site, &held);
    site.refund("pay_2", 5, "").succeeds();
    assert_eq!(site.tool.refunds("pay_1").len(), 1);

    // The same files again, now from an epoch before the witness's.
    site.await_witness("witness.txt");
    roll_back(&mut site);
    lift_hold(&site, &site.surety("broker recover").succeeds());
    site.restart_broker();
    site.refund("pay_3", 5, "").succeeds();
}

#[test]
fn replicas_close_when_they_reconnect_to_an_older_database() {
    let Some(mut cluster) = Cluster::from(Site::installed("")) else { return };
    cluster.site.restart_runtime();
    let waiting = waiting_refund(&cluster);
    let swap = |cluster: &mut Cluster, copies: &[(&str, &str)]| {
        cluster.database.crash();
        copies.iter().for_each(|(from, to)| cluster.database.copy_files(from, to));
        cluster.database.restart(&cluster.site);
    };
    swap(&mut cluster, &[("data", "old")]);
    eventually("an approval", || (approve(&cluster, &waiting).exit == 0).then_some(()));
    finish(&cluster, &waiting).succeeds();
    ["witness-0.txt", "witness-1.txt"].iter().for_each(|file| cluster.await_witness(file));

    let await_both = |cluster: &Cluster, status: u16, code: Value| {
        for url in &cluster.urls {
            eventually("a replica's state", || {
                let found = probe(&format!("{url}/readyz"), Some(&cluster.read("ca.pem")));
                (found.0 == status && found.1["error"]["code"] == code).then_some(())
            });
        }
    };
    swap(&mut cluster, &[("data", "new"), ("old", "data")]);
    // At once, and not only after a periodic check.
    assert_eq!(approve(&cluster, &waiting).exit, 4);
    await_both(&cluster, 503, "recovery_required".into());

    // With the newest database back, nothing was lost.
    swap(&mut cluster, &[("new", "data")]);
    await_both(&cluster, 200, Value::Null);
    finish(&cluster, &waiting).succeeds();

    swap(&mut cluster, &[("old", "data")]);
    await_both(&cluster, 503, "recovery_required".into());
    cluster.surety("broker recover --config replica-0.toml").succeeds();
    await_both(&cluster, 200, Value::Null);
    finish(&cluster, &waiting).ends("failed", "revoked");
    assert_eq!(cluster.tool.refunds("pay_1").len(), 1);
}

#[test]
fn a_rollback_that_breaks_no_connection_is_noticed() {
    let site = Site::installed("");
    site.await_witness("witness.txt");
    let database = rusqlite::Connection::open(site.path("surety.db")).unwrap();
    database.execute_batch("DELETE FROM log_heads; DELETE FROM tiles").unwrap();
    site.becomes("recovery_required");
}

#[test]
fn a_broker_does_without_neither_its_file_nor_its_witness() {
    let mut site = Site::installed("");
    std::fs::rename(site.path("surety.db"), site.path("aside.db")).unwrap();
    site.becomes("recovery_required");
    std::fs::rename(site.path("aside.db"), site.path("surety.db")).unwrap();
    site.becomes("ready");
    site.broker = None;
    site.replace("broker.toml", "witness.txt", "unmounted/witness.txt");
    assert!(
        site.surety("broker serve")
            .is_refused(2, "invalid_request")
            .contains("unmounted/witness.txt")
    );
}

#[test]
fn a_remote_witness_is_asked_before_the_broker_serves() {
    let answer = Arc::new(Mutex::new((StatusCode::NOT_FOUND, "")));
    let given = answer.clone();
    let witness = serve(|_| axum::Router::new().fallback(async move || *given.lock().unwrap()));
    let mut site = Site::installed(&format!("--set witness.url={witness}"));
    let start_afresh = |site: &mut Site, next| {
        site.broker = None;
        *answer.lock().unwrap() = next;
    };
    site.await_witness("witness.txt");
    start_afresh(&mut site, (StatusCode::TOO_MANY_REQUESTS, ""));
    site.restart_broker();
    site.becomes("ready");
    start_afresh(&mut site, (StatusCode::BAD_GATEWAY, ""));
    assert!(site.surety("broker serve").is_refused(4, "unavailable").contains("witness"));
    site.replace("broker.toml", "[witness]", "[witness]\noptional = true");
    site.restart_broker();
    site.becomes("ready");
    start_afresh(&mut site, (StatusCode::CONFLICT, "99\n"));
    site.restart_broker();
    site.surety("runs list").is_refused(4, "recovery_required");
}

#[test]
fn a_backup_serves_only_through_restore_and_a_wrong_file_changes_nothing() {
    let mut site = Site::installed("");
    site.surety("broker backup --out one.db").succeeds();
    site.broker = None;
    std::fs::remove_file(site.path("surety.db")).unwrap();
    assert!(
        site.surety("broker restore one.db")
            .is_refused(2, "invalid_request")
            .contains("surety.db-wal")
    );
    remove_database(&site, "surety.db");
    site.write("empty.db", "");
    assert!(
        site.surety("broker restore empty.db")
            .is_refused(2, "invalid_request")
            .contains("not a whole backup")
    );
    for wrong in ["missing.db", "ca.pem"] {
        assert!(
            site.surety(&format!("broker restore {wrong}"))
                .is_refused(2, "invalid_request")
                .contains(wrong)
        );
    }
    assert!(!site.path("surety.db").exists());
    std::fs::rename(site.path("one.db"), site.path("surety.db")).unwrap();
    site.restart_broker();
    assert!(site.surety("runs list").is_refused(4, "recovery_required").contains("is a backup"));
}

#[test]
fn dev_says_how_to_recover_its_state() {
    let Dev { process, folder, tool, .. } = Dev::start();
    drop(process);
    copy_folder(&folder.path(".surety"), &folder.path("old"));
    let dev = Dev::with_tool(folder, tool, "");
    dev.refund("pay_1", 5, "").succeeds();
    let latest = dev.surety("audit checkpoint").succeeds();
    eventually("the witness", || {
        dev.read(".surety/witness.txt").contains(text(&latest["checkpoint"])).then_some(())
    });
    let Dev { process, folder, tool, .. } = dev;
    drop(process);
    let _ = std::fs::remove_file(folder.path("old/witness.txt"));
    copy_folder(&folder.path("old"), &folder.path(".surety"));
    let refused = folder.surety("dev project");
    assert!(refused.is_refused(4, "recovery_required").contains(".surety/broker.toml"));
    let held = folder.surety("broker recover --config .surety/broker.toml").succeeds();
    let dev = Dev::with_tool(folder, tool, "");
    dev.surety(&format!("revocations lift {} --as admin", text(&held["tenants"][0]["revocation"])))
        .succeeds();
    dev.refund("pay_2", 5, "").succeeds();
}
