//! The runs and waits that users list, by the conditions that need no sealed record to be opened.

use std::collections::BTreeSet;

use surety_base::{Digest, Name, PersonId, PurposeName, RunId, TenantId, Timestamp, WaitId};
use surety_protocol::{RunStatus, WaitKind, WaitStatus};

use crate::driver::{Statement, Value, list, spaced, sql};
use crate::run::run_columns;
use crate::{Store, StoreError, StoredRun, StoredWait};

/// Whose runs a listing shows.
#[derive(Default)]
pub enum Viewer {
    #[default]
    Everyone,
    /// One person's, and everyone's with these purposes.
    Person(PersonId, Vec<PurposeName>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Onward,
    Back,
}

/// What runs and waits are both selected by. A wait's person and digest are its run's.
#[derive(Default)]
pub struct Selection {
    pub person: Option<PersonId>,
    pub digests: Option<Vec<Digest>>,
    /// Only these runs, as the ledger names them.
    pub among: Option<Vec<RunId>>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

#[derive(Default)]
pub struct RunSelection {
    pub common: Selection,
    pub viewer: Viewer,
    /// With none, any.
    pub statuses: Vec<RunStatus>,
    /// Only those that may have a call whose outcome is unknown.
    pub unsettled: bool,
    /// Only those in whose tree an approver has rejected a call.
    pub rejected: bool,
}

pub struct WaitSelection {
    pub common: Selection,
    /// Only those of this person's runs, and those for these roles.
    pub audience: Option<(PersonId, BTreeSet<Name>)>,
    pub kinds: Vec<WaitKind>,
    /// With none, any.
    pub statuses: Vec<WaitStatus>,
}

const IN_LIST: &str = "IN (SELECT value FROM {each}(?{json}))";

/// A query whose text is put together from constants. Each `?` stands for the next value.
struct Query(Statement);

impl Query {
    fn new(select: &str, tenant: &TenantId) -> Self {
        Self(sql!(format!("{select} WHERE tenant = $1"), tenant))
    }

    fn add<const N: usize>(&mut self, text: &str, values: [Value; N]) {
        let mut text = text.to_owned();
        for value in values {
            self.0.values.push(value);
            text = text.replacen('?', &format!("${}", self.0.values.len()), 1);
        }
        *self.0.text.to_mut() += &format!(" {text}");
    }

    fn among(&mut self, column: &str, items: &[impl serde::Serialize]) -> Result<(), StoreError> {
        self.add(&format!("AND {column} {IN_LIST}"), [list(items)?.into()]);
        Ok(())
    }

    /// The rows beyond `from`, which has a value for each of `columns`.
    fn page<const N: usize>(
        mut self,
        columns: [&str; N],
        from: Option<[Value; N]>,
        ascending: bool,
        limit: u32,
    ) -> Statement {
        let (sign, order) = if ascending { (">", "ASC") } else { ("<", "DESC") };
        if let Some(from) = from {
            self.add(
                &format!("AND ({}) {sign} ({})", columns.join(", "), ["?"; N].join(", ")),
                from,
            );
        }
        let order = columns.map(|column| format!("{column} {order}")).join(", ");
        self.add(&format!("ORDER BY {order} LIMIT ?"), [limit.into()]);
        self.0
    }

    fn count(mut self, most: u32) -> Statement {
        self.add("LIMIT ?", [most.into()]);
        Statement {
            text: format!("SELECT COUNT(*) FROM ({}) AS found", self.0.text).into(),
            ..self.0
        }
    }
}

impl Selection {
    fn query(&self, select: &str, tenant: &TenantId, created: &str) -> Result<Query, StoreError> {
        let mut query = Query::new(select, tenant);
        self.person.iter().for_each(|it| query.add("AND person = ?", [it.into()]));
        self.digests.iter().try_for_each(|it| query.among("digest", it))?;
        self.since.iter().for_each(|it| query.add(&format!("AND {created} >= ?"), [(*it).into()]));
        self.until.iter().for_each(|it| query.add(&format!("AND {created} < ?"), [(*it).into()]));
        if let Some(ids) = &self.among {
            let text = format!(
                "AND run IN (SELECT value FROM {{each}}(?{{json}}) UNION SELECT run FROM runs WHERE tenant = $1 AND alias <> '' AND alias {IN_LIST})"
            );
            query.add(&text, [list(ids)?.into(), list(ids)?.into()]);
        }
        Ok(query)
    }
}

impl RunSelection {
    fn query(&self, select: &str, tenant: &TenantId) -> Result<Query, StoreError> {
        let mut query = self.common.query(select, tenant, "created")?;
        match &self.viewer {
            Viewer::Everyone => {}
            Viewer::Person(person, purposes) if purposes.is_empty() => {
                query.add("AND person = ?", [person.into()])
            }
            Viewer::Person(person, purposes) => {
                query.add(
                    &format!("AND (person = ? OR purpose {IN_LIST})"),
                    [person.into(), list(purposes)?.into()],
                );
            }
        }
        if !self.statuses.is_empty() {
            query.among("status", &self.statuses)?;
        }
        // Spelled out, so that the index of live runs is used.
        if !self.statuses.is_empty() && !self.statuses.iter().any(|it| it.has_ended()) {
            query.add("AND status IN ('queued', 'running', 'waiting')", []);
        }
        if self.rejected {
            query.add("AND rejections > 0", []);
        }
        if self.unsettled {
            query.add("AND run IN (SELECT run FROM unsettled WHERE tenant = $1)", []);
        }
        Ok(query)
    }
}

impl WaitSelection {
    fn is_of_pending(&self) -> bool {
        self.statuses == [WaitStatus::Pending]
    }

    fn query(&self, select: &str, tenant: &TenantId) -> Result<Query, StoreError> {
        let mut query = self.common.query(select, tenant, "waits.created")?;
        query.among("kind", &self.kinds)?;
        if self.is_of_pending() {
            // Spelled out, so that the index of pending waits is used.
            query.add("AND waits.status = 'pending'", []);
        } else if !self.statuses.is_empty() {
            query.among("waits.status", &self.statuses)?;
        }
        if let Some((person, roles)) = &self.audience {
            let words = roles.iter().map(|role| format!("role:{role}")).chain([person.to_string()]);
            let words: Vec<_> = words.map(|word| spaced([word])).collect();
            query.add(
                "AND EXISTS (SELECT 1 FROM {each}(?{json}) WHERE {position}(audience, value) > 0)",
                [list(&words)?.into()],
            );
        }
        Ok(query)
    }
}

impl Store {
    /// Up to `limit` runs beyond `from`. Onward is from the newest to the oldest.
    pub async fn runs(
        &self,
        tenant: &TenantId,
        selection: &RunSelection,
        from: Option<&StoredRun>,
        direction: Direction,
        limit: u32,
    ) -> Result<Vec<StoredRun>, StoreError> {
        let query = selection.query(
            concat!("SELECT ", run_columns!(), " FROM runs JOIN people USING (tenant, person)"),
            tenant,
        )?;
        let from = from.map(|run| [run.spec.created.into(), (&run.id).into()]);
        let select = query.page(["created", "run"], from, direction == Direction::Back, limit);
        self.driver.rows(select).await?.into_iter().map(|row| self.read_run(tenant, row)).collect()
    }

    /// Counts no further than `most`.
    pub async fn count_runs(
        &self,
        tenant: &TenantId,
        selection: &RunSelection,
        most: u32,
    ) -> Result<u64, StoreError> {
        self.driver.count(selection.query("SELECT 1 FROM runs", tenant)?.count(most)).await
    }

    /// Up to `limit` waits beyond `from`. Onward, pending ones go from the riskiest and oldest, and others from the newest.
    pub async fn waits(
        &self,
        tenant: &TenantId,
        selection: &WaitSelection,
        from: Option<&StoredWait>,
        direction: Direction,
        limit: u32,
    ) -> Result<Vec<(StoredRun, StoredWait)>, StoreError> {
        let select = concat!(
            "SELECT wait, sealed_wait, ",
            run_columns!(),
            " FROM waits JOIN runs USING (tenant, run) JOIN people USING (tenant, person)"
        );
        let query = selection.query(select, tenant)?;
        let select = if selection.is_of_pending() {
            let from = from.map(|it| [it.rank().into(), it.input.now.into(), it.id().into()]);
            query.page(
                ["rank", "waits.created", "wait"],
                from,
                direction == Direction::Onward,
                limit,
            )
        } else {
            let from = from.map(|it| [it.input.now.into(), it.id().into()]);
            query.page(["waits.created", "wait"], from, direction == Direction::Back, limit)
        };
        let mut waits = Vec::new();
        for mut row in self.driver.rows(select).await? {
            let (id, sealed) = (row.text::<WaitId>()?, row.bytes()?);
            let run = self.read_run(tenant, row)?;
            let wait = run.key.open_record(&["wait", id.as_str()], &sealed)?;
            waits.push((run, wait));
        }
        Ok(waits)
    }

    /// Counts no further than `most`.
    pub async fn count_waits(
        &self,
        tenant: &TenantId,
        selection: &WaitSelection,
        most: u32,
    ) -> Result<u64, StoreError> {
        self.driver
            .count(
                selection
                    .query("SELECT 1 FROM waits JOIN runs USING (tenant, run)", tenant)?
                    .count(most),
            )
            .await
    }
}
