//! One run's sandbox, which bubblewrap makes.

use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};

use command_fds::{CommandFdExt, FdMapping};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::ioctl_fionbio;
use rustix::process::{
    Pid, PidfdFlags, Resource, Rlimit, Signal, pidfd_open, pidfd_send_signal, prlimit,
    setpriority_process,
};
use serde::Deserialize;
use surety_project::archive::{AGENT_FOLDER, CA_FILE};

use super::network::Network;
use super::seccomp;
use crate::launcher::SandboxSpec;

const ISOLATION: &str = "--unshare-user --unshare-pid --unshare-ipc --unshare-uts --unshare-cgroup-try --uid 1000 --gid 1000 \
                         --cap-drop ALL --hostname surety --new-session --die-with-parent";
/// The kernel's own limit is a little higher than the agent's, so that passing that one can be seen and named.
const SPARE_PROCESSES: u64 = 8;
const MAX_OPEN_FILES: u64 = 1024;
/// So that busy agents do not starve the runtime.
const NICENESS: i32 = 10;

/// Dropping it kills every process in it.
pub(super) struct Sandbox {
    bubblewrap: Child,
    exit: OwnedFd,
    /// Process 1 of its namespace. All others end with it.
    first: Pid,
    first_handle: OwnedFd,
}

#[derive(Deserialize)]
struct Info {
    #[serde(rename = "child-pid")]
    child_pid: i32,
}

impl Sandbox {
    /// Also returns the other ends of its stdin, stdout and stderr. It ends with the calling thread at the latest.
    pub(super) fn start(spec: &SandboxSpec, _: &Network) -> io::Result<(Self, [OwnedFd; 3])> {
        let [input, output, errors, info, block] = [(); 5].map(|()| io::pipe());
        let (input, output, errors, info, mut block) = (input?, output?, errors?, info?, block?);
        let passed: [OwnedFd; 4] = [
            holding(&seccomp::filter()?)?.into(),
            holding(spec.ca_pem.as_bytes())?.into(),
            info.1.into(),
            block.0.into(),
        ];
        let mut command = command(spec);
        let mappings = passed
            .into_iter()
            .zip(3..)
            .map(|(parent_fd, child_fd)| FdMapping { parent_fd, child_fd });
        command.fd_mappings(mappings.collect()).map_err(io::Error::other)?;
        let mut bubblewrap = command.stdin(input.0).stdout(output.1).stderr(errors.1).spawn()?;
        drop(command);

        let (exit, first, first_handle) = match handles(&bubblewrap, info.0) {
            Ok(handles) => handles,
            Err(why) => {
                let _ = bubblewrap.kill().and_then(|()| bubblewrap.wait());
                return Err(explained(why, errors.0));
            }
        };
        let sandbox = Self { bubblewrap, exit, first, first_handle };
        // The program starts only once a byte comes. After an error the sandbox is killed before that pipe closes.
        if let Err(why) = sandbox.set_limits(spec).and_then(|()| block.1.write_all(&[0])) {
            drop(sandbox);
            return Err(explained(why, errors.0));
        }
        Ok((sandbox, [input.1.into(), output.0.into(), errors.0.into()]))
    }

    /// Set after its user namespace is made. Set before, the limit on processes would count all sandboxes together.
    fn set_limits(&self, spec: &SandboxSpec) -> io::Result<()> {
        let limits = [
            (Resource::Nproc, spec.max_processes + SPARE_PROCESSES),
            (Resource::Nofile, MAX_OPEN_FILES),
            (Resource::Core, 0),
        ];
        for (resource, most) in limits {
            prlimit(
                Some(self.first),
                resource,
                Rlimit { current: Some(most), maximum: Some(most) },
            )?;
        }
        // It fails only where the runtime is nicer still.
        let _ = setpriority_process(Some(self.first), NICENESS);
        // If the machine runs out of memory, the kernel picks an agent and not the runtime.
        std::fs::write(format!("/proc/{}/oom_score_adj", self.first.as_raw_nonzero()), "1000")
    }

    pub(super) fn first_process(&self) -> Pid {
        self.first
    }

    /// Becomes readable when the program has ended.
    pub(super) fn exit(&self) -> BorrowedFd<'_> {
        self.exit.as_fd()
    }

    pub(super) fn status(&mut self) -> io::Result<i32> {
        let status = self.bubblewrap.wait()?;
        Ok(status.code().unwrap_or(128 + status.signal().unwrap_or_default()))
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let _ = pidfd_send_signal(&self.first_handle, Signal::KILL);
        let _ = self.bubblewrap.wait();
    }
}

/// The descriptors from 3 on are the filter, the CA, the pipe for [`Info`] and the one that holds the program back.
fn command(spec: &SandboxSpec) -> Command {
    let (mut command, size) = (Command::new("bwrap"), spec.memory_bytes.to_string());
    command.args(ISOLATION.split_whitespace()).args([
        "--seccomp",
        "3",
        "--info-fd",
        "5",
        "--block-fd",
        "6",
    ]);
    command
        .arg("--ro-bind")
        .arg(&spec.system)
        .arg("/")
        .arg("--ro-bind")
        .arg(&spec.agent)
        .arg(AGENT_FOLDER);
    command.args([
        "--proc",
        "/proc",
        "--dev",
        "/dev",
        "--size",
        &size,
        "--tmpfs",
        "/dev/shm",
        "--remount-ro",
        "/dev",
    ]);
    command.args(["--tmpfs", "/run", "--file", "4", CA_FILE, "--remount-ro", "/run"]);
    command.args([
        "--size",
        &size,
        "--tmpfs",
        "/tmp",
        "--chdir",
        &spec.working_folder,
        "--clearenv",
    ]);
    for (name, value) in &spec.env {
        command.args(["--setenv", name, value]);
    }
    command.arg("--").args(&spec.command);
    command
}

fn handles(bubblewrap: &Child, info: PipeReader) -> io::Result<(OwnedFd, Pid, OwnedFd)> {
    let Info { child_pid } =
        Info::deserialize(&mut serde_json::Deserializer::from_reader(io::BufReader::new(info)))?;
    let first = Pid::from_raw(child_pid).ok_or(io::ErrorKind::InvalidData)?;
    let open = |pid| pidfd_open(pid, PidfdFlags::empty());
    Ok((open(Pid::from_child(bubblewrap))?, first, open(first)?))
}

/// What bubblewrap has said is the better cause.
fn explained(why: io::Error, mut stderr: PipeReader) -> io::Error {
    let mut said = String::new();
    let _ = ioctl_fionbio(&stderr, true).map(|()| stderr.read_to_string(&mut said));
    if said.is_empty() { why } else { io::Error::other(said.trim()) }
}

/// A file in memory, to be read from its start.
fn holding(bytes: &[u8]) -> io::Result<File> {
    let file = File::from(memfd_create("surety", MemfdFlags::CLOEXEC)?);
    file.write_all_at(bytes, 0).map(|()| file)
}
