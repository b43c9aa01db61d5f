//! Serving HTTP on a port that the settings have opened.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use axum::{Json, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use surety_protocol::{Code, ErrorBody, Refusal};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

const MAX_CONNECTIONS: usize = 1024;
/// This many more are told that there is no room, each within that time. Any further are closed.
const REFUSED_CONNECTIONS: usize = 64;
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(2);
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) async fn serve(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    router: Router,
) -> Infallible {
    let full = Router::new().fallback(async || {
        let error = Refusal::new(
            Code::Overloaded,
            format!("this port has {MAX_CONNECTIONS} connections: try again shortly"),
        );
        (
            StatusCode::SERVICE_UNAVAILABLE,
            [("connection", "close"), ("retry-after", "1")],
            Json(ErrorBody { error }),
        )
    });
    let tiers =
        [(MAX_CONNECTIONS, router, Duration::MAX), (REFUSED_CONNECTIONS, full, REFUSAL_TIMEOUT)]
            .map(|(places, router, lifetime)| (Arc::new(Semaphore::new(places)), router, lifetime));
    loop {
        match listener.accept().await {
            Ok((socket, _)) => {
                let free = tiers.iter().find_map(|(room, router, lifetime)| {
                    Some((room.clone().try_acquire_owned().ok()?, router, lifetime))
                });
                if let Some((place, router, lifetime)) = free {
                    let serving =
                        timeout(*lifetime, serve_connection(socket, tls.clone(), router.clone()));
                    tokio::spawn(async move { (serving.await, place) });
                }
            }
            Err(error) => {
                tracing::warn!("no connection can be accepted: {error}");
                sleep(Duration::from_millis(500)).await;
            }
        }
    }
}

async fn serve_connection(
    socket: TcpStream,
    tls: Option<TlsAcceptor>,
    router: Router,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    socket.set_nodelay(true)?;
    let (mut server, service) = (http1::Builder::new(), TowerToHyperService::new(router));
    server.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(64 << 10);
    match tls {
        Some(tls) => {
            server
                .serve_connection(
                    TokioIo::new(timeout(HEADER_TIMEOUT, tls.accept(socket)).await??),
                    service,
                )
                .await?
        }
        None => server.serve_connection(TokioIo::new(socket), service).await?,
    }
    Ok(())
}
