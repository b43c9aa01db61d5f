//! Hearing PostgreSQL's notifications, on a connection of their own.

use std::future::poll_fn;
use std::pin::pin;

use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{AsyncMessage, NoTls, Socket};

use super::Server;
use crate::StoreError;

impl Server {
    /// Passes each payload on, until the connection ends. What is sent while none is open is lost.
    pub(super) async fn listen(
        &self,
        channel: &str,
        heard: impl Fn(&str),
    ) -> Result<(), StoreError> {
        match &self.tls {
            Some(tls) => self.listen_over(tls.clone(), channel, heard).await,
            None => self.listen_over(NoTls, channel, heard).await,
        }
    }

    async fn listen_over(
        &self,
        tls: impl MakeTlsConnect<Socket>,
        channel: &str,
        heard: impl Fn(&str),
    ) -> Result<(), StoreError> {
        let (client, connection) = self.config.connect(tls).await?;
        let (mut connection, listen) = (pin!(connection), format!("LISTEN {channel}"));
        let hearing = async {
            while let Some(message) = poll_fn(|context| connection.poll_message(context)).await {
                if let AsyncMessage::Notification(notification) = message? {
                    heard(notification.payload());
                }
            }
            Ok(())
        };
        tokio::try_join!(client.batch_execute(&listen), hearing)?;
        Ok(())
    }
}
