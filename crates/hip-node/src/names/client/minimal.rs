//! One exchange for addresses over UDP, in a build without the feature `dns`.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hip_crypto::SystemRandom;
use hip_wire::crypto::Random;
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, RCODE, TYPE};

use super::Record;
use super::settings::Server;

/// RFC 1035 §4.2.1. We never offer more by EDNS.
const MAX_REPLY_LEN: usize = 512;

pub(super) async fn ask(
    server: Server,
    timeout: Duration,
    _edns: bool,
    name: &str,
    kind: u16,
) -> Result<Vec<Record>> {
    let (mut id, kind) = ([0; 2], TYPE::from(kind));
    SystemRandom::new()?.fill(&mut id);
    let mut query = Packet::new_query(u16::from_be_bytes(id));
    query.set_flags(PacketFlag::RECURSION_DESIRED);
    query.questions.push(Question::new(Name::new(name)?, kind.into(), CLASS::IN.into(), false));
    let socket = server.connect_udp()?;
    socket.send(&query.build_bytes_vec()?).await?;

    let receive = async {
        let mut datagram = [0; MAX_REPLY_LEN];
        loop {
            let len = socket.recv(&mut datagram).await?;
            let Ok(reply) = Packet::parse(&datagram[..len]) else { continue };
            // RFC 5452 §9.1. The socket is connected, so the addresses and ports match.
            let is_ours = |question: &Question<'_>| {
                question.qtype == kind.into()
                    && question.qname.to_string().eq_ignore_ascii_case(name)
            };
            if reply.id() == query.id()
                && reply.has_flags(PacketFlag::RESPONSE)
                && reply.questions.first().is_some_and(is_ours)
            {
                return read(&reply, kind);
            }
        }
    };
    tokio::time::timeout(timeout, receive).await.ok().context("no answer")?
}

/// A host needs only a few of its addresses, so a truncated reply that has any is enough.
fn read(reply: &Packet<'_>, kind: TYPE) -> Result<Vec<Record>> {
    let is_cut_off = reply.has_flags(PacketFlag::TRUNCATION) && reply.answers.is_empty();
    ensure!(!is_cut_off, "its answer is truncated");
    match reply.rcode() {
        RCODE::NoError | RCODE::NameError => {}
        error => bail!("{error:?}"),
    }
    let records = reply.answers.iter().map(|record| {
        let data = match (&record.rdata, kind) {
            (RData::A(v4), TYPE::A) => Some(v4.address.to_be_bytes().into()),
            (RData::AAAA(v6), TYPE::AAAA) => Some(v6.address.to_be_bytes().into()),
            _ => None,
        };
        Record { data, ttl: record.ttl }
    });
    Ok(records.collect())
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use super::*;
    use crate::names::Route;
    use crate::names::queries::Bypass;

    #[tokio::test]
    async fn the_query_goes_round_the_tunnel_and_only_its_own_reply_counts() {
        static IS_MARKED: AtomicBool = AtomicBool::new(false);
        let mark_socket = |_: &_| {
            IS_MARKED.store(true, Ordering::Relaxed);
            Ok(())
        };
        let route = Route::Bypass(Bypass { mark_socket, routed_name_servers: Vec::new });
        let socket = tokio::net::UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let server = Server { address: socket.local_addr().unwrap(), route };
        let serve = async {
            let mut query = [0; 512];
            let (len, client) = socket.recv_from(&mut query).await.unwrap();
            // The first three have another ID, another name, and no bit for a response.
            for (last, at, flipped) in [(1, 0, 1), (2, 13, 1), (3, 2, 0x80), (4, 0, 0)] {
                let record = [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 192, 0, 2, last];
                let mut reply = [&query[..len], &record].concat();
                (reply[2], reply[7]) = (reply[2] | 0x80, 1);
                reply[at] ^= flipped;
                socket.send_to(&reply[..reply.len() - 1], client).await.unwrap();
                socket.send_to(&reply, client).await.unwrap();
            }
        };
        let asking = ask(server, Duration::from_secs(60), false, "gateway.example", 1);
        let records = tokio::join!(asking, serve).0.unwrap();
        let found: Vec<_> = records.into_iter().map(|record| (record.data, record.ttl)).collect();
        assert_eq!(found, [(Some(vec![192, 0, 2, 4]), 60)]);
        assert!(IS_MARKED.load(Ordering::Relaxed));
    }
}
