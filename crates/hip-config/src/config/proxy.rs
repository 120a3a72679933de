//! An HTTP proxy, from the config or from the environment variables that curl reads.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use anyhow::{Result, anyhow};
use ipnet::IpNet;
use zeroize::Zeroizing;

use super::authority::Authority;

/// `HTTP_PROXY` is left out, since CGI lets a client set it.
const FOR_HTTP: &[&str] = &["http_proxy", "all_proxy", "ALL_PROXY"];
const FOR_HTTPS: &[&str] = &["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"];
const EXCEPTIONS: &[&str] = &["no_proxy", "NO_PROXY"];
const DEFAULT_PORT: u16 = 1080;

/// It is shown as its host and port, and never with its password.
#[derive(Clone, PartialEq)]
pub struct Proxy {
    is_https: bool,
    userinfo: Option<Zeroizing<String>>,
    authority: Authority,
}

impl Proxy {
    /// The proxy for `host`. One that cannot be used is an error, and is not bypassed.
    pub fn select(
        is_https: bool,
        host: &str,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>> {
        let first_of = |names: &[&'static str]| {
            let is_set = |value: &String| !value.is_empty();
            names.iter().find_map(|&name| Some((name, variable(name).filter(is_set)?)))
        };
        if first_of(EXCEPTIONS).is_some_and(|(_, list)| is_exempt(host, &list)) {
            return Ok(None);
        }
        let Some((name, value)) = first_of(if is_https { FOR_HTTPS } else { FOR_HTTP }) else {
            return Ok(None);
        };
        Zeroizing::new(value).parse().map(Some).map_err(|error| anyhow!("{name} {error}"))
    }

    /// A WebSocket's TLS checks no certificate, so it could not keep a password from others.
    pub fn from_setting(text: &str) -> Result<Self, String> {
        let proxy = text.parse().ok().filter(|proxy: &Self| !proxy.is_https);
        proxy.ok_or(
            "write it like http://proxy.example.org:3128 or http://USER:PASSWORD@HOST:PORT".into(),
        )
    }

    pub fn is_https(&self) -> bool {
        self.is_https
    }

    /// An IPv6 address has no brackets.
    pub fn host(&self) -> &str {
        &self.authority.host
    }

    pub fn port(&self) -> u16 {
        self.authority.port
    }

    /// The user and the password, as they are written in a URL.
    pub fn userinfo(&self) -> Option<&str> {
        self.userinfo.as_deref().map(String::as_str)
    }

    /// With the password.
    pub fn url(&self) -> Zeroizing<String> {
        let scheme = if self.is_https { "https://" } else { "http://" };
        let [userinfo, at] = self.userinfo().map_or(["", ""], |userinfo| [userinfo, "@"]);
        Zeroizing::new([scheme, userinfo, at, &self.to_string()].concat())
    }
}

impl FromStr for Proxy {
    /// What follows the name of the setting. The text may hold a password, and is never quoted.
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const INVALID: &str = "is not a proxy's address";
        let (scheme, rest) = text.trim().split_once("://").unwrap_or(("http", text.trim()));
        let is_https = match scheme.to_ascii_lowercase().as_str() {
            "http" => false,
            "https" => true,
            other if other.starts_with("socks") => {
                return Err("names a SOCKS proxy; name an HTTP proxy, or put the host in no_proxy");
            }
            _ => return Err(INVALID),
        };
        let (userinfo, rest) = rest.rsplit_once('@').map_or((None, rest), |(a, b)| (Some(a), b));
        let is_plain = |byte: u8| byte.is_ascii_graphic() && !b"/?#".contains(&byte);
        if !userinfo.unwrap_or_default().bytes().all(is_plain) {
            return Err(INVALID);
        }
        let (server, _) = rest.split_once('/').unwrap_or((rest, ""));
        let authority = Authority::parse(server, if is_https { 443 } else { DEFAULT_PORT });
        let userinfo = userinfo.map(|userinfo| userinfo.to_owned().into());
        Ok(Self { is_https, userinfo, authority: authority.ok_or(INVALID)? })
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.authority.write(f, None)
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// An entry is an address, a network, or a domain with all names below it.
fn is_exempt(host: &str, list: &str) -> bool {
    let address = |text: &str| text.trim_matches(['[', ']']).parse::<IpAddr>().ok();
    let domain = |text: &str| format!(".{}", text.trim_matches('.').to_ascii_lowercase());
    let covers = |entry: &str| match address(host) {
        Some(host) => {
            address(entry) == Some(host)
                || entry.parse().is_ok_and(|network: IpNet| network.contains(&host))
        }
        None => domain(host).ends_with(&domain(entry)),
    };
    list == "*" || list.split([',', ' ', '\t']).any(covers)
}

#[cfg(test)]
mod tests {
    /// `environment` is `NAME=VALUE;...`.
    fn select(is_https: bool, host: &str, environment: &str) -> String {
        let variable = |name: &str| {
            let mut all = environment.split(';').filter_map(|one| one.split_once('='));
            all.find(|&(key, _)| key == name).map(|(_, value)| value.into())
        };
        match super::Proxy::select(is_https, host, variable) {
            Ok(Some(proxy)) => format!("{proxy:?}"),
            Ok(None) => "direct".into(),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn each_scheme_has_its_own_variables() {
        for (environment, for_http, for_https) in [
            ("http_proxy=http://a:1/", "a:1", "direct"),
            ("HTTP_PROXY=a:1", "direct", "direct"),
            ("HTTPS_PROXY=a:1", "direct", "a:1"),
            ("HTTPS_PROXY=a:1;https_proxy=b:2;ALL_PROXY=c:3", "c:3", "b:2"),
            ("ALL_PROXY=a:1;all_proxy=u:p@b;http_proxy=", "b:1080", "b:1080"),
            ("all_proxy=https://a", "a:443", "a:443"),
        ] {
            let both = [false, true].map(|is_https| select(is_https, "example.org", environment));
            assert_eq!(both, [for_http, for_https], "{environment}");
        }
        assert!(select(false, "a", "all_proxy=socks5://a").starts_with("all_proxy names a SOCKS"));
        assert_eq!(select(false, "a", "http_proxy=u:x y@a"), "http_proxy is not a proxy's address");
    }

    #[test]
    fn no_proxy_takes_domains_addresses_and_networks() {
        for (list, host, is_direct) in [
            ("*", "example.org", true),
            ("a, Example.ORG", "www.example.org.", true),
            (".example.org", "example.org", true),
            ("example.org,", "badexample.org", false),
            ("192.0.2.0/24", "192.0.2.7", true),
            ("2.7,192.0.3.0/24", "192.0.2.7", false),
            ("::1", "[::1]", true),
            ("2001:db8::/32", "[2001:db8::1]", true),
        ] {
            let way = select(false, host, &format!("http_proxy=a:1;NO_PROXY={list}"));
            assert_eq!(way, if is_direct { "direct" } else { "a:1" }, "{list} {host}");
        }
    }
}
