use alloc::vec;
use alloc::vec::Vec;
use core::fmt;
use core::net::SocketAddr;
use core::time::Duration;

use crate::codec::param::EspChacha20;
use crate::crypto::Provider;
use crate::{
    Compat, DhGroup, Error, EspSuite, HipCipher, Hit, KemId, RegType, Transport, UDP_PORT,
};

/// HIP_CIPHER, ESP_TRANSFORM and NAT_TRAVERSAL_MODE hold no more (RFC 7401 §5.2.8).
pub(super) const MAX_OFFERS: usize = 6;
/// Anything shorter would keep the timers spinning.
const MIN_INTERVAL: Duration = Duration::from_secs(1);

/// The server's code is reached only where this holds, so that the linker can leave it out.
pub(super) const CAN_SERVE: bool = cfg!(feature = "server");
/// Likewise for the code of a server's client, and for connectivity checks.
pub(super) const CAN_TRAVERSE: bool = cfg!(feature = "traversal");
/// Likewise for the copy of an I1, the watch on a stream, and the early answer to a restarted peer.
pub(super) const RECOVERS_QUICKLY: bool = cfg!(feature = "quick-recovery");

/// Without the feature `post-quantum` this type has no value, so the compiler leaves out whatever holds one.
#[cfg(feature = "post-quantum")]
pub(super) type KemSupport = ();
#[cfg(not(feature = "post-quantum"))]
pub(super) type KemSupport = core::convert::Infallible;
#[cfg(feature = "post-quantum")]
pub(super) const KEM_SUPPORT: Option<KemSupport> = Some(());
#[cfg(not(feature = "post-quantum"))]
pub(super) const KEM_SUPPORT: Option<KemSupport> = None;

/// The settings of an [`Endpoint`](crate::Endpoint). Start from the default and change fields.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// Diffie-Hellman groups, best first. The Responder's order decides.
    ///
    /// Those that the provider lacks are passed over, here and in `hip_ciphers`, but one must remain.
    pub dh_groups: Vec<DhGroup>,
    /// ESP suites, best first. The Responder's order decides.
    pub esp_suites: Vec<EspSuite>,
    /// When ChaCha20-Poly1305 takes the place of the suite that `esp_suites` gives.
    pub chacha20: Chacha20,
    /// Whether ESP keys also depend on ML-KEM-768.
    pub post_quantum: PostQuantum,
    /// Ciphers for the ENCRYPTED parameter, best first. The Responder's order decides.
    pub hip_ciphers: Vec<HipCipher>,
    /// How hard our puzzles are.
    pub puzzle_difficulty: Difficulty,
    /// The greatest K that we solve for others.
    pub max_puzzle_difficulty: u8,
    /// Whether I2 carries our identity encrypted. UPDATE and NOTIFY then leave it out.
    pub encrypt_identity: bool,
    /// Who may connect.
    pub accept: Accept,
    /// Whether an I1 that names no Responder gets an R1, which tells anyone our HIT (RFC 7401 §4.1.8).
    pub opportunistic: bool,
    /// Hosts that are not peers are refused while this many associations exist.
    ///
    /// The tables that a flood fills shrink with it, so a small device should lower it.
    pub max_associations: usize,
    /// No more hosts that are not peers may connect from one IPv4 address or IPv6 /64.
    pub max_guests_per_source: usize,
    /// ESP keys are replaced, with a new Diffie-Hellman exchange, by this age.
    ///
    /// If that fails, they end after as long again: at least 8 seconds, and at most 5 minutes.
    pub rekey_interval: Duration,
    /// ESP keys are replaced once one direction has carried this many bytes.
    ///
    /// Meanwhile they carry as many again: at least 256 KiB, and at most 16 GiB.
    pub rekey_bytes: u64,
    /// An association that nobody uses for this long is closed. `None` keeps it.
    pub idle_timeout: Option<Duration>,
    /// Whether to emit [`Event::SharedSecret`](crate::Event::SharedSecret).
    pub export_secrets: bool,
    /// The UDP port on which the caller receives, for peers' connectivity checks.
    pub port: u16,
    /// What we offer to the hosts that `accept` admits. Needs the feature `server`.
    pub serve: Vec<Service>,
    /// Further UDP ports on which the caller receives, for a relay's clients. They share ports once
    /// each has a client. With none, a relay forwards no data.
    pub relay_ports: Vec<u16>,
    /// No more hosts than this may be registered with us.
    pub max_registrations: usize,
    /// The bytes of ESP that a relay forwards for one client in a day, both ways together.
    pub relay_quota: Option<u64>,
    /// Whether data may take the path of the base exchange while connectivity checks run, if the peer
    /// and its relay agree. Otherwise it waits for the checks, as in RFC 9028. On by default.
    pub relay_first: bool,
    /// Each inbound SPI ends in so many of the last bits of its peer's HIT, at most eight. The caller
    /// can then give both directions of a peer to one of several threads, with no lookup.
    pub steering_bits: u8,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            dh_groups: vec![
                DhGroup::P256,
                DhGroup::P384,
                DhGroup::P521,
                DhGroup::MODP3072,
                DhGroup::MODP2048,
            ],
            esp_suites: vec![
                EspSuite::AES128_GCM,
                EspSuite::AES128_CBC_SHA256,
                EspSuite::AES256_CBC_SHA256,
            ],
            chacha20: Chacha20::Off,
            post_quantum: PostQuantum::Prefer,
            hip_ciphers: vec![HipCipher::AES128_CBC, HipCipher::AES256_CBC],
            puzzle_difficulty: Difficulty::Auto,
            max_puzzle_difficulty: 22,
            encrypt_identity: false,
            accept: Accept::Known,
            opportunistic: false,
            max_associations: 32_768,
            max_guests_per_source: 1024,
            rekey_interval: Duration::from_secs(3600),
            rekey_bytes: 64 << 30,
            idle_timeout: Some(Duration::from_secs(900)),
            export_secrets: false,
            port: UDP_PORT,
            serve: Vec::new(),
            relay_ports: Vec::new(),
            max_registrations: 16_384,
            relay_quota: Some(64 << 30),
            relay_first: true,
            steering_bits: 0,
        }
    }
}

fn require(holds: bool, rule: &'static str) -> Result<(), Error> {
    holds.then_some(()).ok_or(Error::InvalidConfig(rule))
}

impl Config {
    /// The settings that hold with this provider, so that the default suits a small one too.
    pub(super) fn fitted_to(mut self, provider: &dyn Provider) -> Result<Self, Error> {
        self.validate()?;
        self.post_quantum.validate(provider)?;
        self.dh_groups.retain(|&id| provider.group(id).is_some());
        self.hip_ciphers.retain(|&id| provider.cipher(id).is_some());
        require(!self.dh_groups.is_empty(), "the provider has none of dh_groups")?;
        require(!self.hip_ciphers.is_empty(), "the provider has none of hip_ciphers")?;
        Ok(self)
    }

    fn validate(&self) -> Result<(), Error> {
        let offers = 1..=MAX_OFFERS;
        require((1..=32).contains(&self.dh_groups.len()), "dh_groups needs 1 to 32 entries")?;
        require(offers.contains(&self.esp_suites.len()), "esp_suites needs 1 to 6 entries")?;
        require(offers.contains(&self.hip_ciphers.len()), "hip_ciphers needs 1 to 6 entries")?;
        require(
            self.esp_suites.iter().all(|&suite| {
                let is_special =
                    [EspSuite::CHACHA20_POLY1305, EspSuite::AES128_CBC_SHA1].contains(&suite);
                suite.key_lengths().is_some() && !is_special
            }),
            "one of esp_suites is not a standard suite that we know",
        )?;
        require(CAN_SERVE || self.serve.is_empty(), "serve needs hip-wire's feature `server`")?;
        require(self.steering_bits <= 8, "steering_bits is over eight")?;
        require(self.rekey_interval >= MIN_INTERVAL, "rekey_interval is under a second")?;
        require(self.rekey_bytes > 0, "rekey_bytes is zero")?;
        require(
            self.idle_timeout.is_none_or(|t| t >= MIN_INTERVAL),
            "idle_timeout is under a second",
        )
    }

    /// The bound of a table that strangers can fill, and that a large host would hold to `most`.
    pub(super) fn table_len(&self, most: usize) -> usize {
        self.max_associations.clamp(8, most)
    }

    pub(super) fn serves(&self) -> bool {
        CAN_SERVE && !self.serve.is_empty()
    }

    /// Whether presigned R1s made under `self` are still right under `other`.
    pub(super) fn makes_same_r1(&self, other: &Self) -> bool {
        self.dh_groups == other.dh_groups
            && self.esp_suites == other.esp_suites
            && self.chacha20 == other.chacha20
            && self.post_quantum == other.post_quantum
            && self.hip_ciphers == other.hip_ciphers
            && self.puzzle_difficulty == other.puzzle_difficulty
            && self.offered_types() == other.offered_types()
    }

    pub(super) fn offered_types(&self) -> Vec<RegType> {
        let relays = self.serve.contains(&Service::Relay);
        let offers = [
            (RegType::RENDEZVOUS, self.serve.contains(&Service::Rendezvous)),
            (RegType::RELAY_UDP_HIP, relays),
            (RegType::RELAY_UDP_ESP, relays && !self.relay_ports.is_empty()),
            (RegType::CANDIDATE_DISCOVERY, relays),
        ];
        offers.into_iter().filter_map(|(kind, is_offered)| is_offered.then_some(kind)).collect()
    }
}

/// The K of a host's puzzles. An Initiator needs 2^K hashes on average.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Difficulty {
    /// From 0 while the host is calm to 20 under load, and 0 for a host that was lately verified at
    /// the same address. [`Endpoint::record_effort`](crate::Endpoint::record_effort) tells the load.
    #[default]
    Auto,
    /// The same for everyone, at all times.
    Fixed(u8),
}

/// A host's view of ChaCha20-Poly1305 for ESP (RFC 7634), which a private parameter negotiates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Chacha20 {
    /// Neither offer nor take it.
    #[default]
    Off,
    /// Use it if the peer prefers it.
    Accept,
    /// Use it if the peer can, as suits a processor without AES instructions.
    Prefer,
}

impl Chacha20 {
    pub(super) fn parameter(self) -> Option<EspChacha20> {
        (self != Self::Off).then_some(EspChacha20 { is_preferred: self == Self::Prefer })
    }
}

/// Whether a host adds ML-KEM-768 to Diffie-Hellman, which protects recorded traffic from a quantum computer.
///
/// If both hosts offer it, data waits one more round trip, and never travels under classical keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PostQuantum {
    /// Neither offer nor take it.
    Off,
    /// Use it if the peer can, and insist on it if the peer is [pinned](crate::Endpoint::set_pinned).
    /// This is like `Off` without the feature `post-quantum`, or if the provider has no KEM.
    #[default]
    Prefer,
    /// Refuse a peer that cannot, and close its association if it has one.
    Require,
}

impl PostQuantum {
    pub(super) fn validate(self, provider: &dyn Provider) -> Result<(), Error> {
        let has_kem = KEM_SUPPORT.is_some() && provider.kem(KemId::ML_KEM_768).is_some();
        require(has_kem || self != Self::Require, "post_quantum needs the feature `post-quantum`")
    }
}

/// What a server does for the hosts that register with it. `Display` gives it in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Service {
    /// It forwards I1 and UPDATE, and the hosts go on directly (RFC 8004).
    Rendezvous,
    /// It forwards all that two hosts behind NATs cannot send directly (RFC 9028).
    Relay,
}

impl Service {
    /// The first is the one without which the service is of no use.
    pub(super) fn types(self) -> &'static [RegType] {
        match self {
            Self::Rendezvous => &[RegType::RENDEZVOUS],
            Self::Relay => &[RegType::RELAY_UDP_HIP, RegType::RELAY_UDP_ESP],
        }
    }
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Rendezvous => "rendezvous",
            Self::Relay => "relay",
        })
    }
}

/// Which hosts may connect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Accept {
    /// Only those added with [`Endpoint::set_peer`](crate::Endpoint::set_peer) or
    /// [`Endpoint::set_guests`](crate::Endpoint::set_guests).
    #[default]
    Known,
    /// Every host that proves its HIT.
    Any,
}

/// How to reach and keep one peer. Start from the default and change fields.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PeerConfig {
    /// Where to send I1. The address from which the peer last spoke is tried as well.
    pub addresses: Vec<SocketAddr>,
    /// Whether an exchange with no address waits for one, as when a name is being looked up.
    pub await_addresses: bool,
    /// What carries the exchanges that we begin.
    pub transport: Transport,
    /// Whether to connect at once, and again whenever the association ends.
    pub persistent: bool,
    /// When to send keepalives.
    pub keepalive: Keepalive,
    /// What to register for with this peer, which makes it persistent. At most eight peers may.
    /// Needs the feature `traversal`.
    pub register: Option<Service>,
    /// The rendezvous or relay servers with which this peer is registered.
    pub servers: Vec<SocketAddr>,
    /// How it departs from RFC 7401. Nothing but this turns a departure on. It then has no servers,
    /// and its profile decides over the algorithms in [`Config`].
    pub compat: Option<Compat>,
    /// Takes the place of [`Config::post_quantum`] for this peer.
    pub post_quantum: Option<PostQuantum>,
}

impl PeerConfig {
    pub(super) fn validate(&self, peer: Hit, has_v1: bool) -> Result<(), Error> {
        let (is_standard, is_v1) = (self.compat.is_none(), self.compat == Some(Compat::Hipv1));
        let is_raw_relay =
            (self.register, self.transport) == (Some(Service::Relay), Transport::Raw);
        require(!is_raw_relay, "a relay is reached over UDP only")?;
        require(
            is_standard || cfg!(feature = "compat"),
            "compat needs hip-wire's feature `compat`",
        )?;
        require(is_v1 == peer.is_v1(), "a version 1 HIT and the profile hipv1 need each other")?;
        require(has_v1 || !is_v1, "the profile hipv1 needs an identity of version 1")?;
        require(
            is_standard || (self.register.is_none() && self.servers.is_empty()),
            "a peer with compat is neither a server nor reached through one",
        )
    }

    /// The default, with one address.
    pub fn at(address: SocketAddr) -> Self {
        Self { addresses: vec![address], ..Self::default() }
    }
}

/// When an idle association sends packets to hold a NAT or firewall open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Keepalive {
    /// Every 25 seconds over UDP from the Initiator or a host that has moved, from a private address,
    /// to a persistent peer or on a path that connectivity checks found. Every 15 seconds to a relay.
    /// More often, down to every 4 seconds, behind a NAT that gives each of them a new port.
    #[default]
    Auto,
    /// Never.
    Off,
    /// After this long without sending, but at most once a second.
    Every(Duration),
}

impl Keepalive {
    pub(super) fn interval(self, needed: bool) -> Option<Duration> {
        match self {
            // Under the 30 s after which the quickest NATs forget a flow.
            Self::Auto => needed.then_some(Duration::from_secs(25)),
            Self::Off => None,
            Self::Every(interval) => Some(interval.max(MIN_INTERVAL)),
        }
    }
}
