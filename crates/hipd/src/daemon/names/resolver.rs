//! Answers this host's own questions about `NAME.hip`, and about the names of HITs and aliases.

use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use hickory_proto::op::{Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::rdata::PTR;
use hickory_proto::rr::{Name, RData, Record, RecordType};
use hip_config::AliasRange;
use hip_wire::Hit;
use socket2::{Domain, Socket, Type};
use tokio::net::UdpSocket;

use super::resolved::Announcer;
use crate::daemon::Daemon;

const PORT: u16 = 53;
/// Short, since a reload may give a name to another host.
const TTL: u32 = 5;
const MAX_QUERY_LEN: usize = 512;

pub(in crate::daemon) struct Resolver {
    socket: UdpSocket,
    address: SocketAddr,
    announcer: Announcer,
}

impl Resolver {
    pub(in crate::daemon) fn open(
        hit: Hit,
        interface: u32,
        aliases: Option<AliasRange>,
    ) -> io::Result<Self> {
        let address = SocketAddr::from((Ipv6Addr::from(hit), PORT));
        // A DNS server that has the port keeps it, and one that starts later can still bind it.
        let socket = Socket::new(Domain::IPV6, Type::DGRAM.nonblocking(), None)?;
        socket.bind(&address.into())?;
        socket.set_reuse_address(true)?;
        Ok(Self {
            socket: UdpSocket::from_std(socket.into())?,
            address,
            announcer: Announcer::new(hit, interface, aliases),
        })
    }

    pub(in crate::daemon) fn address(&self) -> SocketAddr {
        self.address
    }

    pub(in crate::daemon) fn announce(&mut self) {
        self.announcer.announce();
    }

    pub(in crate::daemon) fn set_aliases(&mut self, range: Option<AliasRange>) {
        self.announcer.set_aliases(range);
    }

    pub(in crate::daemon) fn is_announced(&self) -> bool {
        self.announcer.is_done()
    }

    /// Never returns if there is no resolver. Peers get no answer: our names are not their business.
    pub(in crate::daemon) async fn next_query(
        this: Option<&Self>,
    ) -> Option<(Message, SocketAddr)> {
        let Some(this) = this else { return std::future::pending().await };
        let mut datagram = [0; MAX_QUERY_LEN];
        let (len, client) = this.socket.recv_from(&mut datagram).await.ok()?;
        let is_local = client.ip() == this.address.ip() || client.ip().is_loopback();
        Some((Message::from_vec(is_local.then_some(&datagram[..len])?).ok()?, client))
    }
}

impl Daemon {
    pub(in crate::daemon) fn answer_query(&self, request: Message, client: SocketAddr) {
        let mut response = Message::response(request.metadata.id, request.metadata.op_code);
        let outcome =
            match (request.metadata.message_type, request.metadata.op_code, &request.queries[..]) {
                (MessageType::Query, OpCode::Query, [query]) => {
                    response.add_query(query.clone());
                    self.records_for(query).map(|records| _ = response.add_answers(records))
                }
                (MessageType::Query, OpCode::Query, _) => Err(ResponseCode::FormErr),
                (MessageType::Query, ..) => Err(ResponseCode::NotImp),
                _ => return,
            };
        let metadata = &mut response.metadata;
        metadata.response_code = outcome.err().unwrap_or(ResponseCode::NoError);
        metadata.authoritative = matches!(outcome, Ok(()) | Err(ResponseCode::NXDomain));
        metadata.recursion_desired = request.metadata.recursion_desired;
        metadata.recursion_available = true;
        if let (Some(resolver), Ok(bytes)) = (&self.resolver, response.to_vec()) {
            resolver.socket.try_send_to(&bytes, client).ok();
        }
    }

    fn records_for(&self, query: &Query) -> Result<Vec<Record>, ResponseCode> {
        let name = query.name.to_lowercase().to_ascii();
        let data = match name.strip_suffix(".hip.") {
            Some(label) => {
                let hit = self.peers.named(label).ok_or(ResponseCode::NXDomain)?;
                let alias = self.alias_of(hit).map(|alias| RData::A(alias.into()));
                [RData::AAAA(Ipv6Addr::from(hit).into())].into_iter().chain(alias).collect()
            }
            None if name == "hip." => Vec::new(),
            None => {
                let network = query.name.parse_arpa_name().map_err(|_| ResponseCode::Refused)?;
                let is_whole = network.prefix_len() == network.max_prefix_len();
                let peer = self
                    .peer_at(network.addr())
                    .filter(|_| is_whole)
                    .ok_or(ResponseCode::NXDomain)?;
                vec![RData::PTR(PTR(
                    Name::from_ascii(format!("{peer}.hip.")).map_err(|_| ResponseCode::ServFail)?
                ))]
            }
        };
        let wanted = data
            .into_iter()
            .filter(|data| [data.record_type(), RecordType::ANY].contains(&query.query_type));
        Ok(wanted.map(|data| Record::from_rdata(query.name.clone(), TTL, data)).collect())
    }

    fn peer_at(&self, address: IpAddr) -> Option<&str> {
        let hit = match address {
            IpAddr::V6(hit) => Hit::try_from(hit).ok()?,
            IpAddr::V4(alias) => {
                *self.aliases.as_ref()?.peers.iter().find(|&(_, &other)| other == alias)?.0
            }
        };
        self.peers.name(hit)
    }
}
