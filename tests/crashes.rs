//! `kill -9` at any step loses no acknowledged run and repeats no side effect.

use std::collections::BTreeSet;

use axum::http::StatusCode;
use serde_json::json;

use crate::harness::{Dev, Folder, Guest, Ran, Relay, Site, eventually, postgres, text};

const QUICK: &str = "--set claim_seconds=1 --set token_seconds=4";
const IDEMPOTENT: &str = r#"--set capabilities."payments.refund".effect=idempotent"#;

#[derive(Clone, Copy, PartialEq)]
enum Victim {
    Broker,
    Runtime,
}

fn show(site: &Folder, run: &str) -> Ran {
    site.surety(&format!("runs show {run}"))
}

fn is_under_way(run: &Ran) -> bool {
    matches!(text(&run.json["status"]), "queued" | "running")
}

fn settled(site: &Folder, run: &str) -> Ran {
    eventually("the run to settle", || Some(show(site, run)).filter(|run| !is_under_way(run)))
}

fn resolve(site: &Folder, run: &str, flags: &str) -> Ran {
    let resolve = || site.surety(&format!("runs resolve {run} {flags}"));
    eventually("the credential to expire", || {
        Some(resolve()).filter(|it| it.json["error"]["code"] != "credential_still_valid")
    })
}

/// Kills the victim at each message between runtime and broker in turn, and drops that message.
/// Returns how the runs came out: their status, and how many refunds the service made.
fn kill_at_every_message(victim: Victim, flags: &str) -> BTreeSet<(String, usize)> {
    let mut site = Site::installed(&format!("{QUICK} {flags}"));
    let relay = Relay::to(&site.url);
    site.replace("runtime.toml", &site.url, &relay.url);
    site.restart_runtime();
    let mut endings = BTreeSet::new();
    for chunks in 0.. {
        // With the agent ready and its connections open, each chunk is one request or one answer.
        site.refund(&format!("warm_{chunks}"), 1, "").succeeds();
        let payment = format!("pay_{chunks}");
        relay.pause();
        let run = site.refund(&payment, 1000, "--detach");
        relay.cut_after(chunks);
        eventually("the cut or the end", || {
            (relay.has_cut() || !is_under_way(&show(&site, run.id()))).then_some(())
        });
        if !relay.has_cut() {
            assert!(chunks >= 10, "a refund takes six requests, and only {chunks} chunks passed");
            break;
        }
        match victim {
            Victim::Broker => site.broker = None,
            Victim::Runtime => site.runtime = None,
        }
        relay.resume();
        match victim {
            Victim::Broker => site.restart_broker(),
            Victim::Runtime => site.restart_runtime(),
        }

        let after = settled(&site, run.id());
        let refunds = site.tool.refunds(&payment).len();
        endings.insert((text(&after.json["status"]).to_owned(), refunds));
        if after.exit != 0 {
            after.ends("waiting", "outcome_unknown");
            resolve(
                &site,
                run.id(),
                if refunds == 0 { "--outcome unsent" } else { "--outcome done" },
            )
            .succeeds();
            assert_eq!(
                settled(&site, run.id()).json["status"],
                if refunds == 0 { "failed" } else { "completed" }
            );
        }
        // The total agrees with what the service did, and nothing was sent again.
        assert_eq!(
            site.refund(&payment, 1000, "").exit == 0,
            refunds == 0,
            "after {chunks} chunks"
        );
        assert_eq!(site.tool.refunds(&payment).len(), 1, "after {chunks} chunks");
    }
    endings
}

fn endings<const N: usize>(all: [(&str, usize); N]) -> BTreeSet<(String, usize)> {
    all.map(|(status, refunds)| (status.to_owned(), refunds)).into()
}

#[test]
fn killing_the_broker_at_any_message_loses_nothing_on_sqlite() {
    assert_eq!(kill_at_every_message(Victim::Broker, ""), endings([("completed", 1)]));
}

#[test]
fn killing_the_broker_at_any_message_loses_nothing_on_postgres() {
    let Some(database) = postgres() else { return };
    assert_eq!(
        kill_at_every_message(Victim::Broker, &format!("--database {database}")),
        endings([("completed", 1)])
    );
}

#[test]
fn killing_the_runtime_at_any_message_repeats_nothing() {
    // Renewals shift the count, so one sweep can step over both messages that leave an outcome unknown.
    let mut sweeps = (0..5).map(|_| kill_at_every_message(Victim::Runtime, ""));
    let found = sweeps.find(|found| found.len() > 1).expect("no kill left an outcome unknown");
    assert!(found.is_subset(&endings([("completed", 1), ("waiting", 0), ("waiting", 1)])));
}

#[test]
fn an_unknown_outcome_stays_charged_until_a_person_settles_it() {
    let dev = Dev::start();
    dev.tool.hold_refunds(true);
    let run = dev.refund("pay_1", 1000, "--detach");
    dev.tool.await_refund("pay_1");
    let Dev { process, tool, folder, .. } = dev;
    drop(process);
    tool.hold_refunds(false);
    let dev = Dev::with_tool(folder, tool, "");

    let waiting = settled(&dev, run.id());
    waiting.ends("waiting", "outcome_unknown");
    assert_eq!(waiting.json["calls"][1]["state"], "unknown");
    assert_eq!(waiting.json["calls"][1]["needs_resolving"], true);
    assert_eq!(
        waiting.json["calls"][1]["idempotency_key"],
        dev.tool.refunds("pay_1")[0].header("idempotency-key")
    );
    assert_eq!(dev.surety(&format!("runs wait {} --timeout 0.2", run.id())).exit, 3);
    dev.refund("pay_1", 1, "").ends("waiting", "approval_required");

    let resolve = |flags| dev.surety(&format!("runs resolve {} {flags}", run.id()));
    resolve("--outcome unsent --as requester").is_refused(1, "missing_role");
    resolve("--outcome unsent --as auditor").is_refused(1, "missing_role");
    resolve(r#"--outcome done --reply {"id":"re_1"} --as operator"#).succeeds();
    assert_eq!(
        dev.surety(&format!("runs wait {}", run.id())).succeeds()["output"],
        json!({"id": "re_1"})
    );
    resolve("--outcome unsent --as operator").is_refused(1, "wrong_state");
    dev.refund("pay_1", 1, "").ends("waiting", "approval_required");
    assert_eq!((dev.tool.refunds("pay_1").len(), dev.entries("resolution").len()), (1, 1));
}

/// A site whose first runtime is frozen with a refund at the service, and whose second has taken the run over.
fn taken_over(flags: &str) -> (Site, crate::harness::Process, Ran) {
    let mut site = Site::installed("--set claim_seconds=1 --set token_seconds=60");
    site.apply(flags).succeeds();
    let frozen = site.serve("runtime serve");
    site.tool.hold_refunds(true);
    let run = site.refund("pay_1", 1000, "--detach");
    site.tool.await_refund("pay_1");
    frozen.signal("STOP");
    site.tool.hold_refunds(false);
    site.restart_runtime();
    let run = settled(&site, run.id());
    (site, frozen, run)
}

#[test]
fn a_late_outcome_is_recorded_and_resumes_the_run() {
    let (site, frozen, run) = taken_over("--set services.payments.timeout_seconds=600");
    run.ends("waiting", "outcome_unknown");
    site.surety(&format!("runs resolve {} --outcome unsent", run.id()))
        .is_refused(1, "credential_still_valid");
    frozen.signal("CONT");
    assert_eq!(
        site.surety(&format!("runs wait {}", run.id())).succeeds()["output"]["refunded"]["amount"],
        1000
    );
    assert_eq!(site.tool.refunds("pay_1").len(), 1);
    assert!(site.ledger("").iter().any(|entry| entry["late"] == true && entry["state"] == "done"));
}

#[test]
fn an_idempotent_call_is_sent_again_with_the_same_key_and_no_new_charge() {
    let (site, _frozen, run) =
        taken_over(&format!("{IDEMPOTENT} --set purposes.duplicate-charge.limits.amount=1000"));
    run.succeeds();
    let [first, second] = site.tool.refunds("pay_1").try_into().unwrap();
    assert_eq!(first.header("idempotency-key"), second.header("idempotency-key"));
    assert_ne!(first.token(), second.token());
}

#[test]
fn a_cancelled_runs_call_in_flight_is_unknown_until_its_reply_comes() {
    let dev = Dev::start();
    dev.tool.hold_refunds(true);
    let run = dev.refund("pay_1", 1000, "--detach");
    dev.tool.await_refund("pay_1");
    assert_eq!(
        dev.surety(&format!("runs cancel {}", run.id())).succeeds()["calls"][1]["state"],
        "unknown"
    );
    dev.tool.hold_refunds(false);
    let after = eventually("the late outcome", || {
        Some(show(&dev, run.id())).filter(|run| run.json["calls"][1]["state"] == "done")
    });
    after.ends("failed", "cancelled");
}

#[test]
fn a_resumed_agent_sees_the_same_replies_clock_and_random_numbers() {
    let folder = Folder::new();
    let mut guest = Guest::default();
    let template = r#"{"id":"........_........"}"#;
    let at = guest.text(template);
    let spell = format!(
        "(call $spell (i32.const {}) (call $random)) (call $spell (i32.const {}) (call $now))",
        at + 7,
        at + 16
    );
    let arguments = format!("(i32.const {at}) (i32.const {})", template.len());
    let guest =
        (0..2).fold(guest, |guest, _| guest.then(&spell).call_with("payments.get", &arguments));
    folder.write(
        "project/agents/refund/refund.wasm",
        guest.call_with_input("payments.refund").build(),
    );
    let dev = Dev::with(folder, "");
    dev.tool.answer_refunds(|_| StatusCode::GATEWAY_TIMEOUT);

    let runs = ["pay_1", "pay_2"].map(|payment| dev.refund(payment, 5, "--resource payment/*"));
    for run in &runs {
        run.ends("waiting", "outcome_unknown");
        resolve(&dev, run.id(), "--outcome done --as admin").succeeds();
        dev.surety(&format!("runs wait {}", run.id())).succeeds();
    }
    // Replay sent nothing, and no two draws were alike.
    let targets: Vec<_> = dev.tool.requests().into_iter().map(|request| request.target).collect();
    let draws: BTreeSet<_> = targets
        .iter()
        .filter_map(|target| target.split_once('_'))
        .map(|(random, _)| random)
        .collect();
    assert_eq!((targets.len(), draws.len()), (8, 5), "{targets:?}");
}

#[test]
fn a_late_success_outweighs_a_failed_resend_and_a_persons_word() {
    let mut site = Site::installed("--set claim_seconds=1 --set token_seconds=4");
    site.apply(&format!("{IDEMPOTENT} --set services.payments.timeout_seconds=600")).succeeds();
    let frozen = site.serve("runtime serve");
    site.tool.hold_refunds(true);
    let run = site.refund("pay_1", 1000, "--detach");
    site.tool.await_refund("pay_1");
    frozen.signal("STOP");
    let first = site.tool.refunds("pay_1")[0].token().to_owned();
    site.tool.answer_refunds(move |seen| {
        if seen.token() == first { StatusCode::OK } else { StatusCode::CONFLICT }
    });
    site.tool.hold_refunds(false);
    site.restart_runtime();
    settled(&site, run.id()).ends("waiting", "outcome_unknown");
    resolve(&site, run.id(), "--outcome unsent").succeeds();
    frozen.signal("CONT");
    let mut last = serde_json::Value::Null;
    eventually("the late success", || {
        let shown = show(&site, run.id()).json;
        // A failure then shows how far it got.
        if std::mem::replace(&mut last, shown.clone()) != shown {
            eprintln!("{shown}\n{:?}", site.ledger(""));
        }
        (shown["calls"].as_array()?.last()?["state"] == "done").then_some(())
    });
    site.refund("pay_1", 1, "").ends("waiting", "approval_required");
}

#[test]
fn a_runtime_that_is_told_to_stop_finishes_its_call() {
    let mut site = Site::installed("--set claim_seconds=1");
    let mut stopping = site.serve("runtime serve");
    site.tool.hold_refunds(true);
    let run = site.refund("pay_1", 5, "--detach");
    site.tool.await_refund("pay_1");
    stopping.signal("TERM");
    eventually("the notice", || stopping.log().contains("stopping").then_some(()));
    site.tool.hold_refunds(false);
    assert_eq!(stopping.exit_code(), Some(0));
    site.restart_runtime();
    settled(&site, run.id()).succeeds();
}

#[test]
fn an_outcome_outlasts_a_refused_attestation() {
    let mut site = Site::installed("--set claim_seconds=1");
    site.restart_runtime();
    site.tool.hold_refunds(true);
    let run = site.refund("pay_1", 5, "--detach");
    site.tool.await_refund("pay_1");
    site.replace("project/profiles/machine.toml", "snp = 24", "snp = 25");
    site.apply("").succeeds();
    site.tool.hold_refunds(false);
    eventually("the refusal", || {
        site.runtime.as_ref()?.log().contains("tcb_too_old").then_some(())
    });
    site.replace("project/profiles/machine.toml", "snp = 25", "snp = 24");
    site.apply("").succeeds();
    site.surety(&format!("runs wait {}", run.id())).succeeds();
}

#[test]
fn a_repeated_resolve_cannot_settle_a_later_call() {
    let folder = Folder::new();
    let twice =
        Guest::default().call_with_input("payments.refund").call_with_input("payments.refund");
    folder.write("project/agents/refund/refund.wasm", twice.build());
    let dev = Dev::with(folder, "");
    dev.tool.answer_refunds(|_| StatusCode::BAD_GATEWAY);
    let run = dev.refund("pay_1", 5, "");
    resolve(&dev, run.id(), "--outcome unsent --as admin").succeeds();
    settled(&dev, run.id()).ends("waiting", "outcome_unknown");
    assert!(
        resolve(&dev, run.id(), "--outcome unsent --as admin")
            .is_refused(1, "wrong_state")
            .contains("--step 1")
    );
    resolve(&dev, run.id(), "--step 0 --outcome unsent --as admin").is_refused(1, "wrong_state");
    resolve(&dev, run.id(), "--step 1 --outcome done --as admin").succeeds();
}
