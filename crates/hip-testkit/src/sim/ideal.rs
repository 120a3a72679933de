//! The ideal data path, for tests of the endpoint alone.
//!
//! The tunnel holds the keys, seals, opens, spends credit and relays. But a message of any length
//! fits, any number may wait, each is reported at once and by its payload, and none is sent twice.

use std::collections::BTreeMap;
use std::mem;

use hip_esp::beet;
use hip_tunnel::{Notice, Report, Tunnel};
use hip_wire::{Endpoint, Event, Hit, Instant, Path, Received};

#[derive(Default)]
pub(super) struct IdealPath {
    /// The numbers of the messages that wait.
    waiting: BTreeMap<Hit, Vec<u64>>,
    /// What each peer's outbound key may still protect.
    bytes_left: BTreeMap<Hit, u64>,
    has_path: BTreeMap<Hit, bool>,
}

impl IdealPath {
    /// Lifts the limits that the tunnel would take from an event. Returns the peer whose messages can now go.
    pub(super) fn adapt(&mut self, event: &mut Event) -> Option<Hit> {
        match event {
            Event::InstallInbound { keys, .. } => keys.expires = None,
            Event::InstallOutbound { peer, keys, .. } => {
                keys.expires = None;
                self.bytes_left.insert(*peer, keys.byte_limit.take().unwrap_or(u64::MAX));
                return (self.has_path.get(peer) == Some(&true)).then_some(*peer);
            }
            Event::PathChanged { peer, path, mtu, .. } => {
                *mtu = u16::MAX;
                self.has_path.insert(*peer, path.is_some());
                return path.map(|_| *peer);
            }
            Event::Closed { peer, .. } => _ = self.has_path.remove(peer),
            _ => {}
        }
        None
    }

    pub(super) fn has_key_for(&self, peer: Hit, len: usize) -> bool {
        self.bytes_left.get(&peer).is_some_and(|&left| left >= len as u64)
    }

    pub(super) fn hold(&mut self, peer: Hit, number: u64) {
        self.waiting.entry(peer).or_default().push(number);
    }

    pub(super) fn take_waiting(&mut self, peer: Hit) -> Vec<u64> {
        mem::take(self.waiting.entry(peer).or_default())
    }

    /// Reports the packet that has just been sent, or received on `arrival`. Returns whether there was one.
    pub(super) fn report(
        &mut self,
        now: Instant,
        arrival: Option<Path>,
        tunnel: &mut Tunnel,
        endpoint: &mut Endpoint,
    ) -> bool {
        let Some(Notice::Traffic(reports)) = tunnel.poll_notice(now) else { return false };
        for report in reports {
            match report {
                Report::Sent(_, sent) => {
                    *self.bytes_left.get_mut(&sent.peer).unwrap() -= sent.bytes;
                    endpoint.record_sent(now, sent);
                }
                Report::Received(_, traffic, received) => {
                    let bytes = received.bytes - traffic.packets * beet::HEADER_LEN as u64;
                    endpoint
                        .record_received(now, Received::new(received.spi, bytes, arrival.unwrap()));
                }
            }
        }
        true
    }
}
