//! The peers that an application names, and the config that follows from them.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::path::Path;

use hip_config::Config;
use hip_wire::Hit;

use crate::websockets;

/// A host that may connect to a node, and how the node reaches it.
///
/// ```
/// # use hip_node::{Hit, Peer};
/// # let (hub, board): (Hit, Hit) = ("2001:22::1".parse()?, "2001:22::2".parse()?);
/// let hub = Peer::new("hub", hub).address("hub.example.org").relay();
/// let board = Peer::new("board", board).via("hub");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Peer {
    pub(super) name: String,
    pub(super) hit: Hit,
    addresses: Vec<String>,
    via: Vec<String>,
    is_relay: bool,
}

impl Peer {
    /// A peer with no address, which can only call us. The name is as in hipd's config, and its case does
    /// not matter.
    pub fn new(name: &str, hit: Hit) -> Self {
        Self {
            name: normal_name(name),
            hit,
            addresses: Vec::new(),
            via: Vec::new(),
            is_relay: false,
        }
    }

    /// Adds an address, such as `192.0.2.1`, `[2001:db8::1]:10500` or `gw.example.org`. The port
    /// defaults to 10500. One such as `wss://hub.example.org` is used while UDP does not get through.
    #[must_use]
    pub fn address(mut self, address: impl ToString) -> Self {
        self.addresses.push(address.to_string());
        self
    }

    /// Also reaches it through the relay or rendezvous server that is our peer of this name. A server
    /// cannot open connections to us.
    #[must_use]
    pub fn via(mut self, server: &str) -> Self {
        self.via.push(server.to_owned());
        self
    }

    /// Registers with it as a relay, so that others reach us there even behind a NAT. A relay cannot
    /// open connections to us.
    #[must_use]
    pub fn relay(mut self) -> Self {
        self.is_relay = true;
        self
    }

    /// Debug's quoting escapes all that could end a TOML string.
    fn table(&self) -> String {
        let Self { name, hit, addresses, via, is_relay } = self;
        let register = if *is_relay { "register = 'relay'\n" } else { "" };
        format!(
            "[[peer]]\nname = {name:?}\nhit = '{hit}'\naddresses = {addresses:?}\nvia = {via:?}\n{register}"
        )
    }
}

pub(super) fn normal_name(name: &str) -> String {
    name.trim().to_ascii_lowercase()
}

/// Adds a peer, in place of one with its name.
pub(super) fn insert(peers: &mut Vec<Peer>, peer: Peer) {
    peers.retain(|other| other.name != peer.name);
    peers.push(peer);
}

/// `base` with these peers. They go through the config's parser, so that they meet the same rules and get
/// the same defaults as hipd's.
pub(super) fn config(base: &Config, own: Hit, peers: &[Peer]) -> io::Result<Config> {
    let invalid = |message| io::Error::new(ErrorKind::InvalidInput, message);
    let mut names = HashMap::from([(own, "this node")]);
    for Peer { name, hit, .. } in peers {
        if let Some(other) = names.insert(*hit, name) {
            return Err(invalid(format!("the peer {name} has the HIT of {other}")));
        }
    }
    let text: String = peers.iter().map(Peer::table).collect();
    let parsed = Config::parse(&text, Path::new("")).map_err(|error| invalid(error.message))?;
    let config = Config { peers: parsed.peers, ..base.clone() };
    websockets::ensure_supported(&config).map_err(|error| invalid(error.to_string()))?;
    Ok(config)
}
