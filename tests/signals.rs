//! An identity provider's Shared Signals, pushed as RFC 8935 says.

use serde_json::{Value, json};
use surety_base::{RunId, Timestamp};
use surety_net::outbound;

use crate::harness::{Issuer, Site, block_on, text};

fn listening() -> Site {
    let mut site = Site::installed("--set issuers.main.signals.audience=surety-signals");
    site.restart_runtime();
    site
}

fn event(site: &Site, kind: &str, at: i64, event: Value) -> Value {
    json!({
        "aud": "surety-signals", "jti": RunId::generate(), "iat": at, "sub": null, "exp": null, "roles": null,
        "sub_id": {"format": "iss_sub", "iss": site.issuer.url, "sub": "clerk"},
        "events": {format!("https://schemas.openid.net/secevent/{kind}"): event},
    })
}

/// `accepted`, or the error's code.
fn push(site: &Site, token: String) -> String {
    let url = format!("{}/v1/signals", site.url);
    let client = outbound::client(&url.parse().unwrap(), Some(&site.read("ca.pem"))).unwrap();
    let request = client.post(url).header("content-type", "application/secevent+jwt").body(token);
    let response = block_on(async { request.send().await }).unwrap();
    match response.status().as_u16() {
        202 => "accepted".to_owned(),
        400 => text(&block_on(response.json::<Value>()).unwrap()["err"]).to_owned(),
        other => panic!("the broker answered {other}"),
    }
}

fn send(site: &Site, claims: &Value) {
    assert_eq!(push(site, site.issuer.sign("secevent+jwt", claims.clone())), "accepted");
}

#[test]
fn a_leaver_is_revoked_until_their_account_is_enabled() {
    let site = listening();
    let now = Timestamp::now().unix_seconds();
    let clerk = |issued| site.as_user("clerk", json!({"iat": issued}));
    let run = site.refund("pay_1", 6800, &clerk(now - 50));
    let disabled = event(&site, "risc/event-type/account-disabled", now - 40, json!({}));

    let changed = |name: &str, value: Value| {
        let mut claims = disabled.clone();
        claims[name] = value;
        claims
    };
    let sign = |claims| site.issuer.sign("secevent+jwt", claims);
    for (token, error) in [
        (
            Issuer::start().sign("secevent+jwt", changed("iss", json!(site.issuer.url))),
            "invalid_key",
        ),
        (sign(changed("iss", json!("https://other.example"))), "invalid_issuer"),
        (sign(changed("aud", json!("surety"))), "invalid_audience"),
        (
            sign(changed("sub_id", json!({"format": "email", "email": "nobody@bank.example"}))),
            "invalid_request",
        ),
        (site.issuer.sign("JWT", disabled.clone()), "invalid_request"),
    ] {
        assert_eq!(push(&site, token), error);
    }
    site.show(run.id()).approval();

    send(&site, &disabled);
    site.show(run.id()).ends("failed", "revoked");
    site.refund("pay_1", 5, &clerk(now - 30)).is_refused(1, "revoked");
    send(&site, &event(&site, "risc/event-type/account-enabled", now - 20, json!({})));
    send(&site, &disabled);
    site.refund("pay_1", 5, &clerk(now - 50)).is_refused(1, "invalid_token");
    let newer = site.refund("pay_1", 6800, &clerk(now));
    send(&site, &event(&site, "risc/event-type/account-disabled", now - 25, json!({})));
    send(&site, &event(&site, "caep/event-type/session-revoked", now - 45, json!({})));
    site.show(newer.id()).approval();
}

#[test]
fn a_lost_role_or_session_ends_runs_and_outlasts_old_tokens() {
    let site = listening();
    let now = Timestamp::now().unix_seconds();
    let clerk = |issued| site.as_user("clerk", json!({"iat": issued}));
    let roles = |at, roles: Value| {
        event(&site, "caep/event-type/token-claims-change", at, json!({"claims": {"roles": roles}}))
    };
    let run = site.refund("pay_1", 6800, &clerk(now - 50));
    send(&site, &roles(now - 45, json!(["support", "finance_operator"])));
    site.show(run.id()).approval();
    send(&site, &roles(now - 40, json!([])));
    site.show(run.id()).ends("failed", "revoked");
    site.refund("pay_1", 5, &clerk(now - 50)).ends("denied", "missing_role");

    let run = site.refund("pay_1", 6800, &clerk(now - 30));
    run.approval();
    send(&site, &event(&site, "caep/event-type/session-revoked", now - 20, json!({})));
    site.show(run.id()).ends("failed", "revoked");
    site.refund("pay_1", 5, &clerk(now - 30)).is_refused(1, "invalid_token");
    site.refund("pay_1", 5, &clerk(now)).succeeds();
}

#[test]
fn a_logout_leaves_standing_delegations_and_later_work_alone() {
    let site = listening();
    site.apply("--set purposes.duplicate-charge.unattended=standing").succeeds();
    let now = Timestamp::now().unix_seconds();
    let clerk = site.as_user("clerk", json!({"iat": now - 5}));
    let line = "standing create refund --purpose duplicate-charge --resource payment/* --watch late --id kept";
    site.surety(&format!("{line} {clerk}")).succeeds();
    let run = site.refund("pay_1", 6800, &clerk);
    let revoked_runs = || site.surety("revocations feed").succeeds().to_string().contains(run.id());
    let status = || site.surety("standing show kept").succeeds()["status"].take();

    send(&site, &event(&site, "caep/event-type/session-revoked", now - 86_400, json!({})));
    site.show(run.id()).approval();
    assert_eq!(status(), "active");

    let mut logout =
        event(&site, "caep/event-type/session-revoked", Timestamp::now().unix_seconds(), json!({}));
    logout["sub_id"] = json!({
        "format": "complex", "user": logout["sub_id"], "session": {"format": "opaque", "id": "one"},
    });
    send(&site, &logout);
    site.show(run.id()).ends("failed", "revoked");
    assert_eq!(status(), "active");
    assert!(!revoked_runs(), "revoking the run would close its files");
}

#[test]
fn oktas_signals_reach_a_user_of_a_custom_server_and_so_do_those_by_email() {
    let organisation = "https://bank.okta.example";
    let site = Site::empty(&format!(
        "--set issuers.main.signals.audience=surety-signals --set issuers.main.signals.issuer={organisation}"
    ));
    let now = Timestamp::now().unix_seconds();
    let list = |login: &str, claims: &Value| {
        site.surety(&format!("runs list {}", site.as_user(login, claims.clone())))
    };
    for (login, claims, subject) in [
        (
            "a@bank.example",
            json!({"uid": "00u1", "cid": "app"}),
            json!({"format": "iss_sub", "iss": organisation, "sub": "00u1"}),
        ),
        (
            "b@bank.example",
            json!({"uid": "00u2", "cid": "app"}),
            json!({"user": {"format": "email", "email": "b@bank.example"}}),
        ),
        (
            "1003",
            json!({"email": "C@bank.example"}),
            json!({"format": "email", "email": "c@Bank.example"}),
        ),
    ] {
        list(login, &claims).succeeds();
        let body = json!({"subject": subject, "event_timestamp": now * 1000});
        let mut signal = event(&site, "caep/event-type/session-revoked", now, body);
        (signal["iss"], signal["sub_id"]) = (organisation.into(), Value::Null);
        send(&site, &signal);
        assert!(
            list(login, &claims).is_refused(1, "invalid_token").contains("session has been ended")
        );
    }
    site.surety("runs list").succeeds();
}

#[test]
fn an_address_that_two_people_have_had_bars_both_and_enables_neither() {
    let mut site = Site::installed("--set issuers.main.signals.audience=surety-signals");
    let signals = format!(
        "signals = {{ audience = 'surety-signals', issuer = '{0}', jwks = '{0}/keys' }}",
        site.issuer.url
    );
    site.append("broker.toml", &format!("[issuers.contractors]\nurl = 'https://127.0.0.1:1'\nca = 'issuer.pem'\naudience = 'a'\ntenant = 'default'\n{signals}"));
    site.restart_broker();
    let now = Timestamp::now().unix_seconds();
    let list = |sub| {
        site.surety(&format!(
            "runs list {}",
            site.as_user(sub, json!({"email": "jo@bank.example", "iat": now}))
        ))
    };
    let by_email = |kind: &str, at| {
        let mut signal = event(&site, &format!("risc/event-type/{kind}"), at, json!({}));
        signal["sub_id"] = json!({"format": "email", "email": "jo@bank.example"});
        push(&site, site.issuer.sign("secevent+jwt", signal))
    };
    ["leaver", "successor"].into_iter().for_each(|sub| _ = list(sub).succeeds());
    assert_eq!(
        [by_email("account-disabled", now - 20), by_email("account-enabled", now - 10)],
        ["accepted", "invalid_request"]
    );
    ["leaver", "successor"].into_iter().for_each(|sub| _ = list(sub).is_refused(1, "revoked"));
}

#[test]
fn each_event_of_one_token_takes_effect() {
    let site = listening();
    let now = Timestamp::now().unix_seconds();
    let clerk = |issued| site.as_user("clerk", json!({"iat": issued}));
    site.refund("pay_1", 5, &clerk(now - 50)).succeeds();
    let mut both = event(&site, "caep/event-type/session-revoked", now - 40, json!({}));
    both["events"]["https://schemas.openid.net/secevent/risc/event-type/account-disabled"] =
        json!({});
    send(&site, &both);
    site.refund("pay_1", 5, &clerk(now)).is_refused(1, "revoked");
}
