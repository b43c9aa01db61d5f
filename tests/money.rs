//! Amounts in major units, and in several currencies.

use axum::response::IntoResponse;
use serde_json::{Value, json};

use crate::harness::{Dev, Folder, Guest, POLICIES, Ran, SETTINGS, Site};

const PAY: &str = "payments.pay";

/// `payments.pay` takes major units. The agent `both` makes a payment of 3 GBP before its own.
fn project(totals: &str) -> Folder {
    let folder = Folder::new();
    let settings = "http = { method = 'POST', path = '/pay' }\n\
        amounts.value = { argument = 'value', decimals = { JPY = 0, default = 2 }, currency = 'currency' }\n\
        arguments = { required = ['value', 'currency'], properties = { value = {}, currency.type = 'string' } }";
    folder.action(PAY, &format!("{settings}\n{totals}"));
    folder.agent(
        "both",
        Guest::default().call(PAY, r#"{"value": "3.00", "currency": "GBP"}"#).call_with_input(PAY),
    );
    folder
}

fn pay(dev: &Dev, value: impl Into<Value>, currency: &str) -> Ran {
    dev.start(PAY, "", &json!({"value": value.into(), "currency": currency}))
}

#[test]
fn major_units_are_exact_minor_units_to_policies_and_totals() {
    let folder = project("totals.paid = { amount = 'value', per = 'user', max = 1279 }");
    folder.append(POLICIES, r#"@id("most") forbid (principal, action == Action::"payments.pay", resource)
        when { context.amounts.value > 1250 && context.arguments.value > 1250 && context.currencies.value == "USD" };"#);
    let dev = Dev::with(folder, "");
    pay(&dev, "12.51", "usd").is_denied_by("policy_denied", "policy", "most");
    for value in [
        json!("12.505"),
        json!("-1"),
        json!(-1),
        json!("1,250"),
        json!("1e2"),
        json!(""),
        json!(true),
        json!("99999999999999999"),
    ] {
        assert!(pay(&dev, value, "USD").fails_its_call("invalid_arguments").contains("`value`"));
    }
    pay(&dev, "1.5", "JPY").fails_its_call("invalid_arguments");

    pay(&dev, "12.50", "USD").succeeds();
    // As a double, 0.29 times 100 is below 29.
    pay(&dev, 0.29, "usd").succeeds();
    pay(&dev, "0.01", "USD").is_denied_by("limit_exceeded", "budget", "totals.paid");
    let sent = &dev.tool.requests()[0];
    assert!(sent.body.contains(r#""12.50""#));
    assert_eq!(sent.claims()["authorization_details"][0]["amounts"]["value"], 1250);
    dev.assert_receipts_hold();
}

#[test]
fn a_total_takes_its_first_currency_or_those_that_it_names() {
    let dev =
        Dev::with(project("totals.paid = { amount = 'value', per = 'user', max = 1000 }"), "");
    dev.tool.script(|seen| {
        seen.body.contains("EUR").then(|| axum::http::StatusCode::BAD_REQUEST.into_response())
    });
    pay(&dev, 3, "EUR").fails_its_call("service_error");
    pay(&dev, 300, "JPY").succeeds();
    assert!(pay(&dev, 3, "GBP").fails_its_call("limit_exceeded").contains("another currency"));

    let totals = "totals.yen = { amount = 'value', per = 'user', max = 500, currency = 'JPY' }\n\
                  totals.pounds = { amount = 'value', per = 'user', max = 500, currency = 'GBP' }";
    let dev = Dev::with(project(totals), "");
    pay(&dev, 300, "JPY").succeeds();
    pay(&dev, 3, "GBP").succeeds();
    pay(&dev, 300, "JPY").is_denied_by("limit_exceeded", "budget", "totals.yen");
    assert!(pay(&dev, 1, "USD").fails_its_call("limit_exceeded").contains("no total"));
}

#[test]
fn switching_currency_gets_round_no_limit() {
    let dev = Dev::with(project(""), "");
    let outcome = |limits: &str| {
        dev.start("both", limits, &json!({"value": 300, "currency": "JPY"})).outcomes().join(" ")
    };
    assert_eq!(outcome(""), "done done");
    assert_eq!(outcome("--limit value=1000"), "done limit_exceeded");
    assert_eq!(outcome("--limit value.GBP=1000"), "done limit_exceeded");
    assert_eq!(outcome("--limit value.GBP=300 --limit value.JPY=300"), "done done");
    assert_eq!(outcome("--limit value.GBP=299 --limit value.JPY=300"), "limit_exceeded done");
    assert!(
        dev.start("both", "--limit value.gbp=1", &json!({}))
            .is_refused(2, "invalid_request")
            .contains(".USD")
    );
}

#[test]
fn the_example_and_the_template_refund_no_more_than_was_paid() {
    let dev = Dev::start();
    dev.tool.script(|seen| {
        (!seen.is_refund())
            .then(|| r#"{"id": "pay_1", "amount": 100, "currency": "USD"}"#.into_response())
    });
    dev.refund("pay_1", 1000, "").is_denied_by("policy_denied", "policy", "within-the-payment");
    dev.refund("pay_1", 100, "").succeeds();
    dev.refund("pay_1", 1, "").is_denied_by("policy_denied", "policy", "within-the-payment");
    assert!(
        include_str!("../templates/project/policies/refunds.cedar")
            .starts_with(&dev.read(POLICIES))
    );
}

#[test]
fn a_wrong_amount_names_its_line_and_its_fix() {
    for (old, new, fix) in [
        ("decimals = {", "decimal = {", "did you mean `decimals`?"),
        ("JPY = 0", "JPY = 99", "from 0 to 15"),
        (", currency = 'currency' }", " }", "set `currency`"),
        ("currency = 'currency'", "currency = 'curency'", "did you mean `currency`?"),
    ] {
        let folder = project("");
        folder.replace(SETTINGS, old, new);
        let checked = folder.surety("policy check project");
        let message = checked.is_refused(2, "invalid_project");
        assert!(message.contains("surety.toml:") && message.contains(fix), "{message}");
    }
}

#[test]
fn another_name_or_no_currency_gets_round_no_limit() {
    let folder = project("");
    let wire = "http = { method = 'POST', path = '/' }\namounts.value = 'value'\narguments.properties.value.type = 'integer'";
    folder.action("payments.wire", wire);
    folder.agent(
        "mixed",
        Guest::default().call_with_input(PAY).call("payments.wire", r#"{"value":1}"#),
    );
    let dev = Dev::with(folder, "");
    let input = json!({"value": 300, "currency": "JPY"});
    assert!(
        dev.start(PAY, "--limit amount=500", &input)
            .fails_its_call("limit_exceeded")
            .contains("a limit of its own")
    );
    dev.assert_nothing_was_granted();
    assert_eq!(
        dev.start("mixed", "--limit value=500", &input).outcomes(),
        ["done", "limit_exceeded"]
    );
    dev.assert_receipts_hold();
}

#[test]
fn a_total_keeps_its_unit_unless_it_is_reset() {
    let site = Site::installed("");
    let amount = "--set capabilities.\"payments.refund\".amounts.amount";
    for changed in ["{argument='amount',decimals=2,currency='currency'}", "'amount'"] {
        let applied = site.apply(&format!("{amount}={changed}"));
        assert!(
            applied.exit != 0 && applied.json.to_string().contains("--reset-total"),
            "{applied:?}"
        );
    }
}
