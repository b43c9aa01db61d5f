//! The harnesses, on seeded changes to their good inputs.

use rand_chacha::ChaCha20Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

use crate::{Target, TextTarget};

const CHANGES_PER_SAMPLE: usize = 120;
const EDITS_PER_SAMPLE: usize = 600;

fn change(sample: &[u8], random: &mut ChaCha20Rng) -> Vec<u8> {
    let mut below = |bound: usize| random.next_u32() as usize % bound;
    let mut bytes = sample.to_vec();
    // Lengths and counts gather at the start.
    let reach = if below(2) == 0 { bytes.len().min(160) } else { bytes.len() };
    let start = below(reach);
    let end = bytes.len().min(start + 1 + below(8));
    match below(5) {
        0 => bytes[start] ^= 1 << below(8),
        1 => bytes.truncate(start),
        2 => bytes[start..end].fill([0, 0x7F, 0xFF][below(3)]),
        3 => drop(bytes.drain(start..end)),
        _ => drop(bytes.splice(start..start, sample[start..end].to_vec())),
    }
    bytes
}

#[test]
fn no_change_panics_or_alters_what_is_accepted() {
    let mut random = ChaCha20Rng::seed_from_u64(7);
    for (target, name) in Target::ALL {
        for sample in target.samples() {
            assert!(target.accepts(&sample), "{name} refuses its own sample");
            let refused = (0..CHANGES_PER_SAMPLE)
                .filter(|_| !target.accepts(&change(&sample, &mut random)))
                .count();
            assert!(refused > 0, "{name} accepts anything");
        }
    }
}

#[test]
fn no_truncation_of_signed_bytes_is_accepted() {
    for target in [Target::SnpReport, Target::Quote, Target::NitroDocument] {
        for sample in target.samples() {
            assert!(
                (0..sample.len()).all(|length| !target.accepts(&sample[..length])),
                "{target:?}"
            );
        }
    }
}

/// Changes that keep text readable, so that many of the results get past the syntax.
fn edit(sample: &[u8], random: &mut ChaCha20Rng) -> Vec<u8> {
    const SIGNIFICANT: &[u8] = b"[]{}%&=|+-^$\\/#?.,:;*\" \n01az";
    let mut bytes = sample.to_vec();
    for _ in 0..=random.next_u32() % 2 {
        let at = random.next_u32() as usize % bytes.len();
        let replaced = (random.next_u32() as usize % 2).min(bytes.len() - at);
        bytes.splice(
            at..at + replaced,
            [SIGNIFICANT[random.next_u32() as usize % SIGNIFICANT.len()]],
        );
    }
    bytes
}

#[test]
fn no_edit_of_a_text_panics_or_breaks_what_holds_of_those_accepted() {
    let mut random = ChaCha20Rng::seed_from_u64(7);
    for (target, name) in TextTarget::ALL {
        for sample in target.samples() {
            assert!(target.accepts(&sample), "{name} refuses its own sample");
            let accepted = (0..EDITS_PER_SAMPLE)
                .filter(|_| target.accepts(&edit(&sample, &mut random)))
                .count();
            assert!((10..EDITS_PER_SAMPLE).contains(&accepted), "{name} accepts {accepted} edits");
        }
    }
}
