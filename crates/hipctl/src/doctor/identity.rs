//! Telling a wrong HIT from a closed port, also where no ICMP comes back.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::time::Duration;

use hip_config::Peer;
use hip_control::protocol::{Host, PeerStatus};
use hip_linux::BYPASS_MARK;
use hip_wire::codec::packet::{self, Builder, Packet, PacketType};
use hip_wire::codec::param::{DhGroupList, ParamType};
use hip_wire::{Hit, Transport};
use nix::sys::socket::{setsockopt, sockopt};

use crate::discover::{MARKER, resolve};

const MAX_ADDRESSES: usize = 2;
const TRIES: usize = 3;
const TIMEOUT: Duration = Duration::from_secs(1);

/// The cause of a failed exchange, if another host answers at one of the peer's addresses.
pub(super) fn wrong_hit(host: &Host, peer: &Peer, known: &PeerStatus) -> Option<String> {
    let may_ask =
        peer.transport == Transport::Udp && peer.compat.is_none() && known.remote.is_none();
    let (own, expected): (Hit, Hit) = (host.hit.parse().ok()?, known.hit.as_ref()?.parse().ok()?);
    let addresses = peer.addresses.iter().filter(|_| may_ask).flat_map(resolve).flatten();
    let address =
        addresses.take(MAX_ADDRESSES).find(|&at| refuses(at, own, expected).unwrap_or(false))?;
    Some(format!(
        "wrong HIT: the host at {address} has us as a peer, but is not {expected}; run `hipctl id` on {0}, \
         and give what it prints to `hipctl peer set {0} --hit`",
        peer.name
    ))
}

/// Sends an I1 with PADDING, which a host that has us as a peer answers with NOTIFY if it has another HIT.
fn refuses(address: SocketAddr, own: Hit, expected: Hit) -> io::Result<bool> {
    let any: IpAddr =
        if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0))?;
    // Only root may go round a tunnel, and without `routes` nobody needs to.
    setsockopt(&socket, sockopt::Mark, &BYPASS_MARK).ok();
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.connect(address)?;
    let mut i1 = Builder::new(PacketType::I1, own, expected);
    i1.push(&DhGroupList(hip_wire::Config::default().dh_groups)).push_raw(ParamType::PADDING, &[]);
    let i1 = [&MARKER, &i1.finish().map_err(io::Error::other)?[..]].concat();

    let mut datagram = [0; MARKER.len() + packet::MAX_LEN];
    for _ in 0..TRIES {
        socket.send(&i1)?;
        let len = match socket.recv(&mut datagram) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
            received => received?,
        };
        let answer = datagram[..len].strip_prefix(&MARKER).and_then(|it| Packet::parse(it).ok());
        if let Some(answer) = answer.filter(|answer| answer.receiver() == own) {
            return Ok(answer.kind() == PacketType::NOTIFY);
        }
    }
    Ok(false)
}
