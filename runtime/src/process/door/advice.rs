//! Telling a developer which port their program tried to reach. Only simulated machines do this.

use std::collections::BTreeSet;

use tokio::net::UdpSocket;

const MAX_CLOSED_PORTS: usize = 16;
/// TCP's flags RST and ACK. With a sequence number of zero, they answer a connection to a closed port.
const REFUSED: u8 = 0x14;

/// The door listens only on the declared ports, so a request to another never reaches it. `packets` is a raw socket.
pub(super) async fn on_closed_ports(packets: UdpSocket) {
    let (mut packet, mut seen) = ([0; 40], BTreeSet::new());
    while seen.len() < MAX_CLOSED_PORTS && packets.recv(&mut packet).await.is_ok() {
        // An IPv4 header with no options, and then TCP's.
        let [0x45, .., high, low, _, _, 0, 0, 0, 0, _, _, _, _, _, REFUSED, _, _, _, _, _, _] =
            packet
        else {
            continue;
        };
        let port = u16::from_be_bytes([high, low]);
        if seen.insert(port) {
            tracing::warn!(
                name: "advice",
                "a connection to port {port} was refused: no service that the agent declares has that port. \
                 Add one to surety.toml, with that address as its `url` or `fetch_url`, and a capability of it to the agent"
            );
        }
    }
}
