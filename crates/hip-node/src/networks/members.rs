//! The members of all our networks at one moment: their names, how to reach them, and what they may open.

use std::borrow::Cow;
use std::sync::Arc;

use hip_config::{Address, AllowRule, Destination, Peer, WebSocketUrl, member_routes};
use hip_wire::{Hit, PeerConfig, Service};

use super::directory::{Directory, Hub};
use super::routing::Routing;
use super::{routes, rules};

/// It is cheap to clone.
#[derive(Clone)]
pub(crate) struct Members {
    own: Hit,
    clock: u64,
    /// In the order in which we joined.
    directories: Vec<Arc<Directory>>,
    /// The networks that we are joining, with their hubs.
    joining: Vec<(String, Hub)>,
    routing: Arc<Routing>,
}

impl Default for Members {
    fn default() -> Self {
        Self::new(Hit::NULL, 0, Vec::new(), Vec::new(), Arc::default())
    }
}

impl Members {
    pub(super) fn new(
        own: Hit,
        clock: u64,
        directories: Vec<Arc<Directory>>,
        joining: Vec<(String, Hub)>,
        routing: Arc<Routing>,
    ) -> Self {
        Self { own, clock, directories, joining, routing }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.directories.is_empty() && self.joining.is_empty()
    }

    /// Whether this host is a hub.
    pub(crate) fn serves(&self) -> bool {
        self.directories.iter().any(|directory| directory.is_hub(self.own))
    }

    /// The networks of which both we and this host are members in good standing.
    fn shared(&self, hit: Hit) -> impl Iterator<Item = &Directory> {
        let is_valid = move |it: &Directory, hit| it.is_valid(hit, self.clock);
        let all = self.directories.iter().map(Arc::as_ref);
        all.filter(move |it| hit != self.own && is_valid(it, hit) && is_valid(it, self.own))
    }

    pub(crate) fn admits(&self, hit: Hit) -> bool {
        self.shared(hit).next().is_some()
    }

    /// Whether it is in a network of which we are a hub.
    pub(crate) fn is_client(&self, hit: Hit) -> bool {
        self.shared(hit).any(|directory| directory.is_hub(self.own))
    }

    fn entry(&self, hit: Hit) -> Option<(&Directory, &str)> {
        self.directories.iter().find_map(|it| Some((it.as_ref(), it.name_of(hit)?)))
    }

    pub(crate) fn network_of(&self, hit: Hit) -> Option<&str> {
        self.entry(hit).map(|(directory, _)| directory.name())
    }

    /// The name alone if that is unambiguous, and else with the network's.
    pub(crate) fn name(&self, hit: Hit, is_taken: impl Fn(&str) -> bool) -> Option<Cow<'_, str>> {
        let (directory, name) = self.entry(hit)?;
        let is_clear = self.hit_of(name) == Some(hit) && !is_taken(name);
        Some(if is_clear { name.into() } else { format!("{name}.{}", directory.name()).into() })
    }

    /// Takes `NAME.NETWORK`, or a `NAME` that means one host.
    pub(crate) fn hit_of(&self, name: &str) -> Option<Hit> {
        let (name, network) = name.split_once('.').map_or((name, None), |(a, b)| (a, Some(b)));
        let chosen =
            self.directories.iter().filter(|it| network.is_none_or(|name| it.name() == name));
        let mut hits = chosen.filter_map(|directory| Some(directory.named(name)?.hit));
        hits.next().filter(|&first| hits.all(|hit| hit == first))
    }

    /// The other members, each once.
    pub(crate) fn hits(&self) -> impl Iterator<Item = Hit> {
        self.directories.iter().enumerate().flat_map(move |(index, directory)| {
            let is_new = move |hit| self.directories[..index].iter().all(|it| !it.lists(hit));
            directory.by_name().map(|it| it.hit).filter(move |&hit| hit != self.own && is_new(hit))
        })
    }

    /// An expired directory still names them, since a new one can come from nowhere else.
    pub(crate) fn hubs(&self) -> impl Iterator<Item = Hit> {
        self.all_hubs().map(|hub| hub.hit).filter(|&hit| hit != self.own)
    }

    fn all_hubs(&self) -> impl Iterator<Item = &Hub> {
        let listed = self.directories.iter().flat_map(|directory| directory.hubs());
        listed.chain(self.joining.iter().map(|(_, hub)| hub))
    }

    pub(crate) fn hub_urls(&self) -> impl Iterator<Item = WebSocketUrl> {
        self.all_hubs().filter(|hub| hub.hit != self.own).flat_map(Hub::urls)
    }

    /// Where members expect us to accept WebSockets. An address with a path is a web server's.
    pub(crate) fn own_websocket_port(&self) -> Option<u16> {
        let hubs = self.directories.iter().flat_map(|directory| directory.hubs());
        let mut urls = hubs.filter(|hub| hub.hit == self.own).flat_map(Hub::urls);
        urls.find(|url| !url.has_path()).map(|url| url.port())
    }

    /// Whether any route is taken, if only to block.
    pub(crate) fn has_routes(&self) -> bool {
        member_routes::taken(&self.routing.routes).next().is_some()
    }

    /// The members to which we route.
    pub(crate) fn routers(&self) -> impl Iterator<Item = Hit> {
        member_routes::taken(&self.routing.routes)
            .map(|(_, hit)| hit)
            .filter(|&hit| hit != Hit::NULL)
    }

    /// How to reach a member or a hub that has no table.
    pub(crate) fn peer(&self, hit: Hit) -> Option<Peer> {
        let new = || {
            let is_known = self.admits(hit) || self.hubs().any(|hub| hub == hit);
            let name = match self.entry(hit).filter(|_| is_known) {
                Some((directory, name)) => format!("{name}.{}", directory.name()),
                None => format!("hub of {}", self.joining.iter().find(|it| it.1.hit == hit)?.0),
            };
            let hubs = self.shared(hit).filter(|it| !it.is_hub(hit)).flat_map(Directory::hubs);
            let servers = hubs.filter(|hub| hub.hit != self.own).flat_map(Hub::addresses).collect();
            let peer = Peer {
                name,
                hit: Some(hit),
                servers,
                lease: false,
                is_member: true,
                ..Peer::default()
            };
            Some(self.routing.add_to(hit, peer))
        };
        let mut peer = new()?;
        let listed = self.directories.iter().flat_map(|directory| {
            directory.hubs().iter().map(|hub| (hub, !directory.is_hub(self.own)))
        });
        let hubs = listed.chain(self.joining.iter().map(|(_, hub)| (hub, false)));
        for (hub, registers) in hubs.filter(|(hub, _)| hub.hit == hit) {
            for address in hub.addresses() {
                peer.addresses.extend(Some(address).filter(|it| !peer.addresses.contains(it)));
            }
            peer.persistent = true;
            peer.register = registers.then_some(Service::Relay).or(peer.register);
        }
        Some(peer)
    }

    /// Makes a host with a table a hub of ours, if it is one. The table's addresses come first.
    pub(crate) fn add_hub_role(&self, hit: Hit, config: &mut PeerConfig) {
        let Some(hub) = self.hubs().find(|&hub| hub == hit).and_then(|_| self.peer(hit)) else {
            return;
        };
        (config.persistent, config.register) = (true, hub.register.or(config.register));
        let sockets = hub.addresses.iter().filter_map(|address| match *address {
            Address::Socket(socket) => Some(socket),
            _ => None,
        });
        if config.addresses.is_empty() && !config.await_addresses {
            config.addresses.extend(sockets);
        }
        for address in hub.urls().map(WebSocketUrl::placeholder) {
            if cfg!(feature = "websocket") && !config.addresses.contains(&address) {
                config.addresses.push(address);
            }
        }
    }

    /// The names with their networks' that a name alone may mean.
    pub(crate) fn meanings(&self, name: &str) -> Vec<String> {
        let having = self.directories.iter().filter(|it| it.named(name).is_some());
        having.map(|directory| format!("{name}.{}", directory.name())).collect()
    }

    /// What the rules let a host open here, within this host's own `limit`. `None` for a stranger.
    pub(crate) fn allow(&self, hit: Hit, limit: Option<&[AllowRule]>) -> Option<Vec<AllowRule>> {
        let opened = self.shared(hit).flat_map(|directory| {
            let served = self.routing.served_in(directory.name());
            let rules = directory.rules_between(hit, self.own, self.clock).into_iter();
            rules.flat_map(rules::Rule::allows).flat_map(move |rule| routes::opened(rule, &served))
        });
        let limit = limit.unwrap_or(&[AllowRule::EVERYTHING]);
        let narrow =
            |granted| limit.iter().filter_map(move |limit| rules::intersect(&granted, limit));
        self.admits(hit).then(|| opened.flat_map(narrow).collect())
    }

    /// Whether a member may open anything that needs an address from our pool.
    pub(crate) fn gets_lease(&self, hit: Hit, limit: Option<&[AllowRule]>) -> bool {
        self.allow(hit, limit).iter().flatten().any(|rule| rule.destination != Destination::Hit)
    }
}
