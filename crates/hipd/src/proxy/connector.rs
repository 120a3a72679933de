//! From what a local program asks for to a connection with a peer, or with a host among its routes.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use hip_config::Target;
use hip_control::protocol::Request;
use hip_node::{Dialer, Handle, Hit};
use serde::de::IgnoredAny;
use tokio::net::TcpSocket;

use super::stream::Stream;

#[derive(Clone)]
pub(super) struct Connector {
    handle: Handle,
    stack: Stack,
}

/// Whose TCP has our HIT.
#[derive(Clone)]
pub(super) enum Stack {
    Own(Dialer),
    /// With the name of its interface.
    Kernel(String),
}

impl Connector {
    pub(super) fn new(handle: Handle, stack: Stack) -> Self {
        Self { handle, stack }
    }

    /// Fails with `PermissionDenied` for any other host. Its name is not looked up, since that query
    /// would leave in clear.
    pub(super) async fn connect(&self, host: &str, port: u16) -> io::Result<Stream> {
        let (peer, address) = match Target::parse(host) {
            Target::Address(address) => {
                let peer = self.handle.peer_for(address).await.map_err(io::Error::other)?;
                let peer = peer.ok_or_else(|| not_ours(host))?;
                self.associate(&peer.to_string()).await?;
                (peer, address)
            }
            Target::Name(name) => {
                // A peer that has its HIT from DNS gets it here.
                self.associate(&name).await?;
                let known = self.handle.addresses_of(&name).await.map_err(io::Error::other)?;
                let peer: Hit = known.ok_or_else(|| not_ours(host))?.0;
                (peer, IpAddr::V6(Ipv6Addr::from(peer)))
            }
        };
        let to = SocketAddr::new(address, port);
        Ok(match &self.stack {
            Stack::Own(dialer) => Stream::new(dialer.dial(peer, to).await?),
            Stack::Kernel(interface) => {
                let socket = if to.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
                // Another program's routing rule could lead a routed address out in clear.
                if !Hit::is_hit(address) {
                    socket.bind_device(Some(interface.as_bytes()))?;
                }
                Stream::new(socket.connect(to).await?)
            }
        })
    }

    async fn associate(&self, peer: &str) -> io::Result<()> {
        let request = Request::Connect { peer: peer.into() };
        match self.handle.request::<IgnoredAny>(request).await.map_err(|error| error.to_string()) {
            Ok(_) => Ok(()),
            Err(error) if error == hip_config::unknown_peer(peer) => Err(not_ours(peer)),
            Err(error) => Err(io::Error::new(ErrorKind::HostUnreachable, error)),
        }
    }
}

fn not_ours(host: &str) -> io::Error {
    let message = format!(
        "{host:?} is neither a peer nor an address among a peer's routes; `hipctl peer list` shows both"
    );
    io::Error::new(ErrorKind::PermissionDenied, message)
}
