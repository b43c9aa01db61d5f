//! Search, receipts and the check of an export, with a million entries in the ledger.
//! One real refund's entries are stored again and again, for other users, runs and payments.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use surety_base::{EntryId, RunId, Secret, Timestamp};
use surety_ledger::{Opened, Private};
use surety_protocol::api::audit::LedgerQuery;
use surety_store::{Database, MasterKey, RunSpec, Store};

use crate::figures::{Figures, median, memory, millis, timed};
use crate::harness::{Dev, block_on, text};

const ENTRIES: usize = 1_000_000;
const USERS: usize = 1000;
const AT_ONCE: usize = 100;

pub(crate) fn of_a_million_entries(figures: &mut Figures) {
    let dev = Dev::start();
    let first = dev.refund("pay_1", 5, "").succeeds();
    let middle = block_on(fill(&dev, &text(&first["run"]).parse().unwrap()));
    figures.note(
        "ledger_entries",
        dev.surety("audit checkpoint").succeeds()["size"].as_f64().unwrap(),
    );

    let audit = |line: &str| timed(|| dev.surety(&format!("audit {line} --as auditor")).succeeds());
    let (run, digest) = (text(&first["run"]), text(&first["digest"]));
    let key = text(&dev.surety("audit key").succeeds()["key"]).to_owned();
    for (name, line) in [
        ("search", "search".to_owned()),
        ("search_by_user", "search --user user-500".to_owned()),
        ("search_by_agent", "search --agent refund".to_owned()),
        ("search_by_digest_and_kind", format!("search --digest {digest} --kind denial")),
        ("search_by_run", format!("search --run {run}")),
        ("search_by_resource", "search --resource payment/pay_70000".to_owned()),
        ("search_by_time", format!("search --until {middle}")),
        ("search_by_three", format!("search --user user-500 --kind grant --until {middle}")),
        ("receipt", format!("receipt {run} --out receipt.json --force")),
        ("verify_receipt", format!("verify receipt.json --allow-simulated --key {key}")),
    ] {
        figures.note(format!("ledger_{name}_ms"), median((0..9).map(|_| audit(&line))));
    }

    figures.note("ledger_export_ms", audit("export --out ledger.jsonl --force"));
    figures
        .note("ledger_export_mb", dev.path("ledger.jsonl").metadata().unwrap().len() as f64 / 1e6);
    let (started, mut peak) = (Instant::now(), 0.0);
    let mut check = dev.spawn(dev.command(&format!("audit verify ledger.jsonl --key {key}"), &[]));
    while let Some(so_far) = memory(check.id(), "VmHWM") {
        peak = so_far;
        std::thread::sleep(Duration::from_millis(100));
    }
    assert_eq!(check.exit_code(), Some(0));
    figures.note("ledger_verify_export_ms", millis(started.elapsed()));
    figures.note("ledger_verify_export_peak_mb", peak);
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
    let mut people = Vec::new();
    for number in 0..USERS {
        people.push(store.person(&tenant, "dev", &format!("user-{number}")).await.unwrap());
    }
    let copy = |number: usize| {
        let (subject, mut spec) = (format!("user-{}", number % USERS), RunSpec::clone(&model.spec));
        (spec.user.person, spec.created) = (people[number % USERS].clone(), Timestamp::now());
        let mut change =
            store.new_run(&tenant, &RunId::generate(), spec, &subject, &start).unwrap();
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
