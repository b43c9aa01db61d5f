//! A runtime gives a run back, with a signed statement of where it left it.

use surety_base::{Code, EntryId, Refusal};
use surety_credentials::VerifiedWorkload;
use surety_ledger::{Event, Private};
use surety_project::guardrail::Stage;
use surety_protocol::runtime::claim::{Ending, SignedHandback};
use surety_store::{RunChange, StoredRun};

use crate::execution::claims::Claims;
use crate::failure::{Result, refuse, until_committed};

impl Claims {
    pub(crate) async fn take_back(
        &self,
        workload: &VerifiedWorkload,
        signed: &SignedHandback,
    ) -> Result<()> {
        if !workload.identity().key.verifies(&signed.handback.encode(), &signed.signature) {
            return refuse(Code::BadSignature, "the attested key did not sign this handback");
        }
        until_committed(|| self.try_take_back(workload, signed)).await
    }

    async fn try_take_back(
        &self,
        workload: &VerifiedWorkload,
        signed: &SignedHandback,
    ) -> Result<()> {
        let handback = &signed.handback;
        let run = self.store.run(workload.tenant(), &handback.claim.run).await?;
        let mut change = RunChange::new(super::held(workload, &handback.claim, run)?);
        if handback.journal != change.run.state.journal {
            return refuse(
                Code::ReplayDiverged,
                "the signed journal is not the one that the broker holds",
            );
        }
        self.lifecycle
            .give_up_on(&mut change, |call| {
                handback.ending != Ending::Suspended || call.fact.is_some()
            })
            .await?;
        match &handback.ending {
            Ending::Suspended => {
                let unknown = self.lifecycle.unknown_call(&change.run).await?;
                let state = &mut change.run.state;
                match (unknown, state.blocker.clone()) {
                    (Some(call), _) => state.suspend(call.reason),
                    (_, Some(blocker)) => state.suspend(blocker.reason()),
                    // The wait ended while the runtime was handing the run back.
                    (None, None) => state.requeue(),
                }
            }
            Ending::Completed(output) => {
                match self.obstacle_to_output(&change.run, output).await? {
                    None => change.run.state.complete(output.clone()),
                    Some(reason) => change.run.state.fail(reason),
                }
            }
            // An agent's error is its output too.
            Ending::Failed(reason) => {
                let obstacle = self.obstacle_to_output(&change.run, &reason.message).await?;
                change.run.state.fail(obstacle.unwrap_or_else(|| reason.clone()));
            }
        }
        if let Some(reason) =
            change.run.state.reason.clone().filter(|it| it.code == Code::Guardrail)
        {
            self.alerts.raise_alert(&mut change, None, Some(&reason))?;
        }
        change.run.state.crashes = 0;
        let status = change.run.state.status();
        let event = Event::Handback { actor: workload.acting_under(handback.claim.number), status };
        change.record(EntryId::generate(), event, Some(Private::Handback(signed.clone())))?;
        if status.has_ended() {
            self.lifecycle
                .leave_tree(&mut change, &Refusal::new(Code::Cancelled, "the run has ended"))
                .await?;
        }
        self.commits.commit(change).await.map(drop)
    }

    async fn obstacle_to_output(&self, run: &StoredRun, output: &str) -> Result<Option<Refusal>> {
        let revoked =
            self.revocations.covering(&run.tenant, &run.targets()).await?.map(|it| it.refusal());
        let bundle = self.bundles.installed(&run.tenant).await?;
        Ok(revoked
            .or_else(|| bundle.rules.guard(Stage::Output, &run.spec.purpose, None, output).err()))
    }
}
