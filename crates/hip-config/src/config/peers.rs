//! From the `[[peer]]` tables to [`Peer`]s, with the rules that hold between them.

use std::collections::{HashMap, HashSet};

use hip_wire::{Compat, Hit, PostQuantum, Service, Transport, UDP_PORT};

use super::section::{ConfigError, Section, boolean, parsed};
use super::{
    Address, AliasRange, AllowRule, Config, Destination, MAX_ADDRESSES, Peer, allow,
    is_internet_route, parse_network, values,
};

pub(super) const KEYS: &[&str] = &[
    "name",
    "hit",
    "addresses",
    "persistent",
    "keepalive",
    "transport",
    "allow",
    "register",
    "via",
    "dns",
    "routes",
    "lease",
    "forward",
    "compat",
    "post_quantum",
];
const MAX_ROUTES: usize = 256;
const MAX_SERVERS: usize = 8;

pub(super) fn parse(sections: &[Section<'_>], config: &Config) -> Result<Vec<Peer>, ConfigError> {
    let (mut names, mut hits, mut records) = (HashMap::new(), HashMap::new(), HashMap::new());
    let (mut peers, mut registrations) = (Vec::with_capacity(sections.len()), 0);
    let mut routes = HashMap::new();
    for (index, section) in sections.iter().enumerate() {
        let peer = parse_one(section, config)?;
        let unpinned = peer.dns.clone().filter(|_| peer.hit.is_none());
        for (key, earlier) in [
            ("name", names.insert(peer.name.clone(), index)),
            ("hit", peer.hit.and_then(|hit| hits.insert(hit, index))),
            ("dns", unpinned.and_then(|dns| records.insert(dns, index))),
        ] {
            if let Some(line) = earlier.map(|earlier| sections[earlier].line(key)) {
                let message = format!("the peer on line {line} already has this {key}");
                return Err(section.error(key, message));
            }
        }
        for &route in &peer.routes {
            if let Some(line) = routes.insert(route, section).map(|earlier| earlier.line("routes"))
            {
                return Err(
                    section.error("routes", format!("the peer on line {line} already has {route}"))
                );
            }
        }
        registrations += usize::from(peer.register.is_some());
        if registrations > MAX_SERVERS {
            let message = format!("a host registers with at most {MAX_SERVERS} servers");
            return Err(section.error("register", message));
        }
        peers.push(peer);
    }

    for (index, section) in sections.iter().enumerate() {
        let addresses_of = |name: &String| match names.get(name) {
            None => Err(format!("there is no peer named {name}")),
            Some(&server) if server == index => Err("a peer cannot be its own server".into()),
            Some(&server) => server_addresses(&peers[server]),
        };
        let servers: Result<Vec<_>, _> = peers[index].via.iter().map(addresses_of).collect();
        peers[index].servers = servers.map_err(|message| section.error("via", message))?.concat();
    }

    let servers: HashSet<String> = peers.iter().flat_map(|peer| peer.via.clone()).collect();
    for (peer, section) in peers.iter_mut().zip(sections) {
        // A host that we use as a server or an exit is not thereby trusted, and anyone can forge a DNS answer.
        let is_server = peer.register.is_some() || servers.contains(&peer.name);
        if peer.allow.is_none() && (is_server || is_exit(peer) || peer.hit.is_none()) {
            let forwards = section.get("forward", boolean)? == Some(true);
            peer.allow =
                Some(forwards.then_some(AllowRule::any(Destination::Lan)).into_iter().collect());
        }
    }
    Ok(peers)
}

fn is_exit(peer: &Peer) -> bool {
    peer.routes.iter().copied().any(is_internet_route)
}

fn parse_one(section: &Section<'_>, config: &Config) -> Result<Peer, ConfigError> {
    let compat = section.get("compat", parsed(values::parse_compat))?.flatten();
    let mut peer = Peer {
        name: section.require("name", parsed(values::parse_name))?,
        hit: section.get("hit", parsed(values::parse_peer_hit))?,
        dns: section.get("dns", parsed(values::parse_host_name))?,
        transport: if compat == Some(Compat::Cutehip) { Transport::Raw } else { Transport::Udp },
        compat,
        post_quantum: section.get("post_quantum", parsed(values::parse_post_quantum))?,
        allow: allow::rules(section)?,
        ..Peer::default()
    };
    section.set_list("routes", &mut peer.routes, 0..=MAX_ROUTES, parse_network)?;
    section.set("lease", &mut peer.lease, boolean)?;
    // A default route leads to the Internet, which is not to reach the networks behind us.
    peer.forward = !is_exit(&peer);
    section.set("forward", &mut peer.forward, boolean)?;
    peer.takes_lease =
        peer.lease && !peer.routes.is_empty() && (config.gateway.is_none() || !peer.forward);
    // Applications choose their source before any packet could start an exchange and bring the lease.
    peer.persistent = peer.takes_lease;
    section.set_list("addresses", &mut peer.addresses, 0..=MAX_ADDRESSES, str::parse)?;
    section.set("persistent", &mut peer.persistent, boolean)?;
    section.set("keepalive", &mut peer.keepalive, parsed(values::parse_keepalive))?;
    section.set("transport", &mut peer.transport, parsed(values::parse_transport))?;
    section.set("register", &mut peer.register, parsed(values::parse_register))?;
    section.set_list("via", &mut peer.via, 0..=MAX_SERVERS, values::parse_name)?;

    let is_raw = peer.transport == Transport::Raw;
    let pool = config.gateway.iter().flat_map(|gateway| gateway.pool.iter().copied());
    let mut own_networks = pool.chain(config.aliases.map(AliasRange::as_network));
    let mistakes = [
        (
            !peer.routes.is_empty() && peer.hit.is_none(),
            "routes",
            "they need `hit`, or their traffic would go in clear until DNS answers",
        ),
        (
            !peer.routes.is_empty() && config.interface.is_none() && !config.is_rootless,
            "routes",
            "there are none while interface = false",
        ),
        (
            own_networks.any(|own| peer.routes.iter().any(|route| own.contains(route))),
            "routes",
            "one of them lies in the gateway's pool or among the aliases",
        ),
        (
            peer.hit.is_none() && peer.dns.is_none(),
            "hit",
            "this key is required, unless dns is given",
        ),
        (
            (is_raw || peer.compat.is_some()) && peer.addresses.iter().any(|it| it.url().is_some()),
            "addresses",
            "a WebSocket carries neither raw IP nor a compat profile",
        ),
        (is_raw && !config.raw_ip, "transport", "raw is not a choice while raw_ip = false"),
        (
            is_raw && peer.register == Some(Service::Relay),
            "transport",
            "a relay is reached over udp only",
        ),
    ];
    match mistakes.into_iter().chain(compat_errors(&peer, config)).find(|&(is_made, ..)| is_made) {
        Some((_, key, message)) => Err(section.error(key, message.into())),
        None => Ok(peer),
    }
}

/// For each possible error: whether it applies, its key, and its message.
fn compat_errors(peer: &Peer, config: &Config) -> [(bool, &'static str, &'static str); 6] {
    let (is_v1, has_v1_hit) =
        (peer.compat == Some(Compat::Hipv1), peer.hit.is_some_and(Hit::is_v1));
    let has_extras = peer.register.is_some()
        || !peer.via.is_empty()
        || peer.dns.is_some()
        || !peer.routes.is_empty();
    [
        (
            has_v1_hit && !is_v1,
            "hit",
            "this HIT is of version 1, which is weaker; to talk to it, give the peer compat = \"hipv1\"",
        ),
        (is_v1 && !has_v1_hit, "compat", "hipv1 needs the peer's version 1 HIT, from 2001:10::/28"),
        (
            is_v1 && config.identity_v1.is_none(),
            "compat",
            "hipv1 needs a line such as identity_v1 = \"/var/lib/hipd/v1.pem\" at the top of the file, and then a restart of hipd",
        ),
        (
            peer.compat.is_some() && has_extras,
            "compat",
            "such a peer has no register, via, dns or routes",
        ),
        (
            peer.compat == Some(Compat::Cutehip) && peer.transport != Transport::Raw,
            "transport",
            "cutehip speaks raw IP only",
        ),
        (
            peer.compat.is_some() && peer.post_quantum == Some(PostQuantum::Require),
            "post_quantum",
            "a peer with compat has no post-quantum keys, so it could never connect",
        ),
    ]
}

fn server_addresses(server: &Peer) -> Result<Vec<Address>, String> {
    if server.compat.is_some() {
        return Err(format!("{} has compat, and so cannot be a server", server.name));
    }
    let by_name = server.dns.clone().map(|dns| Address::Name(dns, UDP_PORT));
    let addresses: Vec<Address> = server.addresses.iter().cloned().chain(by_name).collect();
    if addresses.is_empty() {
        return Err(format!("the server {} needs addresses or dns", server.name));
    }
    Ok(addresses)
}
