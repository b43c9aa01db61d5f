//! The log on stderr. A warning or an error that repeats is written once, and then once a minute with a count.

use std::collections::BTreeMap;
use std::fmt::{Debug, Write};
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use surety_base::sync::IgnorePoison;

use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;

const REPORT_INTERVAL: Duration = Duration::from_secs(60);
/// Past either limit, a message is written each time.
const MOST_MESSAGES: usize = 1024;
const MOST_MESSAGE_BYTES: usize = 4096;

/// By level, text and other fields: when it was last written, and how often it has come since.
type Recent = BTreeMap<(Level, String, String), (Instant, u64)>;

static RECENT: Mutex<Recent> = Mutex::new(BTreeMap::new());

pub(crate) fn start(default: Level) {
    let asked = std::env::var("SURETY_LOG").ok().and_then(|level| level.parse().ok());
    let level = asked.unwrap_or(default);
    // Libraries log only warnings: a database driver's detail holds what agents and services send.
    let filter = Targets::new().with_default(level.min(Level::WARN)).with_target("surety", level);
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false);
    let log = log.with_max_level(level).log_internal_errors(false);
    match std::env::var("SURETY_LOG_FORMAT")
        .is_ok_and(|format| format.trim().eq_ignore_ascii_case("json"))
    {
        true => log.json().flatten_event(true).finish().with(filter).with(Repeats).init(),
        false => log.finish().with(filter).with(Repeats).init(),
    }
}

struct Repeats;

impl<S: Subscriber> Layer<S> for Repeats {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        let (kind, mut text, mut fields) = (event.metadata(), String::new(), String::new());
        let level = *kind.level();
        // A developer who tries again must see the advice again.
        if level > Level::WARN || kind.target() == module_path!() || kind.name() == "advice" {
            return true;
        }
        event.record(&mut |field: &Field, value: &dyn Debug| {
            // Writing to a string cannot fail.
            let _ = match field.name() {
                "message" => write!(text, "{value:?}"),
                // One outage fails every run in the same way.
                "run" | "entry" | "lease" => Ok(()),
                name => write!(fields, "{name}={value:?} "),
            };
        });
        let (mut recent, message) = (recent(), (level, text, fields));
        if let Some((_, count)) = recent.get_mut(&message) {
            *count += 1;
            return false;
        } else if recent.len() < MOST_MESSAGES
            && message.1.len() + message.2.len() <= MOST_MESSAGE_BYTES
            && has_a_reporter()
        {
            recent.insert(message, (Instant::now(), 0));
        }
        true
    }
}

/// Starts it at the first failure, so that most commands never pay for the thread.
fn has_a_reporter() -> bool {
    static STARTED: LazyLock<bool> = LazyLock::new(|| {
        let report = || loop {
            std::thread::sleep(Duration::from_secs(1));
            report_repeats(REPORT_INTERVAL);
        };
        std::thread::Builder::new().spawn::<_, ()>(report).is_ok()
    });
    *STARTED
}

/// Writes the count of each message that was last written so long ago, and forgets those that have stopped.
pub(crate) fn report_repeats(age: Duration) {
    let due: Vec<_> = recent().extract_if(.., |_, (written, _)| written.elapsed() >= age).collect();
    for (message, (_, repeated)) in due.into_iter().filter(|(_, (_, count))| *count > 0) {
        let (level, text, fields) = &message;
        let fields = Some(fields.trim_end()).filter(|it| !it.is_empty());
        match *level {
            Level::ERROR => tracing::error!(repeated, fields, "{text}"),
            _ => tracing::warn!(repeated, fields, "{text}"),
        }
        recent().entry(message).or_insert((Instant::now(), 0));
    }
}

fn recent() -> MutexGuard<'static, Recent> {
    RECENT.locked()
}
