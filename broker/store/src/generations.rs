//! The root keys after the first, as far as this process has them, and which one seals.

use std::sync::{PoisonError, RwLock, RwLockReadGuard};

use surety_base::Digest;

use crate::StoreError;
use crate::driver::{Row, Statement, sql};
use crate::sealing::KeyBytes;

/// 0 until the root key is first rotated.
pub type Generation = u16;

#[derive(Default)]
pub(crate) struct Generations(RwLock<Held>);

#[derive(Default)]
struct Held {
    /// From generation 1 on.
    root_keys: Vec<KeyBytes>,
    published: Published,
}

/// What the database says of them, in clear.
#[derive(Default)]
pub(crate) struct Published {
    /// A word for each. After a restore, a generation can come again with another key.
    fingerprints: String,
    active: Generation,
}

pub(crate) fn fingerprints(root_keys: &[KeyBytes]) -> String {
    let of = |key: &KeyBytes| Digest::of_fields(&[b"surety root key", key.as_slice()]).to_hex();
    root_keys.iter().map(|key| format!("{:.16} ", of(key))).collect()
}

impl Published {
    pub(crate) fn select() -> Statement {
        sql!("SELECT fingerprints, active FROM generations")
    }

    pub(crate) fn read(mut rows: Vec<Row>) -> Result<Self, StoreError> {
        const DAMAGED: StoreError = StoreError::Corrupt("the list of root keys");
        let mut row = rows.pop().ok_or(DAMAGED)?;
        Ok(Self {
            fingerprints: row.text()?,
            active: row.integer()?.try_into().map_err(|_| DAMAGED)?,
        })
    }
}

impl Generations {
    pub(crate) fn active(&self) -> Generation {
        self.read().published.active
    }

    pub(crate) fn root_key(&self, generation: Generation) -> Result<KeyBytes, StoreError> {
        let key = self.read().root_keys.get(usize::from(generation).wrapping_sub(1)).cloned();
        key.ok_or(StoreError::RootKeyMissing)
    }

    /// Whether it has every published key, and not only the active one.
    pub(crate) fn is_complete(&self) -> bool {
        let held = self.read();
        held.root_keys.len() >= held.published.fingerprints.split_whitespace().count()
    }

    /// Takes any `root_keys` that have been read, and drops each key that the database does not list.
    pub(crate) fn follow(&self, published: Published, root_keys: Option<Vec<KeyBytes>>) {
        let mut held = self.0.write().unwrap_or_else(PoisonError::into_inner);
        let mut root_keys = root_keys.unwrap_or_else(|| std::mem::take(&mut held.root_keys));
        while !published.fingerprints.starts_with(&fingerprints(&root_keys)) {
            root_keys.pop();
        }
        *held = Held { root_keys, published };
    }

    fn read(&self) -> RwLockReadGuard<'_, Held> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }
}
