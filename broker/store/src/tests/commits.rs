//! What a commit depends on.

use super::*;

on_both![
    a_conflict_writes_nothing,
    a_commit_depends_on_the_bundle_and_the_clock,
    racing_charges_never_lose_an_update,
    a_charge_that_was_decided_in_one_window_of_a_gateway_does_not_commit_in_the_next
];

async fn a_conflict_writes_nothing(it: Fixture) {
    let run = it.new_run("requester", "refunds").await;
    let change = |reply: &str| {
        let mut change = RunChange::new(run.clone());
        let entry = JournalEntry {
            request: digest(),
            result: CallResult::Reply(reply.into()),
            head: Default::default(),
            at: run.now,
            parallel: None,
        };
        change.append_journal(0, entry, false).unwrap();
        change.record(EntryId::generate(), stop(), None).unwrap();
        change
    };
    it.store.commit_run(change("first")).await.unwrap();
    assert!(conflicts(it.store.commit_run(change("second")).await));
    let journal = it.store.journal(&it.read(&run.id).await, 0).await.unwrap();
    assert_eq!(
        journal.iter().map(|entry| &entry.result).collect::<Vec<_>>(),
        [&CallResult::Reply("first".into())]
    );
    assert_eq!(it.entries().await, 1);
}

async fn a_commit_depends_on_the_bundle_and_the_clock(it: Fixture) {
    let old = it.install("# one").await;
    let stale_head = it.store.tenant(&it.tenant).await.unwrap();
    let new = it.install("# two").await;
    let now = it.store.now().await.unwrap();
    let change = |bundle, deadline| {
        let mut change = Change::new(&it.tenant);
        change.require_bundle(bundle);
        change.require_before(deadline);
        change.record(Draft::new(now, false, stop())).unwrap();
        it.store.commit(change)
    };
    assert!(conflicts(change(old, now + MINUTE).await));
    assert!(conflicts(change(new, now).await));
    assert_eq!(it.entries().await, 0);
    change(new, now + 10 * MINUTE).await.unwrap();
    assert_eq!(it.entries().await, 1);

    let mut overtaken = Change::new(&it.tenant);
    overtaken.install(stale_head, &Bundle::default()).unwrap();
    assert!(conflicts(it.store.commit(overtaken).await));
    assert_eq!(it.store.bundle(&it.tenant, old).await.unwrap().digest(), old);
}

async fn racing_charges_never_lose_an_update(it: Fixture) {
    let charges = charge(300);
    let mut racers = tokio::task::JoinSet::new();
    let mut runs = Vec::new();
    for _ in 0..12 {
        runs.push(it.new_run("requester", "refunds").await);
    }
    for run in &runs {
        let (store, charges, run) = (it.store.clone(), charges.clone(), run.clone());
        racers.spawn(async move {
            loop {
                let reader = store.reader(&run.tenant, Source::Database);
                if reader.totals(&run, &charges).await.unwrap()[0].before + 300 > 1000 {
                    return false;
                }
                let mut change = RunChange::new(run.clone());
                change.add_to_totals(&charges, |amount| amount);
                change.change.require_all_read_by(&reader);
                match store.commit_run(change).await {
                    Err(StoreError::Conflict) => {}
                    committed => return committed.map(|_| true).unwrap(),
                }
            }
        });
    }
    assert_eq!(racers.join_all().await.into_iter().filter(|charged| *charged).count(), 3);
    let reader = it.store.reader(&it.tenant, Source::Database);
    assert_eq!(reader.totals(&runs[0], &charges).await.unwrap()[0].before, 900);
}

async fn a_charge_that_was_decided_in_one_window_of_a_gateway_does_not_commit_in_the_next(
    it: Fixture,
) {
    let (caller, window) = (digest(), 60 * MINUTE);
    let call = GatewayCall {
        caller,
        action: caller,
        window,
        client: String::new(),
        likenesses: Vec::new(),
    };
    let (mut run, mut charges) =
        (it.new_run_with("requester", "refunds", Some(call)).await, charge(5));
    charges[0].carried = Some(charges[0].counter.clone());
    let now = run.now.unix_millis();
    for (hours, commits) in [(-1, false), (1, true)] {
        run.now = surety_base::Timestamp::from_unix_millis(now + hours * 3_600_000);
        let (reader, mut change) =
            (it.store.reader(&it.tenant, Source::Database), RunChange::new(run.clone()));
        assert_eq!(reader.totals(&run, &charges).await.unwrap()[0].before, 0);
        change.add_to_totals(&charges, |amount| amount);
        change.change.require_all_read_by(&reader);
        assert_eq!(conflicts(it.store.commit_run(change).await), !commits);
    }
}

#[tokio::test]
async fn a_revocation_is_announced_to_other_brokers() {
    let Some(database) = new_postgres_database("a_revocation_is_announced").await else { return };
    let it = Fixture::new(Some(database)).await;
    it.install("# ours").await;
    let other = it.replica().await;
    let (announce, mut announced) = tokio::sync::mpsc::unbounded_channel();
    // Nothing says when the other has begun to listen.
    let revoking = async {
        while announced.is_empty() {
            let (target, now) = (Target::new(Scope::Run, "a"), it.store.now().await.unwrap());
            let mut change = Change::new(&it.tenant);
            change.revoke(&revocation(target, now)).unwrap();
            it.store.commit(change).await.unwrap();
        }
    };
    tokio::select! {
        ended = other.hear_of_feeds(|tenant| announce.send(tenant.clone()).unwrap()) => panic!("{ended:?}"),
        heard = tokio::time::timeout(MINUTE, revoking) => heard.unwrap(),
    }
    assert_eq!(announced.recv().await, Some(it.tenant));
}

/// On SQLite a transaction has every lock before it reads the clock.
#[tokio::test]
async fn a_deadline_that_passes_while_a_write_waits_for_a_lock_stops_the_commit() {
    let Some(database) = new_postgres_database("a_deadline_that_passes").await else { return };
    let it = Fixture::new(Some(database)).await;
    let holder = crate::driver::Snapshot::of(&it.database, false).await.unwrap();
    holder.rows(sql!("LOCK TABLE pending")).await.unwrap();
    let (now, mut change) = (it.store.now().await.unwrap(), Change::new(&it.tenant));
    let deadline = now + Duration::from_secs(2);
    change.require_before(deadline);
    change.record(Draft::new(now, false, stop())).unwrap();
    let releasing = async {
        while it.store.now().await.unwrap() <= deadline {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        drop(holder);
    };
    assert!(conflicts(tokio::join!(it.store.commit(change), releasing).0));
    assert_eq!(it.entries().await, 0);
}
