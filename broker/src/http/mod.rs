//! The broker's TLS server.

mod audit;
mod authority;
mod console;
mod credentials;
mod extract;
mod monitoring;
mod oauth;
mod openapi;
mod routes;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use futures_util::future::OptionFuture;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use surety_credentials::PeerCertificate;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tower_service::Service;

use crate::Broker;
use crate::attestation::Session;

const MAX_CONNECTIONS: usize = 8192;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Also how long a connection may be idle, which must allow for a slow attestation device.
const HEADER_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_HEADER_BYTES: usize = 64 << 10;

/// What the TLS handshake established.
struct Connection {
    session: Session,
    certificate: Option<PeerCertificate>,
}

impl Broker {
    /// `for_console` serves the console alone, without TLS.
    pub async fn serve(
        self,
        listener: TcpListener,
        for_console: Option<TcpListener>,
    ) -> Infallible {
        let broker = Arc::new(self);
        let pages = console::router().with_state(broker.clone());
        let plain = OptionFuture::from(
            for_console.map(|listener| axum::serve(listener, pages).into_future()),
        );
        tokio::select! {
            never = async { (plain.await, std::future::pending().await).1 } => never,
            never = broker.keep_up() => never,
            never = broker.clone().accept(listener) => never,
        }
    }

    async fn accept(self: Arc<Self>, listener: TcpListener) -> Infallible {
        let tls = self.tls.clone();
        let router = routes::router(self);
        let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        loop {
            let place = room.clone().acquire_owned().await;
            match listener.accept().await {
                Ok((socket, peer)) => {
                    let serving = serve_connection(socket, tls.clone(), router.clone());
                    tokio::spawn(async move {
                        let _place = place;
                        if let Err(error) = serving.await {
                            tracing::debug!(%peer, "connection ended: {error}");
                        }
                    });
                }
                Err(error) => {
                    tracing::warn!("no connection can be accepted: {error}");
                    sleep(Duration::from_millis(500)).await;
                }
            }
        }
    }
}

async fn serve_connection(
    socket: TcpStream,
    tls: TlsAcceptor,
    router: Router,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    socket.set_nodelay(true)?;
    let stream = timeout(HANDSHAKE_TIMEOUT, tls.accept(socket)).await??;
    let (_, tls) = stream.get_ref();
    let connection =
        Arc::new(Connection { session: Session::of(tls)?, certificate: PeerCertificate::of(tls) });
    let service = hyper::service::service_fn(move |mut request: hyper::Request<Incoming>| {
        request.extensions_mut().insert(connection.clone());
        router.clone().call(request)
    });
    let mut server = http1::Builder::new();
    server
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_buf_size(MAX_HEADER_BYTES);
    Ok(server.serve_connection(TokioIo::new(stream), service).await?)
}
