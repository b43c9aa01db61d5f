//! Each language's template, built from source with its real tools.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::{Value, json};

use crate::harness::template::{AGENT, build, template};
use crate::harness::{Dev, Folder, Tool, refund_of, text};

/// Returns the agent's output, and the log from before the restart.
fn refund_through_an_approval_and_a_restart(folder: Folder, tool: Tool) -> (Dev, Value, String) {
    let dev = Dev::with_tool(folder, tool, "");
    let waiting = dev.start("project", "", &refund_of("pay_1", 5000));
    let Dev { process, folder, tool, .. } = dev;
    let log = process.log();
    drop(process);
    let dev = Dev::with_tool(folder, tool, "");
    dev.decide("approve", &waiting, "--as operator").succeeds();
    let output = dev.end_of(waiting.id()).succeeds()["output"].take();
    assert_eq!(dev.tool.refunds("pay_1").len(), 1);
    (dev, output, log)
}

fn the_template_refunds(language: &str) -> Option<String> {
    let (folder, tools) = template(language)?;
    build(&folder, &tools);
    let (dev, output, log) = refund_through_an_approval_and_a_restart(folder, Tool::start());
    assert_eq!(output, json!({"refunded": refund_of("pay_1", 5000)}));
    dev.start("project", "--resource payment/pay_2", &refund_of("pay_3", 5))
        .fails_its_call("outside_delegation");
    Some(log)
}

#[test]
fn the_templates_of_javascript_and_typescript_refund_and_log() {
    for log in ["js", "ts"].into_iter().filter_map(the_template_refunds) {
        assert!(log.contains("project> refunding 5000 of pay_1"), "{log}");
    }
}

#[test]
fn the_template_of_python_refunds_and_logs() {
    the_template_refunds("python")
        .into_iter()
        .for_each(|log| assert!(log.contains("project> refunding 5000 of pay_1"), "{log}"));
}

#[test]
fn the_template_of_rust_refunds() {
    the_template_refunds("rust");
}

#[test]
fn a_missing_tool_is_named_with_its_mend() {
    for (language, fix) in
        [("js", "Node.js"), ("python", "pip install componentize-py"), ("rust", "rustup.rs")]
    {
        let mut folder = Folder::new();
        folder.surety(&format!("agent new second --lang {language} --dir project")).succeeds();
        folder.variables.push(("PATH", String::new()));
        assert!(
            folder
                .surety("agent build project/agents/second")
                .is_refused(4, "unavailable")
                .contains(fix)
        );
    }
}

#[test]
fn the_stock_openai_sdk_works_and_fetches_replay_in_order() {
    let Some((folder, tools)) = template("js") else { return };
    folder.write(&format!("{AGENT}/agent.js"), include_str!("node/fetching-agent.js"));
    folder.write("project/model.toml", "[[replies]]\ntext = 'You said {last} to me'");
    folder.replace(
        "project/surety.toml",
        "audience = ",
        "fetch_url = 'https://payments.example/v1'\naudience = ",
    );
    build(&folder, &tools);
    let tool = Tool::start();
    tool.script(|seen| {
        let reply =
            (StatusCode::PARTIAL_CONTENT, [("link", "</next>"), ("set-cookie", "a=b")], "{}");
        seen.target.ends_with("/paged").then(|| reply.into_response())
    });
    let (dev, output, _) = refund_through_an_approval_and_a_restart(folder, tool);
    assert_eq!(
        (&output["deltas"], &output["head"]),
        (&json!(["You ", "said ", "more ", "to ", "me"]), &json!([206, "</next>", null]))
    );
    assert_eq!(
        (&output["whole"], &output["streamed"]),
        (&json!("You said hello to me"), &json!(["You ", "said ", "again ", "to ", "me"]))
    );
    assert_eq!(
        output["refusals"],
        json!(["403 not_declared", "403 not_declared", "400 invalid_arguments"])
    );
    assert_eq!(
        (&output["refund"]["refunded"], &output["timedOut"]),
        (&refund_of("pay_1", 5000), &json!(false))
    );

    // What it drew before the restart went into these addresses, and it drew the same after.
    let drawn: Vec<_> = output["reads"]
        .as_array()
        .unwrap()
        .iter()
        .map(|id| format!("/payments/{}", text(id)))
        .collect();
    let mut sent: Vec<_> = dev
        .tool
        .requests()
        .into_iter()
        .map(|seen| seen.target)
        .filter(|target| target.contains("drawn"))
        .collect();
    assert_eq!((drawn.len(), &drawn), (6, &sent));
    sent.dedup();
    assert_eq!(sent.len(), 6);
    assert!(output["slept"].as_u64().unwrap() >= 40);
    assert_eq!(dev.alerts(), ["not_declared", "not_declared"]);
    assert!(dev.tool.requests().iter().all(|seen| !seen.headers.contains_key("x-smuggled")));
}

#[test]
fn a_python_guest_that_uses_the_network_gets_an_exception_with_advice() {
    let Some((folder, tools)) = template("python") else { return };
    folder.write(&format!("{AGENT}/agent.py"), include_str!("programs/networking_guest.py"));
    build(&folder, &tools);
    let output = Dev::with(folder, "").start("project", "", &json!({})).succeeds()["output"].take();
    let raised = output.as_array().unwrap();
    assert!(
        raised.len() == 4 && raised.iter().all(|it| text(it).contains("use `surety.call`")),
        "{output}"
    );
}
