//! What we tell a peer that asks. It learns only what it could learn by sending packets.

use hip_config::is_internet_route;
use hip_control::probe::{Answer, Question};
use hip_tunnel::{RuleSet, Zone};
use hip_wire::Hit;
use ipnet::IpNet;

use crate::platform::Device;
use crate::policy;
use crate::status::View;

pub(super) fn answer(
    peer: Hit,
    question: Question,
    view: &View<'_>,
    device: Option<&impl Device>,
) -> Answer {
    let is_registered = |other| {
        view.endpoint.is_client(other)
            || view.endpoint.registration(other).is_some_and(|ours| ours.expires.is_some())
    };
    match question {
        Question::Echo => Answer::Yes,
        Question::Registration(hit) if Hit::try_from(hit).is_ok_and(is_registered) => Answer::Yes,
        Question::Registration(_) => Answer::No,
        Question::Route(address, prefix_len) => match (IpNet::new(address, prefix_len), device) {
            (Ok(network), Some(device)) => about_route(peer, network, view, device),
            _ => Answer::NoSource,
        },
    }
}

/// The checks come in the order in which a packet meets them.
fn about_route(peer: Hit, network: IpNet, view: &View<'_>, device: &impl Device) -> Answer {
    let config = view.peers.config(peer);
    let routes = config.into_iter().flat_map(|config| config.routes.iter().copied());
    let mut sources: Vec<IpNet> = view.gateway.lease_of(peer).iter().map(IpNet::from).collect();
    sources.extend(routes);
    sources.retain(|source| source.addr().is_ipv4() == network.addr().is_ipv4());
    let zone = view.routes.zones().get(network.addr()).filter(|_| !is_internet_route(network));
    let zone = zone.unwrap_or(Zone::Internet);
    let as_member = view.peers.members().allow(peer, view.config.allow.as_deref());
    let rules = match as_member.filter(|_| config.is_none_or(|config| config.is_member)) {
        Some(list) => Some(RuleSet { list }.into()),
        None => policy::rules_for(peer, view.config, view.peers, view.gateway),
    };
    match sources.first() {
        None => Answer::NoSource,
        _ if rules.is_some_and(|rules| !rules.reaches(network, zone)) => Answer::NotAllowed,
        _ if zone == Zone::Host => Answer::Yes,
        _ if config.is_some_and(|config| !config.forward) => Answer::NotForUs,
        Some(source) => device.forwards(source.addr()),
    }
}
