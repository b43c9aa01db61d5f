use surety_base::Code;

use super::{SKIPPED, check_debug, check_listed, check_measurement, one_of};
use crate::Genuine;
use crate::azure;
use crate::check::Checks;
use crate::profile::{Expect, MinimumTcb, Permission, Protection, SnpReference};
use crate::snp::{Report, is_known_version};

pub(super) fn check_defaults(report: &Report, checks: &mut Checks) {
    check_debug("snp.debug", report.allows_debug(), false, checks);
    // Whatever the host names as that agent can take the guest's memory.
    let has_agent = Permission::MigrationAgent.is_in(report.policy());
    checks.require(
        "snp.guest_policy",
        !has_agent,
        Code::GuestPolicy,
        "no migration agent, unless a profile allows one",
        format!(
            "{:#x}{}",
            report.policy(),
            if has_agent { ", which allows `migration_agent`" } else { "" }
        ),
    );
}

impl SnpReference {
    pub(super) fn check(&self, report: &Report, genuine: &Genuine, checks: &mut Checks) {
        // The roots may have been another profile's.
        if !is_known_version(report.version(), &self.extra_versions) {
            checks.require(
                "snp.extra_version",
                false,
                Code::UnsupportedEvidence,
                "a version in `extra_versions`",
                report.version(),
            );
        }
        if self.revocation.values().is_some() && !genuine.snp_revocation_checked {
            checks.lack(
                "snp.revocation",
                "the profile requires a current revocation list, and none is at hand",
            );
        }
        let may_debug = self.policy_may_allow.contains(&Permission::Debug);
        check_debug("snp.debug", report.allows_debug(), may_debug, checks);
        self.check_policy(report, checks);
        match self.vmpl.values() {
            None => checks.skip("snp.vmpl", SKIPPED),
            Some(vmpl) => drop(checks.require(
                "snp.vmpl",
                vmpl.get() == u64::from(report.vmpl()),
                Code::GuestPolicy,
                vmpl.get(),
                report.vmpl(),
            )),
        }
        self.check_tcb(report, checks);
        self.check_mitigations(report, checks);
        self.check_id_block(report, genuine, checks);
        check_measurement(
            "snp.measurement",
            &self.measurements,
            report.measurement(),
            genuine,
            checks,
        );
        check_listed("snp.host_data", &self.host_data, report.host_data(), checks);
        match report.cloud_provider() {
            None => checks.skip("snp.cloud_provider", "a chip's own key signed the report"),
            Some(name) => {
                let holds = self.cloud_providers.iter().any(|known| known == name);
                checks.require(
                    "snp.cloud_provider",
                    holds,
                    Code::NotEnrolled,
                    one_of(self.cloud_providers.clone()),
                    name,
                );
            }
        }
    }

    fn check_policy(&self, report: &Report, checks: &mut Checks) {
        let policy = report.policy();
        let excess = Permission::NAMED
            .into_iter()
            .filter(|(it, _)| it.is_in(policy) && !self.policy_may_allow.contains(it));
        let lacking = Protection::NAMED
            .into_iter()
            .filter(|(it, _)| self.policy_must_require.contains(it) && !it.is_in(policy));
        let faults: String = excess
            .map(|(_, name)| format!(", which allows `{name}`"))
            .chain(lacking.map(|(_, name)| format!(", which lacks `{name}`")))
            .collect();
        let expected = "only `policy_may_allow`, and all of `policy_must_require`";
        checks.require(
            "snp.guest_policy",
            faults.is_empty(),
            Code::GuestPolicy,
            expected,
            format!("{policy:#x}{faults}"),
        );
    }

    fn check_tcb(&self, report: &Report, checks: &mut Checks) {
        let product = report.product();
        let minimum = match self.minimum_tcb.values() {
            None => return checks.skip("snp.minimum_tcb", SKIPPED),
            Some(MinimumTcb::ForAll(minimum)) => minimum,
            Some(MinimumTcb::ByProduct(all)) => match all.get(product) {
                Some(minimum) => minimum,
                None => {
                    let named = one_of(all.0.iter().map(|(it, _)| it.to_string()));
                    let actual = format!("{product}, which has no `minimum_tcb.{}`", product.key());
                    checks.require("snp.minimum_tcb", false, Code::WrongPlatform, named, actual);
                    return;
                }
            },
        };
        let reported = ("reported", report.reported_tcb());
        let levels =
            [reported, ("committed", report.committed_tcb()), ("launch", report.launch_tcb())];
        let too_old = levels.into_iter().find(|(_, tcb)| !tcb.meets(*minimum));
        let (kind, tcb) = too_old.unwrap_or(reported);
        checks.require(
            "snp.minimum_tcb",
            too_old.is_none(),
            Code::TcbTooOld,
            format!("at least {minimum}"),
            format!("{kind} TCB {tcb}"),
        );
    }

    fn check_mitigations(&self, report: &Report, checks: &mut Checks) {
        if matches!(self.alias_check, Some(Expect::Only(_))) {
            let expected = "a completed check for aliased memory (bit 5)";
            let (holds, actual) =
                (report.has_alias_check(), format!("platform info {:#x}", report.platform_info));
            checks.require("snp.alias_check", holds, Code::TcbTooOld, expected, actual);
        } else {
            checks.skip("snp.alias_check", "the profile does not require it");
        }
        let Some(wanted) = self.mitigations.get(report.product()) else {
            return checks.skip("snp.mitigations", "the profile requires none of this product");
        };
        let actual = match report.mitigation_vectors {
            Some([launch, current]) => format!("{launch:#x} at launch, and {current:#x} now"),
            None => format!("a report of version {}, which has no vectors", report.version()),
        };
        let (holds, expected) =
            (report.mitigations() & wanted == *wanted, format!("all of {wanted:#x}"));
        checks.require("snp.mitigations", holds, Code::TcbTooOld, expected, actual);
    }

    fn check_id_block(&self, report: &Report, genuine: &Genuine, checks: &mut Checks) {
        let Some(minimum) = self.minimum_guest_svn else {
            let why = "the profile lists no `id_keys`";
            return ["snp.id_key", "snp.guest_svn"].into_iter().for_each(|it| checks.skip(it, why));
        };
        let listed = (report.id_block)
            .filter(|block| self.id_keys.iter().any(|key| key.0 == block.key_digest));
        let expected = one_of(self.id_keys.iter().map(|key| hex::encode(&key.0)));
        let actual =
            report.id_block.map_or("no ID block".to_owned(), |it| hex::encode(it.key_digest));
        checks.require("snp.id_key", listed.is_some(), Code::WrongMeasurement, expected, actual);
        if let Some(block) = listed {
            let found = match genuine.azure {
                Some(_) => azure::firmware_version(block.guest_svn),
                None => block.guest_svn,
            };
            let expected = format!("at least {minimum}");
            checks.require("snp.guest_svn", found >= minimum, Code::TcbTooOld, expected, found);
        }
    }
}
