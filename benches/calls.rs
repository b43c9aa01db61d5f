//! Authorised calls: each a fresh step, taken through to its durable grant.

use std::time::{Duration, Instant};

use crate::figures::{Figures, database_bytes, forget_peak, memory};
use crate::fleet::{Fleet, WORKLOADS, site_with};
use crate::harness::{Cluster, Process, Site};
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

/// From the number of entries and the database's size, at two times. A call has two entries.
fn per_call(before: (u64, f64), after: (u64, f64)) -> f64 {
    2.0 * (after.1 - before.1) / (after.0 - before.0) as f64
}

/// Each has ours, Vault's and OPA's.
fn note_ratios(figures: &mut Figures, prefix: &str, alone: &[Summary; 3], crowded: &[Summary; 3]) {
    figures.note(format!("{prefix}authorize_vs_vault"), crowded[0].rate / crowded[1].rate);
    figures.note(format!("{prefix}authorize_vs_opa"), crowded[0].rate / crowded[2].rate);
    figures.note(format!("{prefix}latency_vs_vault"), alone[1].latency / alone[0].latency);
}

/// The outcomes of the calls that were last compared, and then calls that all draw on one total. Returns their rate over `plain`.
fn note_outcomes_and_contention(
    figures: &mut Figures,
    name: &str,
    fleet: &mut Fleet,
    plain: &Summary,
) -> f64 {
    let outcomes = Summary::of(fleet.outcomes.last_chunk::<5>().unwrap());
    note(figures, &format!("{name}_outcomes"), WORKLOADS, &outcomes);
    fleet.is_contended = true;
    let contended = Summary::of(&[(); 3].map(|()| fleet.measure(WORKLOADS, TURN)));
    note(figures, &format!("{name}_contended"), WORKLOADS, &contended);
    let briefly = Summary::of(&[(); 3].map(|()| fleet.measure(WORKLOADS, ONE_ROUND)));
    figures.note(format!("{name}_contended_for_one_round_vs_plain"), briefly.rate / plain.rate);
    fleet.is_contended = false;
    figures.note(format!("{name}_contended_vs_plain"), contended.rate / plain.rate);
    contended.rate / plain.rate
}

pub(crate) fn beside_peers(figures: &mut Figures) {
    let site = site_with(AGENTS);
    let (mut fleet, mut vault, mut opa) = (Fleet::at(&site), Peer::vault(), Peer::opa());
    let broker = site.broker.as_ref().unwrap();
    figures.note("broker_set_up_peak_mb", peak(broker));
    [broker, &vault.process, &opa.process].map(Process::id).into_iter().for_each(forget_peak);
    let before = (fleet.entries(), database_bytes(&site));
    let [alone, crowded] = [(1, TURN / 2), (WORKLOADS, TURN)].map(|(connections, turn)| {
        let summaries = compare([&mut fleet, &mut vault, &mut opa], connections, turn);
        for (name, summary) in ["sqlite", "vault", "opa"].iter().zip(&summaries) {
            note(figures, name, connections, summary);
        }
        summaries
    });
    note_ratios(figures, "", &alone, &crowded);
    figures.note("bytes_per_call", per_call(before, (fleet.entries(), database_bytes(&site))));
    let contended = note_outcomes_and_contention(figures, "sqlite", &mut fleet, &crowded[0]);
    figures.note_worst("contended_vs_plain", contended);
    figures.note("broker_peak_mb", peak(broker));
    figures.note("broker_own_code_mb", memory(broker.id(), "RssFile").unwrap());
    figures.note("vault_peak_mb", peak(&vault.process));
    figures.note("opa_peak_mb", peak(&opa.process));
}

pub(crate) fn at_ten_times_the_size(figures: &mut Figures) {
    let sites = [AGENTS, 10 * AGENTS].map(site_with);
    compare_sizes(figures, "", sites.each_ref(), |_, _| {});
    figures.note("scale_large_broker_peak_mb", peak(sites[1].broker.as_ref().unwrap()));
}

/// With one replica, and a server for each size.
pub(crate) fn at_ten_times_the_size_on_postgresql(figures: &mut Figures) {
    let mut clusters =
        [AGENTS, 10 * AGENTS].map(|agents| Cluster::from(site_with(agents)).unwrap());
    clusters.iter_mut().for_each(|cluster| cluster.replicas[1] = None);
    let direct = |size: usize, fleet: &mut Fleet| fleet.urls = vec![clusters[size].urls[0].clone()];
    compare_sizes(figures, "postgres_", clusters.each_ref().map(|it| &it.site), direct);
}

/// The small ledger ends with no more than a tenth of what the large one begins with.
fn compare_sizes(
    figures: &mut Figures,
    prefix: &str,
    sites: [&Site; 2],
    aim: impl Fn(usize, &mut Fleet),
) {
    let fleets = || {
        [0, 1].map(|size| {
            let mut fleet = Fleet::at(sites[size]);
            aim(size, &mut fleet);
            fleet
        })
    };
    let [mut small_old, mut large_old] = fleets();
    small_old.fill_ledger(10_000);
    // A new fleet's starts and claims, and six rounds of 2,048 grants and their outcomes.
    large_old.fill_ledger(10 * (small_old.entries() + 4200 + 6 * 4096));
    // Filling leaves the large broker's runs far longer than the small one's, so both get new ones.
    let [mut small, mut large] = fleets();
    let at_first = large.entries();
    let [before, after, of_long_runs] =
        compare([&mut small, &mut large, &mut large_old], WORKLOADS, ONE_ROUND);
    assert!(at_first >= 10 * small.entries());
    figures.note(format!("{prefix}scale_large_entries"), at_first as f64);
    note(figures, &format!("{prefix}scale_small"), WORKLOADS, &before);
    note(figures, &format!("{prefix}scale_large"), WORKLOADS, &after);
    figures.note(format!("{prefix}scale_10x"), after.rate / before.rate);
    figures.note(format!("{prefix}scale_10x_with_long_runs"), of_long_runs.rate / before.rate);
}

pub(crate) fn on_postgresql(figures: &mut Figures) {
    let mut cluster = Cluster::from(site_with(AGENTS)).unwrap();
    assert_eq!(cluster.database.query("SHOW fsync"), ["on"]);
    let mut fleet = Fleet::at(&cluster);
    fleet.urls = cluster.urls.to_vec();
    let (mut vault, mut opa) = (Peer::vault(), Peer::opa());
    let size = |cluster: &Cluster| {
        cluster.database.query("SELECT pg_database_size('surety')")[0].parse().unwrap()
    };
    let before = (fleet.entries(), size(&cluster));
    for name in ["postgres_two_replicas", "postgres_one_replica"] {
        let [alone, crowded] = [(1, TURN / 2), (WORKLOADS, TURN)].map(|(connections, turn)| {
            let summaries = compare([&mut fleet, &mut vault, &mut opa], connections, turn);
            note(figures, name, connections, &summaries[0]);
            summaries
        });
        note_ratios(figures, &format!("{name}_"), &alone, &crowded);
        let contended = note_outcomes_and_contention(figures, name, &mut fleet, &crowded[0]);
        if fleet.urls.len() == 1 {
            figures.note_worst("contended_vs_plain", contended);
        }
        cluster.replicas[1] = None;
        fleet.urls.truncate(1);
    }
    figures.note("postgres_bytes_per_call", per_call(before, (fleet.entries(), size(&cluster))));
}

/// Ten minutes of calls and outcomes.
pub(crate) fn soak(figures: &mut Figures) {
    let site = site_with(AGENTS);
    let (mut fleet, broker) = (Fleet::at(&site), site.broker.as_ref().unwrap());
    forget_peak(broker.id());
    let mut rates = Vec::new();
    for minute in 1..=10 {
        let (started, mut samples) = (Instant::now(), Vec::new());
        while started.elapsed() < Duration::from_secs(60) {
            samples.push(fleet.measure(WORKLOADS, TURN));
        }
        rates.push(Summary::of(&samples).rate);
        figures.note(format!("soak_minute_{minute}_per_second"), rates[minute - 1]);
        figures.note(format!("soak_minute_{minute}_mb"), memory(broker.id(), "VmRSS").unwrap());
    }
    figures.note("soak_last_vs_first", rates[9] / rates[0]);
    figures.note("soak_peak_mb", peak(broker));
    figures.note("soak_entries", fleet.entries() as f64);
    figures.note("soak_database_mb", site.path("surety.db").metadata().unwrap().len() as f64 / 1e6);
}
