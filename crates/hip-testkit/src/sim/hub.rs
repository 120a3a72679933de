//! Two hosts at sites of any kind, and a public server that both register with.

use hip_wire::{Accept, Service};

use super::{A, B, Nat, Sim, config, secs};

/// The server.
pub const HUB: usize = 2;

/// What lies between a host and the Internet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Site {
    Open,
    Firewall,
    PreservingNat,
    RandomisingNat,
}

impl Site {
    pub const ALL: [Self; 4] =
        [Self::Open, Self::Firewall, Self::PreservingNat, Self::RandomisingNat];

    /// A random port cannot be known in advance, so it gets in only where nothing filters.
    pub fn has_direct_path(self, other: Self) -> bool {
        [self, other].contains(&Self::Open) || ![self, other].contains(&Self::RandomisingNat)
    }
}

impl Sim {
    /// Nobody is registered or introduced yet.
    pub fn with_hub(seed: u64) -> Self {
        let mut sim = Self::new(seed);
        let mut hub = config();
        (hub.accept, hub.serve) = (Accept::Any, vec![Service::Rendezvous, Service::Relay]);
        hub.relay_ports = (10501..10510).collect();
        for config in [config(), config(), hub] {
            sim.add_host(config);
        }
        sim
    }

    /// [`A`] and [`B`] are registered, and know each other only by way of [`HUB`].
    pub fn via_hub(seed: u64, service: Service, sites: [Site; 2]) -> Self {
        let mut sim = Self::with_hub(seed);
        for (host, peer) in [(A, B), (B, A)] {
            sim.move_to_site(host, sites[host]);
            sim.register(host, HUB, service);
            sim.introduce_via(host, peer, &[HUB]);
        }
        sim
    }

    /// Moves a host to a new site, with new addresses.
    pub fn move_to_site(&mut self, host: usize, site: Site) {
        self.sites += 1;
        let (public, private) =
            (format!("203.0.113.{}", self.sites), format!("192.168.{}.2", self.sites));
        let (address, nat) = match site {
            Site::Open => (&public, None),
            Site::Firewall => (&public, Some(Nat::preserving(&public, &public))),
            Site::PreservingNat => (&private, Some(Nat::preserving(&private, &public))),
            Site::RandomisingNat => (&private, Some(Nat::new(&private, &public))),
        };
        self.network.nats.extend(nat);
        self.set_addresses(host, &[address]);
    }

    #[track_caller]
    pub fn register(&mut self, host: usize, server: usize, service: Service) {
        self.introduce(host, server, |peer| peer.register = Some(service));
        assert!(
            self.run_until(secs(5), |sim| sim.is_registered(host, server)
                && sim.agree(host, server))
        );
    }

    pub fn introduce_via(&mut self, host: usize, peer: usize, servers: &[usize]) {
        let servers = servers.iter().map(|&server| self[server].socket()).collect();
        self.introduce(host, peer, |peer| (peer.addresses, peer.servers) = (Vec::new(), servers));
    }

    /// Whether both say so.
    pub fn is_registered(&self, host: usize, server: usize) -> bool {
        let registration = self[host].endpoint.registration(self[server].hit);
        registration.is_some_and(|registration| registration.expires.is_some())
            && self[server].endpoint.is_client(self[host].hit)
    }
}
