//! The paths that we could choose, best first.

use alloc::vec::Vec;
use core::cmp::Reverse;
use core::net::SocketAddr;

use super::locators::{Locators, MAX_ANNOUNCED};
use crate::endpoint::PeerConfig;
use crate::endpoint::host::Host;
use crate::{Path, placeholder};

pub(super) const MAX_PATHS: usize = 10;
const MAX_BETTER_PATHS: usize = 3;

/// Our preference for the local address, and then the Initiator's for its first path.
type Rank = (i16, bool, bool);

#[derive(Default)]
pub(super) struct Ranking(Vec<(Path, Rank)>);

impl Ranking {
    /// `home` is the address of the peer that an Initiator prefers.
    pub(super) fn new(
        host: &Host,
        peer: &PeerConfig,
        locators: &Locators,
        current: Path,
        (home, is_initiator): (SocketAddr, bool),
    ) -> Self {
        let transport = current.transport;
        let configured = peer.addresses.iter().filter(|_| peer.transport == transport);
        let configured = configured.map(|&address| Path::new(transport, None, address).remote);
        // From a WebSocket, better paths are tried without end. So not at any address that the peer names.
        let is_trusted = |remote: &SocketAddr| {
            !placeholder::is_server(current.remote.ip())
                || locators.is_active(*remote)
                || peer.addresses.contains(remote)
        };
        // If the peer says that an address is gone, that outweighs our config.
        let unknown = configured.filter(|&it| locators.state(it).is_none());
        let remotes = locators.live().filter(is_trusted).chain(unknown);
        let (own, mut sorted) = (host.network.addresses(), Vec::new());
        // Both hosts may have the same private address, as on a container bridge.
        for remote in remotes.filter(|remote| !own.contains(&remote.ip()) || *remote == home) {
            let sources = host.network.sources(remote).into_iter().take(MAX_ANNOUNCED);
            for (position, source) in sources.enumerate() {
                let rank = (
                    source.preference,
                    is_initiator && remote == home,
                    is_initiator && position == 0,
                );
                let order = (Reverse(rank.0), !locators.is_active(remote), position, Reverse(rank));
                let path = Path::new(transport, Some(source.address), remote);
                let at = sorted.partition_point(|&(other, _)| other <= order);
                sorted.insert(at, (order, (path, rank)));
            }
        }
        let mut paths: Vec<(Path, Rank)> = sorted.into_iter().map(|(_, entry)| entry).collect();
        // One uplink's many paths must not crowd out another uplink's only one.
        while paths.len() > MAX_PATHS {
            let redundancy = |at: usize| {
                let (path, earlier) = (paths[at].0, &paths[..at]);
                let repeats_local = earlier.iter().any(|(other, _)| other.local == path.local);
                let repeats_remote = earlier.iter().any(|(other, _)| other.remote == path.remote);
                (path != current, repeats_local, repeats_remote)
            };
            let most_redundant = (0..paths.len()).max_by_key(|&at| redundancy(at));
            paths.remove(most_redundant.unwrap_or(0));
        }
        Self(paths)
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = Path> {
        self.0.iter().map(|&(path, _)| path)
    }

    /// None is better than a path that only the peer would choose.
    pub(super) fn better_than(&self, current: Path) -> impl Iterator<Item = Path> {
        let own = self.0.iter().find(|(path, _)| *path == current).map(|&(_, rank)| rank);
        let better = self.0.iter().filter(move |(_, rank)| own.is_some_and(|own| *rank > own));
        better.map(|&(path, _)| path).take(MAX_BETTER_PATHS)
    }
}
