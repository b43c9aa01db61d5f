//! A long conversation is stored, shown and proved at about its own size.

use serde_json::{Value, json};

use crate::harness::{Dev, Folder, Talker, each_database, noise, text};

fn talk(turns: usize, turn_bytes: usize, flags: &str) -> (Dev, Talker, Value) {
    let (talker, folder) = (Talker::start(turns, turn_bytes), Folder::new());
    folder.talker(&talker.url);
    let mut tool = crate::harness::Tool::start();
    tool.url.clone_from(&talker.url);
    let dev = Dev::with_tool(folder, tool, flags);
    dev.set_secret("model --as admin", "the-models-own-key").succeeds();
    let run = dev.start("talker", "--timeout 600", &json!("Begin.")).succeeds();
    assert_eq!(run["output"], format!("Read {turns}."));
    (dev, talker, run)
}

#[test]
fn each_request_is_kept_whole_and_its_history_only_once() {
    for flags in each_database() {
        let (dev, talker, run) = talk(24, 8000, &flags);
        let (id, size) = (text(&run["run"]), talker.conversation_bytes());
        // So that nothing is read from the broker's memory.
        let Dev { process, folder, tool, .. } = dev;
        drop(process);
        let dev = Dev::with_tool(folder, tool, &flags);
        if flags.is_empty() {
            let stored = "SELECT (SELECT SUM(LENGTH(sealed_delta)) FROM payloads) + (SELECT SUM(LENGTH(sealed_call)) FROM calls) \
                          + (SELECT SUM(LENGTH(sealed_part)) FROM private_parts) + (SELECT SUM(LENGTH(sealed_entry)) FROM journal)";
            let database = rusqlite::Connection::open(dev.path(".surety/surety.db")).unwrap();
            let stored: i64 = database.query_row(stored, [], |row| row.get(0)).unwrap();
            assert!((size..size * 5 / 2).contains(&(stored as usize)), "{stored} for {size}");
        }

        let last = run["calls"].as_array().unwrap().last().unwrap();
        assert_eq!((&last["arguments"], &last["has_long_arguments"]), (&Value::Null, &json!(true)));
        assert!(run.to_string().len() < size / 2);
        let whole = dev.surety(&format!("runs show {id} --step {}", last["step"])).succeeds();
        let request = whole["calls"][0]["arguments"].to_string();
        assert!(
            request.len() == size
                && request.contains(&noise("pay_0", 6000))
                && request.contains(&noise("pay_23", 6000))
        );
        dev.surety(&format!("runs show {id} --step 1000")).is_refused(1, "not_found");

        dev.write("log.key", text(&dev.surety("audit key").succeeds()["key"]));
        for user in ["requester", "auditor"] {
            dev.surety(&format!("audit receipt {id} --out receipt.json --force --as {user}"))
                .succeeds();
            assert!(dev.read("receipt.json").len() < 5 * size, "{user}");
            let checked =
                dev.surety("audit verify receipt.json --key log.key --allow-simulated").succeeds();
            assert_eq!(
                checked["proved"].to_string().contains("reproduces all 49 decisions"),
                user == "auditor"
            );
        }
        dev.surety(&format!("audit replay {id} --as auditor")).succeeds();

        dev.surety("audit prune --ended-before 2100-01-01T00:00:00Z --as admin").succeeds();
        dev.ledger("--as auditor");
        assert!(!dev.read("ledger.jsonl").contains(&noise("pay_3", 40)));
        dev.surety("audit verify ledger.jsonl --key log.key").succeeds();
    }
}

#[test]
fn a_compact_export_of_conversations_that_overlap_takes_about_their_size_and_is_checked_whole() {
    let (dev, talker, _) = talk(20, 4000, "");
    let start = |number| {
        let input = json!(noise(&format!("conversation {number}"), 100_000));
        dev.start("talker", "--detach", &input).succeeds()["run"].take()
    };
    [1, 2].map(start).iter().for_each(|run| _ = dev.end_of(text(run)).succeeds());
    dev.write("log.key", text(&dev.surety("audit key").succeeds()["key"]));
    let export = |flags: &str| {
        dev.surety(&format!("audit export --out ledger.jsonl --force --as auditor {flags}"))
            .succeeds();
        dev.surety("audit verify ledger.jsonl --key log.key").succeeds();
        dev.read("ledger.jsonl")
    };
    let (whole, compact, size) = (export(""), export("--compact"), 3 * talker.conversation_bytes());
    assert!(!whole.contains("\"difference\"") && whole.len() > 10 * size);
    assert!(compact.len() < 4 * size, "{} for {size}", compact.len());

    // No difference is rebuilt before the signature is known to hold.
    let unsigned =
        compact.trim_end().rsplit_once('\n').unwrap().0.replace("\"base\":", "\"base\":1");
    dev.write("ledger.jsonl", unsigned);
    assert!(
        dev.surety("audit verify ledger.jsonl --key log.key")
            .ends("rejected", "altered")
            .contains("cut short")
    );
    let (before, after) = compact.rsplit_once("\"difference\":{").unwrap();
    for (old, new) in [("\"base\":", "\"base\":1"), ("call_19", "call_91")] {
        let changed = after.replacen(old, new, 1);
        dev.write("ledger.jsonl", format!("{before}\"difference\":{{{changed}"));
        let found = dev.surety("audit verify ledger.jsonl --key log.key");
        assert!(found.ends("rejected", "altered").contains("changed private part"), "{old}");
    }
}

#[test]
fn a_runs_calls_come_in_pages() {
    let (dev, _, run) = talk(101, 4, "");
    let steps = |calls: &Value| -> Vec<_> {
        calls.as_array().unwrap().iter().map(|call| call["step"].as_u64().unwrap()).collect()
    };
    // Step 0 lists the tools.
    assert_eq!(steps(&run["calls"]), (1..204).collect::<Vec<_>>());
    let get = |path: &str| -> Value {
        serde_json::from_slice(&dev.fetch(&format!(
            "{}/v1/runs/{}{path}",
            text(&dev.ready["url"]),
            text(&run["run"])
        )))
        .unwrap()
    };
    let (latest, earlier) = (get(""), get("/calls?before=4"));
    assert_eq!(
        (steps(&latest["calls"]), &latest["earlier_calls"]),
        ((4..204).collect(), &json!(4))
    );
    assert_eq!((steps(&earlier["calls"]), &earlier["next"]), (vec![1, 2, 3], &Value::Null));
}
