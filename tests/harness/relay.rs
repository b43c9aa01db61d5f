//! A TCP relay or balancer that can stall, hang up, or drop chunks.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::{Dice, THREADS, block_on};

pub(crate) struct Relay {
    pub(crate) url: String,
    state: Arc<State>,
}

struct State {
    flowing: watch::Sender<bool>,
    /// Chunks still to pass before the cut. Negative when there is to be none.
    countdown: AtomicI64,
    down: AtomicBool,
    /// One in so many chunks of the replies ends its connection instead.
    losses: Mutex<Option<(u64, Dice)>>,
    lost: AtomicU64,
}

impl Relay {
    pub(crate) fn to(server: &str) -> Self {
        Self::balancing("127.0.0.1:0", &[server])
    }

    /// Each connection goes to the next server that takes it.
    pub(crate) fn balancing(address: &str, servers: &[&str]) -> Self {
        let (scheme, _) = servers[0].split_once("://").unwrap();
        let mut upstreams: Vec<SocketAddr> =
            servers.iter().map(|it| it.split_once("://").unwrap().1.parse().unwrap()).collect();
        let listener = block_on(TcpListener::bind(address)).unwrap();
        let url = format!("{scheme}://{}", listener.local_addr().unwrap());
        let state = Arc::new(State {
            flowing: watch::Sender::new(true),
            countdown: AtomicI64::new(-1),
            down: false.into(),
            losses: Mutex::default(),
            lost: 0.into(),
        });
        let shared = state.clone();
        THREADS.spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                upstreams.rotate_left(1);
                let (state, upstreams) = (shared.clone(), upstreams.clone());
                tokio::spawn(async move {
                    let mut far = TcpStream::connect(upstreams.as_slice()).await?;
                    near.set_nodelay(true).and(far.set_nodelay(true))?;
                    let ((near_in, near_out), (far_in, far_out)) = (near.split(), far.split());
                    tokio::select! {
                        ended = state.pump(near_in, far_out, false) => ended,
                        ended = state.pump(far_in, near_out, true) => ended,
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

    pub(crate) fn lose_replies(&self, one_in: u64, dice: Dice) {
        *self.state.losses.lock().unwrap() = Some((one_in, dice));
    }

    /// Returns how many it lost.
    pub(crate) fn lose_no_more(&self) -> u64 {
        *self.state.losses.lock().unwrap() = None;
        self.state.lost.load(Ordering::SeqCst)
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
        is_reply: bool,
    ) -> std::io::Result<()> {
        let mut chunk = vec![0; 1 << 16];
        while let length @ 1.. = from.read(&mut chunk).await? {
            self.flowing.subscribe().wait_for(|flowing| *flowing).await.unwrap();
            if self.down.load(Ordering::SeqCst) {
                break;
            }
            if is_reply
                && self
                    .losses
                    .lock()
                    .unwrap()
                    .as_mut()
                    .is_some_and(|(odds, dice)| dice.below(*odds) == 0)
            {
                self.lost.fetch_add(1, Ordering::SeqCst);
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
