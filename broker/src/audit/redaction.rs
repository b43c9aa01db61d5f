//! What a run's user sees of its ledger entries: no more than the run itself could show them.

use surety_ledger::{Event, Opened, Private};
use surety_protocol::Code;
use surety_store::StoredRun;

/// Drops each private part that only auditors and admins get. A decision stays, but without
/// looked-up records, outside policies' answers and other users' spending.
pub(super) fn redact(entries: &mut [Opened], run: &StoredRun) {
    let shows_output = !is_output_withheld(run);
    for opened in entries {
        let is_shown = match (&mut opened.private, &opened.entry.event) {
            (Some(Private::Decision { input, shadow, .. }), _) => {
                (input.facts, input.spent, input.opinions, *shadow) = Default::default();
                input.action.lookup_for.is_none()
            }
            (Some(Private::Outcome(_)), Event::Outcome { call, .. }) => {
                call.fact.is_none() && shows_output
            }
            (Some(Private::Handback(_)), _) => shows_output,
            (
                Some(
                    Private::Delegation { .. }
                    | Private::Response { .. }
                    | Private::Unreadable { .. },
                ),
                _,
            ) => true,
            // What a person typed as a reply is recorded whole, before any field is hidden.
            _ => false,
        };
        opened.private.take_if(|_| !is_shown);
    }
}

/// A guardrail or a revocation can refuse an output that the runtime has already signed.
pub(super) fn is_output_withheld(run: &StoredRun) -> bool {
    run.state
        .reason
        .as_ref()
        .is_some_and(|reason| matches!(reason.code, Code::Guardrail | Code::Revoked))
}
