//! A user delegates part of their authority to a new run.

use surety_ledger::{Event, Private};
use surety_policy::User;
use surety_protocol::canonical::{self, CanonicalJson};
use surety_protocol::claim::{REPLAY_VERSION, RunStart};
use surety_protocol::{
    Bytes, Code, Digest, EntryId, Fault, Refusal, Run, RunRequest, RunStatus, random,
};
use surety_store::Charter;

use crate::Broker;
use crate::failure::{Result, refuse, until_committed};
use crate::users::SignedIn;

impl Broker {
    pub(crate) async fn start_run(&self, user: &SignedIn, request: &RunRequest) -> Result<Run> {
        if !self.new_runs.admits(&user.person) {
            let most = self.settings.runs_per_minute.get();
            return refuse(
                Code::RateLimited,
                format!("one user may start {most} runs a minute: wait, and try again"),
            );
        }
        until_committed(|| self.try_start(user, request)).await
    }

    async fn try_start(&self, user: &SignedIn, request: &RunRequest) -> Result<Run> {
        let tenant = &user.account.tenant;
        let input = CanonicalJson::from_serializable(&request.input).map_err(unreadable)?;
        let request_digest = Digest::of(canonical::to_string(request).map_err(unreadable)?);
        if let Some(run) = self.store.run(tenant, &request.id).await? {
            if run.charter.user.person != user.person || run.charter.request != request_digest {
                return refuse(
                    Code::WrongState,
                    format!("the id `{}` is taken: use a new one", request.id),
                );
            }
            return self.describe(&run).await;
        }
        let governance = self.governance(tenant).await?;
        let Some((governance, release)) =
            governance.zip(self.store.latest_release(tenant, &request.agent).await?)
        else {
            let mend = "check its name, or release it with `surety broker apply`";
            return refuse(
                Code::NotReleased,
                format!("the agent `{}` has no release: {mend}", request.agent),
            );
        };
        if input.text().len() > release.limits.message_bytes() {
            let most = release.limits.message_kib.get();
            return refuse(
                Code::TooLarge,
                format!("the input is over the agent's `limits.message_kib`, {most}"),
            );
        }

        let now = self.store.now().await?;
        let (delegation, reason) =
            match governance.rules.delegate(&user.account.roles, &release.agent, request, now) {
                Ok(delegation) => (Some(delegation), None),
                Err(mistake) if mistake.code.fault() == Fault::Invalid => {
                    return Err(mistake.into());
                }
                Err(reason) => (None, Some(reason)),
            };
        let (issuer, roles) = (user.account.issuer.clone(), user.account.roles.clone());
        let charter = Charter {
            user: User { person: user.person.clone(), issuer, roles },
            agent: release.agent.clone(),
            purpose: request.purpose.clone(),
            delegation: delegation.clone(),
            delegation_entry: EntryId::generate(),
            request: request_digest,
            limits: release.limits,
            created: now,
        };
        let start = RunStart {
            input: input.into(),
            seed: Bytes(random::bytes::<32>().into()),
            at: now,
            limits: release.limits,
            replay_version: REPLAY_VERSION,
        };
        let event = Event::Delegation {
            by: user.person.clone(),
            agent: release.agent.name,
            digest: release.agent.digest,
            release: release.entry,
            bundle: governance.version(),
            refused: reason.as_ref().map(|reason| reason.code.clone()),
        };
        let private = Private::Delegation {
            user: charter.user.clone(),
            request: Box::new(request.clone()),
            delegation,
            reason: reason.clone(),
        };

        let entry = charter.delegation_entry.clone();
        let mut change =
            self.store.new_run((tenant, &request.id), charter, &user.account.subject, &start)?;
        change.change.require_bundle(governance.version());
        let state = &mut change.run.state;
        state.simulated = governance.trusts_a_simulator();
        state.status = if reason.is_some() { RunStatus::Denied } else { RunStatus::Queued };
        state.reason = reason;
        change.record(entry, event, Some(private))?;
        let run = super::view::outline(&change.run);
        self.commit(change).await?;
        Ok(run)
    }
}

fn unreadable(why: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::InvalidRequest, format!("the input cannot be used: {why}"))
}
