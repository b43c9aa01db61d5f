//! `surety audit calls`, and verifying many receipts at once.

use axum::http::StatusCode;
use serde_json::{Value, json};

use crate::harness::{Dev, Folder, POLICIES, Site, each_database, text};

fn csv(folder: &Folder, flags: &str) -> Vec<Vec<String>> {
    let output = folder.command(&format!("audit calls --csv {flags}"), &[]).output().unwrap();
    let header = b"time,user,agent,capability,resource,amount,currency,approver,outcome\n";
    assert!(output.status.success() && output.stdout.starts_with(header), "{output:?}");
    csv::Reader::from_reader(output.stdout.as_slice()).deserialize().map(Result::unwrap).collect()
}

#[test]
fn each_call_is_listed_once_with_its_people_and_its_true_outcome_under_any_filter() {
    for database in each_database() {
        let dev = Dev::with(Folder::new(), &database);
        dev.refund("pay_1", 5, "").succeeds();
        let approved = dev.refund("pay_2", 6800, "");
        dev.decide("approve", &approved, "--as operator").succeeds();
        dev.end_of(approved.id()).succeeds();
        dev.decide("reject", &dev.refund("pay_3", 4000, ""), "--as manager").succeeds();
        dev.refund("pay_4", 4000, "");
        dev.refund("pay_5", 99_000_000, "");
        for status in [400, 500] {
            dev.tool.answer_refunds(move |_| StatusCode::from_u16(status).unwrap());
            dev.refund(&format!("pay_{status}"), 7, "");
        }
        let all = [
            "payment/pay_1,5,USD,,done",
            "payment/pay_2,6800,USD,operator,done",
            "payment/pay_3,4000,USD,manager,rejected",
            "payment/pay_4,4000,USD,,waiting",
            "payment/pay_5,99000000,USD,,denied",
            "payment/pay_400,7,USD,,refused",
            "payment/pay_500,7,USD,,unknown",
        ]
        .map(|it| format!("requester,refund,payments.refund,{it}"));
        let listed = |flags: &str| -> Vec<_> {
            csv(&dev, &format!("--as auditor {flags}"))
                .iter()
                .map(|row| row[1..].join(","))
                .collect()
        };
        let second = csv(&dev, "--as auditor")[1][0].clone();
        for (flags, expected) in [
            ("", &all[..]),
            ("--capability payments.refund --agent refund", &all[..]),
            ("--capability payments.get", &[]),
            ("--resource payment/pay_3", &all[2..3]),
            ("--resource payment/pay_4*", &[all[3].clone(), all[5].clone()]),
            ("--user operator", &all[1..2]),
            ("--user manager", &all[2..3]),
            ("--user manager --resource payment/pay_3", &all[2..3]),
            (&format!("--since {second}"), &all[1..]),
            (&format!("--until {second}"), &all[..1]),
        ] {
            assert_eq!(listed(flags), expected, "{flags}");
        }
        dev.surety("audit calls").is_refused(1, "missing_role");
        dev.surety("audit calls --as auditor --user nobody").is_refused(1, "not_found");
    }
}

#[test]
fn an_erased_run_keeps_all_who_took_part_in_its_quorum() {
    let folder = Folder::new();
    let approval = "@approval(\"finance_operator\")";
    folder.replace(POLICIES, approval, &format!("{approval}\n@quorum(\"2\")"));
    let dev = Dev::with(folder, "");
    let run = dev.refund("pay_1", 4000, "");
    for user in ["operator", "manager"] {
        dev.decide("approve", &run, &format!("--as {user}")).succeeds();
    }
    dev.end_of(run.id()).succeeds();
    dev.surety("audit prune --ended-before 2100-01-01T00:00:00Z --as admin").succeeds();
    assert_eq!(
        csv(&dev, "--as auditor")[0][1..].join(","),
        "requester,refund,,,,,manager; operator (approved or asked),done"
    );
}

#[test]
fn a_seeded_sample_comes_with_receipts_that_verify_together_and_cells_stay_text() {
    let mut site = Site::installed("");
    site.restart_runtime();
    let users = ["=HYPERLINK(\"x\");@a", "108234567890123456789", "plain", "plain", "plain"];
    for (number, user) in users.into_iter().enumerate() {
        site.refund(&format!("pay_{number}"), 5, &site.as_user(user, json!({}))).succeeds();
    }
    let names: Vec<_> = csv(&site, "").into_iter().map(|mut row| row.remove(1)).collect();
    assert_eq!(
        names[..3],
        [format!("'{}", users[0]), format!("'{}", users[1]), "plain".to_owned()]
    );

    let draw = |flags: &str| site.surety(&format!("audit calls --sample 2 {flags}")).succeeds();
    let first = draw("--receipts sample");
    assert_eq!((first["calls"].as_array().unwrap().len(), &first["matching"]), (2, &json!(5)));
    assert_eq!(draw(&format!("--seed {}", text(&first["seed"]))), first);
    assert!((0..12).any(|seed| draw(&format!("--seed {seed}"))["calls"] != first["calls"]));

    site.write("log.key", text(&site.surety("audit key").succeeds()["key"]));
    let verify =
        |files: &str| site.surety(&format!("audit verify {files} --key log.key --allow-simulated"));
    let statuses = |found: &Value| -> Vec<_> {
        found["files"].as_array().unwrap().iter().map(|it| it["status"].clone()).collect()
    };
    assert_eq!(statuses(&verify("sample").succeeds()), ["accepted", "accepted"]);
    let receipt = site.read(&format!("sample/{}.receipt.json", text(&first["calls"][0]["run"])));
    site.write("changed.json", receipt.replace("USD", "EUR"));
    let found = verify("changed.json sample");
    assert_eq!(
        (found.exit, statuses(&found.json)),
        (1, ["rejected", "accepted", "accepted"].map(Value::from).into())
    );
    assert_eq!(found.json["files"][0]["reason"]["code"], "altered");
    assert_eq!(statuses(&verify("absent.json sample").json), statuses(&found.json));
    assert!(verify("project/policies").is_refused(2, "invalid_request").contains("no receipt"));
}

#[test]
fn a_conversation_is_a_condition_and_a_misspelt_name_is_an_error() {
    let dev = Dev::with(Folder::new(), "");
    dev.refund("pay_1", 5, "--conversation ticket-1").succeeds();
    dev.refund("pay_2", 5, "").succeeds();
    let impact = dev.surety("audit impact --conversation ticket-1 --as auditor").succeeds();
    assert_eq!(impact["resources"], json!(["payment/pay_1"]));
    for flag in ["--conversation tiket-1", "--capability payments.refnud"] {
        let misspelt = dev.surety(&format!("audit calls {flag} --as auditor"));
        assert!(misspelt.is_refused(1, "not_found").contains("check its spelling"));
    }
    let none = "audit calls --capability payments.refund --until 2020-01-01 --as auditor";
    assert_eq!(dev.surety(none).succeeds()["matching"], 0);
}
