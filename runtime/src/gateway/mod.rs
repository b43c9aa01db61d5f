//! The gateway: MCP and model endpoints for agents that stay outside. Only the gateway is attested, and every token says so.

mod attested_tls;
mod mcp;
mod models;
mod server;

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use surety_base::{AgentName, Carried, Code, Digest, Name, Refusal, Secret};
use surety_protocol::agent::tool::Tool;
use surety_protocol::runtime::gateway::{
    CallCommand, CallStatus, CommandRequest, GatewayNext, GatewayRequest, GatewayUser, Told,
};
use surety_protocol::runtime::head::ReplyHead;
use surety_protocol::runtime::trace::Trace;
use tokio::sync::Mutex;
use url::Url;

use crate::agent::Agent;
use crate::executor::Tap;
use crate::{RuntimeError, Services, worker};

/// The latest release, and those that waiting calls began under.
const KEPT_RELEASES: usize = 8;
/// Each round is a claim or an attestation. More than this, and something keeps going wrong.
const MAX_ROUNDS: usize = 8;

pub struct GatewayConfig {
    /// The definition that it attests.
    pub name: AgentName,
    /// Where callers reach it.
    pub url: Url,
    pub tls: Option<Arc<rustls::ServerConfig>>,
}

#[derive(Clone)]
pub struct Gateway(Arc<Shared>);

struct Shared {
    services: Arc<Services>,
    config: GatewayConfig,
    /// Newest first.
    releases: Mutex<VecDeque<Arc<Agent>>>,
}

/// A caller whose token the broker has accepted.
#[derive(Clone)]
struct Caller {
    gateway_user: GatewayUser,
    release: Digest,
    tools: Arc<[Tool]>,
    idempotency_key: Option<String>,
    repeat: Option<String>,
    conversation: Option<Name>,
    /// Alive for as long as the request's connection waits for an answer.
    connection: Weak<()>,
}

impl Gateway {
    pub(crate) fn new(services: Arc<Services>, config: GatewayConfig) -> Self {
        Self(Arc::new(Shared { services, config, releases: Mutex::default() }))
    }

    async fn admit(
        &self,
        token: Secret,
        idempotency_key: Option<String>,
        trace: Option<Trace>,
    ) -> Result<Caller, Refusal> {
        let (services, gateway_user) = (
            &self.0.services,
            GatewayUser { gateway: self.0.config.name.clone(), token: Carried(token), trace },
        );
        let asking = &gateway_user;
        let offer = services
            .identities
            .ask(&services.own, |broker| async move { broker.offer(asking).await })
            .await?;
        Ok(Caller {
            gateway_user,
            release: offer.digest,
            tools: offer.tools.into(),
            idempotency_key,
            repeat: None,
            conversation: None,
            connection: Weak::new(),
        })
    }

    /// Takes the call as far as it can go now. It goes on by itself if the caller hangs up, so no action's outcome is left unknown.
    async fn relay(
        &self,
        caller: Caller,
        capability: String,
        arguments: String,
        tap: Option<Tap>,
    ) -> Result<(Told, ReplyHead), Refusal> {
        let call = caller.request(capability, arguments);
        let gateway = self.clone();
        let relaying = tokio::spawn(async move {
            gateway.follow(call, caller.release, &caller.connection, tap).await
        });
        Ok(relaying.await.map_err(RuntimeError::unavailable)??)
    }

    async fn command(
        &self,
        command: CallCommand,
        call: GatewayRequest,
    ) -> Result<CallStatus, Refusal> {
        let (services, request) = (&self.0.services, &CommandRequest { command, call });
        Ok(services
            .identities
            .ask(&services.own, |broker| async move { broker.command(request).await })
            .await?)
    }

    async fn follow(
        &self,
        mut call: GatewayRequest,
        mut digest: Digest,
        connection: &Weak<()>,
        tap: Option<Tap>,
    ) -> Result<(Told, ReplyHead), RuntimeError> {
        let (services, mut head) = (&self.0.services, ReplyHead::default());
        for _ in 0..MAX_ROUNDS {
            call.is_abandoned = connection.strong_count() == 0;
            let (agent, asking) = (self.release(digest).await?, &call);
            let run = match services
                .identities
                .ask(&agent.workload, |broker| async move { broker.relay(asking).await })
                .await?
            {
                GatewayNext::Tell(told) => return Ok((*told, head)),
                GatewayNext::Attest(latest) => {
                    digest = latest;
                    continue;
                }
                GatewayNext::Resume(run, earlier) => {
                    digest = earlier;
                    run
                }
                GatewayNext::Execute(claim) => {
                    let run = claim.id.run.clone();
                    head = worker::execute(services, &agent, *claim, None, tap.clone()).await;
                    run
                }
            };
            (call.run, call.arguments) = (Some(run), String::new());
        }
        Err(RuntimeError::Refused(Refusal::new(
            Code::InProgress,
            "the call is under way: make the same call again for its result",
        )))
    }

    async fn release(&self, digest: Digest) -> Result<Arc<Agent>, RuntimeError> {
        let (services, mut releases) = (&self.0.services, self.0.releases.lock().await);
        if let Some(known) = releases.iter().find(|agent| agent.digest == digest) {
            return Ok(known.clone());
        }
        let agent = Arc::new(services.admit(services.fetch(digest).await?, None).await?.0);
        releases.push_front(agent.clone());
        releases.truncate(KEPT_RELEASES);
        Ok(agent)
    }
}

impl Caller {
    fn request(&self, capability: String, arguments: String) -> GatewayRequest {
        let Self { gateway_user, idempotency_key, repeat, conversation, .. } = self.clone();
        GatewayRequest {
            gateway_user,
            capability,
            arguments,
            idempotency_key,
            repeat,
            conversation,
            is_abandoned: false,
            run: None,
        }
    }
}

/// A refusal in words that tell a model what to do next.
fn explain(told: Told) -> Result<String, Refusal> {
    told.result.map_err(|mut why| {
        if let Some((id, link)) = told.wait {
            why.message = format!(
                "{}. It is made as soon as a person approves {id} at {link}. Make this same call again for its result",
                why.message
            );
        }
        why
    })
}
