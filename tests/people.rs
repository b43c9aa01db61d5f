//! One person is one person, whichever application their token is for.

use serde_json::{Value, json};

use crate::harness::{Issuer, Mcp, Site, each_database, eventually, free_port, refund_of, text};

const ROLES: [&str; 2] = ["support", "finance_operator"];

fn with_gateway(flags: &str) -> (Site, impl Fn(&Site, Value) -> Mcp + use<>) {
    let (mut site, address) = (Site::installed(flags), format!("127.0.0.1:{}", free_port()));
    site.append(
        "runtime.toml",
        &format!("[gateways.refund-gateway]\nurl = 'http://{address}'\nlisten = '{address}'"),
    );
    site.append("broker.toml", &gateway_table(&site.issuer.url));
    site.restart_broker();
    site.restart_runtime();
    (site, move |site: &Site, mut claims: Value| {
        (claims["aud"], claims["roles"]) = ("mcp".into(), json!(ROLES));
        Mcp { url: format!("http://{address}/mcp"), token: site.issuer.token(claims), ca: None }
    })
}

fn gateway_table(url: &str) -> String {
    format!(
        "[issuers.gateway]\nurl = '{url}'\nca = 'issuer.pem'\ntenant = 'default'\nroles_claim = 'roles'\naudience = 'mcp'\nfor_gateways = ['refund-gateway']"
    )
}

fn entra(sub: &str, oid: &str) -> Value {
    json!({"sub": sub, "oid": oid, "tid": "bank", "roles": ROLES})
}

fn approval_at(gateway: &Mcp) -> String {
    text(&gateway.call("payments_refund", &refund_of("pay_1", 5000))["structuredContent"]["approval"]).to_owned()
}

fn with(site: &Site, line: &str, claims: Value) -> crate::harness::Ran {
    site.surety(&format!("{line} --token {}", site.issuer.token(claims)))
}

#[test]
fn nobody_approves_their_own_gateway_call_under_another_sub() {
    let (site, gateway) = with_gateway("");
    let approve = format!(
        "approvals approve {}",
        approval_at(&gateway(&site, entra("for-the-gateway", "clerk")))
    );
    with(&site, &approve, entra("for-the-api", "clerk")).is_refused(1, "separation_of_duties");
    let without_oid = json!({"sub": "for-a-third-app", "tid": "bank", "uti": "1", "roles": ROLES});
    assert!(
        with(&site, &approve, without_oid).is_refused(1, "invalid_token").contains("`profile`")
    );
    with(&site, &approve, entra("a-colleagues", "colleague")).succeeds();

    // Okta's access token has the login as `sub`, and its ID token the user's id.
    let okta = gateway(&site, json!({"sub": "teller@bank.example", "uid": "00u1", "cid": "app"}));
    let approve = format!("approvals approve {}", approval_at(&okta));
    with(&site, &approve, json!({"sub": "00u1", "roles": ROLES}))
        .is_refused(1, "separation_of_duties");
}

/// Tokens with only a `sub` make the pseudonyms that format 1 made.
#[test]
fn people_who_were_known_by_sub_keep_their_runs_and_their_bars() {
    for database in each_database() {
        let (site, gateway) = with_gateway(&database);
        let run = site.refund("pay_2", 5, &site.as_user("for-the-api", json!({})));
        let approval = approval_at(&gateway(&site, json!({"sub": "for-the-gateway"})));
        site.surety("revoke subject a-leavers --unseen").succeeds();

        // A finance operator sees every run.
        let show_to = |oid: &str| {
            let claims =
                json!({"sub": "for-the-api", "oid": oid, "tid": "bank", "roles": ["support"]});
            with(&site, &format!("runs show {}", run.id()), claims)
        };

        gateway(&site, entra("for-the-gateway", "clerk")).tools();
        for _ in 0..2 {
            show_to("clerk").succeeds();
            with(&site, &format!("approvals approve {approval}"), entra("for-the-api", "clerk"))
                .is_refused(1, "separation_of_duties");
        }
        with(&site, "runs list", entra("a-leavers-other", "leaver")).succeeds();
        for sub in ["a-leavers", "a-leavers-other"] {
            with(&site, "runs list", entra(sub, "leaver")).is_refused(1, "revoked");
        }

        // A login that is given to somebody else brings them nothing.
        show_to("newcomer").is_refused(1, "unknown_run");
        with(&site, "runs list", entra("a-tellers", "teller")).succeeds();
        site.surety("revoke subject a-tellers").succeeds();
        with(&site, "runs list", entra("a-tellers-other", "teller")).is_refused(1, "revoked");
    }
}

#[test]
fn settings_in_which_one_person_could_count_as_two_are_refused() {
    let site = Site::empty("--set issuers.main.subject_claim=oid");
    let settings = site.read("broker.toml");
    let refusal = |url: &str, more: &str| {
        site.write("other.toml", format!("{settings}\n{}\n{more}", gateway_table(url)));
        site.surety("broker serve --config other.toml").is_refused(2, "invalid_project").to_owned()
    };
    assert!(refusal(&site.issuer.url, "subject_claim = 'email'").contains("count as two"));
    assert!(refusal("https://other.example", "").contains("`same_people_as`"));
    assert!(
        refusal("https://other.example", "same_people_as = 'mian'")
            .contains("another issuer's table")
    );
}

#[test]
fn a_former_pseudonym_counts_for_every_token_and_is_erased_with_its_person() {
    let (site, gateway) = with_gateway("");
    let (id_token, login) = (json!({"sub": "00u1", "roles": ROLES}), "clerk@bank.example");
    site.refund("pay_2", 5, &site.as_user("00u1", json!({}))).succeeds();
    let approval = approval_at(&gateway(&site, json!({"sub": login})));
    gateway(&site, json!({"sub": login, "uid": "00u1", "cid": "app"})).tools();
    with(&site, &format!("approvals approve {approval}"), id_token.clone())
        .is_refused(1, "separation_of_duties");

    assert!(site.surety("audit erase 00u1").is_refused(1, "wrong_state").contains("under way"));
    site.surety(&format!("revoke subject {login}")).succeeds();
    site.surety("audit erase 00u1").succeeds();
    assert_eq!(site.surety("runs list").succeeds()["runs"], json!([]));
    with(&site, "runs list", id_token).is_refused(1, "revoked");
}

#[test]
fn a_legal_hold_on_either_pseudonym_stops_the_erasure_of_their_person() {
    for held in ["00u1", "clerk@bank.example"] {
        let (site, gateway) = with_gateway("");
        let login = "clerk@bank.example";
        site.refund("pay_2", 5, &site.as_user("00u1", json!({}))).succeeds();
        approval_at(&gateway(&site, json!({"sub": login})));
        site.surety(&format!("audit hold {held}")).succeeds();
        gateway(&site, json!({"sub": login, "uid": "00u1", "cid": "app"})).tools();
        site.surety("revoke subject 00u1").succeeds();

        assert!(
            site.surety("audit erase 00u1").is_refused(1, "legal_hold").contains("this person")
        );
        site.surety(&format!("audit hold {held} --lift")).succeeds();
        site.surety("audit erase 00u1").succeeds();
    }
}

#[test]
fn a_bar_on_a_subject_stays_when_another_has_that_value_as_their_sub() {
    let site = Site::empty("--set issuers.main.subject_claim=employee");
    let admin = site.as_user("any", json!({"employee": "first-admin"}));
    site.surety(&format!(
        "broker apply project --set services.payments.url={} {admin}",
        site.tool.url
    ))
    .succeeds();
    site.surety(&format!("revoke subject 42 --unseen {admin}")).succeeds();
    let list = |sub: &str, employee: &str| {
        with(&site, "runs list", json!({"sub": sub, "employee": employee}))
    };
    list("42", "900");
    list("7", "42").is_refused(1, "revoked");
    list("42", "900").succeeds();
}

#[test]
fn a_gateways_token_from_the_apis_own_client_works_only_at_the_gateway() {
    let (site, gateway) = with_gateway("--set issuers.main.audience_claim=azp");
    let outside = gateway(&site, json!({"azp": "surety"}));
    assert_eq!(outside.tools().len(), 2);
    let refused = site.surety(&format!("runs list --token {}", outside.token));
    assert!(refused.is_refused(1, "invalid_token").contains("gateway alone"));
    let wrong = with(&site, "runs list", json!({"aud": "other"}));
    assert!(wrong.is_refused(1, "invalid_token").contains("is not `surety`"));
}

#[test]
fn revoking_a_person_by_either_name_ends_their_work_under_both_pseudonyms() {
    for named in ["00u1", "clerk@bank.example"] {
        let (site, gateway) = with_gateway("");
        let (id_token, login) = (json!({"sub": "00u1", "roles": ROLES}), "clerk@bank.example");
        let run = site.refund("pay_2", 5000, &site.as_user("00u1", json!({})));
        run.ends("waiting", "approval_required");
        approval_at(&gateway(&site, json!({"sub": login})));
        gateway(&site, json!({"sub": login, "uid": "00u1", "cid": "app"})).tools();

        let bar = site.surety(&format!("revoke subject {named}")).succeeds();
        let runs = site.surety("runs list").succeeds();
        let reasons: Vec<_> =
            runs["runs"].as_array().unwrap().iter().map(|it| &it["reason"]["code"]).collect();
        assert_eq!(reasons, ["revoked", "revoked"]);
        with(&site, "runs list", id_token.clone()).is_refused(1, "revoked");
        site.surety(&format!("revocations lift {}", text(&bar["id"]))).succeeds();
        eventually("a sign-in", || {
            (with(&site, "runs list", id_token.clone()).exit == 0).then_some(())
        });
    }
}

#[test]
fn a_gateways_own_issuer_has_the_apis_people_or_others_as_its_table_says() {
    for (setting, is_one_person) in
        [("same_people_as = 'main'", true), ("separate_people = true", false)]
    {
        let (mut site, gateway) = with_gateway("");
        let (other, url) = (Issuer::start(), gateway(&site, json!({})).url);
        site.write("other.pem", &other.ca);
        let table = gateway_table(&other.url).replace("issuer.pem", "other.pem");
        site.replace(
            "broker.toml",
            &gateway_table(&site.issuer.url),
            &format!("{table}\n{setting}"),
        );
        site.restart_broker();
        site.restart_runtime();

        let token = other.token(json!({"sub": "clerk", "aud": "mcp", "roles": ROLES}));
        let approve = format!("approvals approve {}", approval_at(&Mcp { url, token, ca: None }));
        let approved = with(&site, &approve, json!({"sub": "clerk", "roles": ROLES}));
        if is_one_person {
            approved.is_refused(1, "separation_of_duties");
        } else {
            approved.succeeds();
        }
    }
}
