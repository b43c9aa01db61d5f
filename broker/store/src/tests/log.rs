//! A log of several blocks, in which the last is not sorted yet.

use surety_base::Timestamp;
use surety_ledger::tree::{Proof, TreeHead, includes, leaf_hash};
use surety_protocol::api::audit::LedgerQuery;

use super::*;

on_both![every_search_finds_what_a_scan_does_and_erasure_takes_its_terms];

const ENTRIES: u64 = 1300;

async fn positions(it: &Fixture, terms: &[SearchTerm], mut query: LedgerQuery) -> Vec<u64> {
    let (head, mut found) = (it.store.head(&it.tenant).await.unwrap(), Vec::new());
    loop {
        let (rows, next) = it.store.search(&it.tenant, &head, terms, &query).await.unwrap();
        found.extend(rows.iter().map(|row| row.position));
        match (next, query.before) {
            (None, _) => return found,
            (_, Some(_)) => query.before = next,
            (_, None) => query.after = next,
        }
    }
}

async fn every_search_finds_what_a_scan_does_and_erasure_takes_its_terms(it: Fixture) {
    it.install("# ours").await;
    let mut ids = Vec::new();
    for subject in ["first", "second", "third"] {
        ids.push(it.new_run(subject, "refunds").await.id);
    }
    let (start, conversation) =
        (it.store.now().await.unwrap().unix_millis(), "talk".parse().unwrap());
    // Times are a little out of order, as those of several brokers are.
    let at = |position: u64| {
        Timestamp::from_unix_millis(start + (position * 10 + position % 7 * 20) as i64)
    };
    let (owner, mut entries) = (|position: u64| (position / 50 % 3) as usize, Vec::new());
    for first in (0..ENTRIES).step_by(50) {
        let mut change = RunChange::new(it.read(&ids[owner(first)]).await);
        std::sync::Arc::make_mut(&mut change.run.spec).conversation = Some("talk".parse().unwrap());
        for position in first..first + 50 {
            change.run.now = at(position);
            entries.push(EntryId::generate());
            change
                .record(
                    entries[position as usize].clone(),
                    stop(),
                    Some(Private::Reason("why".into())),
                )
                .unwrap();
        }
        it.store.commit_run(change).await.unwrap();
        // Passes of several sizes, of which one crosses a block's end.
        if first % 350 < 100 {
            it.store.sequence(&it.tenant).await.unwrap();
        }
    }
    it.store.sequence(&it.tenant).await.unwrap();

    let second = it.read(&ids[1]).await;
    let terms = [
        it.store.conversation_term(&it.tenant, &conversation),
        IndexKey::person(&second.spec.user.person).into(),
    ];
    let (since, until) = (at(400), at(1100));
    let query = LedgerQuery {
        since: Some(since),
        until: Some(until),
        limit: Some(77),
        ..LedgerQuery::default()
    };
    for terms in [&terms[..], &[]] {
        let meets = |position: &u64| {
            (since..until).contains(&at(*position)) && (terms.is_empty() || owner(*position) == 1)
        };
        let mut expected: Vec<_> = (0..ENTRIES).filter(meets).collect();
        assert_eq!(positions(&it, terms, query.clone()).await, expected);
        expected.reverse();
        assert_eq!(
            positions(&it, terms, LedgerQuery { before: Some(u64::MAX), ..query.clone() }).await,
            expected
        );
    }

    let chosen = [0, 511, 512, 1023, 1299];
    let rows = it.store.rows_of(&it.tenant, &chosen.map(|it| &entries[it as usize])).await.unwrap();
    let tree = it.store.head(&it.tenant).await.unwrap().tree;
    let proofs = it.store.prove(&it.tenant, ENTRIES, &chosen.map(Proof::Inclusion)).await.unwrap();
    assert_eq!(rows.iter().map(|row| row.position).collect::<Vec<_>>(), chosen);
    for (row, proof) in rows.iter().zip(proofs) {
        let head = TreeHead { size: ENTRIES, root: tree.root() };
        assert!(includes(head, row.position, leaf_hash(row.entry.get().as_bytes()), &proof));
    }

    it.store.erase_run(&second, None, &[]).await.unwrap();
    it.store.sequence(&it.tenant).await.unwrap();
    let others: Vec<_> = (0..ENTRIES).filter(|it| owner(*it) != 1).collect();
    assert_eq!(positions(&it, &terms[..1], LedgerQuery::default()).await, others);
    let parts = it.store.driver.count(sql!("SELECT COUNT(*) FROM private_parts")).await.unwrap();
    assert_eq!(parts, others.len() as u64);
    assert!(it.store.is_run_id_taken(&it.tenant, &second.id).await.unwrap());
}
