//! The kinds of network that a host may be on, each made of real routers.

use super::hotspot::bridge;
use super::nat64::Nat64;
use super::port_mapper::PortMapper;
use super::without_udp::{self, PROXY};
use super::{Host, Link, Process, cable, wait_for};

/// What lies between a host and the Internet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Site {
    Open,
    Firewall,
    PreservingNat,
    RandomisingNat,
    /// A randomising NAT whose router maps ports by PCP, NAT-PMP and UPnP.
    MappingNat,
    /// A home's NAT behind a carrier's. Both keep the port.
    DoubleNat,
    /// IPv6 alone, with a translator whose prefix is in the router's advertisements.
    Nat64,
    /// A NAT that passes TCP 443 alone.
    HttpsOnly,
    /// A router that forwards nothing, and runs a web proxy that wants a password.
    ProxyOnly,
}

impl Site {
    pub const ALL: &[Self] = &[
        Self::Open,
        Self::Firewall,
        Self::PreservingNat,
        Self::RandomisingNat,
        Self::MappingNat,
        Self::DoubleNat,
        Self::Nat64,
        Self::HttpsOnly,
        Self::ProxyOnly,
    ];

    pub fn has_udp(self) -> bool {
        !matches!(self, Self::HttpsOnly | Self::ProxyOnly)
    }

    /// A random port cannot be known in advance, so it gets in only where nothing filters.
    pub fn has_direct_path(self, other: Self) -> bool {
        let both = [self, other];
        if !both.into_iter().all(Self::has_udp) {
            return false;
        }
        both.contains(&Self::Open)
            || both.contains(&Self::MappingNat)
            || !both.contains(&Self::RandomisingNat)
    }
}

/// A site's router, with its hosts on the bridge `lan` and its provider on `wan`. It does no
/// hairpinning, and ignores what is sent to it from outside.
pub struct Gateway {
    pub host: Host,
    pub site: Site,
    /// The address at which the Internet sees a site with a NAT.
    pub public_address: String,
    pub port_mapper: Option<PortMapper>,
    pub nat64: Option<Nat64>,
    /// Our address on `lan`, with its prefix length. It ends in a decimal number.
    lan: String,
    _carrier: Option<Host>,
    _proxy: Option<Process>,
}

impl Gateway {
    /// `link` joins the site to `internet`.
    pub(super) fn new(site: Site, number: usize, internet: &Host, link: Link) -> Self {
        // miniupnpd refuses to work on the ranges for documentation. No packet leaves the lab.
        let network = if site == Site::MappingNat { "198.51.101" } else { "198.51.100" };
        let [provider, public_address] =
            [1, 2].map(|host| format!("{network}.{}", 4 * number + host));
        let outer = Host::new("gateway");
        link(
            (&outer, "wan", &[&format!("{public_address}/30")]),
            (internet, &format!("site{number}"), &[&format!("{provider}/30")]),
        );
        internet.sh(&format!("ip route add 192.0.2.{}/28 via {public_address}", 16 * number));
        forward(&outer, &provider, site);
        let (host, carrier) = match site {
            Site::DoubleNat => {
                let home = Host::new("gateway");
                cable((&home, "wan", &["100.64.0.2/30"]), (&outer, "home", &["100.64.0.1/30"]));
                forward(&home, "100.64.0.1", site);
                (home, Some(outer))
            }
            _ => (outer, None),
        };
        let lan = match site {
            Site::Open | Site::Firewall => format!("192.0.2.{}/28", 16 * number + 1),
            Site::Nat64 => format!("2001:db8:0:{}::1/64", number + 1),
            _ => "192.168.1.1/24".into(),
        };
        bridge(&host, "lan");
        host.sh(&format!("ip address add {lan} dev lan"));
        if site == Site::HttpsOnly {
            without_udp::pass_only_https(&host);
        }
        Self {
            site,
            _proxy: (site == Site::ProxyOnly).then(|| without_udp::start_proxy(&host)),
            port_mapper: (site == Site::MappingNat).then(|| PortMapper::start(&host, "")),
            nat64: (site == Site::Nat64).then(|| Nat64::start(&host, number)),
            host,
            public_address,
            lan,
            _carrier: carrier,
        }
    }

    /// The address by which the site's hosts know it.
    pub fn address(&self) -> &str {
        self.lan.split_once('/').unwrap().0
    }

    /// What a host here needs at the top of its config.
    pub fn settings(&self) -> String {
        if self.site == Site::ProxyOnly { format!("proxy = '{PROXY}'\n") } else { String::new() }
    }

    /// Plugs a host in, in place of any other site.
    pub(super) fn attach(&self, host: &Host, host_number: u8) {
        host.try_sh("ip link del eth0");
        self.connect(host, host_number, "eth0", 0);
    }

    pub(super) fn connect(&self, host: &Host, host_number: u8, link: &str, metric: u32) {
        let (router, prefix_len) = self.lan.split_once('/').unwrap();
        let (network, first) = router.split_at(router.rfind(['.', ':']).unwrap() + 1);
        let address =
            format!("{network}{}/{prefix_len}", first.parse::<u8>().unwrap() - 1 + host_number);
        let port = format!("to-{}", host.name);
        cable((host, link, &[]), (&self.host, &port, &[]));
        self.host.sh(&format!("ip link set {port} master lan"));
        wait_for("the bridge", || self.host.sh("ip link show lan").contains("state UP"));
        host.sh(&format!("ip address add {address} dev {link} metric {metric}"));
        host.sh(&format!("ip route add default via {router} dev {link} metric {metric}"));
    }

    /// Forgets all flows and mappings, as after a power cut. `settings` are added to miniupnpd's.
    pub fn restart(&mut self, settings: &str) {
        let maps_ports = self.port_mapper.take().is_some();
        if maps_ports {
            self.host.nft("delete table inet miniupnpd");
        }
        self.host.sh("conntrack -F");
        self.port_mapper = maps_ports.then(|| PortMapper::start(&self.host, settings));
    }
}

fn forward(router: &Host, provider: &str, site: Site) {
    router.sh(&format!("ip route add default via {provider}"));
    router.sysctl("ipv4/ip_forward", "1");
    let translation = match site {
        Site::Open => return,
        Site::Firewall => "",
        Site::RandomisingNat | Site::MappingNat => "oifname wan masquerade fully-random",
        _ => "oifname wan masquerade",
    };
    router.nft(&format!(
        "table ip t {{
            chain input {{ type filter hook input priority 0; iifname wan drop; }}
            chain forward {{
                type filter hook forward priority 0
                ct status dnat accept
                iifname wan ct state new drop
            }}
            chain nat {{ type nat hook postrouting priority 100; {translation}; }}
        }}"
    ));
}
