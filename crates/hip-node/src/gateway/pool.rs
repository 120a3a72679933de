//! Who has which of a gateway's inner addresses.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use hip_config::leases::LeaseFile;
use hip_wire::{Hit, InnerAddresses};
use ipnet::IpNet;
use tracing::warn;

/// As many as there can be threads.
const STRIDE: u128 = 16;
/// No more of a HIT than this shows in its address.
const MAX_HOST_BITS: u8 = 24;

#[derive(Default)]
pub(super) struct Pool {
    /// Also for those who asked and got nothing, so that a later change reaches them.
    leases: HashMap<Hit, InnerAddresses>,
    taken: HashSet<IpAddr>,
    file: Option<LeaseFile>,
    /// Why the file lags behind.
    problem: Option<String>,
}

fn nth(network: IpNet, offset: u128) -> IpAddr {
    match network.addr() {
        IpAddr::V4(v4) => Ipv4Addr::from(v4.to_bits() + offset as u32).into(),
        IpAddr::V6(v6) => Ipv6Addr::from(v6.to_bits() + offset).into(),
    }
}

impl Pool {
    /// Takes the stored leases that lie in `networks`.
    pub(super) fn restore(file: LeaseFile, networks: &[IpNet]) -> Self {
        let mut pool = Self::default();
        for (peer, addresses) in file.leases() {
            let is_valid = |address: &IpAddr| networks.iter().any(|&it| pool.is_free(*address, it));
            let lease: InnerAddresses = addresses.iter().copied().filter(is_valid).collect();
            pool.taken.extend(lease.iter());
            pool.leases.insert(peer, lease);
        }
        // The file must not keep a claim on an address that someone else may get.
        let stored = |(peer, addresses): (Hit, &[IpAddr])| (peer, addresses.len());
        let counts: Vec<(Hit, usize)> = file.leases().map(stored).collect();
        pool.file = Some(file);
        for (peer, count) in counts {
            if count != pool.get(peer).iter().count() {
                pool.store(peer);
            }
        }
        pool
    }

    pub(super) fn stop_storing(&mut self) {
        self.file = None;
    }

    pub(super) fn problem(&self) -> Option<String> {
        self.problem.clone()
    }

    pub(super) fn is_taken(&self, address: IpAddr) -> bool {
        self.taken.contains(&address)
    }

    pub(super) fn len(&self) -> usize {
        self.leases.len()
    }

    pub(super) fn holders(&self) -> Vec<Hit> {
        self.leases.keys().copied().collect()
    }

    pub(super) fn get(&self, peer: Hit) -> InnerAddresses {
        self.leases.get(&peer).copied().unwrap_or_default()
    }

    pub(super) fn release(&mut self, peer: Hit) -> InnerAddresses {
        let lease = self.remove(peer);
        if lease != InnerAddresses::default() {
            self.store(peer);
        }
        lease
    }

    fn store(&mut self, peer: Hit) {
        let addresses = self.get(peer).iter().collect();
        let error = self.file.as_mut().and_then(|file| file.set(peer, addresses).err());
        let problem = error.map(|error| format!("{error:#}; a restart forgets new leases"));
        problem.iter().filter(|_| problem != self.problem).for_each(|problem| warn!("{problem}"));
        self.problem = problem;
    }

    /// The first address of a network is the gateway's own.
    fn is_free(&self, address: IpAddr, network: IpNet) -> bool {
        (nth(network, 2)..network.broadcast()).contains(&address) && !self.is_taken(address)
    }

    fn remove(&mut self, peer: Hit) -> InnerAddresses {
        let lease = self.leases.remove(&peer).unwrap_or_default();
        lease.iter().for_each(|address| _ = self.taken.remove(&address));
        lease
    }

    /// One address in each of `networks` that has any left: the one that it has, or else wishes for.
    pub(super) fn lease(
        &mut self,
        peer: Hit,
        wish: InnerAddresses,
        networks: &[IpNet],
    ) -> InnerAddresses {
        let held = self.remove(peer);
        let choose = |&network: &IpNet| {
            let is_free = |&address: &IpAddr| self.is_free(address, network);
            held.iter().chain(wish.iter()).chain(self.candidates(peer, network)).find(is_free)
        };
        let lease: InnerAddresses = networks.iter().filter_map(choose).collect();
        self.taken.extend(lease.iter());
        self.leases.insert(peer, lease);
        if lease != held {
            self.store(peer);
        }
        lease
    }

    /// First those that end as the HIT does, for then the kernel steers them to the peer's thread.
    fn candidates(&self, peer: Hit, network: IpNet) -> impl Iterator<Item = IpAddr> {
        let size = 1u128 << (network.max_prefix_len() - network.prefix_len()).min(MAX_HOST_BITS);
        let (start, enough) =
            (u128::from_be_bytes(peer.octets()) % size, self.taken.len() as u128 + 4);
        let steps = (0..enough).map(|step| step * STRIDE).chain(0..enough);
        steps.map(move |step| nth(network, (start + step) % size))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_address_is_given_once_and_a_wish_counts_only_for_a_free_one() {
        let networks = ["10.0.0.0/29", "fd39::/64"].map(|text| text.parse().unwrap());
        let (mut pool, peer) =
            (Pool::default(), |number: u128| Hit::from_octets((number << 24).to_be_bytes()));
        let wish = |text: &str| [text.parse::<IpAddr>().unwrap()].into_iter().collect();
        assert_eq!(pool.lease(peer(0), wish("10.0.0.5"), &networks).ipv4, wish("10.0.0.5").ipv4);
        let unfit = ["10.0.0.5", "10.0.0.1", "10.0.0.7", "192.0.2.1", "10.0.0.0"];
        let leases: Vec<InnerAddresses> = (1..)
            .zip(unfit)
            .map(|(number, text)| pool.lease(peer(number), wish(text), &networks))
            .collect();
        let ends: HashSet<_> =
            leases.iter().map(|lease| lease.ipv4.map(|v4| v4.octets()[3])).collect();
        assert_eq!(ends, [Some(2), Some(3), Some(4), Some(6), None].into());
        assert_eq!(leases.iter().filter_map(|lease| lease.ipv6).collect::<HashSet<_>>().len(), 5);

        assert_eq!(pool.lease(peer(1), wish("10.0.0.5"), &networks), leases[0]);
        pool.release(peer(0));
        assert_eq!(
            pool.lease(peer(5), InnerAddresses::default(), &networks).ipv4,
            wish("10.0.0.5").ipv4
        );
    }
}
