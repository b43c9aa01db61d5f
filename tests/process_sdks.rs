//! Stock programs as process agents, each through an approval and a restart. Their prompts hold the time.

use serde_json::json;

use crate::harness::programs::System;
use crate::harness::{Dev, Folder, copy_folder, text};

const SCRIPT: &str = r#"
[[replies]]
turn = 0
calls = [
    { tool = "get_payment", arguments = { payment_id = "pay_1" } },
    { tool = "get_payment", arguments = { payment_id = "pay_2" } },
    { tool = "get_payment", arguments = { payment_id = "pay_3" } },
    { tool = "refund", arguments = { payment_id = "PAY", amount = 5 } },
]
[[replies]]
turn = 1
calls = [{ tool = "refund", arguments = { payment_id = "PAY", amount = 5000 } }]
[[replies]]
text = "Settled: {last}"
"#;

fn refunds_once_across_a_restart(system: System, script: &str, api: &str) {
    let Some(folder) = Folder::for_processes() else { return };
    folder.model(api, None, "");
    folder.program("clerk", system, script);
    let digest = folder.surety("agent digest project/agents/clerk").succeeds()["digest"].take();
    let mut dev = Dev::with(folder, "");
    for (payment, is_impatient) in [("pay_8", false), ("pay_9", true)] {
        dev.write("project/model.toml", SCRIPT.replace("PAY", payment));
        let run = dev.start("clerk", "--timeout 5m", &json!({"impatient": is_impatient}));
        run.approval();
        dev = dev.restart();
        dev.decide("approve", &run, "--as operator").succeeds();
        if is_impatient {
            // The service is now slower than the client's timeout.
            dev.tool.hold_refunds(true);
            dev.await_log("clerk> trying again");
            dev.tool.hold_refunds(false);
        }
        let ended = dev.end_of(run.id()).succeeds();
        assert!(text(&ended["output"]).contains("5000"), "{ended}");
        let refunds = dev.tool.refunds(payment);
        let amounts: Vec<_> = refunds
            .iter()
            .map(|it| it.claims()["authorization_details"][0]["amounts"]["amount"].take())
            .collect();
        assert_eq!(amounts, [5, 5000]);
        let claims = refunds[1].claims();
        assert_eq!((&claims["agent_digest"], text(&claims["assurance"])), (&digest, "contained"));
        let asked =
            ended["calls"].as_array().unwrap().iter().filter(|it| it["capability"] == "chat");
        assert_eq!(asked.count(), 3, "{ended}");
    }
    assert!(
        dev.entries("attestation")
            .iter()
            .any(|it| it["binding"]["subjects"][1]["digest"] == digest)
    );
    assert_eq!(dev.alerts(), [""; 0]);
    dev.assert_receipts_hold();
}

#[test]
fn invariant_1_a_program_on_the_openai_agents_sdk_is_attested_and_refunds_once() {
    refunds_once_across_a_restart(System::Sdks, "with_agents_sdk.py", "openai");
}

#[test]
fn a_program_on_langgraph_refunds_once() {
    refunds_once_across_a_restart(System::Sdks, "with_langgraph.py", "openai");
}

#[test]
fn a_program_on_anthropics_sdk_refunds_once() {
    refunds_once_across_a_restart(System::Sdks, "with_anthropic.py", "anthropic");
}

#[test]
fn a_program_on_node_refunds_once() {
    refunds_once_across_a_restart(System::Node, "with_node.mjs", "openai");
}

#[test]
fn a_programs_own_stdio_server_runs_in_its_sandbox_and_refused_telemetry_fails_nothing() {
    let Some(folder) = Folder::for_processes() else { return };
    folder.model("openai", None, "[[replies]]\ntext = 'Hello'");
    folder.program("clerk", System::Sdks, "with_stdio_server.py");
    folder.program("tracer", System::Sdks, "with_agents_sdk.py");
    // Its traces get no further than the runtime.
    folder.append("project/agents/tracer/agent.toml", "env.OPENAI_AGENTS_DISABLE_TRACING = '0'");
    let dev = Dev::with(folder, "");
    let output = dev.start("clerk", "--timeout 5m", &json!({})).succeeds()["output"].take();
    assert_eq!(output, json!(["50000", "pay_2", ["payments_get", "payments_refund"]]));

    let traced = dev.start("tracer", "--timeout 5m", &json!({"impatient": false}));
    assert!(traced.outcomes().contains(&"not_declared"), "{traced:?}");
    assert_eq!(traced.succeeds()["output"], "Hello");
}

#[test]
fn the_example_settles_its_dispute() {
    let Some(folder) = Folder::for_processes() else { return };
    let example = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/disputes");
    copy_folder(&example, &folder.path("disputes"));
    // Its own build would take longer, and has only some of these packages.
    folder.program("clerk", System::Sdks, "none");
    for name in [".archive", "requirements.txt", "requirements.lock"] {
        let [from, to] = ["project/agents/clerk", "disputes/agents/disputes"]
            .map(|it| folder.path(it).join(name));
        std::fs::rename(from, to).unwrap();
    }
    let _dev = folder.serve("dev disputes");
    let run =
        folder.surety("run disputes --purpose dispute --resource payment/* --input 1 --timeout 5m");
    folder.decide("approve", &run, "--as operator").succeeds();
    assert!(text(&folder.end_of(run.id()).succeeds()["output"]).contains("refunded"));
}
