//! What runs that wait for approval cost a runtime, and how long a kill switch takes to end them.
//! It reads `/proc`, so it needs Linux.

#![expect(
    clippy::unwrap_used,
    clippy::indexing_slicing,
    clippy::panic,
    reason = "a benchmark fails by panicking"
)]

#[expect(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../tests/harness/mod.rs"]
mod harness;

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use harness::{PATIENCE, Process, Site, block_on, eventually, refund_of};
use serde_json::json;
use surety_client::{BrokerAddress, Client, RunRequest, Secret, Until};

const AT_ONCE: usize = 20;

fn main() {
    let mut site = Site::installed("--set runs_per_minute=1000000");
    site.restart_runtime();
    let broker = BrokerAddress::new(&site.url, &site.read("ca.pem")).unwrap();
    let client = Client::new(&broker, Secret::new(site.issuer.token(json!({})))).unwrap();

    println!("waiting runs   runtime KiB   runtime threads   broker KiB");
    let mut waiting = 0;
    for goal in [100, 1000, 5000, 10_000] {
        while waiting < goal {
            block_on(join_all((waiting..waiting + AT_ONCE).map(|number| park(&client, number))));
            waiting += AT_ONCE;
        }
        // Idle threads and connections are let go within this time.
        std::thread::sleep(Duration::from_secs(25));
        let [runtime, broker] = [&site.runtime, &site.broker].map(|it| it.as_ref().unwrap());
        let [memory, threads] = ["VmRSS", "Threads"].map(|field| status(runtime, field));
        println!("{waiting:>12}{memory:>14}{threads:>18}{:>13}", status(broker, "VmRSS"));
    }

    let started = Instant::now();
    site.surety("revoke tenant").succeeds();
    eventually("the last approval's end", || {
        block_on(client.approvals(None)).unwrap().waits.is_empty().then_some(())
    });
    println!("`revoke tenant` ended them all in {:.1?}", started.elapsed());
}

async fn park(client: &Client, number: usize) {
    let input = refund_of(&format!("pay_{number}"), 6800);
    let mut request =
        RunRequest::new("refund".parse().unwrap(), "duplicate-charge".parse().unwrap(), input);
    request.delegation.resources.push("payment/*".to_owned());
    client.start_run(&request).await.unwrap();
    let run = client.wait(&request.id, Until::Settled, PATIENCE).await.unwrap();
    assert!(run.approval.is_some(), "{run:?}");
}

fn status(process: &Process, field: &str) -> u64 {
    let text = std::fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    let line = text.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}
