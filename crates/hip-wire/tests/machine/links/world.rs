//! [`A`] behind the link under test, its peer [`B`], and the traffic between them.

use std::time::Duration;

use hip_testkit::sim::{A, B, HUB, Link, Shape, Sim, Site, millis, secs};
use hip_wire::{Event, Service};

pub(super) const PREFERRED: &str = "198.18.0.1";
pub(super) const SPARE: &str = "203.0.113.200";
/// With ESP's headers, it nearly fills a relayed path.
const FULL_SIZE: usize = 1300;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Layout {
    Direct,
    /// [`A`] also has a fast uplink that it would rather not use.
    Spare,
    /// Each knows the other only by way of the hub.
    Rendezvous,
    /// Both are behind NATs that let nothing through but what the hub relays.
    Relayed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Load {
    Idle,
    /// A short message from [`A`] at this interval, with no reply.
    OneWay(Duration),
    /// The same, and [`B`] replies to each.
    Echo(Duration),
    /// Long messages from this host at one and a half times the link's rate, with no reply.
    Flood(usize),
}

/// Whether both hosts use this address of [`A`].
pub(super) fn is_on(sim: &Sim, address: &str) -> bool {
    let address = address.parse().ok();
    sim.status(A, B).is_some_and(|status| status.path.local == address)
        && sim.status(B, A).is_some_and(|status| Some(status.path.remote.ip()) == address)
}

pub(super) struct World {
    pub(super) sim: Sim,
    shape: Shape,
    /// Other traffic keeps the upward queue full.
    pub(super) is_congested: bool,
}

impl World {
    /// The hosts have connected over the link, and have settled.
    pub(super) fn new(seed: u64, shape: Shape, layout: Layout) -> Self {
        let mut world = Self::unconnected(seed, shape, layout);
        world.connect();
        world.run(Load::Idle, secs(20) + world.round_trips(10));
        world.forget();
        world
    }

    pub(super) fn unconnected(seed: u64, shape: Shape, layout: Layout) -> Self {
        let service = match layout {
            Layout::Direct | Layout::Spare => None,
            Layout::Rendezvous => Some(Service::Rendezvous),
            Layout::Relayed => Some(Service::Relay),
        };
        let sim = if service.is_some() { Sim::with_hub(seed) } else { Sim::pair(seed) };
        let mut sim = sim.with_full_data_path();
        sim.network.latency = Duration::ZERO;
        let address = if layout == Layout::Relayed { "203.0.113.1" } else { PREFERRED };
        sim.network.links.push(Link::new(address.parse().unwrap(), shape));
        if service.is_some() {
            for (host, peer) in [(A, B), (B, A)] {
                if layout == Layout::Relayed {
                    sim.move_to_site(host, Site::RandomisingNat);
                }
                sim.introduce(host, HUB, |hub| hub.register = service);
                sim.introduce_via(host, peer, &[HUB]);
            }
        }
        let mut world = Self { sim, shape, is_congested: false };
        match layout {
            Layout::Direct => {}
            Layout::Spare => {
                world.connect();
                let spare = Shape { round_trip: millis(20), ..Shape::default() };
                world.sim.network.links.push(Link::new(SPARE.parse().unwrap(), spare));
                world.sim.set_sources(A, &[(PREFERRED, 10), (SPARE, -10)]);
            }
            Layout::Rendezvous | Layout::Relayed => {
                world.await_that("registration", Load::Idle, |sim| {
                    sim.is_registered(A, HUB) && sim.is_registered(B, HUB)
                })
            }
        }
        world
    }

    pub(super) fn connect(&mut self) {
        self.await_that("connection", Load::OneWay(secs(1)), |sim| sim.agree(A, B));
    }

    pub(super) fn link(&mut self) -> &mut Link {
        &mut self.sim.network.links[0]
    }

    /// So many round trips of a control packet and its answer, while the queue is empty.
    pub(super) fn round_trips(&self, count: u32) -> Duration {
        (self.shape.round_trip + self.shape.jitter * 2 + self.shape.time_for(1200)) * count
    }

    /// Forgets the events and packets so far.
    pub(super) fn forget(&mut self) {
        self.sim[A].events.clear();
        self.sim[B].events.clear();
        self.sim.network.log.clear();
    }

    pub(super) fn run(&mut self, load: Load, span: Duration) {
        self.run_until(load, span, |_| false);
    }

    /// Returns how long it took until `done` held, unless that is more than `limit`.
    pub(super) fn run_until(
        &mut self,
        load: Load,
        limit: Duration,
        done: impl Fn(&Sim) -> bool,
    ) -> Option<Duration> {
        let (start, mut next_message) = (self.sim.now, self.sim.now);
        let mut replied = self.sim[B].delivered.len();
        while self.sim.now - start < limit {
            let now = self.sim.now;
            if self.is_congested {
                self.link().fill_queue(now);
            }
            if next_message <= now {
                next_message = now + self.send(load);
            }
            let step = (next_message - now).min(millis(100));
            if self.sim.run_until(step, &done) {
                return Some(self.sim.now - start);
            }
            let arrived = self.sim[B].delivered.len();
            if std::mem::replace(&mut replied, arrived) < arrived && matches!(load, Load::Echo(_)) {
                self.sim.send(B, A);
            }
            self.sim.network.log.retain(|datagram| datagram.is_control);
        }
        None
    }

    /// For what must happen in the end, however bad the link.
    #[track_caller]
    pub(super) fn await_that(&mut self, what: &str, load: Load, done: impl Fn(&Sim) -> bool) {
        let limit = secs(120) + self.round_trips(100) + self.shape.queue * 20;
        assert!(self.run_until(load, limit, done).is_some(), "no {what}");
    }

    /// Returns the time until the next message.
    fn send(&mut self, load: Load) -> Duration {
        match load {
            Load::Idle => secs(3600),
            Load::OneWay(interval) | Load::Echo(interval) => {
                self.sim.send(A, B);
                interval
            }
            Load::Flood(host) => {
                self.sim.send_sized(host, 1 - host, FULL_SIZE);
                let interval = self.shape.time_for(FULL_SIZE * 2 / 3).max(millis(10));
                interval.mul_f64(0.5 + self.sim.random.f64())
            }
        }
    }

    /// Forgets each host's moves, of which there must be no more than `most`.
    #[track_caller]
    pub(super) fn forgive_moves(&mut self, most: usize) {
        for host in [A, B] {
            let is_move = |event: &Event| matches!(event, Event::Moved { .. });
            let moves = self.sim[host].count(is_move);
            assert!(moves <= most, "host {host}: {moves} moves");
            self.sim[host].events.retain(|event| !is_move(event));
        }
    }

    /// Since [`Self::forget`], neither host has given up on the other or its hub, or has changed its path.
    #[track_caller]
    pub(super) fn assert_undisturbed(&self) {
        for host in [A, B] {
            let is_disturbance = |event: &&Event| {
                matches!(
                    event,
                    Event::Unresponsive { .. }
                        | Event::Moved { .. }
                        | Event::Closed { .. }
                        | Event::Failed { .. }
                        | Event::RegistrationChanged { .. }
                )
            };
            let first = self.sim[host].events.iter().find(is_disturbance);
            assert!(first.is_none(), "host {host}: {first:?}");
            let mtus = self.sim[host].events.iter().filter_map(|event| match event {
                Event::PathChanged { path: Some(_), mtu, .. } => Some(*mtu),
                _ => None,
            });
            assert!(mtus.clone().all(|mtu| mtu >= 1500), "host {host}: MTU {:?}", mtus.min());
        }
    }
}
