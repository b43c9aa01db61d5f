//! A primary that hangs, and a broker whose clock jumps.

use serde_json::json;

use crate::harness::{Database, Site, block_on, provided, text};

#[test]
fn brokers_leave_a_primary_that_accepts_and_never_answers_for_its_promoted_standby() {
    let mut site = Site::installed("");
    let Some((primary, url)) = Database::for_a_broker(&site) else { return };
    let (standby, port, superuser) = primary.standby(&site);
    site.broker = None;
    site.write("database.url", url.replace("/surety?", &format!(",127.0.0.1:{port}/surety?")));
    site.surety("broker migrate --to file:database.url").succeeds();
    site.restart_broker();
    site.restart_runtime();
    site.refund("pay_1", 600, "").succeeds();

    primary.signal_all("STOP");
    site.becomes("unavailable");
    // The server's default is serializable, which a standby refuses.
    let promote = "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_promote(); COMMIT";
    block_on(superuser.batch_execute(promote)).unwrap();
    let promoted = std::time::Instant::now();
    site.becomes("ready");
    println!("Ready {:?} after the promotion.", promoted.elapsed());
    // The total came along.
    site.refund("pay_1", 600, "").ends("waiting", "approval_required");
    site.restart_broker();
    site.refund("pay_2", 5, "").succeeds();
    site.write("log.key", text(&site.surety("audit key").succeeds()["key"]));
    site.ledger("");
    site.surety("audit verify ledger.jsonl --key log.key").succeeds();
    site.broker = None;
    standby.signal("QUIT");
    primary.signal_all("CONT");
}

#[test]
fn a_runtime_attests_again_when_the_brokers_clock_has_passed_its_certificate() {
    let Some(library) = provided("SURETY_TEST_FAKETIME") else { return };
    // Longer than a test waits, so that no renewal comes to its aid.
    let mut site = Site::installed("--set identity_seconds=1800");
    site.restart_runtime();
    site.refund("pay_1", 5, "").succeeds();
    site.broker = None;
    let mut later = site.command("broker serve", &[]);
    later
        .env("LD_PRELOAD", library)
        .env("FAKETIME", "+1h")
        .env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    site.broker = Some(site.spawn(later));
    site.becomes("ready");
    let user = site.as_user(
        "first-admin",
        json!({"exp": surety_base::Timestamp::now().unix_seconds() + 7200}),
    );
    site.refund("pay_2", 5, &format!("--timeout 120 {user}")).succeeds();
}

#[test]
fn calls_go_on_and_totals_hold_after_the_databases_clock_is_set_back() {
    let Some(library) = provided("SURETY_TEST_FAKETIME") else { return };
    let mut site = Site::installed("");
    site.broker = None;
    site.write("clock", "+0");
    // SQLite has the broker's clock.
    let mut broker = site.command("broker serve", &[]);
    broker
        .env("LD_PRELOAD", library)
        .env("FAKETIME_TIMESTAMP_FILE", site.path("clock"))
        .env("FAKETIME_NO_CACHE", "1")
        .env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    site.broker = Some(site.spawn(broker));
    site.becomes("ready");
    site.restart_runtime();
    site.refund("pay_1", 400, "").succeeds();
    for (clock, payment) in [("-45", "pay_1"), ("-1h", "pay_2")] {
        site.write("next", clock);
        std::fs::rename(site.path("next"), site.path("clock")).unwrap();
        let paid = site.refund(payment, 400, "--timeout 120").succeeds();
        let created: surety_base::Timestamp = text(&paid["created"]).parse().unwrap();
        assert!(surety_base::Timestamp::now().since(created).as_secs() >= 45);
    }
    assert_eq!(site.refund("pay_1", 400, "").json["status"], "waiting");
    assert_eq!([site.tool.refunds("pay_1").len(), site.tool.refunds("pay_2").len()], [2, 1]);
}
