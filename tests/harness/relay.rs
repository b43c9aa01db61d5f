//! A TCP relay that can stall, hang up, or drop one chosen chunk.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::{THREADS, block_on};

pub(crate) struct Relay {
    pub(crate) url: String,
    state: Arc<State>,
}

struct State {
    flowing: watch::Sender<bool>,
    /// Chunks still to pass before the cut. Negative when there is to be none.
    countdown: AtomicI64,
    down: AtomicBool,
}

impl Relay {
    pub(crate) fn to(server: &str) -> Self {
        let (scheme, address) = server.split_once("://").unwrap();
        let upstream: SocketAddr = address.parse().unwrap();
        let listener = block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("{scheme}://{}", listener.local_addr().unwrap());
        let state = Arc::new(State {
            flowing: watch::Sender::new(true),
            countdown: AtomicI64::new(-1),
            down: false.into(),
        });
        let shared = state.clone();
        THREADS.spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                let state = shared.clone();
                tokio::spawn(async move {
                    let mut far = TcpStream::connect(upstream).await?;
                    near.set_nodelay(true).and(far.set_nodelay(true))?;
                    let ((near_in, near_out), (far_in, far_out)) = (near.split(), far.split());
                    tokio::select! {
                        ended = state.pump(near_in, far_out) => ended,
                        ended = state.pump(far_in, near_out) => ended,
                    }
                });
            }
        });
        Self { url, state }
    }

    /// While it is down, it hangs up on whoever sends anything.
    pub(crate) fn set_down(&self, down: bool) {
        self.state.down.store(down, Ordering::SeqCst);
    }

    pub(crate) fn pause(&self) {
        self.state.flowing.send_replace(false);
    }

    /// Lets `chunks` through, then drops the next and pauses.
    pub(crate) fn cut_after(&self, chunks: i64) {
        self.state.countdown.store(chunks, Ordering::SeqCst);
        self.state.flowing.send_replace(true);
    }

    pub(crate) fn has_cut(&self) -> bool {
        !*self.state.flowing.borrow()
    }

    pub(crate) fn resume(&self) {
        self.cut_after(-1);
    }
}

impl State {
    async fn pump(
        &self,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
    ) -> std::io::Result<()> {
        let mut chunk = vec![0; 1 << 16];
        while let length @ 1.. = from.read(&mut chunk).await? {
            self.flowing.subscribe().wait_for(|flowing| *flowing).await.unwrap();
            if self.down.load(Ordering::SeqCst) {
                break;
            }
            if self.countdown.fetch_sub(1, Ordering::SeqCst) == 0 {
                self.flowing.send_replace(false);
                break;
            }
            to.write_all(&chunk[..length]).await?;
        }
        Ok(())
    }
}
