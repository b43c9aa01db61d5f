//! Revocation, in each scope.

use std::time::Duration;

use futures_util::future::{join, join_all};
use serde_json::{Value, json};
use surety_client::{RevocationRequest, RunRequest, Scope, Until};
use surety_protocol::runtime::call::Next;

use crate::harness::{
    Applicant, Dev, Folder, Guest, POLICIES, Ran, Site, TIMEOUT, block_on, eventually, postgres,
    refund_of, refusal, text,
};

fn lift(folder: &Folder, revocation: &Value, flags: &str) -> Ran {
    folder.surety(&format!("revocations lift {} {flags}", text(&revocation["id"])))
}

fn each_scope_ends_what_it_covers_and_a_lift_revives_nothing(flags: &str) {
    let dev = Dev::with(Folder::new(), flags);
    let digest = dev.surety("agent digest project/agents/refund").succeeds()["digest"].take();
    let by_digest = format!("digest {}", text(&digest));
    let scopes = [
        "agent refund",
        &by_digest,
        "subject requester",
        "tenant",
        "everything",
        "capability payments.refund",
        "connection payments",
        "connection payments/requester",
    ];
    for scope in scopes {
        let waiting = dev.refund("pay_1", 6800, "");
        dev.surety(&format!("revoke {scope} --as operator")).is_refused(1, "missing_role");
        let revocation = dev.surety(&format!("revoke {scope} --as admin")).succeeds();
        assert_eq!(
            dev.surety("approvals list --as auditor").succeeds()["approvals"],
            json!([]),
            "{scope}"
        );
        assert_eq!(
            dev.surety("revocations list --as auditor").succeeds()["revocations"],
            json!([revocation])
        );
        let barred = dev.refund("pay_1", 5, "");
        assert!(
            barred.exit == 1 && barred.json.to_string().contains(r#""code":"revoked""#),
            "{barred:#?}"
        );

        lift(&dev, &revocation, "--as operator").is_refused(1, "missing_role");
        lift(&dev, &revocation, "--as admin").succeeds();
        dev.decide("approve", &waiting, "--as operator").is_refused(1, "wrong_state");
        let ended = dev.end_of(waiting.id());
        assert!(ended.exit == 1 && ended.outcomes() == ["revoked"], "{ended:#?}");
        dev.refund("pay_2", 5, "").succeeds();
    }
    assert!(dev.tool.refunds("pay_1").is_empty());

    let feed = |after: usize| {
        dev.surety(&format!("revocations feed --after {after} --as auditor")).succeeds()
    };
    let events = feed(0)["events"].take();
    assert_eq!(events.as_array().unwrap().len(), 2 * scopes.len());
    let last = feed(14);
    assert_eq!((&last["events"], &last["next"]), (&json!([events[14], events[15]]), &json!(16)));
    assert!(events[14]["lifted"].is_null() && events[15]["lifted"].is_string());
    dev.surety("revocations feed").is_refused(1, "missing_role");
}

#[test]
fn each_scope_ends_what_it_covers_and_a_lift_revives_nothing_on_sqlite() {
    each_scope_ends_what_it_covers_and_a_lift_revives_nothing("");
}

#[test]
fn each_scope_ends_what_it_covers_and_a_lift_revives_nothing_on_postgres() {
    let Some(database) = postgres() else { return };
    each_scope_ends_what_it_covers_and_a_lift_revives_nothing(&format!("--database {database}"));
}

#[test]
fn a_revocation_spares_others_and_names_something_real() {
    let dev = Dev::start();
    for misspelt in ["capability payments.refnd", "connection paymnts", "grant entry_0"] {
        dev.surety(&format!("revoke {misspelt} --as admin")).is_refused(1, "not_found");
    }
    dev.surety("revoke agent refnd --as admin").is_refused(1, "not_released");
    dev.surety("revoke agent --as admin").is_refused(2, "invalid_request");
    let (own, other) = (dev.refund("pay_1", 6800, ""), dev.refund("pay_2", 6800, "--as operator"));
    dev.surety(&format!("revoke run {}", other.id())).is_refused(1, "unknown_run");
    let no_grant = dev
        .surety(&format!("revoke grant {} --as admin", text(&dev.entries("delegation")[0]["id"])));
    assert!(no_grant.is_refused(1, "not_found").contains(own.id()));
    lift(&dev, &dev.surety(&format!("revoke run {}", own.id())).succeeds(), "--as admin")
        .is_refused(1, "wrong_state");
    dev.surety("revoke connection payments/requester").succeeds();
    assert!(dev.surety("revoke subject requestr --as admin").stderr.contains("spelling"));
    assert_eq!(
        dev.surety("revoke subject requester --as admin").succeeds()["subject"],
        "requester"
    );
    dev.surety("runs list").is_refused(1, "revoked");
    dev.decide("approve", &other, "--as manager").succeeds();
    dev.surety(&format!("runs wait {} --as operator", other.id())).succeeds();
}

fn no_grant_commits_after_an_acknowledged_revocation(flags: &str) {
    let folder = Folder::new();
    let reads =
        (0..100).fold(Guest::default(), |guest, _| guest.call("payments.get", r#"{"id":"pay_1"}"#));
    folder.agent("busy", reads);
    let dev = Dev::with(folder, flags);
    let (user, admin) = (dev.client("requester"), dev.client("admin"));
    let requests = [(); 8].map(|()| {
        let mut request = RunRequest::new(
            "busy".parse().unwrap(),
            "duplicate-charge".parse().unwrap(),
            json!({}),
        );
        request.delegation.resources.push("payment/*".to_owned());
        block_on(user.start_run(&request)).unwrap().run
    });
    eventually("calls under way", || dev.tool.requests().get(16).cloned());
    let revocation = RevocationRequest::new(Scope::Capability, Some("payments.get".to_owned()));
    let (heard, made) =
        block_on(join(admin.feed(0, Duration::from_secs(20)), admin.revoke(&revocation)));
    assert_eq!(heard.unwrap().events[0].revocation.id, made.unwrap().id);
    block_on(join_all(requests.iter().map(|run| user.wait(run, Until::Ended, TIMEOUT))));

    let ledger = dev.ledger("--as auditor");
    let kinds = ledger.iter().map(|entry| text(&entry["kind"]));
    let later: Vec<_> = kinds.skip_while(|kind| *kind != "revocation").collect();
    assert!(later.contains(&"denial") && !later.contains(&"grant") && !later.contains(&"regrant"));
}

#[test]
fn invariant_4_no_grant_commits_after_an_acknowledged_revocation_on_sqlite() {
    no_grant_commits_after_an_acknowledged_revocation("");
}

#[test]
fn invariant_4_no_grant_commits_after_an_acknowledged_revocation_on_postgres() {
    let Some(database) = postgres() else { return };
    no_grant_commits_after_an_acknowledged_revocation(&format!("--database {database}"));
}

#[test]
fn invariant_4_a_revoked_grant_or_workload_gets_no_further_credential() {
    let site = Site::installed("");
    let (applicant, run) = (Applicant::new(&site), site.refund("pay_1", 5, "--detach"));
    let client = applicant.client();
    let claim = Applicant::claim(&client).unwrap().unwrap();
    let read = Applicant::read(&claim.id, "pay_1");
    assert!(matches!(block_on(client.call(&read)), Ok(Next::Send(_))));
    site.surety(&format!("revoke grant {}", text(&site.show(run.id()).json["calls"][0]["grant"])))
        .succeeds();
    assert!(matches!(block_on(client.call(&read)), Ok(Next::Continue(_))));

    site.surety(&format!("revoke workload {}", applicant.key.public().id())).succeeds();
    site.show(run.id()).ends("failed", "revoked");
    site.refund("pay_1", 5, "--detach").succeeds();
    assert_eq!(refusal(Applicant::claim(&client)), "revoked");
    assert_eq!(refusal(applicant.attest()), "revoked");
    assert!(Applicant::claim(&Applicant::new(&site).client()).unwrap().is_some());
}

#[test]
fn a_revocation_stops_a_running_guest() {
    let folder = Folder::new();
    folder.agent("endless", Guest::default().then("(loop $again (br $again))"));
    folder.append(
        "project/agents/endless/agent.toml",
        "limits = { fuel = 1000000000000000, seconds = 86400 }",
    );
    let dev = Dev::with(folder, "--set runtime.workers=1");
    let run = dev.start("endless", "--detach", &json!({}));
    eventually("its start", || (dev.show(run.id()).json["status"] == "running").then_some(()));
    dev.surety(&format!("revoke run {}", run.id())).succeeds();
    dev.show(run.id()).ends("failed", "revoked");
    // The runtime has one worker, so this ends only if the loop has.
    dev.refund("pay_1", 5, "").succeeds();
}

#[test]
fn a_policy_change_revokes_the_high_risk_leases_that_it_would_not_give() {
    let dev = Dev::start();
    dev.tool.hold_refunds(true);
    let runs = ["pay_1", "pay_2"].map(|payment| {
        let run = dev.refund(payment, 20_000, "");
        dev.decide("approve", &run, "--as manager").succeeds();
        dev.tool.await_refund(payment);
        run
    });
    dev.append(POLICIES, r#"forbid (principal, action, resource == Resource::"payment/pay_2");"#);
    dev.apply("");
    let [event] = serde_json::from_value::<[Value; 1]>(
        dev.surety("revocations feed --as admin").succeeds()["events"].take(),
    )
    .unwrap();
    assert_eq!(
        (text(&event["scope"]), &event["target"]),
        ("grant", &dev.tool.refunds("pay_2")[0].claims()["grant"])
    );
    // What the service did all the same is still recorded.
    dev.tool.hold_refunds(false);
    runs.iter().for_each(|run| drop(dev.end_of(run.id()).succeeds()));
}

#[test]
fn a_revoked_approver_no_longer_counts() {
    let mut site = Site::installed("");
    site.restart_runtime();
    let run = site.start("refund", "", &refund_of("pay_1", 6800));
    site.runtime = None;
    site.decide("approve", &run, &site.as_user("leaver", json!({"roles": ["finance_operator"]})))
        .succeeds();
    lift(&site, &site.surety("revoke subject leaver").succeeds(), "").succeeds();
    site.restart_runtime();
    assert_eq!(site.after(&run).json["wait"]["missing"], 1);
    assert!(site.tool.refunds("pay_1").is_empty());
}
