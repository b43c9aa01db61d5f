//! Following a run's events.

use reqwest::{Method, Response};
use surety_base::RunId;
use surety_net::broker::decode;
use surety_protocol::{RunEvent, routes};

use crate::client::RETRY_PAUSE;
use crate::{Client, ClientError};

/// A run's events in order. It connects again when the broker ends a stream, and misses and repeats no step or text.
pub struct Follower {
    client: Client,
    run: RunId,
    last_event_id: Option<String>,
    stream: Option<Response>,
    unread: Vec<u8>,
    has_ended: bool,
}

impl Client {
    /// From the run's start, or after the event with the id `after`.
    pub fn follow(&self, run: &RunId, after: Option<String>) -> Follower {
        Follower {
            client: self.clone(),
            run: run.clone(),
            last_event_id: after,
            stream: None,
            unread: Vec::new(),
            has_ended: false,
        }
    }
}

impl Follower {
    /// `None` after [`RunEvent::End`]. After an error that [is temporary](ClientError::is_temporary), call it again.
    pub async fn next(&mut self) -> Result<Option<RunEvent>, ClientError> {
        while !self.has_ended {
            // An event ends with an empty line, and its JSON has no line break.
            if let Some(end) = self.unread.windows(2).position(|pair| pair == b"\n\n") {
                let lines: Vec<_> = self.unread.drain(..end + 2).collect();
                let field = |name: &[u8]| {
                    lines
                        .split(|byte| *byte == b'\n')
                        .find_map(|line| line.strip_prefix(name))
                        .map(<[u8]>::trim_ascii)
                };
                let Some(event) = field(b"data:").map(decode::<RunEvent>).transpose()? else {
                    continue;
                };
                self.last_event_id =
                    field(b"id:").map(|id| String::from_utf8_lossy(id).into_owned());
                self.has_ended = matches!(event, RunEvent::End { .. });
                return Ok(Some(event));
            }
            self.read_more().await?;
        }
        Ok(None)
    }

    /// Store it to go on from here in another process.
    pub fn last_event_id(&self) -> Option<&str> {
        self.last_event_id.as_deref()
    }

    async fn read_more(&mut self) -> Result<(), ClientError> {
        let Some(stream) = &mut self.stream else {
            let request = self
                .client
                .transport
                .request(Method::GET, &routes::with(routes::RUN_EVENTS, &self.run));
            let request = self
                .last_event_id
                .iter()
                .fold(request, |request, id| request.header("last-event-id", id));
            self.stream = Some(self.client.transport.open(request).await?);
            return Ok(());
        };
        if let Ok(Some(chunk)) = stream.chunk().await {
            self.unread.extend_from_slice(&chunk);
        } else {
            (self.stream, self.unread) = (None, Vec::new());
            tokio::time::sleep(RETRY_PAUSE).await;
        }
        Ok(())
    }
}
