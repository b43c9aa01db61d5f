//! What the commands that serve have in common.

use std::net::SocketAddr;
use std::pin::Pin;

use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::failure::{Exit, Failure, Result};

pub async fn listen(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address)
        .await
        .map_err(|error| Failure::unavailable(format!("cannot listen on {address}: {error}")))
}

/// Ends at the next Ctrl-C or SIGTERM.
pub fn stop_signal() -> Result<impl Future<Output = ()> + use<>> {
    let [interrupt, terminate] = [SignalKind::interrupt(), SignalKind::terminate()].map(signal);
    let (mut interrupt, mut terminate) =
        (interrupt.map_err(Failure::unavailable)?, terminate.map_err(Failure::unavailable)?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Sends SIGTERM to a child, which may have ended already.
pub fn terminate(child: u32) {
    if let Some(pid) = child.try_into().ok().and_then(Pid::from_raw) {
        let _ = kill_process(pid, Signal::TERM);
    }
}

/// For a server with nothing to finish: all that it has acknowledged is on disk.
pub async fn until_stopped<T>(serving: impl Future<Output = T>) -> Result<Exit> {
    allow_many_sockets();
    let stop = stop_signal()?;
    tokio::select! {
        _ = serving => Err(Failure::unavailable("a server stopped unexpectedly")),
        () = stop => Ok(Exit::Done),
    }
}

/// The first signal lets the server finish what is under way, and a second stops it at once.
pub async fn serve_gracefully<F: Future<Output = Result<()>>>(
    serve: impl FnOnce(Pin<Box<dyn Future<Output = ()>>>) -> F,
    ready: impl FnOnce(),
) -> Result<Exit> {
    allow_many_sockets();
    let (first, also_first) = (stop_signal()?, stop_signal()?);
    ready();
    let second = async {
        also_first.await;
        tracing::info!("stopping once the calls under way have ended");
        stop_signal()?.await;
        Ok(Exit::Done)
    };
    tokio::select! {
        served = serve(Box::pin(first)) => served.map(|()| Exit::Done),
        stopped = second => stopped,
    }
}

/// The usual soft limit of 1,024 open files is fewer than the connections of a busy server.
fn allow_many_sockets() {
    let limit = getrlimit(Resource::Nofile);
    // If that is refused, the soft limit stands.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}
