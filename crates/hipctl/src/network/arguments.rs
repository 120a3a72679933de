//! The verbs for networks, and their help.

use clap::{Args, Subcommand};
use hip_config::{Address, parse_date, parse_lifetime, parse_name};

#[derive(Args)]
pub(crate) struct Choice {
    /// The network, if this host is in several
    #[arg(long, global = true, value_name = "NAME")]
    pub(super) network: Option<String>,
}

#[derive(Subcommand)]
pub(crate) enum Verb {
    /// Make a network, list this host's, change its hubs, offer a LAN or choose an exit
    Network {
        #[command(flatten)]
        choice: Choice,
        #[command(subcommand)]
        verb: NetworkVerb,
    },
    /// On the hub: print a token with which a host joins the network
    Invite {
        #[command(flatten)]
        choice: Choice,
        /// What to call the host; with several uses, a number is added [default: its host name]
        #[arg(long, value_parser = parse_name)]
        name: Option<String>,
        /// Its groups, with commas between them [default: members]
        #[arg(long, alias = "group", value_delimiter = ',', value_parser = parse_name)]
        groups: Vec<String>,
        /// How many hosts may join with it
        #[arg(long, default_value = "1", value_parser = clap::value_parser!(u32).range(1..=50_000))]
        uses: u32,
        /// How long it is good for
        #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = parse_lifetime)]
        expires: u64,
        /// How long each host stays a member after it has joined [default: for good]
        #[arg(long, value_name = "DURATION", value_parser = parse_lifetime)]
        member_for: Option<u64>,
        #[command(subcommand)]
        verb: Option<InviteVerb>,
    },
    /// Join a network
    Join {
        /// What `hipctl invite` printed on the hub, or - for standard input
        #[arg(required = true)]
        token: Vec<String>,
        /// This host's name in the network [default: the invitation's, or the host name]
        #[arg(long, value_parser = parse_name)]
        name: Option<String>,
    },
    /// Leave a network
    Leave {
        /// Its name
        network: String,
    },
    /// List a network's members or, on the hub, change or remove one
    Member {
        #[command(flatten)]
        choice: Choice,
        #[command(subcommand)]
        verb: MemberVerb,
    },
    /// List or test a network's rules or, on the hub, change them
    Rule {
        #[command(flatten)]
        choice: Choice,
        #[command(subcommand)]
        verb: RuleVerb,
    },
}

#[derive(Subcommand)]
pub(crate) enum NetworkVerb {
    /// Make a network, with this host as its hub
    Create {
        /// What to call it
        #[arg(value_parser = parse_name)]
        name: String,
        /// Where members reach this host: IP addresses or host names, with a port if it is not 10500
        #[arg(required = true, value_delimiter = ',')]
        addresses: Vec<Address>,
        /// This host's name in the network [default: its host name]
        #[arg(long = "name", value_name = "NAME", value_parser = parse_name)]
        host: Option<String>,
    },
    /// List the networks that this host is in
    List,
    /// On the hub: change a hub's addresses, or make a member a further hub
    Set {
        /// The member [default: this host]
        #[arg(long, value_name = "MEMBER")]
        hub: Option<String>,
        /// Where members reach it; with none, it is a hub no more
        #[arg(long, required = true, num_args = 0.., value_delimiter = ',')]
        addresses: Vec<Address>,
    },
    /// Say what this host would forward to for the members, if the operator approves it
    Offer {
        /// All its offers: 192.168.7.0/24, "192.168.1.0/24 as 10.201.1.0/24" or internet; with none, it offers nothing
        #[arg(value_delimiter = ',')]
        routes: Vec<String>,
    },
    /// Send this host's Internet traffic through a member
    Exit {
        /// Its name or HIT; without one, this host uses its own uplink again
        member: Option<String>,
    },
}

#[derive(Subcommand)]
pub(crate) enum InviteVerb {
    /// List the invitations
    List,
    /// Let no further host join with an invitation
    Revoke {
        /// Its ID, from `hipctl invite list`
        id: String,
    },
}

#[derive(Subcommand)]
pub(crate) enum MemberVerb {
    /// List the members, and who is online
    List,
    /// Change a member
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
    Set {
        /// Its name or HIT
        member: String,
        /// A new name
        #[arg(long, group = "change", value_parser = parse_name)]
        name: Option<String>,
        /// All its groups, with commas between them
        #[arg(long, group = "change", num_args = 0.., value_delimiter = ',', value_parser = parse_name)]
        groups: Option<Vec<String>>,
        /// All that it may forward to, if it offers that too: networks such as 192.168.7.0/24, or internet
        #[arg(long, group = "change", num_args = 0.., value_delimiter = ',')]
        routes: Option<Vec<String>>,
        /// Its last day, such as 2030-01-31, a time in UTC, or never
        #[arg(long, group = "change", value_name = "DATE", value_parser = date_or_never)]
        expires: Option<u64>,
    },
    /// Take a host out of the network, and cut its connections
    Remove {
        /// Its name or HIT
        member: String,
    },
}

#[derive(Subcommand)]
pub(crate) enum RuleVerb {
    /// Let a member or a group open ports on another
    Add {
        /// Who connects
        from: String,
        /// To whom
        to: String,
        /// Such as tcp/22, udp/5000-5010, icmp or any; for its routes, "tcp/80 to 192.168.7.20", "any to lan" or "any to internet"
        #[arg(required = true, value_delimiter = ',')]
        ports: Vec<String>,
        /// Its last day, such as 2030-01-31, or a time, such as 2030-01-31T18:00:00Z; in UTC
        #[arg(long, value_name = "DATE", value_parser = parse_date)]
        expires: Option<u64>,
    },
    /// List the rules
    List,
    /// Remove a rule
    Remove {
        /// Its ID, from `hipctl rule list`
        id: u32,
    },
    /// Tell whether one member may open a port on another, and why; exits with 1 if not
    Test {
        /// Who connects
        from: String,
        /// To whom
        to: String,
        /// Such as tcp/22, icmp or "tcp/80 to 192.168.7.20"
        port: String,
    },
}

/// Zero stands for never.
fn date_or_never(text: &str) -> Result<u64, String> {
    if text.trim().eq_ignore_ascii_case("never") { Ok(0) } else { Ok(parse_date(text)?.max(1)) }
}
