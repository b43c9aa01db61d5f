//! Running totals, which no splitting, racing or further run gets round.

use futures_util::future::join_all;
use serde_json::json;
use surety_client::{Code, RunRequest, RunStatus, Until};

use crate::harness::{Dev, Folder, Guest, TIMEOUT, block_on, postgres, refund_of};

fn a_hundred_racing_calls_against_a_budget_of_three(flags: &str) {
    let folder = Folder::new();
    folder
        .amend("payments.refund", r#"totals.count = { amount = "calls", per = "user", max = 3 }"#);
    let dev = Dev::with(folder, &format!("--set runtime.workers=100 {flags}"));
    let client = dev.client("requester");
    let runs = block_on(join_all((0..100).map(async |number| {
        let input = refund_of(&format!("pay_{number}"), 5);
        let mut request =
            RunRequest::new("refund".parse().unwrap(), "duplicate-charge".parse().unwrap(), input);
        request.delegation.resources.push("payment/*".to_owned());
        client.start_run(&request).await.unwrap();
        client.wait(&request.id, Until::Ended, TIMEOUT).await.unwrap()
    })));
    let (admitted, refused): (Vec<_>, Vec<_>) =
        runs.iter().partition(|run| run.status == RunStatus::Completed);
    let sent = dev.tool.requests().iter().filter(|seen| seen.is_refund()).count();
    assert_eq!((admitted.len(), sent), (3, 3));
    for run in refused {
        let reason = run.calls.last().unwrap().reason.as_ref().unwrap();
        assert_eq!(
            (&reason.code, reason.rule.as_deref()),
            (&Code::LimitExceeded, Some("totals.count"))
        );
    }
}

#[test]
fn a_hundred_racing_calls_against_a_budget_of_three_on_sqlite() {
    a_hundred_racing_calls_against_a_budget_of_three("");
}

#[test]
fn a_hundred_racing_calls_against_a_budget_of_three_on_postgres() {
    let Some(database) = postgres() else { return };
    a_hundred_racing_calls_against_a_budget_of_three(&format!("--database {database}"));
}

#[test]
fn totals_are_kept_apart_by_run_user_and_day() {
    let folder = Folder::new();
    // A zone where it is about noon, so that no day ends during the test.
    let hour = surety_base::Timestamp::now().unix_seconds() / 3600 % 24;
    let zone = format!("Etc/GMT{:+}", hour - 12);
    folder.amend(
        "payments.refund",
        &format!(
            r#"totals.tree = {{ amount = "amount", per = "run", max = 500 }}
        totals.own = {{ amount = "amount", per = ["user", "day"], max = 700, zone = "{zone}" }}
        totals.all = {{ amount = "amount", per = "day", max = 1000, zone = "{zone}" }}"#
        ),
    );
    folder.capability("agents.refund", "agent = \"refund\"");
    let part = |payment| refund_of(payment, 200).to_string();
    let guest = Guest::default()
        .call("agents.refund", &part("pay_1"))
        .call("agents.refund", &part("pay_2"));
    folder.agent("splitter", guest.call("payments.refund", &part("pay_3")));
    let dev = Dev::with(folder, "");

    dev.start("splitter", "", &json!({})).is_denied_by("limit_exceeded", "budget", "totals.tree");
    dev.refund("pay_4", 301, "").is_denied_by("limit_exceeded", "budget", "totals.own");
    dev.refund("pay_4", 300, "").succeeds();
    dev.refund("pay_5", 301, "--as operator").is_denied_by(
        "limit_exceeded",
        "budget",
        "totals.all",
    );
    dev.refund("pay_5", 300, "--as operator").succeeds();
}

#[test]
fn calls_and_their_rate_are_limited_along_the_chain() {
    let folder = Folder::new();
    folder.capability("agents.refund", "agent = \"refund\"");
    let small = refund_of("pay_1", 5).to_string();
    folder.agent(
        "lead",
        Guest::default().call("agents.refund", &small).call("payments.refund", &small),
    );
    let dev = Dev::with(folder, "");
    let run = |limit| dev.start("lead", &format!("--limit {limit}"), &json!({}));
    run("calls=2").is_denied_by("limit_exceeded", "delegation", "limits.calls");
    run("calls_per_minute=2").is_denied_by(
        "rate_exceeded",
        "delegation",
        "limits.calls_per_minute",
    );
    run("amount=9").is_denied_by("limit_exceeded", "delegation", "limits.amount");
    run("calls=3 --limit calls_per_minute=3 --limit amount=10").succeeds();
}
