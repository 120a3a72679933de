//! The host and the port in a URL.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Authority {
    /// A name in lower case, or an address without brackets.
    pub(super) host: String,
    pub(super) port: u16,
}

impl Authority {
    pub(super) fn parse(text: &str, default_port: u16) -> Option<Self> {
        let (host, port) = match text.strip_prefix('[') {
            Some(rest) => {
                let (host, port) = rest.split_once(']')?;
                (IpAddr::V6(host.parse::<Ipv6Addr>().ok()?).to_canonical().to_string(), port)
            }
            None => {
                let (host, port) = text.split_at(text.find(':').unwrap_or(text.len()));
                let is_valid = host.parse::<IpAddr>().is_ok() || is_host_name(host);
                (is_valid.then(|| host.to_ascii_lowercase())?, port)
            }
        };
        let port = match port {
            "" => default_port,
            _ => port.strip_prefix(':')?.parse().ok().filter(|&port| port != 0)?,
        };
        Some(Self { host, port })
    }

    pub(super) fn write(&self, f: &mut dyn fmt::Write, default_port: Option<u16>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]") } else { f.write_str(host) }?;
        if Some(*port) == default_port { Ok(()) } else { write!(f, ":{port}") }
    }
}

/// The last label must not be a number, so that a mistyped IPv4 address is not taken for a name.
pub(super) fn is_host_name(text: &str) -> bool {
    let text = text.strip_suffix('.').unwrap_or(text);
    let numeric =
        text.rsplit('.').next().is_some_and(|last| last.bytes().all(|byte| byte.is_ascii_digit()));
    text.len() <= 253 && !numeric && text.split('.').all(|label| is_label(&label.replace('_', "x")))
}

pub(super) fn is_label(text: &str) -> bool {
    let allowed = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    allowed && (1..=63).contains(&text.len()) && !text.starts_with('-') && !text.ends_with('-')
}
