//! How running totals are stored. A call charges several of one delegation, and several of one resource, so each such group is one row.

use std::collections::BTreeMap;

use surety_base::{TenantId, Timestamp};

use super::{Row, Statement, row};
use crate::StoreError;

const UNREADABLE: StoreError = StoreError::Corrupt("a total");

pub(crate) type GroupId = [u8; 16];

/// Keyed hashes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TotalKey {
    pub(crate) group: GroupId,
    /// Format 1 has a row for each. Such a row counts until the total is first written to its group.
    pub(crate) counter: [u8; 32],
}

/// The first bytes of a counter's hash, which tell it from the others of its group.
type Member = [u8; 8];

/// Some totals, and the groups that they are in. An absent one is zero.
pub(crate) struct TotalRows {
    pub(crate) amounts: BTreeMap<TotalKey, u64>,
    groups: BTreeMap<GroupId, Group>,
}

#[derive(Default)]
struct Group {
    members: BTreeMap<Member, u64>,
    booked_until: Option<Timestamp>,
    is_stored: bool,
    has_changed: bool,
}

impl TotalKey {
    fn member(&self) -> Member {
        self.counter.first_chunk().copied().unwrap_or_default()
    }
}

impl TotalRows {
    pub(crate) fn unread(keys: impl IntoIterator<Item = TotalKey>) -> Self {
        let amounts: BTreeMap<_, _> = keys.into_iter().map(|key| (key, 0)).collect();
        Self { groups: amounts.keys().map(|key| (key.group, Group::default())).collect(), amounts }
    }

    pub(crate) fn select(
        &self,
        tenant: &TenantId,
        locks: bool,
        has_format_1: bool,
    ) -> [Statement; 2] {
        let text = match locks {
            true => {
                "SELECT amounts, booked_until FROM total_groups WHERE tenant = $1 AND id = $2 {update}"
            }
            false => "SELECT amounts, booked_until FROM total_groups WHERE tenant = $1 AND id = $2",
        };
        let old = self.amounts.keys().filter(|_| has_format_1);
        [
            Statement::for_each(text, self.groups.keys().map(|id| row![tenant, id.to_vec()])),
            Statement::for_each(
                "SELECT amount FROM totals WHERE tenant = $1 AND counter = $2",
                old.map(|key| row![tenant, hex::encode(key.counter)]),
            ),
        ]
    }

    /// Takes the rows of [`Self::select`].
    pub(crate) fn read(&mut self, [groups, old]: [Vec<Row>; 2]) -> Result<(), StoreError> {
        Row::fill(self.amounts.values_mut(), old, Row::count)?;
        Row::fill(self.groups.values_mut(), groups, |row| {
            let bytes = row.bytes()?;
            let (pairs, []) = bytes.as_chunks().0.as_chunks() else { return Err(UNREADABLE) };
            let members = pairs.iter().map(|[member, it]| (*member, u64::from_le_bytes(*it)));
            Ok(Group {
                members: members.collect(),
                booked_until: Some(row.time()?),
                is_stored: true,
                has_changed: false,
            })
        })?;
        for (key, amount) in &mut self.amounts {
            let own = self.groups.get(&key.group).and_then(|it| it.members.get(&key.member()));
            *amount = own.copied().unwrap_or(*amount);
        }
        Ok(())
    }

    /// The end of the last time slot that a broker has booked on it.
    pub(super) fn booked_until(&self, group: &GroupId) -> Option<Timestamp> {
        self.groups.get(group)?.booked_until
    }

    /// An absent group could not be locked. If another broker has added it since, the `INSERT` fails as a conflict.
    pub(super) fn write(
        mut self,
        tenant: &TenantId,
        after: &BTreeMap<TotalKey, u64>,
    ) -> [Statement; 2] {
        for (key, amount) in after.iter().filter(|(key, it)| self.amounts.get(key) != Some(it)) {
            let group = self.groups.entry(key.group).or_default();
            group.members.insert(key.member(), *amount);
            group.has_changed = true;
        }
        let rows = |are_stored: bool| {
            let groups = self.groups.iter();
            groups.filter(move |(_, it)| it.has_changed && it.is_stored == are_stored).map(
                |(id, it)| {
                    let pairs =
                        it.members.iter().flat_map(|(member, it)| [*member, it.to_le_bytes()]);
                    row![tenant, id.to_vec(), pairs.flatten().collect::<Vec<_>>()]
                },
            )
        };
        [
            Statement::for_each(
                "INSERT INTO total_groups (tenant, id, amounts) {values}",
                rows(false),
            ),
            Statement::for_each(
                "UPDATE total_groups SET amounts = $3 {from_rows} WHERE tenant = $1 AND id = $2",
                rows(true),
            ),
        ]
    }
}
