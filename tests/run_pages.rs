//! What people learn of one run: its transcript, why a call was refused, how it ended, and what is unknown.

use axum::http::StatusCode;
use serde_json::{Value, json};

use crate::harness::{
    Browser, Dev, Folder, Guest, Ran, SETTINGS, assert_says, block_on, each_database, eventually,
    refund_of, text,
};

const REFUND: &str = "payments.refund";

fn page_of(run: &Ran) -> String {
    format!("/console/runs/{}", run.id())
}

/// Its standard output, and then its standard error.
fn printed(dev: &Dev, line: &str) -> String {
    let output = dev.command(line, &[]).output().unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

fn transcript(dev: &Dev, run: &Ran, flags: &str) -> Vec<Value> {
    dev.surety(&format!("runs show {} --transcript {flags}", run.id())).json["transcript"]
        .as_array()
        .unwrap()
        .clone()
}

#[test]
fn a_transcript_has_what_the_model_said_and_each_call_returned() {
    for api in ["openai", "anthropic"] {
        let folder = Folder::new();
        let script = "[[replies]]\nturn = 0\ncalls = [{ tool = 'payments_refund' }]\n[[replies]]\ntext = \"<b>Done</b>\\nStep 9, forged\"";
        folder.model(api, None, script);
        folder.write("project/agents/refund/agent.toml", "name = 'refund'\nprompt = 'prompt.md'\nmodel = 'chat'\ncapabilities = ['payments.get', 'payments.refund']");
        let dev = Dev::with(folder, "");
        let run = dev.refund("pay_1", 500, "");
        let steps = transcript(&dev, &run, "");
        let [.., call, answer] = &steps[..] else { panic!("{steps:?}") };
        assert!(
            call["arguments"] == refund_of("pay_1", 500)
                && text(&call["reply"]).contains("refunded"),
            "{call}"
        );
        assert_eq!(
            (text(&answer["said"]), &answer["arguments"]),
            ("<b>Done</b>\nStep 9, forged", &Value::Null)
        );
        assert_says(
            &printed(&dev, &format!("runs show {} --transcript", run.id())),
            &["chat said:\n  | <b>Done</b>\n  | Step 9"],
        );
        assert_says(
            &Browser::at(&dev, "requester").read(&page_of(&run)),
            &["written by a model&lt;b&gt;Done", "refunded"],
        );

        // Whoever settles this purpose's calls sees the run, and not what its user was told.
        dev.surety(&format!("runs show {} --transcript --as operator", run.id()))
            .is_refused(1, "missing_role");
        assert!(!Browser::at(&dev, "operator").read(&page_of(&run)).contains("Transcript"));
        let others = dev.refund("pay_2", 5, "--as manager");
        dev.surety(&format!("runs show {} --transcript", others.id())).is_refused(1, "unknown_run");
    }
}

#[test]
fn a_transcript_has_the_text_of_each_api_whole_and_streamed() {
    let chat = json!({"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 50});
    let responses = json!({"input": "Hello", "surety": {"endpoint": "responses"}});
    for (api, requests) in [("openai", vec![chat.clone(), responses]), ("anthropic", vec![chat])] {
        let folder = Folder::new();
        folder.model(api, None, "[[replies]]\ntext = 'Two words, and more'");
        folder.agent("talker", Guest::default().call_with_input("chat"));
        let dev = Dev::with(folder, "");
        for (mut request, stream) in
            requests.into_iter().flat_map(|it| [(it.clone(), false), (it, true)])
        {
            request["stream"] = stream.into();
            assert_eq!(
                transcript(&dev, &dev.start("talker", "", &request), "")[0]["said"],
                "Two words, and more",
                "{request}"
            );
        }
    }
}

#[test]
fn a_transcript_pages_and_gives_the_user_no_text_that_the_output_rules_refuse() {
    let folder = Folder::new();
    folder.append(SETTINGS, "[guardrails.cards]\non = 'output'\ndeny = ['4242']");
    let read = |guest: Guest, id: &str| guest.call("payments.get", &json!({"id": id}).to_string());
    folder.agent(
        "reader",
        (0..52).fold(read(Guest::default(), "pay_4242"), |guest, _| read(guest, "pay_1")),
    );
    let dev = Dev::with(folder, "");
    let run = dev.start("reader", "", &json!({}));
    let (own, audited) = (transcript(&dev, &run, ""), transcript(&dev, &run, "--as auditor"));
    assert_eq!(
        (own.len(), &own[52]["step"], &own[0]["withheld"], &own[0]["reply"]),
        (53, &json!(52), &json!(true), &Value::Null)
    );
    assert!(text(&audited[0]["reply"]).contains("4242") && own[1] == audited[1]);
    let mut user = Browser::at(&dev, "requester");
    assert_says(&user.read(&page_of(&run)), &["The output rules withhold"]);
    assert_says(&user.read(&user.after("rel=\"next\" href=\"")), &["Step 52"]);
}

#[test]
fn a_runs_user_sees_why_a_call_was_refused_and_the_graph_has_every_refused_step() {
    let folder = Folder::new();
    folder.agent(
        "clumsy",
        Guest::default().call(REFUND, "{").call("payments.wire", "{}").call_with_input(REFUND),
    );
    let dev = Dev::with(folder, "");
    let run = dev.start("clumsy", "", &refund_of("pay_1", 60_000));
    let why = "forbidden by `within-the-payment`: the refunds would come to more than the payment";
    assert_says(&printed(&dev, &format!("runs show {}", run.id())), &[why]);
    assert_says(
        &Browser::at(&dev, "requester").read(&page_of(&run)),
        &[
            "Step 0 refused",
            "Step 1 refused",
            "Toolpayments.wire",
            "Step 2 refused",
            "context.totals.refunded &gt; context.facts.payment.amount",
        ],
    );
}

#[test]
fn a_rejected_or_cancelled_run_says_who_and_why_and_cancelling_warns_of_money() {
    let folder = Folder::new();
    folder.capability("helper", "agent = 'refund'");
    folder.agent("parent", Guest::default().call_with_input("helper").call_with_input("helper"));
    folder.agent(
        "polite",
        Guest::default().call_with_input(REFUND).call("payments.get", r#"{"id": "pay_4"}"#),
    );
    let dev = Dev::with(folder, "");
    let mut user = Browser::at(&dev, "requester");
    let rejected = dev.refund("pay_1", 4000, "");
    dev.decide("reject", &rejected, "--as operator --comment Twice").succeeds();
    assert_eq!(dev.end_of(rejected.id()).json["status"], "failed");
    assert_says(
        &printed(&dev, &format!("runs show {}", rejected.id())),
        &["rejected by operator: \"Twice\""],
    );
    assert_says(
        &user.read(&page_of(&rejected)),
        &["refund rejected", "operator rejected its call, and the run then failed.Twice"],
    );

    let (unpaid, paid) =
        (dev.refund("pay_2", 4000, ""), dev.start("parent", "", &refund_of("pay_3", 600)));
    assert!(!user.read(&page_of(&unpaid)).contains("Money has moved"));
    assert_says(
        &user.read(&page_of(&paid)),
        &["Money has moved, or may have. Cancelling undoes none of this:6.00 USD done"],
    );
    let cancel = format!("{}/cancel", page_of(&unpaid));
    assert_says(&Browser::at(&dev, "auditor").post(&cancel, &[]).1, &["missing_role", "Timeline"]);
    let long = "x".repeat(5000);
    assert!(
        user.post(&cancel, &[("reason", &long)]).1.contains("too_large")
            && user.page.body.contains(&long)
    );
    assert!(!printed(&dev, &format!("runs cancel {}", unpaid.id())).contains("warning"));
    assert_says(
        &printed(&dev, &format!("runs cancel {} --reason Fraud --as admin", paid.id())),
        &[
            "cancelled by admin: \"Fraud\"",
            "does not undo payments.refund of 6.00 USD on payment/pay_3: done",
        ],
    );
    assert_says(
        &user.read(&page_of(&paid)),
        &["parent cancelled", "admin cancelled this run.Fraud"],
    );
    let child = format!("/console/runs/{}", text(&paid.json["calls"][1]["child"]));
    assert_says(&user.read(&child), &["admin cancelled this run.Fraud"]);
    dev.assert_receipts_hold();

    // An agent may also go on after a rejection.
    let polite = dev.start("polite", "", &refund_of("pay_4", 4000));
    dev.decide("reject", &polite, "--as manager").succeeds();
    assert_eq!(dev.end_of(polite.id()).succeeds()["interruption"]["by"], "manager");
    assert_eq!(dev.surety("runs list --status rejected").succeeds()["count"]["rows"], 2);

    dev.tool.answer_refunds(|_| StatusCode::INTERNAL_SERVER_ERROR);
    let above = dev.start("parent", "", &refund_of("pay_5", 5));
    let key = dev.tool.refunds("pay_5")[0].header("idempotency-key").to_owned();
    assert_says(
        &Browser::at(&dev, "operator").read(&page_of(&above)),
        &[&key, "It took no effect"],
    );
}

#[test]
fn an_unknown_outcome_is_in_the_inbox_of_whoever_may_settle_it_even_after_its_run_has_ended() {
    for database in each_database() {
        let dev = Dev::with(Folder::new(), &database);
        dev.tool.answer_refunds(|_| StatusCode::INTERNAL_SERVER_ERROR);
        let (waiting, ended) =
            (dev.refund("pay_1", 500, ""), dev.refund("pay_2", 600, "--as operator"));
        dev.surety(&format!("runs cancel {} --as operator", ended.id())).succeeds();
        let key = |payment| dev.tool.refunds(payment)[0].header("idempotency-key").to_owned();
        let [mut user, mut operator, mut manager, mut auditor] =
            ["requester", "operator", "manager", "auditor"].map(|it| Browser::at(&dev, it));
        assert_says(
            &manager.read("/console"),
            &["Unknown outcomes to settle 2", "5.00 USD", &key("pay_1"), &key("pay_2")],
        );
        assert_says(
            &operator.read("/console"),
            &["Unknown outcomes to settle 1", "You are waiting for 1"],
        );
        assert_says(&auditor.read("/console"), &["Nothing waits"]);
        let own = user.read("/console");
        assert!(
            own.contains("You are waiting for 1")
                && !own.contains("to settle")
                && !own.contains("pay_2"),
            "{own}"
        );

        let settle = |browser: &mut Browser, run: &Ran, outcome| {
            browser
                .post(&format!("{}/settle", page_of(run)), &[("step", "0"), ("outcome", outcome)])
        };
        assert_says(&settle(&mut user, &waiting, "unsent").1, &["missing_role", &key("pay_1")]);
        assert_eq!(
            [settle(&mut manager, &waiting, "done").0, settle(&mut manager, &ended, "unsent").0],
            [200, 200]
        );
        assert_says(
            &settle(&mut manager, &waiting, "done").1,
            &["no such call to settle.", "settled its outcome"],
        );
        dev.end_of(waiting.id()).succeeds();
        assert_says(&manager.read("/console"), &["Nothing waits"]);
        if let Some(url) = database.strip_prefix("--database ") {
            let (client, connection) =
                block_on(tokio_postgres::connect(url, tokio_postgres::NoTls)).unwrap();
            block_on(async { drop(tokio::spawn(connection)) });
            eventually("the list to empty", || {
                block_on(client.query("SELECT 1 FROM unsettled", &[]))
                    .unwrap()
                    .is_empty()
                    .then_some(())
            });
        }
    }
}

#[test]
fn the_overview_counts_calls_denials_and_approvals() {
    let dev = Dev::start();
    let approved = dev.refund("pay_1", 4000, "");
    dev.decide("approve", &approved, "--as operator").succeeds();
    dev.end_of(approved.id()).succeeds();
    (0..2).for_each(|_| _ = dev.refund("pay_2", 60_000, "").fails_its_call("policy_denied"));
    let mut auditor = Browser::at(&dev, "auditor");
    let page = &auditor.get("/console/overview").body;
    let sum = |column: &str| {
        let start = format!("data-label=\"{column}\"><div>");
        page.split(&start)
            .skip(1)
            .map(|rest| rest.split('<').next().unwrap().parse::<usize>().unwrap())
            .sum::<usize>()
    };
    assert_eq!(
        [sum("Allowed"), sum("Denied"), sum("Approved")],
        [dev.entries("grant").len(), 2, 1]
    );
    assert_eq!(page.matches("<rect").count(), 3 * 14);
}
