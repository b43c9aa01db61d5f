//! The machine's clock follows the broker's. The host's could make an expired certificate of a service look good.

use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use reqwest::header::DATE;
use rustix::time::{ClockId, Timespec, clock_settime};
use surety_base::causes;
use surety_cli::failure::{Failure, Result};
use surety_net::BrokerAddress;
use surety_protocol::routes;

const INTERVAL: Duration = Duration::from_secs(60);
/// A host that delays the reply can set the clock back by this much at most.
const TIMEOUT: Duration = Duration::from_secs(10);
/// The header has whole seconds.
const TOLERANCE: Duration = Duration::from_secs(2);

pub(super) async fn follow(broker: BrokerAddress) -> Infallible {
    loop {
        tokio::time::sleep(INTERVAL).await;
        if let Err(why) = set_by(&broker).await {
            tracing::warn!("the clock was not compared with the broker's: {why}");
        }
    }
}

pub(super) async fn set_by(broker: &BrokerAddress) -> Result<()> {
    let failed = |error: reqwest::Error| Failure::unavailable(causes(&error));
    let client = reqwest::Client::builder().tls_backend_preconfigured(broker.undated_tls()?);
    let client = client.no_proxy().timeout(TIMEOUT).build().map_err(failed)?;
    let reply = client.get(broker.origin() + routes::HEALTH).send().await.map_err(failed)?;
    let date =
        reply.headers().get(DATE).and_then(|it| httpdate::parse_http_date(it.to_str().ok()?).ok());
    let date = date.ok_or_else(|| Failure::unavailable("the broker's reply has no date"))?;
    if date.duration_since(SystemTime::now()).unwrap_or_else(|behind| behind.duration()) > TOLERANCE
    {
        let since_1970 = date.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let time = Timespec::try_from(since_1970).map_err(Failure::unavailable)?;
        clock_settime(ClockId::Realtime, time).map_err(Failure::unavailable)?;
        tracing::warn!("the clock was set to the broker's: {}", httpdate::fmt_http_date(date));
    }
    Ok(())
}
