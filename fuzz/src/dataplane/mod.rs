//! IP packets, from applications, peers and the network.

#[allow(dead_code, unused_imports)]
#[path = "../../../crates/hipd/src/dataplane/alias/mod.rs"]
mod alias;
#[allow(dead_code, unused_imports)]
#[path = "../../../crates/hipd/src/dataplane/allow/mod.rs"]
mod allow;
#[allow(dead_code)]
#[path = "../../../crates/hipd/src/dataplane/icmp/message.rs"]
mod icmp;
#[allow(dead_code, unused_imports)]
#[path = "../../../crates/hipd/src/dataplane/offload/mod.rs"]
mod offload;

mod cutting;
mod filtering;
mod translation;

use etherparse::{Ipv4HeaderSlice, SlicedPacket};
use hip_tunnel::ip::{Reassembly, fragment};
use hip_tunnel::{Drops, Rejection};
use hip_wire::{Hit, UDP_PORT};

use crate::input::Input;

const OWN: Hit = Hit::from_octets([0x20, 1, 0, 0x22, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1]);
const PEER: Hit = Hit::from_octets([0x20, 1, 0, 0x22, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2]);

pub(crate) fn run(bytes: &[u8]) {
    let input = &mut Input(bytes);
    let parsers = [
        errors,
        fragments,
        cutting::cut,
        cutting::join,
        translation::run,
        crate::kernel::logged_packets,
        filtering::run,
    ];
    input.pick(&parsers)(input)
}

/// As an ICMP error, and as a packet that gets one. No error gets another.
fn errors(input: &mut Input<'_>) {
    for is_ipv4 in [true, false] {
        icmp::parse(input.0, is_ipv4, UDP_PORT);
    }
    for rejection in [Rejection::Unreachable, Rejection::TooBig(1280)] {
        if let Some(answer) = rejection.answer(input.0, OWN) {
            assert!(answer.len() <= 1280 && SlicedPacket::from_ip(&answer).is_ok());
            assert_eq!(rejection.answer(&answer, OWN), None);
        }
    }
}

/// Fragments fit the path, and those of a whole IPv4 packet join to it in either order.
fn fragments(input: &mut Input<'_>) {
    let (mtu, is_reversed, packet) = (input.byte().into(), input.flag(), input.0);
    let Some(mut fragments) = fragment::split_packet(packet, mtu, 1) else { return };
    assert!(fragments.iter().all(|fragment| fragment.len() <= mtu));
    if fragments.is_empty()
        || !Ipv4HeaderSlice::from_slice(packet).is_ok_and(|ip| !ip.is_fragmenting_payload())
    {
        return;
    }
    if is_reversed {
        fragments.reverse();
    }
    let mut reassembly = Reassembly::default();
    let joined = fragments.iter().filter_map(|fragment| {
        let ip = Ipv4HeaderSlice::from_slice(fragment).unwrap();
        reassembly.add(
            ((), ip.protocol(), 1),
            ip.fragments_offset(),
            ip.more_fragments(),
            &fragment[20..],
        )
    });
    assert_eq!(joined.collect::<Vec<_>>(), [&packet[20..]]);
}
