//! What an attested workload may ask for: only its own tenant's runs, under a live identity and claim.

use serde_json::json;
use surety_base::key::SigningKey;
use surety_net::outbound;
use surety_protocol::runtime::call::{CallRequest, Next, Outcome, OutcomeReport};
use surety_protocol::runtime::claim::{Claim, ClaimId, Ending, Handback, SignedHandback};
use surety_protocol::runtime::journal::JournalHead;
use surety_runtime::broker::WorkloadClient;

use crate::harness::{Applicant, Issuer, Site, block_on, eventually, refusal};

fn claimed(site: &Site) -> (Applicant, WorkloadClient, Claim) {
    site.refund("pay_1", 500, "--detach").succeeds();
    let applicant = Applicant::new(site);
    let client = applicant.client();
    let claim = Applicant::claim(&client).unwrap().unwrap();
    (applicant, client, claim)
}

fn site(flags: &str) -> Site {
    Site::installed(&format!("--set claim_seconds=600 {flags}"))
}

fn reply(claim: &ClaimId) -> OutcomeReport {
    OutcomeReport {
        session: None,
        twins: 0,
        next: None,
        claim: claim.clone(),
        step: 0,
        fact: None,
        outcome: Outcome::Replied { headers: Default::default(), status: 200, body: "{}".into() },
    }
}

#[test]
fn invariant_4_an_expired_svid_is_refused_on_an_open_connection() {
    let site = site("--set identity_seconds=5");
    let (_, client, claim) = claimed(&site);
    // A new connection would fail in the TLS handshake, and give no reason.
    let expired = eventually("the identity to expire", || block_on(client.renew(&claim.id)).err());
    assert_eq!(refusal::<()>(Err(expired)), "identity_expired");
    assert_eq!(
        refusal(block_on(client.call(&Applicant::read(&claim.id, "pay_1")))),
        "identity_expired"
    );
    site.assert_nothing_was_granted();
}

#[test]
fn invariant_4_no_grant_follows_a_cancellation_or_the_delegations_end() {
    let site = site("");
    let (_, client, claim) = claimed(&site);
    let cancelled = site.surety(&format!("runs cancel {}", claim.id.run)).succeeds();
    assert_eq!(cancelled["reason"]["code"], "cancelled");
    assert_eq!(refusal(block_on(client.call(&Applicant::read(&claim.id, "pay_1")))), "claim_lost");

    let mut site = site;
    site.apply("--set purposes.duplicate-charge.delegation_seconds=1").succeeds();
    let run = site.refund("pay_1", 500, "--detach");
    let ends =
        crate::harness::text(&run.json["created"]).parse::<surety_base::Timestamp>().unwrap()
            + std::time::Duration::from_secs(1);
    eventually("the delegation to end", || (surety_base::Timestamp::now() > ends).then_some(()));
    site.restart_runtime();
    site.surety(&format!("runs wait {}", run.id())).fails_its_call("delegation_expired");
    site.assert_nothing_was_granted();
}

#[test]
fn invariant_3_another_tenants_run_is_out_of_reach() {
    let (mut site, issuer) = (site(""), Issuer::start());
    site.write("rival.pem", &issuer.ca);
    let table = format!(
        "url = \"{}\"\nca = \"rival.pem\"\naudience = \"surety\"\ntenant = \"rival\"",
        issuer.url
    );
    site.append(
        "broker.toml",
        &format!("[issuers.rival]\n{table}\nroles_claim = \"roles\"\nadmins = [\"first-admin\"]"),
    );
    site.restart_broker();
    // The rival has the same project, digest, machine and subject.
    let as_rival = format!("--token {}", issuer.token(json!({})));
    site.replace("project/profiles/machine.toml", r#"["default"]"#, r#"["default", "rival"]"#);
    site.apply("").succeeds();
    site.apply(&as_rival).succeeds();

    let run = site.refund("pay_1", 500, "--detach");
    let mut rival = Applicant::new(&site);
    rival.tenant = "rival".parse().unwrap();
    let rivals = rival.client();
    assert!(Applicant::claim(&rivals).unwrap().is_none());
    // Not even with the key that holds the claim.
    rival.tenant = "default".parse().unwrap();
    let claim = Applicant::claim(&rival.client()).unwrap().unwrap().id;
    assert_eq!(refusal(block_on(rivals.call(&Applicant::read(&claim, "pay_1")))), "unknown_run");
    assert_eq!(refusal(block_on(rivals.report(&reply(&claim)))), "unknown_run");
    assert_eq!(refusal(block_on(rivals.renew(&claim))), "claim_lost");

    for command in ["show", "cancel", "resolve --outcome done"] {
        site.surety(&format!("runs {command} {} {as_rival}", run.id()))
            .is_refused(1, "unknown_run");
    }
    site.surety(&format!("audit receipt {} {as_rival}", run.id())).is_refused(1, "unknown_run");
    assert_eq!(
        site.surety(&format!("audit search --run {} {as_rival}", run.id())).succeeds()["entries"],
        json!([])
    );
    assert_eq!(site.surety(&format!("runs list {as_rival}")).succeeds()["runs"], json!([]));
    assert!(
        site.ledger(&as_rival)
            .iter()
            .all(|entry| entry["tenant"] == "rival" && entry["run"].is_null())
    );
    site.assert_nothing_was_granted();
}

#[test]
fn invariant_1_only_the_attested_holder_of_a_claim_gets_a_credential() {
    let site = site("");
    let (applicant, holder, claim) = claimed(&site);
    let request = Applicant::read(&claim.id, "pay_1");

    let url = format!("{}/v1/runtime/calls", site.url).parse().unwrap();
    let anonymous =
        outbound::client(&url, Some(&site.read("ca.pem"))).unwrap().post(url).json(&request);
    let answer: serde_json::Value =
        block_on(async { anonymous.send().await?.json().await }).unwrap();
    assert_eq!(answer["error"]["code"], "no_identity");

    let mut other = Applicant::new(&site);
    assert_eq!(refusal(block_on(other.client().call(&request))), "claim_lost");
    other.digest = None;
    assert_eq!(refusal(Applicant::claim(&other.client())), "wrong_identity");

    // The holder's own key, attested for another released digest.
    site.append("project/agents/refund/prompt.md", "Be brief.");
    site.surety("agent release project/agents/refund").succeeds();
    let mut newer = Applicant::new(&site);
    newer.key = applicant.key;
    assert_eq!(refusal(block_on(newer.client().call(&request))), "wrong_identity");
    site.assert_nothing_was_granted();
    assert!(matches!(block_on(holder.call(&request)), Ok(Next::Send(_))));
}

#[test]
fn a_repeated_step_must_match_and_charges_nothing() {
    let site = site("");
    site.apply("--set purposes.duplicate-charge.limits.calls=1").succeeds();
    let (applicant, client, claim) = claimed(&site);
    let (request, changed) =
        (Applicant::read(&claim.id, "pay_1"), Applicant::read(&claim.id, "pay_2"));
    let key = || match block_on(client.call(&request)).unwrap() {
        Next::Send(grant) => grant.request.idempotency_key,
        other => panic!("{other:?}"),
    };
    assert_eq!(key(), key());
    assert_eq!(refusal(block_on(client.call(&changed))), "replay_diverged");
    assert_eq!(
        refusal(block_on(client.call(&CallRequest { step: 1, ..request.clone() }))),
        "invalid_request"
    );

    let Next::Continue(entry) = block_on(client.report(&reply(&claim.id))).unwrap() else {
        panic!()
    };
    assert!(matches!(block_on(client.report(&reply(&claim.id))), Ok(Next::AskAgain)));
    assert!(matches!(block_on(client.call(&request)), Ok(Next::Continue(again)) if again == entry));
    assert_eq!(refusal(block_on(client.call(&changed))), "replay_diverged");

    let start = JournalHead::start(&claim.start.seed, &claim.start.input);
    let hand_back = |journal, key: &SigningKey| {
        let handback = Handback {
            inexact_steps: Vec::new(),
            claim: claim.id.clone(),
            ending: Ending::Completed("done".into()),
            journal,
        };
        block_on(client.hand_back(&SignedHandback {
            signature: key.sign(&handback.encode()).unwrap(),
            handback,
        }))
    };
    assert_eq!(
        refusal(hand_back(start.after(&entry), &SigningKey::generate().unwrap())),
        "bad_signature"
    );
    assert_eq!(refusal(hand_back(start, &applicant.key)), "replay_diverged");
    hand_back(start.after(&entry), &applicant.key).unwrap();
    let kinds: Vec<_> = site
        .ledger("")
        .into_iter()
        .filter(|entry| !entry["run"].is_null())
        .map(|mut entry| entry["kind"].take())
        .collect();
    assert_eq!(kinds, ["delegation", "grant", "regrant", "outcome", "handback"]);
}

#[test]
fn a_stalled_claim_is_fenced_and_three_lost_claims_fail_the_run() {
    let site = Site::installed("--set claim_seconds=1");
    let (_, stalled, first) = claimed(&site);
    let successor = Applicant::new(&site).client();
    let second = eventually("the claim to lapse", || Applicant::claim(&successor).unwrap());
    assert_eq!(second.id.number, 2);
    assert_eq!(refusal(block_on(stalled.call(&Applicant::read(&first.id, "pay_1")))), "claim_lost");
    assert_eq!(refusal(block_on(stalled.renew(&first.id))), "claim_lost");

    let ended = eventually("the run to fail", || {
        assert!(Applicant::claim(&successor).unwrap().is_none_or(|claim| claim.id.number == 3));
        Some(site.surety(&format!("runs show {}", first.id.run))).filter(|run| run.exit != 0)
    });
    ended.ends("failed", "crashed");
    site.assert_nothing_was_granted();
}

#[test]
fn an_agent_that_departs_from_its_journal_fails() {
    let mut site = Site::installed("--set claim_seconds=1");
    let (_, client, claim) = claimed(&site);
    // The journal gets a first step that the refund agent would never take.
    eventually("a grant", || {
        block_on(client.renew(&claim.id))
            .and(block_on(client.call(&Applicant::read(&claim.id, "pay_1"))))
            .ok()
    });
    block_on(client.report(&reply(&claim.id))).unwrap();
    site.restart_runtime();
    site.surety(&format!("runs wait {}", claim.id.run)).ends("failed", "replay_diverged");
    assert!(site.tool.requests().is_empty());
}
