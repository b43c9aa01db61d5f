//! Sends granted requests. This is the only code in the runtime that puts a credential on a request.

mod body;
mod events;
mod http;
mod mcp;
mod sigv4;
mod sql;

use std::time::Duration;

use futures_util::future::OptionFuture;
use reqwest::header::HeaderMap;
use surety_base::{Code, Refusal, causes};
use surety_protocol::runtime::call::{Grant, Operation, Outcome};
use surety_protocol::runtime::head::Headers;
use surety_protocol::runtime::reply::with_member;
use surety_protocol::runtime::scrub::Scrubber;
use tokio::time::Instant;

use crate::broker::WorkloadClient;

pub(crate) use mcp::OpenSession;

/// SDKs hang up at a stream's last event, which can be a moment before the provider ends it.
const STREAM_END_GRACE: Duration = Duration::from_millis(250);

type Failure = Box<dyn std::error::Error + Send + Sync>;

#[derive(Default)]
pub(crate) struct Executor {
    clients: http::Clients,
}

/// How the runtime asked for a grant.
pub(crate) struct Asked {
    pub(crate) at: Instant,
    pub(crate) by: WorkloadClient,
}

/// Gets a successful reply as it comes, where the broker allows that. Closing it ends a read that is under way.
pub(crate) type Tap = tokio::sync::mpsc::UnboundedSender<Piece>;

/// All of it has been scrubbed.
pub(crate) enum Piece {
    /// Comes first.
    Headers(Headers),
    Bytes(Vec<u8>),
}

pub(crate) struct Sent {
    pub(crate) outcome: Outcome,
    pub(crate) session: Option<OpenSession>,
}

/// One send of one grant.
struct Sending<'a> {
    grant: &'a Grant,
    asked: &'a Asked,
    scrubber: Scrubber,
    tap: Option<&'a Tap>,
}

impl Executor {
    /// Sends the request once. It gives up a read or a model call when `authority_ended` returns.
    pub(crate) async fn send(
        &self,
        grant: &Grant,
        asked: &Asked,
        tap: Option<&Tap>,
        authority_ended: impl Future<Output = ()>,
    ) -> Sent {
        surety_net::clock::note_brokers_time(grant.issued);
        let sending = Sending {
            grant,
            asked,
            scrubber: grant.credential.scrubber(),
            tap: tap.filter(|_| grant.request.stream),
        };
        let mut session = None;
        let sent = async {
            match &grant.request.operation {
                Operation::Http(operation) => sending.request(&self.clients, operation).await,
                Operation::Mcp(tool) => sending.tool_call(&self.clients, tool, &mut session).await,
                Operation::Sql { sql, tls } => sending.statement(sql, *tls).await,
            }
        };
        // The provider stops writing, and billing, when its connection closes.
        let caller_left =
            OptionFuture::from(tap.filter(|_| grant.request.is_model).map(async |tap| {
                tap.closed().await;
                tokio::time::sleep(STREAM_END_GRACE).await;
            }));
        let outcome = tokio::select! {
            sent = sent => sent.unwrap_or_else(|error| Outcome::Unsent { reason: sending.describe(&*error) }),
            Some(()) = caller_left => Outcome::TimedOut { reason: "its caller left".to_owned() },
            () = authority_ended, if grant.request.can_be_dropped() => {
                Outcome::TimedOut { reason: "it was cancelled or revoked".to_owned() }
            }
        };
        Sent { outcome, session }
    }
}

impl Sending<'_> {
    /// After its credential expires, the broker lets a person declare the call unsent.
    fn check_in_time(&self) -> Result<(), Failure> {
        match Instant::now() < self.credential_ends() {
            true => Ok(()),
            false => Err("its credential expired first".into()),
        }
    }

    fn credential_ends(&self) -> Instant {
        self.asked.at + Duration::from_millis(self.grant.lifetime_ms)
    }

    fn timeout(&self) -> Duration {
        Duration::from_millis(self.grant.request.timeout_ms)
    }

    fn describe(&self, error: &dyn std::error::Error) -> String {
        self.scrubber.clean(causes(error).as_bytes())
    }

    /// What was not delegated never leaves the executor, for the agent or for the broker.
    fn replied(&self, status: u16, headers: &HeaderMap, body: &str) -> Outcome {
        let (request, mut body) = (&self.grant.request, self.scrubber.clean(body.as_bytes()));
        let headers = self.passed_on(headers, request.max_reply_bytes.saturating_sub(body.len()));
        let as_error = |body| if request.reply.hide_errors() { String::new() } else { body };
        if !(200..300).contains(&status) {
            return Outcome::Replied { status, body: as_error(body), headers };
        } else if request.error_when.as_ref().is_some_and(|it| it.matches(&body)) {
            return Outcome::ErrorReply { status, body: as_error(body), headers };
        }
        if request.headers.in_reply {
            let named = headers.iter().filter(|(name, _)| request.headers.named.contains(*name));
            body = with_member(
                &body,
                "surety_headers",
                &named.map(|(name, value)| (name.clone(), value.clone())).collect(),
            );
        }
        match request.reply.apply(body) {
            // Pieces of a credential could make it whole, so it is scrubbed again.
            Ok(body) if request.is_an_event_stream() => {
                let body = self.scrubber.clean(events::join_pieces(body).as_bytes());
                // Not all pieces are joined, and whoever reads the stream puts the rest together.
                if events::whole_texts(&body).any(|it| self.scrubber.finds_an_echo(it.as_bytes())) {
                    let reason = Refusal::new(
                        Code::ReplyWithheld,
                        "the stream's text holds the call's credential",
                    );
                    return Outcome::Withheld { status, reason };
                }
                Outcome::Replied { status, body, headers }
            }
            Ok(body) => Outcome::Replied { status, body, headers },
            Err(reason) => Outcome::Withheld { status, reason },
        }
    }

    fn passed_on(&self, headers: &HeaderMap, room: usize) -> Headers {
        let scrubbed = headers.iter().filter_map(|(name, value)| {
            let value = self.scrubber.clean(value.to_str().ok()?.as_bytes());
            (!self.scrubber.finds_an_echo(name.as_ref())).then(|| (name.to_string(), value))
        });
        self.grant.request.headers.select(scrubbed, room)
    }
}
