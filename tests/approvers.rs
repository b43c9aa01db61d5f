//! What the console tells those who decide on calls.

use axum::http::StatusCode;
use serde_json::json;

use crate::harness::{
    Browser, Dev, Folder, Guest, POLICIES, Ran, assert_says, each_database, eventually, text,
};

fn page_of(run: &Ran) -> String {
    format!("/console/approvals/{}", text(&run.json["wait"]["id"]))
}

#[test]
fn an_approver_sees_money_facts_totals_and_duplicates_and_the_requester_no_others_calls() {
    for database in each_database() {
        let dev = Dev::with(Folder::new(), &database);
        dev.refund("pay_1", 5, "").succeeds();
        dev.decide("reject", &dev.refund("pay_1", 3000, "--as manager"), "--as operator")
            .succeeds();
        let [first, second] = [(); 2].map(|()| dev.refund("pay_1", 4000, ""));
        let [mut operator, mut requester] =
            ["operator", "requester"].map(|it| Browser::at(&dev, it));
        let page = operator.read(&page_of(&second));
        assert_says(
            &page,
            &[
                "Refund part or all of a payment pending medium risk",
                "acting for requester, asks for approval of 40.00 USD on payment/pay_1.",
                "This may be a duplicate. 1 other call with",
                "amount = 4000",
                "input.payment_id = ",
                "40.05 USD with this call0.05 USD before it on payment/pay_1",
                "payment.currency = ",
                "40.00 USD waiting duplicate",
                "30.00 USD rejected",
                "0.05 USD done",
                "Refund a customer who was charged twice",
            ],
        );
        let own = requester.read(&page_of(&second));
        assert!(
            own.contains("40.00 USD")
                && ["30.00", "40.05", "payment.currency"].iter().all(|it| !own.contains(it)),
            "{own}"
        );

        operator.post(&page_of(&first), &[("act", "ask"), ("text", "Why?")]);
        assert_says(&operator.read("/console"), &["For you to decide 2"]);
        let inbox = requester.read("/console");
        assert!(
            inbox.contains("Questions for you 1")
                && inbox.contains("You are waiting for 1")
                && !inbox.contains("to decide")
        );
        let mut auditor = Browser::at(&dev, "auditor");
        assert_says(&auditor.read("/console"), &["Nothing waits"]);
        assert_says(&auditor.read("/console/approvals"), &["2 requests"]);
    }
}

#[test]
fn denials_hide_no_duplicate_and_an_amended_call_shows_as_what_was_made() {
    let folder = Folder::new();
    folder.amend("payments.refund", "totals.yen = { amount = 'amount', per = 'user', currency = 'JPY' }\ntotals.usd = { amount = 'amount', per = 'user', currency = 'USD' }");
    let dev = Dev::with(folder, "");
    let mut operator = Browser::at(&dev, "operator");
    let paid = dev.refund("pay_1", 4000, "");
    operator.post(&page_of(&paid), &[("act", "approve")]);
    dev.end_of(paid.id()).succeeds();
    dev.surety(&format!("runs cancel {}", dev.refund("pay_1", 4000, "").id())).succeeds();
    (0..21).for_each(|_| _ = dev.refund("pay_1", 99_000_000, ""));
    let again = dev.refund("PAY_1", 4000, "--resource payment/pay_2");
    let page = operator.read(&page_of(&again));
    assert!(
        page.contains("duplicate. 1 other call ")
            && page.contains("usd80.00 USD")
            && !page.contains("yen"),
        "{page}"
    );

    let moved = json!({"payment_id": "pay_2", "amount": 700, "currency": "USD"}).to_string();
    for _ in 0..2 {
        assert_eq!(
            operator.post(&page_of(&again), &[("act", "amend"), ("arguments", &moved)]).0,
            200
        );
    }
    dev.end_of(again.id()).succeeds();
    assert_says(
        &operator.read(&page_of(&again)),
        &[
            "below was not made. In its place came a call of 7.00 USD on payment/pay_2. The call succeeded.",
        ],
    );
    assert!(!operator.read(&page_of(&paid)).contains("7.00"));
    let calls = dev.surety("audit calls --resource payment/pay_2 --as auditor").succeeds();
    assert_eq!(calls["calls"][0]["approvers"], json!(["operator (amended)"]));
}

#[test]
fn money_has_the_decimals_of_its_currency() {
    let folder = Folder::new();
    folder.write(POLICIES, "permit (principal, action == Action::\"payments.get\", resource);\n@approval(\"finance_operator\")\npermit (principal, action == Action::\"payments.refund\", resource);");
    let dev = Dev::with(folder, "");
    let mut operator = Browser::at(&dev, "operator");
    for (currency, shown) in
        [("jpy", "of 1500 JPY"), ("KWD", "of 1.500 KWD"), ("ABC", "of 1500 minor units of ABC")]
    {
        let run = dev.run(
            "--resource payment/pay_1",
            &json!({"payment_id": "pay_1", "amount": 1500, "currency": currency}),
        );
        assert_says(&operator.read(&page_of(&run)), &[shown]);
    }
}

#[test]
fn a_used_approval_says_what_the_service_did_and_who_had_decided() {
    let dev = Dev::start();
    let [mut operator, mut manager] = ["operator", "manager"].map(|it| Browser::at(&dev, it));
    for (status, said) in [
        (200, "The call succeeded."),
        (400, "refused the call, with status 400"),
        (500, "may or may not have taken effect"),
    ] {
        dev.tool.answer_refunds(move |_| (StatusCode::from_u16(status).unwrap(), "{}"));
        let payment = format!("pay_{status}");
        let page = page_of(&dev.refund(&payment, 4000, ""));
        for _ in 0..2 {
            let (status, words) = operator.post(&page, &[("act", "approve")]);
            assert!(status == 200 && words.contains("operator approved."), "{words}");
        }
        eventually(said, || operator.read(&page).contains(said).then_some(()));
        let (status, late) = manager.post(&page, &[("act", "reject")]);
        assert_says(&late, &["changed nothing", "operator approved."]);
        assert_eq!((status, dev.tool.refunds(&payment).len()), (409, 1));
    }
}

#[test]
fn an_amendment_links_both_approvals_and_a_refused_form_keeps_its_text() {
    let dev = Dev::start();
    let (run, mut operator) = (dev.refund("pay_1", 6800, ""), Browser::at(&dev, "operator"));
    let (page, long) = (page_of(&run), "x".repeat(4001));
    let amend = |amount: i64| {
        json!({"payment_id": "pay_1", "amount": amount, "currency": "USD"}).to_string()
    };
    assert_says(
        &operator.post(&page, &[("act", "approve"), ("text", &long)]).1,
        &["4000 bytes", &long],
    );
    assert_says(
        &operator.post(&page, &[("act", "amend"), ("arguments", &amend(-17))]).1,
        &["invalid_arguments", ":-17,"],
    );
    let (_, own) = Browser::at(&dev, "requester").post(&page, &[("act", "approve")]);
    assert!(own.contains("somebody else must decide.") && !own.contains("runs cancel"), "{own}");

    operator.post(&page, &[("act", "amend"), ("arguments", &amend(3400))]);
    eventually("the next approval", || {
        operator.read(&page).contains("a new approval").then_some(())
    });
    let next = operator.after("needed <a href=\"");
    assert_says(&operator.read(&next), &["34.00 USD", "somebody else decides"]);
    assert_eq!(operator.after("follows <a href=\""), page);

    // A session that has ended approves nothing, and the next one comes back here.
    let mut manager = Browser::at(&dev, "manager");
    let token = manager.form_token();
    manager.cookies.remove("surety-session");
    manager.send(&next, Some(&[("act", "approve"), ("form_token", &token)]), None);
    manager.get(&manager.after("primary\" href=\""));
    let link = format!("{}&user=manager", manager.page.url);
    assert_says(&manager.read(&link), &["nothing was approved", "34.00 USD", "pending"]);
    assert!(dev.tool.refunds("pay_1").is_empty());
}

#[test]
fn a_voided_vote_and_a_declined_review_show_as_such() {
    let folder = Folder::new();
    folder.replace(
        POLICIES,
        "@approval(\"finance_operator\")",
        "@approval(\"finance_operator\")\n@quorum(\"2\")",
    );
    folder.capability("check", "ask = 'review'");
    folder.agent("writer", Guest::default().call_with_input("check"));
    let dev = Dev::with(folder, "");
    let [mut operator, mut requester] = ["operator", "requester"].map(|it| Browser::at(&dev, it));
    let page = page_of(&dev.refund("pay_1", 4000, ""));
    assert_says(&operator.post(&page, &[("act", "approve")]).1, &["It needs another person too."]);
    dev.append(POLICIES, "// Changed.");
    dev.apply("");
    eventually("the vote to go", || {
        operator.read(&page).contains("approved, which no longer counts").then_some(())
    });

    let review = page_of(&dev.start("writer", "", &json!({"draft": "Dear customer"})));
    assert_says(
        &requester.post(&review, &[("act", "decline"), ("text", "Too curt")]).1,
        &["requester declined.", "Too curt"],
    );
}
