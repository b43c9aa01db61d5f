//! The Merkle tree, against public vectors and against its own proofs.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

#[path = "../../tests/harness/provided.rs"]
mod provided;

use provided::provided;
use serde_json::Value;
use surety_ledger::tree::{
    Frontier, Hash, Proof, TileId, Tiles, TreeHead, extends, includes, leaf_hash,
};

#[test]
fn the_merkle_vectors_pass() {
    let Some(vectors) = provided("SURETY_VECTORS") else { return };
    for kind in ["inclusion", "consistency"] {
        let cases: Vec<Value> = serde_json::from_slice(
            &std::fs::read(format!("{vectors}/merkle/{kind}/vectors.json")).unwrap(),
        )
        .unwrap();
        let accepts = |case: &Value| {
            let hash = |value: &Value| serde_json::from_value::<Hash>(value.clone()).ok();
            let head = |size: &str, root: &str| {
                Some(TreeHead { size: case[size].as_u64()?, root: hash(&case[root])? })
            };
            let proof: Vec<_> =
                case["proof"].as_array().into_iter().flatten().map(hash).collect::<Option<_>>()?;
            Some(match kind {
                "inclusion" => includes(
                    head("treeSize", "root")?,
                    case["leafIdx"].as_u64()?,
                    hash(&case["leafHash"])?,
                    &proof,
                ),
                _ => extends(head("size2", "root2")?, head("size1", "root1")?, &proof),
            })
        };
        // One that must pass has roots which are not hashes, and so cannot be stated here.
        let is_statable = |case: &&Value| case["wantErr"] == true || accepts(case).is_some();
        assert!(cases.iter().filter(is_statable).count() >= 97);
        for case in cases.iter().filter(is_statable) {
            assert_eq!(accepts(case) == Some(true), case["wantErr"] == false, "{case}");
        }
    }
}

#[test]
fn every_proof_holds_for_its_own_leaf_and_tree_and_reads_only_what_it_asks_for() {
    let leaf = |position: u64| leaf_hash(&position.to_be_bytes());
    let (mut tree, mut tiles, mut roots) = (Frontier::default(), Tiles::default(), Vec::new());
    for size in 1..=65_800 {
        tiles.push(size - 1, &tree.push(leaf(size - 1))).unwrap();
        // The small trees, and those around the first tile of each level.
        if !matches!(size, 1..=17 | 255..=257 | 512 | 700 | 65_535..=65_537 | 65_800) {
            continue;
        }
        roots.push((size, tree.root()));
        let only = |needed: Vec<TileId>| {
            let mut some = Tiles::default();
            some.hashes.extend(needed.into_iter().map(|it| (it, tiles.hashes[&it].clone())));
            some
        };
        assert_eq!(only(TileId::partial(size).collect()).root(size), Some(tree.root()));
        let make = |proof: Proof| {
            proof.make(size, &only(Proof::needs(&[proof], size).into_iter().collect())).unwrap()
        };
        let head = TreeHead { size, root: tree.root() };
        for &(old_size, old_root) in &roots {
            let position = old_size - 1;
            let proof = make(Proof::Inclusion(position));
            assert!(includes(head, position, leaf(position), &proof));
            assert!(!includes(head, position, leaf(position + 1), &proof));
            let proof = make(Proof::Consistency(old_size));
            assert!(extends(head, TreeHead { size: old_size, root: old_root }, &proof));
            assert!(!extends(head, TreeHead { size: old_size, root: leaf(99) }, &proof));
        }
    }
}
