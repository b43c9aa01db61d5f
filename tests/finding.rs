//! Searching runs, approvals and the ledger.

use std::collections::BTreeSet;

use axum::http::StatusCode;
use serde_json::{Value, json};
use surety_client::{RunRequest, Until};

use crate::harness::{
    Browser, Chromium, Dev, Folder, Guest, SETTINGS, TIMEOUT, assert_says, block_on, each_database,
    postgres, refund_of, text,
};

/// Starts refunds of `payment/{name}_0` and so on, and waits until each has ended or needs a person.
fn many(dev: &Dev, name: &str, count: u64, first_amount: u64) {
    let client = dev.client("requester");
    let start = |number| {
        let input = refund_of(&format!("{name}_{number}"), first_amount + number);
        let mut request =
            RunRequest::new("refund".parse().unwrap(), "duplicate-charge".parse().unwrap(), input);
        request.delegation.resources = vec![format!("payment/{name}_{number}")];
        block_on(client.start_run(&request)).unwrap().run
    };
    for run in (0..count).map(start).collect::<Vec<_>>() {
        block_on(client.wait(&run, Until::Settled, TIMEOUT)).unwrap();
    }
}

fn ids(rows: &Value, member: &str) -> Vec<String> {
    rows.as_array().unwrap().iter().map(|it| text(&it[member]).to_owned()).collect()
}

#[test]
fn runs_are_found_by_resource_status_agent_user_digest_and_date() {
    for database in each_database() {
        let dev = Dev::with(Folder::new(), &database);
        let paid = dev.refund("pay_1", 500, "--id run_chosen-by-its-user");
        let waiting = dev.start("refund", "", &refund_of("pay_2", 6800));
        let rejected = dev.refund("pay_1", 4000, "--as manager");
        dev.decide("reject", &rejected, "--as operator --comment No").succeeds();
        dev.end_of(rejected.id());
        let cancelled = dev.refund("old_3", 5000, "");
        dev.surety(&format!("runs cancel {}", cancelled.id())).succeeds();
        let denied = dev.refund("pay_1", 5, "--as auditor");

        let list = |flags: &str| dev.surety(&format!("runs list {flags}")).succeeds();
        let finds = |flags: &str, wanted: &[&crate::harness::Ran]| {
            let page = list(flags);
            assert_eq!(
                ids(&page["runs"], "run"),
                wanted.iter().map(|it| it.id()).collect::<Vec<_>>(),
                "{flags}"
            );
            assert_eq!(
                page["count"],
                json!({"rows": wanted.len(), "is_partial": false}),
                "{flags}"
            );
        };
        finds("--resource payment/PAY_1 --as auditor", &[&denied, &rejected, &paid]);
        finds("--resource payment/pay_1", &[&paid]);
        finds("--resource payment/pay_*", &[&waiting, &paid]);
        finds("--resource payment/pay_2 --status completed", &[]);
        finds("--status Waiting", &[&waiting]);
        finds("--status running", &[]);
        finds("--status failed --as auditor", &[&cancelled, &rejected]);
        finds("--status rejected --as auditor", &[&rejected]);
        finds("--status cancelled --as auditor", &[&cancelled]);
        finds("--user manager --as auditor", &[&rejected]);
        finds("--user manager", &[]);
        finds("--agent refund-gateway", &[]);
        let short = format!("{:.12}…", text(&paid.json["digest"]).trim_start_matches("sha256:"));
        finds(&format!("--agent refund --digest {short}"), &[&cancelled, &waiting, &paid]);
        finds("--digest 00000000", &[]);
        let [first_day, last_day] =
            [&paid, &cancelled].map(|it| format!("{:.10}", text(&it.json["created"])));
        finds(&format!("--since {first_day} --until {last_day}"), &[&cancelled, &waiting, &paid]);
        finds(&format!("--until {}", text(&waiting.json["created"])), &[&paid]);
        finds("--until 2020-01-31", &[]);

        let row = &list("--status rejected --as auditor")["runs"][0];
        assert_eq!(
            [
                &row["status"],
                &row["interruption"]["by"],
                &row["payments"][0]["amounts"][0],
                &row["payments"][0]["outcome"]
            ],
            ["failed", "operator", "40.00 USD", "rejected"]
        );
        for (flags, fix) in [
            ("--status done", "`completed`"),
            ("--since 31/01/2026", "2026-01-31"),
            ("--digest abc", "first 8"),
        ] {
            let said = dev.command(&format!("runs list {flags}"), &[]).output().unwrap();
            assert!(
                said.status.code() == Some(2)
                    && String::from_utf8_lossy(&said.stderr).contains(fix),
                "{said:?}"
            );
        }
        assert!(
            dev.surety("runs list --resource pay*ment")
                .is_refused(2, "invalid_request")
                .contains("`*` last")
        );
        dev.surety(&format!("runs list --before {}", rejected.id())).is_refused(1, "unknown_run");

        let approvals = |flags: &str| {
            ids(&dev.surety(&format!("approvals list {flags}")).succeeds()["approvals"], "run")
        };
        assert_eq!(approvals("--as operator"), [waiting.id()]);
        assert_eq!(
            approvals("--status any --as operator"),
            [cancelled.id(), rejected.id(), waiting.id()]
        );
        assert_eq!(approvals("--status any --resource payment/pay_*"), [waiting.id()]);
        assert_eq!(
            approvals("--status rejected --resource payment/pay_1 --user manager --as operator"),
            [rejected.id()]
        );

        let over_http: Value = serde_json::from_slice(&dev.fetch(&format!(
            "{}/v1/runs?status=waiting&until={last_day}",
            text(&dev.ready["url"])
        )))
        .unwrap();
        assert_eq!(ids(&over_http["runs"], "run"), [waiting.id()]);
        let workload = text(&dev.entries("grant")[0]["actor"]["workload"]).to_owned();
        let entries = |flags: &str| {
            dev.surety(&format!("audit search --as auditor {flags}")).succeeds()["entries"].take()
        };
        assert_eq!(
            entries(&format!("--workload {workload:.19} --digest {short} --kind wait"))
                .as_array()
                .unwrap()
                .len(),
            3
        );
        assert!(
            dev.surety("audit search --digest 00000000 --as auditor")
                .is_refused(1, "not_found")
                .contains("all 64 digits")
        );
    }
}

#[test]
fn a_row_has_the_payments_that_matter_and_no_text_that_a_guardrail_refused() {
    let (folder, refund) = (Folder::new(), "payments.refund");
    folder.append(SETTINGS, "[guardrails.cards]\non = ['arguments', 'output']\ndeny = ['4111']");
    folder.capability("helper", "agent = 'refund'");
    let paid = Guest::default().call(refund, &refund_of("paid", 900).to_string());
    folder.agent("persistent", (0..20).fold(paid, |guest, _| guest.call_with_input(refund)));
    folder.agent("parent", Guest::default().call_with_input("helper"));
    folder.agent(
        "leaky",
        Guest::default()
            .call(refund, &refund_of("4111", 5).to_string())
            .call_with_input("payments.get"),
    );
    let dev = Dev::with(folder, "");
    let latest =
        |flags: &str| dev.surety(&format!("runs list {flags}")).succeeds()["runs"][0].clone();
    let payments = |row: Value| -> Vec<_> {
        let each = row["payments"].as_array().unwrap().iter();
        each.map(|it| [&it["amounts"][0], &it["resources"][0], &it["outcome"]].map(text).join(" "))
            .collect()
    };
    dev.start("persistent", "", &refund_of("over", 60_000));
    let (done, denied) = ("9.00 USD payment/paid done", "600.00 USD payment/over denied");
    assert_eq!(payments(latest("")), [done, denied, denied]);
    assert_eq!(payments(latest("--resource payment/paid")), [done]);
    dev.start("parent", "", &refund_of("below", 700)).succeeds();
    assert_eq!(payments(latest("--agent parent")), ["7.00 USD payment/below done"]);

    dev.tool.script(|_| {
        Some(axum::response::IntoResponse::into_response(
            r#"{"id": "4111", "amount": 1, "currency": "USD"}"#,
        ))
    });
    let leaky = dev.start("leaky", "", &json!({"id": "any"}));
    leaky.ends("failed", "guardrail");
    let mut user = Browser::at(&dev, "requester");
    assert!(latest("--resource payment/41*").is_null());
    for page in [
        latest("").to_string(),
        user.read("/console/runs"),
        user.read(&format!("/console/runs/{}", leaky.id())),
    ] {
        assert!(page.contains("leaky") && !page.contains("payment/4111"), "{page}");
    }
}

#[test]
fn a_ledger_search_by_resource_names_who_acted_and_has_rejections_and_outcomes() {
    let dev = Dev::start();
    for (act, payment) in [("approve", "pay_1"), ("reject", "pay_1"), ("reject", "other")] {
        let run = dev.refund(payment, 2000, "");
        dev.decide(act, &run, if act == "approve" { "--as manager" } else { "--as operator" })
            .succeeds();
        dev.end_of(run.id());
    }
    let printed = |flags: &str| {
        String::from_utf8(
            dev.command(&format!("audit search --as auditor {flags}"), &[])
                .output()
                .unwrap()
                .stdout,
        )
        .unwrap()
    };
    dev.surety(&format!("runs cancel {} --as admin", dev.refund("pay_1", 20_000, "").id()))
        .succeeds();
    let exact = printed("--resource payment/pay_1");
    assert_says(
        &exact,
        &[
            "refund for requester",
            "\"admin\" stopped the run",
            "approved by \"manager\"",
            "\"operator\" rejected it",
            "Step 0: the service answered 200",
        ],
    );
    assert_eq!(exact.matches("rejected it").count(), 1);
    assert_eq!(printed("--resource payment/pay*"), exact);
    assert_says(&printed("--resource payment/pay_1 --kind grant"), &["approved by \"manager\""]);

    let page = |flags: &str| {
        dev.surety(&format!("audit search --as auditor --resource payment/pay* {flags}")).succeeds()
    };
    let (first, all) = (page("--limit 3"), page(""));
    let rest = page(&format!("--before {}", first["next"]));
    assert_eq!(
        [first, rest].map(|it| it["entries"].as_array().unwrap().clone()).concat(),
        *all["entries"].as_array().unwrap()
    );
}

#[test]
fn pages_go_both_ways_and_the_last_full_one_links_to_no_other() {
    let dev = Dev::start();
    many(&dev, "big", 100, 2000);
    let mut auditor = Browser::at(&dev, "auditor");
    for page in ["runs", "approvals"] {
        assert_eq!(
            auditor.get(&format!("/console/{page}")).body.matches("rel=\"next\"").count(),
            0
        );
    }
    assert!(
        !auditor
            .get("/console/ledger?kind=wait&resource=payment/big_*&before=99999")
            .body
            .contains("No entry")
    );
    assert!(
        !auditor
            .get(&auditor.after("rel=\"next\" href=\"").replace("&amp;", "&"))
            .body
            .contains("rel=\"next\"")
    );
    assert_eq!(auditor.page.body.matches("began to wait").count(), 50);

    many(&dev, "more", 3, 2000);
    for (command, rows, id, onward, back) in [
        ("runs list", "runs", "run", "before", "after"),
        ("runs list --status waiting --resource payment/*", "runs", "run", "before", "after"),
        ("approvals list", "approvals", "id", "after", "before"),
        ("approvals list --status any", "approvals", "id", "after", "before"),
    ] {
        let first = dev.surety(command).succeeds();
        let second =
            dev.surety(&format!("{command} --{onward} {}", text(&first["next"]))).succeeds();
        let again =
            dev.surety(&format!("{command} --{back} {}", text(&second["previous"]))).succeeds();
        assert_eq!(again, first);
        assert!(
            first["previous"].is_null()
                && second["next"].is_null()
                && second["count"]["rows"] == 103
        );
        assert_eq!(
            [ids(&first[rows], id), ids(&second[rows], id)]
                .concat()
                .into_iter()
                .collect::<BTreeSet<_>>()
                .len(),
            103
        );
    }
}

#[test]
fn dates_and_times_are_in_the_zone_that_the_browser_chose() {
    let dev = Dev::start();
    let created = text(&dev.refund("pay_1", 5, "").succeeds()["created"])
        .parse::<surety_base::Timestamp>()
        .unwrap();
    let mut user = Browser::at(&dev, "requester");
    let (status, page) = user.post("/console/time-zone", &[("zone", "Mars/Olympus")]);
    assert!(
        status == 400
            && page.contains("Europe/London")
            && user.page.body.contains("value=\"Mars/Olympus\"")
    );
    // These two are 25 hours apart, so they never have the same date.
    let local = |hours: i64| {
        surety_base::Timestamp::from_unix_millis(created.unix_millis() + hours * 3_600_000)
            .to_string()
            .replace('T', " ")
    };
    for (zone, own, other) in [("pacific/kiritimati", 14, -11), ("Pacific/Pago_Pago", -11, 14)] {
        user.post("/console/time-zone", &[("zone", zone)]);
        let mut on =
            |day: String| user.read(&format!("/console/runs?since={day:.10}&until={day:.10}"));
        assert_says(&on(local(own)), &["1 run", &format!("{:.19}", local(own))]);
        assert_says(&on(local(other)), &["No run matches"]);
    }
}

#[test]
fn in_chromium_on_postgresql_people_do_a_busy_days_jobs() {
    let Some((chromium, database)) = Chromium::find().zip(postgres()) else { return };
    let folder = Folder::new();
    folder.agent(
        "twice",
        Guest::default().call_with_input("payments.refund").call_with_input("payments.refund"),
    );
    let dev = Dev::with(folder, &format!("--database {database}"));
    many(&dev, "small", 100, 100);
    many(&dev, "big", 110, 2000);
    dev.refund("big_9", 2009, "").approval();
    for (act, payment) in [("approve", "approved"), ("reject", "rejected")] {
        let run = dev.refund(payment, 4000, "");
        dev.surety_with(
            &format!("approvals {act} {} --as operator --comment", run.approval()),
            &["Charged only once"],
        )
        .succeeds();
        dev.end_of(run.id());
    }
    dev.refund("over", 60_000, "").fails_its_call("policy_denied");
    // Its first refund is paid, and its second waits for a manager.
    let twice = dev.start("twice", "", &refund_of("twice", 6000));
    dev.decide("approve", &twice, "--as operator").succeeds();
    dev.after(&twice).approval();
    dev.tool.answer_refunds(|_| StatusCode::INTERNAL_SERVER_ERROR);
    let lost = dev.refund("lost", 700, "");

    chromium.browse("busy-day.mjs", text(&dev.ready["console_link"]));
    assert_eq!(dev.end_of(lost.id()).succeeds()["output"]["id"], "re_1");
    assert_eq!(dev.show(twice.id()).json["interruption"]["comment"], "Wrong customer");
    assert_eq!(dev.surety("runs list --status revoked").succeeds()["count"]["rows"], 111);
    assert_eq!(dev.surety("revocations list --as admin").succeeds()["revocations"], json!([]));
}
