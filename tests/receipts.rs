//! Receipts: what they prove offline, even against the broker that signed them; and replay.

use serde_json::value::to_raw_value;
use serde_json::{Value, json};
use surety_base::{Bytes, Digest};
use surety_ledger::LogSigner;
use surety_ledger::receipt::{Grounds, Included, Receipt, ReceiptWriter, verify_receipt};
use surety_ledger::tree::{Frontier, Proof, Tiles, leaf_hash};
use surety_protocol::api::audit::LedgerRow;

use crate::harness::{Dev, Folder, Guest, Ran, SETTINGS, refund_of, text};

fn approved_refund(dev: &Dev) -> String {
    let waiting = dev.refund("pay_1", 6800, "");
    dev.decide("approve", &waiting, "--as operator").succeeds();
    dev.end_of(waiting.id()).succeeds();
    waiting.id().to_owned()
}

/// Leaves `receipt.json` and `log.key` in the folder.
fn fetch(dev: &Dev, run: &str, flags: &str) -> String {
    dev.surety(&format!("audit receipt {run} --out receipt.json --force {flags}")).succeeds();
    dev.write("log.key", format!("{}\r\n", text(&dev.surety("audit key").succeeds()["key"])));
    dev.read("receipt.json")
}

fn verify(folder: &Folder) -> Ran {
    folder.surety("audit verify receipt.json --key log.key --allow-simulated")
}

#[test]
fn a_receipt_verifies_offline_on_each_platform_and_tells_the_story() {
    for platform in ["sim-snp", "sim-tpm", "sim-azure", "sim-snp-tpm", "sim-tdx", "sim-nitro-tpm"] {
        let dev = Dev::with(Folder::new(), &format!("--platform {platform}"));
        let run = approved_refund(&dev);
        dev.surety("broker keys rotate-signing --now --config .surety/broker.toml").succeeds();
        fetch(&dev, &run, "--as auditor");
        let Dev { process, folder, .. } = dev;
        drop(process);
        std::fs::remove_dir_all(folder.path(".surety")).unwrap();

        let found = verify(&folder).succeeds();
        assert_eq!(
            json!([
                found["status"],
                found["user"],
                found["purpose"],
                found["approvers"],
                found["simulated"]
            ]),
            json!(["accepted", "requester", "duplicate-charge", ["operator"], true])
        );
        let [story, proved, asserted] =
            ["story", "proved", "asserted"].map(|part| found[part].to_string());
        assert!(
            story.contains("amount = 6800")
                && story.contains("approved by \\\"operator\\\"")
                && story.contains("answered 200"),
            "{story}"
        );
        assert!(
            proved.contains("SIMULATOR's root")
                && proved.contains("only narrows")
                && proved.contains("reproduces all"),
            "{proved}"
        );
        assert!(
            asserted.contains("fresh")
                && asserted.contains("looked up")
                && asserted.contains("approvers"),
            "{asserted}"
        );
        assert!(platform != "sim-tpm" || asserted.contains("credential activation"));
        folder
            .surety("audit verify receipt.json --key log.key")
            .ends("rejected", "simulated_evidence");
    }
}

#[test]
fn no_byte_of_a_receipt_can_change_and_only_its_user_or_an_auditor_gets_it() {
    let dev = Dev::start();
    let run = dev.refund("pay_1", 5, "");
    dev.surety(&format!("audit receipt {} --as manager", run.id())).is_refused(1, "missing_role");
    let theirs = dev.refund("pay_2", 5, "--as manager");
    dev.surety(&format!("audit receipt {}", theirs.id())).is_refused(1, "unknown_run");
    let receipt = fetch(&dev, run.id(), "--as auditor");
    let key = dev.read("log.key").parse().unwrap();
    // The wrapping byte by byte, and the body, which one hash covers, at a stride.
    for place in (0..receipt.len())
        .filter(|place| *place < 40 || place % 199 == 0 || receipt.len() - place < 320)
    {
        let mut bytes = receipt.clone().into_bytes();
        bytes[place] ^= 1;
        assert!(
            verify_receipt(&String::from_utf8_lossy(&bytes), &key, &[]).is_err(),
            "byte {place}"
        );
    }
    for changed in [
        receipt.replace("requester", "operator"),
        receipt.replacen(':', ": ", 1),
        receipt.replace("\"amount\\\":5", "\"amount\\\":6"),
    ] {
        dev.write("receipt.json", changed);
        verify(&dev).ends("rejected", "altered");
    }
    dev.write("receipt.json", format!("{:#}", receipt.parse::<Value>().unwrap()));
    let reformatted = verify(&dev);
    assert!(reformatted.json["reason"].to_string().contains("reformatted"));
    reformatted.ends("rejected", "altered");
    dev.write("receipt.json", format!("\u{feff}{receipt}\r\n"));
    verify(&dev).succeeds();
    dev.write("log.key", LogSigner::from_stored(&[1; 32]).unwrap().key(&"dev".parse().unwrap(), 0));
    verify(&dev).ends("rejected", "bad_signature");
    dev.surety("audit verify receipt.json --key nonsense").is_refused(2, "invalid_request");
}

/// What a broker could sign that lied in its ledger. `lie` gets each entry with its private part, and may blank it.
fn forge(folder: &Folder, honest: &str, lie: impl Fn(&mut Value, &mut Value)) -> Ran {
    #[derive(serde::Deserialize)]
    struct File {
        receipt: Receipt,
    }
    let File { mut receipt } = serde_json::from_str(honest).unwrap();
    let (signer, mut tree, mut tiles, mut rows) = (
        LogSigner::from_stored(&[7; 32]).unwrap(),
        Frontier::default(),
        Tiles::default(),
        Vec::new(),
    );
    for Included { row, .. } in receipt.entries.drain(..) {
        let (mut entry, mut private) = (json!(row.entry), json!(row.private));
        lie(&mut entry, &mut private);
        if !entry.is_null() {
            let private = (!private.is_null()).then(|| to_raw_value(&private).unwrap());
            entry["private"] = json!(private.as_ref().map(|it| Digest::of(it.get())));
            let (position, entry) = (tree.size(), to_raw_value(&entry).unwrap());
            let leaf = leaf_hash(entry.get().as_bytes());
            tiles.push(position, &tree.push(leaf)).unwrap();
            rows.push(LedgerRow {
                position,
                hash: Bytes(leaf.0.into()),
                entry,
                private,
                chosen: None,
                difference: None,
                checkpoint: None,
                cosigned: Vec::new(),
            });
        }
    }
    let checkpoint = signer.checkpoint(&receipt.tenant, 0, &tree).unwrap();
    let (mut writer, mut file) = ReceiptWriter::begin(&receipt.tenant, &receipt.run, &checkpoint);
    for row in rows {
        let proof = Proof::Inclusion(row.position).make(tree.size(), &tiles).unwrap();
        file += &writer.entry(row, proof).unwrap();
    }
    let Receipt { evidence, bundles, names, redaction, witnessing, .. } = receipt;
    file += &writer
        .finish(&Grounds { evidence, bundles, names, redaction, witnessing }, &signer)
        .unwrap();
    folder.write("receipt.json", file);
    folder.write("log.key", signer.key(&receipt.tenant, 0));
    verify(folder)
}

#[test]
fn a_receipt_that_the_broker_signed_is_still_checked_against_evidence_and_policy() {
    let dev = Dev::start();
    let honest = fetch(&dev, &approved_refund(&dev), "--as auditor");
    forge(&dev, &honest, |_, _| {}).succeeds();
    let other = json!(Digest::of("another"));
    for (kind, pointer, value, reason) in [
        ("attestation", "/binding/subjects/0/digest", other.clone(), "does not cover"),
        ("attestation", "/trust/host_trusted", json!(false), "claims more than its evidence"),
        ("attestation", "/at", json!("2300-01-01T00:00:00Z"), "does not hold"),
        ("installation", "/changes", json!([]), "was not released"),
        ("grant", "/actor/workload", other, "not attested for the run's digest"),
        ("grant", "/at", json!("2300-01-01T00:00:00Z"), "had expired"),
        ("grant", "/rules", json!(["another"]), "not what the policies decide"),
        ("grant", "/decision/input/approval", Value::Null, "not what the policies decide"),
        ("grant", "/decision/input/action/amounts/amount", json!(5), "its arguments do not give"),
        (
            "grant",
            "/decision/input/delegation/own/authority/resources",
            json!(["payment/*"]),
            "another user, agent or delegation",
        ),
        ("wait_change", "/response/response/act", json!("reject"), "approval that nobody gave"),
        (
            "wait",
            "/decision/input/action/digest",
            json!(Digest::of("other")),
            "its arguments do not give",
        ),
        ("wait", "/call/step", json!(7), "not asked for this action"),
        ("wait_change", "/status", json!("rejected"), "had been used, or had ended"),
        ("handback", "/status", json!("failed"), "after the run had ended"),
        (
            "handback",
            "/handback/handback/journal/steps",
            json!(9),
            "not signed by the attested key",
        ),
    ] {
        let found = forge(&dev, &honest, |entry, private| {
            if entry["kind"] == kind {
                entry
                    .pointer_mut(pointer)
                    .or(private.pointer_mut(pointer))
                    .into_iter()
                    .for_each(|it| *it = value.clone());
            }
        });
        assert!(found.ends("rejected", "unsound").contains(reason), "{pointer}: {found:?}");
    }
    let bare = forge(&dev, &honest, |entry, private| {
        _ = (entry["kind"] == "grant").then(|| private.take())
    });
    assert!(bare.ends("rejected", "unsound").contains("lacks the private part"));
}

#[test]
fn a_receipt_past_the_size_limit_is_refused_and_so_is_a_small_one_that_stands_for_more() {
    let dev = Dev::start();
    let honest = fetch(&dev, &approved_refund(&dev), "--as auditor");
    let file = std::fs::File::options().write(true).open(dev.path("receipt.json")).unwrap();
    file.set_len((256 << 20) + 1).unwrap();
    assert!(verify(&dev).ends("rejected", "too_large").contains("has more than 256 MiB"));

    let mut swollen: Value = honest.parse().unwrap();
    let entries = swollen["receipt"]["entries"].as_array_mut().unwrap();
    entries.resize(entries.len() + 130, entries[0].clone());
    let reason = json!({"salt": "", "reason": format!("}}{}", "x".repeat(2 << 20))});
    let found = forge(&dev, &swollen.to_string(), |entry, private| {
        if entry["kind"] == "installation" {
            private.clone_from(&reason);
        }
    });
    assert!(found.ends("rejected", "too_large").contains("stand for more than 256 MiB"));
    assert!(dev.read("receipt.json").len() < 4 << 20);
}

#[test]
fn a_sub_agents_receipt_has_its_whole_chain_which_must_narrow() {
    let folder = Folder::new();
    folder.capability("helper", "agent = 'helper'");
    folder.agent("helper", Guest::default().call_with_input("payments.refund"));
    folder.agent("boss", Guest::default().call_with_input("helper"));
    let dev = Dev::with(folder, "");
    let parent = dev.start("boss", "", &refund_of("pay_1", 5)).succeeds();
    fetch(&dev, text(&parent["run"]), "");
    assert!(verify(&dev).succeeds()["story"].to_string().contains("started the run"));
    let honest = fetch(&dev, text(&parent["calls"][0]["child"]), "--as auditor");
    assert!(verify(&dev).succeeds()["proved"].to_string().contains("2 long"));
    let wider = forge(&dev, &honest, |_, private| {
        private
            .pointer_mut("/delegation/delegation/ancestors/0/authority/capabilities")
            .into_iter()
            .for_each(|it| *it = json!([]));
    });
    assert!(wider.ends("rejected", "unsound").contains("wider than the one before"));
    let orphan = forge(&dev, &honest, |_, private| {
        private
            .pointer_mut("/delegation/delegation/ancestors")
            .into_iter()
            .for_each(|it| *it = json!([]));
    });
    assert!(orphan.ends("rejected", "unsound").contains("chain that the ledger does not record"));
}

#[test]
fn refusals_and_gateway_calls_have_receipts_and_a_users_shows_no_hidden_fact() {
    let folder = Folder::new();
    folder.replace(
        SETTINGS,
        "[purposes.duplicate-charge]",
        "[purposes.duplicate-charge]\nfields.\"payments.get\" = ['id']",
    );
    let dev = Dev::with(folder, "");
    let refused = dev.run("--resource payment/pay_1", &refund_of("pay_2", 5));
    fetch(&dev, refused.id(), "");
    assert!(
        verify(&dev).succeeds()["story"].to_string().contains("was refused: outside_delegation")
    );
    let call = dev.mcp("requester").call("payments_get", &json!({"id": "pay_1"}));
    let relayed = text(&call["_meta"]["surety/call"]["run"]);
    fetch(&dev, relayed, "");
    assert!(
        verify(&dev).succeeds()["asserted"].to_string().contains("only the gateway was attested")
    );
    assert!(
        dev.surety(&format!("audit replay {relayed} --as auditor"))
            .is_refused(1, "wrong_state")
            .contains("outside agent")
    );

    let run = dev.refund("pay_1", 5, "");
    assert!(fetch(&dev, run.id(), "--as auditor").contains("\"facts\":{\"payment\""));
    assert!(!fetch(&dev, run.id(), "").contains("\"facts\":{\"payment\""));
    assert!(verify(&dev).succeeds()["asserted"].to_string().contains("withheld"));
}

#[test]
fn a_replay_confirms_the_calls_sends_nothing_and_notices_another_definition() {
    let dev = Dev::start();
    let (run, failed) =
        (approved_refund(&dev), dev.run("--resource payment/pay_1", &refund_of("pay_2", 5)));
    let before = (dev.tool.requests().len(), dev.ledger("--as auditor").len());
    let found = dev.surety(&format!("audit replay {run} --as auditor")).succeeds();
    assert_eq!(
        json!([
            found["status"],
            found["calls"][0]["capability"],
            found["signed_steps"],
            found["same_ending"]
        ]),
        json!(["accepted", "payments.refund", 1, true])
    );
    assert_eq!(
        dev.surety(&format!("audit replay {} --as auditor", failed.id())).succeeds()["same_ending"],
        true
    );
    assert_eq!((dev.tool.requests().len(), dev.ledger("--as auditor").len()), before);
    dev.surety(&format!("audit replay {run}")).is_refused(1, "missing_role");

    let denied = dev.refund("pay_1", 5, "--as auditor");
    dev.surety(&format!("audit replay {} --as auditor", denied.id())).is_refused(1, "wrong_state");
    assert!(!fetch(&dev, denied.id(), "--as auditor").contains("[services."));

    let gateway = dev.surety("agent digest project/agents/refund-gateway").succeeds();
    let swap = "UPDATE artifacts SET content = (SELECT content FROM artifacts WHERE digest = ?1) WHERE digest = ?2";
    rusqlite::Connection::open(dev.path(".surety/surety.db"))
        .unwrap()
        .execute(swap, [text(&gateway["digest"]), text(&found["digest"])])
        .unwrap();
    dev.surety(&format!("audit replay {run} --as auditor")).ends("rejected", "replay_diverged");
}
