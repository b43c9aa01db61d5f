//! RFC 6962's Merkle tree, over tiles of hashes that are stored elsewhere.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};
pub use tlog_tiles::Hash;
use tlog_tiles::{HashReader, node_hash};

/// The library's arithmetic overflows near 2⁶⁴.
const MAX_SIZE: u64 = 1 << 62;
/// As in C2SP's `tlog-tiles`: a full tile has 256 hashes.
const TILE_HEIGHT: u32 = 8;

pub fn leaf_hash(entry: &[u8]) -> Hash {
    tlog_tiles::record_hash(entry)
}

/// A tree, as a checkpoint states it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TreeHead {
    pub size: u64,
    pub root: Hash,
}

pub fn includes(
    TreeHead { size, root }: TreeHead,
    position: u64,
    leaf: Hash,
    proof: &[Hash],
) -> bool {
    size <= MAX_SIZE
        && tlog_tiles::check_record(&proof.to_vec(), size, root, position, leaf).is_ok()
}

pub fn extends(
    TreeHead { size, root }: TreeHead,
    TreeHead { size: old_size, root: old_root }: TreeHead,
    proof: &[Hash],
) -> bool {
    size <= MAX_SIZE
        && tlog_tiles::check_tree(&proof.to_vec(), size, root, old_size, old_root).is_ok()
}

pub(crate) fn in_base64<S: serde::Serializer>(
    hashes: &[Hash],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(hashes.iter().map(Hash::to_string))
}

/// The roots of a tree's whole subtrees, largest first: enough to extend it, in at most 64 hashes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Frontier {
    size: u64,
    #[serde(serialize_with = "in_base64")]
    subtrees: Vec<Hash>,
}

impl Frontier {
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Returns the leaf, and then the root of each subtree that it completes.
    pub fn push(&mut self, leaf: Hash) -> Vec<Hash> {
        let (mut completed, mut top) = (vec![leaf], leaf);
        let kept = self.subtrees.len().saturating_sub(self.size.trailing_ones() as usize);
        for left in self.subtrees.drain(kept..).rev() {
            top = node_hash(left, top);
            completed.push(top);
        }
        self.subtrees.push(top);
        self.size += 1;
        completed
    }

    pub fn root(&self) -> Hash {
        let joined =
            self.subtrees.iter().rev().copied().reduce(|right, left| node_hash(left, right));
        joined.unwrap_or(tlog_tiles::EMPTY_HASH)
    }
}

#[derive(Clone, Copy)]
pub enum Proof {
    /// Of the entry at this position.
    Inclusion(u64),
    /// With the tree of this size.
    Consistency(u64),
}

/// Up to 256 neighbouring nodes: leaves at level 0, the roots of 256 leaves each at level 1, and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TileId {
    pub level: u32,
    pub number: u64,
}

/// Some of a tree's tiles.
#[derive(Default)]
pub struct Tiles {
    pub hashes: BTreeMap<TileId, Vec<Hash>>,
    /// The nodes between two levels of tiles, which many proofs share.
    computed: RefCell<HashMap<(u32, u64), Hash>>,
}

/// Notes what a proof reads, so that one query can fetch it all.
#[derive(Default)]
struct Wanted(RefCell<BTreeSet<TileId>>);

impl TileId {
    /// The tile of leaves with this position, and the leaf's place in it.
    pub fn of_leaf(position: u64) -> (Self, usize) {
        Self::of_node(0, position)
    }

    /// Those that are not full in a tree of this size. They give its root, and the next leaves go in them.
    pub fn partial(size: u64) -> impl Iterator<Item = Self> {
        let at_level = move |height| Self::of_node(height, size >> height);
        let heights = (0..u64::BITS).step_by(TILE_HEIGHT as usize);
        heights.map(at_level).filter(|(_, filled)| *filled > 0).map(|(tile, _)| tile)
    }

    /// The tile that holds a node or its descendants, and the place of the first of those.
    fn of_node(height: u32, number: u64) -> (Self, usize) {
        let first = number << (height % TILE_HEIGHT);
        let tile = Self { level: height / TILE_HEIGHT, number: first >> TILE_HEIGHT };
        (tile, (first % (1 << TILE_HEIGHT)) as usize)
    }
}

impl Tiles {
    /// Adds what [`Frontier::push`] returned for this position. `None` unless its tiles end just before it.
    pub fn push(&mut self, position: u64, nodes: &[Hash]) -> Option<()> {
        for (height, node) in (0..u64::BITS).zip(nodes).step_by(TILE_HEIGHT as usize) {
            let (tile, place) = TileId::of_node(height, position >> height);
            let hashes = self.hashes.entry(tile).or_default();
            (hashes.len() == place).then(|| hashes.push(*node))?;
        }
        Some(())
    }

    pub fn root(&self, size: u64) -> Option<Hash> {
        tlog_tiles::tree_hash(size, self).ok()
    }

    fn node(&self, height: u32, number: u64) -> Option<Hash> {
        if height.is_multiple_of(TILE_HEIGHT) {
            let (tile, place) = TileId::of_node(height, number);
            return self.hashes.get(&tile)?.get(place).copied();
        } else if let Some(known) = self.computed.borrow().get(&(height, number)) {
            return Some(*known);
        }
        let child = |offset| self.node(height - 1, 2 * number + offset);
        let hash = node_hash(child(0)?, child(1)?);
        self.computed.borrow_mut().insert((height, number), hash);
        Some(hash)
    }
}

impl Proof {
    pub fn needs(proofs: &[Self], size: u64) -> BTreeSet<TileId> {
        let wanted = Wanted::default();
        proofs.iter().for_each(|proof| drop(proof.read(size, &wanted)));
        wanted.0.into_inner()
    }

    pub fn make(self, size: u64, tiles: &Tiles) -> Option<Vec<Hash>> {
        self.read(size, tiles)
    }

    fn read(self, size: u64, reader: &impl HashReader) -> Option<Vec<Hash>> {
        match self {
            Self::Inclusion(position) => tlog_tiles::prove_record(size, position, reader).ok(),
            Self::Consistency(0) => Some(Vec::new()),
            Self::Consistency(old) => tlog_tiles::prove_tree(size, old, reader).ok(),
        }
    }
}

/// The height and number of each node.
fn nodes(indexes: &[u64]) -> impl Iterator<Item = (u32, u64)> {
    let places = indexes.iter().map(|index| tlog_tiles::split_stored_hash_index(*index));
    places.map(|(height, number)| (height.into(), number))
}

impl HashReader for Wanted {
    fn read_hashes(&self, indexes: &[u64]) -> Result<Vec<Hash>, tlog_tiles::Error> {
        let tiles = nodes(indexes).map(|(height, number)| TileId::of_node(height, number).0);
        self.0.borrow_mut().extend(tiles);
        Ok(vec![Hash([0; 32]); indexes.len()])
    }
}

impl HashReader for Tiles {
    fn read_hashes(&self, indexes: &[u64]) -> Result<Vec<Hash>, tlog_tiles::Error> {
        let found: Option<_> = nodes(indexes).map(|(height, it)| self.node(height, it)).collect();
        found.ok_or_else(|| tlog_tiles::Error::InvalidInput("a node is missing".into()))
    }
}
