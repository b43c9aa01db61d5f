//! A program's connections: HTTP or HTTPS on any of the door's ports.

use std::convert::Infallible;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use axum::body::Body;
use axum::http::header::HOST;
use axum::http::request::Parts;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use surety_base::{Code, Refusal};
use surety_net::accept::{Ended, accept};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio_util::either::Either;
use url::Url;

use super::Door;
use super::delivery::Watched;
use crate::http_call::refused;

const MAX_CONNECTIONS: usize = 256;
/// The first byte of a TLS handshake, with which no HTTP request starts.
const TLS_HANDSHAKE: u8 = 0x16;

pub(super) fn serve(
    door: &Arc<Door>,
    listeners: Vec<OwnedFd>,
    tasks: &mut JoinSet<()>,
) -> io::Result<()> {
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    for listener in listeners.into_iter().map(std::net::TcpListener::from) {
        listener.set_nonblocking(true)?;
        let (listener, door) = (TcpListener::from_std(listener)?, door.clone());
        let accepting = accept(listener, room.clone(), [true, false], move |socket, has_room| {
            serve_socket(door.clone(), socket, has_room)
        });
        tasks.spawn(async { match accepting.await {} });
    }
    Ok(())
}

async fn serve_socket(door: Arc<Door>, socket: TcpStream, has_room: bool) -> Ended {
    socket.set_nodelay(true)?;
    let (mut first, local) = ([0], socket.local_addr()?.ip());
    socket.peek(&mut first).await?;
    let (is_tls, mut watched) = (first == [TLS_HANDSHAKE], Watched::new(socket));
    let mut stream = match is_tls {
        true => Either::Left(door.authority.accept(watched.clone(), local).await?),
        false => Either::Right(watched.clone()),
    };
    let service = service_fn(|request: hyper::Request<Incoming>| {
        let (door, delivery) = (door.clone(), watched.next_request());
        let (parts, body) = request.into_parts();
        async move {
            Ok::<_, Infallible>(match address(&parts, is_tls) {
                _ if !has_room => refused(Refusal::new(
                    Code::Overloaded,
                    format!("the agent has {MAX_CONNECTIONS} connections open"),
                )),
                Some(url) => door.answer(url, parts, Body::new(body), delivery).await,
                None => refused(Refusal::new(Code::InvalidRequest, "the request names no host")),
            })
        }
    });
    let mut server = http1::Builder::new();
    server.max_buf_size(64 << 10);
    server.serve_connection(TokioIo::new(&mut stream), service).without_shutdown().await?;
    // After `Connection: close`, too, a reset must be seen. TLS's closing alert is left out: few clients read it, so it
    // would cause one.
    watched.shutdown().await?;
    tokio::io::copy(&mut watched, &mut tokio::io::sink()).await?;
    Ok(())
}

fn address(Parts { uri, headers, .. }: &Parts, is_tls: bool) -> Option<Url> {
    let host = uri
        .authority()
        .map(|it| it.as_str())
        .or(headers.get(HOST).and_then(|it| it.to_str().ok()))?;
    let scheme = if is_tls { "https" } else { "http" };
    Url::parse(&format!("{scheme}://{host}{}", uri.path_and_query()?)).ok()
}
