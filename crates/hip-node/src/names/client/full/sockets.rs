//! The sockets that hickory-resolver uses. Its own take neither a mark nor an IPv6 zone.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::OnceLock;
use std::task::{Context, Poll};
use std::time::Duration;

use hickory_resolver::net::runtime::iocompat::AsyncIoTokioAsStd;
use hickory_resolver::net::runtime::{DnsUdpSocket, RuntimeProvider, TokioHandle, TokioTime};
use hickory_resolver::proto::op::{Header, Message, ResponseCode};
use hickory_resolver::proto::serialize::binary::BinDecodable;
use socket2::Type;
use tokio::net::{TcpSocket, TcpStream, UdpSocket};

use crate::names::client::settings::Server;

type Opening<T> = Pin<Box<dyn Future<Output = io::Result<T>> + Send>>;

#[derive(Clone)]
pub(super) struct Sockets {
    server: Server,
    tasks: TokioHandle,
}

impl Sockets {
    pub(super) fn new(server: Server) -> Self {
        Self { server, tasks: TokioHandle::default() }
    }
}

impl RuntimeProvider for Sockets {
    type Handle = TokioHandle;
    type Timer = TokioTime;
    type Udp = QuerySocket;
    type Tcp = AsyncIoTokioAsStd<TcpStream>;

    fn create_handle(&self) -> TokioHandle {
        self.tasks.clone()
    }

    fn connect_tcp(
        &self,
        _: SocketAddr,
        _: Option<SocketAddr>,
        timeout: Option<Duration>,
    ) -> Opening<Self::Tcp> {
        let server = self.server;
        Box::pin(async move {
            let socket = TcpSocket::from_std_stream(server.open(Type::STREAM)?.into());
            let timeout = timeout.unwrap_or(Duration::from_secs(5));
            let stream = tokio::time::timeout(timeout, socket.connect(server.address)).await??;
            Ok(AsyncIoTokioAsStd(stream))
        })
    }

    fn bind_udp(&self, _: SocketAddr, _: SocketAddr) -> Opening<QuerySocket> {
        let server = self.server;
        Box::pin(async move {
            Ok(QuerySocket { socket: server.connect_udp()?, query: OnceLock::new() })
        })
    }
}

/// A connected UDP socket for one query.
pub(super) struct QuerySocket {
    socket: UdpSocket,
    query: OnceLock<Vec<u8>>,
}

impl QuerySocket {
    /// hickory ignores a reply that is cut inside a record, or that lacks the question. Only the header
    /// of a truncated reply (RFC 2181 §9) or of a FORMERR matters, so it gets that with our question.
    /// It still checks the ID.
    fn normalize(&self, buffer: &mut [u8], len: usize) -> Option<usize> {
        let Header { metadata, counts } = Header::from_bytes(&buffer[..len]).ok()?;
        let is_error =
            ![ResponseCode::NoError, ResponseCode::NXDomain].contains(&metadata.response_code);
        if !(metadata.truncation || is_error && counts.queries == 0) {
            return None;
        }
        let mut reply = Message::from_vec(self.query.get()?).ok()?;
        (reply.metadata, reply.edns) = (metadata, None);
        let bytes = reply.to_vec().ok()?;
        buffer.get_mut(..bytes.len())?.copy_from_slice(&bytes);
        Some(bytes.len())
    }
}

#[async_trait::async_trait]
impl DnsUdpSocket for QuerySocket {
    type Time = TokioTime;

    fn poll_recv_from(
        &self,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<(usize, SocketAddr)>> {
        DnsUdpSocket::poll_recv_from(&self.socket, context, buffer)
            .map_ok(|(len, source)| (self.normalize(buffer, len).unwrap_or(len), source))
    }

    /// Unlike polling, this wakes for an ICMP error, so a closed port costs no timeout.
    async fn recv_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        let (len, source) = self.socket.recv_from(buffer).await?;
        Ok((self.normalize(buffer, len).unwrap_or(len), source))
    }

    fn poll_send_to(
        &self,
        context: &mut Context<'_>,
        query: &[u8],
        _: SocketAddr,
    ) -> Poll<io::Result<usize>> {
        self.query.get_or_init(|| query.to_vec());
        self.socket.poll_send(context, query)
    }
}
