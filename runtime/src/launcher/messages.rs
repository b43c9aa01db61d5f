//! What the runtime and the launcher say to each other, as lines of JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::IpAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use surety_project::archive::Entry;

pub(super) type Reply<T> = Result<T, String>;

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// Tries to make a sandbox.
    Probe,
    /// The content of the files follows. The reply is the tree's path.
    Unpack(BTreeMap<String, Entry>),
    /// The sandbox's descriptors come back at once, and then [`Report`]s. The runtime may send [`Pace`]s.
    Start(SandboxSpec),
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct SandboxSpec {
    pub(crate) system: PathBuf,
    pub(crate) agent: PathBuf,
    /// The size of both trees. Runs share that memory, so it counts for none of them.
    pub(crate) shared_bytes: u64,
    pub(crate) command: Vec<String>,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) working_folder: String,
    pub(crate) ca_pem: String,
    /// The runtime listens on each of the ports, at the loopback addresses and at these.
    pub(crate) addresses: BTreeSet<IpAddr>,
    pub(crate) ports: BTreeSet<u16>,
    pub(crate) watches_packets: bool,
    pub(crate) memory_bytes: u64,
    pub(crate) max_processes: u64,
}

/// A change in a running sandbox.
#[derive(Serialize, Deserialize)]
pub(crate) enum Report {
    /// None of its threads has computed for a while. It holds at most this many bytes.
    Idle(u64),
    Busy,
    Ended(Ended),
}

/// How a sandbox may run. It is sent as one byte.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pace {
    /// It has a worker.
    Working,
    /// It is idle and has no worker, so the launcher looks at it less often.
    Waiting,
    /// It needs a worker and none is free, so its processes are stopped.
    Paused,
}

impl Pace {
    pub(super) fn from_byte(byte: u8) -> Option<Self> {
        [Self::Working, Self::Waiting, Self::Paused].into_iter().find(|it| *it as u8 == byte)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Ended {
    /// As a shell gives it: 128 and the signal's number, if a signal ended the program.
    Status(i32),
    OverMemoryLimit,
    OverProcessLimit,
}

pub(super) fn line(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}
