//! The addresses of WebSocket servers, and where this host listens as one.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::SocketAddr;
use std::str::FromStr;

use hip_wire::placeholder;

use super::authority::Authority;

pub const WEBSOCKET_PORT: u16 = 443;
const MAX_PATH_LEN: usize = 200;

/// The key `websocket`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum WebSocketListener {
    /// Only as a network's hub, at the port that its directory names.
    #[default]
    Auto,
    Off,
    At(SocketAddr),
}

/// A `ws://` or `wss://` address.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WebSocketUrl {
    has_tls: bool,
    authority: Authority,
    /// With any query. It is empty for the root.
    path: String,
}

impl WebSocketUrl {
    /// With TLS, at the root. `None` for a host that no URL can name, as one with a zone.
    pub fn at(host: &str, port: u16) -> Option<Self> {
        let host = if host.contains(':') { format!("[{host}]") } else { host.into() };
        let authority = Authority::parse(&host, port)?;
        Some(Self { has_tls: true, authority, path: String::new() })
    }

    pub fn has_tls(&self) -> bool {
        self.has_tls
    }

    pub fn has_path(&self) -> bool {
        !self.path.is_empty()
    }

    /// An IPv6 address has no brackets.
    pub fn host(&self) -> &str {
        &self.authority.host
    }

    pub fn port(&self) -> u16 {
        self.authority.port
    }

    /// The host and the port.
    pub fn authority(&self) -> String {
        let mut text = String::new();
        self.authority.write(&mut text, None).ok();
        text
    }

    /// The address by which the endpoint knows this server.
    pub fn placeholder(&self) -> SocketAddr {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        placeholder::server(hasher.finish())
    }
}

fn default_port(has_tls: bool) -> u16 {
    if has_tls { WEBSOCKET_PORT } else { 80 }
}

impl FromStr for WebSocketUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (scheme, rest) = text.split_once("://")?;
            let has_tls = ["ws", "wss"].iter().position(|it| it.eq_ignore_ascii_case(scheme))? == 1;
            let (server, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            let is_plain = |it: u8| it.is_ascii_alphanumeric() || b"/-._~%?=&+:@".contains(&it);
            let is_valid = path.len() <= MAX_PATH_LEN && path.bytes().all(is_plain);
            let authority = Authority::parse(server, default_port(has_tls)).filter(|_| is_valid)?;
            Some(Self { has_tls, authority, path: if path == "/" { "" } else { path }.into() })
        };
        parse().ok_or_else(|| {
            format!(
                "{text:?} is not a WebSocket's address; write it like wss://hub.example.org or ws://192.0.2.1:8080/hip"
            )
        })
    }
}

impl fmt::Display for WebSocketUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.has_tls { "wss://" } else { "ws://" })?;
        self.authority.write(f, Some(default_port(self.has_tls)))?;
        f.write_str(&self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::WebSocketUrl;

    #[test]
    fn an_address_has_one_usual_form_and_nothing_that_could_end_a_header() {
        for (text, usual, authority) in [
            ("WSS://Hub.Example.org:443/", "wss://hub.example.org", "hub.example.org:443"),
            ("ws://192.0.2.1/Hip?a=b", "ws://192.0.2.1/Hip?a=b", "192.0.2.1:80"),
            ("wss://[2001:DB8:0::1]:80", "wss://[2001:db8::1]:80", "[2001:db8::1]:80"),
        ] {
            let url: WebSocketUrl = text.parse().unwrap();
            assert_eq!([url.to_string(), url.authority()], [usual, authority]);
            assert_eq!(usual.parse::<WebSocketUrl>().unwrap().placeholder(), url.placeholder());
        }
        for text in [
            "https://a",
            "wss://",
            "wss://a:0",
            "wss://a:",
            "wss://u:p@a",
            "wss://2001:db8::1",
            "wss://192.0.2",
            "wss://a/b c",
            "wss://a/b\r\nc",
            "wss://a/#b",
        ] {
            assert!(text.parse::<WebSocketUrl>().is_err(), "{text}");
        }
    }
}
