//! Asks the name servers of resolv.conf for a type of record that the C library cannot give.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use hickory_proto::op::{Edns, Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::{Name, RData};
use hip_crypto::SystemRandom;
use hip_wire::crypto::Random;
use resolv_conf::ScopedIp;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};

/// Short enough for a second try within one base exchange.
const TIMEOUT: Duration = Duration::from_secs(2);
const ROUNDS: usize = 2;
/// As in the C library.
const MAX_SERVERS: usize = 3;
const PORT: u16 = 53;
/// What passes without fragments. A longer answer comes over TCP.
const MAX_DATAGRAM_LEN: u16 = 1232;

/// The data of each such record, which may be none.
pub(super) async fn query(name: &str, kind: u16) -> Result<Vec<Vec<u8>>> {
    let mut id = [0; 2];
    SystemRandom::new()?.fill(&mut id);
    let mut question = Message::new(u16::from_be_bytes(id), MessageType::Query, OpCode::Query);
    question.metadata.recursion_desired = true;
    question.add_query(Query::query(Name::from_ascii(format!("{name}."))?, kind.into()));
    question.edns.insert(Edns::new()).set_max_payload(MAX_DATAGRAM_LEN);

    let (servers, mut failure) = (servers(), anyhow!("there is no name server"));
    for &server in servers.iter().cycle().take(ROUNDS * servers.len()) {
        let outcome = tokio::time::timeout(TIMEOUT, ask(server, &question)).await;
        match outcome.unwrap_or_else(|_| Err(anyhow!("no answer"))) {
            Ok(answer) => return Ok(data_of(answer, kind)),
            Err(error) => failure = error.context(format!("the name server {}", server.ip())),
        }
    }
    Err(failure)
}

/// Read each time, since a mobile host's change. With none, the C library asks this host.
fn servers() -> Vec<SocketAddr> {
    let text = std::fs::read("/etc/resolv.conf").unwrap_or_default();
    let (config, _) = resolv_conf::Config::parse_with_errors(&text);
    let socket = |server: ScopedIp| match server {
        ScopedIp::V4(address) => (address, PORT).into(),
        ScopedIp::V6(address, zone) => {
            let index =
                |zone: String| zone.parse().or_else(|_| nix::net::if_::if_nametoindex(&*zone)).ok();
            std::net::SocketAddrV6::new(address, PORT, 0, zone.and_then(index).unwrap_or(0)).into()
        }
    };
    let fallback = config.nameservers.is_empty().then_some((Ipv4Addr::LOCALHOST, PORT).into());
    config.nameservers.into_iter().take(MAX_SERVERS).map(socket).chain(fallback).collect()
}

async fn ask(server: SocketAddr, question: &Message) -> Result<Message> {
    let mut answer = over_udp(server, question).await?;
    if answer.metadata.truncation {
        answer = over_tcp(server, question).await?;
    }
    let code = answer.metadata.response_code;
    ensure!([ResponseCode::NoError, ResponseCode::NXDomain].contains(&code), "it answers: {code}");
    Ok(answer)
}

/// From a new port, which the kernel picks at random. What does not fit is passed over (RFC 5452 §9.1).
async fn over_udp(server: SocketAddr, question: &Message) -> Result<Message> {
    let any: IpAddr =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind(SocketAddr::new(any, 0)).await?;
    socket.connect(server).await?;
    socket.send(&question.to_vec()?).await?;
    let mut datagram = vec![0; MAX_DATAGRAM_LEN.into()];
    loop {
        let len = socket.recv(&mut datagram).await?;
        if let Some(answer) = answer_to(question, &datagram[..len]) {
            return Ok(answer);
        }
    }
}

async fn over_tcp(server: SocketAddr, question: &Message) -> Result<Message> {
    let (mut stream, bytes) = (TcpStream::connect(server).await?, question.to_vec()?);
    stream.write_all(&[&u16::try_from(bytes.len())?.to_be_bytes(), &bytes[..]].concat()).await?;
    let mut bytes = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut bytes).await?;
    answer_to(question, &bytes).context("its answer does not fit the question")
}

fn answer_to(question: &Message, bytes: &[u8]) -> Option<Message> {
    Message::from_vec(bytes).ok().filter(|answer| {
        (answer.metadata.id, answer.metadata.message_type, &answer.queries)
            == (question.metadata.id, MessageType::Response, &question.queries)
    })
}

/// The server has followed any aliases.
fn data_of(answer: Message, kind: u16) -> Vec<Vec<u8>> {
    let data = answer.answers.into_iter().filter_map(|record| match record.data {
        RData::Unknown { code, rdata } if u16::from(code) == kind => Some(rdata.anything),
        _ => None,
    });
    data.collect()
}

#[cfg(test)]
mod tests {
    use hickory_proto::rr::Record;
    use hickory_proto::rr::rdata::NULL;
    use tokio::net::TcpListener;

    use super::*;

    fn answer(question: &Message, data: &[u8]) -> Message {
        let (mut answer, query) = (question.clone().into_response(), &question.queries[0]);
        let data = RData::Unknown { code: query.query_type, rdata: NULL::with(data.into()) };
        answer.add_answer(Record::from_rdata(query.name.clone(), 1, data));
        answer
    }

    #[tokio::test]
    async fn a_stray_answer_is_passed_over_and_a_cut_one_is_fetched_over_tcp() {
        let listener = TcpListener::bind("127.0.53.53:0").await.unwrap();
        let server = listener.local_addr().unwrap();
        let socket = UdpSocket::bind(server).await.unwrap();
        let mut question = Message::new(7, MessageType::Query, OpCode::Query);
        question.add_query(Query::query(Name::from_ascii("a.example.").unwrap(), 55.into()));

        let serve = async {
            let (_, client) = socket.recv_from(&mut [0; 512]).await.unwrap();
            let [mut other_id, mut other_name, mut cut] =
                [(); 3].map(|()| answer(&question, b"no"));
            other_id.metadata.id = 8;
            other_name.queries[0].name = Name::from_ascii("b.example.").unwrap();
            cut.metadata.truncation = true;
            for message in [other_id, other_name, cut] {
                socket.send_to(&message.to_vec().unwrap(), client).await.unwrap();
            }
            let (mut stream, _) = listener.accept().await.unwrap();
            let whole = answer(&question, &[1; 2000]).to_vec().unwrap();
            stream.write_u16(whole.len() as u16).await.unwrap();
            stream.write_all(&whole).await.unwrap();
            std::future::pending().await
        };
        let answer =
            tokio::select! { answer = ask(server, &question) => answer, never = serve => never };
        assert_eq!(data_of(answer.unwrap(), 55), [[1; 2000]]);
    }
}
