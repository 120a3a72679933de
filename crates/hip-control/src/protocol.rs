//! The control socket: one JSON request on a line, answered by one JSON `Result` on a line, or for
//! `events` by one for each event.
//!
//! After a successful `dial`, each side sends a line with a length before each piece of data, and ends
//! with a length of 0. So a side that fails is never taken to have finished. The daemon's lines are
//! `Result`s, and its last one tells whether the peer has acknowledged the client's data.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use hip_config::Target;
use hip_config::text::Printable;

/// The longest request that the daemon reads.
pub const MAX_REQUEST_LEN: u64 = 4096;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "verb", rename_all = "snake_case")]
pub enum Request {
    Host,
    PublicKey,
    Status,
    Metrics,
    Events {
        /// Whether a daemon that has just started is to repeat its events so far.
        #[serde(default)]
        from_start: bool,
    },
    Connect {
        peer: String,
    },
    Close {
        peer: String,
    },
    Rekey {
        peer: String,
        new_dh: bool,
    },
    /// Lifts a peer's post-quantum pin, or with no peer all pins.
    #[cfg(feature = "post-quantum")]
    Unpin {
        peer: Option<String>,
    },
    Reload,
    Probe {
        peer: String,
        question: crate::probe::Question,
    },
    /// Opens and closes a connection to each WebSocket address.
    CheckWebSockets,
    /// A TCP connection through a rootless daemon.
    Dial {
        host: String,
        port: u16,
    },
    #[cfg(feature = "networks")]
    Network {
        /// It may be left out on a host that is in one network.
        network: Option<String>,
        action: crate::network::Action,
    },
}

impl Request {
    /// Whether any user may ask this.
    pub fn is_read_only(&self) -> bool {
        #[cfg(feature = "networks")]
        if let Self::Network { action, .. } = self {
            return action.is_read_only();
        }
        matches!(
            self,
            Self::Host | Self::PublicKey | Self::Status | Self::Metrics | Self::Events { .. }
        )
    }
}

/// The reply, or the cause of the failure and its remedy.
pub type Response<T> = Result<T, Refusal>;

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{error}")]
pub struct Refusal {
    pub error: String,
    /// How far an exchange got.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stage: Option<String>,
}

impl From<String> for Refusal {
    fn from(error: String) -> Self {
        Self { error, stage: None }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Host {
    pub hit: String,
    /// For peers of version 1.
    pub hit_v1: Option<String>,
    pub version: String,
    pub config: PathBuf,
    pub interface: Option<String>,
    #[serde(default)]
    pub rootless: bool,
    /// Where the SOCKS proxy listens.
    #[serde(default)]
    pub socks: Option<SocketAddr>,
    /// The ports that lead to localhost, such as `tcp/22`.
    #[serde(default)]
    pub expose: Vec<String>,
    pub mtu: Option<u16>,
    pub port: u16,
    /// Of the data plane.
    pub threads: usize,
    /// The K that a stranger is asked for now.
    #[serde(default)]
    pub puzzle: u8,
    pub addresses: Vec<IpAddr>,
    /// Null in a build without it.
    pub port_mapping: Option<PortMapping>,
    /// Null unless IPv4 is reached through one.
    pub nat64: Option<Nat64>,
    /// Whether nftables keeps HITs off the other interfaces.
    pub guard: bool,
    pub alias: Option<Ipv4Addr>,
    /// Where `NAME.hip` is answered.
    pub resolver: Option<SocketAddr>,
    /// Whether systemd-resolved has been told of that.
    pub resolver_announced: bool,
    pub serve: Vec<String>,
    /// How many hosts are registered with this one.
    pub clients: usize,
    /// Where it listens for WebSockets.
    #[serde(default)]
    pub websocket: Vec<SocketAddr>,
    /// How many are open there.
    #[serde(default)]
    pub websocket_clients: usize,
    /// The addresses at which it may open one.
    #[serde(default)]
    pub websocket_servers: Vec<String>,
    /// Ours as a gateway.
    pub inner_addresses: Vec<IpAddr>,
    pub policy: Option<PolicyStatus>,
    #[serde(default)]
    pub confinement: Confinement,
    pub warnings: Vec<String>,
    /// What hipd could not set up in the kernel.
    #[serde(default)]
    pub problems: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WebSocketCheck {
    pub address: String,
    pub proxy: Option<String>,
    pub total_ms: f64,
    pub error: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PortMapping {
    pub state: MappingState,
    pub gateway: Option<Ipv4Addr>,
    /// `PCP`, `NAT-PMP` or `UPnP`.
    pub protocol: Option<String>,
    pub external: Option<SocketAddr>,
    /// How each protocol has failed.
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MappingState {
    Off,
    /// There is no gateway to ask, or no reason to.
    #[default]
    Unused,
    Asking,
    Mapped,
    Failed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Nat64 {
    pub prefix: String,
    /// `router` or `dns`.
    pub source: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PolicyStatus {
    pub signer: String,
    /// Null while there is no list.
    pub serial: Option<u64>,
    pub signed_at: Option<String>,
    /// When the list stops admitting anyone.
    pub expires: Option<String>,
    pub subscribers: usize,
    pub sources: Vec<SourceStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SourceStatus {
    pub source: String,
    /// Null until it has been asked.
    pub checked_seconds_ago: Option<u64>,
    pub error: Option<String>,
}

/// hipfw's answer to [`Request::Status`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FirewallStatus {
    pub version: String,
    pub config: PathBuf,
    pub clients: Vec<String>,
    pub dmz: Option<String>,
    #[serde(default)]
    pub legacy: LegacyStatus,
    pub policy: PolicyStatus,
    #[serde(default)]
    pub confinement: Confinement,
    pub warnings: Vec<String>,
    /// Those that have been admitted since the start.
    pub subscribers: Vec<SubscriberStatus>,
    pub refused: Vec<RefusedHost>,
}

/// The clients' traffic with the DMZ.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LegacyStatus {
    /// The limit of each direction.
    pub bits_per_second: Option<u64>,
    pub tx_bytes: u64,
    pub rx_bytes: u64,
    /// For being over the limit.
    pub dropped_packets: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SubscriberStatus {
    pub hit: String,
    /// Each pair of addresses between which its ESP passes.
    pub paths: Vec<OpenPath>,
    pub tx_packets: u64,
    pub tx_bytes: u64,
    pub rx_packets: u64,
    pub rx_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenPath {
    pub address: IpAddr,
    pub peer: String,
    pub peer_address: IpAddr,
}

/// As in HOST_ID.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PublicKey {
    pub algorithm: u16,
    pub key: Vec<u8>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status<Peers = Vec<PeerStatus>> {
    #[serde(flatten)]
    pub host: Host,
    pub peers: Peers,
    pub refused: Vec<RefusedHost>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PeerStatus {
    /// Null for a host that `accept = "any"` let in.
    pub name: Option<String>,
    /// The network of which it is a member.
    pub network: Option<String>,
    /// Null until DNS has given it.
    pub hit: Option<String>,
    pub alias: Option<Ipv4Addr>,
    /// Its profile, which makes it weaker.
    pub compat: Option<String>,
    pub state: String,
    #[serde(default)]
    pub presence: Presence,
    /// Null if it has not been heard since our start.
    pub last_heard_seconds_ago: Option<u64>,
    pub round_trip_ms: Option<f64>,
    pub remote: Option<String>,
    pub local: Option<IpAddr>,
    pub transport: Option<String>,
    pub path: Option<String>,
    pub path_reason: Option<String>,
    /// A relay has just taken over, and the checks for a direct path are still running.
    #[serde(default)]
    pub is_checking_paths: bool,
    pub path_mtu: Option<u16>,
    pub locators: Vec<LocatorStatus>,
    pub esp_suite: Option<String>,
    pub dh_group: Option<String>,
    /// Whether its ESP keys depend on ML-KEM.
    #[serde(default)]
    pub post_quantum: bool,
    pub inbound_spi: Option<u32>,
    pub outbound_spi: Option<u32>,
    pub age_seconds: Option<u64>,
    pub rekey_in_seconds: Option<u64>,
    pub tx_bytes: u64,
    pub rx_bytes: u64,
    pub last_error: Option<String>,
    /// Ours with it.
    pub registration: Option<Registration>,
    /// Whether it is registered with us.
    pub is_client: bool,
    pub client_registration: Option<Registration>,
    /// What we have forwarded to and from it.
    #[serde(default)]
    pub relayed_bytes: u64,
    pub relay_quota_left: Option<u64>,
    pub routes: Vec<String>,
    /// What it has from our pool.
    pub leased_to: Vec<IpAddr>,
    /// What we have from its pool.
    pub leased_from: Vec<IpAddr>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Presence {
    /// Data can flow.
    Online,
    /// There is no association, and none is expected.
    #[default]
    Idle,
    /// There should be an association, and there is none that works.
    Offline,
}

impl PeerStatus {
    /// Takes its HIT, or its name with or without its network's and `.hip`.
    pub fn is_called(&self, text: &str) -> bool {
        match Target::parse(text) {
            Target::Address(address) => {
                self.hit.as_ref().is_some_and(|hit| hit.parse() == Ok(address))
            }
            Target::Name(text) => self.name.as_ref().is_some_and(|name| {
                *name == text
                    || self
                        .network
                        .as_ref()
                        .is_some_and(|network| format!("{name}.{network}") == text)
            }),
        }
    }

    pub fn label(&self) -> &str {
        self.name.as_ref().or(self.hit.as_ref()).map_or("", String::as_str)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Registration {
    pub service: String,
    pub registered: bool,
    pub expires_in_seconds: Option<u64>,
    pub refusal: Option<String>,
    /// Our address as a relay sees it.
    pub reflexive: Option<SocketAddr>,
    /// The same as a peer saw it in a connectivity check.
    pub checked: Option<SocketAddr>,
    /// Where a relay receives data for us.
    pub relayed: Option<SocketAddr>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LocatorStatus {
    pub address: String,
    pub state: String,
    pub in_use: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RefusedHost {
    /// As claimed, not proven.
    pub hit: String,
    pub remote: SocketAddr,
    pub reason: String,
    pub count: u64,
    pub seconds_ago: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Connected {
    pub already_connected: bool,
    /// Empty if the peer's own exchange got there first.
    pub stages: Vec<StageTime>,
    pub total_ms: f64,
    pub peer: PeerStatus,
}

impl fmt::Display for Connected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for StageTime { description, ms, .. } in &self.stages {
            writeln!(f, "  {description:<40} {ms:>9.3} ms")?;
        }
        let PeerStatus { path, remote, esp_suite, dh_group, .. } = &self.peer;
        let [remote, suite, group] =
            [remote, esp_suite, dh_group].map(|text| text.as_deref().unwrap_or("-"));
        let way = if path.as_deref() == Some("relayed") { "through the relay at" } else { "at" };
        let (label, kem) =
            (self.peer.label(), if self.peer.post_quantum { "+ml-kem-768" } else { "" });
        let association = format!("{label} {way} {remote}, with {suite} and {group}{kem}");
        if self.already_connected {
            write!(f, "Already connected to {association}.")
        } else {
            write!(f, "Connected to {association}, in {:.3} ms.", self.total_ms)
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StageTime {
    pub stage: String,
    pub description: String,
    pub ms: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rekeyed {
    pub new_dh: bool,
    pub total_ms: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Closed {
    pub was_connected: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unpinned {
    pub count: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reloaded {
    pub added: Vec<String>,
    pub changed: Vec<String>,
    pub removed: Vec<String>,
    /// Changed keys that take effect only at the next start.
    pub needs_restart: Vec<String>,
    /// What is in force, and could not be stored.
    #[serde(default)]
    pub warnings: Vec<String>,
}

impl fmt::Display for Reloaded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match [&self.added, &self.changed, &self.removed].map(Vec::len) {
            [0, 0, 0] => f.write_str("the file is in force")?,
            [added, changed, removed] => {
                write!(f, "peers: {added} added, {changed} changed, {removed} removed")?
            }
        }
        if !self.needs_restart.is_empty() {
            write!(f, "; restart the daemon to change {}", self.needs_restart.join(", "))?;
        }
        self.warnings.iter().try_for_each(|warning| write!(f, "; but hipd {warning}"))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Metric<S = Vec<Sample>> {
    pub name: String,
    pub kind: String,
    pub help: String,
    pub samples: S,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sample {
    /// A map in JSON, but here a list, which takes a third of the memory.
    #[serde(serialize_with = "write_labels", deserialize_with = "read_labels")]
    pub labels: Labels,
    pub value: u64,
}

type Labels = Box<[(Cow<'static, str>, Box<str>)]>;

fn write_labels<S: Serializer>(labels: &Labels, to: S) -> Result<S::Ok, S::Error> {
    to.collect_map(labels.iter().map(|(label, value)| (label, value)))
}

fn read_labels<'de, D: Deserializer<'de>>(from: D) -> Result<Labels, D::Error> {
    Ok(BTreeMap::deserialize(from)?.into_iter().collect())
}

/// What a daemon has kept of its privileges.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Confinement {
    pub uid: u32,
    pub capabilities: Vec<String>,
    pub landlock: bool,
    /// Whether its memory is kept out of swap.
    #[serde(default)]
    pub memory_locked: bool,
}

/// Prometheus's text format.
pub fn to_prometheus(metrics: Vec<Metric<impl IntoIterator<Item = Sample>>>) -> String {
    let escape =
        |value: &str| Printable(value).to_string().replace('\\', r"\\").replace('"', "\\\"");
    let mut text = String::new();
    for Metric { name, kind, help, samples } in metrics {
        text += &format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
        for Sample { labels, value } in samples {
            let mut labels: Vec<_> = labels
                .iter()
                .map(|(label, value)| format!("{label}=\"{}\"", escape(value)))
                .collect();
            hip_config::ordered::sort_by(&mut labels, String::cmp);
            let labels =
                if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
            text += &format!("{name}{labels} {value}\n");
        }
    }
    text
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    /// Seconds since 1970 by the wall clock, for display alone.
    pub time: f64,
    pub event: String,
    pub name: Option<String>,
    pub hit: Option<String>,
    pub message: String,
    #[serde(flatten)]
    pub moved: Option<Move>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Move {
    pub cause: String,
    pub local: Option<IpAddr>,
    pub remote: String,
    pub duration_ms: f64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_cannot_end_its_quotes_or_its_line() {
        let labels = [("peer".into(), "a\"} 1\nb\\".into())].into();
        let samples = vec![Sample { labels, value: 2 }];
        let metric = Metric { name: "m".into(), kind: "gauge".into(), help: "h".into(), samples };
        assert_eq!(to_prometheus(vec![metric]).lines().last(), Some(r#"m{peer="a\"} 1\\nb\\"} 2"#));
    }
}
