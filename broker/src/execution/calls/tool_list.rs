//! Telling an agent which capabilities it could use.

use surety_base::{Code, Refusal};
use surety_protocol::runtime::call::Next;
use surety_protocol::runtime::journal::{CallResult, JournalEntry};

use crate::execution::calls::plan::Plan;
use crate::execution::calls::step::Step;
use crate::failure::{Result, internal};

impl Step<'_> {
    /// Journaled like any reply, so a resumed agent sees the same list.
    pub(super) async fn list_tools(&self) -> Result<Plan<'_>> {
        let (spec, rules) = (&self.run.spec, &self.bundle.rules);
        let own =
            &spec.delegation.as_ref().ok_or_else(|| internal("a denied run was claimed"))?.own;
        let tools = rules.tools(
            &own.authority,
            own.trust,
            &spec.purpose,
            &self.bundle.workload(self.workload),
        );
        let tools = self
            .path
            .revocations
            .unrevoked(tools, &self.run.tenant, &spec.user.person, rules.project())
            .await?;
        let result = match serde_json::to_string(&tools).map_err(internal)? {
            list if list.len() <= self.run.reply_room() => CallResult::Reply(list),
            _ => CallResult::Failure(Refusal::new(
                Code::ReplyTooLarge,
                "the list of tools is over the agent's `limits.message_kib`",
            )),
        };
        let entry = JournalEntry {
            request: self.asked.digest,
            result,
            head: Default::default(),
            at: self.run.now,
            parallel: None,
        };
        let mut change = self.change();
        let entry = change.append_journal(self.number(), entry, false)?;
        Ok(Plan::commit(change, Next::Continue(entry)))
    }
}
