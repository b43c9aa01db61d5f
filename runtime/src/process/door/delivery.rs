//! Whether a program can have read a reply.
//!
//! A client whose timeout fires just as its reply is written closes the socket with the reply unread. The kernel then
//! resets the connection, which an orderly close does not do. The client's retry may be handled before the connection's
//! own task sees that reset, so a [`Delivery`] asks the socket itself.

use std::io;
use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::task::{Context, Poll, ready};

use surety_base::sync::IgnorePoison;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// What became of the reply to one request.
#[derive(Default)]
pub(crate) struct Delivery {
    connection: Weak<Mutex<Connection>>,
    awaits_a_write: AtomicBool,
    is_lost: AtomicBool,
}

/// A socket reports its error once, so whoever takes that notes it under the same lock.
struct Connection {
    socket: TcpStream,
    latest: Arc<Delivery>,
}

/// A program's socket, which tells each [`Delivery`] what it sees.
#[derive(Clone)]
pub(super) struct Watched(Arc<Mutex<Connection>>);

impl Delivery {
    /// The reply is now on its way to the socket.
    pub(crate) fn begin(&self) {
        self.awaits_a_write.store(true, Relaxed);
    }

    pub(crate) fn note_a_write(&self) {
        self.awaits_a_write.store(false, Relaxed);
    }

    pub(super) fn lose(&self) {
        self.is_lost.store(true, Relaxed);
    }

    /// Whether the program will never read it.
    pub(crate) fn is_lost(&self) -> bool {
        if let Some(connection) = self.connection.upgrade() {
            let connection = lock(&connection);
            // A later request on the connection shows that this reply was read.
            if std::ptr::eq(&*connection.latest, self) {
                connection.note_a_reset();
            }
        }
        self.is_lost.load(Relaxed)
    }

    pub(crate) fn awaits_a_write(&self) -> bool {
        self.awaits_a_write.load(Relaxed)
    }
}

impl Connection {
    fn note_a_reset(&self) {
        if self.socket.take_error().is_ok_and(|it| it.is_some()) {
            self.latest.lose();
        }
    }
}

impl Watched {
    pub(super) fn new(socket: TcpStream) -> Self {
        Self(Arc::new(Mutex::new(Connection { socket, latest: Arc::default() })))
    }

    pub(super) fn next_request(&self) -> Arc<Delivery> {
        let connection = Arc::downgrade(&self.0);
        let delivery = Arc::new(Delivery { connection, ..Delivery::default() });
        lock(&self.0).latest = delivery.clone();
        delivery
    }

    fn poll<T>(
        &self,
        poll: impl FnOnce(&mut Connection) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        let connection = &mut *lock(&self.0);
        Poll::Ready(ready!(poll(connection)).inspect_err(|_| connection.latest.lose()))
    }
}

impl Drop for Watched {
    /// If the reply was written after the close, reading ends without an error.
    fn drop(&mut self) {
        let connection = lock(&self.0);
        connection.note_a_reset();
        if connection.latest.awaits_a_write() {
            connection.latest.lose();
        }
    }
}

impl AsyncRead for Watched {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.poll(|it| Pin::new(&mut it.socket).poll_read(context, buffer))
    }
}

impl AsyncWrite for Watched {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll(|it| {
            it.latest.note_a_write();
            Pin::new(&mut it.socket).poll_write(context, bytes)
        })
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut lock(&self.0).socket).poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut lock(&self.0).socket).poll_shutdown(context)
    }
}

fn lock(connection: &Mutex<Connection>) -> MutexGuard<'_, Connection> {
    connection.locked()
}
