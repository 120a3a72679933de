//! The proxy for an address, from the environment variables that curl reads.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use ureq::http::Uri;
use ureq::{Proxy, ProxyProtocol};

/// `HTTP_PROXY` is left out, since CGI lets a client set it.
const FOR_HTTP: &[&str] = &["http_proxy", "all_proxy", "ALL_PROXY"];
const FOR_HTTPS: &[&str] = &["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"];
const EXCEPTIONS: &[&str] = &["no_proxy", "NO_PROXY"];
const DEFAULT_PORT: u16 = 1080;

/// A proxy that cannot be used is an error, and is not bypassed.
pub(crate) fn select(
    is_https: bool,
    host: &str,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Proxy>> {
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
    // The value may hold a password, and is never shown.
    let proxy = parse(value.trim()).with_context(|| format!("{name} is not a proxy's address"))?;
    ensure!(
        matches!(proxy.protocol(), ProxyProtocol::Http | ProxyProtocol::Https),
        "{name} names a SOCKS proxy; name an HTTP proxy, or put this source's host in no_proxy"
    );
    Ok(Some(proxy))
}

fn parse(text: &str) -> Option<Proxy> {
    let scheme = if text.contains("://") { "" } else { "http://" };
    let uri: Uri = format!("{scheme}{text}").parse().ok()?;
    let (scheme, authority) = (uri.scheme_str()?, uri.authority()?);
    let lacks_port = scheme == "http" && authority.as_str().ends_with(authority.host());
    let port = if lacks_port { format!(":{DEFAULT_PORT}") } else { String::new() };
    Proxy::new(&format!("{scheme}://{authority}{port}")).ok()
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
        match super::select(is_https, host, variable) {
            Ok(Some(proxy)) => format!("{}:{}", proxy.host(), proxy.port()),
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
