use surety_base::Code;

use super::{SKIPPED, check_debug, check_listed, check_measurement, one_of};
use crate::Genuine;
use crate::check::Checks;
use crate::profile::{Permission, SnpReference};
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
        let lacking = self.policy_must_require.iter().filter(|it| policy >> (**it as u8) & 1 == 0);
        let faults: String = excess
            .map(|(_, name)| format!(", which allows `{name}`"))
            .chain(lacking.map(|it| format!(", which lacks {it:?}")))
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
        let Some(minimum) = self.minimum_tcb.values() else {
            return checks.skip("snp.minimum_tcb", SKIPPED);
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
}
