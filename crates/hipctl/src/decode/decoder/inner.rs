//! One line about a decrypted packet.

use std::net::IpAddr;

use etherparse::{Icmpv4Slice, Icmpv6Slice, IpNumber, LaxIpSlice, TcpSlice, UdpHeader};

use super::text::count;

pub(super) fn describe(next_header: u8, payload: &[u8]) -> String {
    let protocol = IpNumber(next_header);
    let tunnelled = [IpNumber::IPV4, IpNumber::IPV6].contains(&protocol);
    match tunnelled.then(|| LaxIpSlice::from_slice(payload)) {
        Some(Ok((ip, _))) => {
            let ends: [IpAddr; 2] = [ip.source_addr(), ip.destination_addr()];
            let inner = ip.payload();
            let contents = match inner.fragmented {
                true => format!("fragment, {}", bytes(inner.payload)),
                false => transport(inner.ip_number, inner.payload),
            };
            format!("{} > {} {contents}", ends[0], ends[1])
        }
        _ => transport(protocol, payload),
    }
}

fn transport(protocol: IpNumber, payload: &[u8]) -> String {
    let known = match protocol {
        IpNumber(hip_esp::DUMMY) => Some("dummy".into()),
        IpNumber::TCP => TcpSlice::from_slice(payload).ok().map(|segment| tcp(&segment)),
        IpNumber::UDP => UdpHeader::from_slice(payload).ok().map(|(udp, data)| {
            format!("UDP {} > {}, {}", udp.source_port, udp.destination_port, bytes(data))
        }),
        IpNumber::ICMP => Icmpv4Slice::from_slice(payload).ok().map(|message| {
            let kind = (message.type_u8(), message.code_u8());
            format!("ICMP {}", icmp(kind, [8, 0], message.bytes5to8()))
        }),
        IpNumber::IPV6_ICMP => Icmpv6Slice::from_slice(payload).ok().map(|message| {
            let kind = (message.type_u8(), message.code_u8());
            format!("ICMPv6 {}", icmp(kind, [128, 129], message.bytes5to8()))
        }),
        IpNumber::IPV6_FRAGMENTATION_HEADER => Some(format!("fragment, {}", bytes(payload))),
        _ => None,
    };
    known.unwrap_or_else(|| format!("protocol {}, {}", protocol.0, bytes(payload)))
}

fn tcp(tcp: &TcpSlice<'_>) -> String {
    let flags = [
        (tcp.syn(), " SYN"),
        (tcp.fin(), " FIN"),
        (tcp.rst(), " RST"),
        (tcp.psh(), " PSH"),
        (tcp.ack(), " ACK"),
    ];
    let flags: String =
        flags.into_iter().filter_map(|(is_set, name)| is_set.then_some(name)).collect();
    let (source, destination) = (tcp.source_port(), tcp.destination_port());
    format!(
        "TCP {source} > {destination}{flags}, seq {}, {}",
        tcp.sequence_number(),
        bytes(tcp.payload())
    )
}

fn icmp((kind, code): (u8, u8), [request, reply]: [u8; 2], [a, b, c, d]: [u8; 4]) -> String {
    let echo = if kind == request { "request" } else { "reply" };
    if kind == request || kind == reply {
        format!(
            "echo {echo}, id {}, seq {}",
            u16::from_be_bytes([a, b]),
            u16::from_be_bytes([c, d])
        )
    } else {
        format!("type {kind}, code {code}")
    }
}

fn bytes(data: &[u8]) -> String {
    count(data.len() as u64, "byte")
}
