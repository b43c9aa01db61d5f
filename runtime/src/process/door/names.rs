//! The sandbox's name server. Every name is the door, so a request to an undeclared one gets a refusal that says so.

use std::net::Ipv4Addr;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, ResourceRecord, TYPE};
use tokio::net::UdpSocket;

const TTL_SECONDS: u32 = 3600;
/// The most that DNS sends over UDP without extensions.
const MAX_QUERY_BYTES: usize = 512;

pub(super) async fn serve(socket: UdpSocket) {
    let mut buffer = [0; MAX_QUERY_BYTES];
    while let Ok((length, asker)) = socket.recv_from(&mut buffer).await {
        if let Some(answer) = buffer.get(..length).and_then(answer) {
            let _ = socket.send_to(&answer, asker).await;
        }
    }
}

fn answer(query: &[u8]) -> Option<Vec<u8>> {
    let query = Packet::parse(query).ok().filter(|it| !it.has_flags(PacketFlag::RESPONSE))?;
    let (mut reply, question) =
        (Packet::new_reply(query.id()), query.questions.into_iter().next()?);
    reply.set_flags(
        PacketFlag::AUTHORITATIVE_ANSWER
            | PacketFlag::RECURSION_DESIRED
            | PacketFlag::RECURSION_AVAILABLE,
    );
    if question.qtype == QTYPE::TYPE(TYPE::A) {
        reply.answers.push(ResourceRecord::new(
            question.qname.clone(),
            CLASS::IN,
            TTL_SECONDS,
            RData::A(Ipv4Addr::LOCALHOST.into()),
        ));
    }
    reply.questions.push(question);
    reply.build_bytes_vec().ok()
}
