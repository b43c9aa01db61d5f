//! What the commands that serve have in common.

use std::net::SocketAddr;

use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::failure::{Exit, Failure, Result};

pub(crate) async fn listen(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address)
        .await
        .map_err(|error| Failure::unavailable(format!("cannot listen on {address}: {error}")))
}

/// Serves until Ctrl-C or SIGTERM. Nothing needs saving: all that was acknowledged is on disk.
pub(crate) async fn until_stopped<T>(serving: impl Future<Output = T>) -> Result<Exit> {
    let mut terminate = signal(SignalKind::terminate()).map_err(Failure::unavailable)?;
    tokio::select! {
        _ = serving => Err(Failure::unavailable("a server stopped unexpectedly")),
        _ = tokio::signal::ctrl_c() => Ok(Exit::Done),
        _ = terminate.recv() => Ok(Exit::Done),
    }
}
