//! The bounds on a listener's connections, in all and for each source.
//!
//! A connection is pending until its client has proved a HIT. The oldest pending one gives way to a new
//! one, so strangers cannot displace a client, and must be quick to keep one out.

use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use tokio::sync::oneshot;

use crate::link::Link;

const MAX_CONNECTIONS: usize = 4096;
const MAX_PENDING: usize = 512;
/// A whole site may be behind one proxy.
const MAX_PER_SOURCE: usize = 512;
const MAX_PENDING_PER_SOURCE: usize = 64;

pub(crate) struct Admission {
    /// Fewer than `MAX_CONNECTIONS` where the process has few descriptors.
    max_connections: usize,
    /// The oldest first.
    connections: Vec<Connection>,
    next_serial: u32,
    hasher: RandomState,
}

struct Connection {
    serial: u32,
    /// `None` until a web server has said whom it speaks for.
    source: Option<Ipv4Addr>,
    link: Option<Arc<Link>>,
    /// Dropping it ends the connection, and the connection's end closes it.
    keep: oneshot::Sender<()>,
}

pub(crate) struct Admitted {
    /// No other connection has it.
    pub(crate) serial: u32,
    /// It completes when the connection must give way. Dropping it frees the place.
    pub(crate) evicted: oneshot::Receiver<()>,
}

impl Admission {
    pub(crate) fn new(descriptors: usize) -> Self {
        let (connections, next_serial, hasher) = Default::default();
        Self { max_connections: descriptors.min(MAX_CONNECTIONS), connections, next_serial, hasher }
    }

    /// What counts as one source: an IPv4 address, or a hash of an IPv6 /64 in the unused 240.0.0.0/4.
    pub(crate) fn source(&self, address: IpAddr) -> Ipv4Addr {
        match address.to_canonical() {
            IpAddr::V4(v4) => v4,
            IpAddr::V6(v6) => (self.hasher.hash_one(v6.to_bits() >> 64) as u32 | 0xf << 28).into(),
        }
    }

    pub(crate) fn admit(&mut self, source: Option<Ipv4Addr>) -> Option<Admitted> {
        self.connections.retain(|connection| !connection.keep.is_closed());
        if source.is_some_and(|source| !self.has_room_for(source)) {
            return None;
        }
        let pending = self.connections.iter().filter(|it| it.is_pending()).count();
        if pending >= MAX_PENDING || self.connections.len() >= self.max_connections {
            self.connections.remove(self.connections.iter().position(Connection::is_pending)?);
        }
        let (serial, (keep, evicted)) = (self.take_serial(), oneshot::channel());
        self.connections.push(Connection { serial, source, link: None, keep });
        Some(Admitted { serial, evicted })
    }

    /// For a connection that has become a WebSocket. Returns whether it may stay.
    pub(crate) fn confirm(&mut self, serial: u32, source: Ipv4Addr, link: Arc<Link>) -> bool {
        let has_room = self.has_room_for(source);
        let own = self.connections.iter_mut().find(|connection| connection.serial == serial);
        own.is_some_and(|own| {
            own.link = Some(link);
            own.source.replace(source).is_some() || has_room
        })
    }

    pub(crate) fn evict_all(&mut self) {
        self.connections.clear();
    }

    fn has_room_for(&self, source: Ipv4Addr) -> bool {
        let all = self.connections.iter();
        let own = all.filter(|it| it.source == Some(source) && !it.keep.is_closed());
        own.clone().count() < MAX_PER_SOURCE
            && own.filter(|it| it.is_pending()).count() < MAX_PENDING_PER_SOURCE
    }

    fn take_serial(&mut self) -> u32 {
        loop {
            self.next_serial = (self.next_serial + 1) % hip_wire::placeholder::CLIENT_SERIALS;
            if self.connections.iter().all(|connection| connection.serial != self.next_serial) {
                return self.next_serial;
            }
        }
    }
}

impl Connection {
    fn is_pending(&self) -> bool {
        self.link.as_ref().is_none_or(|link| !link.is_authenticated())
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot::error::TryRecvError;

    use super::*;
    use crate::queue::Queue;

    fn link() -> Arc<Link> {
        Arc::new(Link::new(String::new(), Queue::new(Arc::default())))
    }

    fn authenticated(admission: &mut Admission, source: u32) -> Option<Admitted> {
        let (admitted, link) = (admission.admit(Some(source.into()))?, link());
        link.add_association();
        assert!(admission.confirm(admitted.serial, source.into(), link));
        Some(admitted)
    }

    fn is_evicted(admitted: &mut Admitted) -> bool {
        admitted.evicted.try_recv() == Err(TryRecvError::Closed)
    }

    #[test]
    fn strangers_displace_only_each_other() {
        let mut admission = Admission::new(usize::MAX);
        let mut client = authenticated(&mut admission, 0).unwrap();
        let mut strangers: Vec<_> =
            (0..2000).filter_map(|n| admission.admit(Some((n / 100).into()))).collect();
        assert_eq!(strangers.len(), 20 * 64);
        let evicted: Vec<_> = strangers.iter_mut().map(is_evicted).collect();
        assert_eq!(evicted, [&[true; 20 * 64 - 512][..], &[false; 512]].concat());
        assert!(!is_evicted(&mut client));
    }

    #[test]
    fn clients_are_bounded_for_each_source_and_in_all() {
        let mut admission = Admission::new(usize::MAX);
        let mut clients: Vec<_> =
            (0..600).filter_map(|_| authenticated(&mut admission, 0)).collect();
        assert_eq!(clients.len(), 512);
        clients.extend((1..3600).filter_map(|source| authenticated(&mut admission, source)));
        assert_eq!(clients.len(), 4096);
        clients.swap_remove(0);
        assert!(authenticated(&mut admission, 0).is_some());
    }

    #[test]
    fn the_connections_keep_within_their_share_of_descriptors() {
        let mut admission = Admission::new(10);
        let clients: Vec<_> = (0..20).filter_map(|n| authenticated(&mut admission, n)).collect();
        assert_eq!(clients.len(), 10);
    }

    #[test]
    fn a_web_servers_clients_count_as_their_own_sources() {
        let mut admission = Admission::new(usize::MAX);
        let all: Vec<_> = (0..200).filter_map(|_| admission.admit(None)).collect();
        let sources = (0..200).map(|n| if n < 100 { 0 } else { n });
        let confirmed = all.iter().zip(sources).filter(|(admitted, source)| {
            admission.confirm(admitted.serial, Ipv4Addr::from_bits(*source), link())
        });
        assert_eq!(confirmed.count(), 64 + 100);
    }

    #[test]
    fn an_ipv6_network_is_one_source() {
        let admission = Admission::new(usize::MAX);
        let [a, b, v4] = ["2001:db8::1", "2001:db8::2:3", "::ffff:192.0.2.1"]
            .map(|text| admission.source(text.parse().unwrap()));
        assert_eq!((a, v4), (b, [192, 0, 2, 1].into()));
    }
}
