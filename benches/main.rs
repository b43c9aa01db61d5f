//! The figures of docs/performance.md. `scripts/bench` installs the peers and runs this. It reads `/proc`, so it needs Linux.

#![expect(
    clippy::unwrap_used,
    clippy::indexing_slicing,
    clippy::panic,
    reason = "a benchmark fails by panicking"
)]

mod calls;
mod conversation;
mod figures;
mod fleet;
#[expect(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../tests/harness/mod.rs"]
mod harness;
mod ledger;
mod load;
mod peers;
mod processes;
mod revocation;
mod runs;
mod verifying;
mod waiting;

use clap::Parser;
use clap::builder::PossibleValuesParser;
use figures::Figures;

type Section = (&'static str, fn(&mut Figures));

/// The first three give the ratios.
const SECTIONS: [Section; 15] = [
    ("calls", calls::beside_peers),
    ("scale", calls::at_ten_times_the_size),
    ("verify", verifying::beside_peers),
    ("postgres", calls::on_postgresql),
    ("postgres-scale", calls::at_ten_times_the_size_on_postgresql),
    ("conversation", conversation::as_it_grows),
    ("models", conversation::calls_in_flight),
    ("attest", verifying::attestations),
    ("runs", runs::whole_runs),
    ("guests", runs::each_language),
    ("processes", processes::beside_a_bare_program),
    ("revocation", revocation::to_refusal),
    ("soak", calls::soak),
    ("ledger", ledger::of_a_million_entries),
    ("waiting", waiting::runs_that_wait),
];

/// Measures a release build beside Vault, OPA, the sev crate and snpguest
#[derive(Parser)]
#[command(name = "scripts/bench")]
struct Args {
    /// Without any: calls, scale and verify
    #[arg(value_parser = PossibleValuesParser::new(SECTIONS.map(|(name, _)| name)))]
    sections: Vec<String>,
    /// Every section
    #[arg(long, conflicts_with = "sections")]
    all: bool,
    /// Print one JSON object, from each figure's name to its value
    #[arg(long)]
    json: bool,
    /// Cargo passes it.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let args = Args::parse();
    let mut figures = Figures::new(args.json);
    for (index, (name, measure)) in SECTIONS.into_iter().enumerate() {
        let is_usual = args.sections.is_empty() && index < 3;
        if args.all || is_usual || args.sections.iter().any(|asked| asked == name) {
            eprintln!("Measuring `{name}`.");
            measure(&mut figures);
        }
    }
    figures.finish();
}
