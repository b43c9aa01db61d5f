//! Waits as people see them.

use surety_base::{Code, WaitId};
use surety_protocol::{Note, Wait, preview};
use surety_store::{NoteAct, StoredNote, StoredRun, StoredWait};

use crate::execution::views::Views;
use crate::failure::{Result, refuse};
use crate::identity::users::SignedIn;

impl Views {
    pub(crate) async fn show_wait(&self, user: &SignedIn, id: &WaitId) -> Result<Wait> {
        let (run, wait) = self.visible_wait(user, id).await?;
        self.describe_wait(&run, wait).await
    }

    pub(crate) async fn visible_wait(
        &self,
        user: &SignedIn,
        id: &WaitId,
    ) -> Result<(StoredRun, StoredWait)> {
        let Some((run, wait)) = self.store.find_wait(&user.account.tenant, id).await? else {
            return unknown_wait(id);
        };
        if !user.has_any_of(&wait.roles) && self.visible_run(user, &run.id).await.is_err() {
            return unknown_wait(id);
        }
        Ok((run, wait))
    }

    /// The run's input, as its agent got it.
    pub(crate) async fn input_of(&self, run: &StoredRun) -> Result<String> {
        Ok(self.store.run_start(run).await?.input)
    }

    /// It shows no looked-up fact, which was read for the policy alone.
    pub(crate) async fn describe_wait(&self, run: &StoredRun, wait: StoredWait) -> Result<Wait> {
        let mut notes = Vec::new();
        for (place, note) in wait.notes.iter().enumerate() {
            let by = self
                .store
                .subject(&run.tenant, &note.by)
                .await?
                .unwrap_or_else(|| note.by.to_string());
            let mut shown = Note::new(by, note.at, note.act.as_str().to_owned(), note.text.clone());
            // Whoever's vote was voided may have approved again since.
            let is_their_vote = |it: &StoredNote| it.act == NoteAct::Approve && it.by == note.by;
            let counts = wait.approval.votes.iter().any(|vote| vote.person == note.by)
                && wait.notes.iter().rposition(is_their_vote) == Some(place);
            (shown.accepted, shown.void) = (note.accepted, is_their_vote(note) && !counts);
            notes.push(shown);
        }
        let (input, approval) = (&wait.input, &wait.approval);
        Ok(surety_protocol::WaitParts {
            id: approval.id.clone(),
            kind: wait.kind,
            status: wait.status,
            run: run.id.clone(),
            step: wait.step,
            user: run.subject.clone(),
            agents: input.delegation.runs().map(|(_, agent, _)| agent.clone()).collect(),
            digest: input.agent.digest,
            attestation: input.workload.trust.clone(),
            assurance: input.assurance(),
            purpose: run.spec.purpose.clone(),
            capability: input.action.capability.clone(),
            arguments: input.action.arguments.value().clone(),
            preview: preview(input.action.arguments.value()),
            action_digest: approval.action,
            policy_version: approval.policy_version,
            risk: wait.risk,
            score: wait.score,
            missing: approval.missing(&wait.needs),
            created: input.now,
            expires: approval.expires,
            rules: wait.rules,
            needs: wait.needs,
            notes,
        }
        .into())
    }
}

pub(crate) fn unknown_wait<T>(id: &WaitId) -> Result<T> {
    refuse(Code::NotFound, format!("there is no approval `{id}` that you may see"))
}
