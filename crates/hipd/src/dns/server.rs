//! Answers this host's own questions about `NAME.hip`, and about the names of HITs and aliases.

use std::net::{Ipv6Addr, SocketAddr};

use anyhow::{Result, anyhow};
use hickory_proto::op::{Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::rdata::PTR;
use hickory_proto::rr::{Name, RData, Record, RecordType};
use hip_node::Handle;
use hip_wire::Hit;
use socket2::{Domain, Socket, Type};
use tokio::net::UdpSocket;

const PORT: u16 = 53;
/// Short, since a reload may give a name to another host.
const TTL: u32 = 5;
const MAX_QUERY_LEN: usize = 512;

pub(crate) struct Server {
    socket: UdpSocket,
    address: SocketAddr,
}

pub(crate) fn address(hit: Hit) -> SocketAddr {
    (Ipv6Addr::from(hit), PORT).into()
}

impl Server {
    pub(crate) fn open(hit: Hit) -> Result<Self> {
        // A DNS server that has the port keeps it, and one that starts later can still bind it.
        let bind = || {
            let socket = Socket::new(Domain::IPV6, Type::DGRAM.nonblocking(), None)?;
            socket.bind(&address(hit).into())?;
            socket.set_reuse_address(true)?;
            UdpSocket::from_std(socket.into())
        };
        let socket = bind().map_err(|error| {
            anyhow!("NAME.hip is not served: port 53: {error}; use `hipctl hosts`, and set resolver = false")
        })?;
        Ok(Self { socket, address: address(hit) })
    }

    /// Peers get no answer: our names are not their business.
    pub(crate) async fn run(self, node: Handle) {
        let mut datagram = [0; MAX_QUERY_LEN];
        loop {
            if let Ok((len, client)) = self.socket.recv_from(&mut datagram).await
                && (client.ip() == self.address.ip() || client.ip().is_loopback())
                && let Some(response) = respond(&datagram[..len], &node).await
            {
                self.socket.try_send_to(&response, client).ok();
            }
        }
    }
}

async fn respond(request: &[u8], node: &Handle) -> Option<Vec<u8>> {
    let Message { metadata: asked, queries, .. } = Message::from_vec(request).ok()?;
    let mut response = Message::response(asked.id, asked.op_code);
    let outcome = match (asked.message_type, asked.op_code, &queries[..]) {
        (MessageType::Query, OpCode::Query, [query]) => {
            response.add_query(query.clone());
            records_for(query, node).await.map(|records| _ = response.add_answers(records))
        }
        (MessageType::Query, OpCode::Query, _) => Err(ResponseCode::FormErr),
        (MessageType::Query, ..) => Err(ResponseCode::NotImp),
        _ => return None,
    };
    let metadata = &mut response.metadata;
    metadata.response_code = outcome.err().unwrap_or(ResponseCode::NoError);
    metadata.authoritative = matches!(outcome, Ok(()) | Err(ResponseCode::NXDomain));
    (metadata.recursion_desired, metadata.recursion_available) = (asked.recursion_desired, true);
    response.to_vec().ok()
}

async fn records_for(query: &Query, node: &Handle) -> Result<Vec<Record>, ResponseCode> {
    use ResponseCode::{NXDomain, Refused, ServFail};

    let name = query.name.to_lowercase().to_ascii();
    let data = match name.strip_suffix(".hip.") {
        Some(label) => {
            let (hit, alias) =
                node.addresses_of(label).await.map_err(|_| ServFail)?.ok_or(NXDomain)?;
            let alias = alias.map(|alias| RData::A(alias.into()));
            [RData::AAAA(Ipv6Addr::from(hit).into())].into_iter().chain(alias).collect()
        }
        None if name == "hip." => Vec::new(),
        None => {
            let network = query.name.parse_arpa_name().map_err(|_| Refused)?;
            let peer = node.name_of(network.addr()).await.map_err(|_| ServFail)?;
            let peer = peer
                .filter(|_| network.prefix_len() == network.max_prefix_len())
                .ok_or(NXDomain)?;
            vec![RData::PTR(PTR(Name::from_ascii(format!("{peer}.hip.")).map_err(|_| ServFail)?))]
        }
    };
    let is_wanted =
        |data: &RData| [data.record_type(), RecordType::ANY].contains(&query.query_type);
    let wanted = data.into_iter().filter(is_wanted);
    Ok(wanted.map(|data| Record::from_rdata(query.name.clone(), TTL, data)).collect())
}
