//! `peer add`, `set`, `remove` and `list`.

use anyhow::Result;
use clap::CommandFactory;
use clap::error::ErrorKind;
use hip_config::state::State;
use hip_config::{
    Address, AllowRule, Config, Editor, Peer, PeerChange, keepalive_name, post_quantum_name,
    transport_name,
};
use hip_linux::{Coverage, Inventory, Settings};
use serde_json::json;

use crate::arguments::{Allowance, Arguments, PeerKeys, PeerVerb, Target};
use crate::context::Context;
use crate::edit::{Edit, Outcome};
use crate::table;

pub(crate) fn run(context: &Context, verb: PeerVerb) -> Result<()> {
    match verb {
        PeerVerb::Add { name, hit, address, keys } => {
            let mut change = PeerChange { name: Some(name.clone()), hit, ..keys.into() };
            if !address.is_empty() {
                change.addresses.get_or_insert_default().splice(..0, address);
            }
            edit(context, "Added", &name, |editor| editor.add_peer(&change))
        }
        PeerVerb::Set { target: Target { peer }, name, hit, keys } => {
            let change = PeerChange { name, hit, ..keys.into() };
            if change == PeerChange::default() {
                let message = "nothing to change; `hipctl peer set --help` lists the options";
                Arguments::command().error(ErrorKind::MissingRequiredArgument, message).exit();
            }
            edit(context, "Changed", &peer, |editor| editor.set_peer(&peer, &change))
        }
        PeerVerb::Remove(Target { peer }) => {
            edit(context, "Removed", &peer, |editor| editor.remove_peer(&peer))
        }
        PeerVerb::List => list(context),
    }
}

impl From<PeerKeys> for PeerChange {
    fn from(keys: PeerKeys) -> Self {
        Self {
            addresses: keys.addresses,
            persistent: keys.persistent,
            keepalive: keys.keepalive,
            transport: keys.transport,
            allow: keys.allow.map(rules),
            register: keys.register,
            via: keys.via,
            dns: keys.dns,
            routes: keys.routes,
            lease: keys.lease,
            forward: keys.forward,
            compat: keys.compat,
            post_quantum: keys.post_quantum,
            ..Self::default()
        }
    }
}

/// `None` allows everything.
fn rules(allowances: Vec<Allowance>) -> Option<Vec<AllowRule>> {
    let rule = |allowance| match allowance {
        Allowance::Everything => Some(None),
        Allowance::Nothing => None,
        Allowance::Only(ports) => Some(Some(ports)),
    };
    allowances.into_iter().filter_map(rule).collect()
}

fn edit(
    context: &Context,
    done: &str,
    peer: &str,
    change: impl FnOnce(&mut Editor) -> Result<()>,
) -> Result<()> {
    let path = context.config_path();
    let mut edit = Edit::open(context, &path)?;
    change(edit.editor())?;
    let overlaps = overlaps(edit.editor().config());
    let mut outcome = edit.apply(context)?;
    outcome.warnings.extend(overlaps);
    let Outcome { applied, warnings, .. } = &outcome;
    let report = json!({ "peer": peer, "config": path, "applied": applied, "warnings": warnings });
    context.report(&report, |_| {
        format!("{done} the peer {peer} in {}.{}", path.display(), outcome.remarks())
    })
}

/// Where routes and aliases overlap the networks that this host is on.
fn overlaps(config: &Config) -> Vec<String> {
    let inputs = Settings::new(config).zip(Inventory::read(config.interface.as_deref()).ok());
    inputs.map_or_else(Vec::new, |(settings, inventory)| {
        Coverage::new(&settings, &inventory).warnings().to_vec()
    })
}

fn list(context: &Context) -> Result<()> {
    let config = context.load_config()?;
    let (peers, state) = (&config.peers, State::load(&config)?);
    let hit = |peer: &Peer| state.hit_of(peer).map(|hit| hit.to_string());
    let register = |peer: &Peer| peer.register.map(|service| service.to_string());
    let compat = |peer: &Peer| peer.compat.map(|compat| compat.to_string());
    let addresses = |peer: &Peer| peer.addresses.iter().map(Address::to_string).collect::<Vec<_>>();
    let routes = |peer: &Peer| peer.routes.iter().map(ToString::to_string).collect::<Vec<_>>();
    let allow = |peer: &Peer| {
        Some(peer.allow.as_ref()?.iter().map(AllowRule::to_string).collect::<Vec<_>>())
    };
    let entry = |peer: &Peer| {
        json!({
            "name": peer.name,
            "hit": hit(peer),
            "addresses": addresses(peer),
            "transport": transport_name(peer.transport),
            "persistent": peer.persistent,
            "keepalive": keepalive_name(peer.keepalive),
            "allow": allow(peer),
            "register": register(peer),
            "via": peer.via,
            "dns": peer.dns,
            "routes": routes(peer),
            "lease": peer.lease,
            "forward": peer.forward,
            "compat": compat(peer),
            "post_quantum": peer.post_quantum.map(post_quantum_name),
        })
    };
    context.report(&json!({ "peers": peers.iter().map(entry).collect::<Vec<_>>() }), |_| {
        let row = |peer: &Peer| {
            let persistent = if peer.persistent || peer.register.is_some() { "yes" } else { "no" };
            let (transport, keepalive) =
                (transport_name(peer.transport), keepalive_name(peer.keepalive));
            [
                peer.name.clone(),
                hit(peer).unwrap_or_default(),
                transport.into(),
                compat(peer).unwrap_or_default(),
                persistent.into(),
                keepalive,
                match allow(peer) {
                    None if config.gateway.is_some() && peer.gets_lease() => {
                        "everything, or internet once leased".into()
                    }
                    None => "everything".into(),
                    Some(rules) if rules.is_empty() => "nothing".into(),
                    Some(rules) => rules.join(","),
                },
                register(peer).unwrap_or_default(),
                peer.via.join(","),
                peer.dns.clone().unwrap_or_default(),
                routes(peer).join(","),
                addresses(peer).join(" "),
            ]
        };
        let headings = [
            "NAME",
            "HIT",
            "TRANSPORT",
            "COMPAT",
            "PERSISTENT",
            "KEEPALIVE",
            "ALLOW",
            "REGISTER",
            "VIA",
            "DNS",
            "ROUTES",
            "ADDRESSES",
        ];
        table::render(headings, peers.iter().map(row)).unwrap_or(table::NO_PEERS.into())
    })
}
