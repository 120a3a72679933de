//! The kernel's tracked connections. The constants are those of linux/netfilter/nfnetlink_conntrack.h.

use std::io;
use std::net::{IpAddr, SocketAddr};

use crate::netlink::{Attributes, Message, Netlink};
use crate::nftables::octets;
use netlink_packet_core::{NLM_F_ACK, NLM_F_CREATE};
use netlink_packet_sock_diag::inet::{ExtensionFlags, InetRequest, SocketId, StateFlags};
use netlink_packet_sock_diag::{AF_INET, AF_INET6, IPPROTO_TCP, SockDiagMessage};
use netlink_sys::protocols::{NETLINK_NETFILTER, NETLINK_SOCK_DIAG};

use crate::plan::ARRIVED_IN_CLEAR;

const NEW: u16 = 0x100;
const GET: u16 = 0x101;
const DELETE: u16 = 0x102;
const ORIGINAL: u16 = 1;
const REPLY: u16 = 2;
const ADDRESSES: u16 = 1;

/// Ends the connections that have such an address at either end. Otherwise a flow would keep a lease
/// that has gone, and the lease's next holder would get the answers.
pub fn forget(is_lost: impl Fn(IpAddr) -> bool) -> io::Result<()> {
    let mut netlink = Netlink::open(NETLINK_NETFILTER)?;
    let query = Message { kind: GET, family: 0, resource: 0, attributes: Attributes::default() };
    let deletions = netlink.dump(query, |deletions: &mut Vec<Message>, connection| {
        let tuples =
            [ORIGINAL, REPLY].map(|kind| connection.attributes.get(kind).unwrap_or_default());
        let lists = tuples.iter().filter_map(|tuple| tuple.get(ADDRESSES));
        let addresses = lists.flat_map(|list| (1..=4).filter_map(move |kind| list.get(kind)));
        if addresses.filter_map(|address| parse_address(&address.into_bytes())).any(&is_lost) {
            let attributes = Attributes::default().nested(ORIGINAL, tuples[0].clone());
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
    const STATUS: u16 = 3;
    const PROTOCOL_INFO: u16 = 4;
    const TIMEOUT: u16 = 7;
    const MARK: u16 = 8;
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

fn parse_address(bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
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
