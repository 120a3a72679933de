//! What can happen in a run.

use std::net::{IpAddr, SocketAddr};

use hip_testkit::sim::{A, B, Datagram, Faults, Site, millis};
use hip_wire::codec::packet::PacketType;
use hip_wire::{Endpoint, Hint, Received, Sent, UDP_PORT};

use super::edit::Edit;
use super::settings;
use super::wire::Trap;
use super::world::World;
use crate::input::Input;

const PAUSES: [u64; 16] = [
    30, 5, 10, 15, 60, 200, 500, 1000, 2000, 4000, 8000, 20_000, 70_000, 320_000, 1_000_000,
    4_000_000,
];
const HINTS: [Hint; 6] = [
    Hint::PortClosed,
    Hint::Prohibited,
    Hint::NoRoute,
    Hint::WrongHit,
    Hint::StateLost,
    Hint::Unresolved,
];
const KINDS: [PacketType; 8] = {
    use PacketType as P;
    [P::UPDATE, P::I1, P::R1, P::I2, P::R2, P::NOTIFY, P::CLOSE, P::CLOSE_ACK]
};
/// Those that a locator may not be.
const ODD_ADDRESSES: [&str; 6] =
    ["0.0.0.0", "224.0.0.1", "127.0.0.1", "fe80::1", "2001:22::1", "::"];

/// The host's first address, and others of both families, public and private.
fn addresses_of(host: usize) -> [String; 5] {
    let last = host + 1;
    ["198.18.0.", "2001:db8::", "198.51.100.", "10.0.0.", "2001:db8:1::"]
        .map(|net| format!("{net}{last}"))
}

impl World {
    pub(super) fn step(&mut self, input: &mut Input<'_>) {
        match input.below(16) {
            0..3 => self.wait(millis(input.pick(&PAUSES))),
            3..7 => self.command(input),
            7 | 8 => self.change_network(input),
            9 => self.configure(input),
            10..13 => self.set_trap(input),
            13 | 14 => self.replay(input),
            _ if self.wire.borrow().wall.is_none() => {
                let ((host, _), spent) = (self.pick_pair(input), millis(input.pick(&PAUSES)));
                self.sim.command(host, host, |endpoint, now, _| {
                    endpoint.record_effort(now, spent);
                    assert!(endpoint.puzzle_difficulty(now) <= 24);
                });
            }
            _ => {
                let now = self.sim.now;
                self.wire.borrow_mut().wall.iter_mut().for_each(|wall| wall.step(now, input));
            }
        }
    }

    /// Mostly the first two hosts.
    fn pick_pair(&self, input: &mut Input<'_>) -> (usize, usize) {
        let count = self.hits.len();
        match usize::from(input.byte()) {
            choice @ ..160 => [(A, B), (B, A)][choice % 2],
            choice => (choice % count, choice / count % count),
        }
    }

    fn command(&mut self, input: &mut Input<'_>) {
        let (host, peer) = self.pick_pair(input);
        match input.below(16) {
            0 | 1 => {
                self.sim.command(host, peer, Endpoint::connect).ok();
                self.wait(millis(input.pick(&[1000, 0])));
            }
            2 | 3 => _ = self.sim.send_sized(host, peer, input.pick(&[8, 300, 1400])),
            4 => {
                let pause = input.pick(&[100, 1000, 5000]);
                for _ in 0..8 {
                    self.sim.send_sized(host, peer, 1400);
                    self.sim.send(peer, host);
                    self.wait(millis(pause));
                }
            }
            5 | 6 => {
                let new_dh = input.flag();
                self.sim.command(host, peer, |endpoint, now, hit| {
                    endpoint.rekey(now, hit, new_dh).ok()
                });
            }
            7 => _ = self.sim.command(host, peer, Endpoint::close),
            8 => self.sim.reboot(host),
            9 => self.sim[host].up ^= true,
            10 => {
                self.sim.now = self.sim.now + millis(input.pick(&PAUSES));
                self.sim.command(host, peer, |endpoint, now, _| endpoint.handle_resume(now));
            }
            11 => {
                let hint =
                    if input.flag() { Hint::TooBig(input.word()) } else { input.pick(&HINTS) };
                self.sim
                    .command(host, peer, |endpoint, now, hit| endpoint.handle_hint(now, hit, hint));
            }
            choice @ (12 | 13) => {
                let inner =
                    [self.pick_address(input), self.pick_address(input)].into_iter().collect();
                let call = [Endpoint::request_inner_addresses, Endpoint::grant_inner_addresses]
                    [choice - 12];
                self.sim
                    .command(host, peer, |endpoint, now, hit| call(endpoint, now, hit, inner).ok());
            }
            // More traffic than the simulator could carry.
            14 => {
                let sent = Sent::new(self.hits[peer], 1 << input.below(40), input.word());
                self.sim.command(host, peer, |endpoint, now, _| endpoint.record_sent(now, sent));
            }
            _ => {
                let Some(mut status) = self.sim.status(host, peer) else { return };
                status.path.remote.set_port(status.path.remote.port() ^ input.pick(&[0, 0, 1]));
                let received = Received::new(status.inbound_spi, 1 << input.below(40), status.path);
                self.sim.command(host, peer, |endpoint, now, _| {
                    endpoint.record_received(now, received)
                });
            }
        }
    }

    fn change_network(&mut self, input: &mut Input<'_>) {
        let (host, _) = self.pick_pair(input);
        match input.below(8) {
            0..3 => {
                let all = addresses_of(host);
                let (chosen, preferred) = (input.subset(&[0, 1, 2, 3, 4]), input.below(8));
                let sources: Vec<_> =
                    chosen.iter().map(|&at| (&*all[at], (at == preferred).into())).collect();
                self.offline[host] = sources.is_empty();
                self.sim.set_sources(host, &sources);
            }
            3 => {
                self.offline[host] = false;
                self.sim.move_to_site(host, input.pick(&Site::ALL));
            }
            4 => self.sim.network.nats.iter_mut().for_each(|nat| nat.rebind()),
            5 => {
                self.wire.borrow_mut().mtu = input.pick(&[None, Some(1400), Some(1280), Some(600)])
            }
            6 => self.wire.borrow_mut().black_hole = input.flag().then(|| self.pick_address(input)),
            _ => {
                let [loss, duplication] = [(); 2].map(|()| input.pick(&[0.0, 0.1, 0.4]));
                let jitter = millis(input.pick(&[0, 20, 1500]));
                self.sim.network.faults = Faults { loss, duplication, jitter };
            }
        }
    }

    fn configure(&mut self, input: &mut Input<'_>) {
        let (host, peer) = self.pick_pair(input);
        match input.below(8) {
            0..3 => self.sim.reconfigure(host, |config| settings::change(config, input)),
            3 => self.sim.command(host, peer, Endpoint::remove_peer),
            4 => self.sim.command(host, peer, |endpoint, now, guest| {
                endpoint.set_guests(now, move |hit| hit == guest)
            }),
            _ if self.offline[peer] || self.hits[host] == self.hits[peer] => {}
            _ => {
                let others = [(); 2].map(|()| SocketAddr::new(self.pick_address(input), UDP_PORT));
                self.introduce(host, peer, |config| settings::choose_peer(config, others, input));
            }
        }
    }

    fn set_trap(&mut self, input: &mut Input<'_>) {
        let trap = Trap {
            kind: KINDS.get(input.below(10)).copied(),
            spared: input.below(8),
            victims: input.pick(&[1, 1, 2, 6, 50]),
            edits: self.pick_edits(input),
        };
        self.wire.borrow_mut().traps.push(trap);
    }

    fn replay(&mut self, input: &mut Input<'_>) {
        let Some(old) = self.pick_packet(input) else { return };
        let mut datagram = Datagram { sent_at: self.sim.now, ..old };
        let edits = self.pick_edits(input);
        if input.flag() {
            edits.iter().for_each(|edit| edit.apply(&mut datagram));
            return self.inject(datagram);
        }
        for _ in 0..input.pick(&[1, 1, 1, 3, 12, 120]) {
            edits.iter().for_each(|edit| edit.apply(&mut datagram));
            self.wire.borrow_mut().is_replaying = true;
            self.sim.network.carry(datagram.clone());
            self.wire.borrow_mut().is_replaying = false;
        }
    }

    fn pick_edits(&self, input: &mut Input<'_>) -> Vec<Edit> {
        (0..input.below(4)).filter_map(|_| Edit::pick(self, input)).collect()
    }

    /// One that has been sent, counting from the latest of a kind.
    pub(super) fn pick_packet(&self, input: &mut Input<'_>) -> Option<Datagram> {
        let (kind, age) = (KINDS.get(input.below(9)).copied(), input.below(8));
        let fitting = self.sim.network.log.iter().rev().filter(|datagram| datagram.kind() == kind);
        fitting.take(age + 1).last().cloned()
    }

    pub(super) fn pick_address(&self, input: &mut Input<'_>) -> IpAddr {
        let host = input.below(self.hits.len());
        match input.below(4) {
            0 | 1 if !self.offline[host] => self.sim[host].socket().ip(),
            3 => input.pick(&ODD_ADDRESSES).parse().unwrap(),
            _ => input.pick(&addresses_of(host)).parse().unwrap(),
        }
    }
}
