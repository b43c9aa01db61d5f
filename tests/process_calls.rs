//! A process agent's calls: in parallel, through waits, and again after a restart.

use std::sync::Arc;

use axum::body::Body;
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio::sync::{Barrier, Notify};

use crate::harness::{
    Dev, Folder, POLICIES, Tool, each_database, eventually, refund_of, serve, text,
};

fn with_script(flags: &str, prepare: impl FnOnce(&Folder)) -> Option<Dev> {
    let folder = Folder::for_processes()?;
    prepare(&folder);
    folder.script_agent();
    // So that an endless loop soon ends.
    folder.append("project/agents/script/agent.toml", "[limits]\nsteps = 200");
    Some(Dev::with(folder, flags))
}

fn refunds(dev: &Dev) -> usize {
    dev.tool.requests().iter().filter(|it| it.is_refund()).count()
}

#[test]
fn parallel_calls_are_all_at_their_service_at_once() {
    for database in each_database() {
        let all = Arc::new(Barrier::new(20));
        let meeting = serve(|_| {
            axum::Router::new().fallback(async move || all.wait().await.is_leader().to_string())
        });
        let Some(dev) = with_script(&database, |folder| {
            folder.service("meeting", &meeting, "{ kind = 'token' }");
            folder.action("meeting.join", "http = { method = 'POST', path = '/{n}' }\narguments.properties.n.type = 'string'\narguments.required = ['n']");
        }) else {
            return;
        };
        let run = dev.script("", &format!("show(together(*[lambda n=n: send(f'{meeting}/{{n}}', {{}}).status for n in range(20)]))"));
        assert_eq!(run.succeeds()["output"], json!(vec![200; 20]));
        dev.assert_receipts_hold();
    }
}

#[test]
fn a_models_reply_reaches_the_program_before_it_has_ended() {
    let (model, go_on) = (Tool::start(), Arc::new(Notify::new()));
    let waiting = go_on.clone();
    model.script(move |_| {
        let waiting = waiting.clone();
        let rest = stream::once(async move { waiting.notified().await })
            .map(|()| "data: [DONE]\n\n".to_owned());
        let first = format!("data: first\n\n: {}\n\n", "padding ".repeat(100));
        Some(
            Body::from_stream(stream::iter([first]).chain(rest).map(Ok::<_, String>))
                .into_response(),
        )
    });
    let Some(dev) = with_script("", |folder| folder.model("openai", Some(&model.url), "")) else {
        return;
    };
    dev.set_secret("model --as admin", "canary-model-key-0123456789").succeeds();
    let run = dev.script("--detach", "reply = chat('hi', stream=True)\nlog(reply.readline())\nshow(reply.read().split()[-1].decode())");
    dev.await_log("data: first");
    go_on.notify_one();
    assert_eq!(dev.end_of(run.id()).succeeds()["output"], "[DONE]");
    assert_eq!(model.requests()[0].token(), "canary-model-key-0123456789");
}

#[test]
fn a_run_shows_as_waiting_while_another_call_is_in_flight_and_nothing_new_is_granted() {
    let Some(dev) = with_script("", |_| {}) else { return };
    dev.tool.hold_refunds(true);
    let later = "lambda: (time.sleep(1), refund('pay_2', 5000))[1], lambda: (time.sleep(3), log('third'), refund('pay_3', 5))[2]";
    let run = dev.script("", &format!("show(together(lambda: refund('pay_1', 5), {later}))"));
    run.approval();
    dev.await_log("script> third");
    dev.tool.hold_refunds(false);
    eventually("the handback", || dev.entries("handback").pop());
    assert_eq!(dev.tool.refunds("pay_3").len(), 0);

    let dev = dev.restart();
    dev.decide("approve", &run, "--as operator").succeeds();
    assert_eq!(dev.end_of(run.id()).succeeds()["output"], json!(["done", "done", "done"]));
    assert_eq!(refunds(&dev), 3);
}

#[test]
fn parallel_refunds_are_approved_one_by_one_in_whatever_order_a_restart_asks() {
    let Some(mut dev) = with_script("", |_| {}) else { return };
    let job =
        "lambda n=n: (time.sleep(__import__('random').random() / 2), refund(f'pay_{n}', 5000))[1]";
    let mut run = dev.script("", &format!("show(together(*[{job} for n in range(3)]))"));
    for (done, act) in [(0, "approve"), (1, "reject"), (1, "approve")] {
        assert_eq!(refunds(&dev), done);
        dev = dev.restart();
        dev.decide(act, &run, "--as operator").succeeds();
        run = dev.after(&run);
    }
    let mut outcomes: Vec<String> =
        serde_json::from_value(run.succeeds()["output"].take()).unwrap();
    outcomes.sort();
    assert_eq!((outcomes.join(" ").as_str(), refunds(&dev)), ("approval_rejected done done", 2));
    dev.assert_receipts_hold();
}

#[test]
fn a_program_that_does_otherwise_after_a_restart_fails_and_pays_nothing() {
    let Some(dev) = with_script("", |_| {}) else { return };
    // The service stands in for whatever differs between two starts. Reads go ahead afresh if they differ too.
    let amount = "n = json.load(send(f'{PAYMENTS}/payments/{time.time_ns()}'))['amount']\n";
    let scripts = [
        "refund('pay_1', n // 10)",
        "n == 50000 and refund('pay_2', 5000)",
        "refund('pay_3', n // 10000)\nrefund('pay_4', 5000)",
    ];
    let runs = scripts.map(|it| dev.script("", &format!("{amount}{it}")));
    let dev = dev.restart();
    dev.tool.script(|seen| {
        let id = seen.target.strip_prefix("/payments/")?;
        Some(axum::Json(json!({"id": id, "amount": 40_000, "currency": "USD"})).into_response())
    });
    for (run, instead) in runs.iter().zip(["another action", "ended", "another action"]) {
        dev.decide("approve", run, "--as operator").succeeds();
        assert!(dev.end_of(run.id()).ends("failed", "replay_diverged").contains(instead));
    }
    assert_eq!((refunds(&dev), dev.tool.refunds("pay_3").len()), (1, 1));
}

#[test]
fn a_programs_exit_does_not_end_its_wait_and_a_short_wait_needs_no_restart() {
    let Some(dev) = with_script("", |folder| {
        folder.capability("agents.refund", "agent = 'refund'");
        folder.capability("notes.save", "memory = { act = 'write' } # Its arguments are built in.");
        folder.capability(
            "notes.recall",
            "memory = { act = 'read' }\ndata_class = 'confidential' # Its arguments are built in.",
        );
    }) else {
        return;
    };
    let leaving = dev.script("", "try:\n refund('pay_1', 5000, timeout=3)\nexcept OSError:\n log('leaving')\n os._exit(1)\nshow('paid')");
    eventually("its end", || dev.sandboxes().is_empty().then_some(()));
    dev.decide("approve", &dev.show(leaving.id()), "--as operator").succeeds();
    assert_eq!(dev.end_of(leaving.id()).succeeds()["output"], "paid");

    let calls = json!([["agents_refund", refund_of("pay_2", 5)], ["notes_save", {"key": "k", "value": "kept"}], ["notes_recall", {"key": "k"}]]);
    let script = format!(
        "log('starting')\nshow([mcp('tools/call', name=n, arguments=a)['content'][0]['text'] for n, a in {calls}])"
    );
    let run = dev.script("", &script).succeeds();
    assert!(
        text(&run["output"][0]).contains("refunded") && text(&run["output"][2]).contains("kept"),
        "{run}"
    );
    assert_eq!(dev.process.log().matches("script> starting").count(), 1);
    // A component has no more assurance than the process that it works for, and keeps its own otherwise.
    dev.refund("pay_3", 5, "").succeeds();
    assert_eq!(
        ["pay_2", "pay_3"].map(|it| dev.tool.refunds(it)[0].claims()["assurance"].take()),
        ["contained", "sandboxed"]
    );
}

#[test]
fn an_action_is_repeated_only_by_a_program_that_has_read_its_reply() {
    let Some(dev) = with_script("", |_| {}) else { return };
    dev.script("", "refund('pay_1', 5)\nrefund('pay_1', 5)").succeeds();
    dev.script(
        "",
        "refund('pay_2', 5, Idempotency_Key='k')\nrefund('pay_2', 5, Idempotency_Key='k')",
    )
    .succeeds();
    // Its timeout fires just as the reply arrives, and it has a connection ready for the retry. Or it is slow to give up.
    for (payment, then, tries, delay) in [("pay_3", "keep-alive", 25, 0), ("pay_4", "close", 1, 6)]
    {
        let unread = "import http.client, select\nfor amount in range(1, 1 + TRIES):\n \
                      first, second = [http.client.HTTPConnection('URL') for _ in 'ab']\n second.connect()\n \
                      sent = 'POST', '/refunds', json.dumps(BODY | {'amount': amount}), {'Connection': 'THEN'}\n \
                      first.request(*sent), select.select([first.sock], [], []), time.sleep(DELAY), first.close()\n \
                      second.request(*sent)\n assert second.getresponse().status == 200";
        let unread = unread
            .replace("URL", dev.tool.url.trim_start_matches("http://"))
            .replace("BODY", &refund_of(payment, 5).to_string())
            .replace("THEN", then)
            .replace("TRIES", &tries.to_string())
            .replace("DELAY", &delay.to_string());
        dev.script("", &unread).succeeds();
    }
    let endless = "while True: refund('pay_5', 5, Idempotency_Key='k')";
    assert!(dev.script("", endless).ends("failed", "step_limit").contains("requests for each"));
    assert_eq!(
        ["pay_1", "pay_2", "pay_3", "pay_4", "pay_5"].map(|it| dev.tool.refunds(it).len()),
        [2, 1, 25, 1, 1]
    );
}

#[test]
fn identical_actions_at_once_are_one_also_after_a_restart_unless_their_keys_differ() {
    let Some(dev) = with_script("", |folder| {
        folder.append(POLICIES, "@approval(\"finance_operator\")\npermit (principal, action == Action::\"payments.get\", resource) when { context.arguments.id == \"pay_9\" };");
    }) else {
        return;
    };
    dev.tool.hold_refunds(true);
    // Both requests are with the runtime once a read that was sent after them has been answered.
    let script = "import http.client\ndef post(payment, key):\n c = http.client.HTTPConnection('URL')\n \
                  c.request('POST', '/refunds', json.dumps({'payment_id': payment, 'amount': 5, 'currency': 'USD'}), key)\n return c\n\
                  sent = [post('pay_1', {}), post('pay_1', {}), post('pay_2', {'Idempotency-Key': 'a'}), post('pay_2', {'Idempotency-Key': 'b'})]\n\
                  get('pay_1'), log('sent')\nstatuses = [it.getresponse().status for it in sent]\nget('pay_9')\nshow(statuses)";
    let run =
        dev.script("--detach", &script.replace("URL", dev.tool.url.trim_start_matches("http://")));
    dev.await_log("script> sent");
    dev.tool.hold_refunds(false);
    let run = eventually("its wait", || {
        Some(dev.show(run.id())).filter(|it| it.json["status"] == "waiting")
    });
    let dev = dev.restart();
    dev.decide("approve", &run, "--as operator").succeeds();
    assert_eq!(dev.end_of(run.id()).succeeds()["output"], json!([200, 200, 200, 200]));
    assert_eq!(["pay_1", "pay_2"].map(|it| dev.tool.refunds(it).len()), [1, 2]);
    let keys: Vec<_> =
        dev.tool.refunds("pay_2").iter().map(|it| it.headers["idempotency-key"].clone()).collect();
    assert_ne!(keys[0], keys[1]);
}

#[test]
fn a_sub_agent_that_is_declared_as_a_read_is_not_started_again_and_nor_is_an_approval_replaced() {
    let Some(dev) = with_script("", |folder| {
        folder.capability("agents.refund", "agent = 'refund'\neffect = 'read'");
        folder.append(POLICIES, "@approval(\"finance_operator\")\npermit (principal, action == Action::\"payments.get\", resource) when { context.arguments.id like \"pay_9*\" };");
    }) else {
        return;
    };
    let hand_off = "mcp('tools/call', name='agents_refund', arguments={'payment_id': f'pay_1{time.time_ns()}', 'amount': 5, 'currency': 'USD'})\nget('pay_9')";
    let runs = [hand_off, "get(f'pay_9{time.time_ns()}')"].map(|script| {
        let run = dev.script("--detach", script);
        eventually("its approval", || {
            Some(dev.show(run.id())).filter(|it| it.json["approval"].is_string())
        })
    });
    let dev = dev.restart();
    for (run, why) in runs.iter().zip(["another action: agents.refund", "did not ask again"]) {
        dev.decide("approve", run, "--as operator").succeeds();
        assert!(dev.end_of(run.id()).ends("failed", "replay_diverged").contains(why));
    }
    assert_eq!(refunds(&dev), 1);
}

#[test]
fn parallel_actions_that_a_crash_leaves_unknown_are_each_settled_and_not_sent_again() {
    let Some(dev) = with_script("", |_| {}) else { return };
    dev.tool.hold_refunds(true);
    let run = dev.script(
        "--detach",
        "show(together(lambda: refund('pay_1', 5), lambda: refund('pay_2', 5)))",
    );
    ["pay_1", "pay_2"].iter().for_each(|it| dev.tool.await_refund(it));
    let dev = dev.restart();
    dev.tool.hold_refunds(false);
    for _ in 0..2 {
        let waiting = eventually("a wait", || {
            Some(dev.show(run.id())).filter(|it| it.exit == 3 && it.json["status"] == "waiting")
        });
        waiting.ends("waiting", "outcome_unknown");
        let is_unknown = |it: &&serde_json::Value| it["state"] == "unknown" && it["fact"].is_null();
        let step =
            &waiting.json["calls"].as_array().unwrap().iter().find(is_unknown).unwrap()["step"];
        dev.surety(&format!(
            "runs resolve {} --step {step} --outcome done --reply {{}} --as admin",
            run.id()
        ))
        .succeeds();
    }
    assert_eq!(
        (dev.end_of(run.id()).succeeds()["output"].take(), refunds(&dev)),
        (json!(["done", "done"]), 2)
    );
}

#[test]
fn labels_limits_and_revocation_hold_as_for_a_component() {
    let Some(dev) = with_script("", |folder| {
        folder.service(
            "mail",
            &Tool::start().url,
            "{ kind = 'token' }\nclearance = 'internal'\nfetch_url = 'http://192.0.2.7:8025'",
        );
        folder.action("mail.send", "http = { method = 'POST', path = '/send' }");
        folder.append(POLICIES, "forbid (principal, action == Action::\"payments.refund\", resource) when { context.assurance == \"contained\" && context.arguments.amount == 7 };");
    }) else {
        return;
    };
    let script = "show([get('pay_1'), get('pay_2'), code_of(send('http://192.0.2.7:8025/send', {})), refund('pay_1', 7), refund('pay_1', 101)])";
    let run = dev.script("--resource payment/pay_1 --limit amount=100", script).succeeds();
    assert_eq!(
        run["output"],
        json!(["done", "outside_delegation", "above_clearance", "policy_denied", "limit_exceeded"])
    );
    dev.script("", "while True: get('pay_1')").ends("failed", "step_limit");
    dev.surety("revoke capability payments.get --as admin").succeeds();
    assert_eq!(dev.script("", "show(get('pay_1'))").succeeds()["output"], "revoked");
}

#[test]
fn an_undeclared_address_is_refused_and_dev_prints_the_capability_that_declares_it() {
    let Some(dev) = with_script("", |_| {}) else { return };
    let script = "show({code_of(send('https://api.rates.example/v2/latest?base=USD', X_Api_Key='own' + 'key')) for _ in range(250)}.pop())";
    let run = dev.script("", script);
    assert_eq!(
        (&run.json["output"], run.outcomes()),
        (&json!("not_declared"), vec!["not_declared"; 3])
    );
    dev.assert_receipts_hold();
    assert!(
        dev.read("receipt.json").contains("x-api-key")
            && !dev.read("receipt.json").contains("ownkey")
    );
    dev.script(
        "",
        "send(f'{PAYMENTS}/charges', {}, Content_Type='application/x-www-form-urlencoded')",
    )
    .succeeds();
    dev.await_log("policy:\n\n[capabilities.\"payments.post_charges\"]\nservice = \"payments\"\nhttp = { method = \"POST\", path = \"/charges\", content_type = \"application/x-www");
    dev.script("", "send('http://localhost:4567/')").ends("failed", "agent_failed");
    dev.await_log("a connection to port 4567 was refused");

    let (log, rates) = (dev.process.log(), Tool::start());
    let draft = log
        .split_once("permit it in a policy:\n\n")
        .unwrap()
        .1
        .split("\n\n")
        .take(2)
        .collect::<Vec<_>>()
        .join("\n");
    let Dev { folder, .. } = { dev };
    folder.append(
        crate::harness::SETTINGS,
        &draft.replace("url = ", &format!("url = '{}'\nfetch_url = ", rates.url)),
    );
    folder.enable("rates.get_latest");
    folder.replace(crate::harness::SETTINGS, "[\"payment/*\"", "[\"payment/*\", \"rates/*\"");
    let (dev, script) =
        (Dev::with(folder, ""), "send('https://api.rates.example/v2/latest?base=USD')");
    dev.script("", script).succeeds();
    dev.await_log(
        "`rates.get_latest` sends that: add it to `capabilities` in the agent.toml of `script`",
    );
    dev.replace(
        "project/agents/script/agent.toml",
        "capabilities = [",
        "capabilities = ['rates.get_latest', ",
    );
    let dev = dev.restart();
    assert_eq!(dev.script("", script).outcomes(), ["outside_delegation"]);
    dev.script("--resource rates/latest", script).succeeds();
    assert_eq!(rates.requests()[0].target, "/v2/latest?base=USD");
}

#[test]
fn a_replay_says_where_it_was_not_exact_and_so_does_the_receipt() {
    let Some(dev) = with_script("", |folder| {
        folder.model("openai", None, "[[replies]]\ntext = 'Hello'");
    }) else {
        return;
    };
    let replay = |run: &str| dev.surety(&format!("audit replay {run} --as auditor"));
    let exact = dev
        .script("", "chat('hi')\nshow(together(lambda: get('pay_1'), lambda: refund('pay_1', 5)))");
    let replayed = replay(exact.id()).succeeds();
    assert_eq!(
        json!([
            replayed["exact"],
            replayed["same_ending"],
            replayed["calls"].as_array().unwrap().len()
        ]),
        json!([true, true, 3])
    );
    let other = dev.script("", "refund(f'pay_{time.time_ns()}', 5)");
    let rejected = replay(other.id());
    assert_eq!((rejected.exit, text(&rejected.json["reason"]["code"])), (1, "replay_diverged"));

    let run = dev.script("", "chat(str(time.time_ns()))\nrefund('pay_2', 5000)");
    let dev = dev.restart();
    dev.decide("approve", &run, "--as operator").succeeds();
    dev.end_of(run.id()).succeeds();
    let replayed = dev.surety(&format!("audit replay {} --as auditor", run.id())).succeeds();
    assert!(
        replayed["exact"] == false && text(&replayed["differences"][0]).contains("at step 0"),
        "{replayed}"
    );
    dev.assert_receipts_hold();
    let verified = dev
        .surety("audit verify receipt.json --key log.key --allow-simulated")
        .succeeds()
        .to_string();
    assert!(
        verified.contains("At step 0 the resumed program") && verified.contains("`contained`"),
        "{verified}"
    );
    assert_eq!(refunds(&dev), 3);
}
