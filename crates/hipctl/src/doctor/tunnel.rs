//! Whether ESP passes in both directions.

use std::io::{self, ErrorKind};
use std::net::{Ipv6Addr, UdpSocket};
use std::time::Duration;

use hip_config::Peer;
use hip_control::probe::Question;
use hip_control::protocol::{Host, PeerStatus};

use super::{Findings, Verdict, probe};
use crate::context::Context;

const DISCARD_PORT: u16 = 9;
const KNOCK_TIMEOUT: Duration = Duration::from_secs(1);

/// A probe passes all rules and firewalls inside the tunnel. A datagram for a closed port tests the rest
/// of the way, and serves for peers that know no probes. Returns whether the peer answers probes.
pub(super) fn check(
    findings: &mut Findings,
    context: &Context,
    host: &Host,
    peer: &Peer,
    association: &PeerStatus,
) -> bool {
    let hit = association.hit.as_ref().and_then(|hit| hit.parse().ok());
    let socket = hit.filter(|_| host.interface.is_some()).and_then(|hit| open(hit).ok());
    let (mut probed, mut knocked) = (Ok(None), false);
    for _ in 0..probe::TRIES {
        probed = probe::ask_once(context, &peer.name, Question::Echo);
        knocked = socket.as_ref().is_some_and(knock);
        if knocked || matches!(probed, Ok(Some(_))) {
            break;
        }
    }
    // One lost probe must not pass for a peer that knows none.
    if knocked && matches!(probed, Ok(None)) {
        probed = probe::ask_once(context, &peer.name, Question::Echo);
    }
    let (name, has_probes) = (&peer.name, matches!(probed, Ok(Some(_))));
    let (verdict, message) = match probed {
        _ if knocked => (Verdict::Ok, "a packet through the tunnel was answered".into()),
        Ok(Some(_)) => (
            Verdict::Ok,
            format!(
                "hipd on {name} answers through the tunnel, though its system does not; if a service \
                 there is silent too, look at the firewalls of both hosts"
            ),
        ),
        Ok(None) => (
            Verdict::Problem,
            "nothing came back through the tunnel; a firewall on the way may drop ESP".into(),
        ),
        Err(error) => (
            Verdict::Warning,
            format!("a packet through the tunnel got no answer, and no probe was sent: {error}"),
        ),
    };
    findings.add("data", verdict, message);
    has_probes
}

fn open(hit: Ipv6Addr) -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0))?;
    socket.set_read_timeout(Some(KNOCK_TIMEOUT))?;
    socket.connect((hit, DISCARD_PORT)).map(|()| socket)
}

/// A closed port and one that the peer's rules forbid both answer with an ICMP error.
fn knock(socket: &UdpSocket) -> bool {
    let is_answer = |error: io::Error| {
        // Our own firewall's refusal is EPERM, which has the same kind as EACCES.
        error.kind() == ErrorKind::ConnectionRefused
            || error.raw_os_error() == Some(nix::libc::EACCES)
    };
    socket.send(&[]).and_then(|_| socket.recv(&mut [0])).map_or_else(is_answer, |_| true)
}
