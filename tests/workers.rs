//! Runs that wait for a model keep no other from its turn.

use std::sync::Arc;

use axum::Router;
use serde_json::json;
use tokio::sync::Notify;

use crate::harness::{Dev, Folder, Site, block_on, eventually, free_port, serve};

/// A model that never answers. Each request that is open holds a reference to what this returns.
fn hung_model() -> (String, Arc<()>) {
    let open = Arc::new(());
    let weak = Arc::downgrade(&open);
    let hang = move |_: String| async move {
        let _open = weak.upgrade();
        std::future::pending::<()>().await
    };
    (serve(|_| Router::new().fallback(hang)), open)
}

fn with_a_hung_model(settings: &str) -> (Site, Arc<()>, String) {
    let (model, open) = hung_model();
    // No claim is renewed within a test, so a renewal cannot be what tells the runtime of a run's end.
    let (mut site, health) =
        (Site::empty("--set claim_seconds=600"), format!("127.0.0.1:{}", free_port()));
    site.talker(&model);
    site = site.install("sim-snp");
    site.set_secret("model", "the-models-own-key").succeeds();
    site.write(
        "runtime.toml",
        format!("health_listen = '{health}'\n{settings}\n{}", site.read("runtime.toml")),
    );
    site.restart_runtime();
    (site, open, format!("http://{health}/metrics"))
}

fn await_open(open: &Arc<()>, count: usize) {
    eventually(&format!("{count} open calls"), || {
        (Arc::strong_count(open) == count + 1).then_some(())
    });
}

fn await_metric(site: &Site, url: &str, line: &str) {
    let client =
        surety_net::outbound::client(&url.parse().unwrap(), Some(&site.read("ca.pem"))).unwrap();
    eventually(line, || {
        let text = block_on(async { client.get(url).send().await?.text().await }).unwrap();
        text.lines().any(|it| it == line).then_some(())
    });
}

#[test]
fn a_run_that_waits_for_a_model_holds_no_worker_and_its_end_frees_the_call() {
    let (site, open, metrics) = with_a_hung_model("workers = 2");
    let runs = [(); 6].map(|()| site.start("talker", "--detach", &json!("Begin.")));
    await_open(&open, 6);
    await_metric(&site, &metrics, "surety_runtime_busy_workers 0");
    await_metric(&site, &metrics, "surety_runtime_held_runs 6");
    site.refund("pay_1", 5, "").succeeds();

    site.surety(&format!("runs cancel {}", runs[0].id())).succeeds();
    await_open(&open, 5);
    let call = eventually("the outcome", || {
        let call = site.surety(&format!("runs show {}", runs[0].id())).json["calls"][0].clone();
        (call["state"] == "unknown").then_some(call)
    });
    assert_eq!(call.get("needs_resolving"), None);
    site.surety("revoke agent talker").succeeds();
    await_open(&open, 0);
    await_metric(&site, &metrics, "surety_runtime_held_runs 0");
}

#[test]
fn revoking_a_capability_or_a_connection_frees_its_calls() {
    for target in ["capability chat", "connection model"] {
        let (site, open, _) = with_a_hung_model("");
        let run = site.start("talker", "--detach", &json!("Begin."));
        await_open(&open, 1);
        site.surety(&format!("revoke {target}")).succeeds();
        await_open(&open, 0);
        let ended = site.surety(&format!("runs wait {}", run.id()));
        assert_eq!(ended.json["status"], "failed");
        assert!(ended.json["calls"].to_string().contains("revoked"), "{ended:?}");
    }
}

#[test]
fn dev_says_that_it_serves_no_metrics_of_its_runtimes() {
    let refused = Folder::new().surety("dev project --set runtime.health_listen=127.0.0.1:1");
    assert!(refused.is_refused(2, "invalid_request").contains("surety runtime serve"));
}

#[test]
fn one_user_cannot_fill_a_runtime() {
    for (settings, busy) in
        [("workers = 2\nruns = 9", 0), ("workers = 9\nwaiting_memory_mib = 0", 8)]
    {
        let (site, open, metrics) = with_a_hung_model(settings);
        (0..11).for_each(|_| drop(site.start("talker", "--detach", &json!("Begin.")).succeeds()));
        await_open(&open, 8);
        await_metric(&site, &metrics, &format!("surety_runtime_busy_workers {busy}"));
        await_metric(&site, &format!("{}/metrics", site.url), "surety_runs{status=\"queued\"} 3");
        site.refund("pay_1", 5, &site.as_user("another", json!({}))).succeeds();
        assert_eq!(Arc::strong_count(&open), 9);
    }
}

fn with_a_script(model: &str, flags: &str, limits: &str) -> Option<Dev> {
    let folder = Folder::for_processes()?;
    folder.model("openai", Some(model), "");
    folder.script_agent();
    folder.append("project/agents/script/agent.toml", limits);
    let dev = Dev::with(folder, flags);
    dev.set_secret("model --as admin", "the-models-own-key").succeeds();
    Some(dev)
}

#[test]
fn a_process_that_waits_for_a_model_holds_no_worker() {
    let (model, open) = hung_model();
    let Some(dev) = with_a_script(&model, "--set runtime.workers=2", "") else { return };
    let runs = [(); 6].map(|()| dev.script("--detach", "chat('hi')"));
    await_open(&open, 6);
    assert_eq!(dev.script("", "show(refund('pay_1', 5))").succeeds()["output"], "done");
    dev.surety(&format!("runs cancel {}", runs[0].id())).succeeds();
    await_open(&open, 5);
}

#[test]
fn a_process_keeps_its_worker_if_its_memory_does_not_fit() {
    let (model, open) = hung_model();
    let flags = "--set runtime.workers=1 --set runtime.waiting_memory_mib=64";
    let Some(dev) = with_a_script(&model, flags, "") else { return };
    dev.script("--detach", "chat('hi')").succeeds();
    await_open(&open, 1);
    let large = dev.script("--detach", "held = b'x' * (64 << 20)\nchat('hi')");
    await_open(&open, 2);
    let next = dev.script("--detach", "show(1)");
    let status = || dev.surety(&format!("runs show {}", next.id())).json["status"].clone();
    // Several times as long as an idle process keeps its worker.
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert_eq!(status(), "queued");
    dev.surety(&format!("runs cancel {}", large.id())).succeeds();
    assert_eq!(dev.end_of(next.id()).succeeds()["output"], 1);
}

#[test]
fn a_process_that_wakes_while_no_worker_is_free_is_paused_and_loses_none_of_its_time() {
    let go_on = Arc::new(Notify::new());
    let told = go_on.clone();
    let model = serve(|_| Router::new().fallback(async move || told.notified().await));
    let limits = "[limits]\nseconds = 12";
    let Some(dev) = with_a_script(&model, "--set runtime.workers=1", limits) else { return };
    // Its open call keeps its own time from running out.
    let spin = "log('spins')\nThreadPoolExecutor().submit(chat, 'hi')\nwhile True: pass";
    let computes = "chat('hi')\nwhile time.process_time() < 1: pass\nshow('done')";
    let waking = dev.script("--detach", computes);
    eventually("its grant", || dev.entries("grant").pop());
    let spinning = dev.script("--detach", spin);
    dev.await_log("script> spins");
    go_on.notify_one();
    let is_stopped = |process: &u32| {
        std::fs::read_to_string(format!("/proc/{process}/stat")).is_ok_and(|it| it.contains(") T"))
    };
    eventually("the pause", || dev.sandboxes().into_iter().find(is_stopped));
    std::thread::sleep(std::time::Duration::from_secs(13));
    dev.surety(&format!("runs cancel {}", spinning.id())).succeeds();
    assert_eq!(dev.end_of(waking.id()).succeeds()["output"], "done");
}

#[test]
fn a_process_is_not_paused_during_an_action() {
    let (model, _open) = hung_model();
    let Some(dev) = with_a_script(&model, "--set runtime.workers=1", "") else { return };
    dev.tool.hold_refunds(true);
    let computes = "paid = ThreadPoolExecutor().submit(refund, 'pay_1', 5)\ntime.sleep(4)\n\
                    while time.process_time() < 1.5: pass\nlog('computed')\nshow(paid.result())";
    let acting = dev.script("--detach", computes);
    eventually("its grant", || dev.entries("grant").pop());
    dev.script("--detach", "log('spins')\nwhile True: pass").succeeds();
    dev.await_log("script> spins");
    dev.await_log("script> computed");
    dev.tool.hold_refunds(false);
    assert_eq!(dev.end_of(acting.id()).succeeds()["output"], "done");
}
