//! Runs that wait for a model keep no other from its turn.

use std::sync::Arc;

use axum::Router;
use serde_json::json;

use crate::harness::{Folder, Site, block_on, eventually, free_port, serve};

/// A model that never answers. Each request that is open holds a reference to what this returns.
fn with_a_hung_model(settings: &str) -> (Site, Arc<()>, String) {
    let open = Arc::new(());
    let weak = Arc::downgrade(&open);
    let hang = move |_: String| async move {
        let _open = weak.upgrade();
        std::future::pending::<()>().await
    };
    // No claim is renewed within a test, so a renewal cannot be what tells the runtime of a run's end.
    let (mut site, health) =
        (Site::empty("--set claim_seconds=600"), format!("127.0.0.1:{}", free_port()));
    site.talker(&serve(|_| Router::new().fallback(hang)));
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
