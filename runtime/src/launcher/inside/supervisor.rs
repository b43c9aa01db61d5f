//! Watching a sandbox until it ends: its limits, whether it computes, and pausing it for the runtime.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Signal;

use super::bubblewrap::Sandbox;
use super::reply;
use super::usage::{Sample, Usage};
use crate::launcher::{Ended, Pace, Report, SandboxSpec};

/// How often a sandbox is sampled.
const INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
/// The same for one that waits or is paused. There may be a thousand of those.
const WAITING_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 250_000_000 };
/// A sandbox is idle after this many samples in a row without a runnable thread.
const IDLE_SAMPLES: u32 = 4;
/// Memory is reported in multiples of this, so that small changes cause no report.
const MEMORY_STEP: u64 = 1 << 20;

#[derive(Default)]
struct Activity {
    quiet_samples: u32,
    /// What was last reported, if that was `Report::Idle`.
    idle_bytes: Option<u64>,
}

/// The sandbox is killed when this returns.
pub(super) fn supervise(
    mut sandbox: Sandbox,
    spec: &SandboxSpec,
    channel: &UnixStream,
) -> io::Result<Ended> {
    let usage = Usage::of(sandbox.first_process());
    let (mut pace, mut activity) = (Pace::Working, Activity::default());
    loop {
        let mut events = [
            PollFd::from_borrowed_fd(sandbox.exit(), PollFlags::IN),
            PollFd::new(channel, PollFlags::IN),
        ];
        let interval = if pace == Pace::Working { &INTERVAL } else { &WAITING_INTERVAL };
        rustix::io::retry_on_intr(|| poll(&mut events, Some(interval)))?;
        let was_paused = pace == Pace::Paused;
        match events.map(|it| !it.revents().is_empty()) {
            [true, _] => return sandbox.status().map(Ended::Status),
            [_, true] => pace = read_pace(channel)?,
            _ => {}
        }
        if pace == Pace::Paused {
            // Again at each sample, since a process may have forked or continued another meanwhile.
            usage.signal_all(spec, Signal::STOP);
        } else if was_paused {
            usage.signal_all(spec, Signal::CONT);
        }
        match usage.sample(spec) {
            Some(Sample { excess: Some(excess), .. }) => return Ok(excess),
            // A stopped process only looks idle.
            Some(sample) if pace != Pace::Paused => {
                if let Some(report) = activity.change(&sample) {
                    reply(channel, Ok(report))?;
                }
            }
            _ => {}
        }
    }
}

/// Fails once the runtime has closed the channel.
fn read_pace(mut channel: &UnixStream) -> io::Result<Pace> {
    let mut byte = [0];
    channel.read_exact(&mut byte)?;
    Pace::from_byte(byte[0]).ok_or(io::ErrorKind::InvalidData.into())
}

impl Activity {
    fn change(&mut self, sample: &Sample) -> Option<Report> {
        self.quiet_samples =
            if sample.is_runnable { 0 } else { self.quiet_samples.saturating_add(1) };
        let idle_bytes = (self.quiet_samples >= IDLE_SAMPLES)
            .then(|| sample.bytes.next_multiple_of(MEMORY_STEP));
        let has_changed = std::mem::replace(&mut self.idle_bytes, idle_bytes) != idle_bytes;
        has_changed.then(|| idle_bytes.map_or(Report::Busy, Report::Idle))
    }
}
