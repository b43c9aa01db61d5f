//! What a run's user sees of its ledger entries: no more than the run itself could show them.

use std::collections::BTreeSet;

use surety_ledger::{Event, Opened, Private};
use surety_protocol::canonical::StrictJson;
use surety_store::StoredRun;

use crate::audit::search::Search;
use crate::execution::views::{are_arguments_withheld, is_output_withheld};
use crate::failure::{Result, internal};

impl Search {
    /// Drops each private part that only auditors and admins get. A decision stays, but without
    /// looked-up records, outside policies' answers and other users' spending.
    pub(super) async fn redact(&self, entries: &mut [Opened], run: &StoredRun) -> Result<()> {
        let calls = match run.state.was_ended_by_a_guardrail() {
            true => self.store.call_outlines(run, 0..=u32::MAX).await?,
            false => Vec::new(),
        };
        let hidden: BTreeSet<_> = calls
            .iter()
            .map(|it| &it.call)
            .filter(|it| it.fact.is_none() && are_arguments_withheld(run, it))
            .map(|it| it.step)
            .collect();
        let shows_output = !is_output_withheld(run);
        for opened in entries {
            let hides_arguments =
                opened.entry.event.call().is_some_and(|it| hidden.contains(&it.step));
            let is_shown = match (&mut opened.private, &opened.entry.event) {
                (Some(Private::Decision { input, shadow, .. }), _) => {
                    (input.facts, input.spent, input.external, *shadow) = Default::default();
                    if hides_arguments {
                        input.action.arguments = StrictJson::canonical("{}").map_err(internal)?;
                        input.action.resources.clear();
                    }
                    input.action.lookup_for.is_none()
                }
                (Some(Private::Outcome(_)), Event::Outcome { call, .. }) => {
                    call.fact.is_none() && shows_output
                }
                (Some(Private::Handback(_)), _) => shows_output,
                (Some(Private::Unreadable { .. }), _) => !hides_arguments,
                (Some(Private::Delegation { .. } | Private::Response { .. }), _)
                | (Some(Private::Reason(_)), Event::Stop { .. }) => true,
                // What a person typed as a reply is recorded whole, before any field is hidden.
                _ => false,
            };
            opened.private.take_if(|_| !is_shown);
        }
        Ok(())
    }
}
