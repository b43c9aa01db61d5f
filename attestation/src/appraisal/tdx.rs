use surety_base::Code;

use super::{SKIPPED, among, check_debug, check_listed, check_measurement, one_of};
use crate::Genuine;
use crate::check::Checks;
use crate::profile::{Dated, Rtmrs, TdxReference};
use crate::tdx::{Allowance, FIRMWARES_RTMRS, Report, TcbStatus};

const EVENT_LOG: &str = "tdx.event_log";

pub(super) fn check_defaults(report: &Report, genuine: &Genuine, checks: &mut Checks) {
    check_debug("tdx.debug", report.allows_debug(), false, checks);
    // Neither lets anyone take the guest's memory.
    check_attributes(report, &[Allowance::ServiceTd, Allowance::PendingVe], checks);
    check_status(report, &[TcbStatus::UpToDate], genuine, checks);
    check_event_log(report, |_| true, checks);
}

impl TdxReference {
    pub(super) fn check(&self, report: &Report, genuine: &Genuine, checks: &mut Checks) {
        let allowed = &self.attributes_may_allow;
        check_debug(
            "tdx.debug",
            report.allows_debug(),
            allowed.contains(&Allowance::Debug),
            checks,
        );
        check_attributes(report, allowed, checks);
        match self.tcb_status.values() {
            None => checks.skip("tdx.tcb_status", SKIPPED),
            Some(allowed) => check_status(report, allowed, genuine, checks),
        }
        check_measurement("tdx.measurement", &self.measurements, report.mrtd(), genuine, checks);
        check_listed("tdx.config_id", &self.config_ids, &report.body.mrconfigid, checks);
        let sets = self.rtmrs.values();
        match sets {
            None => checks.skip("tdx.rtmrs", SKIPPED),
            Some(sets) => check_sets(sets, report, genuine, checks),
        }
        let is_named =
            |index| sets.into_iter().flatten().any(|set| set.value.0.contains_key(&index));
        check_event_log(report, is_named, checks);
    }
}

fn check_attributes(report: &Report, allowed: &[Allowance], checks: &mut Checks) {
    let excess =
        Allowance::NAMED.into_iter().filter(|(it, _)| report.allows(*it) && !allowed.contains(it));
    let faults: String = excess.map(|(_, name)| format!(", which allows `{name}`")).collect();
    checks.require(
        "tdx.attributes",
        faults.is_empty(),
        Code::GuestPolicy,
        "only what a profile's `attributes_may_allow` lists",
        format!("{:#x}{faults}", report.body.attributes),
    );
}

fn check_status(report: &Report, allowed: &[TcbStatus], genuine: &Genuine, checks: &mut Checks) {
    let tcb = match &report.tcb {
        Ok(tcb) => tcb,
        Err(why) => return checks.lack("tdx.tcb_status", why),
    };
    let advisories: String = tcb.advisories.iter().map(|id| format!(", {id}")).collect();
    checks.require(
        "tdx.tcb_status",
        allowed.contains(&tcb.status),
        Code::TcbTooOld,
        one_of(allowed.iter().map(TcbStatus::to_string)),
        format!("{}{advisories}", tcb.status),
    );
    if !genuine.tdx_revocation_checked {
        let why = "a status counts only with both of Intel's current revocation lists, and they are not at hand";
        checks.lack("tdx.revocation", why);
    }
}

fn check_sets(sets: &[Dated<Rtmrs>], report: &Report, genuine: &Genuine, checks: &mut Checks) {
    let differences = |set: &Rtmrs| -> Vec<_> {
        let pairs = report.rtmrs().iter().enumerate();
        let named = pairs.filter_map(|(index, quoted)| Some((index, *set.0.get(&index)?, *quoted)));
        named.filter(|(_, wanted, quoted)| wanted != quoted).collect()
    };
    let (holds, ended) = among(sets, genuine, |set| differences(set).is_empty());
    let closest = sets.iter().map(|set| differences(&set.value)).min_by_key(Vec::len);
    let (expected, actual) = match closest.unwrap_or_default().first() {
        Some((index, wanted, quoted)) => {
            (format!("RTMR {index} = {}", hex::encode(wanted)), hex::encode(quoted))
        }
        None => ("a listed set of RTMRs".to_owned(), format!("a listed set{ended}")),
    };
    checks.require("tdx.rtmrs", holds, Code::WrongPcr, expected, actual);
}

fn check_event_log(report: &Report, is_named: impl Fn(usize) -> bool, checks: &mut Checks) {
    let Some(logged) = &report.logged else {
        return checks.skip(EVENT_LOG, "no events came with the quote");
    };
    let pairs = logged.iter().zip(report.rtmrs()).enumerate().take(FIRMWARES_RTMRS);
    let judged: Vec<_> = pairs.filter(|(index, _)| is_named(*index)).collect();
    let differing = judged.iter().find(|(_, (replayed, quoted))| replayed != quoted);
    let (expected, actual) = match differing {
        None if judged.is_empty() => {
            return checks.skip(EVENT_LOG, "the profile names none of its RTMRs");
        }
        None => {
            ("a replay that gives the quoted RTMRs".to_owned(), format!("{} of them", judged.len()))
        }
        Some((index, (replayed, quoted))) => {
            (format!("RTMR {index} = {}", hex::encode(quoted)), hex::encode(replayed))
        }
    };
    checks.require(EVENT_LOG, differing.is_none(), Code::EventLogMismatch, expected, actual);
}
