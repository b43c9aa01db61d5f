//! Several brokers on PostgreSQL, and moving to it.

use std::process::Command;

use serde_json::json;
use surety_client::{BrokerAddress, Client, Secret};

use crate::harness::{Cluster, Database, Site, TIMEOUT, block_on, eventually, postgres, text};

#[test]
fn migrate_moves_every_row_and_closes_the_file() {
    let Some(url) = postgres() else { return };
    let mut site = Site::installed("");
    site.restart_runtime();
    site.write("log.key", text(&site.surety("audit key").succeeds()["key"]));
    let done = site.refund("pay_0", 600, "");
    let waiting = site.refund("pay_1", 5000, "");
    site.refund("pay_2", 5, "--resource nothing/else").ends("denied", "outside_purpose");
    site.surety(&format!("revoke run {}", done.id())).succeeds();
    let migrate = format!("broker migrate --to {url}");
    assert!(site.surety(&migrate).is_refused(1, "wrong_state").contains("stop its brokers"));
    site.surety("broker migrate --to other.db").is_refused(2, "invalid_request");
    let before = site.ledger("");
    site.broker = None;
    let settings = site.read("broker.toml");
    site.surety(&migrate).succeeds();

    let file = rusqlite::Connection::open(site.path("surety.db")).unwrap();
    let mut tables = file
        .prepare("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'")
        .unwrap();
    for table in tables.query_map([], |row| row.get::<_, String>(0)).unwrap().map(Result::unwrap) {
        let count = format!("SELECT COUNT(*) FROM {table}");
        let moved: i64 = block_on(async {
            let (client, connection) =
                tokio_postgres::connect(&url, tokio_postgres::NoTls).await.unwrap();
            tokio::spawn(connection);
            client.query_one(&count, &[]).await.unwrap().get(0)
        });
        assert_eq!(
            file.query_row(&count, [], |row| row.get::<_, i64>(0)).unwrap(),
            moved,
            "{table}"
        );
    }

    site.restart_broker();
    assert!(site.ledger("").starts_with(&before));
    let operator = site.as_user("operator", json!({"roles": ["finance_operator"]}));
    site.surety(&format!("approvals approve {} {operator}", text(&waiting.json["approval"])))
        .succeeds();
    site.surety(&format!("runs wait {}", waiting.id())).succeeds();
    site.refund("pay_0", 600, "").ends("waiting", "approval_required");
    site.refund("pay_2", 5, "--resource nothing/else").ends("denied", "outside_purpose");
    site.surety(&format!("audit receipt {} --out receipt.json", waiting.id())).succeeds();
    site.surety("audit verify receipt.json --key log.key --allow-simulated").succeeds();

    site.surety("broker backup --out from-postgres.db").succeeds();
    site.broker = None;
    site.write("broker.toml", &settings);
    for command in ["serve", "recover", "backup --out dead.db", "keys rotate-signing --now"] {
        assert!(
            site.surety(&format!("broker {command}"))
                .is_refused(4, "recovery_required")
                .contains("moved to PostgreSQL")
        );
    }
    site.replace("broker.toml", "surety.db", "back.db");
    site.surety("broker restore from-postgres.db").succeeds();
    site.surety(&migrate).is_refused(1, "wrong_state");
    site.restart_broker();
    assert_eq!(
        site.surety(&format!("runs show {}", waiting.id())).succeeds()["status"],
        "completed"
    );
}

#[test]
fn postgresql_must_prove_its_name() {
    let mut site = Site::empty("");
    let Some((database, url)) = Database::for_a_broker(&site) else { return };
    site.broker = None;
    let migrate = |url: &str| site.surety(&format!("broker migrate --to {url}"));
    for wrong in
        [url.replace("project/database.pem", "issuer.pem"), url.replace("127.0.0.1", "localhost")]
    {
        let refused = migrate(&wrong);
        assert!(
            refused.is_refused(4, "unavailable").contains("certificate")
                && !refused.stderr.contains("p%40ss")
        );
    }
    assert!(
        migrate(&url.replace("verify-full", "prefer"))
            .is_refused(2, "invalid_request")
            .contains("sslmode")
    );
    migrate(&url).succeeds();
    site.restart_broker();
    let encrypted = "SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE usename = 'surety'";
    assert_eq!(database.query(encrypted), ["t"]);
}

#[test]
fn either_replica_sequences_fires_schedules_and_ends_leases_alone() {
    let Some(mut cluster) = Cluster::from(Site::unattended("")) else { return };
    cluster.site.restart_runtime();
    let create =
        "standing create refund --purpose duplicate-charge --resource payment/pay_1 --input";
    let standing = cluster
        .surety_with(
            create,
            &[r#"{"payment_id":"pay_1","amount":1,"currency":"USD"}"#, "--schedule", "every 1s"],
        )
        .succeeds();
    for (gone, left) in [(0, 1), (1, 0)] {
        cluster.restart(left);
        cluster.replicas[gone] = None;
        let (file, refunds) = (format!("witness-{left}.txt"), cluster.tool.refunds("pay_1").len());
        eventually("two more refunds", || {
            (cluster.tool.refunds("pay_1").len() > refunds + 1).then_some(())
        });
        // Reading the ledger would sequence it, so the witness file is what shows the sequencer at work.
        let witnessed = cluster.read(&file).len();
        eventually("the log to grow", || (cluster.read(&file).len() > witnessed).then_some(()));
    }
    cluster.surety(&format!("revoke grant {}", text(&standing["id"]))).succeeds();
    eventually("every lease to end", || {
        (cluster.surety("leases list").succeeds()["leases"] == json!([])).then_some(())
    });
}

#[test]
fn what_one_replica_commits_the_other_finds_with_no_notification() {
    let Some(mut cluster) = Cluster::from(Site::installed("")) else { return };
    cluster.replace("runtime.toml", &cluster.url, &cluster.urls[0]);
    cluster.site.restart_runtime();
    let listeners = eventually("both replicas to listen", || {
        let all =
            cluster.database.query("SELECT pid FROM pg_stat_activity WHERE query LIKE 'LISTEN %'");
        (all.len() == 2).then(|| all.join(" "))
    });
    let signal_listeners = |name: &str| {
        let script = format!("kill -{name} {listeners}");
        assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
    };
    signal_listeners("STOP");
    let other = format!("--url {}", cluster.urls[1]);
    cluster.refund("pay_1", 600, &other).succeeds();
    let waiting = cluster.refund("pay_1", 600, &other);
    let first = BrokerAddress::new(&cluster.urls[0], &cluster.read("ca.pem")).unwrap();
    let follower = Client::new(&first, Secret::new(cluster.issuer.token(json!({})))).unwrap();
    let following = std::thread::spawn(move || block_on(follower.feed(0, TIMEOUT)).unwrap());
    cluster.surety(&format!("revoke agent refund {other}")).succeeds();
    assert_eq!(following.join().unwrap().events[0].revocation.target, "refund");
    signal_listeners("CONT");
    cluster
        .surety(&format!("runs show {} --url {}", waiting.id(), cluster.urls[0]))
        .ends("failed", "revoked");
}
