//! Signed checkpoints, and the witness file that holds them.

use surety_base::{Code, TenantId};
use surety_ledger::tree::{Frontier, leaf_hash};
use surety_ledger::{LogKey, LogSigner};

fn tree(size: u8) -> Frontier {
    let mut tree = Frontier::default();
    (0..size).for_each(|it| drop(tree.push(leaf_hash(&[it]))));
    tree
}

#[test]
fn a_key_opens_its_own_logs_checkpoints_in_every_epoch_and_no_others() {
    let [signer, stranger] = [1, 2].map(|seed| LogSigner::from_stored(&[seed; 32]).unwrap());
    let [ours, theirs] = ["ours", "theirs"].map(|it| it.parse::<TenantId>().unwrap());
    let key: LogKey = signer.key(&ours, 0).parse().unwrap();
    let note = signer.checkpoint(&ours, 7, &tree(3)).unwrap();
    let opened = key.checkpoint(&note).unwrap();
    assert_eq!((opened.epoch, opened.size, opened.root), (7, 3, tree(3).root()));
    for wrong in [
        note.replace("\n3\n", "\n4\n"),
        signer.checkpoint(&theirs, 7, &tree(3)).unwrap(),
        stranger.checkpoint(&ours, 7, &tree(3)).unwrap(),
    ] {
        assert_eq!(key.checkpoint(&wrong).unwrap_err().code, Code::BadSignature);
    }
}

#[test]
fn the_furthest_checkpoint_is_of_the_latest_epoch_and_a_torn_one_is_passed_over() {
    let signer = LogSigner::from_stored(&[1; 32]).unwrap();
    let tenant: TenantId = "ours".parse().unwrap();
    let note = |epoch, size| signer.checkpoint(&tenant, epoch, &tree(size)).unwrap();
    let mut torn = note(2, 9);
    torn.truncate(torn.len() - 20);
    let file = [note(0, 8), note(1, 2), torn + "\n", note(1, 1)].concat();
    let furthest = signer.furthest_in(file.as_bytes()).unwrap();
    let found: Vec<_> = furthest.iter().map(|(of, it)| (of, it.epoch, it.size)).collect();
    assert_eq!(found, [(&tenant, 1, 2)]);
}
