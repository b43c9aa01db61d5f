//! Named time zones. Their rules are built in, so every replica agrees.

use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use serde::Deserialize;
use surety_base::{InvalidValueError, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Zone(pub(crate) TimeZone);

impl Zone {
    pub const UTC: Self = Self(TimeZone::UTC);

    pub fn all_names() -> impl Iterator<Item = String> {
        jiff::tz::db().available().map(|name| name.to_string())
    }

    pub fn name(&self) -> &str {
        self.0.iana_name().unwrap_or("UTC")
    }

    /// The local date, such as `2026-01-31`.
    pub fn day(&self, time: Timestamp) -> String {
        self.local(time).date().to_string()
    }

    /// Such as `2026-01-31 09:00:00 CET`.
    pub fn clock(&self, time: Timestamp) -> String {
        instant(time).to_zoned_datetime(self.0.clone()).strftime("%F %T %Z").to_string()
    }

    /// The starts of the last `count` days, oldest first, and then the end of today.
    pub fn last_days(&self, now: Timestamp, count: usize) -> Vec<Timestamp> {
        let days = std::iter::successors(self.local(now).date().tomorrow().ok(), |day| {
            day.yesterday().ok()
        });
        let mut starts: Vec<_> =
            days.take(count + 1).filter_map(|day| self.at(day.into())).collect();
        starts.reverse();
        starts
    }

    /// Where a period begins: an instant, a local time, or the start of a local date.
    pub fn start_of(&self, text: &str) -> Result<Timestamp, InvalidValueError> {
        let text = text.trim();
        text.parse().ok().or_else(|| self.at(text.parse().ok()?)).ok_or_else(|| {
            InvalidValueError::new(
                text,
                "a date or a time",
                "write it like 2026-01-31 or 2026-01-31T09:00:00Z",
            )
        })
    }

    /// Where a period ends. A plain date belongs to the period.
    pub fn end_of(&self, text: &str) -> Result<Timestamp, InvalidValueError> {
        let date = Some(text.trim()).filter(|it| it.len() <= "2026-01-31".len());
        let end = date.and_then(|it| self.at(it.parse::<Date>().ok()?.tomorrow().ok()?.into()));
        end.map_or_else(|| self.start_of(text), Ok)
    }

    pub(crate) fn local(&self, time: Timestamp) -> DateTime {
        self.0.to_datetime(instant(time))
    }

    fn at(&self, local: DateTime) -> Option<Timestamp> {
        Some(Timestamp::from_unix_millis(self.0.to_timestamp(local).ok()?.as_millisecond()))
    }
}

fn instant(time: Timestamp) -> jiff::Timestamp {
    jiff::Timestamp::from_millisecond(time.unix_millis()).unwrap_or_default()
}

impl TryFrom<String> for Zone {
    type Error = InvalidValueError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let wrong = || {
            InvalidValueError::new(
                &text,
                "a time zone",
                "write `UTC`, or a name like `Europe/London`",
            )
        };
        TimeZone::get(text.trim())
            .ok()
            .filter(|zone| !zone.is_unknown())
            .map(Self)
            .ok_or_else(wrong)
    }
}
