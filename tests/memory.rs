//! Memories and artifacts: whose they are, what they carry, and what closes them.

use serde_json::{Value, json};

use crate::harness::{
    Browser, Dev, Folder, GATEWAY, Guest, Mcp, Ran, SETTINGS, each_database, eventually, text,
};

const PAYMENT: &str = r#"{"id":"pay_1"}"#;
const NOTE: &str = r#"{"key":"note","value":"a confidential fact"}"#;

/// The refund project with memory, artifacts and a public webhook. Each of these has an agent that calls it with its input.
pub(crate) fn project() -> Folder {
    let folder = Folder::new();
    let kept = [
        ("remember", "memory = { act = 'write' }", "public"),
        ("jot", "memory = { act = 'write', keep_seconds = 2 }", "public"),
        ("recall", "memory = { act = 'read' }", "confidential"),
        ("recall-public", "memory = { act = 'read' }", "public"),
        ("recall-elsewhere", "memory = { act = 'read', space = 'elsewhere' }", "confidential"),
        ("save", "artifact = { act = 'write' }", "public"),
        ("open", "artifact = { act = 'read' }", "confidential"),
    ];
    for (name, settings, class) in kept {
        folder.capability(
            name,
            &format!("{settings}\ndata_class = '{class}' # Its arguments are built in."),
        );
    }
    folder.purpose("input_class = 'public'");
    folder.append(SETTINGS, "[services.hook]\nurl = 'http://127.0.0.1:1'");
    folder.capability(
        "post",
        "service = 'hook'\nhttp = { method = 'POST', path = '/' }\ndata_class = 'public'",
    );
    folder.capability("ask-reader", "agent = 'recall'\ndata_class = 'public'");
    folder.capability("ask-poster", "agent = 'post'\ndata_class = 'public'");
    folder.capability("ask-writer", "agent = 'remember'\ndata_class = 'public'");
    for name in kept.map(|(name, ..)| name).into_iter().chain(["post"]) {
        folder.agent(name, Guest::default().call_with_input(name));
    }
    let learn = || Guest::default().call("payments.get", PAYMENT);
    folder.agent("learn", learn().call("remember", NOTE));
    folder.agent("learn-below", learn().call("ask-writer", NOTE));
    folder.agent("learn-file", learn().call_with_input("save"));
    folder.agent(
        "copy",
        Guest::default()
            .call("recall", r#"{"key":"note"}"#)
            .call("remember", r#"{"key":"copy","value":1}"#),
    );
    folder
}

fn read(dev: &Dev, agent: &str, key: &str, flags: &str) -> Value {
    dev.start(agent, flags, &json!({"key": key})).succeeds()["output"].take()
}

fn withheld(dev: &Dev) -> Value {
    dev.entries("access").pop().unwrap()["withheld"].take()
}

#[test]
fn a_memory_is_its_users_alone_on_either_database() {
    for flags in each_database() {
        let dev = Dev::with(project(), &flags);
        let kept = dev.start("learn", "", &json!({})).succeeds();
        assert_eq!(
            read(&dev, "recall", "note", ""),
            json!({"key": "note", "value": "a confidential fact", "found": true, "class": "confidential"})
        );
        for (agent, flags) in [("recall", "--as operator"), ("recall-elsewhere", "")] {
            assert_eq!(read(&dev, agent, "note", flags), json!({"found": false}));
        }
        assert_eq!(read(&dev, "recall", "note", "--resource payment/pay_2")["found"], false);
        assert_eq!(withheld(&dev), "outside_delegation");

        let [item] = dev.surety("items list").succeeds()["items"]
            .as_array()
            .unwrap()
            .clone()
            .try_into()
            .unwrap();
        let grant = format!("grant:{}", text(&dev.entries("grant")[0]["id"]));
        assert_eq!(
            (&item["id"], &item["run"], &item["resources"]),
            (&kept["output"]["id"], &kept["run"], &json!(["payment/pay_1"]))
        );
        assert!(item["sources"].as_array().unwrap().contains(&json!(grant)));
        assert_eq!(dev.surety("items list --as operator").succeeds()["items"], json!([]));
        dev.assert_receipts_hold();
        dev.surety(&format!("audit replay {} --as auditor", text(&kept["run"]))).succeeds();
    }
}

#[test]
fn a_confidential_fact_reaches_no_public_webhook_by_memory_an_artifact_or_a_sub_agent() {
    let folder = project();
    for (name, first) in
        [("by-memory", "recall"), ("by-artifact", "open"), ("by-child", "ask-reader")]
    {
        folder.agent(name, Guest::default().call_with_input(first).call("post", "{}"));
    }
    folder.agent("to-child", Guest::default().call_with_input("recall").call("ask-poster", "{}"));
    folder.agent("harmless", Guest::default().call_with_input("recall-public").call("post", "{}"));
    let hook = crate::harness::Tool::start();
    let dev = Dev::with(folder, &format!("--set services.hook.url={}", hook.url));
    dev.start("remember", "", &json!({"key": "note", "value": "public"})).succeeds();
    dev.start("learn-below", "", &json!({})).succeeds();
    let file = dev
        .start("learn-file", "", &json!({"name": "fact.txt", "content": "a confidential fact"}))
        .succeeds();

    let key = json!({"key": "note"});
    // That a key is absent could itself be the message.
    let routes = [
        ("by-memory", &key),
        ("by-memory", &json!({"key": "absent"})),
        ("by-artifact", &json!({"id": file["output"]["id"]})),
        ("by-child", &key),
    ];
    for (agent, input) in routes {
        let run = dev.start(agent, "", input);
        assert_eq!(run.outcomes(), ["done", "above_clearance"], "{agent}");
    }
    let parent = dev.start("to-child", "", &key);
    assert_eq!(dev.show(text(&parent.json["calls"][1]["child"])).outcomes(), ["above_clearance"]);
    assert!(hook.requests().is_empty());

    // The confidential note has not even displaced the public one.
    assert_eq!(read(&dev, "recall-public", "note", "")["value"], "public");
    assert_eq!(dev.start("harmless", "", &key).outcomes(), ["done", "done"]);
}

#[test]
fn revoking_or_erasing_a_source_closes_all_that_came_from_it() {
    let dev = Dev::with(project(), "");
    let found = || ["note", "copy"].map(|key| read(&dev, "recall", key, "")["found"] == true);
    let learn = |agent: &str| -> Ran {
        let run = dev.start(agent, "", &json!({}));
        dev.start("copy", "", &json!({})).succeeds();
        assert_eq!(found(), [true, true]);
        run
    };
    learn("learn");
    let connection = dev.surety("revoke connection payments --as admin").succeeds();
    assert_eq!((found(), withheld(&dev)), ([false, false], json!("revoked")));
    dev.surety(&format!("revocations lift {} --as admin", text(&connection["id"]))).succeeds();
    assert_eq!(found(), [true, true]);

    learn("learn-below");
    dev.surety(&format!(
        "revoke grant {} --as admin",
        text(&dev.entries("grant").pop().unwrap()["id"])
    ))
    .succeeds();
    assert_eq!(found(), [false, false]);
    dev.surety(&format!("revoke run {}", learn("learn").id())).succeeds();
    assert_eq!(found(), [false, false]);
    learn("learn");
    dev.start("copy", "", &json!({})).succeeds();
    let accesses = dev.entries("access");
    dev.surety(&format!("revoke grant {} --as admin", text(&accesses[accesses.len() - 2]["id"])))
        .succeeds();
    assert_eq!(found(), [true, false], "a read is a source of the copy alone");
    let forget = format!("items forget {}", text(&learn("learn").json["output"]["id"]));
    dev.surety(&format!("{forget} --as operator")).is_refused(1, "not_found");
    dev.surety(&forget).succeeds();
    assert_eq!(found(), [false, false]);

    dev.start("learn", "", &json!({})).succeeds();
    let copy = dev.start("copy", "", &json!({})).succeeds();
    dev.surety(&format!("audit prune --ended-before {} --as admin", text(&copy["created"])))
        .succeeds();
    dev.show(text(&copy["run"])).succeeds();
    assert_eq!(
        (found(), &dev.surety("items list").succeeds()["items"]),
        ([false, false], &json!([]))
    );
}

#[test]
fn an_item_lasts_its_own_time_whatever_its_run_has_read() {
    let dev = Dev::with(project(), "");
    eventually("a copy that was made in time", || {
        dev.start("jot", "", &json!({"key": "note", "value": 1})).succeeds();
        dev.start("copy", "", &json!({})).succeeds();
        dev.entries("access").iter().rev().nth(1).unwrap()["found"].is_string().then_some(())
    });
    eventually("its end", || (read(&dev, "recall", "note", "")["found"] == false).then_some(()));
    assert_eq!(read(&dev, "recall", "copy", "")["found"], true);
    let database = rusqlite::Connection::open(dev.path(".surety/surety.db")).unwrap();
    eventually("its deletion", || {
        (database.query_row("SELECT COUNT(*) FROM items", [], |row| row.get(0)) == Ok(1))
            .then_some(())
    });
}

#[test]
fn a_write_replaces_only_a_note_that_its_run_could_read() {
    let dev = Dev::with(project(), "");
    let write = |payment: &str, value: &str| {
        let flags = format!("--resource payment/{payment}");
        dev.start("remember", &flags, &json!({"key": "note", "value": value})).succeeds();
    };
    dev.start("learn", "--resource payment/pay_1", &json!({})).succeeds();
    write("pay_2", "another");
    let count = || dev.surety("items list").succeeds()["items"].as_array().unwrap().len();
    assert_eq!(count(), 2);
    assert_eq!(read(&dev, "recall", "note", "--resource payment/pay_2")["value"], "another");
    write("pay_2", "a third");
    assert_eq!(count(), 2);
}

#[test]
fn a_note_gets_round_neither_a_field_limit_nor_a_resource_limit() {
    let folder = project();
    folder.replace(GATEWAY, "capabilities = [", "capabilities = [\"remember\", ");
    let dev = Dev::with(folder, "");
    let narrow = "--fields payments.get=id";
    dev.start("learn", "", &json!({})).succeeds();
    assert_eq!(read(&dev, "recall", "note", narrow)["found"], false);
    dev.start("learn", narrow, &json!({})).succeeds();
    assert_eq!(read(&dev, "recall", "note", narrow)["found"], true);

    let note = json!({"key": "outside", "value": "about any payment"});
    assert_eq!(dev.mcp("requester").outcome("remember", &note), "done");
    assert_eq!(read(&dev, "recall", "outside", "--resource payment/pay_2")["found"], false);
    assert_eq!(read(&dev, "recall", "outside", "")["found"], true);
}

#[test]
fn a_note_from_a_narrow_gateway_counts_as_holding_what_a_wider_one_gave() {
    let folder = project();
    let narrow = folder
        .read(GATEWAY)
        .replace("refund-gateway", "narrow")
        .replace("payment/*", "payment/pay_2");
    folder.write(
        "project/agents/narrow/agent.toml",
        narrow.replace("capabilities = [", "capabilities = ['remember', 'ask-writer', 'recall', "),
    );
    folder.replace(SETTINGS, "\nagents = [", "\nagents = ['narrow', ");
    let dev = Dev::with(folder, "");
    let [wide, narrow] = ["refund-gateway", "narrow"].map(|name| Mcp {
        url: format!("{}/mcp", text(&dev.ready["gateways"][name])),
        ..dev.mcp("requester")
    });
    let reaches_a_narrow_run = |key: &str| {
        assert_eq!(narrow.outcome("remember", &json!({"key": key, "value": "kept"})), "done");
        assert!(narrow.call("recall", &json!({"key": key})).to_string().contains("kept"));
        read(&dev, "recall", key, "--resource payment/pay_2")["found"] == true
    };
    assert_eq!(wide.outcome("payments_get", &json!({"id": "pay_1"})), "done");
    assert!(!reaches_a_narrow_run("before"));
    assert_eq!(narrow.outcome("ask-writer", &json!({"key": "below", "value": 1})), "done");
    assert_eq!(read(&dev, "recall", "below", "--resource payment/pay_2")["found"], false);
    assert_eq!(read(&dev, "recall", "below", "")["found"], true);
    dev.surety("label reset").succeeds();
    assert!(reaches_a_narrow_run("after"));
}

#[test]
fn a_file_outlasts_the_standing_delegation_whose_run_made_it() {
    let dev = Dev::with(project(), "--set purposes.duplicate-charge.unattended=standing");
    let line = "standing create save --purpose duplicate-charge --resource payment/* --watch late";
    let standing = dev.surety(line).succeeds();
    let file = json!({"name": "report.txt", "content": "a report"}).to_string();
    let run = dev.surety_with("standing trigger late --event evt_1 --data", &[&file]);
    let saved = dev.end_of(run.id()).succeeds();
    dev.surety(&format!("revoke grant {}", text(&standing["id"]))).succeeds();
    dev.surety(&format!("items download {} --out file", text(&saved["output"]["id"]))).succeeds();
    assert_eq!(dev.read("file"), "a report");
}

#[test]
fn an_artifacts_link_is_not_permission_to_download_it() {
    let dev = Dev::with(project(), "");
    let save = |content: &str| {
        dev.start(
            "save",
            "",
            &json!({"name": "a\"\r\nb.html", "content": content, "encoding": "base64"}),
        )
    };
    save("not base64").fails_its_call("invalid_arguments");
    let saved = save("PHNjcmlwdD4=").succeeds();
    let (id, link) = (text(&saved["output"]["id"]), text(&saved["output"]["link"]));
    let download =
        |flags: &str| dev.surety(&format!("items download {id} --out file --force {flags}"));

    assert!(!Browser::new(None).get(link).body.contains("<script>"));
    for user in ["operator", "admin", "auditor"] {
        assert_eq!(Browser::at(&dev, user).get(link).status, 404);
        download(&format!("--as {user}")).is_refused(1, "not_found");
    }
    assert_eq!(
        dev.start("open", "--as operator", &json!({"id": id})).succeeds()["output"],
        json!({"found": false})
    );
    assert!(dev.entries("download").is_empty());

    let mut browser = Browser::at(&dev, "requester");
    let page = browser.get(link);
    assert_eq!(
        (page.body.as_str(), page.headers["content-disposition"].to_str().unwrap()),
        ("<script>", "attachment; filename=\"a___b.html\"")
    );
    download("").succeeds();
    assert_eq!((dev.read("file").as_str(), dev.entries("download").len()), ("<script>", 2));

    dev.replace(SETTINGS, r#"roles = ["support", "#, "roles = [");
    dev.apply("");
    download("").is_refused(1, "missing_role");
    dev.surety(&format!("items forget {id}")).succeeds();
    download("").is_refused(1, "revoked");
}

#[test]
fn the_sales_example_keeps_notes_apart_and_off_the_webhook() {
    let folder = Folder::sales();
    let _dev = folder.serve("dev project");
    let said = |task: &str, flags: &str| folder.notes(task, flags).succeeds()["output"].to_string();
    let noted = said("note acme", "");
    assert!(
        noted.contains("renewal")
            && !noted.contains("bank_account")
            && noted.contains("/console/items/")
    );
    assert!(said("recall acme", "").contains("Up for renewal"));
    assert!(!said("recall acme", "--as colleague").contains("Up for renewal"));
    assert!(said("announce acme", "").contains("above_clearance"));
    for (task, rule) in [("announce the fair", "review.score"), ("note globex", "review.core")] {
        assert!(
            folder.notes(task, "").json["wait"]["rules"].as_array().unwrap().contains(&json!(rule))
        );
    }
}

#[test]
fn a_user_who_has_lost_an_items_purpose_cannot_recall_it_under_another() {
    let folder = Folder::sales();
    let general = "roles = ['staff']\nagents = ['notes']\ncapabilities = ['chat', 'notes.recall']\nresources = ['account/*']";
    folder.append(SETTINGS, &format!("[purposes.general]\n{general}"));
    let recalls = || {
        let line = "run notes --purpose general --resource account/* --input";
        folder.surety_with(line, &[r#""recall acme""#]).succeeds()["output"]
            .to_string()
            .contains("Up for renewal")
    };
    let dev = folder.serve("dev project --set dev.users.seller=['sales','staff']");
    folder.notes("note acme", "").succeeds();
    assert!(recalls());
    drop(dev);
    let _dev = folder.serve("dev project --set dev.users.seller=['staff']");
    assert!(!recalls());
}
