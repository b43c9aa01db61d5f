//! What a long conversation costs, and what many calls to a model cost while they wait.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use axum::Router;
use futures_util::future::join_all;
use serde_json::json;
use surety_client::{RunStatus, Until};

use crate::figures::{Figures, database_bytes, forget_peak, median, memory, millis, timed};
use crate::fleet::{LONG_LIVED, release, run_request};
use crate::harness::{Site, Talker, block_on, eventually, serve, text};

/// As in a conversation of 443 KB at 200 turns.
const TURN_BYTES: usize = 2000;
const IN_FLIGHT: usize = 1000;

fn site_with(model: &str, payments: Option<&str>) -> Site {
    let mut site = Site::installed(LONG_LIVED);
    site.talker(model);
    site.tool.url = payments.unwrap_or(&site.tool.url).to_owned();
    release(&site);
    site.set_secret("model", "the-models-own-key").succeeds();
    site.restart_runtime();
    site
}

pub(crate) fn as_it_grows(figures: &mut Figures) {
    for (name, turns, turn_bytes) in [
        ("conversation", 200, TURN_BYTES),
        ("conversation_1000_turns", 1000, TURN_BYTES),
        // At four bytes for a token.
        ("conversation_million_tokens", 40, 100_000),
    ] {
        let talker = Talker::start(turns, turn_bytes);
        let site = site_with(&talker.url, Some(&talker.url));
        let (broker, user) = (site.broker.as_ref().unwrap().id(), site.client(json!({})));
        let (before, request) = (database_bytes(&site), run_request("talker", json!("Begin.")));
        forget_peak(broker);
        let mut note = |what: &str, value: f64| figures.note(format!("{name}_{what}"), value);

        let started = Instant::now();
        block_on(user.start_run(&request)).unwrap();
        let run =
            block_on(user.wait(&request.id, Until::Ended, Duration::from_secs(1800))).unwrap();
        assert_eq!(run.output, Some(json!(format!("Read {turns}."))), "{:?}", run.reason);
        note("seconds", started.elapsed().as_secs_f64());
        block_on(user.log_head()).unwrap();
        let size = talker.conversation_bytes() as f64;
        note("kb", size / 1e3);
        note("bytes_ratio", (database_bytes(&site) - before) / size);
        note("broker_peak_mb", memory(broker, "VmHWM").unwrap());

        let show = || block_on(user.run(&request.id)).unwrap();
        note("show_kb", json!(show()).to_string().len() as f64 / 1e3);
        note("show_ms", median((0..9).map(|_| timed(show))));
        let audit = |line: &str| timed(|| site.surety(&format!("audit {line}")).succeeds());
        site.write("log.key", text(&site.surety("audit key").succeeds()["key"]));
        note("receipt_ms", audit(&format!("receipt {} --out receipt.json", request.id)));
        note("receipt_ratio", site.path("receipt.json").metadata().unwrap().len() as f64 / size);
        note("receipt_broker_peak_mb", memory(broker, "VmHWM").unwrap());
        note("verify_ms", audit("verify receipt.json --key log.key --allow-simulated"));
    }
}

/// Counts a request to the model for as long as it is open.
struct Open(Arc<AtomicUsize>);

impl Drop for Open {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::SeqCst);
    }
}

/// One user's runs each wait for a model that never answers, on a runtime with the usual settings.
pub(crate) fn calls_in_flight(figures: &mut Figures) {
    let open = Arc::<AtomicUsize>::default();
    let counted = open.clone();
    let hang = move |_: String| async move {
        counted.fetch_add(1, Ordering::SeqCst);
        let _open = Open(counted);
        std::future::pending::<()>().await
    };
    let site = site_with(&serve(|_| Router::new().fallback(hang)), None);
    let (runtime, user) =
        (site.runtime.as_ref().unwrap().id(), site.client(json!({"sub": "busy"})));
    let refund = |payment| timed(|| site.refund(payment, 5, "").succeeds());
    refund("pay_1");
    figures.note("models_idle_refund_ms", refund("pay_2"));
    figures.note("models_idle_runtime_mb", memory(runtime, "VmRSS").unwrap());

    let start = async |_| user.start_run(&run_request("talker", json!("Begin."))).await.unwrap();
    let runs: Vec<_> =
        (0..IN_FLIGHT / 50).flat_map(|_| block_on(join_all((0..50).map(start)))).collect();
    eventually("every call", || (open.load(Ordering::SeqCst) == IN_FLIGHT).then_some(()));
    figures.note("models_1000_in_flight_runtime_mb", memory(runtime, "VmRSS").unwrap());
    figures.note("models_1000_in_flight_refund_ms", refund("pay_3"));

    let cancel = |(index, run): (usize, &surety_client::Run)| {
        assert_eq!(block_on(user.cancel(&run.run)).unwrap().status, RunStatus::Failed);
        let cancelled = Instant::now();
        while open.load(Ordering::SeqCst) >= IN_FLIGHT - index {
            std::thread::sleep(Duration::from_millis(1));
        }
        millis(cancelled.elapsed())
    };
    figures
        .note("models_cancel_to_hang_up_ms", median(runs.iter().enumerate().take(21).map(cancel)));
}
