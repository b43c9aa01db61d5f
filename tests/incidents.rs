//! Revoking in the console, and the pages of workloads, changes and blocked memories.

use serde_json::json;

use crate::harness::{
    Browser, Chromium, Dev, Folder, POLICIES, SETTINGS, assert_says, each_database, eventually,
    refund_of, text,
};

fn with_a_responder() -> Folder {
    let folder = Folder::new();
    folder.purpose("unattended = 'standing'");
    folder.replace(
        SETTINGS,
        "\nauditor = ",
        "\nresponder = ['incident_responder']\nreviewer = ['change_reviewer']\nauditor = ",
    );
    folder
}

#[test]
fn each_scope_has_a_preview_that_revokes_nothing() {
    let dev = Dev::with(with_a_responder(), "");
    let run = dev.refund("pay_1", 4000, "");
    dev.refund("pay_2", 4000, "--as manager");
    let standing = dev.surety("standing create refund --purpose duplicate-charge --resource payment/pay_3 --capability payments.get --watch disputes").succeeds();
    let (workload, mut admin) =
        (dev.entries("wait")[0]["actor"]["workload"].take(), Browser::at(&dev, "admin"));
    for (scope, target, runs, delegations) in [
        ("agent", "refund", "2 runs", "1"),
        ("digest", &format!("{:.19}", text(&run.json["digest"])), "2 runs", "0"),
        ("capability", "payments.refund", "2 runs", "0"),
        ("connection", "payments/manager", "1 run", "0"),
        ("subject", "requester", "1 run", "1"),
        ("workload", &format!("{:.19}", text(&workload)), "2 runs", "0"),
        ("run", run.id(), "1 run", "0"),
        ("grant", text(&standing["id"]), "0 runs", "1"),
        ("tenant", "", "2 runs", "1"),
        ("everything", "", "2 runs", "1"),
    ] {
        let page = admin.read(&format!("/console/revoke?scope={scope}&target={target}"));
        assert_says(&page, &[&format!("It reaches {runs} and {delegations} standing")]);
        assert_eq!(page.contains("can never be lifted"), matches!(scope, "run" | "grant"));
        assert_eq!(page.contains("It will go on."), matches!(scope, "capability" | "connection"));
    }
    let mistyped = admin.read("/console/revoke?scope=subject&target=reqester");
    assert!(
        mistyped.contains("never seen")
            && !mistyped.contains("--unseen")
            && admin.page.body.contains("value=\"reqester\"")
    );
    assert!(dev.entries("revocation").is_empty());
}

#[test]
fn a_revocations_page_says_who_why_and_what_it_ended_and_shows_a_responder_no_data() {
    for database in each_database() {
        let dev = Dev::with(with_a_responder(), &database);
        dev.refund("pay_0", 5, "").succeeds();
        dev.tool.hold_refunds(true);
        let in_flight = dev.refund("pay_1", 700, "--detach");
        dev.tool.await_refund("pay_1");
        let spared = dev.refund("pay_2", 4000, "--as manager");
        let [mut responder, mut auditor] = ["responder", "auditor"].map(|it| Browser::at(&dev, it));
        let request = [("scope", "subject"), ("target", "requester"), ("reason", "Left the bank")];
        assert_says(&auditor.post("/console/revoke", &request).1, &["missing_role"]);
        let (_, own) = responder.post("/console/revoke", &request);
        let address = responder.page.url.clone();
        assert_says(
            &own,
            &[
                "the subject requester revoked",
                "Byresponder",
                "Left the bank",
                "1 run and 0",
                in_flight.id(),
                "It ended the run",
            ],
        );
        assert!(
            !own.contains("pay_1") && !own.contains("7.00") && !own.contains(spared.id()),
            "{own}"
        );
        assert_says(&auditor.read(&address), &["7.00 USD unknown"]);
        assert_says(&auditor.post(&address, &[]).1, &["missing_role", "Left the bank"]);
        assert!(
            auditor
                .get(&format!("/console/runs/{}", in_flight.id()))
                .body
                .contains(address.rsplit('/').next().unwrap())
        );

        assert_says(
            &Browser::at(&dev, "admin").post(&address, &[]).1,
            &["lifted", "Liftedadmin, at", "1 run and 0"],
        );
        assert_says(
            &responder.read("/console/incidents"),
            &["until liftedNone.", "the subject requester lifted"],
        );
        dev.tool.hold_refunds(false);
        dev.refund("pay_3", 5, "").succeeds();
    }
}

#[test]
fn a_workloads_page_names_its_machine_assurance_and_last_contact() {
    let dev = Dev::start();
    dev.refund("pay_1", 5, "").succeeds();
    assert_eq!(dev.mcp("requester").outcome("payments_refund", &refund_of("pay_2", 5)), "done");
    let (grants, mut auditor) = (dev.entries("grant"), Browser::at(&dev, "auditor"));
    let [agent, gateway] = [grants.first(), grants.last()]
        .map(|it| format!("/console/workloads/{}", text(&it.unwrap()["actor"]["workload"])));
    assert_says(
        &auditor.read("/console/workloads"),
        &["refund sandboxed", "refund-gateway gateway"],
    );
    assert_says(&auditor.read(&gateway), &["Assurancegateway", "Only the gateway is attested"]);
    assert_says(
        &auditor.read(&agent),
        &["Assurancesandboxed", "Machinechip_id ", "Download the evidence"],
    );

    // An idle runtime makes no entry in the ledger, and is still heard from.
    let runtime = auditor.after("Its runtime</dt><dd><a href=\"");
    let mut contact = || {
        auditor.get(&runtime);
        auditor.after("Last contact</dt><dd><time datetime=\"")
    };
    let first = contact();
    eventually("a later contact", || (contact() > first).then_some(()));
}

#[test]
fn a_blocked_memory_is_not_shown_as_forgotten_and_a_stale_page_says_why_it_cannot_forget() {
    let dev = Dev::with(crate::memory::project(), "");
    let write = || {
        text(&dev.start("remember", "", &json!({"key": "note", "value": 1})).succeeds()["output"]["id"]).to_owned()
    };
    let (replaced, latest, mut user) = (write(), write(), Browser::at(&dev, "requester"));
    let (status, stale) = user.post(&format!("/console/items/{replaced}/forget"), &[]);
    assert!(
        status == 404
            && stale.contains("have been replaced")
            && stale.contains("What agents have kept")
            && !stale.contains("admin"),
        "{stale}"
    );

    let revocation = dev.surety("revoke agent remember --as admin").succeeds();
    assert_says(
        &user.read("/console/items"),
        &["note blocked", "until a revocation is lifted", "Forget"],
    );
    dev.surety(&format!("revocations lift {} --as admin", text(&revocation["id"]))).succeeds();
    assert!(!user.read("/console/items").contains("blocked"));
    dev.surety(&format!("revoke grant {latest}")).succeeds();
    assert_says(&user.read("/console/items"), &["note closed", "It is still stored.", "Forget"]);
    let (_, page) = user.post(&format!("/console/items/{latest}/forget"), &[]);
    assert!(page.contains("note forgotten") && !page.contains("still stored"), "{page}");
}

#[test]
fn in_chromium_a_change_and_a_lift_wait_in_a_reviewers_inbox() {
    let Some(chromium) = Chromium::find() else { return };
    let dev = Dev::with(with_a_responder(), "--set broker.change_review=widening");
    assert_eq!(dev.refund("pay_1", 1500, "").json["status"], "waiting");
    dev.write(POLICIES, dev.read(POLICIES).replace("1000 ", "2000 "));
    let own = format!(
        "--profile .surety/simulated-dev.toml --set services.payments.url={}",
        dev.tool.url
    );
    dev.surety(&format!("broker apply project --as admin {own}"))
        .is_refused(3, "second_person_required");
    let [mut admin, mut requester] = ["admin", "requester"].map(|it| Browser::at(&dev, it));
    assert_says(&admin.read("/console"), &["You are waiting for 1", "A change from admin"]);
    let change = admin.after("class=\"card\" href=\"");
    assert_says(
        &admin.post(&change, &[("act", "approve")]).1,
        &["separation_of_duties", "Withdraw"],
    );
    assert_says(&requester.post(&change, &[("act", "approve")]).1, &["missing_role"]);

    dev.surety("revoke capability payments.get --reason Leak --as responder").succeeds();
    chromium.browse("changes.mjs", text(&dev.ready["console_link"]));
    dev.refund("pay_2", 1500, "").succeeds();
    assert_says(
        &Browser::at(&dev, "reviewer").post(&change, &[("act", "approve")]).1,
        &["no longer waits"],
    );
}
