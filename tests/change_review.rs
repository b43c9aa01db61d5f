//! Roles that do one job, and the second person whom a wider authority needs.

use serde_json::{Value, json};

use crate::harness::{POLICIES, Ran, SETTINGS, Site, each_database, text};

const PROFILE: &str = "project/profiles/machine.toml";

/// As in production, where no simulator could run the refund. Each subject has the role of its name.
fn reviewing(flags: &str) -> Site {
    let mut site = Site::installed(&format!("--set change_review=widening {flags}"));
    let roles = ["deployer", "change_reviewer", "secret_manager", "incident_responder"]
        .map(|role| format!("subject_roles.{role} = ['{role}']\n"));
    let own = "subject_roles.robot = ['admin', 'finance_operator']\nmachines = ['second-admin']\n";
    site.replace("broker.toml", "admins = ", &format!("{}{own}admins = ", roles.concat()));
    site.restart_broker();
    site
}

fn as_role(site: &Site, role: &str) -> String {
    let client = (role == "deployer").then_some(role);
    site.as_user(role, json!({"roles": [], "client_id": client}))
}

#[track_caller]
fn proposed(ran: &Ran) -> String {
    let (_, id) = ran.is_refused(3, "second_person_required").split_once("changes show ").unwrap();
    id.trim_end_matches('`').to_owned()
}

fn story_of(site: &Site, run: &Ran) -> String {
    site.surety(&format!("audit receipt {} --out receipt.json --force", run.id())).succeeds();
    site.write("log.key", text(&site.surety("audit key").succeeds()["key"]));
    let found = site.surety("audit verify receipt.json --key log.key --allow-simulated").succeeds();
    found["story"].as_array().unwrap().iter().map(|it| text(&it["text"])).collect()
}

#[test]
fn a_looser_policy_waits_for_a_person_and_the_receipt_names_both() {
    for database in each_database() {
        let mut site = reviewing(&database);
        site.restart_runtime();
        let [deployer, reviewer] = ["deployer", "change_reviewer"].map(|it| as_role(&site, it));
        site.refund("pay_1", 5, "").succeeds();
        let waiting = site.refund("pay_2", 1500, "");
        assert_eq!(waiting.json["status"], "waiting");

        site.write(POLICIES, site.read(POLICIES).replace("1000 ", "2000 "));
        let (rehearsal, for_the_deployer) = (
            site.apply("--dry-run").succeeds(),
            site.apply(&format!("--dry-run {deployer}")).succeeds(),
        );
        assert!(for_the_deployer["effect"]["decisions"].is_null());
        let id = proposed(&site.apply(&deployer));
        assert_eq!(proposed(&site.apply(&deployer)), id);
        assert_eq!(site.refund("pay_3", 1500, "").json["status"], "waiting");
        site.surety(&format!("runs cancel {}", waiting.id())).succeeds();

        let changes = |line: &str, who: &str| site.surety(&format!("changes {line} {who}"));
        assert_eq!(changes("list", &reviewer).succeeds()["changes"][0]["by"], "deployer");
        let shown = changes(&format!("show {id}"), &reviewer).succeeds();
        assert_eq!(
            (&shown["diffs"], &shown["widens"]),
            (&rehearsal["effect"]["diffs"], &rehearsal["widens"])
        );
        assert!(
            text(&shown["diffs"][0]["diff"])
                .contains("\n+when { context.totals.refunded <= 2000 };")
        );
        let decisions = &shown["decisions"];
        assert_eq!(
            (&decisions["differing"], &rehearsal["effect"]["decisions"]["differing"]),
            (&json!(2), &json!(1))
        );
        assert!(text(&decisions["examples"][0]["in_force"]).starts_with("wait for"));
        assert_eq!(decisions["examples"][0]["proposed"], "allow, by small-refund");
        assert!(!shown.to_string().contains("pay_"));

        let approve = format!("approve {id}");
        changes(&approve, &deployer).is_refused(1, "missing_role");
        changes(&approve, &reviewer).succeeds();
        changes(&approve, &reviewer).is_refused(1, "not_found");
        site.append(
            POLICIES,
            "forbid (principal, action, resource == Resource::\"payment/pay_9\");",
        );
        assert_eq!(site.apply(&deployer).succeeds()["applied"], true);
        let paid = site.refund("pay_4", 1500, "");
        assert_eq!(site.tool.refunds("pay_4").len(), 1);
        let story = story_of(&site, &paid);
        assert!(story.contains("\"change_reviewer\" installed the project. They reviewed what \"deployer\" had proposed."), "{story}");
        assert!(
            story.contains("\"deployer\" installed the project. It widened no authority"),
            "{story}"
        );
    }
}

#[test]
fn only_a_change_that_is_shown_to_narrow_needs_nobody() {
    let site = reviewing("");
    let refund = "(principal, action == Action::\"payments.refund\", resource)";
    let added = |rule: &str| format!("{rule}\n@id(\"read-payments\")");
    let (first, lower, higher) = ("@id(\"read-payments\")", "500 ", "2000 ");
    let cases = [
        (POLICIES, "1000 ", lower.to_owned(), ""),
        (POLICIES, "<= 1000 ", "< 1001 ".to_owned(), ""),
        (POLICIES, "> 10000 }", "> 10000 && context.totals.refunded < 20000 }".to_owned(), ""),
        (POLICIES, "@id(\"large-refund\")", "@id(\"renamed\")\n@quorum(\"2\")".to_owned(), ""),
        (
            POLICIES,
            first,
            added(&format!("forbid {refund} when {{ context.arguments.amount > 7 }};")),
            "",
        ),
        (
            POLICIES,
            first,
            added(&format!(
                "@obligation @approval(\"finance_manager\") permit {refund} when {{ context.totals.refunded < 9 }};"
            )),
            "",
        ),
        (
            POLICIES,
            first,
            added(&format!("@obligation @approval(\"finance_operator\") permit {refund};")),
            "lets `finance_operator` decide on calls that were not theirs",
        ),
        (
            POLICIES,
            first,
            added(
                "@obligation @approval(\"finance_operator\") permit (principal, action == Action::\"payments.get\", resource);",
            ),
            "lets `finance_operator` decide",
        ),
        (POLICIES, first, added("// A comment."), ""),
        (SETTINGS, "[\"support\", ", "[".to_owned(), ""),
        (SETTINGS, "default_user = \"requester\"", "# Nobody.".to_owned(), ""),
        (
            POLICIES,
            "1000 ",
            higher.to_owned(),
            "no longer need the approval of the rule `medium-refund`",
        ),
        (POLICIES, "10000 ", "999999999 ".to_owned(), "the rule `large-refund`"),
        (POLICIES, "@approval(\"finance_manager\")", String::new(), "the rule `large-refund`"),
        (
            POLICIES,
            "(\"finance_manager\")",
            "(\"finance_operator\")".to_owned(),
            "the rule `large-refund`",
        ),
        (
            POLICIES,
            "> context.facts.payment.amount",
            "> context.facts.payment.amount && context.arguments.amount < 9".to_owned(),
            "`within-the-payment` forbade",
        ),
        (
            POLICIES,
            first,
            added("permit (principal, action, resource);"),
            "may permit a call that none did",
        ),
        (
            POLICIES,
            first,
            added(&format!("@obligation @approval(\"deployer\") permit {refund};")),
            "lets `deployer` decide",
        ),
        (
            POLICIES,
            "@id(\"small-refund\")",
            "@id(\"small-refund\") @settled".to_owned(),
            "its risk score",
        ),
        (
            SETTINGS,
            "[\"support\", ",
            "[\"support\", \"intern\", ".to_owned(),
            "`roles` of `purposes.duplicate-charge`",
        ),
        (
            SETTINGS,
            "resources = [\"payment/*\"]",
            "resources = []".to_owned(),
            "`resources` of `purposes",
        ),
        (
            SETTINGS,
            "audience = \"payments\"",
            "audience = \"other\"".to_owned(),
            "`audience` of `services.payments`",
        ),
        (
            SETTINGS,
            "\"/refunds\"",
            "\"/payouts\"".to_owned(),
            "`http` of `capabilities.payments.refund`",
        ),
        (
            PROFILE,
            "enrolment.chips = [",
            format!("enrolment.chips = [\"{}\", ", "ab".repeat(64)),
            "profiles/machine.toml changes",
        ),
        (
            "project/agents/refund/agent.toml",
            "steps = 10",
            "steps = 11".to_owned(),
            "limits or kind of `refund`",
        ),
        ("project/agents/refund/prompt.md", "e", "E".to_owned(), "no publisher has signed it"),
    ];
    for (file, old, new, reason) in cases {
        let before = site.read(file);
        assert!(before.contains(old), "{old}");
        site.write(file, before.replace(old, &new));
        let widens = site.apply("--dry-run").succeeds()["widens"].take();
        assert!(
            (widens == json!([])) == reason.is_empty() && widens.to_string().contains(reason),
            "{new}: {widens}"
        );
        site.write(file, before);
    }

    // A lower threshold would take a core resource's calls from the manager.
    site.append(SETTINGS, "[review]\nrole = 'finance_manager'\ncore = ['payment/pay_3']");
    proposed(&site.apply(""));
    site.apply(&site.as_user("robot", json!({}))).succeeds();
    let before = site.read(POLICIES);
    site.write(POLICIES, before.replace("1000 ", lower) + "// \0");
    let rehearsal = site.apply("--dry-run").succeeds();
    assert!(text(&rehearsal["widens"][0]).contains("lets `finance_operator` decide"));
    assert!(
        text(&rehearsal["effect"]["diffs"][0]["diff"]).contains("<= 500"),
        "a NUL hides the diff"
    );
    site.write(POLICIES, before);

    // Its overflow denies every large refund, so even a rule that never matches can be a control.
    site.append(
        POLICIES,
        &format!(
            "forbid {refund} when {{ context.arguments.amount * 9007199254740991 > 5 && context.arguments.amount < 0 }};"
        ),
    );
    site.apply("").succeeds();
    site.replace(POLICIES, " * 9007199254740991", "");
    assert!(site.apply("").is_refused(3, "second_person_required").contains("arithmetic"));
}

#[test]
fn a_machine_approves_nothing_and_nobody_approves_their_own_change() {
    let mut site = reviewing("");
    site.restart_runtime();
    let waiting = site.refund("pay_1", 5000, "");
    site.write(POLICIES, site.read(POLICIES).replace("1000 ", "2000 "));
    let approve = format!("changes approve {}", proposed(&site.apply("")));
    assert!(site.surety(&approve).is_refused(1, "separation_of_duties").contains("you proposed"));
    let signs = [
        json!({"client_id": "robot"}),
        json!({"gty": "client-credentials"}),
        json!({"idtyp": "app"}),
        json!({"preferred_username": "service-account-ci"}),
        json!({"email": "ci@project.iam.gserviceaccount.com"}),
        json!({"workflow_ref": "main"}),
    ];
    let listed = site.as_user("second-admin", json!({"roles": ["finance_operator"]}));
    for machine in signs.map(|it| site.as_user("robot", it)).into_iter().chain([listed]) {
        for refused in [
            site.surety(&format!("{approve} {machine}")),
            site.decide("approve", &waiting, &machine),
        ] {
            assert!(refused.is_refused(1, "separation_of_duties").contains("a machine's"));
        }
        proposed(&site.apply(&machine));
    }
    assert_eq!(site.apply(&site.as_user("robot", json!({}))).succeeds()["applied"], true);
}

#[test]
fn a_proposal_falls_when_it_is_overtaken_rejected_or_its_proposer_is_revoked() {
    let site = reviewing("");
    let [deployer, reviewer] = ["deployer", "change_reviewer"].map(|it| as_role(&site, it));
    let original = site.read(POLICIES);
    let apply_with = |limit: &str| {
        site.write(POLICIES, original.replace("1000 ", limit));
        site.apply(&deployer)
    };
    let decide = |act: &str, id: &str| site.surety(&format!("changes {act} {id} {reviewer}"));
    let overtaken = proposed(&apply_with("2000 "));
    apply_with("500 ").succeeds();
    assert!(decide("approve", &overtaken).is_refused(1, "wrong_state").contains("has changed"));
    assert!(text(&decide("show", &overtaken).succeeds()["warnings"][0]).contains("has changed"));
    decide("reject", &overtaken).succeeds();
    assert_eq!(site.ledger("").pop().unwrap()["proposal"], overtaken);

    let [withdrawn, fallen] = ["3000 ", "4000 "].map(|it| proposed(&apply_with(it)));
    site.surety(&format!("changes reject {withdrawn} {deployer}")).succeeds();
    decide("approve", &withdrawn).is_refused(1, "not_found");
    site.surety("revoke subject deployer").succeeds();
    assert!(decide("approve", &fallen).is_refused(1, "revoked").contains("its proposer"));
    site.surety("audit erase deployer").succeeds();
    decide("approve", &fallen).is_refused(1, "not_found");
}

#[test]
fn a_kill_switch_works_at_once_and_its_lift_takes_two() {
    let mut site = reviewing("");
    site.restart_runtime();
    let [responder, reviewer] =
        ["incident_responder", "change_reviewer"].map(|it| as_role(&site, it));
    let waiting = site.refund("pay_1", 5000, "");
    site.surety(&format!("revoke run {} {responder}", waiting.id())).succeeds();
    let revocation =
        site.surety(&format!("revoke agent refund --reason drill {responder}")).succeeds();
    let lift = format!("revocations lift {}", text(&revocation["id"]));
    site.surety(&format!("{lift} {reviewer}")).is_refused(1, "missing_role");
    let id = proposed(&site.surety(&format!("{lift} {responder}")));
    assert_eq!(
        site.surety(&format!("changes show {id} {reviewer}")).succeeds()["lifts"]["reason"],
        "drill"
    );
    site.surety("revoke agent refund").succeeds();
    site.surety(&format!("changes approve {id} {reviewer}")).is_refused(1, "not_found");
    proposed(&site.surety(&format!("{lift} {responder}")));
    site.refund("pay_2", 5, "").ends("denied", "revoked");
    site.surety(&format!("changes approve {id} {reviewer}")).succeeds();
    let lifted = site.ledger("").pop().unwrap();
    assert!(lifted["asked_by"].is_string() && lifted["asked_by"] != lifted["by"], "{lifted}");
    site.refund("pay_2", 5, "").succeeds();
}

#[test]
fn each_role_does_its_one_job() {
    let mut site = Site::empty("");
    site.service("crm", "https://crm.example.com", "{ kind = 'api_key' }");
    site = site.install("sim-snp");
    let roles = ["deployer", "change_reviewer", "secret_manager", "incident_responder"];
    let claimed = site.as_user("visitor", json!({"roles": roles}));
    site.surety(&format!("changes list {claimed}")).is_refused(1, "missing_role");
    let given = roles.map(|role| format!("subject_roles.{role} = ['{role}']\n")).concat();
    site.replace("broker.toml", "admins = ", &format!("{given}admins = "));
    site.restart_broker();
    let run = site.refund("pay_1", 5, "--detach");
    for role in roles {
        let who = as_role(&site, role);
        let jobs = [
            ("deployer", site.apply(&who)),
            ("secret_manager", site.set_secret(&format!("crm {who}"), "a-key-of-the-service")),
            ("secret_manager", site.surety(&format!("secrets service-key payments {who}"))),
            ("incident_responder", site.surety(&format!("revoke agent refund-gateway {who}"))),
            ("nobody", site.surety(&format!("audit search {who}"))),
        ];
        for (whose, ran) in jobs {
            if whose == role { drop(ran.succeeds()) } else { _ = ran.is_refused(1, "missing_role") }
        }
        site.surety(&format!("runs show {} {who}", run.id())).is_refused(1, "unknown_run");
    }
}

#[test]
fn a_team_of_one_turns_review_off_and_its_receipts_say_so() {
    let mut site = Site::installed("--set change_review=off");
    site.restart_runtime();
    site.write(POLICIES, site.read(POLICIES).replace("1000 ", "2000 "));
    site.restore_policy_tests();
    let refused = site.apply("");
    assert!(refused.is_refused(2, "invalid_project").contains("tests fail"));
    std::fs::remove_dir_all(site.path("project/tests")).unwrap();
    site.apply("").succeeds();
    assert!(
        story_of(&site, &site.refund("pay_1", 1500, "")).contains("change review was turned off")
    );
}

#[test]
fn production_reviews_by_default_and_its_first_installation_takes_a_person() {
    let (mut site, witness) = (Site::empty(""), tempfile::tempdir().unwrap());
    site.become_production(witness.path());
    let apply = |flags: &str| {
        site.surety(&format!("broker apply project --set services.payments.url=https://{flags}"))
    };
    let machine = site.as_user("second-admin", json!({"client_id": "second-admin"}));
    assert!(
        apply(&format!("a.example.com {machine}"))
            .is_refused(1, "missing_role")
            .contains("first installation")
    );
    apply("a.example.com").succeeds();
    let moved = apply("b.example.com");
    assert!(moved.is_refused(3, "second_person_required").contains("`url` of `services.payments`"));
    let exempt: Vec<Value> = site.ledger("").iter().map(|it| it["exempt"].clone()).collect();
    assert_eq!(exempt, [json!("first"), Value::Null]);
}
