//! What a sandbox uses, as its own `/proc` shows it. A user who is not root seldom has a control group to ask.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, Signal, pidfd_send_signal};

use crate::launcher::{Ended, SandboxSpec};

/// About what the kernel keeps for a file in memory, besides its content.
const BYTES_PER_FILE: u64 = 1024;

pub(super) struct Usage {
    /// The sandbox's root, as the launcher sees it.
    root: PathBuf,
}

pub(super) struct Sample {
    pub(super) bytes: u64,
    /// Whether a thread computes, or waits for a processor.
    pub(super) is_runnable: bool,
    /// The limit that it has passed, if any.
    pub(super) excess: Option<Ended>,
}

impl Usage {
    pub(super) fn of(first: Pid) -> Self {
        Self { root: format!("/proc/{}/root", first.as_raw_nonzero()).into() }
    }

    /// `None` until the sandbox has been made.
    pub(super) fn sample(&self, spec: &SandboxSpec) -> Option<Sample> {
        let processes = self.processes(spec)?;
        let statuses = read_each(&processes, "status");
        let elsewhere =
            self.scratch_bytes() + 1024 * (sum(&statuses, "VmSwap:") + sum(&statuses, "VmPTE:"));
        let count = |texts: &[String], own: &str, shared: &str| {
            elsewhere
                + 1024 * sum(texts, own)
                + (1024 * sum(texts, shared)).saturating_sub(spec.shared_bytes)
        };
        // This count is quick, but takes a page that forked processes share once for each of them.
        let mut bytes = count(&statuses, "RssAnon:", "RssShmem:");
        // One of the threads is bubblewrap's.
        let excess = if sum(&statuses, "Threads:") > spec.max_processes + 1 {
            Some(Ended::OverProcessLimit)
        } else {
            if bytes > spec.memory_bytes {
                bytes = count(&read_each(&processes, "smaps_rollup"), "Pss_Anon:", "Pss_Shmem:");
            }
            (bytes > spec.memory_bytes).then_some(Ended::OverMemoryLimit)
        };
        let is_runnable = excess.is_none() && processes.iter().any(|it| has_a_runnable_thread(it));
        Some(Sample { bytes, is_runnable, excess })
    }

    pub(super) fn signal_all(&self, spec: &SandboxSpec, signal: Signal) {
        for process in self.processes(spec).unwrap_or_default() {
            // A process's folder serves as its handle. It may have ended meanwhile.
            let _ = fs::File::open(process).map(|it| pidfd_send_signal(it, signal));
        }
    }

    fn processes(&self, spec: &SandboxSpec) -> Option<Vec<PathBuf>> {
        let identity = |path: &Path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
        // Until bubblewrap has changed its root, this is still the machine's.
        if identity(&self.root)? != identity(&spec.system)? {
            return None;
        }
        let is_a_process =
            |it: &fs::DirEntry| it.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit);
        let entries = fs::read_dir(self.root.join("proc")).ok()?.flatten();
        Some(entries.filter(is_a_process).map(|it| it.path()).collect())
    }

    fn scratch_bytes(&self) -> u64 {
        let folders = ["tmp", "dev/shm"]
            .into_iter()
            .filter_map(|it| rustix::fs::statvfs(self.root.join(it)).ok());
        folders
            .map(|it| {
                it.f_blocks.saturating_sub(it.f_bfree) * it.f_frsize
                    + it.f_files.saturating_sub(it.f_ffree) * BYTES_PER_FILE
            })
            .sum()
    }
}

fn has_a_runnable_thread(process: &Path) -> bool {
    // The state follows the thread's name, which is in brackets and may itself hold one.
    let is_runnable = |stat: Vec<u8>| {
        stat.rsplit(|it| *it == b')').next().is_some_and(|it| it.starts_with(b" R"))
    };
    let mut threads = fs::read_dir(process.join("task")).into_iter().flatten().flatten();
    threads.any(|it| fs::read(it.path().join("stat")).is_ok_and(is_runnable))
}

/// A process may have ended meanwhile.
fn read_each(processes: &[PathBuf], file: &str) -> Vec<String> {
    processes.iter().filter_map(|it| read_for(it, file)).collect()
}

/// A process shows no memory once its first thread has ended, but its other threads still do.
fn read_for(process: &Path, file: &str) -> Option<String> {
    // A process chooses its own name, which need not be UTF-8.
    let read = |folder: &Path| {
        Some(String::from_utf8_lossy(&fs::read(folder.join(file)).ok()?).into_owned())
    };
    let shows_memory = |text: &String| text.contains("\nRss");
    let own = read(process);
    own.clone()
        .filter(shows_memory)
        .or_else(|| {
            fs::read_dir(process.join("task"))
                .ok()?
                .flatten()
                .find_map(|it| read(&it.path()).filter(shows_memory))
        })
        .or(own)
}

fn sum(texts: &[String], field: &str) -> u64 {
    let value = |text: &String| {
        text.lines().find_map(|line| {
            line.strip_prefix(field)?.split_whitespace().next()?.parse::<u64>().ok()
        })
    };
    texts.iter().filter_map(value).sum()
}
