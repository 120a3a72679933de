//! The packets that are under way.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr};

use hip_testkit::sim::{Datagram, millis};
use hip_wire::Instant;

use crate::step::{HOSTS, Link, Step};

/// In milliseconds: between A and B, A and the relay, and B and the relay.
const LATENCIES: [u64; 3] = [11, 7, 13];

/// A host's address at its `nth` site, as the others see it.
pub(crate) fn public_address(host: usize, nth: u8) -> IpAddr {
    Ipv4Addr::new(198, 18, host as u8, nth).into()
}

pub(crate) fn private_address(host: usize, nth: u8) -> IpAddr {
    Ipv4Addr::new(192, 168, host as u8, nth).into()
}

/// What arrives or is lost as a whole: one datagram, or a burst of long ESP packets.
pub(crate) type Train = Vec<Datagram>;

pub(crate) struct Network {
    queues: [Queue; HOSTS * HOSTS],
    has_latency: bool,
}

#[derive(Default)]
struct Queue {
    in_order: VecDeque<Train>,
    /// With whether it may arrive. Until something has overtaken it, that would be no reordering.
    delayed: Vec<(Train, bool)>,
}

impl Network {
    pub(crate) fn new(has_latency: bool) -> Self {
        Self { queues: Default::default(), has_latency }
    }

    /// Takes all that a host has sent in one step.
    pub(crate) fn send(&mut self, from: usize, datagrams: impl Iterator<Item = Datagram>) {
        let mut burst_to = None;
        for datagram in datagrams {
            let IpAddr::V4(destination) = datagram.destination.ip() else { continue };
            let [198, 18, to, _] = destination.octets() else { continue };
            let queue = &mut self.queues[Link { from, to: to.into() }.index()].in_order;
            let is_long = !datagram.is_control && datagram.payload.len() > 1200;
            let previous = std::mem::replace(&mut burst_to, is_long.then_some(to));
            match queue.back_mut().filter(|_| is_long && previous == Some(to)) {
                Some(train) => train.push(datagram),
                None => queue.push_back(vec![datagram]),
            }
        }
    }

    /// The links that have a packet to deliver, other than a delayed one.
    pub(crate) fn busy_links(&self, now: Instant) -> impl Iterator<Item = Link> {
        self.arrivals().filter(move |&(_, at)| at <= now).map(|(link, _)| link)
    }

    /// When the oldest packet of each link can arrive.
    pub(crate) fn arrivals(&self) -> impl Iterator<Item = (Link, Instant)> {
        Link::all().filter_map(|link| {
            let sent_at = self.queues[link.index()].in_order.front()?[0].sent_at;
            let latency = if self.has_latency { LATENCIES[link.from + link.to - 1] } else { 0 };
            Some((link, sent_at + millis(latency)))
        })
    }

    pub(crate) fn releases(&self) -> impl Iterator<Item = Step> {
        Link::all().flat_map(|link| {
            let delayed = self.queues[link.index()].delayed.iter().enumerate();
            delayed.filter(|(_, it)| it.1).map(move |(index, _)| Step::Release(link, index))
        })
    }

    pub(crate) fn lose(&mut self, link: Link) -> Train {
        self.queues[link.index()].in_order.pop_front().unwrap()
    }

    pub(crate) fn lose_all(&mut self) {
        self.queues.iter_mut().for_each(|queue| queue.in_order.clear());
    }

    pub(crate) fn deliver(&mut self, link: Link) -> Train {
        self.queues[link.index()].delayed.iter_mut().for_each(|it| it.1 = true);
        self.lose(link)
    }

    pub(crate) fn put_aside(&mut self, link: Link, train: Train, may_arrive: bool) {
        self.queues[link.index()].delayed.push((train, may_arrive));
    }

    pub(crate) fn release(&mut self, link: Link, index: usize) -> Train {
        let delayed = &mut self.queues[link.index()].delayed;
        delayed[..index].iter_mut().for_each(|it| it.1 = true);
        delayed.remove(index).0
    }

    pub(crate) fn record_tick(&mut self) {
        self.queues.iter_mut().flat_map(|queue| &mut queue.delayed).for_each(|it| it.1 = true);
    }
}
