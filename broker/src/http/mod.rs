//! The broker's TLS server.

mod admission;
mod audit;
mod authority;
mod console;
mod credentials;
mod extract;
mod fleet;
mod monitoring;
mod oauth;
mod openapi;
mod routes;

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
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tower_service::Service;

use crate::Broker;
use crate::attestation::Session;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Also how long a connection may be idle, which must allow for a slow attestation device.
const HEADER_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_HEADER_BYTES: usize = 64 << 10;
/// This many connections over the limit are told so, each within that time. Any more are closed.
const REFUSED_CONNECTIONS: usize = 64;
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(2);
const STOP_PATIENCE: Duration = Duration::from_secs(25);

type Ended = Result<(), Box<dyn std::error::Error + Send + Sync>>;

/// What the TLS handshake established.
struct Connection {
    session: Session,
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
            broker.work_arrived.close();
            broker.run_changed.close();
            broker.feed_grew.close();
            broker.log_grew.close();
            let _ = timeout(STOP_PATIENCE, async { tokio::join!(room.acquire_many(most), plain) })
                .await;
        };
        tokio::select! {
            never = broker.keep_up() => match never {},
            () = serving => {}
        }
        let _ = timeout(REFUSAL_TIMEOUT * 2, broker.witness_at_last()).await;
    }

    fn stopped(&self) -> impl Future<Output = ()> + use<> {
        let mut stopping = self.stopping.subscribe();
        async move { drop(stopping.wait_for(|stopping| *stopping).await) }
    }

    async fn accept(self: Arc<Self>, listener: TcpListener, room: Arc<Semaphore>) -> Infallible {
        let (router, spare) =
            (routes::router(self.clone()), Arc::new(Semaphore::new(REFUSED_CONNECTIONS)));
        let full = Router::new().fallback(refuse_connection).with_state(self.clone());
        loop {
            let (socket, peer) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!("no connection can be accepted: {error}");
                    sleep(Duration::from_millis(500)).await;
                    continue;
                }
            };
            let (place, router, lifetime) = match room.clone().try_acquire_owned() {
                Ok(place) => (place, router.clone(), Duration::MAX),
                Err(_) => match spare.clone().try_acquire_owned() {
                    Ok(place) => (place, full.clone(), REFUSAL_TIMEOUT),
                    Err(_) => continue,
                },
            };
            let serving = timeout(lifetime, self.clone().serve_connection(socket, router));
            tokio::spawn(async move {
                let _place = place;
                if let Ok(Err(error)) = serving.await {
                    tracing::debug!(%peer, "connection ended: {error}");
                }
            });
        }
    }

    async fn serve_connection(self: Arc<Self>, socket: TcpStream, router: Router) -> Ended {
        socket.set_nodelay(true)?;
        let stream = timeout(HANDSHAKE_TIMEOUT, self.certifier().tls.accept(socket)).await??;
        let (_, tls) = stream.get_ref();
        let connection = Arc::new(Connection {
            session: Session::of(tls)?,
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
        broker.shed::<()>(format!("this broker has {most} connections (`limits.connections`)")),
    )
}
