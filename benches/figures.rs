//! Summing samples up, and printing the results.

use std::time::{Duration, Instant};

use serde_json::{Map, Value};

use crate::harness::Site;

pub(crate) struct Figures {
    all: Map<String, Value>,
    as_json: bool,
}

impl Figures {
    pub(crate) fn new(as_json: bool) -> Self {
        Self { all: Map::new(), as_json }
    }

    pub(crate) fn note(&mut self, name: impl ToString, value: f64) {
        let name = name.to_string();
        assert!(value.is_finite(), "{name} is {value}");
        let value: f64 = format!("{value:.2e}").parse().unwrap();
        let line = format!("{name:<48}{value:>12}");
        if self.as_json {
            eprintln!("{line}")
        } else {
            println!("{line}")
        }
        self.all.insert(name, value.into());
    }

    /// For a figure that several sections give: the lowest stands.
    pub(crate) fn note_worst(&mut self, name: &str, value: f64) {
        let earlier = self.all.get(name).and_then(Value::as_f64);
        self.note(name, earlier.map_or(value, |it| it.min(value)));
    }

    pub(crate) fn finish(self) {
        if self.as_json {
            println!("{:#}", Value::Object(self.all));
        }
    }
}

/// The least sample that is no less than this share of them.
pub(crate) fn percentile(samples: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut sorted: Vec<_> = samples.into_iter().collect();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() as f64 * share).ceil() as usize - 1]
}

pub(crate) fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    percentile(samples, 0.5)
}

pub(crate) fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

/// How long it takes, in milliseconds.
pub(crate) fn timed<T>(work: impl FnOnce() -> T) -> f64 {
    let started = Instant::now();
    std::hint::black_box(work());
    millis(started.elapsed())
}

/// A number from a process's `status`. `None` once it has ended.
pub(crate) fn status(process: u32, field: &str) -> Option<f64> {
    let text = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    text.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1)?.parse().ok())
}

/// Starts `VmHWM` again from what the process holds now.
pub(crate) fn forget_peak(process: u32) {
    std::fs::write(format!("/proc/{process}/clear_refs"), "5").unwrap();
}

/// A size from `status`, such as `VmRSS`, in megabytes.
pub(crate) fn memory(process: u32, field: &str) -> Option<f64> {
    Some(status(process, field)? * 1024.0 / 1e6)
}

/// The size of the site's SQLite file once its write-ahead log has been copied into it. Free pages count too.
pub(crate) fn database_bytes(site: &Site) -> f64 {
    let size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
    let database = rusqlite::Connection::open(site.path("surety.db")).unwrap();
    database.query_row(size, [], |row| row.get::<_, i64>(0)).unwrap() as f64
}
