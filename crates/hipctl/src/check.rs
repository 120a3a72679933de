//! `check`: whether the config file is valid, and what in it is unwise.

use std::fs::File;
use std::net::{Ipv6Addr, SocketAddr};

use anyhow::Result;
use hip_config::identity;
use hip_config::state::State;
use hip_config::{Config, FirewallConfig, weakness};
use hip_crypto::{DefaultProvider, Identity, KeyAlgorithm, SystemRandom};
use hip_wire::{
    Accept, DhGroup, Difficulty, Endpoint, Event, Instant, Path, PeerConfig, PostQuantum, Service,
    Transport, UDP_PORT,
};
use serde_json::json;

use crate::context::Context;

/// What every IPv6 path carries whole.
const SAFE_PACKET_LEN: usize = 1280;

pub(crate) fn run(context: &Context) -> Result<()> {
    let path = context.config_path();
    if FirewallConfig::is_in(&path) {
        FirewallConfig::load(&path)?;
        let report = json!({ "config": path, "valid": true, "peers": 0, "warnings": [] });
        return context.report(&report, |_| format!("{} is valid for hipfw.", path.display()));
    }
    let config = context.load_config()?;
    let (peers, warnings) = (config.peers.len(), warnings(&config)?);
    context.report(
        &json!({ "config": path, "valid": true, "peers": peers, "warnings": warnings }),
        |_| {
            let verdict =
                if path.exists() { "is valid" } else { "is absent, so the defaults apply" };
            let warnings: String =
                warnings.iter().map(|warning| format!("\nWarning: {warning}.")).collect();
            format!("{} {verdict}; peers: {peers}.{warnings}", path.display())
        },
    )
}

/// Fails for what would keep hipd from starting.
pub(crate) fn warnings(config: &Config) -> Result<Vec<String>> {
    // Ordinary users cannot read the key, and can still check the rest.
    let own = || -> Result<Identity> {
        let stored = File::open(&config.identity)
            .is_ok()
            .then(|| identity::load_private(&config.identity))
            .transpose()?;
        stored.flatten().map_or_else(temporary_identity, Ok)
    };
    config.check_own_hit(own()?.hit())?;
    State::load(config)?;

    if let Some(path) = config.identity_v1.as_ref().filter(|path| File::open(path).is_ok()) {
        identity::v1::load_private(path)?
            .iter()
            .try_for_each(|v1| config.check_own_hit(v1.hit()))?;
    }

    let mut warnings = Vec::new();
    for (name, compat) in config.peers.iter().filter_map(|peer| Some((&peer.name, peer.compat?))) {
        warnings
            .push(format!("the peer {name} has compat {compat}, which is {}", weakness(compat)));
    }
    for peer in config.peers.iter().filter(|peer| peer.compat.is_some()) {
        if peer.post_quantum.unwrap_or(config.protocol.post_quantum) == PostQuantum::Require {
            warnings.push(format!(
                "the peer {0} has compat, so post_quantum = \"require\" refuses it; run `hipctl peer set {0} --post-quantum off`",
                peer.name
            ));
        }
    }
    if config.keylog.is_some() {
        warnings
            .push("the key log is on: whoever reads it can decrypt this host's traffic".to_owned());
    }
    let usual_limit = hip_wire::Config::default().max_puzzle_difficulty;
    if matches!(config.protocol.puzzle_difficulty, Difficulty::Fixed(k) if k > usual_limit) {
        warnings
            .push("peers with the default `max_puzzle` will not solve so hard a puzzle".to_owned());
    }
    let is_open_relay =
        config.protocol.serve.contains(&Service::Relay) && config.protocol.accept == Accept::Any;
    if is_open_relay {
        warnings.push("with accept = \"any\", anyone who knows this host's HIT may use its relay, and each new identity gets a fresh quota".to_owned());
    }
    let is_open = config.interface.is_some() && config.allow.is_none() && config.gateway.is_none();
    if config.protocol.accept == Accept::Any && is_open {
        warnings.push("with accept = \"any\" and no `allow` at the top of the file, anyone may reach every port of this host".to_owned());
    }
    if !config.expose.is_empty() && !config.is_rootless {
        warnings.push("with `expose`, hipd starts only with --rootless".to_owned());
    }
    let is_exposed = !config.expose.is_empty() && config.allow.is_none();
    if config.protocol.accept == Accept::Any && is_exposed {
        warnings.push("with accept = \"any\" and no `allow` at the top of the file, anyone may reach the exposed ports".to_owned());
    }
    for &group in &config.protocol.dh_groups {
        let longest = longest_own_packet(config, group, own()?)?;
        if longest > SAFE_PACKET_LEN {
            warnings.push(format!(
                "with this identity and {group}, the base exchange has a packet of {longest} bytes; that is over \
                 {SAFE_PACKET_LEN}, and fails on paths that drop IP fragments; use an ECDSA identity or a smaller group"
            ));
        }
    }
    Ok(warnings)
}

fn temporary_identity() -> Result<Identity> {
    Ok(Identity::generate(KeyAlgorithm::default(), &mut SystemRandom::new()?)?)
}

/// Runs the exchange in memory, once in each role, and measures what we send as IPv6 packets.
fn longest_own_packet(config: &Config, group: DhGroup, own: Identity) -> Result<usize> {
    let mut settings = config.protocol.clone();
    settings.dh_groups.sort_by_key(|&other| other != group);
    (settings.puzzle_difficulty, settings.accept) = (Difficulty::Fixed(0), Accept::Any);
    let endpoint = |identity| -> Result<Endpoint> {
        Ok(Endpoint::new(settings.clone(), DefaultProvider, identity, SystemRandom::new()?)?)
    };
    let path = Path::new(Transport::Udp, None, SocketAddr::from((Ipv6Addr::LOCALHOST, UDP_PORT)));
    let mut peer = PeerConfig::default();
    peer.addresses.push(path.remote);

    let (mut hosts, mut longest, now) =
        ([endpoint(own)?, endpoint(temporary_identity()?)?], 0, Instant::ZERO);
    for initiator in [0, 1] {
        hosts[1] = endpoint(temporary_identity()?)?;
        let responder = hosts[1 - initiator].hit();
        hosts[initiator].set_peer(now, responder, peer.clone())?;
        hosts[initiator].connect(now, responder)?;
        // The KEM takes the third and fourth round.
        for sender in [initiator, 1 - initiator].repeat(4) {
            hosts[sender].handle_timeout(now);
            while let Some(event) = hosts[sender].poll_event() {
                if let Event::Transmit(transmit) = event {
                    longest = longest.max(if sender == 0 {
                        path.overhead() + transmit.payload.len()
                    } else {
                        0
                    });
                    hosts[1 - sender].handle_datagram(now, path, &transmit.payload)?;
                }
            }
        }
    }
    Ok(longest)
}
