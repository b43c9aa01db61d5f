//! Commits that share a transaction.

use futures_util::future::{join_all, maybe_done, poll_immediate};

use super::*;

on_both![
    a_conflict_fails_only_its_own_change_and_those_that_counted_on_it,
    one_change_to_a_run_wins_in_a_batch,
    brokers_that_compete_for_a_total_book_time_slots,
    a_call_on_a_rate_commits_only_within_its_tick,
    two_brokers_that_start_one_run_conflict
];

async fn a_conflict_fails_only_its_own_change_and_those_that_counted_on_it(it: Fixture) {
    let mut runs = Vec::new();
    for _ in 0..6 {
        runs.push(it.new_run("requester", "refunds").await);
    }
    // The third will conflict.
    it.store.commit_run(RunChange::new(runs[2].clone())).await.unwrap();
    // While another connection holds the lock, all six queue.
    let lock = hold_the_writer(&it).await;
    let (mut commits, mut seen) = (Vec::new(), Vec::new());
    for (index, run) in runs.iter().enumerate() {
        let (reader, mut change) =
            (it.store.reader(&it.tenant, Source::Cache), RunChange::new(run.clone()));
        if index < 5 {
            seen.push(reader.totals(run, &charge(10)).await.unwrap()[0].before);
            change.add_to_totals(&charge(10), |amount| amount);
        }
        change.record(EntryId::generate(), stop(), None).unwrap();
        change.change.require_all_read_by(&reader);
        let mut commit = Box::pin(maybe_done(it.store.commit_run(change)));
        assert!(poll_immediate(&mut commit).await.is_none());
        commits.push(commit);
    }
    assert_eq!(seen, [0, 10, 20, 30, 40]);
    drop(lock);
    join_all(commits.iter_mut()).await;
    let conflicted = commits.iter_mut().map(|it| conflicts(it.as_mut().take_output().unwrap()));
    assert_eq!(conflicted.collect::<Vec<_>>(), [false, false, true, true, true, false]);
    assert_eq!(it.entries().await, 3);
    for source in [Source::Cache, Source::Database] {
        let reader = it.store.reader(&it.tenant, source);
        assert_eq!(reader.totals(&runs[0], &charge(10)).await.unwrap()[0].before, 20);
    }
}

async fn one_change_to_a_run_wins_in_a_batch(it: Fixture) {
    let run = it.new_run("requester", "refunds").await;
    let change = |_| {
        let mut change = RunChange::new(run.clone());
        change.record(EntryId::generate(), stop(), None).unwrap();
        it.store.commit_run(change)
    };
    let results = join_all((0..20).map(change)).await;
    assert_eq!(
        (
            results.into_iter().filter(|it| !conflicts(it.as_ref().map_err(Clone::clone))).count(),
            it.entries().await
        ),
        (1, 1)
    );
}

async fn brokers_that_compete_for_a_total_book_time_slots(it: Fixture) {
    let (busy, other) = (&it.store, &it.replica().await);
    let spend = async |store: &Store, source| {
        let run = it.new_run("requester", "refunds").await;
        let reader = store.reader(&it.tenant, source);
        reader.totals(&run, &charge(1)).await.unwrap();
        let mut change = RunChange::new(run);
        change.add_to_totals(&charge(1), |amount| amount);
        change.change.require_all_read_by(&reader);
        store.commit_run(change).await
    };
    let booked_until = async || {
        let row = busy.driver.row(sql!("SELECT MAX(booked_until) FROM total_groups")).await;
        row.unwrap().unwrap().time().unwrap()
    };
    let book_until = async |time: Timestamp| {
        let text = "UPDATE total_groups SET booked_until = $1";
        busy.driver.commit(vec![sql!(text, time).required()]).await.unwrap();
    };
    let never = Timestamp::from_unix_millis(0);
    for _ in 0..2 {
        spend(busy, Source::Database).await.unwrap();
        assert!(conflicts(spend(other, Source::Cache).await));
    }
    spend(busy, Source::Cache).await.unwrap();
    assert_eq!(booked_until().await, never);

    // It has lost twice, so it books the slot after the last, waits for it, and reads the total afresh.
    let taken_until = busy.now().await.unwrap() + Duration::from_millis(500);
    book_until(taken_until).await;
    spend(other, Source::Cache).await.unwrap();
    assert!(busy.now().await.unwrap() >= taken_until);
    assert!(booked_until().await > taken_until);

    // A booking fails no commit. One from before the clock was set back is replaced.
    let far_ahead = taken_until + 60 * MINUTE;
    book_until(far_ahead).await;
    spend(busy, Source::Database).await.unwrap();
    assert_eq!(booked_until().await, far_ahead);
    spend(busy, Source::Cache).await.unwrap();
    assert!(booked_until().await < far_ahead);
}

async fn a_call_on_a_rate_commits_only_within_its_tick(it: Fixture) {
    for (ticks_ago, is_late) in [(1, true), (-1000, false)] {
        let run = it.new_run("requester", "refunds").await;
        let tick = run.now.unix_seconds() / 10 - ticks_ago;
        let rate =
            charge(1).map(|it| Charge { counter: Counter::Rate { edge: "a".into(), tick }, ..it });
        let reader = it.store.reader(&it.tenant, Source::Database);
        reader.totals(&run, &rate).await.unwrap();
        let mut change = RunChange::new(run);
        change.change.require_all_read_by(&reader);
        assert_eq!(conflicts(it.store.commit_run(change).await), is_late);
    }
}

async fn two_brokers_that_start_one_run_conflict(it: Fixture) {
    let other = it.replica().await;
    for _ in 0..10 {
        let (like, id) = (it.new_run("requester", "refunds").await, RunId::generate());
        let start = RunStart {
            mode: Default::default(),
            input: String::new(),
            seed: Bytes(vec![7]),
            at: like.now,
            limits: like.spec.limits,
            replay_version: 1,
        };
        let start = async |store: &Store| {
            let spec = RunSpec::clone(&like.spec);
            store.commit_run(store.new_run(&it.tenant, &id, spec, "requester", &start)?).await
        };
        let results = join_all([&it.store, &other].map(start)).await;
        assert_eq!(results.into_iter().map(conflicts).filter(|it| *it).count(), 1);
    }
}

/// On PostgreSQL nothing is needed: a test has one thread, so its commits start only when it waits.
async fn hold_the_writer(it: &Fixture) -> Option<rusqlite::Connection> {
    let Database::Sqlite(path) = &it.database else { return None };
    let connection = rusqlite::Connection::open(path).unwrap();
    connection.execute_batch("BEGIN IMMEDIATE").unwrap();
    Some(connection)
}
