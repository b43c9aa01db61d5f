//! What a run's model said, and what each call returned.

use surety_base::{Code, Refusal, RunId};
use surety_project::guardrail::Stage;
use surety_protocol::agent::model_text::text_of;
use surety_protocol::runtime::journal::CallResult;
use surety_protocol::{Transcript, TranscriptStep};
use surety_store::StoredRun;

use crate::execution::views::{Views, are_arguments_withheld, is_output_withheld};
use crate::failure::{Result, refuse};
use crate::identity::users::{ADMIN_ROLE, AUDITOR_ROLE, SignedIn};

const PAGE: u32 = 50;

impl Views {
    pub(crate) async fn transcript(
        &self,
        user: &SignedIn,
        id: &RunId,
        after: u32,
    ) -> Result<Transcript> {
        let (run, mut page) = (self.visible_run(user, id).await?, Transcript::default());
        let (steps, end) = self.steps_after(user, &run, after).await?;
        page.steps = steps.into_iter().map(|(_, step)| step).collect();
        page.next = (end < run.state.journal.steps).then_some(end);
        Ok(page)
    }

    /// A page of steps, each with its place in the journal, and the place after them. The run's user gets only the text
    /// that the output rules would let the agent tell them.
    pub(super) async fn steps_after(
        &self,
        user: &SignedIn,
        run: &StoredRun,
        after: u32,
    ) -> Result<(Vec<(u32, TranscriptStep)>, u32)> {
        if run.spec.user.person != user.person {
            user.require_role(
                &[AUDITOR_ROLE, ADMIN_ROLE],
                "reading the transcript of another user's run",
            )?;
        }
        if run.state.forgotten {
            return refuse(
                Code::WrongState,
                "the run's journal was erased with an item that its user forgot",
            );
        }
        let bundle = self.bundles.installed(&run.tenant).await?;
        let may_read = |text: &str| {
            user.sees_all()
                || (!is_output_withheld(run)
                    && bundle.rules.guard(Stage::Output, &run.spec.purpose, None, text).is_ok())
        };
        let (mut steps, end) =
            (Vec::new(), after.saturating_add(PAGE).min(run.state.journal.steps));
        for (position, entry) in (after..end).zip(self.store.journal_part(run, after..end).await?) {
            let mut shown = TranscriptStep::default();
            shown.step = entry.parallel.map_or(position, |it| it.step);
            let Some(call) = self.own_call(run, shown.step).await? else { continue };
            let capability = bundle.rules.project().capabilities.get(call.capability.as_str());
            let is_model = call
                .grant
                .as_ref()
                .map_or(capability.is_some_and(|it| it.model().is_some()), |it| {
                    it.request.is_model
                });
            let hides_arguments =
                is_model || (!user.sees_all() && are_arguments_withheld(run, &call));
            shown.arguments = call
                .arguments
                .filter(|_| !hides_arguments)
                .map(|it| it.value().clone())
                .filter(|it| !it.is_null());
            shown.capability = call.capability;
            match entry.result {
                CallResult::Reply(reply) if is_model => shown.said = Some(text_of(&reply)),
                CallResult::Reply(reply) => shown.reply = Some(reply),
                CallResult::Failure(why) => shown.failure = Some(why),
            }
            let mut texts = shown
                .said
                .iter()
                .chain(&shown.reply)
                .chain(shown.failure.iter().map(|it| &it.message));
            if !texts.all(|text| may_read(text)) {
                (shown.said, shown.reply, shown.withheld) = (None, None, true);
                shown.failure =
                    shown.failure.map(|why| Refusal::new(why.code, "its text is withheld"));
            }
            steps.push((position, shown));
        }
        Ok((steps, end))
    }
}
