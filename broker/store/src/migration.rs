use std::collections::BTreeMap;

use crate::StoreError;
use crate::driver::{Driver, Statement, sql};
use crate::log::OLD_TABLES;

/// Never edit one that has been released: add the next.
const MIGRATIONS: [&str; 2] =
    [include_str!("../migrations/0001.sql"), include_str!("../migrations/0002.sql")];

pub(crate) const LATEST: i64 = MIGRATIONS.len() as i64;

fn lock() -> Statement {
    sql!("SELECT {migration_lock}")
}

/// The database's schema, which is 0 if it is empty. A later one than this build's is refused.
pub(crate) async fn version(driver: &Driver) -> Result<i64, StoreError> {
    let table = sql!("CREATE TABLE IF NOT EXISTS schema_versions (version BIGINT PRIMARY KEY)");
    driver.commit(vec![lock(), table]).await?;

    let latest = driver.row(sql!("SELECT COALESCE(MAX(version), 0) FROM schema_versions")).await?;
    let found = latest.map_or(Ok(0), |mut row| row.integer())?;
    if found > LATEST {
        return Err(StoreError::TooNew { found, known: LATEST });
    }
    Ok(found)
}

pub(crate) async fn migrate(driver: &Driver) -> Result<(), StoreError> {
    let found = version(driver).await?;
    for (version, script) in (1i64..).zip(MIGRATIONS).filter(|(version, _)| *version > found) {
        let mark = sql!(
            "INSERT INTO schema_versions (version) VALUES ($1) ON CONFLICT DO NOTHING",
            version
        );
        let steps = script.split(';').filter(|text| !text.trim().is_empty()).map(|text| sql!(text));
        match driver.commit([lock(), mark.required()].into_iter().chain(steps).collect()).await {
            // A conflict means that another broker has just applied it.
            Ok(()) | Err(StoreError::Conflict) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Each table, and whether it numbers its rows in a column `arrival`.
pub(crate) fn tables() -> impl Iterator<Item = (&'static str, bool)> {
    let created = MIGRATIONS.iter().flat_map(|script| script.split(';')).filter_map(|step| {
        let (name, columns) = step.split_once("CREATE TABLE ")?.1.split_once(' ')?;
        Some((name, columns.contains("arrival {serial}")))
    });
    // A later migration may have made a table again.
    let all = created.collect::<BTreeMap<_, _>>().into_iter();
    let is_dropped = |name: &str| {
        OLD_TABLES.iter().any(|old| [Some(*old), old.strip_prefix("old_")].contains(&Some(name)))
            || MIGRATIONS.iter().any(|script| script.contains(&format!("DROP TABLE {name};")))
    };
    all.filter(move |(name, _)| !is_dropped(name))
}
