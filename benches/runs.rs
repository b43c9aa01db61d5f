//! Whole runs, through a real runtime and a service on loopback.

use std::time::Instant;

use futures_util::future::join_all;
use serde_json::json;
use surety_client::{Client, Response, Run, RunRequest, RunStatus, Until};

use crate::figures::{Figures, median, timed};
use crate::fleet::{LONG_LIVED, release, run_request};
use crate::harness::template::{build, template};
use crate::harness::{Dev, Guest, Site, TIMEOUT, block_on, refund_of};

const CALLS_IN_A_ROW: usize = 50;

pub(crate) async fn settle(client: &Client, request: &RunRequest, expected: RunStatus) -> Run {
    client.start_run(request).await.unwrap();
    let run = client.wait(&request.id, Until::Settled, TIMEOUT).await.unwrap();
    assert_eq!(run.status, expected, "{run:?}");
    run
}

pub(crate) fn whole_runs(figures: &mut Figures) {
    let mut site = Site::installed(LONG_LIVED);
    let read = |guest: Guest, _| guest.call("payments.get", r#"{"id":"pay_1"}"#);
    site.agent("once", read(Guest::default(), 0));
    site.agent("often", (0..=CALLS_IN_A_ROW).fold(Guest::default(), read));
    release(&site);
    site.restart_runtime();
    let client = site.client(json!({}));
    let complete = async |agent: &str, input| {
        settle(&client, &run_request(agent, input), RunStatus::Completed).await
    };
    let refund = async |payment: String| complete("refund", refund_of(&payment, 5)).await;

    let alone = (0..200).map(|number| timed(|| block_on(refund(format!("pay_{number}")))));
    figures.note("refund_run_median_ms", median(alone));
    let (started, users, each) = (Instant::now(), 32, 60);
    block_on(join_all((0..users).map(async |user| {
        for number in 0..each {
            refund(format!("pay_{user}_{number}")).await;
        }
    })));
    figures
        .note("refund_runs_per_second", f64::from(users * each) / started.elapsed().as_secs_f64());
    assert_eq!(site.tool.refunds("pay_0_0").len(), 1);

    let [once, often] = ["once", "often"]
        .map(|agent| median((0..41).map(|_| timed(|| block_on(complete(agent, json!({})))))));
    let (http, url) = (
        reqwest::Client::builder().no_proxy().build().unwrap(),
        format!("{}/payments/pay_1", site.tool.url),
    );
    let fetch = async || http.get(&url).send().await?.error_for_status()?.bytes().await;
    let direct = median((0..500).map(|_| timed(|| block_on(fetch()).unwrap())));
    figures.note("direct_call_ms", direct);
    figures.note("call_added_ms", (often - once) / CALLS_IN_A_ROW as f64 - direct);
}

/// Each template's refund: until it waits for an approval, and from the approval to its end.
pub(crate) fn each_language(figures: &mut Figures) {
    for language in ["rust", "js", "python"] {
        let (folder, tools) = template(language).unwrap();
        build(&folder, &tools);
        let dev = Dev::with(folder, "");
        let [requester, operator] = ["requester", "operator"].map(|user| dev.client(user));
        let (starts, resumptions): (Vec<_>, Vec<_>) = (0..=30)
            .map(|number| {
                let (request, mut approval) =
                    (run_request("project", refund_of(&format!("pay_{number}"), 5000)), None);
                let start = timed(|| {
                    approval = block_on(settle(&requester, &request, RunStatus::Waiting)).approval
                });
                let resumption = timed(|| {
                    block_on(operator.respond(&approval.unwrap(), &Response::approve(None)))
                        .unwrap();
                    let run = block_on(requester.wait(&request.id, Until::Ended, TIMEOUT)).unwrap();
                    assert_eq!(run.status, RunStatus::Completed, "{run:?}");
                });
                (start, resumption)
            })
            .unzip();
        figures.note(format!("{language}_first_start_ms"), starts[0]);
        figures.note(format!("{language}_start_ms"), median(starts.into_iter().skip(1)));
        figures.note(format!("{language}_resume_ms"), median(resumptions));
    }
}
