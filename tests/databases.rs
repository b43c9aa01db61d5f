//! PostgreSQL as a service, against a real server.

use serde_json::{Value, json};

use crate::harness::{Database, Dev, Folder, eventually, private_ca, text};

fn statement(
    folder: &Folder,
    name: &str,
    role: &str,
    (text, parameters): (&str, &[&str]),
    more: &str,
) {
    let properties: String =
        parameters.iter().map(|name| format!("properties.{name} = {{}}, ")).collect();
    let sql = format!("sql.statement = \"\"\"{text}\"\"\"\nsql.parameters = {parameters:?}");
    folder.action(name, &format!("{sql}\naccess.roles = ['{role}']\narguments = {{ {properties}type = 'object' }}\n{more}"));
}

fn with_database(statements: impl FnOnce(&Folder)) -> Option<(Dev, Database)> {
    let folder = Folder::talkative();
    let database = Database::start(&folder)?;
    folder.service(
        "crm",
        &database.url(),
        "{ kind = 'postgres', admin = 'admin' }\nca = 'database.pem'\nmax_reply_kib = 1",
    );
    statements(&folder);
    let dev = Dev::with(folder, "");
    dev.set_secret("crm --as admin", Database::ADMIN_PASSWORD).succeeds();
    Some((dev, database))
}

#[test]
fn arguments_are_parameters_and_each_call_has_a_role_of_its_own() {
    let Some((dev, database)) = with_database(|folder| {
        let find = "SELECT *, current_user AS role, (SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()) FROM contacts WHERE name = $1 -- by name\n;";
        statement(folder, "crm.find", "reader", (find, &["name"]), "effect = 'read'");
        statement(
            folder,
            "crm.add",
            "writer",
            (
                "INSERT INTO contacts VALUES ($1, $2, $3, $4, $5)",
                &["id", "name", "tags", "extra", "since"],
            ),
            "",
        );
    }) else {
        return;
    };
    let name = "x'); DROP TABLE contacts; --";
    let row = json!({"id": 3, "name": name, "tags": ["a\"b", "c,d}", "\\", null], "extra": {"k": ["v"]}, "since": "2026-02-01"});
    assert_eq!(dev.start("crm.add", "", &row).succeeds()["output"], json!({"changed": 1}));
    let mut found = dev.start("crm.find", "", &json!({"name": name})).succeeds()["output"].take();
    let found = found[0].as_object_mut().unwrap();
    let lease = dev.entries("grant").pop().unwrap()["credential"]["id"].take();
    assert_eq!(found.remove("role").unwrap(), format!("surety_{}", text(&lease)));
    assert_eq!((found.remove("ssl").unwrap(), Value::from(found.clone())), (json!(true), row));
    assert_eq!(
        dev.start("crm.find", "", &json!({"name": "' OR ''='"})).succeeds()["output"],
        json!([])
    );

    dev.await_no_leases();
    assert_eq!((database.roles(), dev.entries("lease_end").len()), (vec![], 3));
    assert!(database.server.log().contains("PASSWORD 'SCRAM-SHA-256$"));
    dev.assert_never_shown(&[Database::ADMIN_PASSWORD], &[]);
}

#[test]
fn a_statement_that_fails_or_reaches_too_far_is_rolled_back_and_counts_as_a_call() {
    let Some((dev, database)) = with_database(|folder| {
        let rename =
            ("UPDATE contacts SET name = $1 WHERE id >= $2 RETURNING name", &["name", "from"][..]);
        statement(
            folder,
            "crm.rename",
            "writer",
            rename,
            "sql.one = true\ntotals.renames = { amount = 'calls', per = 'user', max = 5 }",
        );
        statement(folder, "crm.unentitled", "reader", rename, "");
        statement(folder, "crm.mislabelled", "writer", rename, "effect = 'read'");
    }) else {
        return;
    };
    let rename =
        |agent, name: &str, from: Value| dev.start(agent, "", &json!({"name": name, "from": from}));
    for (agent, from, said) in [
        ("crm.rename", json!(1), "more than one row"),
        ("crm.rename", json!(3), "no row"),
        ("crm.rename", json!("two"), "22P02"),
        ("crm.unentitled", json!(2), "permission denied"),
        ("crm.mislabelled", json!(2), "read-only transaction"),
    ] {
        assert!(rename(agent, "renamed", from).fails_its_call("service_error").contains(said));
    }
    rename("crm.rename", &"x".repeat(2000), json!(2)).fails_its_call("reply_too_large");
    assert_eq!(database.query("SELECT name FROM contacts ORDER BY id"), ["first", "second"]);
    assert_eq!(
        rename("crm.rename", "renamed", json!(2)).succeeds()["output"],
        json!({"name": "renamed"})
    );
    rename("crm.rename", "again", json!(2)).fails_its_call("limit_exceeded");
}

#[test]
fn invariant_4_a_revocation_drops_the_role_with_its_session() {
    let Some((dev, database)) = with_database(|folder| {
        statement(
            folder,
            "crm.slow",
            "writer",
            ("UPDATE contacts SET name = 'late' WHERE pg_sleep(600) IS NOT NULL", &[]),
            "",
        );
    }) else {
        return;
    };
    dev.apply("--set services.crm.timeout_seconds=600");
    let sessions =
        || database.query("SELECT usename FROM pg_stat_activity WHERE wait_event = 'PgSleep'");
    for scope in ["run", "grant"] {
        let run = dev.start("crm.slow", "--detach", &json!({}));
        let role = eventually("the statement", || sessions().pop());
        let [lease] = dev.leases("").try_into().unwrap();
        assert_eq!(
            (&lease["state"], &lease["run"], &lease["revocable"]),
            (&json!("active"), &json!(run.id()), &json!(true))
        );
        let expiring =
            "SELECT rolname FROM pg_roles WHERE rolvaliduntil < now() + interval '41 seconds'";
        assert_eq!(database.query(expiring), [role]);

        let grant = dev.entries("grant").pop().unwrap()["id"].take();
        dev.surety(&format!(
            "revoke {scope} {} --as admin",
            if scope == "run" { run.id() } else { text(&grant) }
        ))
        .succeeds();
        dev.await_no_leases();
        assert_eq!((sessions(), database.roles()), (vec![], vec![]));
        assert_eq!(dev.end_of(run.id()).json["status"], "failed");
    }
    assert_eq!(database.query("SELECT name FROM contacts ORDER BY id"), ["first", "second"]);
}

#[test]
fn a_crash_between_making_a_role_and_granting_it_leaves_no_role() {
    let Some((dev, database)) = with_database(|folder| {
        statement(folder, "crm.count", "reader", ("SELECT count(*) FROM contacts", &[]), "")
    }) else {
        return;
    };
    // A commit that waits for a standby which never comes has made the role, and not said so.
    database.wait_for_standby("absent");
    dev.apply("--set services.crm.provider_timeout_seconds=5");
    let run = dev.start("crm.count", "--detach", &json!({}));
    eventually("the commit", || {
        database.query("SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'").pop()
    });
    let Dev { process, folder, tool, .. } = dev;
    drop(process);
    database.wait_for_standby("");
    eventually("the orphan", || database.roles().pop());

    let dev = Dev::with_tool(folder, tool, "");
    assert_eq!(dev.end_of(run.id()).succeeds()["output"], json!([{"count": 2}]));
    dev.await_no_leases();
    assert_eq!(
        (database.roles(), dev.entries("lease_end").len(), dev.entries("grant").len()),
        (vec![], 2, 1)
    );
}

#[test]
fn the_admins_password_goes_only_to_a_verified_server_and_may_rotate() {
    let Some((dev, database)) = with_database(|folder| {
        statement(folder, "crm.one", "reader", ("SELECT 1 AS one", &[]), "")
    }) else {
        return;
    };
    dev.write("project/other.pem", private_ca(|_| String::new()).1);
    dev.apply("--set services.crm.ca=other.pem");
    assert!(
        dev.start("crm.one", "", &json!({}))
            .fails_its_call("provider_unavailable")
            .contains("certificate")
    );
    dev.apply("");
    database.query("ALTER ROLE admin PASSWORD 'the next password'");
    assert!(
        dev.start("crm.one", "", &json!({}))
            .fails_its_call("provider_refused")
            .contains("authentication failed")
    );
    dev.set_secret("crm --as admin", "the next password").succeeds();
    dev.start("crm.one", "", &json!({})).succeeds();
}

#[test]
fn an_ordinary_account_works_and_verify_ca_takes_a_certificate_for_another_name() {
    let folder = Folder::talkative();
    let Some(database) = Database::start(&folder) else { return };
    let password = "canary clerk's password 0815";
    database.query(&format!(
        "CREATE ROLE clerk LOGIN IN ROLE reader PASSWORD '{}'",
        password.replace('\'', "''")
    ));
    // Like Cloud SQL's, the certificate does not have the name by which the server is reached.
    let url = database.url().replace("127.0.0.1", "localhost");
    folder.service("crm", &url, "{ kind = 'password', user = 'clerk' }\nca = 'database.pem'");
    folder.action(
        "crm.who",
        "effect = 'read'\nsql = { statement = 'SELECT current_user AS name', one = true }",
    );
    let dev = Dev::with(folder, "");
    dev.set_secret("crm --as admin", password).succeeds();
    let who = || dev.start("crm.who", "", &json!({}));
    assert!(who().fails_its_call("unsent").contains("certificate"));
    let by_ca = format!("--set services.crm.url={url}?sslmode=verify-ca");
    dev.apply(&by_ca);
    dev.set_secret("crm --as admin", password).succeeds();
    assert_eq!(who().succeeds()["output"], json!({"name": "clerk"}));
    dev.assert_never_shown(&[password], &[]);

    dev.write("project/database.pem", crate::harness::loopback_certificate().2);
    dev.apply(&by_ca);
    dev.set_secret("crm --as admin", password).succeeds();
    assert!(who().fails_its_call("unsent").contains("certificate"));
}
