//! Calls from agents that stay outside.
//!
//! Each is a run of one step, so that a call which waits for a person holds up no other, and takes the same path as any.
//! A caller's runs share their limits, label and rejections. Only a request moves such a run on: nothing happens behind the caller's back.

use std::time::Duration;

use surety_credentials::VerifiedWorkload;
use surety_protocol::canonical::CanonicalJson;
use surety_protocol::capability::Effect;
use surety_protocol::delegation::Fraction;
use surety_protocol::delegation::Session;
use surety_protocol::gateway::{
    GatewayCall, GatewayNext, GatewaySettings, Offer, Relayed, Told, Visitor,
};
use surety_protocol::tool::RESERVED_PREFIX;
use surety_protocol::{Code, Fault, Refusal, RunId, RunRequest, RunStatus, Target};
use surety_store::{Blocker, Release, StoredRun, Visit};

use crate::Broker;
use crate::failure::{Result, internal, refuse, until_committed};
use crate::runs::{Founding, unknown_run};
use crate::users::{Door, SignedIn};

/// For a sub-agent, or an identical request. MCP clients give up near 60 seconds.
const PATIENCE: Duration = Duration::from_secs(25);

impl Broker {
    pub(crate) async fn offer(
        &self,
        workload: &VerifiedWorkload,
        visitor: &Visitor,
    ) -> Result<Offer> {
        let (user, release, settings) = self.receive(workload, visitor).await?;
        let (governance, now) = (self.installed(workload.tenant()).await?, self.store.now().await?);
        if let Some(revocation) =
            self.revocation_of(workload.tenant(), &Target::behind(&user.person)).await?
        {
            return Err(revocation.refusal().into());
        }
        let rules = &governance.rules;
        let authority = rules.delegate(
            &user.as_of(now),
            &release.agent,
            &settings.purpose,
            &settings.delegation,
            now,
        )?;
        let tools = rules.tools(
            (&authority, Fraction::of::<1000>()),
            &settings.purpose,
            &governance.workload(workload),
        );
        let tools =
            self.unrevoked(tools, (workload.tenant(), &user.person), rules.project()).await?;
        Ok(Offer { digest: release.agent.digest, tools })
    }

    pub(crate) async fn relay(
        &self,
        workload: &VerifiedWorkload,
        call: &GatewayCall,
    ) -> Result<GatewayNext> {
        let (user, release, settings) = self.receive(workload, &call.visitor).await?;
        let (id, repeated) = match &call.run {
            Some(id) => (id.clone(), false),
            None if workload.identity().digest != Some(release.agent.digest) => {
                return Ok(GatewayNext::Attest(release.agent.digest));
            }
            None => {
                until_committed(|| self.find_or_open(&user, (&release, &settings), call)).await?
            }
        };
        let read = || async {
            match self.store.run(workload.tenant(), &id).await? {
                Some(run)
                    if run.charter.visit.is_some() && run.charter.user.person == user.person =>
                {
                    Ok((self.outline(&run).await?, run))
                }
                _ => unknown_run(&id),
            }
        };
        let is_free = |run: &StoredRun| match run.state.status {
            RunStatus::Running => run.claim_expires <= run.now && self.allows_takeovers(),
            status => status == RunStatus::Queued,
        };
        until_committed(|| async {
            let settled = |((view, _), run): &((surety_protocol::Run, StoredRun), StoredRun)| {
                is_free(run) || !matches!(view.status, RunStatus::Queued | RunStatus::Running)
            };
            let ((view, deepest), run) =
                self.run_changed.wait(&id, PATIENCE, read, settled).await?;
            if is_free(&run) && !workload.speaks_for(&run) {
                return Ok(GatewayNext::Resume(run.id, run.charter.agent.digest));
            } else if is_free(&run) {
                let claim = self.give_claim(workload, run).await?;
                return claim
                    .map(Box::new)
                    .map(GatewayNext::Execute)
                    .ok_or(crate::failure::Failure::Conflict);
            }
            let wait = match deepest.state.blocker {
                Some(Blocker::Person { wait, .. }) if view.status == RunStatus::Waiting => {
                    let link = self.settings.link_to(&wait);
                    Some((wait, link))
                }
                _ => None,
            };
            let in_progress = || {
                Refusal::new(
                    Code::InProgress,
                    "the call is under way: make the same call again for its result",
                )
            };
            let result = run.state.output.ok_or_else(|| view.reason.unwrap_or_else(in_progress));
            Ok(GatewayNext::Tell(Box::new(Told { run: run.id, result, repeated, wait })))
        })
        .await
    }

    async fn receive(
        &self,
        workload: &VerifiedWorkload,
        visitor: &Visitor,
    ) -> Result<(SignedIn, Release, GatewaySettings)> {
        let user = self.sign_in(&visitor.token.0, Door::Gateway(&visitor.gateway)).await?;
        if user.account.tenant != *workload.tenant() {
            return refuse(
                Code::InvalidToken,
                "the token is refused: this gateway serves another tenant",
            );
        }
        let (_, release) = self.released(workload.tenant(), &visitor.gateway).await?;
        match release.gateway.clone() {
            Some(settings) => Ok((user, release, settings)),
            None => refuse(
                Code::NotReleased,
                format!("the latest release of `{}` has no `[gateway]`", visitor.gateway),
            ),
        }
    }

    /// The run of an identical request, with whether it has ended; or else a new one.
    async fn find_or_open(
        &self,
        user: &SignedIn,
        (release, settings): (&Release, &GatewaySettings),
        call: &GatewayCall,
    ) -> Result<(RunId, bool)> {
        let tenant = &user.account.tenant;
        let (governance, now) = (self.installed(tenant).await?, self.store.now().await?);
        let rules = &governance.rules;
        let by_tool_name =
            rules.project().capabilities.keys().find(|name| name.tool_name() == call.capability);
        let capability = by_tool_name.map_or(call.capability.as_str(), |name| name.as_str());
        let acts = rules.capability(capability).is_ok_and(|(_, it)| it.effect != Effect::Read);
        let arguments = CanonicalJson::parse(&call.arguments)
            .map_or_else(|_| call.arguments.clone(), String::from);
        let caller = self.store.secret_digest(&[
            "caller",
            user.person.as_str(),
            &user.client,
            release.agent.name.as_str(),
        ]);
        let key = call.idempotency_key.as_deref().unwrap_or_default();
        let action =
            self.store.secret_digest(&["action", &caller.to_hex(), capability, &arguments, key]);
        let visit =
            Visit { caller, action, window: Duration::from_secs(settings.window_seconds.get()) };

        let earlier = self.store.latest_visit(tenant, &visit).await?;
        if let Some((run, touched)) = &earlier {
            let status = run.state.status;
            // A read is made again, unless it has been waiting for this very request.
            let stands = match status.has_ended() {
                false => {
                    acts || status == RunStatus::Waiting
                        || (status == RunStatus::Queued && run.state.claim > 0)
                }
                true => acts && now < *touched + visit.window && self.may_have_acted(run).await?,
            };
            if stands {
                let calls = self.store.calls(run, 0, 0).await?;
                let targets: Vec<_> = calls
                    .into_iter()
                    .flat_map(|call| call.targets)
                    .chain(run.charter.targets())
                    .collect();
                if let Some(revocation) =
                    self.revocation_of(tenant, &targets).await?.filter(|_| status.has_ended())
                {
                    return Err(revocation.refusal().into());
                }
                return Ok((run.id.clone(), status.has_ended()));
            }
        }

        if capability.starts_with(RESERVED_PREFIX) {
            return refuse(Code::UnknownCapability, "a gateway has no built-in calls");
        }
        self.count_new_run(&user.account.tenant, &user.person)?;
        let relayed = Relayed { capability: capability.to_owned(), arguments };
        let input = CanonicalJson::from_serializable(&relayed).map_err(internal)?;
        let mut request = RunRequest::new(
            release.agent.name.clone(),
            settings.purpose.clone(),
            input.value().clone(),
        );
        request.delegation = settings.delegation.clone();
        if acts {
            // Two identical requests at once make the same id, so one of them finds the other's run.
            let after = earlier.as_ref().map_or("", |(run, _)| run.id.as_str());
            request.id =
                RunId::from_cause(self.store.secret_digest(&["visit", &action.to_hex(), after]));
            while self.store.has_entries(tenant, &request.id).await?
                && self.store.run(tenant, &request.id).await?.is_none()
            {
                // That run has been erased.
                request.id =
                    RunId::from_cause(self.store.secret_digest(&["visit", request.id.as_str()]));
            }
        }
        // Later than the run before it, whatever the clock says, since that is how the latest is found.
        let now = earlier
            .iter()
            .fold(now, |now, (run, _)| now.max(run.charter.created + Duration::from_millis(1)));
        let as_user = user.as_of(now);
        let authority = match rules.delegate(
            &as_user,
            &release.agent,
            &settings.purpose,
            &settings.delegation,
            now,
        ) {
            Err(mistake) if mistake.code.fault() == Fault::Invalid => return Err(mistake.into()),
            decided => decided,
        };
        let window = now.unix_seconds().unsigned_abs() / settings.window_seconds.get();
        let of = |window: u64| {
            RunId::from_cause(self.store.secret_digest(&[
                "session",
                &caller.to_hex(),
                &window.to_string(),
            ]))
        };
        let session = Session { id: of(window), previous: of(window.wrapping_sub(1)) };
        let mut founding = Founding::new(
            (as_user, &user.account.subject),
            &request,
            input,
            (release.clone(), authority),
            now,
        );
        founding.trace = call.visitor.trace;
        founding.visit = Some((visit, session));
        self.commit(self.found(tenant, &governance, founding).await?).await?;
        Ok((request.id, false))
    }

    async fn may_have_acted(&self, run: &StoredRun) -> Result<bool> {
        let calls = self.store.calls(run, 0, 0).await?;
        let acted = |call: &surety_store::StoredCall| {
            call.hold.child.is_some() || call.grant.as_ref().is_some_and(|grant| grant.charged)
        };
        Ok(run.state.output.is_some() || calls.iter().filter(|call| call.fact.is_none()).any(acted))
    }
}
