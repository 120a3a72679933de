//! Single values, as the config file and the command line spell them. Case never matters.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use hip_wire::{Compat, Hit, Keepalive, PostQuantum, Service, Transport, UDP_PORT};

use super::authority::{is_host_name, is_label};
use super::websocket::WebSocketUrl;

/// The error says what is wrong and what would be right.
pub(super) type Parsed<T> = Result<T, String>;

/// Where a peer can be reached.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Address {
    Socket(SocketAddr),
    /// For the system's resolver: a host name, or an IPv6 address with a zone.
    Name(String, u16),
    WebSocket(Box<WebSocketUrl>),
}

impl Address {
    pub fn url(&self) -> Option<&WebSocketUrl> {
        if let Self::WebSocket(url) = self { Some(url) } else { None }
    }

    /// The `wss://` address of the same host.
    pub fn with_websocket_port(&self, port: u16) -> Option<WebSocketUrl> {
        match self {
            Self::Socket(socket) => WebSocketUrl::at(&socket.ip().to_string(), port),
            Self::Name(name, _) => WebSocketUrl::at(name, port),
            Self::WebSocket(url) => WebSocketUrl::at(url.host(), port),
        }
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Parsed<Self> {
        let text = text.trim();
        if text.contains("://") {
            return text.parse().map(|url| Self::WebSocket(Box::new(url)));
        }
        let invalid = || {
            format!(
                "{text:?} is not an address; write it like 192.0.2.1, [2001:db8::1]:10500 or gw.example.org"
            )
        };
        let (host, port) = match text.strip_prefix('[').map(|rest| rest.split_once(']')) {
            Some(Some((host, ""))) => (host, None),
            Some(Some((host, port))) => (host, Some(port.strip_prefix(':').ok_or_else(invalid)?)),
            Some(None) => return Err(invalid()),
            None => match text.split_once(':') {
                Some((host, port)) if !port.contains(':') => (host, Some(port)),
                _ => (text, None),
            },
        };
        let port = port.map_or(Some(UDP_PORT), |port| port.parse().ok().filter(|&port| port != 0));
        let port =
            port.ok_or_else(|| format!("the port in {text:?} is not a number from 1 to 65535"))?;
        if host.parse::<IpAddr>().is_ok() {
            return Ok(Self::Socket(SocketAddr::new(parse_locator(host)?, port)));
        }
        match host.split_once('%') {
            Some((v6, zone)) if v6.parse::<Ipv6Addr>().is_ok() && !zone.is_empty() => {
                Ok(Self::Name(format!("{}%{zone}", parse_locator(v6)?), port))
            }
            None if is_host_name(host) => Ok(Self::Name(host.to_ascii_lowercase(), port)),
            _ => Err(invalid()),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Socket(socket) if socket.port() == UDP_PORT => socket.ip().fmt(f),
            Self::Socket(socket) => socket.fmt(f),
            Self::Name(name, UDP_PORT) => name.fmt(f),
            Self::Name(name, port) if name.contains(':') => write!(f, "[{name}]:{port}"),
            Self::Name(name, port) => write!(f, "{name}:{port}"),
            Self::WebSocket(url) => url.fmt(f),
        }
    }
}

fn unbracket(text: &str) -> &str {
    let text = text.trim();
    text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text)
}

pub(super) fn parse_ip(text: &str) -> Parsed<IpAddr> {
    let address = unbracket(text).parse::<IpAddr>();
    address
        .map(|address| address.to_canonical())
        .map_err(|_| format!("{text:?} is not an IP address"))
}

/// Parses a unicast address that is not a HIT, as an outer header needs.
pub(super) fn parse_locator(text: &str) -> Parsed<IpAddr> {
    let address = parse_ip(text)?;
    if Hit::is_hit(address) {
        return Err(format!("{address} is a HIT; an ordinary IP address is needed here"));
    }
    if address.is_multicast() || address.is_unspecified() || address == IpAddr::from([255; 4]) {
        return Err(format!("{address} is not the address of one host"));
    }
    Ok(address)
}

pub fn parse_name(text: &str) -> Parsed<String> {
    if !is_label(text.trim()) {
        return Err(format!(
            "{text:?} is not a DNS label: 1 to 63 letters, digits and inner hyphens"
        ));
    }
    Ok(text.trim().to_ascii_lowercase())
}

/// Gives the name in lower case, without a final dot.
pub fn parse_host_name(text: &str) -> Parsed<String> {
    let name = text.trim();
    if !is_host_name(name) {
        return Err(format!("{text:?} is not a host name, such as gw.example.org"));
    }
    Ok(name.trim_end_matches('.').to_ascii_lowercase())
}

/// Parses a HIT of version 2.
pub fn parse_hit(text: &str) -> Parsed<Hit> {
    let hit = parse_peer_hit(text)?;
    (!hit.is_v1())
        .then_some(hit)
        .ok_or_else(|| format!("{hit} is a HIT of version 1, which cannot stand here"))
}

/// Parses a HIT of version 1 or 2.
pub fn parse_peer_hit(text: &str) -> Parsed<Hit> {
    let hit = unbracket(text).parse();
    hit.map_err(|error| {
        format!("{text:?} is not a HIT: it is {error}; `hipctl id` on the peer prints its HIT")
    })
}

pub fn parse_compat(text: &str) -> Parsed<Option<Compat>> {
    choose(
        text,
        &[("hipv1", Some(Compat::Hipv1)), ("cutehip", Some(Compat::Cutehip)), ("off", None)],
    )
}

pub fn parse_post_quantum(text: &str) -> Parsed<PostQuantum> {
    use PostQuantum::{Off, Prefer, Require};
    choose(text, &[Prefer, Require, Off].map(|setting| (post_quantum_name(setting), setting)))
}

pub fn post_quantum_name(setting: PostQuantum) -> &'static str {
    match setting {
        PostQuantum::Off => "off",
        PostQuantum::Require => "require",
        _ => "prefer",
    }
}

/// Says why a compatibility profile is less secure.
pub fn weakness(compat: Compat) -> &'static str {
    match compat {
        Compat::Hipv1 => {
            "weaker, since HIP version 1 rests on SHA-1, and takes 1024-bit keys and a 1536-bit group"
        }
        _ => {
            "weaker, since cutehip takes replayed packets and forged R2 signatures, and cannot rekey or move"
        }
    }
}

pub fn parse_transport(text: &str) -> Parsed<Transport> {
    choose(
        text,
        &[Transport::Udp, Transport::Raw].map(|transport| (transport_name(transport), transport)),
    )
}

pub fn transport_name(transport: Transport) -> &'static str {
    if transport == Transport::Raw { "raw" } else { "udp" }
}

pub fn parse_keepalive(text: &str) -> Parsed<Keepalive> {
    choose(text, &[("auto", Keepalive::Auto), ("off", Keepalive::Off)])
        .or_else(|_| parse_duration(text).map(Keepalive::Every))
        .map_err(|_| format!("{text:?} is not valid; the choices are auto, off, or a duration from 1s, such as 25s"))
}

pub fn keepalive_name(keepalive: Keepalive) -> String {
    match keepalive {
        Keepalive::Every(interval) if interval.subsec_millis() == 0 => {
            format!("{}s", interval.as_secs())
        }
        Keepalive::Every(interval) => format!("{}ms", interval.as_millis()),
        Keepalive::Off => "off".into(),
        _ => "auto".into(),
    }
}

pub(super) fn parse_duration(text: &str) -> Parsed<Duration> {
    const RANGE: RangeInclusive<Duration> =
        Duration::from_secs(1)..=Duration::from_secs(365 * 86_400);
    // humantime would read `M` as months. Months and years have no fixed length, and are refused.
    let lower = text.to_ascii_lowercase();
    let is_ambiguous = lower.contains("mo") || lower.replace("day", "").contains('y');
    let duration = humantime::parse_duration(&lower).ok().filter(|duration| {
        !is_ambiguous && RANGE.contains(duration) && duration.subsec_nanos() % 1_000_000 == 0
    });
    duration.ok_or_else(|| {
        format!("{text:?} is not a duration from 1s to 365d; the units are ms, s, m, h and d")
    })
}

pub(super) fn parse_size(text: &str) -> Parsed<u64> {
    // A bare `k` or `M` could be a power of 1000 or of 1024. On overflow, ByteSize gives the maximum.
    let is_ambiguous = !text.trim().ends_with(|last| matches!(last, '0'..='9' | 'b' | 'B'));
    let size = text.trim().parse().ok().map(|ByteSize(size)| size);
    size.filter(|size| !is_ambiguous && (1..u64::MAX).contains(size)).ok_or_else(|| {
        format!("{text:?} is not a size; the units are B, kB, MB, GB, TB, KiB, MiB, GiB and TiB")
    })
}

pub(super) fn parse_ports(text: &str) -> Parsed<RangeInclusive<u16>> {
    const MAX_PORTS: usize = 4096;
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let port = |text: &str| text.trim().parse::<u16>().ok().filter(|&port| port != 0);
    let ports = port(first).zip(port(last)).map(|(first, last)| first..=last);
    ports.filter(|ports| (1..=MAX_PORTS).contains(&ports.len())).ok_or_else(|| {
        format!("{text:?} is not a range of 1 to {MAX_PORTS} ports, such as 10501-10999")
    })
}

pub(super) fn parse_service(text: &str) -> Parsed<Service> {
    choose(text, &[("rendezvous", Service::Rendezvous), ("relay", Service::Relay)])
}

pub fn parse_register(text: &str) -> Parsed<Option<Service>> {
    choose(text, &[("off", None)])
        .or_else(|_| parse_service(text).map(Some))
        .map_err(|error| error + ", off")
}

pub(super) fn choose<T: Copy>(text: &str, choices: &[(&str, T)]) -> Parsed<T> {
    // Not generic, so that the programs have one copy of it.
    fn position(text: &str, names: Vec<&str>) -> Parsed<usize> {
        let chosen = names.iter().position(|name| name.eq_ignore_ascii_case(text.trim()));
        chosen.ok_or_else(|| format!("{text:?} is not valid; the choices are {}", names.join(", ")))
    }
    position(text, choices.iter().map(|&(name, _)| name).collect()).map(|at| choices[at].1)
}

/// Where a proxied connection is to go.
pub enum Target {
    /// A peer's name.
    Name(String),
    /// A HIT, or an address behind a peer.
    Address(IpAddr),
}

impl Target {
    /// Takes `board`, `board.hip`, or an address with or without brackets.
    pub fn parse(text: &str) -> Self {
        let text = text.trim().trim_end_matches('.').to_ascii_lowercase();
        match text.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(address) => Self::Address(address.to_canonical()),
            Err(_) => Self::Name(text.strip_suffix(".hip").unwrap_or(&text).to_owned()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{parse_duration, parse_size};

    #[test]
    fn durations_are_read_in_any_case_and_ambiguous_ones_are_refused() {
        let seconds = [("1000MS", 1), (" 25 s ", 25), ("5M", 300), ("05Min", 300), ("2H", 7200)];
        for (text, seconds) in seconds.into_iter().chain([("365d", 365 * 86_400)]) {
            assert_eq!(parse_duration(text).map(|time| time.as_secs()), Ok(seconds), "{text}");
        }
        for text in ["", "0", "30", "999ms", "366d", "-5s", "1month", "0.5y", "1h30", "1s 1ns"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_are_read_in_any_case_and_ambiguous_ones_are_refused() {
        let decimal = [("7", 7), (" 7 b ", 7), ("2KB", 2000), ("3tb", 3_000_000_000_000)];
        let binary = [("2kib", 2048), ("2 MiB", 2 << 20), ("16777215TiB", 16_777_215 << 40)];
        for (text, size) in decimal.into_iter().chain(binary) {
            assert_eq!(parse_size(text), Ok(size), "{text}");
        }
        for text in ["", "0", "0kB", "-1", "2k", "2M", "2 G", "MB", "1,5GB", "16777216TiB"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }
}
