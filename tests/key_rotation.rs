//! The root key and the log's key rotate while brokers serve.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::hmac;
use serde_json::json;
use surety_base::{Digest, Timestamp};

use crate::harness::{Cluster, Ran, Site, eventually, text};

fn verify(site: &Site, file: &str, key: &str) -> Ran {
    site.surety(&format!("audit verify {file} --key {key} --allow-simulated"))
}

fn receipt(site: &Site, run: &str, file: &str) {
    site.surety(&format!("audit receipt {run} --out {file} --force")).succeeds();
}

fn key(site: &Site, flags: &str) -> String {
    text(&site.surety(&format!("audit key {flags}")).succeeds()["key"]).to_owned()
}

fn approve_and_finish(site: &Site, waiting: &Ran) {
    let approver = site.as_user("approver", json!({"roles": ["finance_operator"]}));
    site.decide("approve", waiting, &approver).succeeds();
    site.end_of(waiting.id()).succeeds();
}

fn rotate_everything(site: &Site) {
    let signs_from = site.keys("rotate-signing --after 5s").succeeds()["signs_from"].take();
    site.change_master_key("file:next.key");
    assert_eq!(site.keys("rotate-root").succeeds()["generation"], 1);
    site.keys("rotate-log").succeeds();
    site.keys("retire-ca").succeeds();
    assert_eq!(site.keys("rotate-root").succeeds()["generation"], 2);
    eventually("the new signing key", || {
        (Timestamp::now() > text(&signs_from).parse().unwrap()).then_some(())
    });
}

fn every_key_rotates_under_load(site: &mut Site) {
    // Runtimes and users move to the next CA before it takes over.
    site.keys("add-ca").succeeds();
    let [old, new] = ["ca.pem", "ca-next.pem"].map(|ca| {
        site.surety(&format!("runtime digest --ca {ca}")).succeeds()["configuration"].to_string()
    });
    site.replace("project/profiles/machine.toml", &old, &new);
    site.apply("").succeeds();
    site.replace("runtime.toml", "ca.pem", "ca-next.pem");
    site.folder.variables.push(("SURETY_CA", "ca-next.pem".into()));
    std::thread::sleep(std::time::Duration::from_secs(2));
    site.restart_runtime();

    let (pinned, waiting) = (key(site, ""), site.refund("waiting", 5000, ""));
    let first = site.refund("first", 5, "");
    receipt(site, first.id(), "old.json");
    let (site, is_done) = (&*site, AtomicBool::new(false));
    let paid: Vec<String> = std::thread::scope(|threads| {
        let pay = |user| {
            let payments = (0..).map(|number| format!("pay_{user}_{number}"));
            let due = payments.take_while(|_| !is_done.load(Ordering::Relaxed));
            due.inspect(|payment| drop(site.refund(payment, 5, "").succeeds())).collect::<Vec<_>>()
        };
        let users = [0, 1, 2].map(|user| threads.spawn(move || pay(user)));
        let rotated = threads.spawn(|| rotate_everything(site)).join();
        is_done.store(true, Ordering::Relaxed);
        rotated.unwrap();
        users.into_iter().flat_map(|it| it.join().unwrap()).collect()
    });
    assert!(paid.len() >= 3 && paid.iter().all(|it| site.tool.refunds(it).len() == 1));
    let ledger = site.ledger("");
    let count = |kind: &str| ledger.iter().filter(|it| it["kind"] == kind).count();
    assert_eq!([count("key_rotation"), count("denial"), count("no_credential")], [8, 0, 0]);

    approve_and_finish(site, &waiting);
    receipt(site, first.id(), "again.json");
    receipt(site, waiting.id(), "new.json");
    for file in ["old.json", "again.json", "new.json", "ledger.jsonl"] {
        verify(site, file, &pinned).succeeds();
    }
}

#[test]
fn every_key_rotates_under_load_with_no_failed_call() {
    every_key_rotates_under_load(&mut Site::installed(""));
    if let Some(mut cluster) = Cluster::from(Site::installed("")) {
        every_key_rotates_under_load(&mut cluster.site);
    }
}

/// What somebody could do who has an old master key and a backup from its time. It uses none of the store's code.
struct Thief {
    wrapping_key: Vec<u8>,
    run_keys: BTreeMap<String, Vec<u8>>,
}

fn open(key: &[u8], place: &[&str], sealed: &[u8]) -> Option<Vec<u8>> {
    let (nonce, body) = sealed[if sealed[0] == 1 { 1 } else { 3 }..].split_first_chunk()?;
    let place = Digest::of_fields(&place.iter().map(|it| it.as_bytes()).collect::<Vec<_>>());
    let (cipher, mut body) =
        (LessSafeKey::new(UnboundKey::new(&AES_256_GCM, key).ok()?), body.to_vec());
    let plain = cipher.open_in_place(
        Nonce::assume_unique_for_key(*nonce),
        Aad::from(place.as_bytes()),
        &mut body,
    );
    Some(plain.ok()?.to_vec())
}

/// The query gives a place, with spaces between its fields, and a sealed value.
fn sealed(site: &Site, backup: &str, query: &str) -> Vec<(String, Vec<u8>)> {
    let database = rusqlite::Connection::open(site.path(backup)).unwrap();
    let mut query = database.prepare(query).unwrap();
    query.query_map([], |row| row.try_into()).unwrap().map(Result::unwrap).collect()
}

const WRAPPED: [&str; 6] = [
    "SELECT 'run ' || tenant || ' ' || run, sealed_key FROM runs",
    "SELECT 'key ' || name, sealed_key FROM keys WHERE name NOT LIKE 'root%'",
    "SELECT 'person ' || tenant || ' ' || person, sealed_key FROM people",
    "SELECT 'secret ' || tenant || ' ' || owner || ' ' || service, sealed_secret FROM secrets",
    "SELECT 'standing ' || tenant || ' ' || id, sealed_standing FROM standing",
    "SELECT 'ledger ' || entry, sealed_part FROM private_parts JOIN reasons USING (tenant, entry)",
];

impl Thief {
    fn of(site: &Site, backup: &str) -> Self {
        let master = hex::decode(site.read("master.key").trim()).unwrap();
        let (_, root) =
            &sealed(site, backup, "SELECT name, sealed_key FROM keys WHERE name = 'root'")[0];
        let root =
            hmac::Key::new(hmac::HMAC_SHA256, &open(&master, &["key", "root"], root).unwrap());
        let wrapping_key = hmac::sign(&root, b"surety wrapping key v1").as_ref().to_vec();
        let thief = Self { wrapping_key, run_keys: BTreeMap::new() };
        Self { run_keys: thief.opens(site, backup, WRAPPED[0]), ..thief }
    }

    fn opens(&self, site: &Site, backup: &str, query: &str) -> BTreeMap<String, Vec<u8>> {
        let open = |(place, value): (String, Vec<u8>)| {
            open(&self.wrapping_key, &place.split(' ').collect::<Vec<_>>(), &value)
                .map(|it| (place, it))
        };
        sealed(site, backup, query).into_iter().filter_map(open).collect()
    }

    fn opens_the_state_of(&self, site: &Site, backup: &str, run: &str) -> bool {
        let (_, state) = &sealed(
            site,
            backup,
            &format!("SELECT run, sealed_state FROM runs WHERE run = '{run}'"),
        )[0];
        open(&self.run_keys[&format!("run default {run}")], &["state"], state).is_some()
    }
}

#[test]
fn an_old_master_key_with_an_old_backup_opens_nothing_after_the_root_key_has_rotated() {
    let mut site = Site::unattended("");
    site.restart_runtime();
    let waiting = site.refund("pay_1", 5000, "");
    site.surety("broker backup --out old.db").succeeds();
    let thief = Thief::of(&site, "old.db");

    let paid = site.refund("pay_2", 5, "");
    site.surety("secrets service-key payments").succeeds();
    site.surety(
        "standing create refund --purpose duplicate-charge --resource payment/* --watch disputes",
    )
    .succeeds();
    site.surety("revoke agent refund-gateway --reason unused").succeeds();
    site.change_master_key("file:next.key");
    site.surety("broker backup --out before.db").succeeds();
    site.keys("rotate-root").succeeds();
    let files =
        ["surety.db", "surety.db-wal"].map(|it| std::fs::read(site.path(it)).unwrap()).concat();
    for (place, value) in sealed(&site, "before.db", WRAPPED[0]) {
        assert!(!files.windows(value.len()).any(|it| it == value), "{place}");
    }
    approve_and_finish(&site, &waiting);
    site.surety("broker backup --out after.db").succeeds();

    for query in WRAPPED {
        let [before, after] =
            ["before.db", "after.db"].map(|it| thief.opens(&site, it, query).len());
        assert!(
            before > 0 && after == 0 && sealed(&site, "after.db", query).len() >= before,
            "{query}"
        );
    }
    assert_eq!(
        ["before.db", "after.db"].map(|it| thief.opens_the_state_of(&site, it, waiting.id())),
        [true, false]
    );

    // Its owner has lost nothing, also after a restore.
    site.broker = None;
    site.replace("broker.toml", "surety.db", "restored.db");
    site.surety("broker restore after.db").succeeds();
    site.restart_broker();
    assert!(site.surety("revocations list").succeeds().to_string().contains("unused"));
    site.surety("standing list").succeeds();
    site.surety("secrets list").succeeds();
    for run in [paid.id(), waiting.id()] {
        site.surety(&format!("audit replay {run}")).succeeds();
    }
}

#[test]
fn one_pinned_key_follows_the_logs_rotations_and_a_later_pin_shuts_out_a_leaked_key() {
    let mut site = Site::installed("");
    site.restart_runtime();
    let (first, run) = (key(&site, ""), site.refund("pay_1", 5, ""));
    receipt(&site, run.id(), "old.json");
    site.surety("broker backup --out old.db").succeeds();
    let second = site.keys("rotate-log").succeeds()["keys"]["default"].take();
    assert_eq!([key(&site, ""), key(&site, "--current")], [first.as_str(), text(&second)]);
    site.keys("rotate-log --leaked").succeeds();
    let third = key(&site, "");
    assert!(third == key(&site, "--current") && third != second && third != first);

    receipt(&site, run.id(), "new.json");
    site.await_witness("witness.txt");
    site.ledger("");
    let checkpoints = site.read("witness.txt").matches("— surety/").count();
    for pinned in [&first, text(&second), &third] {
        verify(&site, "new.json", pinned).succeeds();
        let found = verify(&site, "ledger.jsonl --checkpoint witness.txt", pinned).succeeds();
        assert_eq!(found["earlier_checkpoints"], checkpoints);
    }
    verify(&site, "old.json", &first).succeeds();
    assert!(
        verify(&site, "old.json", &third)
            .ends("rejected", "bad_signature")
            .contains("before this key")
    );

    // A link that the earlier key did not sign leads nowhere.
    let export = site.read("ledger.jsonl");
    let at = export.rfind("surety-log-keys ").unwrap() + 90;
    let mut forged = export.into_bytes();
    forged[at] = if forged[at] == b'A' { b'B' } else { b'A' };
    site.write("ledger.jsonl", forged);
    verify(&site, "ledger.jsonl", &first).ends("rejected", "bad_signature");

    // A backup from before the rotations gets no key back that had leaked, and takes no change of keys until it is recovered.
    site.restart_broker();
    site.broker = None;
    std::fs::copy(site.path("old.db"), site.path("copied.db")).unwrap();
    site.replace("broker.toml", "surety.db", "copied.db");
    site.keys("retire-masters").is_refused(4, "recovery_required");
    site.replace("broker.toml", "copied.db", "restored.db");
    let restored = site.surety("broker restore old.db");
    assert!(
        restored.exit == 0 && restored.stderr.contains("the log has a new one"),
        "{restored:?}"
    );
    site.restart_broker();
    let public = |key: &str| key.splitn(3, '+').last().unwrap().to_owned();
    assert!(public(&key(&site, "")) != public(&first) && key(&site, "") == key(&site, "--current"));
}
