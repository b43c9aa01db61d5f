//! `wasi:http` with no network. A finished request becomes a call, and its reply comes back whole.

use futures_util::FutureExt;
use http_body_util::{BodyExt, Full};
use hyper::{Request, Response};
use surety_base::{Code, Refusal};
use surety_protocol::agent::built_in::BuiltIn;
use surety_protocol::agent::fetch;
use surety_protocol::runtime::http::body::File;
use surety_protocol::runtime::limits::Limits;
use wasmtime::Result;
use wasmtime::component::{Linker, Resource};
use wasmtime_wasi_http::p2::HttpError;
use wasmtime_wasi_http::p2::bindings::http::{outgoing_handler, types};
use wasmtime_wasi_http::p2::types::{HostFutureIncomingResponse as Promise, HostOutgoingRequest};
use wasmtime_wasi_http::{
    Error, RequestOptions, WasiBody, WasiHttpCtx, WasiHttpCtxView, WasiHttpHooks, WasiHttpView,
};

use super::guest::{Guest, MAX_COPIED_BYTES};
use crate::http_call::fetch_of;

/// The most that one blocking write takes.
const CHUNK_BYTES: usize = 4096;
/// How many bodies at once can be written whole without waiting. Further ones get one chunk.
const BUFFERED_BODIES: usize = 32;
const MAX_HEADER_BYTES: usize = 8 << 10;

/// The version that `wasmtime-wasi-http` links.
const OUTGOING_HANDLER: &str = "wasi:http/outgoing-handler@0.2.12";

type Sending = Box<dyn Future<Output = std::result::Result<(), Error>> + Send>;

pub(super) struct Fetches {
    context: WasiHttpCtx,
    hooks: Hooks,
    /// In the order in which the guest made them.
    pending: Vec<Pending>,
}

struct Hooks {
    made: Option<Request<WasiBody>>,
    open_bodies: usize,
    chunks: usize,
}

struct Pending {
    promise: u32,
    request: Request<WasiBody>,
    body: Vec<u8>,
}

/// The same interface, with the request kept instead of sent.
pub(super) fn link(linker: &mut Linker<Guest>) -> Result<()> {
    let mut handler = linker.instance(OUTGOING_HANDLER)?;
    handler.func_wrap("handle", |mut store, (request, options)| {
        Ok((store.data_mut().hold(request, options)?,))
    })
}

impl Fetches {
    pub(super) fn new(limits: &Limits) -> Self {
        let mut context = WasiHttpCtx::new();
        context.set_field_size_limit(MAX_HEADER_BYTES);
        Self {
            context,
            hooks: Hooks {
                made: None,
                open_bodies: 0,
                chunks: limits.message_bytes() / CHUNK_BYTES + 1,
            },
            pending: Vec::new(),
        }
    }

    /// At most, for the requests that are still being written.
    pub(super) fn bytes_held(&self) -> usize {
        let buffers = self.hooks.open_bodies.min(BUFFERED_BODIES) * self.hooks.chunks * CHUNK_BYTES;
        buffers + self.pending.iter().map(|it| it.body.len()).sum::<usize>()
    }
}

impl Guest {
    fn hold(
        &mut self,
        request: Resource<HostOutgoingRequest>,
        options: Option<Resource<types::RequestOptions>>,
    ) -> Result<std::result::Result<Resource<Promise>, types::ErrorCode>> {
        let promise = match outgoing_handler::Host::handle(&mut self.http(), request, options) {
            Ok(promise) => promise,
            Err(error) => return HttpError::downcast(error).map(Err),
        };
        let Fetches { hooks, pending, .. } = &mut self.fetches;
        // The guest has dropped any earlier one with this handle.
        pending.retain(|earlier| earlier.promise != promise.rep());
        pending.extend(hooks.made.take().map(|request| Pending {
            promise: promise.rep(),
            request,
            body: Vec::new(),
        }));
        Ok(Ok(promise))
    }

    /// Makes the call of each request whose body is complete.
    pub(super) async fn answer_fetches(&mut self) -> Result<()> {
        let mut held = 0;
        for mut pending in std::mem::take(&mut self.fetches.pending) {
            let promise = Resource::<Promise>::new_borrow(pending.promise);
            let body = if self.handles.get(&promise).is_ok() {
                pending.read_body()
            } else {
                Some(Err(Error::HttpProtocolError))
            };
            self.channel.check_size("request", pending.body.len())?;
            let Some(body) = body else {
                held += pending.body.len();
                if held > MAX_COPIED_BYTES {
                    return Err(Refusal::new(
                        Code::MessageLimit,
                        "the agent's unfinished requests are over 32 MiB",
                    )
                    .into());
                }
                self.fetches.pending.push(pending);
                continue;
            };
            self.fetches.hooks.open_bodies = self.fetches.hooks.open_bodies.saturating_sub(1);
            let answer = match body {
                Ok(File { encoding: Some(_), .. }) if self.channel.replay_version == 1 => {
                    Err(Error::HttpRequestDenied)
                }
                Ok(body) => Ok(self.fetch(pending.request, body).await?),
                Err(error) => Err(error),
            };
            if let Ok(promise) = self.handles.get_mut(&promise) {
                *promise = Promise::Ready(
                    answer.map(|response| (response, wasmtime_wasi::runtime::spawn(async {}))),
                );
            }
        }
        Ok(())
    }

    async fn fetch(
        &mut self,
        request: Request<WasiBody>,
        body: File,
    ) -> Result<Response<WasiBody>> {
        let mut call =
            fetch_of(request.method(), request.uri().to_string(), request.headers(), body);
        if self.channel.replay_version == 1 {
            call.headers.clear();
        }
        let arguments = serde_json::to_string(&call)?;
        let answer = self.through_door(BuiltIn::Fetch.name().to_owned(), arguments).await?;
        let fetch::Response { status, headers, body } =
            fetch::Response::of(answer.result, answer.head);
        let response = headers
            .into_iter()
            .fold(Response::builder(), |it, (name, value)| it.header(name, value));
        Ok(response
            .status(status)
            .body(Full::from(body).map_err(|never| match never {}).boxed_unsync())?)
    }
}

impl Pending {
    /// `None` until the guest has finished it.
    fn read_body(&mut self) -> Option<std::result::Result<File, Error>> {
        while let Some(frame) = self.request.body_mut().frame().now_or_never()? {
            match frame {
                Ok(frame) => self.body.extend(frame.into_data().unwrap_or_default()),
                Err(error) => return Some(Err(error)),
            }
        }
        Some(Ok(File::holding(self.body.clone())))
    }
}

impl WasiHttpHooks for Hooks {
    fn send_request(
        &mut self,
        request: Request<WasiBody>,
        _: Option<RequestOptions>,
        _: Sending,
    ) -> Box<dyn Future<Output = std::result::Result<(Response<WasiBody>, Sending), Error>> + Send>
    {
        self.made = Some(request);
        Box::new(std::future::pending())
    }

    fn p2_outgoing_body_buffer_chunks(&mut self) -> usize {
        self.open_bodies += 1;
        if self.open_bodies <= BUFFERED_BODIES { self.chunks } else { 1 }
    }

    fn p2_outgoing_body_chunk_size(&mut self) -> usize {
        CHUNK_BYTES
    }
}

impl WasiHttpView for Guest {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        WasiHttpCtxView {
            hooks: &mut self.fetches.hooks,
            table: &mut self.handles,
            ctx: &mut self.fetches.context,
        }
    }
}
