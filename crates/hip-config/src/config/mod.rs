//! The files that people write. This one is hipd's config, whose keys docs/reference/configuration.md describes.

mod aliases;
mod allow;
mod authority;
mod blocked;
mod confine;
mod edit;
mod feed;
mod firewall;
mod gateway;
mod memberships;
mod networks;
mod parse;
mod peers;
mod proxy;
mod rate;
mod restart;
mod rootless;
mod section;
mod subscribers;
mod table_file;
mod uplinks;
mod values;
mod websocket;

use std::fs::File;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
pub use hip_tunnel::{AllowRule, Destination, Ports, is_ordinary, parse_network};
use hip_wire::{Chacha20, Compat, Hit, Keepalive, PostQuantum, Service, Transport, UDP_PORT};
use ipnet::IpNet;
use zeroize::Zeroizing;

pub use self::aliases::AliasRange;
pub use self::confine::Confine;
pub use self::edit::{Editor, PeerChange};
pub use self::feed::{Feed, ListSource, Token};
pub use self::firewall::{
    DEFAULT_FIREWALL_PATH, DEFAULT_FIREWALL_SOCKET, Dmz, Enrolment, FirewallConfig, Verification,
};
pub use self::gateway::Gateway;
pub use self::memberships::{DEFAULT_ROUTES, Mapping, Membership, Offer};
pub use self::networks::{PRIVATE_NETWORKS, is_internet_route, is_private, overlap};
pub use self::proxy::Proxy;
pub use self::rate::Rate;
pub use self::rootless::{Exposed, UserFiles};
pub use self::section::ConfigError;
pub use self::subscribers::{
    Subscriber, SubscriberFile, parse_date, parse_lifetime, parse_subscriber_name,
};
pub use self::uplinks::Uplinks;
pub use self::values::{
    Address, Target, keepalive_name, parse_compat, parse_hit, parse_host_name, parse_keepalive,
    parse_name, parse_peer_hit, parse_post_quantum, parse_register, parse_transport,
    post_quantum_name, transport_name, weakness,
};
pub use self::websocket::{WEBSOCKET_PORT, WebSocketListener, WebSocketUrl};
use crate::files;

pub const DEFAULT_PATH: &str = "/etc/hipd/hipd.toml";
pub const DEFAULT_SOCKET: &str = "/run/hipd/hipd.sock";
pub const MAX_MTU: u16 = 9000;
const MAX_ADDRESSES: usize = 16;
const MAX_FILE_LEN: u64 = 32 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub identity: PathBuf,
    pub identity_v1: Option<PathBuf>,
    pub socket: PathBuf,
    pub interface: Option<String>,
    /// Whether it is for `hipd --rootless`, which has a TCP/IP stack in place of an interface.
    pub is_rootless: bool,
    /// Whether `serve` has the relay only because this host is a network's hub.
    pub relays_as_hub: bool,
    pub socks: Option<SocketAddr>,
    pub expose: Vec<Exposed>,
    pub port: u16,
    /// Empty means all addresses.
    pub listen: Vec<IpAddr>,
    pub websocket: WebSocketListener,
    /// For WebSocket addresses. `None` leaves it to the environment.
    pub proxy: Option<Proxy>,
    pub uplinks: Uplinks,
    pub raw_ip: bool,
    pub port_mapping: PortMapping,
    pub mtu: Option<u16>,
    pub keylog: Option<PathBuf>,
    pub join_token_file: Option<PathBuf>,
    pub metrics: Option<SocketAddr>,
    pub relay_ports: RangeInclusive<u16>,
    pub aliases: Option<AliasRange>,
    pub resolver: bool,
    /// The data plane's threads, a power of two. `None` chooses by the number of cores.
    pub threads: Option<usize>,
    pub confine: Confine,
    /// What hosts that are not peers may open towards us. `None` allows everything.
    pub allow: Option<Vec<AllowRule>>,
    pub offload: Offload,
    pub gateway: Option<Gateway>,
    pub policy: Option<Feed>,
    pub protocol: hip_wire::Config,
    pub peers: Vec<Peer>,
    pub memberships: Vec<Membership>,
}

/// When the default gateway is asked to forward a port to us.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PortMapping {
    /// While a relay beyond it shows that it is a NAT.
    Auto,
    On,
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Offload {
    pub tun: bool,
    pub udp: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Peer {
    pub name: String,
    /// `None` only with `dns`.
    pub hit: Option<Hit>,
    pub dns: Option<String>,
    pub addresses: Vec<Address>,
    pub persistent: bool,
    pub keepalive: Keepalive,
    pub transport: Transport,
    pub compat: Option<Compat>,
    /// `None` follows `[crypto]`.
    pub post_quantum: Option<PostQuantum>,
    /// What it may open towards us. `None` allows everything, or the Internet once it has our lease.
    pub allow: Option<Vec<AllowRule>>,
    pub register: Option<Service>,
    pub via: Vec<String>,
    /// The addresses of the peers in `via`.
    pub servers: Vec<Address>,
    pub routes: Vec<IpNet>,
    /// Whether inner addresses are asked of it, or given to it.
    pub lease: bool,
    /// Whether its routes may begin connections through this host.
    pub forward: bool,
    /// A gateway takes one only from its uplink: any address that it took would be lost to its clients.
    pub takes_lease: bool,
    /// Whether it comes from a network's directory, and has no table.
    pub is_member: bool,
}

impl Default for Peer {
    fn default() -> Self {
        Self {
            name: String::new(),
            hit: None,
            dns: None,
            addresses: Vec::new(),
            persistent: false,
            keepalive: Keepalive::Auto,
            transport: Transport::Udp,
            compat: None,
            post_quantum: None,
            allow: None,
            register: None,
            via: Vec::new(),
            servers: Vec::new(),
            routes: Vec::new(),
            lease: true,
            forward: true,
            takes_lease: false,
            is_member: false,
        }
    }
}

impl Peer {
    /// The WebSocket addresses among its own and its servers'.
    pub fn urls(&self) -> impl Iterator<Item = &WebSocketUrl> {
        self.addresses.iter().chain(&self.servers).filter_map(Address::url)
    }

    /// Whether it may have an address from our pool, if we have one.
    pub fn gets_lease(&self) -> bool {
        self.lease && self.forward
    }
}

impl Default for Config {
    fn default() -> Self {
        let mut protocol = hip_wire::Config::default();
        protocol.chacha20 = chacha20_for_this_processor();
        Self {
            identity: "/var/lib/hipd/identity.pem".into(),
            identity_v1: None,
            socket: DEFAULT_SOCKET.into(),
            interface: Some("hip0".into()),
            is_rootless: false,
            relays_as_hub: false,
            socks: None,
            expose: Vec::new(),
            port: UDP_PORT,
            listen: Vec::new(),
            websocket: WebSocketListener::Auto,
            proxy: None,
            uplinks: Uplinks::default(),
            raw_ip: true,
            port_mapping: PortMapping::Auto,
            mtu: None,
            keylog: None,
            join_token_file: None,
            metrics: None,
            relay_ports: 10501..=10999,
            aliases: None,
            resolver: true,
            threads: None,
            confine: Confine::default(),
            allow: None,
            offload: Offload { tun: true, udp: true },
            gateway: None,
            policy: None,
            protocol,
            peers: Vec::new(),
            memberships: Vec::new(),
        }
    }
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        Self::load_as(path, None)
    }

    /// For a rootless daemon if it has `user`'s files. Only the default file may be absent.
    pub fn load_as(path: &Path, user: Option<&UserFiles>) -> Result<Self> {
        let default = user.map_or(Path::new(DEFAULT_PATH), |user| &user.config);
        let text = match read_text(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && path == default => {
                Zeroizing::default()
            }
            text => {
                text.with_context(|| format!("cannot read the config file {}", path.display()))?
            }
        };
        Ok(parse::config(&text, path, user)?)
    }

    /// `path` names the file in errors, and relative paths start from its folder.
    pub fn parse(text: &str, path: &Path) -> Result<Self, ConfigError> {
        parse::config(text, path, None)
    }

    /// The control socket that a file names, even if the rest of it has mistakes.
    pub fn socket_named_in(path: &Path) -> Option<PathBuf> {
        section::file_path(&section::top_value(&read_text(path).ok()?, "socket")?, path).ok()
    }

    /// The networks from which this host gives leases, if it is a gateway.
    pub fn pool(&self) -> &[IpNet] {
        self.gateway.as_ref().map_or(&[], |gateway| &gateway.pool)
    }

    pub fn check_own_hit(&self, own: Hit) -> Result<()> {
        if let Some(Peer { name, .. }) = self.peers.iter().find(|peer| peer.hit == Some(own)) {
            bail!(
                "the peer {name} has this host's own HIT; `hipctl id` on the other host prints the right one"
            );
        }
        Ok(())
    }

    /// Finds a peer by its name or its HIT.
    pub fn peer(&self, name_or_hit: &str) -> Option<&Peer> {
        let hit = parse_peer_hit(name_or_hit).ok();
        self.peers.iter().find(|peer| {
            (hit.is_some() && peer.hit == hit) || peer.name.eq_ignore_ascii_case(name_or_hit.trim())
        })
    }
}

/// Our AES-GCM has hardware support on these two architectures alone.
fn chacha20_for_this_processor() -> Chacha20 {
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    let has_aes = is_x86_feature_detected!("aes") && is_x86_feature_detected!("pclmulqdq");
    #[cfg(target_arch = "aarch64")]
    let has_aes = std::arch::is_aarch64_feature_detected!("aes");
    #[cfg(not(any(target_arch = "x86", target_arch = "x86_64", target_arch = "aarch64")))]
    let has_aes = false;
    if has_aes { Chacha20::Accept } else { Chacha20::Prefer }
}

/// The error for a name or a HIT that is not in the config.
pub fn unknown_peer(name_or_hit: &str) -> String {
    format!(
        "there is no peer {name_or_hit:?}; `hipctl peer list` shows the peers, and `hipctl peer add` adds one"
    )
}

fn read_text(path: &Path) -> io::Result<Zeroizing<String>> {
    files::read_text(File::open(path)?, MAX_FILE_LEN)
}
