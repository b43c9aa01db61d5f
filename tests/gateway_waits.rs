//! A gateway's calls that wait for approval, and the conversations that group its runs.

use std::io::{Read, Write};

use axum::response::IntoResponse;
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use crate::harness::{
    Dev, Folder, Mcp, POLICIES, SETTINGS, block_on, each_database, eventually, refund_of, text,
};

const REFUND: &str = "payments_refund";

fn with(mut arguments: Value, name: &str, value: Value) -> Value {
    arguments[name] = value;
    arguments
}

fn waiting(gateway: &Mcp, arguments: &Value) -> Value {
    let about = gateway.call(REFUND, arguments)["structuredContent"].take();
    assert_eq!(about["error"]["code"], "approval_required", "{about}");
    about
}

fn decide(dev: &Dev, act: &str, about: &Value) {
    dev.surety(&format!("approvals {act} {} --as operator", text(&about["approval"]))).succeeds();
}

fn on_call(gateway: &Mcp, method: Method, run: &Value) -> (u16, Value) {
    let mut request = gateway.post(&format!("/calls/{}", text(run)), &json!({})).build_split();
    *request.1.as_mut().unwrap().method_mut() = method;
    let response = block_on(request.0.execute(request.1.unwrap())).unwrap();
    (response.status().as_u16(), block_on(response.json()).unwrap())
}

#[test]
fn an_approved_call_is_made_at_once_and_its_first_repeat_gets_the_result_however_late() {
    for database in each_database() {
        let folder = Folder::new();
        folder.append(crate::harness::GATEWAY, "window_seconds = 1");
        let dev = Dev::with(folder, &database);
        let (gateway, refund) = (dev.mcp("requester"), refund_of("pay_1", 5000));
        let first = waiting(&gateway, &refund);
        let amend =
            format!("approvals amend {} --as operator --arguments", text(&first["approval"]));
        dev.surety_with(&amend, &[&refund_of("pay_1", 500).to_string()]).succeeds();
        dev.end_of(text(&first["run"])).succeeds();
        std::thread::sleep(std::time::Duration::from_millis(1100));
        assert_eq!(gateway.outcome(REFUND, &refund_of("pay_1", 5)), "done");

        let repeat = gateway.call(REFUND, &refund);
        assert_eq!(
            repeat["structuredContent"]["surety_amended"]["arguments"]["amount"], 500,
            "{repeat}"
        );
        assert_eq!(
            (&repeat["_meta"]["surety/call"]["repeated"], dev.tool.refunds("pay_1").len()),
            (&json!(false), 2)
        );
    }
}

fn with_notes() -> Dev {
    let folder = Folder::new();
    folder.replace(SETTINGS, "properties.amount = { type = \"integer\", minimum", "properties.note = { type = [\"string\", \"null\"] }\nproperties.amount = { type = \"integer\", minimum");
    Dev::with(folder, "")
}

fn reworded(arguments: &Value) -> Value {
    with(arguments.clone(), "note", Value::Null)
}

#[test]
fn a_near_duplicate_is_caught_also_if_it_has_the_same_mark_or_would_need_no_approval() {
    let dev = with_notes();
    let (gateway, plain) = (dev.mcp("requester"), refund_of("pay_1", 2000));
    let marked = with(plain.clone(), "surety_repeat", json!("1"));
    let first = waiting(&gateway, &marked);
    for again in [reworded(&marked), plain.clone()] {
        assert_eq!(waiting(&gateway, &again)["approval"], first["approval"]);
    }
    dev.write(POLICIES, "permit (principal, action, resource);");
    let dev = dev.restart();
    let gateway = dev.mcp("requester");
    assert_eq!(waiting(&gateway, &reworded(&plain))["approval"], first["approval"]);
    assert_eq!(dev.tool.refunds("pay_1").len(), 0);
}

#[test]
fn a_near_duplicate_does_not_get_past_an_unknown_outcome() {
    let dev = with_notes();
    dev.tool.script(|seen| seen.is_refund().then(|| StatusCode::BAD_GATEWAY.into_response()));
    let (gateway, refund) = (dev.mcp("requester"), refund_of("pay_1", 5));
    let first = gateway.call(REFUND, &refund)["structuredContent"].take();
    assert_eq!(first["error"]["code"], "outcome_unknown");
    let sent = dev.tool.refunds("pay_1").len();
    assert_eq!(gateway.outcome(REFUND, &reworded(&refund)), "near_duplicate");
    dev.surety(&format!("runs cancel {}", text(&first["run"])));
    dev.show(text(&first["run"])).ends("failed", "cancelled");
    assert_eq!(gateway.outcome(REFUND, &reworded(&refund)), "near_duplicate");
    assert_eq!(dev.tool.refunds("pay_1").len(), sent);
}

#[test]
fn a_near_duplicate_points_to_the_call_that_waits_and_is_never_paid() {
    let dev = with_notes();
    let gateway = dev.mcp("requester");
    let alike = [Value::Null, json!("again"), json!("")]
        .map(|note| with(refund_of("pay_1", 2000), "note", note));
    let told: Vec<_> = std::thread::scope(|scope| {
        let asking = alike
            .each_ref()
            .map(|it| scope.spawn(|| gateway.call(REFUND, it)["structuredContent"].take()));
        asking.map(|it| it.join().unwrap()).into()
    });
    let first = waiting(&gateway, &refund_of("pay_1", 2000));
    assert!(
        told.iter().all(
            |it| it["approval"] == first["approval"] || it["error"]["code"] == "near_duplicate"
        ),
        "{told:?}"
    );
    assert_eq!(dev.entries("wait").len(), 1);

    decide(&dev, "approve", &first);
    dev.end_of(text(&first["run"])).succeeds();
    assert_eq!(gateway.outcome(REFUND, &refund_of("pay_1", 2000)), "near_duplicate");
    assert_eq!(dev.tool.refunds("pay_1").len(), 1);
    // Another amount, another payment, or a repeat on purpose is a call of its own.
    for other in [
        refund_of("pay_1", 2001),
        refund_of("pay_2", 2000),
        with(refund_of("pay_1", 2000), "surety_repeat", json!("2")),
    ] {
        assert_ne!(waiting(&gateway, &other)["approval"], first["approval"]);
    }
}

#[test]
fn a_caller_asks_how_its_call_stands_and_withdraws_it_only_while_it_waits() {
    let dev = Dev::start();
    let (gateway, refund) = (dev.mcp("requester"), refund_of("pay_1", 5000));
    let command = |word: &str| {
        gateway.call(REFUND, &with(refund.clone(), "surety_call", json!(word)))["structuredContent"]
            .take()
    };
    assert_eq!(command("status")["error"]["code"], "unknown_run");
    assert_eq!(command("undo")["error"]["code"], "invalid_arguments");
    let first = waiting(&gateway, &refund);
    assert_eq!(
        json!([command("status")["status"], command("status")["approval"]]),
        json!(["waiting", first["approval"]])
    );
    assert_eq!(on_call(&dev.mcp("operator"), Method::DELETE, &first["run"]).0, 404);
    assert_eq!(command("withdraw")["code"], "cancelled");
    dev.surety(&format!("approvals approve {} --as operator", text(&first["approval"])))
        .is_refused(1, "wrong_state");

    let second = waiting(&gateway, &refund);
    assert_eq!(on_call(&gateway, Method::DELETE, &second["run"]).1["code"], "cancelled");
    let third = waiting(&gateway, &refund);
    decide(&dev, "approve", &third);
    eventually("its end", || {
        (on_call(&gateway, Method::GET, &third["run"]).1["status"] == "completed").then_some(())
    });
    assert_eq!(command("withdraw")["error"]["code"], "wrong_state");
    assert_eq!(
        (gateway.outcome(REFUND, &refund).as_str(), dev.tool.refunds("pay_1").len()),
        ("done", 1)
    );
}

#[test]
fn a_conversation_groups_runs_for_search_and_receipts() {
    let dev = Dev::start();
    let gateway = dev.mcp("requester");
    let call = |payment: &str| json!({"name": REFUND, "arguments": refund_of(payment, 5)});
    gateway.result(
        "tools/call",
        with(call("pay_1"), "_meta", json!({"surety/conversation": "turn-7"})),
    );
    let send = |id: &str| {
        block_on(
            gateway.request("tools/call", call("pay_2")).header("surety-conversation", id).send(),
        )
        .unwrap()
        .status()
    };
    assert_eq!([send("not an id"), send("turn-7")], [400, 200]);
    assert_eq!(
        dev.refund("pay_3", 5, "--conversation turn-7").succeeds()["conversation"],
        "turn-7"
    );
    dev.refund("pay_4", 5, "--conversation turn-8").succeeds();

    let found =
        dev.surety("audit search --conversation turn-7 --kind delegation --as auditor").succeeds();
    assert_eq!(found["entries"].as_array().unwrap().len(), 3);
    let runs =
        dev.surety("audit receipt --conversation turn-7 --as auditor").succeeds()["runs"].take();
    dev.write("log.key", text(&dev.surety("audit key").succeeds()["key"]));
    assert_eq!(runs.as_array().unwrap().len(), 3);
    for run in runs.as_array().unwrap() {
        let verified = dev.surety(&format!(
            "audit verify turn-7.receipts/{}.receipt.json --key log.key --allow-simulated",
            text(run)
        ));
        assert!(verified.succeeds().to_string().contains("in the conversation `turn-7`"));
    }
    dev.surety("audit receipt --conversation turn-9 --as auditor").is_refused(1, "not_found");
}

#[test]
fn half_of_a_body_times_out() {
    let dev = Dev::start();
    let gateway = dev.mcp("requester");
    let address = gateway.url.trim_start_matches("http://").trim_end_matches("/mcp");
    let (mut socket, mut answer) = (std::net::TcpStream::connect(address).unwrap(), String::new());
    socket.set_read_timeout(Some(crate::harness::TIMEOUT)).unwrap();
    write!(socket, "POST /mcp HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {}\r\nContent-Length: 100\r\n\r\n{{", gateway.token).unwrap();
    socket.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.1 408") && answer.contains("30 seconds"), "{answer}");
}
