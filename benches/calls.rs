//! Authorised calls: each a fresh step, taken through to its durable grant.

use std::time::{Duration, Instant};

use crate::figures::{Figures, forget_peak, memory};
use crate::fleet::{Fleet, WORKLOADS, site_with};
use crate::harness::{Cluster, Process};
use crate::load::{Contender, Summary, compare};
use crate::peers::Peer;

const AGENTS: usize = 2000;
const TURN: Duration = Duration::from_secs(1);
/// So short that a turn is one round.
const ONE_ROUND: Duration = Duration::from_millis(1);

fn peak(process: &Process) -> f64 {
    memory(process.id(), "VmHWM").unwrap()
}

fn note(figures: &mut Figures, name: &str, connections: usize, summary: &Summary) {
    figures.note(format!("{name}_per_second_at_{connections}"), summary.rate);
    figures.note(format!("{name}_median_ms_at_{connections}"), summary.latency);
}

/// Each has ours, Vault's and OPA's.
fn note_ratios(figures: &mut Figures, prefix: &str, alone: &[Summary; 3], crowded: &[Summary; 3]) {
    figures.note(format!("{prefix}authorize_vs_vault"), crowded[0].rate / crowded[1].rate);
    figures.note(format!("{prefix}authorize_vs_opa"), crowded[0].rate / crowded[2].rate);
    figures.note(format!("{prefix}latency_vs_vault"), alone[1].latency / alone[0].latency);
}

/// The outcomes of the calls that were last compared, and then calls that all draw on one total.
fn note_outcomes_and_contention(figures: &mut Figures, name: &str, fleet: &mut Fleet) {
    let outcomes = Summary::of(fleet.outcomes.last_chunk::<5>().unwrap());
    note(figures, &format!("{name}_outcomes"), WORKLOADS, &outcomes);
    fleet.is_contended = true;
    let contended = Summary::of(&[(); 3].map(|()| fleet.measure(WORKLOADS, ONE_ROUND)));
    note(figures, &format!("{name}_contended"), WORKLOADS, &contended);
    fleet.is_contended = false;
}

pub(crate) fn beside_peers(figures: &mut Figures) {
    let site = site_with(AGENTS);
    let (mut fleet, mut vault, mut opa) = (Fleet::at(&site), Peer::vault(), Peer::opa());
    let broker = site.broker.as_ref().unwrap();
    figures.note("broker_set_up_peak_mb", peak(broker));
    [broker, &vault.process, &opa.process].map(Process::id).into_iter().for_each(forget_peak);
    let [alone, crowded] = [(1, TURN / 2), (WORKLOADS, TURN)].map(|(connections, turn)| {
        let summaries = compare([&mut fleet, &mut vault, &mut opa], connections, turn);
        for (name, summary) in ["sqlite", "vault", "opa"].iter().zip(&summaries) {
            note(figures, name, connections, summary);
        }
        summaries
    });
    note_ratios(figures, "", &alone, &crowded);
    note_outcomes_and_contention(figures, "sqlite", &mut fleet);
    figures.note("broker_peak_mb", peak(broker));
    figures.note("broker_own_code_mb", memory(broker.id(), "RssFile").unwrap());
    figures.note("vault_peak_mb", peak(&vault.process));
    figures.note("opa_peak_mb", peak(&opa.process));
}

/// The small ledger ends with no more than a tenth of what the large one begins with.
pub(crate) fn at_ten_times_the_size(figures: &mut Figures) {
    let sites = [AGENTS, 10 * AGENTS].map(site_with);
    let [mut small_old, mut large_old] = sites.each_ref().map(Fleet::at);
    small_old.fill_ledger(10_000);
    // A new fleet's starts and claims, and six rounds of 2,048 grants and their outcomes.
    large_old.fill_ledger(10 * (small_old.entries() + 4200 + 6 * 4096));
    // Filling leaves the large broker's runs far longer than the small one's, so both get new ones.
    let [mut small, mut large] = sites.each_ref().map(Fleet::at);
    let at_first = large.entries();
    let [before, after, of_long_runs] =
        compare([&mut small, &mut large, &mut large_old], WORKLOADS, ONE_ROUND);
    assert!(at_first >= 10 * small.entries());
    figures.note("scale_large_entries", at_first as f64);
    note(figures, "scale_small", WORKLOADS, &before);
    note(figures, "scale_large", WORKLOADS, &after);
    figures.note("scale_10x", after.rate / before.rate);
    figures.note("scale_10x_with_long_runs", of_long_runs.rate / before.rate);
    figures.note("scale_large_broker_peak_mb", peak(sites[1].broker.as_ref().unwrap()));
}

pub(crate) fn on_postgresql(figures: &mut Figures) {
    let mut cluster = Cluster::from(site_with(AGENTS)).unwrap();
    assert_eq!(cluster.database.query("SHOW fsync"), ["on"]);
    let mut fleet = Fleet::at(&cluster);
    fleet.urls = cluster.urls.to_vec();
    let (mut vault, mut opa) = (Peer::vault(), Peer::opa());
    for name in ["postgres_two_replicas", "postgres_one_replica"] {
        let [alone, crowded] = [(1, TURN / 2), (WORKLOADS, TURN)].map(|(connections, turn)| {
            let summaries = compare([&mut fleet, &mut vault, &mut opa], connections, turn);
            note(figures, name, connections, &summaries[0]);
            summaries
        });
        note_ratios(figures, &format!("{name}_"), &alone, &crowded);
        note_outcomes_and_contention(figures, name, &mut fleet);
        cluster.replicas[1] = None;
        fleet.urls.truncate(1);
    }
}

/// Ten minutes of calls and outcomes.
pub(crate) fn soak(figures: &mut Figures) {
    let site = site_with(AGENTS);
    let (mut fleet, broker) = (Fleet::at(&site), site.broker.as_ref().unwrap());
    forget_peak(broker.id());
    for minute in 1..=10 {
        let (started, mut samples) = (Instant::now(), Vec::new());
        while started.elapsed() < Duration::from_secs(60) {
            samples.push(fleet.measure(WORKLOADS, TURN));
        }
        figures.note(format!("soak_minute_{minute}_per_second"), Summary::of(&samples).rate);
        figures.note(format!("soak_minute_{minute}_mb"), memory(broker.id(), "VmRSS").unwrap());
    }
    figures.note("soak_peak_mb", peak(broker));
    figures.note("soak_entries", fleet.entries() as f64);
    figures.note("soak_database_mb", site.path("surety.db").metadata().unwrap().len() as f64 / 1e6);
}
