//! The checks of a peer that comes from a network's directory.

use hip_config::Peer;
use hip_control::network::{self, Action};
use hip_control::protocol::{PeerStatus, Request, Status};

use super::{Findings, Verdict};
use crate::context::Context;

/// What stands in for the table that a member lacks.
pub(super) fn find(status: &Status, name_or_hit: &str) -> Option<Peer> {
    let known = status.peers.iter().find(|it| it.network.is_some() && it.is_called(name_or_hit))?;
    let hit = known.hit.as_ref()?.parse().ok();
    let routes = known.routes.iter().filter_map(|route| route.parse().ok()).collect();
    Some(Peer { name: known.name.clone()?, hit, routes, is_member: true, ..Peer::default() })
}

/// The member enforces the same rules as we have, and may narrow them.
pub(super) fn check_rules(findings: &mut Findings, context: &Context, member: &PeerStatus) {
    let action =
        Action::TestRule { from: None, to: member.hit.clone().unwrap_or_default(), port: None };
    match context.ask(&Request::Network { network: member.network.clone(), action }) {
        Ok(network::Verdict { ports, .. }) if ports.iter().any(|it| it == "any") => findings.add(
            "rules",
            Verdict::Ok,
            "the network's rules open all its ports to this host",
        ),
        Ok(network::Verdict { allowed: true, ports, .. }) => findings.add(
            "rules",
            Verdict::Warning,
            format!(
                "the network's rules refuse all but {}; `hipctl rule add` on the hub allows more",
                ports.join(", ")
            ),
        ),
        Ok(network::Verdict { explanation, .. }) => findings.add(
            "rules",
            Verdict::Problem,
            format!("{explanation}; `hipctl rule add` on the hub allows it"),
        ),
        Err(error) => findings.add("rules", Verdict::Warning, format!("not checked: {error}")),
    }
}
