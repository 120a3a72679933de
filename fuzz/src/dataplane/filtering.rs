//! The `allow` rules, judged by etherparse's reading of each packet that passes.

use etherparse::{LaxIpSlice, TcpHeaderSlice};
use hip_esp::beet;
use hip_testkit::sim::secs;
use hip_tunnel::filter::Filter;
use hip_tunnel::ip::{IPV4_IN_IP, IPV6_IN_IP, TCP, UDP};
use hip_tunnel::{Ports, RuleSet};
use hip_wire::Instant;

use super::{OWN, PEER};
use crate::input::Input;

const OPEN_PORT: u16 = 22;

/// The peer reaches a closed port only after we have sent something, and never with a SYN.
pub(super) fn run(input: &mut Input<'_>) {
    let (mut filter, mut now, mut has_sent) = (Filter::default(), Instant::ZERO, false);
    let rules = RuleSet { list: vec![Ports::Tcp(OPEN_PORT..=OPEN_PORT).into()] };
    while !input.is_empty() {
        now = now + secs(input.pick(&[0, 1, 400]));
        let (is_sent, next_header, payload) = (input.flag(), input.byte(), input.chunk());
        if is_sent {
            filter.note_sent(now, PEER, Some(&rules), next_header, payload);
            has_sent = true;
        } else if filter.admit(now, PEER, Some(&rules), next_header, payload).is_ok() {
            let packet = match next_header {
                IPV4_IN_IP | IPV6_IN_IP => payload.to_vec(),
                _ => [&beet::header(PEER, OWN, next_header, payload.len() as u16, 0), payload]
                    .concat(),
            };
            check(&packet, has_sent);
        }
    }
}

fn check(packet: &[u8], has_sent: bool) {
    let Ok((ip, None)) = LaxIpSlice::from_slice(packet) else { return };
    let transport = Some(ip.payload()).filter(|payload| !payload.fragmented);
    match transport
        .map(|payload| (payload.ip_number.0, TcpHeaderSlice::from_slice(payload.payload)))
    {
        Some((TCP, Ok(tcp))) if tcp.destination_port() != OPEN_PORT => {
            assert!(has_sent && (tcp.ack() || !tcp.syn()));
        }
        Some((UDP, _)) => assert!(has_sent),
        _ => {}
    }
}
