//! What a sandbox uses, as its own `/proc` shows it. A user who is not root seldom has a control group to ask.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::process::Pid;

use crate::launcher::{Ended, SandboxSpec};

/// About what the kernel keeps for a file in memory, besides its content.
const BYTES_PER_FILE: u64 = 1024;

pub(super) struct Usage {
    /// The sandbox's root, as the launcher sees it.
    root: PathBuf,
}

impl Usage {
    pub(super) fn of(first: Pid) -> Self {
        Self { root: format!("/proc/{}/root", first.as_raw_nonzero()).into() }
    }

    /// The limit that it has passed, if any.
    pub(super) fn excess(&self, spec: &SandboxSpec) -> Option<Ended> {
        let identity = |path: &Path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
        // Until bubblewrap has changed its root, this is still the machine's.
        if identity(&self.root) != identity(&spec.system) {
            return None;
        }
        let is_a_process =
            |it: &fs::DirEntry| it.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit);
        let processes: Vec<_> = fs::read_dir(self.root.join("proc"))
            .ok()?
            .flatten()
            .filter(is_a_process)
            .map(|it| it.path())
            .collect();
        let statuses = read_each(&processes, "status");
        // One of them is bubblewrap's.
        if sum(&statuses, "Threads:") > spec.max_processes + 1 {
            return Some(Ended::OverProcessLimit);
        }
        let elsewhere =
            self.scratch_bytes() + 1024 * (sum(&statuses, "VmSwap:") + sum(&statuses, "VmPTE:"));
        let is_over = |texts: &[String], own: &str, shared: &str| {
            elsewhere
                + 1024 * sum(texts, own)
                + (1024 * sum(texts, shared)).saturating_sub(spec.shared_bytes)
                > spec.memory_bytes
        };
        // The first count is quick, but takes a page that forked processes share once for each of them.
        let is_over = is_over(&statuses, "RssAnon:", "RssShmem:")
            && is_over(&read_each(&processes, "smaps_rollup"), "Pss_Anon:", "Pss_Shmem:");
        is_over.then_some(Ended::OverMemoryLimit)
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
