//! The kernel's tracked connections. The constants are those of linux/netfilter/nfnetlink_conntrack.h.

use std::io;
use std::net::{IpAddr, SocketAddr};

use crate::netlink::{Attributes, Message, Netlink};
use crate::nftables::{from_octets, octets};
use netlink_packet_core::{NLM_F_ACK, NLM_F_CREATE};
use netlink_packet_sock_diag::inet::{ExtensionFlags, InetRequest, SocketId, StateFlags};
use netlink_packet_sock_diag::{AF_INET, AF_INET6, IPPROTO_TCP, SockDiagMessage};
use netlink_sys::protocols::{NETLINK_NETFILTER, NETLINK_SOCK_DIAG};

use crate::plan::{ARRIVED_IN_CLEAR, SENT_IN_CLEAR};

const NEW: u16 = 0x100;
const GET: u16 = 0x101;
const DELETE: u16 = 0x102;
const ORIGINAL: u16 = 1;
const REPLY: u16 = 2;
const STATUS: u16 = 3;
const MARK: u16 = 8;
const ADDRESSES: u16 = 1;

/// Ends the connections that have such an address at either end. Otherwise a flow would keep a lease
/// that has gone, and the lease's next holder would get the answers.
pub fn forget(is_lost: impl Fn(IpAddr) -> bool) -> io::Result<()> {
    delete(|entry| {
        addresses(entry, ORIGINAL).into_iter().chain(addresses(entry, REPLY)).any(&is_lost)
    })
}

/// Forgets the connections into the tunnel that have had no answer yet. NAT is decided at a
/// connection's first packet, so one that began before a lease would never get that address.
pub(crate) fn forget_unanswered(is_routed: impl Fn(IpAddr) -> bool) -> io::Result<()> {
    const SEEN_REPLY: u64 = 0b10;
    delete(|entry| {
        let number = |kind| entry.get(kind).map_or(0, |value| value.to_number());
        number(STATUS) & SEEN_REPLY == 0
            && number(MARK) & u64::from(ARRIVED_IN_CLEAR | SENT_IN_CLEAR) == 0
            && addresses(entry, ORIGINAL).last().is_some_and(|&destination| is_routed(destination))
    })
}

/// The source and the destination in one direction.
fn addresses(entry: &Attributes, direction: u16) -> Vec<IpAddr> {
    let list = entry.get(direction).and_then(|tuple| tuple.get(ADDRESSES)).unwrap_or_default();
    (1..=4).filter_map(|kind| from_octets(&list.get(kind)?.into_bytes())).collect()
}

fn delete(is_unwanted: impl Fn(&Attributes) -> bool) -> io::Result<()> {
    let mut netlink = Netlink::open(NETLINK_NETFILTER)?;
    let query = Message { kind: GET, family: 0, resource: 0, attributes: Attributes::default() };
    let deletions = netlink.dump(query, |deletions: &mut Vec<Message>, connection| {
        if is_unwanted(&connection.attributes) {
            let original = connection.attributes.get(ORIGINAL).unwrap_or_default();
            let attributes = Attributes::default().nested(ORIGINAL, original);
            deletions.push(Message { kind: DELETE, attributes, ..connection });
        }
    })?;
    for deletion in deletions {
        // It may have ended meanwhile.
        netlink.request([(deletion, NLM_F_ACK)]).ok();
    }
    Ok(())
}

/// Enters the TCP connections that this host has accepted, and that `is_wanted` by their local and
/// remote address, as having arrived in clear. They may be older than any tracking.
pub(crate) fn keep_accepted(is_wanted: impl Fn(IpAddr, IpAddr) -> bool) -> io::Result<()> {
    let listeners = tcp_sockets(StateFlags::LISTEN)?;
    let mut netlink = Netlink::open(NETLINK_NETFILTER)?;
    for [local, remote] in tcp_sockets(StateFlags::ESTABLISHED | StateFlags::CLOSE_WAIT)? {
        let is_accepted = listeners.iter().any(|[listener, _]| listener.port() == local.port());
        if !is_accepted || !is_wanted(local.ip(), remote.ip()) {
            continue;
        }
        let family = if local.is_ipv4() { AF_INET } else { AF_INET6 };
        let message = |kind, attributes| Message { kind, family, resource: 0, attributes };
        let original = Attributes::default().nested(ORIGINAL, tuple(remote, local));
        // An entry that the kernel made in midstream may have the two ends the wrong way round.
        netlink.request([(message(DELETE, original.clone()), NLM_F_ACK)]).ok();
        let entry = established(original.nested(REPLY, tuple(local, remote)));
        match netlink.request([(message(NEW, entry), NLM_F_CREATE | NLM_F_ACK)]) {
            // NAT has an entry under other addresses.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            outcome => drop(outcome?),
        }
    }
    Ok(())
}

/// Completes the entry of a TCP connection whose windows are unknown.
fn established(tuples: Attributes) -> Attributes {
    const PROTOCOL_INFO: u16 = 4;
    const TIMEOUT: u16 = 7;
    const SEEN_REPLY_ASSURED_CONFIRMED: u32 = 0b1110;
    const ESTABLISHED: u8 = 3;
    const BE_LIBERAL: u8 = 0x08;
    let tcp = Attributes::default().bytes(1, &[ESTABLISHED]);
    let tcp = tcp.bytes(4, &[BE_LIBERAL; 2]).bytes(5, &[BE_LIBERAL; 2]);
    tuples
        .number(STATUS, SEEN_REPLY_ASSURED_CONFIRMED)
        .nested(PROTOCOL_INFO, Attributes::default().nested(1, tcp))
        .number(TIMEOUT, 5 * 86_400)
        .number(MARK, ARRIVED_IN_CLEAR)
}

fn tuple(from: SocketAddr, to: SocketAddr) -> Attributes {
    let first = if from.is_ipv4() { 1 } else { 3 };
    let addresses =
        Attributes::default().bytes(first, &octets(from.ip())).bytes(first + 1, &octets(to.ip()));
    let ports = Attributes::default().bytes(1, &[IPPROTO_TCP]);
    let ports = ports.bytes(2, &from.port().to_be_bytes()).bytes(3, &to.port().to_be_bytes());
    Attributes::default().nested(ADDRESSES, addresses).nested(2, ports)
}

/// The local and the remote end of each.
fn tcp_sockets(states: StateFlags) -> io::Result<Vec<[SocketAddr; 2]>> {
    let (mut netlink, mut all) = (Netlink::open(NETLINK_SOCK_DIAG)?, Vec::new());
    for (family, socket_id) in [(AF_INET, SocketId::new_v4()), (AF_INET6, SocketId::new_v6())] {
        let (extensions, states) = (ExtensionFlags::empty(), states.clone());
        let query = InetRequest { family, protocol: IPPROTO_TCP, extensions, states, socket_id };
        all.extend(netlink.dump(
            SockDiagMessage::InetRequest(query),
            |found: &mut Vec<_>, reply| {
                if let SockDiagMessage::InetResponse(socket) = reply {
                    let id = socket.header.socket_id;
                    found.push([
                        SocketAddr::new(id.source_address.to_canonical(), id.source_port),
                        SocketAddr::new(id.destination_address.to_canonical(), id.destination_port),
                    ]);
                }
            },
        )?);
    }
    Ok(all)
}
