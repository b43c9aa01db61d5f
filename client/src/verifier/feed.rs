//! Following the revocation feed. It also tells the broker's time, so a tool server's own clock does not matter.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use reqwest::Method;
use serde::Deserialize;
use surety_base::sync::IgnorePoison;
use surety_base::{Code, Refusal, RevocationId, Timestamp};
use surety_net::broker::Transport;
use surety_protocol::{FeedPage, routes};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use crate::ClientError;
use crate::client::LONGEST_POLL;

const RETRY_PAUSE: Duration = Duration::from_millis(250);

pub(super) struct Feed {
    known: Arc<Mutex<Known>>,
    max_staleness: Duration,
    /// By the broker's clock. Of an older token, an earlier process may have seen a use.
    started: Timestamp,
    follower: JoinHandle<()>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
    Clear,
    /// Only the broker can say.
    Unknown,
    Revoked,
}

/// What it needs of a [`FeedPage`].
#[derive(Deserialize)]
struct Page {
    events: Vec<Revocation>,
    next: i64,
    now: Timestamp,
}

#[derive(Deserialize)]
struct Revocation {
    id: RevocationId,
    /// As text, so that a later broker's new scope revokes like any other, and does not stop the feed.
    scope: String,
    target: String,
    at: Timestamp,
    lifted: Option<Timestamp>,
}

struct Known {
    /// By their targets, each with when it was heard of.
    revocations: HashMap<String, HashMap<RevocationId, (Revocation, Instant)>>,
    next: Option<i64>,
    /// Every revocation from before this is known.
    complete_at: Option<Instant>,
    clock: (Timestamp, Instant),
    trouble: Option<ClientError>,
}

impl Feed {
    pub(super) async fn follow(
        transport: Transport,
        max_staleness: Duration,
    ) -> Result<Self, ClientError> {
        let known = Arc::new(Mutex::new(Known::new()));
        while known.locked().complete_at.is_none() {
            read(&transport, &known, Duration::ZERO).await?;
        }
        let (shared, started) = (known.clone(), known.locked().now());
        let follower = tokio::spawn(async move {
            loop {
                // What one reading vouches for must last through the next.
                let timeout = (max_staleness / 4).min(LONGEST_POLL)
                    * u32::from(shared.locked().trouble.is_none());
                if let Err(trouble) = read(&transport, &shared, timeout).await {
                    shared.locked().trouble = Some(trouble);
                    sleep(RETRY_PAUSE).await;
                }
            }
        });
        Ok(Self { known, max_staleness, started, follower })
    }

    /// The broker's time, unless the feed is stale.
    pub(super) fn now(&self) -> Result<Timestamp, Refusal> {
        let known = self.known.locked();
        if known.complete_at.is_some_and(|at| at.elapsed() <= self.max_staleness) {
            return Ok(known.now());
        }
        let why = known
            .trouble
            .as_ref()
            .map_or("the broker has not answered".to_owned(), ToString::to_string);
        Err(Refusal::new(
            Code::Unavailable,
            format!("the revocation feed is stale, so no token passes: {why}"),
        ))
    }

    pub(super) fn standing(&self, targets: &[String], issued: Timestamp) -> Standing {
        let known = self.known.locked();
        let against = targets
            .iter()
            .filter_map(|target| known.revocations.get(target))
            .flat_map(HashMap::values);
        let each = against.map(|(revocation, _)| match revocation.lifted {
            _ if issued <= revocation.at => Standing::Revoked,
            Some(lifted) if issued > lifted => Standing::Clear,
            // It raced the revocation, or follows a lift that has not been heard of yet.
            _ => Standing::Unknown,
        });
        each.fold(
            if issued <= self.started { Standing::Unknown } else { Standing::Clear },
            Ord::max,
        )
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.follower.abort();
    }
}

impl Known {
    fn new() -> Self {
        let clock = (Timestamp::from_unix_millis(0), Instant::now());
        Self { revocations: HashMap::new(), next: None, complete_at: None, clock, trouble: None }
    }

    fn now(&self) -> Timestamp {
        self.clock.0 + self.clock.1.elapsed()
    }
}

async fn read(
    transport: &Transport,
    known: &Mutex<Known>,
    timeout: Duration,
) -> Result<(), ClientError> {
    let (after, asked) = (known.locked().next, Instant::now());
    let request = transport
        .request(Method::GET, routes::FEED)
        .query(&[("after", after)])
        .query(&[("wait_ms", timeout.as_millis().to_string())]);
    let page = transport.json(request.timeout(timeout + super::ONLINE_TIMEOUT)).await?;
    learn(&mut known.locked(), page, asked);
    Ok(())
}

fn learn(known: &mut Known, page: Page, asked: Instant) {
    known.clock = (page.now, Instant::now());
    (known.next, known.trouble) = (Some(page.next), None);
    if page.events.len() < FeedPage::MOST_EVENTS as usize {
        known.complete_at = Some(asked);
    }
    known.revocations.retain(|_, all| {
        all.retain(|_, (_, heard)| heard.elapsed() < FeedPage::MATTERS_FOR);
        !all.is_empty()
    });
    for revocation in page.events {
        known
            .revocations
            .entry(format!("{}:{}", revocation.scope, revocation.target))
            .or_default()
            .insert(revocation.id.clone(), (revocation, Instant::now()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_later_releases_scope_revokes_like_any_other() {
        let at = Timestamp::from_unix_seconds(100);
        let event = serde_json::json!({"id": "a", "scope": "region", "target": "eu", "at": at});
        let page = serde_json::json!({"events": [event], "next": 1, "now": at});
        let mut known = Known::new();
        learn(&mut known, serde_json::from_value(page).unwrap(), Instant::now());
        let feed = Feed {
            known: Arc::new(known.into()),
            max_staleness: Duration::MAX,
            started: Timestamp::from_unix_seconds(0),
            follower: tokio::spawn(async {}),
        };
        assert!(feed.standing(&["region:eu".to_owned()], at) == Standing::Revoked);
        assert!(feed.standing(&["region:us".to_owned()], at) == Standing::Clear);
    }
}
