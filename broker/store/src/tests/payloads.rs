//! A conversation through a gateway, in which each request is a run's, and is stored as its difference from the last.

use super::*;

on_both![
    erasing_or_forgetting_in_the_middle_of_a_chain_leaves_the_rest_whole,
    forgetting_that_conflicts_deletes_nothing
];

const TURNS: usize = 8;

fn words(seed: &str) -> String {
    (0..40).map(|number| Digest::of(format!("{seed} {number}")).to_hex()).collect()
}

/// The history, and a remark that no other turn has.
fn request(turn: usize) -> String {
    let messages =
        (0..=turn).map(|it| words(&format!("turn {it}"))).chain([words(&format!("aside {turn}"))]);
    serde_json::json!(messages.map(|text| serde_json::json!({"text": text})).collect::<Vec<_>>())
        .to_string()
}

async fn talk(it: &Fixture, store: &Store, turn: usize) -> Result<RunId, StoreError> {
    let call = GatewayCall {
        caller: digest(),
        action: digest(),
        window: MINUTE,
        client: String::new(),
        likenesses: Vec::new(),
    };
    let mut change = RunChange::new(it.new_run_with("requester", "refunds", Some(call)).await);
    let reason = surety_base::Refusal::new(Code::Cancelled, "");
    let private =
        Private::Unreadable { capability: "chat".to_owned(), arguments: request(turn), reason };
    change.record(EntryId::generate(), stop(), Some(private))?;
    let id = change.run.id.clone();
    store.commit_run(change).await.map(|_| id)
}

/// As a broker that has just started reads them.
async fn requests(it: &Fixture) -> Vec<String> {
    let rows = ledger(&it.replica().await, &it.tenant).await;
    let parts = rows.iter().filter_map(|row| Private::decode(row.private.as_ref()?.get()).ok());
    parts
        .filter_map(|it| {
            if let Private::Unreadable { arguments, .. } = it { Some(arguments) } else { None }
        })
        .collect()
}

async fn erasing_or_forgetting_in_the_middle_of_a_chain_leaves_the_rest_whole(it: Fixture) {
    it.install("# ours").await;
    let mut runs = Vec::new();
    for turn in 0..TURNS {
        runs.push(talk(&it, &it.store, turn).await.unwrap());
    }
    let count = async |text: &'static str| it.store.driver.count(sql!(text)).await.unwrap();
    assert_eq!(count("SELECT COUNT(*) FROM payloads WHERE base <> ''").await, TURNS as u64 - 1);
    assert_eq!(requests(&it).await, (0..TURNS).map(request).collect::<Vec<_>>());

    // Under a hold, nothing of the chain changes.
    let other = it.replica().await;
    let mut change = Change::new(&it.tenant);
    change
        .place_hold(&StoredHold { person: None, reason: None, since: other.now().await.unwrap() })
        .unwrap();
    other.commit(change).await.unwrap();
    assert!(conflicts(other.erase_run(&it.read(&runs[3]).await, None, &[]).await));
    assert_eq!(count("SELECT COUNT(*) FROM payloads WHERE base <> ''").await, TURNS as u64 - 1);
    let mut change = Change::new(&it.tenant);
    change.lift_hold(None);
    other.commit(change).await.unwrap();

    for turn in [3, 0, TURNS - 1] {
        other.erase_run(&it.read(&runs[turn]).await, None, &[]).await.unwrap();
    }
    other.forget_in_run(it.read(&runs[5]).await, &EntryId::generate()).await.unwrap();
    assert_eq!(count("SELECT COUNT(*) FROM payloads").await, 4);

    // The first broker still remembers a base that is gone.
    assert!(conflicts(talk(&it, &it.store, TURNS).await));
    talk(&it, &it.store, TURNS).await.unwrap();
    assert_eq!(requests(&it).await, [1, 2, 4, 6, TURNS].map(request));
}

async fn forgetting_that_conflicts_deletes_nothing(it: Fixture) {
    it.install("# ours").await;
    let stale = it.read(&talk(&it, &it.store, 0).await.unwrap()).await;
    assert_eq!(requests(&it).await, [request(0)]);
    it.store.commit_run(RunChange::new(stale.clone())).await.unwrap();
    assert!(conflicts(it.store.forget_in_run(stale, &EntryId::generate()).await));
    assert_eq!(requests(&it).await, [request(0)]);
}
