//! What people do on a wait. `calls/waiting.rs` opens one.

mod answers;
mod approvals;

use std::sync::Arc;

use surety_base::Code;
use surety_protocol::{Part, WaitKind, WaitStatus};
use surety_store::{NoteAct, RunChange, Store, StoredCall, StoredNote, StoredRun, StoredWait};

use crate::execution::alerts::Alerts;
use crate::execution::lifecycle::Lifecycle;
use crate::execution::lifecycle::wait::expiry;
use crate::execution::reconciler::Reconciler;
use crate::execution::views::Views;
use crate::failure::{Result, refuse};
use crate::identity::users::SignedIn;
use crate::state::bundles::Bundles;
use crate::state::commits::Commits;
use crate::state::revocations::Revocations;

const MAX_NOTES: usize = 100;
const MAX_NOTE_BYTES: usize = 4000;

pub(crate) struct Waits {
    pub(super) store: Store,
    pub(super) bundles: Arc<Bundles>,
    pub(super) commits: Arc<Commits>,
    pub(super) revocations: Arc<Revocations>,
    pub(super) alerts: Arc<Alerts>,
    pub(super) lifecycle: Arc<Lifecycle>,
    pub(super) views: Arc<Views>,
    pub(super) reconciler: Arc<Reconciler>,
}

/// What the user may do on a pending wait, by the same checks that judge their act.
pub(crate) fn part_of(user: &SignedIn, run: &StoredRun, wait: &StoredWait) -> Part {
    let may_answer = answers::check_answerer(user, run, wait).is_ok();
    let is_asked = wait.notes.last().is_some_and(|note| note.act == NoteAct::Ask);
    match wait.kind {
        WaitKind::Approval if approvals::may_decide(user, wait) => Part::Decides,
        WaitKind::Approval if may_answer && is_asked => Part::Answers,
        WaitKind::Approval if wait.approval.votes.iter().any(|it| user.is(&it.person)) => {
            Part::HasVoted
        }
        WaitKind::Review if may_answer => Part::Decides,
        WaitKind::Input | WaitKind::Takeover if may_answer => Part::Answers,
        _ if wait.barred.iter().any(|it| user.is(it)) || user.is(&run.spec.user.person) => {
            Part::Waits
        }
        _ => Part::Watches,
    }
}

impl Waits {
    /// A change in which `user` acts on a pending wait, with the call that waits.
    async fn act_on(
        &self,
        user: &SignedIn,
        run: StoredRun,
        wait: &mut StoredWait,
        act: NoteAct,
        text: Option<String>,
    ) -> Result<(RunChange, StoredCall)> {
        let call =
            self.lifecycle.waiting_call(&run).await?.filter(|_| wait.status == WaitStatus::Pending);
        let Some(call) = call else {
            return refuse(
                Code::WrongState,
                format!("`{}` is no longer pending: it is {}", wait.id(), wait.status),
            );
        };
        if run.now >= wait.approval.expires {
            return Err(expiry(wait).into());
        }
        let targets =
            [run.targets(), call.targets.clone(), surety_protocol::Target::behind(&user.person)]
                .concat();
        self.revocations.refuse_if_covered(&run.tenant, &targets).await?;
        let is_talk =
            wait.kind == WaitKind::Approval && matches!(act, NoteAct::Ask | NoteAct::Answer);
        if text.as_ref().is_some_and(|text| text.len() > MAX_NOTE_BYTES)
            || (is_talk && wait.notes.len() >= MAX_NOTES)
        {
            return refuse(
                Code::TooLarge,
                format!(
                    "an approval takes {MAX_NOTES} questions and answers, and each text {MAX_NOTE_BYTES} bytes"
                ),
            );
        }
        wait.notes.push(StoredNote {
            by: user.person.clone(),
            at: run.now,
            act,
            text,
            accepted: None,
        });
        let mut change = RunChange::new(run);
        change.change.require_unrevoked(&targets);
        change.change.require_before(wait.approval.expires);
        self.store.remember(&mut change.change, &user.person, &user.account.subject)?;
        Ok((change, call))
    }
}
