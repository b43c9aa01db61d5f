//! Receipts and exports carry what witnesses have signed.

use aws_lc_rs::signature::{KeyPair, ML_DSA_44_SIGNING, PqdsaKeyPair};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::harness::{Folder, Ran, Site, Witness, eventually, serve, text};

/// Gets a receipt or an export afresh, and verifies it.
fn check(site: &Site, what: &str, witnesses: &[&str]) -> Ran {
    site.surety(&format!("audit {what} --out file --force")).succeeds();
    verify(site, witnesses)
}

fn verify(site: &Site, witnesses: &[&str]) -> Ran {
    let flags: String = witnesses.iter().map(|key| format!(" --witness {key}")).collect();
    site.surety(&format!("audit verify file --key log.key --allow-simulated{flags}"))
}

fn serving(flags: &str) -> Site {
    let mut site = Site::installed(flags);
    site.write("log.key", text(&site.surety("audit key").succeeds()["key"]));
    site.restart_runtime();
    site
}

#[test]
fn two_real_witnesses_cosign_and_a_verifier_can_require_each() {
    let folder = Folder::new();
    let [Some(one), Some(two)] = ["one", "two"].map(|name| Witness::start(&folder, name)) else {
        return;
    };
    let mut site = serving(&format!(
        "--set witness.url={} --set witness.other_urls=['{}']",
        one.url.replace("//", "//bank:canary@"),
        two.url
    ));
    let receipt = format!("receipt {}", site.refund("pay_1", 5, "").id());
    let cosigned = |site: &Site, what: &str, keys: &[&str]| {
        eventually("cosignatures", || Some(check(site, what, keys)).filter(|it| it.exit == 0)).json
    };
    one.trust(&site.read("log.key"));
    let found = cosigned(&site, &receipt, &[&one.key]);
    assert!(
        found["witnessed"][0]["witness"] == "one"
            && found["proved"].to_string().contains("witness `one`")
    );
    assert!(
        verify(&site, &[&one.key, &two.key]).ends("rejected", "not_witnessed").contains("`two`")
    );
    verify(&site, &[&site.read("log.key")]).is_refused(2, "invalid_request");
    two.trust(&site.read("log.key"));
    let both = [one.key.as_str(), &two.key];
    cosigned(&site, "export", &both);

    let honest = site.read("file");
    let (entries, last) = honest.trim_end().rsplit_once('\n').unwrap();
    let note = last.parse::<Value>().unwrap()["cosigned"][0]["note"].take();
    let size = text(&note).lines().nth(1).unwrap();
    let longer = json!(text(&note).replace(&format!("\n{size}\n"), &format!("\n{size}0\n")));
    site.write(
        "file",
        format!("{entries}\n{}", last.replace(&note.to_string(), &longer.to_string())),
    );
    verify(&site, &both).ends("rejected", "not_witnessed");

    // Neither witness knows the next key. What they signed before is kept, and covers the earlier run alone.
    let next = site.keys("rotate-log").succeeds()["keys"]["default"].take();
    site.restart_broker();
    let later = format!("receipt {}", site.refund("pay_2", 5, "").id());
    check(&site, &receipt, &both).succeeds();
    check(&site, &later, &[&one.key]).ends("rejected", "not_witnessed");
    let (log, warning) = (
        site.broker.as_ref().unwrap().log(),
        site.surety(&format!("audit {later} --out file --force")).stderr,
    );
    assert!(
        log.contains("audit key --current")
            && warning.contains(&format!("no cosignature from {}", one.url))
    );
    assert!(!(log + &warning + &site.read("file")).contains("canary"));
    one.trust(text(&next));
    cosigned(&site, &later, &[&one.key]);
    check(&site, "export", &both).ends("rejected", "not_witnessed");
}

/// No witness that signs with ML-DSA installs here, so this one follows the specification. It lies when told to.
#[test]
fn an_ml_dsa_cosignature_counts_unless_it_is_for_another_history() {
    for is_honest in [true, false] {
        let pair = std::sync::Arc::new(PqdsaKeyPair::generate(&ML_DSA_44_SIGNING).unwrap());
        let typed = [&[6], pair.public_key().as_ref()].concat();
        let id =
            surety_base::Digest::of([b"pq\n".as_slice(), &typed].concat()).as_bytes()[..4].to_vec();
        let key = format!("pq+{}+{}", hex::encode(&id), BASE64_STANDARD.encode(typed));
        let add = move |body: String| async move {
            let lines: Vec<_> = body.split("\n\n").nth(1).unwrap().lines().collect();
            let (time, size) =
                (1_800_000_000_u64.to_be_bytes(), lines[1].parse::<u64>().unwrap().to_be_bytes());
            let root =
                if is_honest { BASE64_STANDARD.decode(lines[2]).unwrap() } else { vec![0; 32] };
            let origin = [&[lines[0].len() as u8], lines[0].as_bytes()].concat();
            let (message, mut signature) = (
                [b"subtree/v1\n\0\x02pq".as_slice(), &time, &origin, &[0; 8], &size, &root]
                    .concat(),
                [0; 2420],
            );
            pair.sign(&message, &mut signature).unwrap();
            format!(
                "— pq {}\n",
                BASE64_STANDARD.encode([id.as_slice(), &time, &signature].concat())
            )
        };
        let url = serve(|_| axum::Router::new().route("/add-checkpoint", axum::routing::post(add)));
        let site = serving(&format!("--set witness.url={url}"));
        eventually("a cosignature", || {
            check(&site, "export", &[]).succeeds();
            site.read("file").contains("— pq ").then_some(())
        });
        match verify(&site, &[&key]) {
            found if is_honest => assert_eq!(
                found.succeeds()["witnessed"],
                json!([{"witness": "pq", "at": "2027-01-15T08:00:00.000Z"}])
            ),
            found => drop(found.ends("rejected", "not_witnessed")),
        }
    }
}
