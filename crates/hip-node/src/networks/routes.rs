//! The routes that a directory approves, and what a rule opens among them.

use anyhow::{Context, Result, anyhow, bail, ensure};
use hip_config::{
    AllowRule, DEFAULT_ROUTES, Destination, Offer, is_internet_route, is_private, overlap,
    parse_network,
};
use hip_tunnel::Zone;
use hip_wire::Hit;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::serde_hit;

const MAX_ROUTES: usize = 256;
const INTERNET: &str = "internet";

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Route {
    #[serde(with = "serde_hit")]
    pub(super) member: Hit,
    /// A [`Target`], as text.
    pub(super) to: String,
}

/// What a member may forward to.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Target {
    Internet,
    Lan(IpNet),
}

impl Target {
    pub(super) fn parse(text: &str) -> Result<Self> {
        if text.trim().eq_ignore_ascii_case(INTERNET) {
            return Ok(Self::Internet);
        }
        let network = parse_network(text).map_err(|error| anyhow!(error))?;
        ensure!(!is_internet_route(network), "{network} is no LAN; an exit's route is `internet`");
        Ok(Self::Lan(network))
    }

    pub(super) fn of(offer: Offer) -> Self {
        offer.lan().map_or(Self::Internet, |lan| Self::Lan(lan.shown))
    }

    pub(super) fn intersect(self, other: Self) -> Option<Self> {
        match (self, other) {
            (Self::Lan(a), Self::Lan(b)) => common(a, b).map(Self::Lan),
            _ => (self == other).then_some(self),
        }
    }

    /// The addresses here that a rule's destination names. None of them lies behind another peer.
    pub(super) fn within(self, destination: Destination) -> Vec<Destination> {
        // A LAN with public addresses on an uplink is in the Internet's zone.
        let (zones, networks): (&[Zone], &[IpNet]) = match (&self, destination) {
            (Self::Internet, Destination::Internet | Destination::Network(_)) => {
                (&[Zone::Internet], &DEFAULT_ROUTES)
            }
            (Self::Lan(lan), Destination::Lan) => (&[Zone::Lan, Zone::Internet], &[*lan]),
            (Self::Lan(lan), Destination::Network(_)) => {
                (&[Zone::Lan, Zone::Internet, Zone::Host], &[*lan])
            }
            _ => return Vec::new(),
        };
        let named = networks.iter().filter_map(|&network| match destination {
            Destination::Network(named) => common(network, named),
            _ => Some(network),
        });
        let pairs = named.flat_map(|network| zones.iter().map(move |&zone| (zone, network)));
        let possible =
            pairs.filter(|&(zone, network)| zone != Zone::Internet || !is_private(network));
        possible.map(|(zone, network)| Destination::Within(zone, network)).collect()
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Internet => f.write_str(INTERNET),
            Self::Lan(network) => network.fmt(f),
        }
    }
}

fn common(a: IpNet, b: IpNet) -> Option<IpNet> {
    overlap(a, b).then_some(if a.contains(&b) { b } else { a })
}

/// What a rule opens on a member that forwards to `served`. Without a destination, that is its HIT alone.
pub(super) fn opened(rule: AllowRule, served: &[Target]) -> Vec<AllowRule> {
    let mut places: Vec<_> = served.iter().flat_map(|it| it.within(rule.destination)).collect();
    places.extend((rule.destination == Destination::Default).then_some(Destination::Hit));
    places.into_iter().map(|destination| AllowRule { destination, ..rule.clone() }).collect()
}

/// The part of what a rule has opened that lies within a destination of the host's own `allow`.
pub(super) fn narrow(opened: Destination, limit: Destination) -> Option<Destination> {
    use Destination::{Anywhere, Default, Hit, Internet, Lan, Network, Within};
    match (opened, limit) {
        (_, Anywhere)
        | (Hit | Within(Zone::Host | Zone::Internet, _), Default)
        | (Within(Zone::Internet, _), Internet)
        | (Within(Zone::Lan, _), Lan) => Some(opened),
        (Within(zone, a), Network(b)) => common(a, b).map(|network| Within(zone, network)),
        _ => None,
    }
}

/// Whether a rule's destination holds all that `wanted` names among these routes.
pub(super) fn covers(granted: Destination, wanted: Destination, served: &[Target]) -> bool {
    let opened = served.iter().flat_map(|it| it.within(granted));
    match wanted {
        Destination::Default => granted == wanted,
        Destination::Network(named) => opened.into_iter().any(|place| {
            matches!(place, Destination::Within(zone, network)
                if network.contains(&named) && (zone != Zone::Internet || !is_private(named)))
        }),
        _ => granted == wanted && opened.count() > 0,
    }
}

pub(super) fn check<'a>(routes: &[Route], name_of: impl Fn(Hit) -> Option<&'a str>) -> Result<()> {
    ensure!(routes.len() <= MAX_ROUTES, "a network has at most {MAX_ROUTES} routes");
    let mut earlier: Vec<(Target, &str)> = Vec::new();
    for Route { member, to } in routes {
        let name = name_of(*member).context("a route has no member")?;
        let target = Target::parse(to)?;
        ensure!(target.to_string() == *to, "{to:?} is not in its usual form");
        let clashes = |&&(other, owner): &&(Target, &str)| {
            other.intersect(target).is_some() && (owner == name || target != Target::Internet)
        };
        if let Some((other, owner)) = earlier.iter().find(clashes) {
            bail!(
                "{to} overlaps the route {other} of {owner}; a second site with those addresses \
                     can offer them under a mapped prefix"
            );
        }
        earlier.push((target, name));
    }
    Ok(())
}
