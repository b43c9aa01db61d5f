//! What runs that wait for approval cost a runtime, and how long a kill switch takes to end them.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;
use surety_client::RunStatus;

use crate::figures::{Figures, memory, status, timed};
use crate::fleet::run_request;
use crate::harness::{Site, block_on, eventually, refund_of};
use crate::runs::settle;

const AT_ONCE: usize = 20;

pub(crate) fn runs_that_wait(figures: &mut Figures) {
    let mut site = Site::installed("--set runs_per_minute=1000000");
    site.restart_runtime();
    let client = site.client(json!({}));
    let park = async |number: usize| {
        let request = run_request("refund", refund_of(&format!("pay_{number}"), 6800));
        assert!(settle(&client, &request, RunStatus::Waiting).await.approval.is_some());
    };
    let mut waiting = 0;
    for goal in [100, 10_000] {
        while waiting < goal {
            block_on(join_all((waiting..waiting + AT_ONCE).map(&park)));
            waiting += AT_ONCE;
        }
        // Idle threads and connections are let go within this time.
        std::thread::sleep(Duration::from_secs(25));
        let [runtime, broker] = [&site.runtime, &site.broker].map(|it| it.as_ref().unwrap().id());
        figures.note(format!("waiting_{goal}_runtime_mb"), memory(runtime, "VmRSS").unwrap());
        figures
            .note(format!("waiting_{goal}_runtime_threads"), status(runtime, "Threads").unwrap());
        figures.note(format!("waiting_{goal}_broker_mb"), memory(broker, "VmRSS").unwrap());
    }
    let ending = timed(|| {
        site.surety("revoke tenant").succeeds();
        eventually("the last approval's end", || {
            block_on(client.approvals(None)).unwrap().waits.is_empty().then_some(())
        });
    });
    figures.note("waiting_ended_by_kill_switch_ms", ending);
}
