//! Opening and closing a database.

use super::*;

on_both![reopens_only_with_its_master_key, refuses_a_newer_schema];

async fn reopens_only_with_its_master_key(it: Fixture) {
    it.store.put_key_once("signing", b"first").await.unwrap();
    let again = Store::create(&it.database, &it.master).await.unwrap();
    again.put_key_once("signing", b"second").await.unwrap();
    let reopened = Store::open(&it.database, &it.master).await.unwrap();
    assert_eq!(*reopened.key("signing").await.unwrap().material, b"first");
    assert!(matches!(
        Store::open(&it.database, &new_master()).await,
        Err(StoreError::WrongMasterKey)
    ));
    assert!(matches!(
        Store::create(&it.database, &new_master()).await,
        Err(StoreError::WrongMasterKey)
    ));
}

async fn refuses_a_newer_schema(it: Fixture) {
    it.store
        .driver
        .commit(vec![sql!("INSERT INTO schema_versions (version) VALUES (999)")])
        .await
        .unwrap();
    assert!(matches!(
        Store::open(&it.database, &it.master).await,
        Err(StoreError::TooNew { found: 999, .. })
    ));
}

#[tokio::test]
async fn closing_an_sqlite_file_leaves_no_log_beside_it() {
    let folder = tempfile::tempdir().unwrap();
    let database = Database::Sqlite(folder.path().join("surety.db"));
    for round in 0..200 {
        let driver = Driver::connect(&database, true).unwrap();
        driver.commit(vec![sql!(format!("CREATE TABLE t{round} (a BIGINT)"))]).await.unwrap();
        driver.rows(sql!("SELECT * FROM t0")).await.unwrap();
        drop(driver);
        assert!(!folder.path().join("surety.db-wal").exists(), "in round {round}");
    }
}
