//! The launcher: a second process of this program, which holds process agents' files and starts their sandboxes.
//!
//! It has its own user and mount namespaces, where it can mount memory and make networks without being root. It holds
//! no key. This file is the runtime's side. Each request has its own socket, and closing that undoes the request.

mod descriptors;
#[cfg(target_os = "linux")]
pub(crate) mod inside;
mod messages;

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream as BlockingStream;
use std::path::PathBuf;
use std::process::Stdio;

use command_fds::{CommandFdExt, FdMapping};
use serde::de::DeserializeOwned;
use surety_base::{Code, Refusal};
use surety_project::archive::Listing;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::sync::Mutex;

use self::messages::{Reply, Request};
use crate::RuntimeError;

pub(crate) use messages::{Ended, Pace, Report, SandboxSpec};

/// Where the launcher keeps the trees. Only it and its sandboxes have this mount.
const TREES: &str = "/dev/trees";
/// What the sandboxes run as if the runtime is root, whom limits on processes do not bind. Debian gives it to nobody.
const UNPRIVILEGED_ID: u32 = 65_533;

pub(crate) struct Launcher {
    /// The launcher and all its sandboxes end when this closes.
    control: BlockingStream,
    child: Mutex<Child>,
}

pub(crate) struct Channel(BufReader<UnixStream>);

/// A tree in the launcher's memory. Dropping this removes it.
pub(crate) struct Unpacked {
    pub(crate) path: PathBuf,
    _channel: Channel,
}

/// A running sandbox. Dropping its channel kills it.
pub(crate) struct Started {
    pub(crate) channel: Channel,
    pub(crate) stdio: [OwnedFd; 3],
    pub(crate) name_server: OwnedFd,
    /// Gets a copy of each TCP packet, if that was asked for.
    pub(crate) packets: Option<OwnedFd>,
    pub(crate) listeners: Vec<OwnedFd>,
}

impl Launcher {
    /// Fails, with the cause, unless a sandbox can be made here.
    pub(crate) async fn start() -> Result<Self, RuntimeError> {
        let launcher = Self::spawn().map_err(|why| match why.kind() {
            ErrorKind::NotFound => no_sandbox("`bwrap` is missing: on Linux, install bubblewrap, as with `apt-get install bubblewrap`"),
            _ => no_sandbox(&format!("`bwrap` cannot be run: {why}")),
        })?;
        let probing = async { launcher.ask(&Request::Probe).await?.reply::<()>().await };
        let Err(why) = probing.await else { return Ok(launcher) };
        let Self { control, child } = launcher;
        drop(control);
        let said = last_words(&mut child.into_inner()).await;
        let fix = "it needs bubblewrap 0.8, Linux 5.14, and user namespaces that this user may make and use; \
                   see the sysctls `user.max_user_namespaces` and `kernel.apparmor_restrict_unprivileged_userns`";
        Err(no_sandbox(&format!(
            "{} ({fix})",
            if said.is_empty() { why.to_string() } else { said }
        )))
    }

    fn spawn() -> io::Result<Self> {
        let (control, theirs) = BlockingStream::pair()?;
        let mut command = Command::new("bwrap");
        command.args(
            "--unshare-user --uid 0 --gid 0 --cap-add ALL --bind / / --dev /dev --chdir /"
                .split(' '),
        );
        // By its descriptor, since the launcher's user may not be able to reach its folder.
        command.args(["--tmpfs", TREES, "/proc/self/fd/3", "launcher"]);
        let program = File::open("/proc/self/exe")?.into();
        command
            .as_std_mut()
            .fd_mappings(vec![FdMapping { parent_fd: program, child_fd: 3 }])
            .map_err(io::Error::other)?;
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        // Its own group, so that Ctrl-C lets the calls under way end.
        command
            .process_group(0)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        if rustix::process::geteuid().is_root() {
            command.uid(UNPRIVILEGED_ID).gid(UNPRIVILEGED_ID);
        }
        Ok(Self { control, child: Mutex::new(command.spawn()?) })
    }

    /// Returns only if the launcher has died, and the trees with it.
    pub(crate) async fn failure(&self) -> RuntimeError {
        let said = last_words(&mut *self.child.lock().await).await;
        RuntimeError::unavailable(format!("the launcher of process agents has ended: {said}"))
    }

    /// Send the content of each piece to the channel, and then call [`Channel::unpacked`].
    pub(crate) async fn unpack(&self, listing: &Listing) -> Result<Channel, RuntimeError> {
        self.ask(&Request::Unpack(listing.entries.clone())).await
    }

    pub(crate) async fn start_sandbox(&self, spec: SandboxSpec) -> Result<Started, RuntimeError> {
        let watches_packets = spec.watches_packets;
        let mut channel = self.ask(&Request::Start(spec)).await?;
        let socket = channel.0.get_ref();
        let received =
            socket.async_io(Interest::READABLE, || descriptors::receive(socket.as_fd())).await;
        let mut descriptors = received.map_err(lost)?.into_iter().flatten();
        let [Some(stdin), Some(stdout), Some(stderr), Some(name_server)] =
            [(); 4].map(|()| descriptors.next())
        else {
            return Err(channel
                .reply::<Report>()
                .await
                .err()
                .unwrap_or_else(|| lost(ErrorKind::InvalidData.into())));
        };
        let packets = if watches_packets { descriptors.next() } else { None };
        Ok(Started {
            channel,
            stdio: [stdin, stdout, stderr],
            name_server,
            packets,
            listeners: descriptors.collect(),
        })
    }

    async fn ask(&self, request: &Request) -> Result<Channel, RuntimeError> {
        let open = || {
            let (ours, theirs) = BlockingStream::pair()?;
            descriptors::send(self.control.as_fd(), &[theirs.as_fd()])?;
            ours.set_nonblocking(true)?;
            Ok((UnixStream::from_std(ours)?, messages::line(request)?))
        };
        let (socket, line) = open().map_err(lost)?;
        let mut channel = Channel(BufReader::new(socket));
        channel.send(&line).await.map(|()| channel)
    }
}

impl Channel {
    pub(crate) async fn send(&mut self, bytes: &[u8]) -> Result<(), RuntimeError> {
        match self.0.write_all(bytes).await {
            Ok(()) => Ok(()),
            Err(why) => Err(self.reply::<()>().await.err().unwrap_or_else(|| lost(why))),
        }
    }

    /// If the sandbox has ended, its next report says so.
    pub(crate) async fn set_pace(&mut self, pace: Pace) {
        let _ = self.0.write_u8(pace as u8).await;
    }

    /// Returns once a reply has begun. Unlike [`Self::reply`], it can be cancelled.
    pub(crate) async fn readable(&mut self) {
        let _ = self.0.fill_buf().await;
    }

    pub(crate) async fn unpacked(mut self) -> Result<Unpacked, RuntimeError> {
        // So that a listing which promises more than its pieces hold cannot wait for ever.
        self.0.shutdown().await.map_err(lost)?;
        Ok(Unpacked { path: self.reply().await?, _channel: self })
    }

    pub(crate) async fn reply<T: DeserializeOwned>(&mut self) -> Result<T, RuntimeError> {
        let mut line = String::new();
        self.0.read_line(&mut line).await.map_err(lost)?;
        let reply: Reply<T> = serde_json::from_str(&line).map_err(|why| lost(why.into()))?;
        reply.map_err(RuntimeError::Unavailable)
    }
}

async fn last_words(child: &mut Child) -> String {
    let mut said = String::new();
    if let Some(stderr) = &mut child.stderr {
        let _ = stderr.read_to_string(&mut said).await;
    }
    let _ = child.wait().await;
    said.trim().to_owned()
}

fn no_sandbox(why: &str) -> RuntimeError {
    RuntimeError::Refused(Refusal::new(
        Code::NoSandbox,
        format!("no sandbox for process agents can be made here: {why}"),
    ))
}

fn lost(why: io::Error) -> RuntimeError {
    RuntimeError::unavailable(format!("the launcher of process agents does not answer: {why}"))
}
