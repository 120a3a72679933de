//! The paths on which an association calls its peer.

use alloc::vec::Vec;

use super::Association;
use crate::endpoint::handshake::place_websockets;
use crate::endpoint::host::Host;
use crate::endpoint::session::Session;
use crate::network::is_private;
use crate::{Hit, Path, Transport, UDP_PORT};

const MAX_DIAL_PATHS: usize = 32;

impl Association {
    /// Where the peer may be: as configured, and where it has answered.
    pub(super) fn dial_targets(&self) -> impl Iterator<Item = Path> {
        let configured = |transport| {
            self.config
                .addresses
                .iter()
                .chain(&self.config.servers)
                .map(move |&address| Path::new(transport, None, address))
        };
        let session = self.session.as_deref();
        let last = session.map(Session::verified_path).or(self.history.last_path);
        // Raw IP does not pass a NAT, which is where a move to a private address may have led.
        let in_nat = session
            .filter(|session| session.path().route().previous().is_some())
            .map(Session::verified_path);
        let in_nat = in_nat
            .filter(|path| path.transport == Transport::Raw && path.local.is_some_and(is_private));
        let over_udp = in_nat.into_iter().flat_map(move |path| {
            configured(Transport::Udp).chain([Path::new(
                Transport::Udp,
                None,
                (path.remote.ip(), UDP_PORT).into(),
            )])
        });
        let spares = session.into_iter().flat_map(|session| session.path().dial_paths());
        configured(self.config.transport)
            .chain(last)
            .chain(over_udp)
            .chain(spares)
            .filter(|path| !Hit::is_hit(path.remote.ip()))
    }

    /// Each target from its best source, and then from the others.
    pub(super) fn dial_paths(&self, host: &Host) -> Vec<Path> {
        let mut ranked: Vec<(usize, Path)> = Vec::new();
        for Path { transport, remote, .. } in self.dial_targets() {
            let sources =
                host.network.sources(remote).into_iter().map(|source| Some(source.address));
            for (rank, local) in
                sources.chain(host.network.is_unknown().then_some(None)).enumerate()
            {
                let path = Path::new(transport, local, remote);
                if !ranked.iter().any(|&(_, known)| known == path) {
                    ranked
                        .insert(ranked.partition_point(|&(other, _)| other <= rank), (rank, path));
                }
            }
        }
        let in_use = self.unsuspected_path();
        let is_allowed = |path: &Path| {
            in_use.is_none_or(|in_use| {
                path.local == in_use.local.or(path.local)
                    && (path.remote.ip() == in_use.remote.ip()
                        || self.config.servers.contains(&path.remote))
            })
        };
        let mut paths = ranked.into_iter().map(|(_, path)| path).filter(is_allowed).collect();
        place_websockets(host, &mut paths, &self.config.servers);
        paths.truncate(MAX_DIAL_PATHS);
        paths
    }

    /// The path in use, until it is suspect. So long, an exchange must not take the association off it.
    pub(super) fn unsuspected_path(&self) -> Option<Path> {
        let route = self.working_session()?.path().route();
        (!route.is_suspect()).then(|| route.verified())
    }
}
