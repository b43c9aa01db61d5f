//! Recurring times, in a named time zone.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::civil::{Date, Time};
use serde::{Deserialize, Serialize};
use surety_base::{InvalidValueError, Timestamp};

use crate::Zone;

const DAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const EVERY_DAY: u8 = 0x7F;
const MINUTES_A_DAY: u16 = 24 * 60;

/// Hours that recur, such as `mon-fri 09:00-17:00 Europe/London`. Without days, every day.
///
/// The start is included and the end is not. Hours that pass midnight belong to the day that they start on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(try_from = "String", into = "String")]
pub struct Hours {
    text: String,
    days: u8,
    from: u16,
    until: u16,
    zone: Zone,
}

/// When a standing delegation runs: `every 15m`, or `mon-fri 09:00 Europe/London`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(try_from = "String", into = "String")]
pub struct Schedule {
    text: String,
    recurrence: Recurrence,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Recurrence {
    Every(Duration),
    At { days: u8, minute: u16, zone: Zone },
}

impl Hours {
    /// Whether `time` is within them.
    #[doc(hidden)]
    pub fn contains(&self, time: Timestamp) -> bool {
        let local = self.zone.local(time);
        let minute =
            u16::from(local.hour().unsigned_abs()) * 60 + u16::from(local.minute().unsigned_abs());
        let today = has_day(self.days, local.date());
        if self.from < self.until {
            return today && (self.from..self.until).contains(&minute);
        }
        let yesterday = local.date().yesterday().is_ok_and(|date| has_day(self.days, date));
        (today && minute >= self.from) || (yesterday && minute < self.until)
    }
}

impl Schedule {
    /// The first time after `time`. One that a change of the clocks skips comes that much later.
    #[doc(hidden)]
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let (days, minute, zone) = match &self.recurrence {
            Recurrence::Every(interval) => return Some(time + *interval),
            Recurrence::At { days, minute, zone } => (*days, *minute, zone),
        };
        let at = Time::new((minute / 60) as i8, (minute % 60) as i8, 0, 0).ok()?;
        std::iter::successors(Some(zone.local(time).date()), |date| date.tomorrow().ok())
            .take(8)
            .filter(|date| has_day(days, *date))
            .filter_map(|date| zone.0.to_timestamp(date.to_datetime(at)).ok())
            .map(|instant| Timestamp::from_unix_millis(instant.as_millisecond()))
            .find(|instant| *instant > time)
    }
}

impl FromStr for Hours {
    type Err = InvalidValueError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let wrong = || {
            InvalidValueError::new(
                text,
                "hours",
                "write them like `mon-fri 09:00-17:00 Europe/London`",
            )
        };
        let (days, times, zone) = split(text).ok_or_else(wrong)?;
        let (from, until) = (times.split_once('-'))
            .and_then(|(from, until)| minute(from).zip(minute(until)))
            .filter(|(from, until)| from != until && *from < MINUTES_A_DAY)
            .ok_or_else(wrong)?;
        Ok(Self { text: text.trim().to_owned(), days, from, until, zone: zone.try_into()? })
    }
}

impl FromStr for Schedule {
    type Err = InvalidValueError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let fix =
            "write `every 15m`, in hours, minutes or seconds, or `mon-fri 09:00 Europe/London`";
        let wrong = || InvalidValueError::new(text, "a schedule", fix);
        let recurrence = match text.trim().to_ascii_lowercase().strip_prefix("every ") {
            Some(interval) => {
                let interval = interval.trim().parse::<jiff::SignedDuration>().ok();
                Recurrence::Every(
                    interval.filter(|it| it.as_secs() >= 1).ok_or_else(wrong)?.unsigned_abs(),
                )
            }
            None => {
                let (days, time, zone) = split(text).ok_or_else(wrong)?;
                let minute =
                    minute(&time).filter(|minute| *minute < MINUTES_A_DAY).ok_or_else(wrong)?;
                Recurrence::At { days, minute, zone: zone.try_into()? }
            }
        };
        Ok(Self { text: text.trim().to_owned(), recurrence })
    }
}

/// The days, the times and the zone.
fn split(text: &str) -> Option<(u8, String, String)> {
    let (rest, zone) = text.trim().rsplit_once(char::is_whitespace)?;
    let rest = rest.split_whitespace().collect::<String>().to_ascii_lowercase();
    let (days, times) = rest.split_at_checked(rest.find(|c: char| c.is_ascii_digit())?)?;
    let day = |name: &str| DAYS.iter().position(|day| name.len() >= 3 && day.starts_with(name));
    let mut set = if days.is_empty() { EVERY_DAY } else { 0 };
    for range in days.split_terminator(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last) = (day(first)?, day(last)?);
        (0..=(last + 7 - first) % 7).for_each(|offset| set |= 1 << ((first + offset) % 7));
    }
    Some((set, times.to_owned(), zone.to_owned()))
}

fn minute(text: &str) -> Option<u16> {
    let (hours, minutes) = text.split_once(':').filter(|(_, minutes)| minutes.len() == 2)?;
    let (hours, minutes) =
        (hours.parse::<u8>().ok()?, minutes.parse::<u8>().ok().filter(|it| *it < 60)?);
    Some(u16::from(hours) * 60 + u16::from(minutes)).filter(|minute| *minute <= MINUTES_A_DAY)
}

fn has_day(days: u8, date: Date) -> bool {
    days >> date.weekday().to_monday_zero_offset() & 1 == 1
}

macro_rules! written_as_given {
    ($($type:ty),*) => {$(
        impl TryFrom<String> for $type {
            type Error = InvalidValueError;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                text.parse()
            }
        }

        impl From<$type> for String {
            fn from(value: $type) -> Self {
                value.text
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.text)
            }
        }
    )*};
}
written_as_given!(Hours, Schedule);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hours_follow_their_zone_through_midnight_and_summer_time() {
        for (hours, time, within) in [
            ("Mon - Fri 9:00-17:00 europe/london", "2026-01-05T08:59:59Z", false),
            ("mon-fri 09:00-17:00 Europe/London", "2026-07-06T08:00:00Z", true),
            ("mon-fri 09:00-17:00 Europe/London", "2026-07-06T16:00:00Z", false),
            ("mon-fri 09:00-17:00 Europe/London", "2026-07-05T12:00:00Z", false),
            ("fri 22:00-06:00 UTC", "2026-01-03T05:59:00Z", true),
            ("fri 22:00-06:00 UTC", "2026-01-02T05:59:00Z", false),
            ("sat-mon, wednesday 00:00-24:00 Asia/Tokyo", "2026-01-06T15:00:00Z", true),
        ] {
            assert_eq!(
                hours.parse::<Hours>().unwrap().contains(time.parse().unwrap()),
                within,
                "{hours} {time}"
            );
        }
        for wrong in [
            "09:00-17:00",
            "9-17 UTC",
            "09:00-09:00 UTC",
            "mo 09:00-17:00 UTC",
            "09:00-17:00 Mars/Base",
        ] {
            assert!(wrong.parse::<Hours>().is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_schedule_fires_once_on_the_days_that_the_clocks_change() {
        let schedule: Schedule = "01:30 Europe/London".parse().unwrap();
        let next = |time: &str| schedule.next_after(time.parse().unwrap()).unwrap().to_string();
        assert_eq!(next("2026-03-28T01:30:00Z"), "2026-03-29T01:30:00.000Z");
        assert_eq!(next("2026-10-25T00:30:00Z"), "2026-10-26T01:30:00.000Z");
    }
}
