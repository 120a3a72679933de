//! This host's own say in routes: which of its networks' routes it takes, and what it forwards for them.

use hip_config::member_routes::{self, MemberRoute};
use hip_config::state::State;
use hip_config::{
    AliasRange, Config, DEFAULT_ROUTES, Membership, Peer, is_internet_route, is_private, overlap,
};
use hip_wire::Hit;
use ipnet::IpNet;

use super::Networks;
use super::directory::Directory;
use super::network::Network;
use super::routes::Target;
use super::rules::Rule;

#[derive(Default)]
pub(super) struct Routing {
    pub(super) routes: Vec<MemberRoute>,
    /// What this host offers and a network has approved, with that network's name.
    served: Vec<(String, Target)>,
    pub(super) warnings: Vec<String>,
}

/// What a choice depends on, beside the directories.
struct Choice<'a> {
    own: Hit,
    clock: u64,
    config: &'a Config,
    /// The peers that the config has.
    tables: &'a [(Hit, &'a Peer)],
    /// The networks that this host is on, or has other routes to.
    local: &'a [IpNet],
    old: &'a [MemberRoute],
    new: Routing,
}

impl Routing {
    /// As they were when the node last ran. They only block, until the first choice.
    pub(super) fn load(config: &Config) -> Self {
        let stored = State::has_file(config).then(|| member_routes::load(&config.identity));
        Self { routes: stored.unwrap_or_default(), ..Self::default() }
    }

    pub(super) fn served_in(&self, network: &str) -> Vec<Target> {
        self.served.iter().filter(|(name, _)| name == network).map(|&(_, it)| it).collect()
    }

    /// Only an exit is kept connected, since nearly everything needs it.
    pub(super) fn add_to(&self, hit: Hit, mut peer: Peer) -> Peer {
        let taken = member_routes::taken(&self.routes);
        peer.routes = taken.filter(|&(_, member)| member == hit).map(|(to, _)| to).collect();
        peer.takes_lease = !peer.routes.is_empty();
        peer.persistent = peer.routes.iter().copied().any(is_internet_route);
        peer
    }
}

impl Networks {
    pub(crate) fn routes(&self) -> &[MemberRoute] {
        &self.routing.routes
    }

    /// Returns whether the routes have changed. They are on disk by then.
    pub(crate) fn choose_routes(
        &mut self,
        config: &Config,
        tables: &[(Hit, &Peer)],
        local: &[IpNet],
    ) -> bool {
        let (own, clock, old) = (self.own, (self.clock)(), self.routes());
        let mut choice = Choice { own, clock, config, tables, local, old, new: Routing::default() };
        let directories = || self.networks.iter().filter_map(Network::directory);
        // A damaged file is no reason to let traffic out in clear.
        let is_damaged =
            |it: &&MemberRoute| self.damaged.iter().any(|(name, _)| *name == it.network);
        choice.new.routes.extend(old.iter().filter(is_damaged).cloned());
        if config.interface.is_some() || config.is_rootless {
            // The routes that we have come first, so that no network can displace another's.
            for is_held in [true, false] {
                directories().for_each(|directory| choice.take_lans(directory, is_held));
            }
            directories().for_each(|directory| choice.take_exit(directory));
        }
        directories().for_each(|directory| choice.serve(directory));
        for Membership { name, .. } in &config.memberships {
            if directories().all(|directory| directory.name() != name) {
                let warning =
                    format!("[[network]] has no effect, since this host is not in {name}");
                choice.new.warnings.push(warning);
            }
        }

        let mut new = choice.new;
        let stored = self
            .folder
            .iter()
            .try_for_each(|_| member_routes::store(&config.identity, &new.routes));
        let loss = "after a reboot, the members' routes are not blocked until hipd runs";
        new.warnings.extend(stored.err().map(|error| format!("{error:#}; {loss}")));
        let has_changed = new.routes != old;
        self.routing = new.into();
        has_changed
    }
}

impl<'a> Choice<'a> {
    fn membership(&self, directory: &Directory) -> Option<&'a Membership> {
        self.config.memberships.iter().find(|it| it.name == directory.name())
    }

    fn has_table(&self, hit: Hit) -> bool {
        self.tables.iter().any(|&(peer, _)| peer == hit)
    }

    /// Whether a rule lets us open anything there. If not, the route only blocks.
    fn is_open(&self, directory: &Directory, member: Hit, target: Target) -> bool {
        let rules = directory.rules_between(self.own, member, self.clock);
        let mut allowed = rules.into_iter().flat_map(Rule::allows);
        allowed.any(|rule| !target.within(rule.destination).is_empty())
    }

    fn take_lans(&mut self, directory: &Directory, is_held: bool) {
        let network = directory.name();
        let accepted = self.membership(directory).and_then(|it| it.accept_routes.as_deref());
        for route in directory.contents().settings.routes.iter().filter(|it| it.member != self.own)
        {
            let Ok(target @ Target::Lan(to)) = Target::parse(&route.to) else { continue };
            let before = self.old.iter().find(|it| it.to == to && it.network == network);
            if before.is_some_and(|it| it.is_taken) != is_held
                || accepted.is_some_and(|all| !all.iter().any(|it| it.contains(&to)))
            {
                continue;
            }
            // It is decided once. Otherwise a hostile DHCP server could take a route out of the tunnel,
            // and a directory could take our LAN while we are away from it.
            let is_local = before.map_or_else(
                || self.local.iter().any(|&own| overlap(own, to)),
                |before| !before.is_taken,
            );
            let is_taken = !is_local || accepted.is_some_and(|all| all.contains(&to));
            let obstacle = match accepted {
                None if !is_private(to) => {
                    Some("it is public, and `accept_routes` does not have it")
                }
                _ => self.obstacle(to, is_held),
            };
            let cause = match obstacle {
                Some(cause) => cause,
                None => {
                    let has_table = self.has_table(route.member);
                    let is_open = !has_table && self.is_open(directory, route.member, target);
                    let member = if is_open { route.member } else { Hit::NULL };
                    self.new.routes.push(MemberRoute {
                        network: network.into(),
                        to,
                        member,
                        is_taken,
                    });
                    match (is_taken, has_table) {
                        (false, _) => {
                            "this host had such a network, and `accept_routes` does not name it"
                        }
                        (true, true) => {
                            "its member has a [[peer]] table, which must have the route"
                        }
                        (true, false) => continue,
                    }
                }
            };
            self.new.warnings.push(format!("the route {to} of {network} is not used: {cause}"));
        }
    }

    /// A peer's default route is to the Internet, and is in no LAN's way.
    fn obstacle(&self, to: IpNet, is_held: bool) -> Option<&'static str> {
        let Self { config, tables, .. } = self;
        let clashes = |other: IpNet| overlap(other, to) && !is_internet_route(other);
        let offers = config.memberships.iter().flat_map(|it| &it.offer).filter_map(|it| it.lan());
        let own = config.pool().iter().copied().chain(config.aliases.map(AliasRange::as_network));
        // A peer that is given part of a route that we hold must not leave the rest in clear.
        let mut routed = tables.iter().flat_map(|(_, peer)| peer.routes.iter().copied());
        if routed.any(|other| clashes(other) && (!is_held || other.contains(&to))) {
            Some("it overlaps a peer's `routes`")
        } else if own.chain(offers.flat_map(|lan| [lan.real, lan.shown])).any(clashes) {
            Some("it overlaps this host's pool, aliases or offers")
        } else if member_routes::taken(&self.new.routes).any(|(other, _)| clashes(other)) {
            Some("it overlaps a route of another network")
        } else {
            None
        }
    }

    /// The host has chosen not to use its own uplink, so an exit that is gone leaves a block.
    fn take_exit(&mut self, directory: &Directory) {
        let Some(name) = self.membership(directory).and_then(|it| it.exit.as_ref()) else { return };
        let found = directory.named(name).or_else(|| directory.member(name.parse().ok()?));
        let usable = match found.map(|member| member.hit).filter(|&hit| hit != self.own) {
            None => Err("no other member has that name"),
            Some(hit) if self.has_table(hit) => Err("it has a [[peer]] table"),
            Some(hit) if directory.routes_of(hit).all(|it| it != Target::Internet) => {
                Err("the operator has not given it the route `internet`")
            }
            Some(hit) if !self.is_open(directory, hit, Target::Internet) => {
                Err("no rule lets this host reach the Internet through it")
            }
            Some(hit) => Ok(hit),
        };
        let (network, member) = (directory.name(), usable.unwrap_or(Hit::NULL));
        let route = |to| MemberRoute { network: network.into(), to, member, is_taken: true };
        self.new.routes.extend(DEFAULT_ROUTES.map(route));
        self.new.warnings.extend(usable.err().map(|cause| {
            format!("the Internet is blocked, since {name} is no exit of {network}: {cause}")
        }));
    }

    fn serve(&mut self, directory: &Directory) {
        let network = directory.name();
        let offers = self.membership(directory).into_iter().flat_map(|it| &it.offer);
        let offered: Vec<_> = offers.copied().map(Target::of).collect();
        let approved: Vec<_> = directory.routes_of(self.own).collect();
        let Routing { served, warnings, .. } = &mut self.new;
        for &offer in &offered {
            let before = served.len();
            let agreed = approved.iter().filter_map(|it| it.intersect(offer));
            served.extend(agreed.map(|target| (network.into(), target)));
            warnings.extend((served.len() == before).then(|| {
                format!("the offer of {offer} to {network} waits for `hipctl member set --routes` on the hub")
            }));
        }
        let unoffered =
            approved.iter().filter(|it| offered.iter().all(|offer| it.intersect(*offer).is_none()));
        warnings.extend(unoffered.map(|route| {
            format!("{network} routes {route} to this host, which forwards nothing without `offer` in [[network]]")
        }));
    }
}
