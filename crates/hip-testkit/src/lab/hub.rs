//! Two hosts at sites of any kind, and a public server that runs with no privileges.

use super::{Host, cable, wait_for};
pub use crate::sim::Site;

pub const HUB_ADDRESS: &str = "203.0.113.2";
const WITHOUT_PRIVILEGES: &str =
    "exec setpriv --bounding-set -all --inh-caps -all hipd --config hipd.toml";

pub struct HubTopology {
    pub a: Host,
    pub b: Host,
    pub hub: Host,
    pub internet: Host,
    gateways: Vec<Host>,
}

impl HubTopology {
    /// Only the hub is online, and no daemon runs yet.
    pub fn empty() -> Self {
        let (hub, internet) = (Host::new("hub"), Host::new("internet"));
        cable((&hub, "eth0", &["203.0.113.2/24"]), (&internet, "hub", &["203.0.113.1/24"]));
        hub.sh("ip route add default via 203.0.113.1");
        internet.sysctl("ipv4/ip_forward", "1");
        Self { a: Host::new("a"), b: Host::new("b"), hub, internet, gateways: Vec::new() }
    }

    /// Behind NATs, both hosts have the same private address.
    pub fn new(sites: [Site; 2]) -> Self {
        let mut this = Self::empty();
        let [first, second] = sites.map(|site| this.add_site(site));
        this.attach(&this.a, first, 2);
        this.attach(&this.b, second, 2);
        this
    }

    /// [`HubTopology::new`], with both hosts registered for a relay.
    pub fn running(sites: [Site; 2]) -> Self {
        let mut this = Self::new(sites);
        this.start("relay", "", "");
        this
    }

    /// Returns the site's number. Its gateway does no hairpinning, and ignores what is sent to it.
    pub fn add_site(&mut self, site: Site) -> usize {
        let (number, gateway) = (self.gateways.len(), Host::new("gateway"));
        let [provider, wan] = [1, 2].map(|host| format!("198.51.100.{}", 4 * number + host));
        cable(
            (&gateway, "wan", &[&format!("{wan}/30")]),
            (&self.internet, &format!("site{number}"), &[&format!("{provider}/30")]),
        );
        let is_public = matches!(site, Site::Open | Site::Firewall);
        let lan = if is_public {
            format!("192.0.2.{}/28", 16 * number + 1)
        } else {
            "192.168.1.1/24".into()
        };
        gateway.sh(&format!(
            "ip link add lan up type bridge; ip address add {lan} dev lan; ip route add default via {provider}"
        ));
        gateway.sysctl("ipv4/ip_forward", "1");
        self.internet.sh(&format!("ip route add 192.0.2.{}/28 via {wan}", 16 * number));
        if site != Site::Open {
            let translation = match site {
                Site::PreservingNat => "oifname wan masquerade",
                Site::RandomisingNat => "oifname wan masquerade fully-random",
                _ => "",
            };
            gateway.nft(&format!(
                "table ip t {{
                    chain input {{ type filter hook input priority 0; iifname wan drop; }}
                    chain forward {{ type filter hook forward priority 0; iifname wan ct state new drop; }}
                    chain nat {{ type nat hook postrouting priority 100; {translation}; }}
                }}"
            ));
        }
        self.gateways.push(gateway);
        number
    }

    /// Plugs a host in at a site, in place of any other.
    pub fn attach(&self, host: &Host, site: usize, host_number: u8) {
        let gateway = &self.gateways[site];
        let lan = gateway.sh("ip -4 -brief address show lan");
        let (router, prefix_len) = lan.split_whitespace().last().unwrap().split_once('/').unwrap();
        let (network, first) = router.rsplit_once('.').unwrap();
        let address =
            format!("{network}.{}/{prefix_len}", first.parse::<u8>().unwrap() - 1 + host_number);
        host.try_sh("ip link del eth0");
        let port = format!("to-{}", host.name);
        cable((host, "eth0", &[]), (gateway, &port, &[]));
        gateway.sh(&format!("ip link set {port} master lan"));
        wait_for("the bridge", || gateway.sh("ip link show lan").contains("state UP"));
        host.sh(&format!("ip address add {address} dev eth0; ip route add default via {router}"));
    }

    /// Moves the hub to a site with a NAT, whose gateway forwards the relay's ports to it. Returns the
    /// hub's addresses inside and outside.
    pub fn move_hub_behind(&self, site: usize) -> [String; 2] {
        self.attach(&self.hub, site, 10);
        self.gateways[site].nft(
            "add chain ip t ports { type nat hook prerouting priority -100; }
             add rule ip t ports iifname wan udp dport 10500-10999 dnat to 192.168.1.10
             insert rule ip t forward ct status dnat accept",
        );
        ["192.168.1.10".into(), format!("198.51.100.{}", 4 * site + 2)]
    }

    /// The hosts know each other only by way of the hub.
    pub fn start(&mut self, service: &str, hub_settings: &str, settings: &str) {
        self.start_hub(&format!("{hub_settings}\n{}{}", self.a.as_peer(&[]), self.b.as_peer(&[])));
        let hub =
            format!("{settings}\n{}register = '{service}'\n", self.hub.as_peer(&[HUB_ADDRESS]));
        self.a.start(&format!("{hub}{}via = 'hub'", self.b.as_peer(&[])));
        self.b.start(&format!("{hub}{}via = 'hub'", self.a.as_peer(&[])));
        self.wait_until_registered();
    }

    /// Kills any that runs.
    pub fn start_hub(&mut self, settings: &str) {
        self.hub
            .configure(&format!("interface = false\nserve = ['rendezvous', 'relay']\n{settings}"));
        self.reboot_hub();
    }

    pub fn reboot_hub(&mut self) {
        self.hub.launch(WITHOUT_PRIVILEGES);
    }

    #[track_caller]
    pub fn wait_until_registered(&self) {
        wait_for("both registrations", || {
            self.hub.metric("hipd_clients") == 2
                && [&self.a, &self.b].iter().all(|host| host.metric("hipd_registered") == 1)
        });
    }

    /// Pings meanwhile, since the search for a direct path runs only under traffic.
    #[track_caller]
    pub fn wait_for_path(&self, path: &str) {
        let Self { a, b, .. } = self;
        wait_for(path, || {
            a.reaches(b) && a.status_of(b)["path"] == path && b.status_of(a)["path"] == path
        });
    }
}
