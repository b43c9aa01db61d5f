//! Asking a model again when it is busy or down.

use std::time::{Duration, SystemTime};

use surety_base::{Refusal, Timestamp};
use surety_protocol::agent::fetch::Response;
use surety_protocol::runtime::head::{Headers, RETRY_AFTER, SHOULD_RETRY};

use crate::program::{Answer, CallChannel};

/// Before each further try, unless the provider names a time.
const PAUSES: [Duration; 3] =
    [Duration::from_secs(1), Duration::from_secs(4), Duration::from_secs(15)];

/// One run's. It counts the pauses that it was asked for and not the clock, so a replay decides alike.
#[derive(Default)]
pub(super) struct Retries {
    paused: Duration,
}

impl Retries {
    /// The outer error ends the run.
    pub(super) async fn ask(
        &mut self,
        channel: &mut CallChannel,
        model: &str,
        request: String,
    ) -> Result<Result<String, Refusal>, Refusal> {
        let mut pauses = PAUSES.into_iter();
        loop {
            let Answer { result, head, at } =
                channel.call(model.to_owned(), request.clone()).await?;
            let (Err(why), Some(usual)) = (&result, pauses.next()) else { return Ok(result) };
            let Response { status, headers, .. } = Response::of(Err(why.clone()), head);
            let asked = asked_pause(&headers, at);
            self.paused = self.paused.saturating_add(asked.unwrap_or_default());
            // The provider's own reason says more than running out of time would.
            let is_in_vain = headers.get(SHOULD_RETRY).is_some_and(|it| it == "false")
                || self.paused >= channel.limits.wall_time();
            if !matches!(status, 408 | 429 | 500..) || is_in_vain {
                return Ok(result);
            }
            channel.sleep(asked.unwrap_or(usual)).await;
        }
    }
}

fn asked_pause(headers: &Headers, now: Timestamp) -> Option<Duration> {
    let seconds = |name: &str, per_second: f64| {
        Duration::try_from_secs_f64(headers.get(name)?.parse::<f64>().ok()? / per_second).ok()
    };
    let until_date = || {
        let date = httpdate::parse_http_date(headers.get(RETRY_AFTER)?)
            .ok()?
            .duration_since(SystemTime::UNIX_EPOCH)
            .ok()?;
        Some(date.saturating_sub(Duration::from_millis(now.unix_millis().unsigned_abs())))
    };
    seconds("retry-after-ms", 1000.0).or_else(|| seconds(RETRY_AFTER, 1.0)).or_else(until_date)
}
