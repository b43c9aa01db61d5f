//! A sandbox's network: loopback alone, with the runtime's sockets on it.

use std::io;
use std::net::{IpAddr, Ipv4Addr, TcpListener, UdpSocket};
use std::os::fd::OwnedFd;

use nix::libc;
use nix::sched::{CloneFlags, unshare};
use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, ipproto, recv, send, socket_with,
};

use crate::launcher::SandboxSpec;

const LOOPBACK_INDEX: u32 = 1;
const DNS_PORT: u16 = 53;

/// Proof that this thread, and so any process that it starts, has left the machine's network.
pub(super) struct Network {
    sockets: Vec<OwnedFd>,
}

impl Network {
    /// The sandbox gets a user namespace below the one that owns this network, so it cannot change it.
    pub(super) fn enter(spec: &SandboxSpec) -> io::Result<Self> {
        let within =
            |why: io::Error| io::Error::other(format!("its network cannot be made: {why}"));
        Self::open(spec).map_err(within)
    }

    fn open(spec: &SandboxSpec) -> io::Result<Self> {
        unshare(CloneFlags::CLONE_NEWNET)?;
        let routing =
            socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
        bring_up_loopback(&routing)?;
        for address in spec.addresses.iter().filter(|it| !it.is_loopback() && !it.is_unspecified())
        {
            add_address(&routing, *address)?;
        }
        let mut sockets = vec![UdpSocket::bind((Ipv4Addr::LOCALHOST, DNS_PORT))?.into()];
        if spec.watches_packets {
            sockets.push(socket_with(
                AddressFamily::INET,
                SocketType::RAW,
                SocketFlags::CLOEXEC,
                Some(ipproto::TCP),
            )?);
        }
        let of_version_6 =
            spec.addresses.iter().copied().filter(|it| it.is_ipv6() && !it.is_unspecified());
        for address in of_version_6.chain([Ipv4Addr::UNSPECIFIED.into()]) {
            for port in &spec.ports {
                sockets.push(TcpListener::bind((address, *port))?.into());
            }
        }
        Ok(Self { sockets })
    }

    /// The name server's, the one for packets if there is one, and then the listeners.
    pub(super) fn sockets(&self) -> &[OwnedFd] {
        &self.sockets
    }
}

/// The message is an `ifinfomsg`, as rtnetlink(7) lays it out.
fn bring_up_loopback(routing: &OwnedFd) -> io::Result<()> {
    let up = (libc::IFF_UP as u32).to_ne_bytes();
    request(routing, libc::RTM_NEWLINK, 0, &[[0; 4], LOOPBACK_INDEX.to_ne_bytes(), up, up].concat())
}

/// The message is an `ifaddrmsg` with one attribute.
fn add_address(routing: &OwnedFd, address: IpAddr) -> io::Result<()> {
    let (family, octets) = match address {
        IpAddr::V4(it) => (libc::AF_INET, it.octets().to_vec()),
        IpAddr::V6(it) => (libc::AF_INET6, it.octets().to_vec()),
    };
    let head =
        [family as u8, (octets.len() * 8) as u8, libc::IFA_F_NODAD as u8, libc::RT_SCOPE_UNIVERSE];
    let attribute = [4 + octets.len() as u16, libc::IFA_LOCAL].map(u16::to_ne_bytes).concat();
    let message = [&head[..], &LOOPBACK_INDEX.to_ne_bytes(), &attribute, &octets].concat();
    request(routing, libc::RTM_NEWADDR, libc::NLM_F_CREATE, &message)
}

fn request(routing: &OwnedFd, kind: u16, flags: i32, message: &[u8]) -> io::Result<()> {
    const HEADER_BYTES: usize = 16;
    let length = (HEADER_BYTES + message.len()) as u32;
    let flags = (flags | libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16;
    let whole =
        [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], message]
            .concat();
    send(routing, &whole, SendFlags::empty())?;
    // The acknowledgement has zero after its header, or a negative error number.
    let mut answer = [0; HEADER_BYTES + 4];
    recv(routing, &mut answer, RecvFlags::empty())?;
    let [.., a, b, c, d] = answer;
    match i32::from_ne_bytes([a, b, c, d]) {
        0 => Ok(()),
        error => Err(io::Error::from_raw_os_error(error.saturating_neg())),
    }
}
