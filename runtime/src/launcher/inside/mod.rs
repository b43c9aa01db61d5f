//! The launcher's own side. Each request gets a thread, which lasts as long as what it has made.

mod bubblewrap;
mod network;
mod seccomp;
mod supervisor;
mod tree;
mod usage;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::event::{PollFd, PollFlags, poll};
use serde::Serialize;
use surety_project::archive::{Entry, MOUNT_POINTS};

use self::bubblewrap::Sandbox;
use self::network::Network;
use self::supervisor::supervise;
use self::tree::Tree;
use super::messages::{self, Reply, Report, Request, SandboxSpec};
use super::{TREES, descriptors};

/// Returns when the runtime has gone.
pub(crate) fn serve() -> io::Result<()> {
    if !Path::new(TREES).is_dir() {
        return Err(io::Error::other("only a runtime starts this command"));
    }
    // A file or a socket that the runtime's parent left open would otherwise be open in every sandbox.
    close_fds::set_fds_cloexec(3, &[]);
    while let Some(received) = descriptors::receive(io::stdin().as_fd())? {
        for channel in received {
            // If there is no thread for it, the runtime sees the channel close.
            let _ = std::thread::Builder::new().spawn(|| answer(&channel.into()));
        }
    }
    Ok(())
}

fn answer(channel: &UnixStream) -> io::Result<()> {
    let (mut reader, mut line) = (BufReader::with_capacity(1 << 20, channel), String::new());
    reader.read_line(&mut line)?;
    match serde_json::from_str(&std::mem::take(&mut line))? {
        Request::Probe => reply(channel, probe()),
        Request::Unpack(entries) => match Tree::unpack(entries, &mut reader) {
            Ok(tree) => {
                reply(channel, Ok(tree.path()))?;
                // With no flags, only a close at the other end wakes it.
                rustix::io::retry_on_intr(|| {
                    poll(&mut [PollFd::new(channel, PollFlags::empty())], None)
                })?;
                Ok(())
            }
            Err(why) => reply::<()>(
                channel,
                Err(io::Error::other(format!("its files cannot be unpacked into memory: {why}"))),
            ),
        },
        Request::Start(spec) => match start(&spec, channel.as_fd()) {
            Ok(sandbox) => reply(channel, supervise(sandbox, &spec, channel).map(Report::Ended)),
            Err(why) => {
                descriptors::send(channel.as_fd(), &[])?;
                reply::<()>(channel, Err(why))
            }
        },
    }
}

fn reply<T: Serialize>(mut channel: &UnixStream, result: io::Result<T>) -> io::Result<()> {
    let reply: Reply<T> = result.map_err(|why| why.to_string());
    channel.write_all(&messages::line(&reply)?)
}

/// Only the runtime keeps the pipes and sockets that it is sent.
fn start(spec: &SandboxSpec, channel: BorrowedFd) -> io::Result<Sandbox> {
    let network = Network::enter(spec)?;
    let (sandbox, stdio) = Sandbox::start(spec, &network)?;
    let own: Vec<_> = stdio.iter().chain(network.sockets()).map(AsFd::as_fd).collect();
    descriptors::send(channel, &own).map(|()| sandbox)
}

/// Makes a sandbox with no program in it. All is well if only starting the program fails.
fn probe() -> io::Result<()> {
    let folders = MOUNT_POINTS.map(|it| (it.to_owned(), Entry::Folder));
    let tree = Tree::unpack(folders.into(), &mut io::empty())?;
    let spec = SandboxSpec {
        system: tree.path().to_owned(),
        agent: tree.path().to_owned(),
        command: vec!["/nothing".to_owned()],
        working_folder: "/".to_owned(),
        memory_bytes: 1 << 20,
        max_processes: 4,
        ..SandboxSpec::default()
    };
    let (_sandbox, [_, _, stderr]) = Sandbox::start(&spec, &Network::enter(&spec)?)?;
    let mut said = String::new();
    std::fs::File::from(stderr).read_to_string(&mut said)?;
    if said.contains("execvp /nothing") { Ok(()) } else { Err(io::Error::other(said.trim())) }
}
