//! A process's one way out. Inside its network the runtime answers for every name, and each request becomes a call.

mod advice;
mod connection;
mod delivery;
mod mcp;
mod names;
mod tls;

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use axum::body::Body;
use axum::http::request::Parts;
use axum::response::Response;
use surety_base::sync::IgnorePoison;
use surety_base::{CapabilityName, Code, Refusal};
use surety_project::manifest::Manifest;
use surety_protocol::agent::built_in::BuiltIn;
use surety_protocol::runtime::head::ReplyHead;
use surety_protocol::runtime::http::body::File;
use surety_protocol::runtime::journal::{CallResult, JournalEntry};
use surety_protocol::runtime::limits::Limits;
use surety_protocol::runtime::process::{Addresses, MAX_PARALLEL_STEPS, SpelledCall};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::JoinSet;
use url::{Host, Url};

use self::tls::Authority;
use crate::RuntimeError;
use crate::executor::Tap;
use crate::http_call::{fetch_of, refused, respond_in_pieces};
use crate::launcher::SandboxSpec;

pub(crate) use delivery::Delivery;

pub(super) const MCP_URL: &str = "http://surety.internal/mcp";
/// A request to any name at these gets an answer, if only a refusal.
const USUAL_PORTS: [u16; 2] = [80, 443];
/// After this many, an undeclared address is refused without a step, so that telemetry cannot use up a run's steps.
const RECORDED_REFUSALS: u32 = 3;

/// A call that the program waits in.
pub(crate) struct Request {
    pub(crate) call: SpelledCall,
    pub(crate) idempotency_key: Option<String>,
    /// Closed once the program has given up on it.
    pub(crate) reply: oneshot::Sender<JournalEntry>,
    pub(crate) tap: Option<Tap>,
    pub(crate) delivery: Arc<Delivery>,
}

pub(super) struct Door {
    requests: mpsc::Sender<Request>,
    limits: Limits,
    capabilities: BTreeSet<CapabilityName>,
    addresses: Addresses,
    authority: Authority,
    gives_advice: bool,
    /// Bounds the memory that the bodies of requests take: each takes a place for each MiB.
    room: Semaphore,
    /// By method and address: the refusal, and how often it has been recorded.
    undeclared: Mutex<HashMap<String, (Refusal, u32)>>,
    mcp_calls: mcp::Calls,
}

impl Door {
    pub(super) fn new(
        manifest: &Manifest,
        limits: Limits,
        addresses: Addresses,
        gives_advice: bool,
    ) -> Result<(Self, mpsc::Receiver<Request>), RuntimeError> {
        let (requests, receiver) = mpsc::channel(1);
        let door = Self {
            requests,
            limits,
            capabilities: manifest.declared(),
            addresses,
            authority: Authority::new().map_err(RuntimeError::unavailable)?,
            gives_advice,
            room: Semaphore::new(MAX_PARALLEL_STEPS),
            undeclared: Mutex::default(),
            mcp_calls: mcp::Calls::default(),
        };
        Ok((door, receiver))
    }

    /// Adds the network that it needs.
    pub(super) fn add_to(&self, spec: SandboxSpec) -> SandboxSpec {
        let services = self.addresses.services.iter();
        let numeric = services.clone().filter_map(|url| match url.host()? {
            Host::Ipv4(address) => Some(address.into()),
            Host::Ipv6(address) => Some(address.into()),
            Host::Domain(_) => None,
        });
        SandboxSpec {
            ca_pem: self.authority.certificate_pem(),
            addresses: numeric.collect(),
            ports: services.filter_map(Url::port_or_known_default).chain(USUAL_PORTS).collect(),
            watches_packets: self.gives_advice,
            ..spec
        }
    }

    /// It serves until the tasks are dropped.
    pub(super) fn serve(
        self,
        name_server: OwnedFd,
        packets: Option<OwnedFd>,
        listeners: Vec<OwnedFd>,
    ) -> io::Result<JoinSet<()>> {
        let (door, mut tasks) = (Arc::new(self), JoinSet::new());
        tasks.spawn(names::serve(datagrams(name_server)?));
        if let Some(packets) = packets {
            tasks.spawn(advice::on_closed_ports(datagrams(packets)?));
        }
        connection::serve(&door, listeners, &mut tasks)?;
        Ok(tasks)
    }

    async fn answer(
        self: Arc<Self>,
        url: Url,
        parts: Parts,
        body: Body,
        delivery: Arc<Delivery>,
    ) -> Response {
        let most = self.limits.message_bytes() as u64;
        let bytes = hyper::body::Body::size_hint(&body).exact().map_or(most, |it| it.min(most));
        let _places = self.room.acquire_many(bytes.div_ceil(1 << 20).max(1) as u32).await;
        let Ok(body) = axum::body::to_bytes(body, self.limits.message_bytes()).await else {
            return refused(self.too_large());
        };
        if let Some(server) = mcp::Server::at(&self, &url) {
            return server.answer(parts, body, delivery).await;
        }
        let address =
            format!("{} {}{}", parts.method, url.origin().ascii_serialization(), url.path());
        if let Some((why, RECORDED_REFUSALS..)) = self.undeclared().get(&address) {
            return refused(why.clone());
        }
        let fetch =
            fetch_of(&parts.method, url.to_string(), &parts.headers, File::holding(body.into()));
        let call = SpelledCall {
            capability: BuiltIn::Fetch.name().to_owned(),
            arguments: serde_json::to_string(&fetch).unwrap_or_default(),
        };
        let idempotency_key =
            parts.headers.get("idempotency-key").and_then(|it| Some(it.to_str().ok()?.to_owned()));
        let (door, (tap, pieces)) = (self.clone(), mpsc::unbounded_channel());
        let ended = async move {
            let (result, head) = door.call(call, idempotency_key, Some(tap), delivery).await;
            if let Some(why) = result.as_ref().err().filter(|why| why.code == Code::NotDeclared) {
                door.undeclared().entry(address).or_insert((why.clone(), 0)).1 += 1;
            }
            (result, head)
        };
        respond_in_pieces(pieces, ended).await
    }

    async fn call(
        &self,
        call: SpelledCall,
        idempotency_key: Option<String>,
        tap: Option<Tap>,
        delivery: Arc<Delivery>,
    ) -> (Result<String, Refusal>, ReplyHead) {
        if call.capability.len() + call.arguments.len() > self.limits.message_bytes() {
            return (Err(self.too_large()), ReplyHead::default());
        }
        let (reply, answer) = oneshot::channel();
        // If nobody takes it, the reply's sender is dropped with it.
        let _ = self.requests.send(Request { call, idempotency_key, reply, tap, delivery }).await;
        match answer.await {
            Ok(JournalEntry { result: CallResult::Reply(text), head, .. }) => (Ok(text), head),
            Ok(JournalEntry { result: CallResult::Failure(why), head, .. }) => (Err(why), head),
            Err(_) => (
                Err(Refusal::new(Code::WrongState, "the run takes no further call")),
                ReplyHead::default(),
            ),
        }
    }

    fn too_large(&self) -> Refusal {
        let most = self.limits.message_kib.get();
        Refusal::new(
            Code::MessageLimit,
            format!(
                "the request is over the agent's `limits.message_kib`, {most}, or was cut short"
            ),
        )
    }

    fn undeclared(&self) -> std::sync::MutexGuard<'_, HashMap<String, (Refusal, u32)>> {
        self.undeclared.locked()
    }
}

fn datagrams(socket: OwnedFd) -> io::Result<tokio::net::UdpSocket> {
    let socket = std::net::UdpSocket::from(socket);
    socket.set_nonblocking(true)?;
    tokio::net::UdpSocket::from_std(socket)
}
