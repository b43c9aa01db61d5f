//! The broker's TLS server.

mod admission;
mod audit;
mod authority;
mod background;
mod changes;
mod console;
mod credentials;
mod events;
mod extract;
mod fleet;
pub(crate) mod load;
mod monitoring;
mod oauth;
mod openapi;
mod routes;
mod runs;
mod runtime;

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::response::IntoResponse;
use futures_util::future::OptionFuture;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use surety_credentials::PeerCertificate;
use surety_net::accept::{Ended, accept};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tower_service::Service;

use crate::Broker;
use crate::identity::attestation::handshake::Handshake;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Also how long a connection may be idle, which must allow for a slow attestation device.
const HEADER_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_HEADER_BYTES: usize = 64 << 10;
const WITNESS_TIMEOUT: Duration = Duration::from_secs(4);
const STOP_TIMEOUT: Duration = Duration::from_secs(25);

/// What the TLS handshake established.
struct Connection {
    handshake: Handshake,
    certificate: Option<PeerCertificate>,
}

impl Broker {
    /// `for_console` serves the console alone, without TLS.
    /// After `stop` it takes no connection, answers the requests under way, and has its ledger witnessed.
    pub async fn serve(
        self,
        listener: TcpListener,
        for_console: Option<TcpListener>,
        stop: impl Future<Output = ()>,
    ) {
        let broker = Arc::new(self);
        let most = broker.settings.limits.connections.get() as u32;
        let room = Arc::new(Semaphore::new(most as usize));
        let pages = console::router().with_state(broker.clone());
        let plain = for_console.map(|it| {
            axum::serve(it, pages).with_graceful_shutdown(broker.stopped()).into_future()
        });
        let plain = OptionFuture::from(plain.map(tokio::spawn));
        let serving = async {
            tokio::select! {
                never = broker.clone().accept(listener, room.clone()) => match never {},
                () = stop => {}
            }
            broker.stopping.send_replace(true);
            broker.state.wakeups.close();
            let _ =
                timeout(STOP_TIMEOUT, async { tokio::join!(room.acquire_many(most), plain) }).await;
        };
        tokio::select! {
            never = background::run(&broker) => match never {},
            () = serving => {}
        }
        let _ = timeout(WITNESS_TIMEOUT, broker.audit.witnesses.witness_at_last()).await;
    }

    fn stopped(&self) -> impl Future<Output = ()> + use<> {
        let mut stopping = self.stopping.subscribe();
        async move { drop(stopping.wait_for(|stopping| *stopping).await) }
    }

    async fn accept(self: Arc<Self>, listener: TcpListener, room: Arc<Semaphore>) -> Infallible {
        let full = Router::new().fallback(refuse_connection).with_state(self.clone());
        let routers = [routes::router(self.clone()), full];
        accept(listener, room, routers, |socket, router| {
            self.clone().serve_connection(socket, router)
        })
        .await
    }

    async fn serve_connection(self: Arc<Self>, socket: TcpStream, router: Router) -> Ended {
        socket.set_nodelay(true)?;
        let stream =
            timeout(HANDSHAKE_TIMEOUT, self.identity.keys.certifier().tls.accept(socket)).await??;
        let (_, tls) = stream.get_ref();
        let connection = Arc::new(Connection {
            handshake: Handshake::of(tls)?,
            certificate: PeerCertificate::of(tls),
        });
        let service = hyper::service::service_fn(move |mut request: hyper::Request<Incoming>| {
            request.extensions_mut().insert(connection.clone());
            router.clone().call(request)
        });
        let mut server = http1::Builder::new();
        server
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .max_buf_size(MAX_HEADER_BYTES);
        let mut serving = pin!(server.serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            ended = &mut serving => return Ok(ended?),
            () = self.stopped() => serving.as_mut().graceful_shutdown(),
        }
        Ok(serving.await?)
    }
}

async fn refuse_connection(broker: routes::Shared) -> impl IntoResponse {
    let most = broker.settings.limits.connections.get();
    (
        [("connection", "close")],
        broker
            .metrics
            .shed::<()>(format!("this broker has {most} connections (`limits.connections`)")),
    )
}
