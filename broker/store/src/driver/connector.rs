//! Finding PostgreSQL's primary among a list of hosts, and leaving one that has been replaced.
//!
//! A primary that has hung may still accept connections. So work that waits long has the hosts tried afresh, and once a
//! new connection reaches another server, every connection to the old one is dropped.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::{Mutex, mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_postgres::tls::{MakeTlsConnect, TlsConnect};
use tokio_postgres::{AsyncMessage, Client, Config, NoTls, Socket};

use super::Server;
use crate::StoreError;

/// How long work waits before the hosts are tried, and between tries.
const SUSPICION: Duration = Duration::from_secs(2);

pub(super) struct Connector {
    server: Server,
    /// The host that answered last, which is tried first.
    preferred: AtomicUsize,
    /// When the server that was reached last had started, which tells it from any other.
    primary: watch::Sender<String>,
    searching: Mutex<()>,
}

pub(super) struct Connection {
    pub(super) client: Client,
    pub(super) task: JoinHandle<()>,
    /// The payloads of its notifications. It ends with the connection.
    heard: mpsc::UnboundedReceiver<String>,
}

impl Connector {
    pub(super) fn new(server: &Server) -> Arc<Self> {
        let (preferred, primary, searching) = Default::default();
        Arc::new(Self { server: server.clone(), preferred, primary, searching })
    }

    /// Fails with what the first host that it tried said.
    pub(super) async fn connect(&self) -> Result<Connection, StoreError> {
        let (hosts, mut first_error) = (&self.server.hosts, None);
        let all = hosts.iter().enumerate().cycle();
        for (index, host) in all.skip(self.preferred.load(Ordering::Relaxed)).take(hosts.len()) {
            let connecting: BoxFuture<_> = match &self.server.tls {
                Some(tls) => Box::pin(self.connect_to(host, tls.clone())),
                None => Box::pin(self.connect_to(host, NoTls)),
            };
            // The driver's own timeout covers TCP alone.
            let limit = host.get_connect_timeout().copied().unwrap_or_default();
            match timeout(limit, connecting).await.map_err(StoreError::unavailable).flatten() {
                Ok(connection) => {
                    self.preferred.store(index, Ordering::Relaxed);
                    return Ok(connection);
                }
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        Err(first_error.unwrap_or(StoreError::Address("it names no host".to_owned())))
    }

    /// Does `work`, which fails if the primary turns out to have been replaced.
    pub(super) async fn watching<T>(&self, work: impl Future<Output = T>) -> T {
        tokio::select! {
            biased;
            result = work => result,
            never = self.keep_searching() => match never {},
        }
    }

    /// Passes each payload on, until the connection ends. What is sent while none is open is lost.
    pub(super) async fn listen(
        &self,
        channel: &str,
        heard: impl Fn(&str),
    ) -> Result<(), StoreError> {
        let mut connection = self.connect().await?;
        connection.client.batch_execute(&format!("LISTEN {channel}")).await?;
        while let Some(payload) = connection.heard.recv().await {
            heard(&payload);
        }
        Ok(())
    }

    async fn keep_searching(&self) -> Infallible {
        loop {
            sleep(SUSPICION).await;
            if let Ok(_alone) = self.searching.try_lock() {
                drop(Box::pin(self.connect()).await);
                sleep(SUSPICION / 2).await;
            }
        }
    }

    async fn connect_to<T>(&self, host: &Config, tls: T) -> Result<Connection, StoreError>
    where
        T: MakeTlsConnect<Socket, Stream: Send + 'static, TlsConnect: Send> + Send,
        <T::TlsConnect as TlsConnect<Socket>>::Future: Send,
    {
        let (client, connection) = host.connect(tls).await?;
        let mut connection = Box::pin(connection);
        let started: String = {
            let asking = client.query_typed("SELECT CAST(pg_postmaster_start_time() AS TEXT)", &[]);
            let rows = tokio::select! {
                rows = asking => rows?,
                ended = &mut connection => ended.map(|()| Vec::new())?,
            };
            rows.first()
                .ok_or(StoreError::Unavailable("it closed the connection".to_owned()))?
                .try_get(0)?
        };
        self.primary.send_if_modified(|it| std::mem::replace(it, started.clone()) != started);
        let (mut primary, (hear, heard)) = (self.primary.subscribe(), mpsc::unbounded_channel());
        let task = tokio::spawn(async move {
            let serving = pin!(async {
                while let Some(Ok(message)) = poll_fn(|it| connection.poll_message(it)).await {
                    if let AsyncMessage::Notification(notification) = message {
                        let _ = hear.send(notification.payload().to_owned());
                    }
                }
            });
            tokio::select! {
                () = serving => {}
                Ok(()) = async { primary.wait_for(|it| *it != started).await.map(drop) } => {}
            }
        });
        Ok(Connection { client, task, heard })
    }
}
