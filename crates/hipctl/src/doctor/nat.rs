//! The kind of NAT, from the addresses at which relays and peers have seen us (RFC 4787 §4.1).

use std::net::SocketAddr;

use hip_control::protocol::{PeerStatus, Status};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    /// No relay has answered over UDP.
    Unknown,
    None,
    /// Only one destination has told what it sees.
    Present,
    /// All destinations see one port.
    EndpointIndependent,
    EndpointDependent,
}

/// What one relay, and perhaps a peer beside it, sees of us.
#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    pub(super) relay: &'a str,
    local: SocketAddr,
    pub(super) reflexive: SocketAddr,
    checked: Option<SocketAddr>,
}

impl<'a> View<'a> {
    pub(super) fn all(status: &'a Status) -> Vec<Self> {
        let view = |relay: &'a PeerStatus| {
            let over_udp = relay.transport.as_deref() == Some("udp");
            let registration = relay.registration.as_ref().filter(|_| over_udp)?;
            Some(Self {
                relay: relay.label(),
                local: (relay.local?, status.host.port).into(),
                reflexive: registration.reflexive?,
                checked: registration.checked,
            })
        };
        status.peers.iter().filter_map(view).collect()
    }

    pub(super) fn is_translated(&self) -> bool {
        self.local != self.reflexive
    }
}

/// Also returns what has shown it.
pub(super) fn classify(views: &[View<'_>]) -> (Kind, String) {
    let mut translated = views.iter().filter(|view| view.is_translated());
    let Some(first) = translated.next() else {
        return match views.first() {
            Some(View { relay, reflexive, .. }) => (
                Kind::None,
                format!("none: {relay} sees this host at its own address, {reflexive}"),
            ),
            None => (Kind::Unknown, "not known, since no relay answers over UDP".into()),
        };
    };
    let View { relay, local, reflexive, checked } = *first;
    let relays = translated.filter(|it| it.local == local).map(|it| (it.relay, it.reflexive));
    let others: Vec<_> = relays.chain(checked.map(|seen| ("a peer", seen))).collect();
    let seen = format!("{relay} sees this host at {reflexive}");
    match (others.iter().find(|other| other.1 != reflexive), others.first()) {
        (Some((other, there)), _) => (
            Kind::EndpointDependent,
            format!("it takes a new port for each destination: {seen}, and {other} at {there}"),
        ),
        (None, Some((other, _))) => (
            Kind::EndpointIndependent,
            format!("it uses one port for all destinations: {seen}, and so does {other}"),
        ),
        (None, None) => {
            let verb = if local.port() == reflexive.port() { "keeps" } else { "changes" };
            let rest = "a second relay, or a direct path to a peer, may show whether all destinations see that port";
            (Kind::Present, format!("it {verb} the port: {seen}; {rest}"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kind(relays: &[(&str, &str)]) -> Kind {
        let view = |&(local, seen): &(&str, &str)| View {
            relay: "hub",
            local: (local.parse::<std::net::IpAddr>().unwrap(), 1).into(),
            reflexive: seen.parse().unwrap(),
            checked: None,
        };
        classify(&relays.iter().map(view).collect::<Vec<_>>()).0
    }

    #[test]
    fn only_relays_beyond_the_same_nat_are_compared() {
        let (first, on_lan) = (("10.0.0.2", "192.0.2.1:7"), ("10.0.0.2", "10.0.0.2:1"));
        assert_eq!(kind(&[]), Kind::Unknown);
        assert_eq!(kind(&[on_lan]), Kind::None);
        assert_eq!(kind(&[on_lan, first, ("10.9.0.2", "192.0.2.9:8")]), Kind::Present);
        assert_eq!(kind(&[first, first]), Kind::EndpointIndependent);
        assert_eq!(kind(&[first, first, ("10.0.0.2", "192.0.2.1:8")]), Kind::EndpointDependent);
    }
}
