//! Which paths get an I1 at once, and where WebSockets come among them.

use alloc::vec::Vec;
use core::net::SocketAddr;

use crate::endpoint::config::CAN_TRAVERSE;
use crate::endpoint::host::Host;
use crate::{Path, placeholder};

/// RFC 7401 §6.6.1: three addresses at first, then one at each timeout.
const PARALLEL_I1S: usize = 3;

/// How many of the paths get an I1 at once.
///
/// A second way to the same address waits for a timeout, so that the first choice wins. So does a
/// WebSocket that would have to be opened.
pub(super) fn first_choices(host: &Host, paths: &[Path]) -> usize {
    let choices = paths.iter().enumerate().take_while(|&(at, path)| {
        paths[..at].iter().all(|earlier| earlier.remote != path.remote)
            && (at == 0 || !is_websocket(path) || has_lease_on(host, path))
    });
    choices.count().min(PARALLEL_I1S)
}

/// Puts the WebSockets to our relays first, and the others right after the first choices.
pub(crate) fn place_websockets(host: &Host, paths: &mut Vec<Path>, servers: &[SocketAddr]) {
    if !CAN_TRAVERSE {
        return;
    }
    let mut spares: Vec<Path> = paths.extract_if(.., |path| is_websocket(path)).collect();
    // If UDP reaches one of the peer's servers, it is the peer that is silent.
    let is_server = |path: &Path| servers.contains(&path.remote);
    let has_udp = paths.iter().any(|path| is_server(path) && has_lease_on(host, path));
    paths.splice(..0, spares.extract_if(.., |path| has_lease_on(host, path)));
    spares.retain(|path| !(has_udp && is_server(path)));
    let at = first_choices(host, paths);
    paths.splice(at..at, spares);
}

fn is_websocket(path: &Path) -> bool {
    placeholder::is_any(path.remote.ip())
}

pub(super) fn has_lease_on(host: &Host, path: &Path) -> bool {
    host.servers.relay_leases().any(|lease| lease.path.remote == path.remote)
}
