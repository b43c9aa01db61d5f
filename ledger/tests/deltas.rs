//! Deltas give back exactly their texts, and stay small for a conversation.

#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

use serde_json::json;
use surety_base::Digest;
use surety_ledger::Delta;

fn size(delta: &Delta) -> usize {
    serde_json::to_string(delta).unwrap().len()
}

fn words(seed: usize) -> String {
    format!("{} – {}", Digest::of(seed.to_string()), Digest::of(format!("more {seed}")))
}

#[test]
fn any_chain_of_edits_resolves_to_its_last_text() {
    let pieces = ["}", "\\n", "\\", "é", "😀", "{\"role\":\"user\"", "", &words(0), &words(1)];
    for seed in 0..300 {
        let mut state = Digest::of(format!("seed {seed}"));
        let mut below = |bound: usize| {
            state = Digest::of(state.as_bytes());
            usize::from(state.as_bytes()[0]) % bound
        };
        let (mut parts, mut last, mut chain) = (Vec::new(), String::new(), Vec::new());
        for _ in 0..8 {
            for _ in 0..below(12) {
                match below(4) {
                    0 if !parts.is_empty() => drop(parts.remove(below(parts.len()))),
                    _ => parts.insert(below(parts.len() + 1), pieces[below(pieces.len())]),
                }
            }
            let text = parts.concat();
            let delta = Delta::between(&last, &text);
            assert_eq!(delta.apply(&last, usize::MAX).unwrap(), text, "seed {seed}");
            chain.insert(0, delta);
            assert_eq!(Delta::resolve(&chain).unwrap(), text, "seed {seed}");
            last = text;
        }
    }
}

#[test]
fn a_turn_costs_what_it_adds_however_the_history_is_kept() {
    let message = |turn: usize| json!({"role": "user", "content": words(turn)});
    let request = |time: usize, turns: std::ops::Range<usize>| {
        let system =
            json!({"role": "system", "content": format!("It is {time}.\n{}", words(0).repeat(20))});
        let messages: Vec<_> = [system].into_iter().chain(turns.map(message)).collect();
        json!({"messages": messages, "tools": [words(1).repeat(20)]}).to_string()
    };
    let in_one_string =
        |turns| json!({"input": (0..turns).map(words).collect::<String>()}).to_string();
    for (kept, base, text) in [
        ("whole", request(0, 0..200), request(0, 0..201)),
        ("with the time", request(0, 0..200), request(1, 0..201)),
        ("in a window", request(0, 0..200), request(0, 1..201)),
        ("in one string", in_one_string(200), in_one_string(201)),
    ] {
        let delta = Delta::between(&base, &text);
        assert!(size(&delta) < 400, "{kept}: {delta:?}");
    }
}

#[test]
fn a_delta_that_does_not_fit_gives_nothing() {
    let delta = |json| serde_json::from_value::<Delta>(json).unwrap();
    for wrong in [json!([[0, 4]]), json!([[0, 2]]), json!([[3, 1]])] {
        assert_eq!(delta(wrong).apply("aé", 100), None);
    }
    assert_eq!(delta(json!([[0, 3], [0, 3]])).apply("aé", 5), None);
    assert_eq!(Delta::resolve(&[delta(json!([[0, 4]])), Delta::whole("aé")]), None);
    assert_eq!(Delta::resolve(&[delta(json!([[0, 1]]))]), None);
}
