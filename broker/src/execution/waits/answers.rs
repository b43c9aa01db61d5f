//! A person answers a run: with input, a review, the end of a takeover, or words for an approver.

use serde_json::{Value, json};
use surety_base::{Code, EntryId, Refusal, RunId};
use surety_ledger::Private;
use surety_project::guardrail::Stage;
use surety_protocol::canonical::StrictJson;
use surety_protocol::{Answer, Wait, WaitKind, WaitStatus};
use surety_store::{Blocker, NoteAct, StoredRun, StoredWait};

use crate::execution::lifecycle::wait::{Act, end_call, set_status};
use crate::execution::runs::unreadable;
use crate::execution::views::unknown_run;
use crate::execution::waits::Waits;
use crate::failure::{Result, refuse, until_committed};
use crate::identity::users::{ADMIN_ROLE, SignedIn};

impl Waits {
    pub(crate) async fn answer(
        &self,
        user: &SignedIn,
        id: &RunId,
        answer: &Answer,
    ) -> Result<Wait> {
        let (run, wait) = until_committed(|| self.try_answer(user, id, answer)).await?;
        self.views.describe_wait(&run, wait).await
    }

    async fn try_answer(
        &self,
        user: &SignedIn,
        id: &RunId,
        answer: &Answer,
    ) -> Result<(StoredRun, StoredWait)> {
        let Some(run) = self.store.run(&user.account.tenant, id).await? else {
            return unknown_run(id);
        };
        let run = self.lifecycle.deepest(run).await?;
        let mut wait = match &run.state.blocker {
            Some(Blocker::Person { wait, .. })
                if answer.wait.as_ref().is_none_or(|meant| meant == wait) =>
            {
                self.store.wait(&run, wait).await?
            }
            _ => {
                self.views.visible_run(user, id).await?;
                return refuse(
                    Code::WrongState,
                    "the run does not wait for this answer: see `surety runs show`",
                );
            }
        };
        if !user.has_any_of(&wait.roles) {
            self.views.visible_run(user, id).await?;
        }
        check_answerer(user, &run, &wait)?;
        let (text, result) = match wait.kind {
            WaitKind::Approval => (Some(for_the_approver(&wait, answer)?), None),
            WaitKind::Review => {
                let comment = answer
                    .value
                    .as_ref()
                    .and_then(Value::as_str)
                    .map(|it| surety_base::excerpt(it, 500));
                (comment, Some(self.for_the_agent(&run, &wait, answer).await?))
            }
            _ => (None, Some(self.for_the_agent(&run, &wait, answer).await?)),
        };
        let (mut change, mut call) =
            self.act_on(user, run, &mut wait, NoteAct::Answer, text).await?;
        wait.notes.last_mut().into_iter().for_each(|note| note.accepted = answer.accept);
        let entry = EntryId::generate();
        let status = match result {
            Some(result) => {
                end_call(&mut change, &mut call, result).map(|()| WaitStatus::Answered)?
            }
            None => self
                .alerts
                .announce_wait(&mut change, &entry, &wait)
                .map(|()| WaitStatus::Pending)?,
        };
        set_status(
            &mut change,
            &mut wait,
            status,
            Some(Act { by: user.person.clone(), entry, private: Private::Answer(answer.clone()) }),
        )?;
        let run = change.run.clone();
        self.commits.commit(change).await?;
        Ok((run, wait))
    }

    async fn for_the_agent(
        &self,
        run: &StoredRun,
        wait: &StoredWait,
        answer: &Answer,
    ) -> Result<std::result::Result<String, Refusal>> {
        let wrong = |fix| {
            refuse(
                Code::InvalidRequest,
                format!("the run waits for a person's {}: {fix}", wait.kind),
            )
        };
        let reply = match (wait.kind, &answer.value, answer.accept) {
            (WaitKind::Review, comment, Some(accepted)) => {
                json!({"accepted": accepted, "comment": comment})
            }
            (WaitKind::Review, _, None) | (WaitKind::Takeover, None, None) => {
                return wrong("say `--accept` or `--decline`");
            }
            // Otherwise a password that was meant for a site could reach the agent.
            (WaitKind::Takeover, Some(_), _) => return wrong("it takes no value"),
            (_, None, Some(false)) => {
                return Ok(Err(Refusal::new(Code::Declined, "the person declined")));
            }
            (WaitKind::Takeover, None, _) => json!({"done": true}),
            (_, Some(value), None | Some(true)) => value.clone(),
            _ => return wrong("give `--value` or `--text`, or else `--decline`"),
        };
        let reply = StrictJson::from_serializable(&reply).map_err(unreadable)?;
        self.bundles.installed(&run.tenant).await?.rules.guard(
            Stage::Input,
            &run.spec.purpose,
            None,
            reply.text(),
        )?;
        if reply.text().len() > run.reply_room() {
            return refuse(Code::TooLarge, "the answer is over the agent's `limits.message_kib`");
        }
        Ok(Ok(wait.reply.apply(reply.into())?))
    }
}

pub(super) fn check_answerer(user: &SignedIn, run: &StoredRun, wait: &StoredWait) -> Result<()> {
    let spec = &run.spec;
    let is_own =
        spec.user.person == user.person || (spec.user.organisation && user.has_role(ADMIN_ROLE));
    match wait.kind {
        WaitKind::Entitlements => refuse(
            Code::WrongState,
            "the run waits for its user to sign in, or for `surety entitlements renew`",
        ),
        WaitKind::Review if !wait.roles.is_empty() && wait.barred.iter().any(|it| user.is(it)) => {
            refuse(
                Code::SeparationOfDuties,
                "you asked for this run, so somebody else must review it",
            )
        }
        _ if wait.kind == WaitKind::Approval || wait.roles.is_empty() => {
            if is_own {
                Ok(())
            } else {
                refuse(Code::MissingRole, "only the run's own user can answer this")
            }
        }
        _ => user.require_role(
            &wait.roles.iter().map(|role| role.as_str()).collect::<Vec<_>>(),
            "answering this",
        ),
    }
}

fn for_the_approver(wait: &StoredWait, answer: &Answer) -> Result<String> {
    match (&answer.value, answer.accept) {
        (Some(Value::String(text)), None)
            if wait.notes.iter().any(|note| note.act == NoteAct::Ask) =>
        {
            Ok(text.clone())
        }
        _ => refuse(
            Code::WrongState,
            "the run waits for an approval, which no answer gives: `--text` only answers an approver's question",
        ),
    }
}
