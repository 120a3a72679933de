//! The command line, and its help.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand};
use hip_config::{Address, AllowRule};
use hip_crypto::KeyAlgorithm;
use hip_wire::{Compat, Hit, Keepalive, PostQuantum, Service, Transport};
use ipnet::IpNet;

const EXAMPLES: &str = "\
To make a network, run hipd on each host, and then:
  sudo hipctl network create NAME ADDRESS  on a host that all can reach
  sudo hipctl invite                       there too; it prints a token
  sudo hipctl join TOKEN                   on another host

To connect just two hosts, run this on each:
  hipctl id                              print this host's HIT
  sudo hipctl peer add NAME HIT ADDRESS  add the other host
  ping HIT

Exit status: 0 done, 1 failed, 2 wrong usage.";

/// Controls hipd, the Host Identity Protocol daemon, and hipfw, its firewall.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
pub struct Arguments {
    /// The daemon's control socket [default: the config file's, your rootless hipd's, or /run/hipd/hipd.sock]
    #[arg(long, global = true, value_name = "PATH", help_heading = "Global options")]
    pub(crate) socket: Option<PathBuf>,
    /// The daemon's config file [default: the running daemon's, or /etc/hipd/hipd.toml]
    #[arg(long, global = true, value_name = "FILE", help_heading = "Global options")]
    pub(crate) config: Option<PathBuf>,
    /// Mean your rootless hipd, even if it does not run yet
    #[arg(long, global = true, help_heading = "Global options")]
    pub(crate) rootless: bool,
    /// Report in JSON
    #[arg(long, global = true, help_heading = "Global options")]
    pub(crate) json: bool,
    #[command(subcommand)]
    pub(crate) verb: Verb,
}

#[derive(Subcommand)]
pub(crate) enum Verb {
    #[command(flatten)]
    Networks(crate::network::Verb),
    /// Make an identity and print its HIT; needs no daemon
    Keygen {
        /// The kind of key
        #[arg(long, ignore_case = true, default_value = KeyAlgorithm::default().name(), value_parser = algorithms())]
        algorithm: KeyAlgorithm,
        /// Where to write the key; an existing file is never replaced
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
    /// Print this host's HIT
    Id {
        /// Print the HIT of this key file instead; needs no daemon
        #[arg(long, value_name = "FILE")]
        key: Option<PathBuf>,
        /// Print the HIT for peers of HIP version 1
        #[arg(long)]
        v1: bool,
    },
    /// Ask an address for its HIT, and offer to add it as a peer; needs no daemon
    Discover(Discover),
    /// Add, change, remove or list peers
    #[command(subcommand)]
    Peer(PeerVerb),
    /// Take over the peers of HIPL, cutehip or OpenHIP, or OpenHIP's identity
    Import(Import),
    /// Show this host, each peer, and the hosts lately refused
    Status,
    /// Connect to a peer now, and print the time of each stage
    Connect(Target),
    /// Close the association with a peer
    Close(Target),
    /// Replace the ESP keys of an association
    Rekey {
        #[command(flatten)]
        target: Target,
        /// Draw on the keying material at hand, with no new Diffie-Hellman exchange
        #[arg(long)]
        no_dh: bool,
    },
    /// Let a peer that has used post-quantum keys connect without them again
    Unpin {
        /// A peer's name or HIT
        #[arg(required_unless_present = "all")]
        peer: Option<String>,
        /// Lift the pins of all peers
        #[arg(long, conflicts_with = "peer")]
        all: bool,
    },
    /// Open a TCP connection to a peer on standard input and output, as for ssh's ProxyCommand
    Nc {
        /// A peer's name or HIT, or an address among its routes
        peer: String,
        /// The TCP port
        #[arg(value_parser = clap::value_parser!(u16).range(1..))]
        port: u16,
    },
    /// Validate the config file; needs no daemon
    Check,
    /// Find what is wrong with this host, and with a peer, and say what to do
    Doctor {
        /// A peer's name or HIT: also connect to it, and send a packet through the tunnel
        peer: Option<String>,
    },
    /// Apply the changes in the config file
    Reload,
    /// With hipd stopped, remove the routes, rules and tables that keep its traffic from leaving in clear
    Cleanup,
    /// Follow events as they come, also across a restart of the daemon
    Events,
    /// Print the counters in Prometheus's format
    Metrics,
    /// Explain and verify the HIP and ESP packets of a capture; needs no daemon
    Decode(Decode),
    /// Print this host's HIP record, for a zone file
    DnsRecord {
        /// The record's name, such as board.example.org
        #[arg(value_parser = hip_config::parse_host_name)]
        name: String,
        /// A rendezvous or relay server's host name [default: those of the peers with `register`]
        #[arg(long, value_name = "NAME", num_args = 0.., value_delimiter = ',', value_parser = hip_config::parse_host_name)]
        servers: Option<Vec<String>>,
        /// Write it as TYPE55, for a DNS server that does not know HIP records, such as Knot
        #[arg(long)]
        generic: bool,
        /// Print the record of this key file instead; needs no daemon
        #[arg(long, value_name = "FILE")]
        key: Option<PathBuf>,
    },
    /// Print the peers as lines for /etc/hosts
    Hosts {
        /// Put them into this file instead, in place of those from an earlier run
        #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "/etc/hosts")]
        write: Option<PathBuf>,
    },
    /// Keep and sign the operator's list of subscribers; needs no daemon
    Policy {
        /// The operator's own file, which has the names
        #[arg(long, global = true, value_name = "FILE", default_value = "policy.toml")]
        file: PathBuf,
        #[command(subcommand)]
        verb: PolicyVerb,
    },
}

#[derive(Args)]
pub(crate) struct Discover {
    /// An IP address or host name, with a port if it is not 10500. That host needs `opportunistic = true`
    pub(crate) address: Address,
    /// What to call the peer [default: ask, on a terminal]
    #[arg(long, value_parser = hip_config::parse_name)]
    pub(crate) name: Option<String>,
    /// Add it without asking
    #[arg(long, short, requires = "name")]
    pub(crate) yes: bool,
    /// Ask in HIP version 1, which is weaker
    #[arg(long)]
    pub(crate) v1: bool,
}

#[derive(Args)]
pub(crate) struct Import {
    /// A hosts file of HIPL or cutehip, a key of HIPL, known_host_identities.xml or my_host_identities.xml
    pub(crate) file: PathBuf,
    /// Report what would be done, and write nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// Write the identity here, and leave the config file alone [default: its `identity_v1`]
    #[arg(long, value_name = "FILE")]
    pub(crate) out: Option<PathBuf>,
    /// The name or HIT of the identity to take, if the file has several
    #[arg(long, value_name = "IDENTITY")]
    pub(crate) select: Option<String>,
}

#[derive(Args)]
pub(crate) struct Decode {
    /// A pcap or pcapng file, or - for standard input
    pub(crate) capture: PathBuf,
    /// hipd's key log, with which to verify MACs and decrypt ESP
    #[arg(long, value_name = "FILE")]
    pub(crate) keylog: Option<PathBuf>,
    /// Write the ESP keys here, as Wireshark's esp_sa table; only an earlier such table is replaced
    #[arg(long, value_name = "FILE", requires = "keylog")]
    pub(crate) esp_sa: Option<PathBuf>,
    /// UDP ports to read besides 10500; needed only where the capture has ESP and no HIP
    #[arg(long, value_delimiter = ',', value_parser = clap::value_parser!(u16).range(1..))]
    pub(crate) port: Vec<u16>,
    /// Judge packets of version 2 by cutehip's rules, and not by the RFCs
    #[arg(long, value_name = "PROFILE", value_parser = hip_config::parse_compat)]
    pub(crate) compat: Option<Profile>,
}

#[derive(Subcommand)]
pub(crate) enum PolicyVerb {
    /// Subscribe a host, making the file if there is none, or replace a subscriber's terms
    Add {
        /// What to call it; this is never published
        #[arg(value_parser = hip_config::parse_subscriber_name)]
        name: String,
        /// What `hipctl id` prints on that host
        #[arg(value_parser = hip_config::parse_hit)]
        hit: Hit,
        /// Its last day, such as 2030-01-31, or a time, such as 2030-01-31T18:00:00Z; in UTC
        #[arg(long, value_name = "DATE", value_parser = hip_config::parse_date)]
        expires: Option<u64>,
        /// The only hosts that it may talk to, with commas between them [default: any]
        #[arg(long, alias = "destination", value_name = "HIT", value_delimiter = ',', value_parser = hip_config::parse_hit)]
        destinations: Vec<Hit>,
    },
    /// Revoke a subscriber
    Remove {
        /// Its name or HIT
        subscriber: String,
    },
    /// List the subscribers
    List,
    /// Write the signed list, without the names, for routers and gateways to fetch
    Sign {
        /// The operator's key, from `hipctl keygen`
        #[arg(long, value_name = "FILE")]
        key: PathBuf,
        /// Where to write it; only an earlier list is replaced
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        /// Routers take only a higher one than they have [default: from the clock, and above that of --out]
        #[arg(long, value_parser = clap::value_parser!(u64).range(1..1 << 53))]
        serial: Option<u64>,
        /// After this time, up to 365d, the list admits nobody; sign a new one before then
        #[arg(long, value_name = "DURATION", default_value = "90d", value_parser = hip_config::parse_lifetime)]
        valid_for: u64,
    },
}

#[derive(Args)]
pub(crate) struct Target {
    /// The peer's name or HIT
    pub(crate) peer: String,
}

#[derive(Subcommand)]
pub(crate) enum PeerVerb {
    /// Add a peer to the config file, making the file if there is none, and apply it
    Add {
        /// What to call it: a DNS label
        #[arg(value_parser = hip_config::parse_name)]
        name: String,
        /// What `hipctl id` prints on the peer. With --dns it may be left out
        #[arg(value_parser = hip_config::parse_peer_hit, required_unless_present = "dns")]
        hit: Option<Hit>,
        /// An IP address or host name, with a port if it is not 10500. None: the peer connects to us
        address: Vec<Address>,
        #[command(flatten)]
        keys: PeerKeys,
    },
    /// Change a peer in the config file, and apply it
    #[command(override_usage = "hipctl peer set <PEER> <OPTIONS>")]
    Set {
        #[command(flatten)]
        target: Target,
        /// A new name
        #[arg(long, value_parser = hip_config::parse_name)]
        name: Option<String>,
        /// A new HIT
        #[arg(long, value_parser = hip_config::parse_peer_hit)]
        hit: Option<Hit>,
        #[command(flatten)]
        keys: PeerKeys,
    },
    /// Remove a peer from the config file, and cut it off
    Remove(Target),
    /// List the peers in the config file
    List,
}

#[derive(Args)]
pub(crate) struct PeerKeys {
    /// Its addresses, in place of any others; give none to clear them
    #[arg(long, value_name = "ADDRESS", num_args = 0.., value_delimiter = ',')]
    pub(crate) addresses: Option<Vec<Address>>,
    /// Connect at start and stay connected
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", ignore_case = true)]
    pub(crate) persistent: Option<bool>,
    /// When to hold a NAT open: auto, off, or a duration such as 25s
    #[arg(long, value_name = "WHEN", value_parser = hip_config::parse_keepalive)]
    pub(crate) keepalive: Option<Keepalive>,
    /// What carries the exchanges that we begin: udp or raw
    #[arg(long, value_parser = hip_config::parse_transport)]
    pub(crate) transport: Option<Transport>,
    /// All that it may open towards us, such as tcp/22,udp/5000-5010,icmp or "tcp/80 to 192.168.7.0/24"; or everything, or nothing
    #[arg(long, value_name = "RULE", num_args = 1.., value_delimiter = ',', value_parser = allowance)]
    pub(crate) allow: Option<Vec<Allowance>>,
    /// Register with it, for rendezvous or relay; or off
    #[arg(long, value_name = "SERVICE", value_parser = hip_config::parse_register)]
    pub(crate) register: Option<Register>,
    /// The servers through which to reach it, by their peer names; give none to clear them
    #[arg(long, value_name = "PEER", num_args = 0.., value_delimiter = ',', value_parser = hip_config::parse_name)]
    pub(crate) via: Option<Vec<String>>,
    /// Take its HIT and servers from the HIP record of this name; give none to clear it
    #[arg(long, value_name = "NAME", value_parser = hip_config::parse_host_name)]
    pub(crate) dns: Option<Option<String>>,
    /// The networks that lie behind it, such as 0.0.0.0/0; give none to clear them
    #[arg(long, value_name = "NETWORK", num_args = 0.., value_delimiter = ',', value_parser = hip_config::parse_network)]
    pub(crate) routes: Option<Vec<IpNet>>,
    /// Whether to take inner addresses from it, or as a gateway to give it some
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", ignore_case = true)]
    pub(crate) lease: Option<bool>,
    /// Whether the hosts behind it may begin connections through this one
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", ignore_case = true)]
    pub(crate) forward: Option<bool>,
    /// If it does not follow RFC 7401, and so is weaker: hipv1 or cutehip; or off
    #[arg(long, value_name = "PROFILE", value_parser = hip_config::parse_compat)]
    pub(crate) compat: Option<Profile>,
    /// Whether to add post-quantum keys: prefer, require or off; give none to follow the host's setting
    #[arg(long, value_name = "SETTING", value_parser = hip_config::parse_post_quantum)]
    pub(crate) post_quantum: Option<Option<PostQuantum>>,
}

/// Named, so that clap does not take the flag's value for optional.
type Register = Option<Service>;
type Profile = Option<Compat>;

#[derive(Clone, PartialEq)]
pub(crate) enum Allowance {
    Everything,
    Nothing,
    Only(AllowRule),
}

fn allowance(text: &str) -> Result<Allowance, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "everything" | "all" => Ok(Allowance::Everything),
        "nothing" | "none" => Ok(Allowance::Nothing),
        _ => text.parse().map(Allowance::Only),
    }
}

fn algorithms() -> impl TypedValueParser<Value = KeyAlgorithm> {
    PossibleValuesParser::new(KeyAlgorithm::ALL.iter().map(|algorithm| algorithm.name()))
        .try_map(|name| name.parse())
}
