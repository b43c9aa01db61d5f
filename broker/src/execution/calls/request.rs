//! Where and how the executor sends an allowed call.

use std::time::Duration;

use surety_base::{Digest, Name};
use surety_policy::Allowed;
use surety_project::capability::{Request, ServiceOp};
use surety_project::model::ModelRequest;
use surety_protocol::agent::built_in::BuiltIn;
use surety_protocol::agent::model::is_streamed;
use surety_protocol::agent::tool::Effect;
use surety_protocol::runtime::call::{Operation, ServiceRequest};
use surety_protocol::runtime::head::HeaderRules;
use surety_protocol::runtime::journal::MAX_JOURNAL_BYTES;
use surety_protocol::runtime::reply::ReplyLimits;
use surety_store::{FactSlot, RunState};

use crate::execution::calls::step::Step;
use crate::failure::{Result, internal};

/// Limit on a streamed reply. Each token arrives in an event of about 300 bytes, so the usual limit on replies is too
/// small.
const MAX_STREAM_BYTES: usize = 8 << 20;
/// For a stream that never falls silent.
const MAX_STREAM_TIME: Duration = Duration::from_secs(3600);

impl Step<'_> {
    /// Also returns the service's name.
    pub(super) async fn service_request(
        &self,
        allowed: &Allowed,
        fact: Option<&FactSlot>,
    ) -> Result<(ServiceRequest, Name)> {
        let (action, limits) = (allowed.action(), &allowed.terms().reply);
        let (_, capability) = self.bundle.rules.capability(action.capability.as_str())?;
        let unusable = || {
            internal(format!(
                "the installed capability `{}` cannot be sent to its service",
                action.capability
            ))
        };
        let op = capability.service_op().ok_or_else(unusable)?;
        let service = self.bundle.rules.project().services.get(&op.service).ok_or_else(unusable)?;
        let (url, arguments) =
            (service.url.clone().ok_or_else(unusable)?, action.arguments.clone());
        let (url, operation, arguments) = match op.request.clone() {
            Request::Http(http) => (url, Operation::Http(http), arguments),
            Request::Sql(sql) => (url, Operation::Sql { sql, tls: service.needs_tls() }, arguments),
            Request::Mcp(mcp) => (url, Operation::Mcp(mcp), arguments),
            Request::Model(model) => {
                let ModelRequest { url, operation, body } =
                    model.request(&url, &arguments).ok_or_else(unusable)?;
                (url, Operation::Http(operation), body)
            }
        };
        let is_model = capability.model().is_some();
        let is_stream = is_model && fact.is_none() && is_streamed(arguments.value().get("stream"));
        let usual_bytes = usize::try_from(service.max_reply_kib.get() << 10).unwrap_or(usize::MAX);
        let max_reply_bytes = match fact {
            _ if is_stream => {
                MAX_STREAM_BYTES.min(MAX_JOURNAL_BYTES.saturating_sub(self.run.state.journal_bytes))
            }
            None => usual_bytes.min(self.run.reply_room()),
            Some(_) => usual_bytes,
        };
        let timeout = service.timeout(&op.request);
        // The span is derived from the delegation's ledger id, because users can choose a run's id but not that.
        let run = self.run.spec.delegation_entry.as_str();
        let slot = fact.map(|fact| format!("{}@{}", fact.name, fact.claim)).unwrap_or_default();
        let span =
            Digest::of_fields(&[run.as_bytes(), &self.number().to_be_bytes(), slot.as_bytes()]);
        let key = match capability.effect {
            Effect::Read => span,
            _ => self.reader.idempotency_key(&self.run, action.digest).await?,
        };
        let request = ServiceRequest {
            session: self
                .run
                .state
                .mcp_sessions
                .get(&RunState::session_key(&op.service, &url))
                .cloned(),
            url,
            ca: self.bundle.source.named_file(service.ca.as_ref()),
            proxy: service.proxy.clone(),
            operation,
            arguments,
            effect: capability.effect,
            idempotency_key: key.to_hex().chars().take(32).collect(),
            traceparent: self.run.spec.trace.header(span),
            not_done: op.not_done.clone(),
            error_when: op.error_when.clone(),
            timeout_ms: (if is_stream { MAX_STREAM_TIME } else { timeout }).as_millis() as u64,
            idle_timeout_ms: is_stream.then_some(timeout.as_millis() as u64),
            max_reply_bytes,
            reply: limits.clone(),
            is_model,
            stream: is_stream
                && (self.run.spec.gateway_call.is_some()
                    || self.run.spec.agent.is_process
                    || self.run.spec.mode.streams)
                && *limits == ReplyLimits::default(),
            headers: self.header_rules(op, limits, fact.is_some()),
        };
        Ok((request, op.service.clone()))
    }

    fn header_rules(&self, op: &ServiceOp, limits: &ReplyLimits, is_lookup: bool) -> HeaderRules {
        let is_guarded = self.run.spec.gateway_call.is_some()
            && self.bundle.rules.guards_output(&self.run.spec.purpose);
        let withheld = is_lookup || limits.hide_errors() || is_guarded;
        let in_reply = !withheld
            && !op.reply_headers.is_empty()
            && self.asked.built_in != Some(BuiltIn::Fetch);
        HeaderRules { named: op.reply_headers.clone(), in_reply, withheld }
    }
}
