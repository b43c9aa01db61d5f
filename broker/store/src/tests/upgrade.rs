//! A database of format 1, which is upgraded with many interruptions.

use std::path::{Path, PathBuf};

use surety_protocol::api::audit::{LedgerQuery, LedgerRow};

use super::*;
use crate::driver::{Snapshot, Statement};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/format-1").join(name)
}

/// The same rows, under format 1's own schema.
async fn copy_to(file: &Path, database: &Database) {
    let source = Snapshot::of(&Database::Sqlite(file.into()), false).await.unwrap();
    let target = Driver::connect(database, true).unwrap();
    let schema =
        include_str!("../../migrations/0001.sql").split(';').filter(|it| !it.trim().is_empty());
    let mut statements: Vec<_> = schema.map(|text| sql!(text)).collect();
    statements.push(sql!("CREATE TABLE schema_versions (version BIGINT PRIMARY KEY)"));
    statements.push(sql!("DELETE FROM installation"));
    let tables =
        sql!("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'");
    for mut name in source.rows(tables).await.unwrap() {
        let table: String = name.text().unwrap();
        for row in source.rows(sql!(format!("SELECT * FROM {table}"))).await.unwrap() {
            let values: Vec<_> = row.into_values().collect();
            let places: Vec<_> = (1..=values.len()).map(|number| format!("${number}")).collect();
            statements.push(Statement {
                values,
                ..sql!(format!("INSERT INTO {table} VALUES ({})", places.join(", ")))
            });
        }
    }
    target.commit(statements).await.unwrap();
}

async fn upgrades_whole(postgres: Option<Database>) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("surety.db");
    std::fs::copy(fixture("surety.db"), &file).unwrap();
    // One more entry, which had no place in the log when its broker stopped.
    let late = "INSERT INTO ledger SELECT tenant, 'late', run, CAST(replace(CAST(entry AS TEXT), id, 'late') AS BLOB), sealed_private \
                FROM ledger WHERE run = '' AND LENGTH(sealed_private) = 0 LIMIT 1; \
                INSERT INTO unsequenced (tenant, id, terms) VALUES ('dev', 'late', '[]')";
    let old = rusqlite::Connection::open(&file).unwrap();
    old.execute_batch(late).unwrap();
    let terms: Vec<(i64, i64)> = {
        let mut all =
            old.prepare("SELECT term, position FROM log_terms ORDER BY term, position").unwrap();
        all.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))
            .unwrap()
            .map(Result::unwrap)
            .collect()
    };
    drop(old);
    if let Some(database) = &postgres {
        copy_to(&file, database).await;
    }
    let database = postgres.unwrap_or(Database::Sqlite(file));
    let master = Secret::new(std::fs::read_to_string(fixture("master.key")).unwrap());
    let (master, tenant) = (MasterKey::parse(&master).unwrap(), &"dev".parse().unwrap());

    // Two brokers start together, and both are stopped a little later each time.
    let mut stops = 0;
    let store = loop {
        let both = async {
            tokio::join!(Store::open(&database, &master), Store::open(&database, &master))
        };
        match tokio::time::timeout(Duration::from_millis(stops * stops), both).await {
            Ok((one, other)) => break other.and(one).unwrap(),
            Err(_) => stops += 1,
        }
    };
    assert!(stops > 0 && store.driver.columns_of("old_ledger").await.unwrap().is_empty());

    let (head, query) = (
        store.head(tenant).await.unwrap(),
        LedgerQuery { limit: Some(1000), ..Default::default() },
    );
    let rows = store.search(tenant, &head, &[], &query).await.unwrap().0;
    let export = std::fs::read_to_string(fixture("ledger.jsonl")).unwrap();
    assert!(rows.len() >= export.lines().count());
    for (line, row) in export.lines().zip(&rows) {
        let then = LedgerRow { checkpoint: None, ..serde_json::from_str(line).unwrap() };
        assert_eq!(serde_json::to_string(row).unwrap(), serde_json::to_string(&then).unwrap());
    }
    for alike in terms.chunk_by(|one, next| one.0 == next.0) {
        let found =
            store.search(tenant, &head, &[IndexKey(alike[0].0).into()], &query).await.unwrap().0;
        assert!(found.iter().map(|row| row.position as i64).eq(alike.iter().map(|it| it.1)));
    }
    assert!(store.is_run_id_taken(tenant, &"erased".parse().unwrap()).await.unwrap());

    assert_eq!(store.sequence(tenant).await.unwrap().len(), 1);
    let late = store.rows_of(tenant, &[&"late".parse().unwrap()]).await.unwrap();
    assert_eq!(late[0].position, head.tree.size());
    let (old, new) = (head.tree, store.head(tenant).await.unwrap().tree);
    let proof = store
        .prove(tenant, new.size(), &[surety_ledger::tree::Proof::Consistency(old.size())])
        .await
        .unwrap();
    let [old, new] =
        [old, new].map(|it| surety_ledger::tree::TreeHead { size: it.size(), root: it.root() });
    assert!(surety_ledger::tree::extends(new, old, &proof[0]));
}

#[tokio::test]
async fn format_1_upgrades_whole_on_sqlite() {
    upgrades_whole(None).await;
}

#[tokio::test]
async fn format_1_upgrades_whole_on_postgresql() {
    if let Some(database) = new_postgres_database("format_1_upgrades_whole").await {
        upgrades_whole(Some(database)).await;
    }
}
