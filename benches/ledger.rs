//! Search, receipts and the check of an export, with a million entries in the ledger.
//! One real refund's entries are stored again and again, for other users, runs and payments. It reads `/proc`, so it needs Linux.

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
use harness::{Dev, block_on, text};
use surety_ledger::{Opened, Private};
use surety_protocol::audit::LedgerQuery;
use surety_protocol::{EntryId, RunId, Secret, Timestamp};
use surety_store::{Database, MasterKey, Store};

const ENTRIES: usize = 1_000_000;
const USERS: usize = 1000;
const AT_ONCE: usize = 100;

fn main() {
    let dev = Dev::start();
    let first = dev.refund("pay_1", 5, "").succeeds();
    let started = Instant::now();
    let middle = block_on(fill(&dev, &text(&first["run"]).parse().unwrap()));
    let size = dev.surety("audit checkpoint").succeeds()["size"].take();
    println!("{size} entries, stored and sequenced in {:.0?}", started.elapsed());

    let (run, digest) = (text(&first["run"]), text(&first["digest"]));
    let key = text(&dev.surety("audit key").succeeds()["key"]).to_owned();
    println!("median of 9, for the whole command:");
    for line in [
        "search".to_owned(),
        "search --user user-500".to_owned(),
        "search --agent refund".to_owned(),
        format!("search --digest {digest} --kind denial"),
        format!("search --run {run}"),
        "search --resource payment/pay_70000".to_owned(),
        format!("search --until {middle}"),
        format!("search --user user-500 --kind grant --until {middle}"),
        format!("receipt {run} --out receipt.json"),
        format!("verify receipt.json --allow-simulated --key {key}"),
    ] {
        let mut times = [(); 9].map(|()| timed(&dev, &line));
        times.sort();
        println!("{:>9.1?}  audit {line:.60}", times[4]);
    }

    println!("{:>9.1?}  audit export", timed(&dev, "export --out ledger.jsonl"));
    let (started, mut peak) = (Instant::now(), String::new());
    let mut check = dev.spawn(dev.command(&format!("audit verify ledger.jsonl --key {key}"), &[]));
    let status = || std::fs::read_to_string(format!("/proc/{}/status", check.id())).ok();
    while let Some(line) =
        status().and_then(|it| it.lines().find(|line| line.starts_with("VmHWM")).map(str::to_owned))
    {
        peak = line;
        std::thread::sleep(Duration::from_millis(100));
    }
    assert_eq!(check.exit_code(), Some(0));
    println!(
        "{:>9.1?}  audit verify of {} MB, {peak}",
        started.elapsed(),
        dev.path("ledger.jsonl").metadata().unwrap().len() / 1_000_000
    );
}

fn timed(dev: &Dev, line: &str) -> Duration {
    let started = Instant::now();
    dev.surety(&format!("audit {line} --as auditor")).succeeds();
    started.elapsed()
}

/// Returns the time at which it was half done.
async fn fill(dev: &Dev, model: &RunId) -> Timestamp {
    let master = MasterKey::parse(&Secret::new(dev.read(".surety/master.key"))).unwrap();
    let (store, tenant) = (
        Store::open(&Database::Sqlite(dev.path(".surety/surety.db")), &master).await.unwrap(),
        "dev".parse().unwrap(),
    );
    let rows = dev
        .client("auditor")
        .ledger(&LedgerQuery { run: Some(model.clone()), ..LedgerQuery::default() })
        .await
        .unwrap()
        .entries;
    let entries: Vec<_> = rows.iter().map(|row| Opened::of(row).unwrap()).collect();
    let model = store.run(&tenant, model).await.unwrap().unwrap();
    let start = store.run_start(&model).await.unwrap();
    let copy = |number: usize| {
        let (subject, mut charter) = (format!("user-{}", number % USERS), model.charter.clone());
        (charter.user.person, charter.created) =
            (store.person(&tenant, "dev", &subject), Timestamp::now());
        let mut change =
            store.new_run((&tenant, &RunId::generate()), charter, &subject, &start).unwrap();
        change.run.state = model.state.clone();
        for Opened { entry, private, .. } in &entries {
            let mut private = private.clone();
            if let Some(Private::Decision { input, .. }) = &mut private {
                input.action.resources =
                    serde_json::from_value([format!("payment/pay_{number}")].into()).unwrap();
            }
            change.record(EntryId::generate(), entry.event.clone(), private).unwrap();
        }
        store.commit_run(change)
    };
    let (runs, mut middle) = (ENTRIES.div_ceil(entries.len()), Timestamp::now());
    for first in (0..runs).step_by(AT_ONCE) {
        join_all((first..first + AT_ONCE).map(copy))
            .await
            .into_iter()
            .for_each(|result| drop(result.unwrap()));
        middle = if first < runs / 2 { Timestamp::now() } else { middle };
        // The broker sequences meanwhile, and this keeps it from falling far behind.
        if first % 1000 == 0 {
            dev.client("auditor").log_head().await.unwrap();
        }
    }
    middle
}
