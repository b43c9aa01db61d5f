//! What an SEV-SNP profile demands of a machine, whether one fits a fleet, and when the host is ruled out.

use serde_json::{Value, json};
use surety_attestation::Platform;

use crate::captures::{CHAIN, QUOTE};
use crate::harness::bench::{Bench, only};
use crate::harness::vectors::{Case, cases};
use crate::harness::{Folder, Ran, Site, text};

/// `None` where there are no captures.
fn captures<const N: usize>(kind: &str, names: [&str; N]) -> Option<[Case; N]> {
    let mut all = cases(kind);
    let is_named = |case: &Case, name| case.folder.ends_with(name);
    (!all.is_empty()).then(|| {
        names.map(|name| all.remove(all.iter().position(|it| is_named(it, name)).unwrap()))
    })
}

impl Case {
    fn judge(&self, folder: &Folder, flags: &str) -> Ran {
        let (command, report, expected) = match self.expected.get("snp") {
            Some(snp) => ("azure", ("--hcl-report", "hcl-report.bin"), snp),
            None => ("snp", ("--report", "report.bin"), &self.expected),
        };
        let nonce = self.expected["quote"]["nonce"].as_str().map(|it| format!("--nonce {it}"));
        let line = format!(
            "{command} --at {} {} {flags}",
            expected["verify_at_unix"],
            nonce.unwrap_or_default()
        );
        self.verify(folder, &line, &[&[report], CHAIN.as_slice(), &QUOTE].concat())
    }

    fn draft(&self, folder: &Folder) -> toml::Table {
        text(&self.judge(folder, "--emit-profile").succeeds()["profile"]).parse().unwrap()
    }

    fn under(&self, folder: &Folder, profile: &toml::Table) -> Ran {
        folder.write("profile.toml", profile.to_string());
        self.judge(folder, "--profile profile.toml")
    }
}

fn set(table: &mut toml::Value, key: &str, value: impl Into<toml::Value>) {
    table.as_table_mut().unwrap().insert(key.to_owned(), value.into());
}

#[test]
fn one_profile_fits_azure_vms_on_other_hosts_and_paravisors_and_no_other_customers() {
    let names = ["milan-trustee-a", "milan-trustee-c", "genoa-trustee", "milan-v2-trustee"];
    let Some([first, second, genoa, old]) = captures("azure-snp-vtpm", names) else { return };
    let folder = Folder::new();
    let mut profile = first.draft(&folder);
    let named: Vec<_> =
        profile["tpm"]["pcrs"][0]["sha256"].as_table().unwrap().keys().cloned().collect();
    assert!(
        ["0", "1", "5", "6", "10"].iter().all(|it| !named.contains(&it.to_string())),
        "{named:?}"
    );
    // The captured VMs booted different images. All else in the draft is left as it is.
    for case in [&second, &genoa, &old] {
        let image = case.draft(&folder)["tpm"]["pcrs"][0].clone();
        profile["tpm"]["pcrs"].as_array_mut().unwrap().push(image);
    }
    only(second.under(&folder, &profile), "enrolment", "not_enrolled");
    let id =
        |case: &Case| text(&case.expected["hcl"]["vm_configuration"]["vmUniqueId"]).to_lowercase();
    set(&mut profile["enrolment"], "vms", [&first, &second, &genoa, &old].map(id).to_vec());
    assert_ne!(first.expected["snp"]["measurement"], second.expected["snp"]["measurement"]);
    assert_ne!(first.expected["snp"]["chip_id"], second.expected["snp"]["chip_id"]);
    second.under(&folder, &profile).finds("accepted", &[]);

    only(genoa.under(&folder, &profile), "snp.minimum_tcb", "wrong_platform");
    set(
        &mut profile["snp"]["minimum_tcb"],
        "genoa",
        genoa.draft(&folder)["snp"]["minimum_tcb"]["genoa"].clone(),
    );
    genoa.under(&folder, &profile).finds("accepted", &[]);
    first.under(&folder, &profile).finds("accepted", &[]);

    old.under(&folder, &profile)
        .finds("rejected", &["snp.minimum_tcb", "snp.alias_check", "snp.id_key"]);
    let olds_key = text(&old.expected["snp"]["id_key_digest"]);
    profile["snp"]["id_keys"].as_array_mut().unwrap().push(olds_key.into());
    old.under(&folder, &profile)
        .finds("rejected", &["snp.minimum_tcb", "snp.alias_check", "snp.guest_svn"]);
    assert!(text(&old.judge(&folder, "--emit-profile").json["profile"]).contains("CVE-2025-49707"));
    // Its guest SVN is 0x1000b.
    set(&mut profile["snp"], "minimum_guest_svn", 12);
    only(genoa.under(&folder, &profile), "snp.guest_svn", "tcb_too_old");
}

#[test]
fn a_draft_names_its_product_and_requires_what_the_machine_showed() {
    let names = ["turin-v5-microsoft-tav", "genoa-v5-routex", "genoa-v5-oak", "milan-v2-virtee"];
    let Some([turin, patched, older, milan]) = captures("snp", names) else { return };
    let folder = Folder::new();
    let for_any_guest = |case: &Case| {
        let mut profile = case.draft(&folder);
        ["measurements", "host_data"]
            .into_iter()
            .for_each(|it| set(&mut profile["snp"], it, "any"));
        profile
    };
    let mut profile = for_any_guest(&turin);
    ["fmc", "tee"]
        .into_iter()
        .for_each(|it| set(&mut profile["snp"]["minimum_tcb"]["turin"], it, 0));
    let refused = milan.under(&folder, &profile);
    assert_eq!(
        refused.finds("rejected", &["snp.minimum_tcb", "snp.alias_check"]),
        "wrong_platform"
    );

    let mut profile = for_any_guest(&patched);
    older.under(&folder, &profile).finds("rejected", &["snp.minimum_tcb", "snp.mitigations"]);
    set(&mut profile["snp"], "policy_must_require", vec!["page_swap_disabled"]);
    only(patched.under(&folder, &profile), "snp.guest_policy", "guest_policy");
}

#[test]
fn the_host_is_ruled_out_only_where_no_published_attack_applies() {
    let names = ["genoa-v5-routex", "turin-v5-microsoft-tav", "genoa-v5-oak", "milan-v4-gcp"];
    let Some([genoa, turin, unpatched, milan]) = captures("snp", names) else { return };
    let folder = Folder::new();
    let judge = |case: &Case, words: &[&str]| {
        let mut profile = case.draft(&folder);
        words.iter().for_each(|it| set(&mut profile["snp"], it, true));
        let verdict = case.under(&folder, &profile).succeeds();
        (verdict["trust"]["host_trusted"] == true, verdict["unproven"].to_string())
    };
    let both = ["measures_runtime", "confines_acpi"];
    assert!(!judge(&genoa, &both).0 && !judge(&turin, &both).0);
    for (case, words, cause) in [
        (&genoa, &both[..1], "BadAML"),
        (&genoa, &both[1..], "that AMD has not revoked"),
        (&unpatched, &both, "below AMD's fixes"),
        (&milan, &both, "Milan"),
    ] {
        let (is_trusted, unproven) = judge(case, words);
        assert!(is_trusted && unproven.contains(cause), "{unproven}");
    }
}

#[test]
fn each_demand_on_the_firmware_can_fail_alone() {
    let bench = Bench::new(Platform::SevSnp);
    only(bench.signed(0x40, &[0x05]), "snp.alias_check", "tcb_too_old");
    let demanding = |lines: &str| bench.profile_with("vmpl = 0", &format!("vmpl = 0\n{lines}"));
    let with = |fields: &[(usize, &[u8])]| {
        let mut evidence = Bench::evidence_of(&bench.machine);
        let report = evidence.snp_report.as_mut().unwrap();
        fields.iter().for_each(|(at, bytes)| report[*at..at + bytes.len()].copy_from_slice(bytes));
        *report = bench.machine.sign_report(report).unwrap();
        evidence
    };
    let mitigated = demanding("mitigations.Milan = 0b101");
    for (version, launch, now, holds) in
        [(5, 7, 5, true), (5, 1, 5, false), (5, 5, 4, false), (3, 5, 5, false)]
    {
        let verdict = bench
            .appraise(&with(&[(0, &[version]), (0x1F8, &[launch]), (0x200, &[now])]), &mitigated);
        match holds {
            true => assert_eq!(verdict.succeeds()["claims"]["launch_mit_vector"], "0x7"),
            false => only(verdict, "snp.mitigations", "tcb_too_old"),
        }
    }
    let unswappable = with(&[(0x0B, &[2])]);
    let verdict = bench.verify(&unswappable, "", "--root roots.pem --emit-profile").succeeds();
    assert_eq!(verdict["claims"]["page_swap_disabled"], true);
    only(bench.appraise(&with(&[]), text(&verdict["profile"])), "snp.guest_policy", "guest_policy");

    let signed = demanding(&format!("id_keys = ['{}']\nminimum_guest_svn = 3", "07".repeat(48)));
    bench.appraise(&with(&[(4, &[3]), (0xE0, &[7; 48])]), &signed).finds("accepted", &[]);
    only(
        bench.appraise(&with(&[(4, &[2]), (0xE0, &[7; 48])]), &signed),
        "snp.guest_svn",
        "tcb_too_old",
    );
    only(
        bench.appraise(&with(&[(4, &[3]), (0xE0, &[8; 48])]), &signed),
        "snp.id_key",
        "wrong_measurement",
    );
    only(bench.appraise(&with(&[(4, &[3])]), &signed), "snp.id_key", "wrong_measurement");

    for (lines, fix) in [
        (format!("id_keys = ['{}']", "07".repeat(48)), "set `minimum_guest_svn`"),
        (format!("id_keys = ['{}']\nminimum_guest_svn = 1", "00".repeat(48)), "not all zero"),
        ("minimum_guest_svn = 1".to_owned(), "list `id_keys`"),
        ("mitigations = 3".to_owned(), "name the product"),
        ("mitigations.genoa = 3".to_owned(), "does not name this product"),
        ("minimum_tcb.rome = { snp = 1 }".to_owned(), "the products are `milan`, `genoa`"),
        ("minimum_tcb.genoa = { snp = 1 }".to_owned(), "for `genoa`"),
    ] {
        let refused = bench.appraise(&with(&[]), &demanding(&lines));
        let message = refused.is_refused(2, "invalid_project");
        assert!(message.starts_with("profile.toml:") && message.contains(fix), "{message}");
    }
}

#[test]
fn one_minimum_for_every_product_proves_no_patch_level_and_apply_says_so() {
    let Some([case]) = captures("snp", ["genoa-v5-routex"]) else { return };
    let site = Site::installed("");
    let mut profile = case.draft(&site);
    let is_unproven = |verdict: Value| verdict["unproven"].to_string().contains("is up to date");
    assert!(!is_unproven(case.under(&site, &profile).succeeds()));
    profile["snp"].as_table_mut().unwrap().remove("mitigations");
    profile["snp"]["minimum_tcb"] = profile["snp"]["minimum_tcb"]["genoa"].clone();
    assert!(is_unproven(case.under(&site, &profile).succeeds()));

    let digest = json!([surety_base::Digest::of("")]);
    let brokers =
        format!("tenants = ['default']\nconfigurations = {digest}\nenrolment.secrets = {digest}\n");
    profile.remove("enrolment");
    site.write("project/profiles/flat.toml", brokers + &profile.to_string());
    assert!(
        site.apply("").succeeds()["warnings"].to_string().contains("`flat` has one `minimum_tcb`")
    );
}
