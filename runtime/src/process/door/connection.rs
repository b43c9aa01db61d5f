//! A program's connections: HTTP or HTTPS on any of the door's ports, and whether it read its last reply.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::Body;
use axum::http::header::HOST;
use axum::http::request::Parts;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use surety_base::{Code, Refusal};
use surety_net::accept::{Ended, accept};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::either::Either;
use url::Url;

use super::Door;
use crate::http_call::refused;

const MAX_CONNECTIONS: usize = 256;
/// How long a connection is watched after its last reply.
const LINGER: Duration = Duration::from_secs(5);
/// The first byte of a TLS handshake, with which no HTTP request starts.
const TLS_HANDSHAKE: u8 = 0x16;

/// The flag of the connection's latest request: see [`super::Request::is_lost`].
type LastReply = Arc<Mutex<Arc<AtomicBool>>>;

/// A client whose timeout fires just as its reply is written closes the socket with the reply unread. The kernel then
/// resets the connection, which an orderly close does not do.
struct Watched {
    socket: TcpStream,
    last_reply: LastReply,
}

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
    let (is_tls, last_reply) = (first == [TLS_HANDSHAKE], LastReply::default());
    let watched = Watched { socket, last_reply: last_reply.clone() };
    let mut stream = match is_tls {
        true => Either::Left(door.authority.accept(watched, local).await?),
        false => Either::Right(watched),
    };
    let service = service_fn(|request: hyper::Request<Incoming>| {
        let (door, is_lost) = (door.clone(), Arc::<AtomicBool>::default());
        *last_reply.lock().unwrap_or_else(PoisonError::into_inner) = is_lost.clone();
        let (parts, body) = request.into_parts();
        async move {
            Ok::<_, Infallible>(match address(&parts, is_tls) {
                _ if !has_room => refused(Refusal::new(
                    Code::Overloaded,
                    format!("the agent has {MAX_CONNECTIONS} connections open"),
                )),
                Some(url) => door.answer(url, parts, Body::new(body), is_lost).await,
                None => refused(Refusal::new(Code::InvalidRequest, "the request names no host")),
            })
        }
    });
    let mut server = http1::Builder::new();
    server.max_buf_size(64 << 10);
    server.serve_connection(TokioIo::new(&mut stream), service).without_shutdown().await?;
    // After `Connection: close`, too, a reset must be seen. TLS's closing alert is sent last, since few clients read it.
    if !is_tls {
        let _ = stream.shutdown().await;
    }
    let _ = timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
    Ok(stream.shutdown().await?)
}

fn address(Parts { uri, headers, .. }: &Parts, is_tls: bool) -> Option<Url> {
    let host = uri
        .authority()
        .map(|it| it.as_str())
        .or(headers.get(HOST).and_then(|it| it.to_str().ok()))?;
    let scheme = if is_tls { "https" } else { "http" };
    Url::parse(&format!("{scheme}://{host}{}", uri.path_and_query()?)).ok()
}

impl AsyncRead for Watched {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let result = ready!(Pin::new(&mut self.socket).poll_read(context, buffer));
        let was_reset = match &result {
            Err(why) => why.kind() == ErrorKind::ConnectionReset,
            // If the reply was written after the close, the end of the stream comes before the error.
            Ok(()) => {
                buffer.filled().len() == before
                    && self.socket.take_error().is_ok_and(|it| it.is_some())
            }
        };
        if was_reset {
            self.last_reply
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .store(true, Ordering::Relaxed);
        }
        Poll::Ready(result)
    }
}

impl AsyncWrite for Watched {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
