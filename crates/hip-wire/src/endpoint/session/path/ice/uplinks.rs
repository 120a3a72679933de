//! Which of several uplinks checks and handovers leave by.
//!
//! Our association with a relay takes the best uplink that works (RFC 8047), and the others follow it.

use alloc::vec::Vec;
use core::net::SocketAddr;

use super::candidates::Candidates;
use crate::endpoint::host::Host;
use crate::endpoint::session::liveness::Liveness;
use crate::endpoint::session::path::route::Route;
use crate::network::is_private;
use crate::{CandidateKind, Path, Source, Transport};

const MAX_SPARE_SOURCES: usize = 2;

/// From the uplink on which one of our relays answers, since a better one may be dead.
pub(super) fn path_to(host: &Host, remote: SocketAddr) -> Option<Path> {
    match proven(host, &host.network.sources(remote)) {
        Some(source) => Some(Path::new(Transport::Udp, Some(source.address), remote)),
        None => host.network.path_to(Transport::Udp, remote),
    }
}

/// The same, and from the other uplinks too while the path in use is silent.
pub(super) fn paths_to(host: &Host, route: &Route, remote: SocketAddr) -> Vec<Path> {
    let Some(first) = path_to(host, remote) else { return Vec::new() };
    let sources = host.network.sources(remote).into_iter().map(|source| Some(source.address));
    let spares =
        sources.filter(|&it| route.is_suspect() && host.network.is_other_uplink(first, it));
    let spares = spares.take(MAX_SPARE_SOURCES).map(|local| Path { local, ..first });
    [first].into_iter().chain(spares).collect()
}

/// The path in use from another uplink, if it is silent.
pub(super) fn spare_path(host: &Host, route: &Route, liveness: &Liveness) -> Option<Path> {
    route.suspect_since().filter(|&since| liveness.last_heard_on_path() < since)?;
    let in_use = route.current();
    let mut sources = host.network.sources(in_use.remote).into_iter().map(|it| Some(it.address));
    let local = sources.find(|&it| host.network.is_other_uplink(in_use, it));
    Some(Path { local: local?, ..in_use })
}

/// Whether one of our relays answers on a better uplink, which leads to the peer too. Such a path is not
/// checked, or it would win by answering first. While the path in use is silent, any other will do.
pub(super) fn is_outranked(host: &Host, route: &Route, peer: &Candidates, path: Path) -> bool {
    let network = &host.network;
    let mut to_relays = host.servers.relay_leases().map(|lease| lease.path);
    !route.is_suspect()
        && to_relays.any(|to_relay| {
            network.is_other_uplink(path, to_relay.local) && is_better(host, to_relay, path, peer)
        })
}

/// Compares the uplinks of two paths, by preference and then by the routing table's choice.
fn is_better(host: &Host, to_relay: Path, path: Path, peer: &Candidates) -> bool {
    let sources = host.network.sources(path.remote);
    let Some(own) = sources.iter().position(|it| Some(it.address) == path.local) else {
        return false;
    };
    let reaches_relay = |it: &Source| !host.network.is_other_uplink(to_relay, Some(it.address));
    // The preferred uplink may lack this IP version, where the peer has both.
    let counterparts = peer.for_data().iter().filter(|it| {
        it.kind != CandidateKind::RELAYED
            && it.address.is_ipv4() != path.remote.is_ipv4()
            && !is_private(it.address.ip())
            && !is_private(path.remote.ip())
    });
    let mut others = counterparts.flat_map(|it| host.network.sources(it.address));
    sources[..own].iter().any(reaches_relay)
        || others.any(|it| it.preference > sources[own].preference && reaches_relay(&it))
}

fn proven(host: &Host, sources: &[Source]) -> Option<Source> {
    let has_lease = |source: &Source| {
        host.servers.relay_leases().any(|lease| lease.path.local == Some(source.address))
    };
    sources.iter().copied().find(has_lease)
}
