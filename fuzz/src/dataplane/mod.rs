//! IP packets, from applications, peers and the network.

mod filtering;
mod offload;
mod translation;

use etherparse::{Ipv4HeaderSlice, SlicedPacket};
use hip_tunnel::ip::{Reassembly, fragment};
use hip_tunnel::{Rejection, icmp};
use hip_wire::{Hit, Instant, UDP_PORT};

use crate::input::Input;

const OWN: Hit = Hit::from_octets([0x20, 1, 0, 0x22, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1]);
const PEER: Hit = Hit::from_octets([0x20, 1, 0, 0x22, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2]);

pub(crate) fn run(bytes: &[u8]) {
    let input = &mut Input(bytes);
    let parsers = [
        errors,
        fragments,
        offload::segment,
        offload::coalesce,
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

/// Fragments fit the path, and those of a whole IPv4 packet reassemble to it in either order.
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
    let whole = fragments.iter().filter_map(|fragment| {
        let ip = Ipv4HeaderSlice::from_slice(fragment).unwrap();
        reassembly.add(
            Instant::ZERO,
            ((), ip.protocol(), 1),
            ip.fragments_offset(),
            ip.more_fragments(),
            &fragment[20..],
        )
    });
    assert_eq!(whole.collect::<Vec<_>>(), [&packet[20..]]);
}
