//! The kernel's addresses and routes, as the endpoint asks about them.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hip_config::{Config, Uplinks, ordered};
use hip_wire::{Hit, Network, Path, Source};

use crate::SINK;
use crate::inventory::{Inventory, Link, LinkKind};
use crate::pinning::Pinning;
use crate::rtnetlink::{Address, NextHop, Routing};

/// Strangers' packets cause lookups too, so the cache starts afresh at this size.
const MAX_CACHED: usize = 4096;

/// It caches its answers, so make a new one whenever the network changes.
#[derive(Clone)]
pub struct KernelNetwork(Arc<Shared>);

struct Shared {
    inventory: Inventory,
    pinning: Pinning,
    uplinks: Uplinks,
    listen: Vec<IpAddr>,
    /// The name of hip0, through which no outer packet may go.
    interface: Option<String>,
    lookups: Mutex<Lookups>,
}

struct Lookups {
    routing: Routing,
    cache: HashMap<Query, Option<NextHop>>,
}

/// The destination, and optionally the source and the interface.
type Query = (IpAddr, Option<IpAddr>, Option<u32>);

/// How a packet leaves from one address.
struct Exit {
    route: NextHop,
    /// The routing table prefers another interface, so ours must be named.
    is_forced: bool,
}

impl KernelNetwork {
    pub fn read(config: &Config) -> io::Result<Self> {
        let routing = Routing::for_outer_packets(config.port)?;
        let inventory = Inventory::read(config.interface.as_deref())?;
        Ok(Self(Arc::new(Shared {
            pinning: Pinning::new(&inventory),
            inventory,
            uplinks: config.uplinks.clone(),
            listen: config.listen.clone(),
            interface: config.interface.clone(),
            lookups: Mutex::new(Lookups { routing, cache: HashMap::new() }),
        })))
    }

    pub fn inventory(&self) -> &Inventory {
        &self.0.inventory
    }

    /// The index of the running link that has this address.
    pub fn interface_of(&self, address: IpAddr) -> Option<u32> {
        self.inventory().owner(address).map(|link| link.index)
    }

    /// The interface that ESP or control packets on a path must name, or zero.
    pub fn forced_interface(&self, path: Path, is_data: bool) -> u32 {
        let Some(local) = path.local else { return 0 };
        let is_pinned = |route: &NextHop| {
            // Named by its link alone, an IPv6 packet must come out the same.
            let is_same = |it: NextHop| {
                (it.interface, it.ipv6_gateway) == (route.interface, route.ipv6_gateway)
                    && it.source == Some(local)
            };
            self.0.pinning.covers(path, is_data)
                && Some(route.interface) == self.interface_of(local)
                && (local.is_ipv4()
                    || self.lookup(path.remote, None, Some(route.interface)).is_some_and(is_same))
        };
        let exit = self.exit(local, path.remote);
        exit.filter(|it| it.is_forced || is_pinned(&it.route)).map_or(0, |it| it.route.interface)
    }

    /// The addresses that we may choose, each with its preference. Uplinks come first and the bridges of
    /// containers last, since a peer is told only so many.
    fn allowed(&self) -> impl Iterator<Item = Source> {
        let usable = self.inventory().usable_addresses();
        let mut all: Vec<_> = usable.filter(|(address, _)| self.listens_on(address.ip())).collect();
        // A stable address would let others link the temporary ones beside it (RFC 8445 §5.1.1.1).
        let temporary: Vec<&Address> = all
            .iter()
            .map(|&(address, _)| address)
            .filter(|address| address.is_temporary)
            .collect();
        all.retain(|(address, _)| {
            let is_beside = |other: &&Address| {
                other.link == address.link && other.prefix.contains(&address.ip())
            };
            address.is_temporary
                || self.0.listen.contains(&address.ip())
                || !temporary.iter().any(is_beside)
        });
        ordered::sort_by_key(&mut all, |(_, link)| {
            (!link.is_uplink, link.kind == LinkKind::Bridge)
        });
        all.into_iter().filter_map(|(address, link)| {
            Some(Source::new(address.ip(), self.0.uplinks.preference(&link.name)?))
        })
    }

    fn listens_on(&self, address: IpAddr) -> bool {
        let covers = |own: &IpAddr| {
            *own == address || (own.is_unspecified() && own.is_ipv4() == address.is_ipv4())
        };
        self.0.listen.is_empty() || self.0.listen.iter().any(covers)
    }

    fn lookup(
        &self,
        remote: SocketAddr,
        source: Option<IpAddr>,
        interface: Option<u32>,
    ) -> Option<NextHop> {
        let scope = if let SocketAddr::V6(v6) = remote {
            Some(v6.scope_id()).filter(|&id| id != 0)
        } else {
            None
        };
        let query = (remote.ip(), source, scope.or(interface));
        let mut lookups: MutexGuard<'_, Lookups> =
            self.0.lookups.lock().unwrap_or_else(PoisonError::into_inner);
        let Lookups { routing, cache } = &mut *lookups;
        if cache.len() >= MAX_CACHED {
            cache.clear();
        }
        *cache.entry(query).or_insert_with(|| routing.lookup(query.0, query.1, query.2))
    }

    fn exit(&self, local: IpAddr, remote: SocketAddr) -> Option<Exit> {
        let owner = self.interface_of(local);
        if local.is_ipv4() != remote.is_ipv4()
            || Hit::is_hit(local)
            || (owner.is_none() && !local.is_loopback())
        {
            return None;
        }
        let preferred = self.lookup(remote, Some(local), None)?;
        let link = self.inventory().link(preferred.interface);
        let is_inner =
            |link: &Link| Some(&link.name) == self.0.interface.as_ref() || link.name == SINK;
        let works = !link.is_some_and(is_inner)
            && (preferred.is_local || link.is_some_and(|link| link.is_running));
        // A spare uplink has a route as specific as the first, of a higher metric. For IPv6 the kernel
        // follows our choice of interface only if it may choose the source.
        let spare = owner
            .filter(|&owner| owner != preferred.interface && !preferred.is_local)
            .and_then(|owner| {
                let route = self.lookup(remote, None, Some(owner))?;
                let is_ours =
                    route.interface == owner && (local.is_ipv4() || route.source == Some(local));
                (is_ours && (!works || route.prefix_len >= preferred.prefix_len)).then_some(route)
            });
        spare
            .map(|route| Exit { route, is_forced: true })
            .or(works.then_some(Exit { route: preferred, is_forced: false }))
    }
}

impl Network for KernelNetwork {
    fn addresses(&self) -> Vec<IpAddr> {
        let mut sources: Vec<Source> = self.allowed().collect();
        ordered::sort_by_key(&mut sources, |source| std::cmp::Reverse(source.preference));
        sources.into_iter().map(|source| source.address).collect()
    }

    fn sources(&self, remote: SocketAddr) -> Vec<Source> {
        let routed = self.lookup(remote, None, None).and_then(|route| route.source);
        let leaves_by_own_link = |source: &Source| {
            let exit = self.exit(source.address, remote);
            exit.is_some_and(|exit| {
                Some(exit.route.interface) == self.interface_of(source.address)
                    || Some(source.address) == routed
            })
        };
        let mut sources: Vec<Source> = self.allowed().filter(leaves_by_own_link).collect();
        ordered::sort_by_key(&mut sources, |source| {
            (std::cmp::Reverse(source.preference), Some(source.address) != routed)
        });
        if sources.is_empty() {
            // Loopback and link-local peers, and a `listen` address that is on another link.
            let is_excluded = |address| {
                self.inventory()
                    .owner(address)
                    .is_some_and(|link| self.0.uplinks.preference(&link.name).is_none())
            };
            let others = routed
                .filter(|&address| self.listens_on(address))
                .into_iter()
                .chain(self.0.listen.iter().copied());
            let mut usable = others
                .filter(|&address| !is_excluded(address) && self.exit(address, remote).is_some());
            sources.extend(usable.next().map(|address| Source::new(address, 0)));
        }
        sources
    }

    fn first_hop_mtu(&self, local: IpAddr, remote: SocketAddr) -> Option<u16> {
        let NextHop { interface, mtu, .. } = self.exit(local, remote)?.route;
        let mtu = mtu.or(self.inventory().link(interface).map(|link| link.mtu))?;
        Some(u16::try_from(mtu).unwrap_or(u16::MAX))
    }

    fn is_same_uplink(&self, a: IpAddr, b: IpAddr) -> bool {
        self.interface_of(a) == self.interface_of(b)
    }
}
