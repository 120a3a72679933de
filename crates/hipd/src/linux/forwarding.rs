//! Whether this host would forward a peer's packets, for that peer's `doctor`.

use std::cell::Cell;
use std::net::IpAddr;

use hip_control::clock::now;
use hip_control::probe::Answer;
use hip_linux::firewall::{Hook, Port, Traffic, closed_chains};
use hip_wire::Instant;

/// Reading the ruleset is followed by a pause this many times as long, so peers cannot keep us busy.
const PAUSE_FACTOR: u32 = 20;

/// Until when the firewall is not read again, and whether it last was in the way of IPv6 and of IPv4.
#[derive(Default)]
pub(super) struct ForwardingCheck(Cell<(Instant, [bool; 2])>);

impl ForwardingCheck {
    pub(super) fn answer(&self, interface: &str, source: IpAddr, pool: &[IpAddr]) -> Answer {
        if !hip_linux::is_forwarding(interface, source.is_ipv4()) {
            return Answer::NoForwarding;
        }
        let began = now();
        if self.0.get().0 <= began {
            let traffic =
                Traffic { interface, port: Port::Udp(0), sources: &[pool, &[source]].concat() };
            let mut chains = closed_chains(&traffic).unwrap_or_default();
            chains.retain(|chain| chain.hook == Hook::Forward && !chain.names_interface);
            let is_filtered = [
                chains.iter().any(|chain| chain.has_ipv6),
                chains.iter().any(|chain| chain.has_ipv4),
            ];
            self.0.set((now() + (now() - began) * PAUSE_FACTOR, is_filtered));
        }
        if self.0.get().1[usize::from(source.is_ipv4())] { Answer::Filtered } else { Answer::Yes }
    }
}
