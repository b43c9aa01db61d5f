//! Claiming, listing and sealing runs.

use super::*;

on_both![
    claims_lapse_and_are_fenced,
    tenants_share_nothing,
    lists_runs_by_page_and_viewer,
    run_data_is_encrypted_and_tied_to_its_row
];

async fn claims_lapse_and_are_fenced(it: Fixture) {
    let id = it.new_run("requester", "refunds").await.id;
    let (store, tenant) = (&it.store, &it.tenant);
    let (first, second) = (Digest::of("first"), Digest::of("second"));
    let claimable = async |version, held: &[RunId]| {
        let wanted = Claimable {
            agents: crate::AgentKinds::All,
            gateways: &[],
            users_at_limit: &[],
            replay_version: version,
            held,
            takeovers: true,
            clearance: DataClass::Public,
        };
        let run = store.claimable_run(tenant, digest(), wanted).await.unwrap();
        assert_eq!(
            store.digests_with_work(tenant, wanted).await.unwrap().len(),
            usize::from(run.is_some())
        );
        run
    };
    // A runtime takes the runs of its own replay version, and of earlier ones.
    assert!(claimable(0, &[]).await.is_none() && claimable(2, &[]).await.is_some());
    let mut change = RunChange::new(claimable(1, &[]).await.unwrap());
    let lapsed = change.claim(first, Duration::ZERO);
    store.commit_run(change).await.unwrap();
    let mut too_late = RunChange::new(it.read(&id).await);
    too_late.require_live_claim();
    assert!(conflicts(store.commit_run(too_late).await));
    assert!(claimable(1, std::slice::from_ref(&id)).await.is_none());

    let queued_only = Claimable {
        agents: crate::AgentKinds::All,
        gateways: &[],
        users_at_limit: &[],
        replay_version: 1,
        held: &[],
        takeovers: false,
        clearance: DataClass::Public,
    };
    assert!(store.claimable_run(tenant, digest(), queued_only).await.unwrap().is_none());
    assert!(store.digests_with_work(tenant, queued_only).await.unwrap().is_empty());

    // A renewal that lands between a takeover's read and its commit wins.
    let mut takeover = RunChange::new(claimable(1, &[]).await.unwrap());
    takeover.claim(second, MINUTE);
    store.renew_claim(tenant, &lapsed, first, 10 * MINUTE).await.unwrap();
    assert!(conflicts(store.commit_run(takeover).await));
    assert!(claimable(1, &[]).await.is_none());

    store.renew_claim(tenant, &lapsed, first, Duration::ZERO).await.unwrap();
    let mut takeover = RunChange::new(claimable(1, &[]).await.unwrap());
    let current = takeover.claim(second, MINUTE);
    store.commit_run(takeover).await.unwrap();
    assert!(conflicts(store.renew_claim(tenant, &lapsed, first, MINUTE).await));
    assert!(conflicts(store.renew_claim(tenant, &current, first, MINUTE).await));
    store.renew_claim(tenant, &current, second, MINUTE).await.unwrap();

    let mut requeue = RunChange::new(it.read(&id).await);
    requeue.run.state.requeue();
    store.commit_run(requeue).await.unwrap();
    assert_eq!(claimable(1, &[]).await.unwrap().state.claim, 2);
}

async fn tenants_share_nothing(it: Fixture) {
    let bundle = it.install("# ours").await;
    let mut change = RunChange::new(it.new_run("requester", "refunds").await);
    let run = change.run.clone();
    change.record(EntryId::generate(), stop(), None).unwrap();
    it.store.commit_run(change).await.unwrap();
    let (store, other) = (&it.store, &"rival".parse().unwrap());
    assert!(store.tenant(other).await.unwrap().is_none());
    assert!(store.artifact(other, bundle).await.unwrap().is_none());
    assert!(store.run(other, &run.id).await.unwrap().is_none());
    let wanted = Claimable {
        agents: crate::AgentKinds::All,
        gateways: &[],
        users_at_limit: &[],
        replay_version: 1,
        held: &[],
        takeovers: true,
        clearance: DataClass::Public,
    };
    assert!(store.claimable_run(other, digest(), wanted).await.unwrap().is_none());
    assert!(
        store
            .runs(other, &Default::default(), None, crate::Direction::Onward, 10)
            .await
            .unwrap()
            .is_empty()
    );
    assert!(ledger(store, other).await.is_empty());
    assert_ne!(store.person(other, "issuer", "requester").await.unwrap(), run.spec.user.person);
}

async fn lists_runs_by_page_and_viewer(it: Fixture) {
    let own = it.new_run("requester", "refunds").await;
    let shared = it.new_run("operator", "payouts").await;
    it.new_run("operator", "refunds").await;
    let list = async |viewer, before, limit| {
        it.store
            .runs(
                &it.tenant,
                &crate::RunSelection { viewer, ..Default::default() },
                before,
                crate::Direction::Onward,
                limit,
            )
            .await
            .unwrap()
    };
    let ids = |runs: &[StoredRun]| {
        runs.iter().map(|run| run.id.clone()).collect::<std::collections::BTreeSet<_>>()
    };
    let first = list(Viewer::Everyone, None, 2).await;
    let second = list(Viewer::Everyone, first.last(), 2).await;
    assert_eq!((second.len(), ids(&[first.clone(), second].concat()).len()), (1, 3));
    let visible = list(
        Viewer::Person(own.spec.user.person.clone(), vec![shared.spec.purpose.clone()]),
        None,
        10,
    )
    .await;
    assert_eq!(ids(&visible), ids(&[own.clone(), shared.clone()]));
}

async fn run_data_is_encrypted_and_tied_to_its_row(it: Fixture) {
    let other = it.new_run("operator", "refunds").await;
    let mut change = RunChange::new(it.new_run("a-named-person", "refunds").await);
    let run = change.run.clone();
    let outcome =
        Outcome::Replied { status: 200, body: "the reply".into(), headers: Default::default() };
    change.record(EntryId::generate(), stop(), Some(Private::Outcome(outcome))).unwrap();
    it.store.commit_run(change).await.unwrap();

    let row = ledger(&it.store, &it.tenant).await.remove(0);
    let (entry, private): (Entry, _) =
        (serde_json::from_str(row.entry.get()).unwrap(), row.private.unwrap());
    assert!(private.get().contains("the reply"));
    assert_eq!(entry.private, Some(Digest::of(private.get())));

    let driver: &Driver = &it.store.driver;
    let blobs = "SELECT sealed_part FROM private_parts \
                 UNION ALL SELECT sealed_start FROM run_starts UNION ALL SELECT sealed_subject FROM people";
    for mut row in driver.rows(sql!(blobs)).await.unwrap() {
        let stored = String::from_utf8_lossy(&row.bytes().unwrap()).into_owned();
        assert!(
            !["the reply", "the input", "a-named-person"]
                .iter()
                .any(|plain| stored.contains(plain))
        );
    }
    let swap = "UPDATE runs SET (sealed_key, sealed_charter, sealed_state) = \
                (SELECT sealed_key, sealed_charter, sealed_state FROM runs WHERE run = $1) WHERE run = $2";
    driver.commit(vec![sql!(swap, &other.id, &run.id)]).await.unwrap();
    assert!(matches!(it.store.run(&it.tenant, &run.id).await, Err(StoreError::Corrupt(_))));
}
