//! What an approver can do. None of it grants anything: the run resumes, and its call is decided afresh.

use std::time::Duration;

use surety_base::{Code, EntryId, Refusal, WaitId};
use surety_ledger::Private;
use surety_policy::Vote;
use surety_protocol::canonical::StrictJson;
use surety_protocol::{Need, Response, Scope, Target, Wait, WaitKind, WaitStatus};
use surety_store::{Dependency, NoteAct, StoredRun, StoredWait};

use crate::execution::lifecycle::wait::{Act, end_call, set_status};
use crate::execution::runs::unreadable;
use crate::execution::views::waits::unknown_wait;
use crate::execution::waits::Waits;
use crate::failure::{Failure, Result, refuse, until_committed};
use crate::identity::users::SignedIn;

impl Waits {
    pub(crate) async fn respond(
        &self,
        user: &SignedIn,
        id: &WaitId,
        response: &Response,
    ) -> Result<Wait> {
        let (run, wait) = until_committed(|| self.try_respond(user, id, response)).await?;
        self.views.describe_wait(&run, wait).await
    }

    async fn try_respond(
        &self,
        user: &SignedIn,
        id: &WaitId,
        response: &Response,
    ) -> Result<(StoredRun, StoredWait)> {
        let tenant = &user.account.tenant;
        let found = self
            .store
            .find_wait(tenant, id)
            .await?
            .filter(|(_, wait)| wait.kind == WaitKind::Approval);
        let Some((run, mut wait)) = found else { return unknown_wait(id) };
        let vote = Vote {
            person: user.person.clone(),
            roles: &user.account.roles & &wait.roles,
            sign_in: user.methods.clone(),
            sign_in_seconds: user.authenticated.map(|at| run.now.since(at).as_secs()),
        };
        check_approver(&wait, user, &vote, response)?;
        let bundle = self.bundles.installed(tenant).await?;
        if wait.status == WaitStatus::Pending && wait.approval.policy_version != bundle.version() {
            self.reconciler.reconcile(tenant, &run.id).await?;
            return Err(Failure::Conflict);
        }
        let (act, text) = match response.clone() {
            Response::Approve { comment, .. } => (NoteAct::Approve, comment),
            Response::Reject { comment, .. } => (NoteAct::Reject, comment),
            Response::Ask { question, .. } => (NoteAct::Ask, Some(question)),
            Response::Amend { .. } => (NoteAct::Amend, None),
            _ => return refuse(Code::InvalidRequest, "this broker does not know that act"),
        };
        let (mut change, mut call) = self.act_on(user, run, &mut wait, act, text).await?;
        change.change.require_bundle(bundle.version());
        let entry = EntryId::generate();
        let status = match response {
            Response::Approve { .. } => {
                let status = count(&mut wait, user, &vote)?;
                change
                    .run
                    .state
                    .dependencies
                    .insert(Dependency::Revocable(Target::new(Scope::Subject, &user.person)));
                if status == WaitStatus::Approved {
                    change.run.state.resume();
                }
                status
            }
            Response::Reject { .. } => {
                let rejection = bundle.rules.rejection(id, &wait.input);
                end_call(&mut change, &mut call, Err(rejection.refusal()))?;
                let spec = &change.run.spec;
                let (keys, purpose) = (
                    rejection.keys(&spec.user.person),
                    bundle.rules.project().purposes.get(&spec.purpose),
                );
                if let Some(seconds) = purpose.map(|it| it.rejection_seconds.get()) {
                    change.remember_rejection(
                        &keys,
                        &wait.needs,
                        change.run.now + Duration::from_secs(seconds),
                    )?;
                }
                change.run.state.rejections.push(rejection);
                WaitStatus::Rejected
            }
            Response::Amend { arguments, .. } => {
                let arguments = StrictJson::from_serializable(arguments).map_err(unreadable)?;
                let action = bundle.rules.action(&call.capability, arguments.text())?;
                if action.digest == wait.approval.action
                    || arguments.text().len() > change.run.spec.limits.message_bytes()
                {
                    return refuse(
                        Code::InvalidArguments,
                        "amended arguments must differ, and fit the agent's `limits.message_kib`",
                    );
                }
                (call.waited.amendment, call.arguments) =
                    (Some(arguments.clone()), Some(arguments));
                call.waited.amenders.insert(user.person.clone());
                change.put_call(&call)?;
                change.run.state.due = None;
                change.run.state.resume();
                WaitStatus::Amended
            }
            _ => {
                self.alerts.announce_wait(&mut change, &entry, &wait)?;
                WaitStatus::Pending
            }
        };
        set_status(
            &mut change,
            &mut wait,
            status,
            Some(Act {
                by: user.person.clone(),
                entry,
                private: Private::Response { response: response.clone(), vote },
            }),
        )?;
        let run = change.run.clone();
        self.commits.commit(change).await?;
        Ok((run, wait))
    }
}

pub(super) fn may_decide(user: &SignedIn, wait: &StoredWait) -> bool {
    let mut excluded = wait.barred.iter().chain(wait.approval.votes.iter().map(|it| &it.person));
    user.has_any_of(&wait.roles) && !excluded.any(|it| user.is(it))
}

/// Rejecting or asking needs only the role. Approving or amending also needs the sign-in that the policy asks for.
fn check_approver(
    wait: &StoredWait,
    user: &SignedIn,
    vote: &Vote,
    response: &Response,
) -> std::result::Result<(), Refusal> {
    let (code, message) = if wait.barred.iter().any(|it| user.is(it)) {
        (Code::SeparationOfDuties, "you asked for this action or wrote it, so somebody else must decide; `surety runs cancel` ends your own run".to_owned())
    } else if vote.roles.is_empty() {
        (
            Code::MissingRole,
            format!("this needs {}, and you have no such role", Need::describe(&wait.needs)),
        )
    } else if matches!(response, Response::Reject { .. } | Response::Ask { .. }) {
        return Ok(());
    } else if user.account.machine || wait.needs.iter().any(|need| vote.meets(need)) {
        return user.require_person();
    } else {
        (
            Code::SignInTooWeak,
            format!("this needs {}: sign in again that way", Need::describe(&wait.needs)),
        )
    };
    Err(Refusal::new(code, message))
}

fn count(wait: &mut StoredWait, user: &SignedIn, vote: &Vote) -> Result<WaitStatus> {
    if wait.approval.votes.iter().any(|earlier| user.is(&earlier.person)) {
        return refuse(
            Code::SeparationOfDuties,
            "you have approved this already, and it needs another person",
        );
    }
    let before = wait.approval.missing(&wait.needs);
    wait.approval.votes.push(vote.clone());
    match wait.approval.missing(&wait.needs) {
        0 => Ok(WaitStatus::Approved),
        missing if missing < before => Ok(WaitStatus::Pending),
        _ => refuse(
            Code::MissingRole,
            "your role's approvers are complete, and it waits for another role",
        ),
    }
}
