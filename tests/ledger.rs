//! The Merkle log: exports, witnesses, search, streams, impact and erasure.

use std::sync::{Arc, Mutex};

use axum::http::StatusCode;
use serde_json::{Value, json};
use surety_ledger::LogKey;
use surety_ledger::tree::{Hash, TreeHead, extends};

use crate::harness::{
    Dev, Folder, Ran, Tool, copy_folder, eventually, postgres, refund_of, serve, text,
};

fn on_both_databases(test: impl Fn(Dev)) {
    test(Dev::start());
    postgres()
        .iter()
        .for_each(|database| test(Dev::with(Folder::new(), &format!("--database {database}"))));
}

fn key(dev: &Dev) -> String {
    text(&dev.surety("audit key").succeeds()["key"]).to_owned()
}

fn export_and_verify(dev: &Dev, flags: &str) -> Ran {
    dev.ledger("--as auditor");
    dev.surety(&format!("audit verify ledger.jsonl --key {} {flags}", key(dev)))
}

fn search(dev: &Dev, flags: &str) -> Vec<Value> {
    dev.surety(&format!("audit search --as auditor --limit 1000 {flags}")).succeeds()["entries"]
        .as_array()
        .unwrap()
        .clone()
}

#[test]
fn an_export_shows_any_entry_that_is_changed_dropped_or_moved() {
    on_both_databases(|dev| {
        std::thread::scope(|scope| {
            (0..4).for_each(|number| {
                let dev = &dev;
                scope.spawn(move || {
                    (dev.refund(&format!("pay_{number}"), 5, "").succeeds(), search(dev, ""))
                });
            })
        });
        let found = export_and_verify(&dev, "").succeeds();
        let (key, whole) = (key(&dev), dev.read("ledger.jsonl"));
        let lines: Vec<_> = whole.lines().map(str::to_owned).collect();
        assert_eq!(
            (found["entries"].as_u64(), whole.matches("\"kind\":\"grant\"").count()),
            (Some(lines.len() as u64), 8)
        );
        let check = |lines: &[String], end: &str| {
            dev.write("edited.jsonl", lines.join(end));
            dev.surety(&format!("audit verify edited.jsonl --key {key}"))
        };
        check(&lines, "\r\n").succeeds();
        let grant = lines.iter().position(|line| line.contains("\"kind\":\"grant\"")).unwrap();
        let rehashed = |line: &str| {
            let mut row: surety_protocol::api::audit::LedgerRow =
                serde_json::from_str(line).unwrap();
            row.hash.0 = surety_ledger::tree::leaf_hash(row.entry.get().as_bytes()).0.into();
            serde_json::to_string(&row).unwrap()
        };
        let edit = |change: &dyn Fn(&mut Vec<String>), reason: &str| {
            let mut edited = lines.clone();
            change(&mut edited);
            assert!(check(&edited, "\n").ends("rejected", "altered").contains(reason), "{reason}");
        };
        edit(
            &|it| it[grant] = it[grant].replacen("sandboxed", "gateway", 1),
            &format!("position {grant} has been changed"),
        );
        edit(
            &|it| it[grant] = rehashed(&it[grant].replacen("sandboxed", "gateway", 1)),
            "not those that the checkpoint signs",
        );
        edit(&|it| it[grant] = it[grant].replace("pay_", "pax_"), "changed private part");
        edit(
            &|it| {
                it[grant] = format!(
                    "{},\"private\":null}}",
                    it[grant].split_once(",\"private\":{").unwrap().0
                )
            },
            "erasures account for",
        );
        edit(&|it| drop(it.remove(3)), "position 3 is missing");
        edit(&|it| it.swap(3, 4), "position 3 is missing or out of order");
        edit(&|it| drop(it.pop()), "cut short");
    });
}

#[test]
fn the_witness_file_shows_a_rollback_and_a_fork() {
    let restart = |Dev { process, folder, tool, .. }: Dev, (from, to): (&str, &str)| {
        drop(process);
        let _ = std::fs::remove_dir_all(folder.path(to));
        copy_folder(&folder.path(from), &folder.path(to));
        Dev::with_tool(folder, tool, "")
    };
    let dev = restart(Dev::start(), (".surety", "backup"));
    (0..2).for_each(|_| _ = dev.refund("pay_1", 5, "").succeeds());
    let latest = dev.surety("audit checkpoint").succeeds();
    eventually("the witness", || {
        dev.read(".surety/witness.txt").contains(&format!("\n{}\n", latest["size"])).then_some(())
    });
    dev.write(
        "witnessed.txt",
        format!(
            "{:.150}{}",
            text(&latest["checkpoint"]),
            dev.read(".surety/witness.txt").replace('\n', "\r\n")
        ),
    );
    assert!(
        export_and_verify(&dev, "--checkpoint witnessed.txt").succeeds()["earlier_checkpoints"]
            .as_u64()
            > Some(1)
    );
    dev.write("latest.txt", text(&latest["checkpoint"]));

    let dev = restart(dev, ("backup", ".surety"));
    export_and_verify(&dev, "--checkpoint latest.txt").ends("rejected", "truncated");
    (0..3).for_each(|_| _ = dev.refund("pay_2", 5, "").succeeds());
    export_and_verify(&dev, "").succeeds();
    export_and_verify(&dev, "--checkpoint witnessed.txt").ends("rejected", "forked");
    export_and_verify(&dev, "--checkpoint project/surety.toml").is_refused(2, "invalid_request");
}

#[test]
fn a_remote_witness_gets_each_checkpoint_with_a_proof_across_a_restart() {
    let accepted = Arc::new(Mutex::new(Vec::<(u64, Hash, String)>::new()));
    let (seen, parse) = (accepted.clone(), |line: &str| Hash::parse_hash(line).unwrap());
    let add = move |body: String| async move {
        let (mut seen, (head, note)) = (seen.lock().unwrap(), body.split_once("\n\n").unwrap());
        let (mut head, lines) = (head.lines(), note.lines().collect::<Vec<_>>());
        let (new, old) =
            ((lines[1].parse().unwrap(), parse(lines[2])), seen.last().map(|it| (it.0, it.1)));
        let size = old.map_or(0, |old| old.0);
        let tree = |(size, root)| TreeHead { size, root };
        if head.next() != Some(&format!("old {size}")) {
            return (StatusCode::CONFLICT, format!("{size}\n"));
        } else if old
            .is_some_and(|old| !extends(tree(new), tree(old), &head.map(parse).collect::<Vec<_>>()))
        {
            return (StatusCode::UNPROCESSABLE_ENTITY, String::new());
        }
        seen.push((new.0, new.1, note.to_owned()));
        (StatusCode::OK, String::new())
    };
    let flags = format!(
        "--set broker.witness.url={}",
        serve(|_| axum::Router::new().route("/add-checkpoint", axum::routing::post(add)))
    );
    let (mut folder, mut tool) = (Folder::new(), Tool::start());
    for _ in 0..2 {
        let dev = Dev::with_tool(folder, tool, &flags);
        dev.refund("pay_1", 5, "").succeeds();
        let size = dev.surety("audit checkpoint").succeeds()["size"].as_u64().unwrap();
        let (_, _, note) = eventually("the witness", || {
            accepted.lock().unwrap().last().filter(|it| it.0 >= size).cloned()
        });
        key(&dev).parse::<LogKey>().unwrap().checkpoint(&note).unwrap();
        (folder, tool) = (dev.folder, dev.tool);
    }
}

#[test]
fn a_search_finds_what_a_scan_of_the_export_does_and_pages() {
    on_both_databases(|dev| {
        let first = dev.refund("pay_1", 5, "").succeeds();
        let second = dev.refund("pay_2", 5, "--as operator").succeeds();
        dev.mcp("requester").call("payments_get", &json!({"id": "pay_2"}));
        let all = dev.ledger("--as auditor");
        let grant = all.iter().find(|it| it["kind"] == "grant").unwrap();
        let (since, until) = (text(&second["created"]), text(&all[all.len() - 2]["at"]));
        let finds = |flags: &str, wanted: &dyn Fn(&Value) -> bool| {
            let found: Vec<_> =
                search(&dev, flags).iter().rev().map(|row| row["entry"]["id"].clone()).collect();
            let expected: Vec<_> =
                all.iter().filter(|it| wanted(it)).map(|it| it["id"].clone()).collect();
            assert!(!expected.is_empty() && found == expected, "{flags}: {found:?} {expected:?}");
        };
        let decides_on_second = |it: &Value| {
            it["private_part"]["decision"]["input"]["action"]["resources"]
                == json!(["payment/pay_2"])
        };
        let touches_second = |it: &Value| {
            decides_on_second(it)
                || (it["kind"] == "outcome" && it["run"] != first["run"])
                || (it["kind"] == "delegation" && it["run"] == second["run"])
        };
        let is_refunds = |it: &Value| it["run"] == first["run"] || it["run"] == second["run"];
        finds(&format!("--run {}", text(&first["run"])), &|it| it["run"] == first["run"]);
        finds("--user operator", &|it| it["run"] == second["run"]);
        finds("--agent refund", &|it| is_refunds(it) || it["kind"] == "installation");
        finds(&format!("--digest {} --kind Outcome", text(&first["digest"])), &|it| {
            is_refunds(it) && it["kind"] == "outcome"
        });
        finds(&format!("--workload {} --kind grant", text(&grant["actor"]["workload"])), &|it| {
            is_refunds(it) && it["kind"] == "grant"
        });
        finds("--resource payment/pay_2", &touches_second);
        finds("--resource payment/pay_2*", &touches_second);
        finds("--resource payment/pay_2 --user requester", &|it| {
            touches_second(it) && !is_refunds(it)
        });
        finds(&format!("--since {since} --until {until}"), &|it| {
            (since..until).contains(&text(&it["at"]))
        });
        assert!(search(&dev, "--user nobody").is_empty());
        assert!(
            dev.surety("audit search --kind grnat --as auditor")
                .is_refused(2, "invalid_request")
                .contains("`grant`")
        );
        dev.surety("audit search").is_refused(1, "missing_role");

        let (mut positions, mut next) = (Vec::new(), json!(all.len()));
        while !next.is_null() {
            let mut page = dev
                .surety(&format!(
                    "audit search --as auditor --limit 2 --kind grant --before {next}"
                ))
                .succeeds();
            positions.extend(
                page["entries"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|row| row["position"].as_u64().unwrap() as usize),
            );
            next = page["next"].take();
        }
        assert_eq!(
            positions,
            (0..all.len()).rev().filter(|it| all[*it]["kind"] == "grant").collect::<Vec<_>>()
        );
    });
}

#[test]
fn a_stream_goes_on_from_its_cursor_and_holds_no_private_part() {
    let dev = Dev::start();
    let read = || {
        String::from_utf8(
            dev.command("audit stream --cursor cursor.json --as auditor", &[])
                .output()
                .unwrap()
                .stdout,
        )
        .unwrap()
    };
    let first = read();
    let mut follower = dev.spawn(dev.command(
        "audit stream --follow --private --as auditor --after",
        &[&serde_json::from_str::<Value>(&dev.read("cursor.json")).unwrap()["after"].to_string()],
    ));
    dev.refund("pay_1", 5, "").succeeds();
    let (second, third) = (read(), read());
    let positions = (first.clone() + &second)
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap()["position"].clone())
        .collect::<Vec<_>>();
    assert_eq!(json!(positions), json!((0..dev.ledger("--as auditor").len()).collect::<Vec<_>>()));
    assert!(third.is_empty() && !second.contains("pay_1"));
    let followed = follower.first_line();
    assert!(
        followed["position"] == first.lines().count()
            && followed["private"].to_string().contains("pay_1")
    );
    dev.surety("audit stream --after 9999 --as auditor").is_refused(1, "truncated");
}

#[test]
fn impact_lists_unknown_outcomes_first() {
    let dev = Dev::start();
    dev.tool.answer_refunds(|_| Tool::broken_reply());
    let lost = dev.refund("pay_1", 5, "");
    dev.tool.script(|_| None);
    dev.refund("pay_2", 5, "").succeeds();
    dev.refund("pay_3", 5, "--as operator").succeeds();
    let impact = |flags: &str| dev.surety(&format!("audit impact --as auditor {flags}")).succeeds();
    let workload = format!("--workload {}", text(&dev.entries("grant")[0]["actor"]["workload"]));
    for (flags, resources) in [
        (&format!("--digest {}", text(&lost.json["digest"])), 3),
        (&workload, 3),
        (&"--user requester".to_owned(), 2),
    ] {
        let found = impact(flags);
        assert_eq!(
            (&found["calls"][0]["run"], &found["calls"][0]["state"], &found["unknown"]),
            (&lost.json["run"], &json!("unknown"), &json!(1))
        );
        assert_eq!(found["resources"].as_array().unwrap().len(), resources);
    }
    dev.surety(&format!("runs resolve {} --outcome done --reply {{}} --as admin", lost.id()))
        .succeeds();
    assert_eq!(impact(&workload)["unknown"], 0);
    dev.surety("audit impact --as auditor").is_refused(2, "invalid_request");

    let waiting = dev.refund("pay_4", 5000, "");
    dev.decide("approve", &waiting, "--as manager").succeeds();
    dev.end_of(waiting.id()).succeeds();
    let approved = impact("--user manager");
    assert_eq!(
        (&approved["resources"], &approved["unknown"]),
        (&json!(["payment/pay_4"]), &json!(0))
    );
}

#[test]
fn a_run_is_kept_while_an_outcome_is_unknown_or_its_approver_is_under_a_hold() {
    let dev = Dev::start();
    let approved = dev.refund("pay_1", 5000, "");
    dev.decide("approve", &approved, "--as operator").succeeds();
    dev.end_of(approved.id()).succeeds();
    dev.surety("audit hold operator --as auditor").succeeds();
    dev.surety("audit erase requester --as admin").is_refused(1, "legal_hold");
    dev.tool.answer_refunds(|_| Tool::broken_reply());
    let lost = dev.refund("pay_2", 5, "");
    dev.surety(&format!("runs cancel {}", lost.id()));
    let prune =
        || dev.surety("audit prune --ended-before 2999-01-01T00:00:00Z --as admin").succeeds();
    assert_eq!(prune(), json!({"runs": 0, "kept": 2, "done": true}));
    dev.surety("audit hold operator --lift --as auditor").succeeds();
    dev.surety("audit erase requester --as admin").is_refused(1, "outcome_unknown");
    assert_eq!(prune(), json!({"runs": 1, "kept": 1, "done": true}));
}

#[test]
fn erasing_a_person_leaves_every_proof_and_a_hold_blocks_it() {
    on_both_databases(|dev| {
        let (run, other) =
            (dev.refund("pay_secret", 5, "--id mine"), dev.refund("pay_2", 5, "--as operator"));
        let waiting = dev.refund("pay_secret", 5000, "");
        let (erase, prune) = (
            "audit erase requester --as admin",
            "audit prune --ended-before 2999-01-01T00:00:00Z --as admin",
        );
        dev.surety("audit receipt mine --out before.json").succeeds();
        dev.write("earlier.txt", text(&dev.surety("audit checkpoint").succeeds()["checkpoint"]));
        dev.surety("audit erase requester --as auditor").is_refused(1, "missing_role");
        dev.surety("audit erase Requester --as admin").is_refused(1, "not_found");
        assert!(dev.surety(erase).is_refused(1, "wrong_state").contains("under way"));
        dev.surety(&format!("runs cancel {}", waiting.id()));
        dev.surety("audit hold requester").is_refused(1, "missing_role");
        for (whom, blocked) in [("requester", vec![erase]), ("--everyone", vec![erase, prune])] {
            dev.surety(&format!("audit hold {whom} --reason case-7 --as auditor")).succeeds();
            blocked.iter().for_each(|line| _ = dev.surety(line).is_refused(1, "legal_hold"));
            assert_eq!(
                dev.surety(&format!("audit hold {whom} --lift --as auditor")).succeeds()["holds"],
                json!([])
            );
        }

        assert_eq!(dev.surety(erase).succeeds()["runs"], 2);
        assert_eq!(
            export_and_verify(&dev, "--checkpoint earlier.txt").succeeds()["erased_runs"],
            2
        );
        assert!(
            !dev.read("ledger.jsonl").contains("pay_secret")
                && search(&dev, "--resource payment/pay_secret").is_empty()
        );
        dev.surety("runs show mine --as admin").is_refused(1, "unknown_run");
        // A chosen id is erased too. The entries know the run by an alias.
        dev.surety("audit receipt mine --out after.json --as auditor").is_refused(1, "unknown_run");
        let alias = dev.entries("delegation")[0]["run"].take();
        dev.surety(&format!("audit receipt {} --out after.json --as auditor", text(&alias)))
            .succeeds();
        let [before, after] = ["before", "after"].map(|it| {
            dev.surety(&format!("audit verify {it}.json --allow-simulated --key {}", key(&dev)))
                .succeeds()
        });
        assert!(
            before["user"] == "requester"
                && text(&after["user"]).starts_with("person_")
                && after["digest"] == run.json["digest"]
        );
        assert!(
            after["story"].to_string().contains("erased the run's data")
                && !dev.read("after.json").contains("pay_secret")
        );
        assert!(
            dev.run("--resource payment/pay_2 --id mine --as operator", &refund_of("pay_2", 5))
                .is_refused(1, "wrong_state")
                .contains("erased run")
        );

        dev.surety("audit hold operator --as auditor").succeeds();
        dev.refund("pay_3", 5, "--as manager");
        assert_eq!(dev.surety(prune).succeeds()["runs"], 1);
        dev.surety(&format!("runs show {} --as operator", other.id())).succeeds();
        assert_eq!(export_and_verify(&dev, "").succeeds()["erased_runs"], 3);
    });
}
