//! Lengths of time, as people type them.

use std::time::Duration;

/// Adding a much longer time to a clock overflows.
const LONGEST: Duration = Duration::from_hours(100 * 366 * 24);

#[derive(Clone, Copy, clap::Args)]
pub struct Timeout {
    /// How long to wait: seconds, or a time such as `90s` or `5m`
    #[arg(long, default_value = "5m", value_parser = parse_duration, value_name = "TIME")]
    pub timeout: Duration,
}

pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let duration = match text.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => text
            .trim()
            .parse::<jiff::SignedDuration>()
            .ok()
            .and_then(|signed| signed.try_into().ok()),
    };
    match duration.ok_or("write seconds, or a time such as `90s`, `5m` or `2h`")? {
        duration if duration > LONGEST => Err("write a time of at most 100 years"),
        duration => Ok(duration),
    }
}
