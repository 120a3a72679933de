//! Two hosts at sites of any kind, and a public server that runs with no privileges.

pub use super::site::{Gateway, Site};
use super::{Host, Link, cable, wait_for};

pub const HUB_ADDRESS: &str = "203.0.113.2";
pub const HUB_WEBSOCKET: &str = "wss://203.0.113.2";
const WITHOUT_PRIVILEGES: &str =
    "exec setpriv --bounding-set -all --inh-caps -all hipd --config hipd.toml";

pub struct HubTopology {
    pub a: Host,
    pub b: Host,
    pub hub: Host,
    pub internet: Host,
    /// By the number of their site.
    pub gateways: Vec<Gateway>,
    link: Link,
}

impl HubTopology {
    /// Only the hub is online, and no daemon runs yet.
    pub fn empty() -> Self {
        Self::linked_by(cable)
    }

    /// [`HubTopology::empty`], where `link` joins the hub and each site to the Internet.
    pub fn linked_by(link: Link) -> Self {
        let (hub, internet) = (Host::new("hub"), Host::new("internet"));
        link((&hub, "eth0", &["203.0.113.2/24"]), (&internet, "hub", &["203.0.113.1/24"]));
        hub.sh("ip route add default via 203.0.113.1");
        internet.sysctl("ipv4/ip_forward", "1");
        Self { a: Host::new("a"), b: Host::new("b"), hub, internet, gateways: Vec::new(), link }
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

    /// Returns the site's number.
    pub fn add_site(&mut self, site: Site) -> usize {
        let number = self.gateways.len();
        self.gateways.push(Gateway::new(site, number, &self.internet, self.link));
        number
    }

    /// Plugs a host in at a site, in place of any other.
    pub fn attach(&self, host: &Host, site: usize, host_number: u8) {
        self.gateways[site].attach(host, host_number);
    }

    /// Gives a host a second uplink at another site, with routes of a higher metric.
    pub fn attach_spare(&self, host: &Host, site: usize, host_number: u8) {
        self.gateways[site].connect(host, host_number, "wwan0", 2000);
    }

    /// The site's router drops all that it should forward, and tells nobody.
    pub fn cut(&self, site: usize) {
        let chain = "chain forward { type filter hook forward priority -10; policy drop; }";
        self.gateways[site].host.nft(&format!("table inet cut {{ {chain}; }}"));
    }

    /// Undoes [`HubTopology::cut`].
    pub fn restore(&self, site: usize) {
        self.gateways[site].host.nft("delete table inet cut");
    }

    /// Moves the hub to a site with a NAT, whose gateway forwards the relay's ports to it. Returns the
    /// hub's addresses inside and outside.
    pub fn move_hub_behind(&self, site: usize) -> [String; 2] {
        self.attach(&self.hub, site, 10);
        self.gateways[site].host.nft(
            "add chain ip t ports { type nat hook prerouting priority -100; }
             add rule ip t ports iifname wan udp dport 10500-10999 dnat to 192.168.1.10",
        );
        ["192.168.1.10".into(), self.gateways[site].public_address.clone()]
    }

    /// The hosts know each other only by way of the hub. It takes WebSockets too if a site has no UDP.
    pub fn start(&mut self, service: &str, hub_settings: &str, settings: &str) {
        let has_udp = self.gateways.iter().all(|gateway| gateway.site.has_udp());
        let addresses = if has_udp { &[HUB_ADDRESS][..] } else { &[HUB_ADDRESS, HUB_WEBSOCKET] };
        self.start_at(addresses, service, hub_settings, settings);
    }

    /// Like [`HubTopology::start`], where the hosts know the hub at these addresses.
    pub fn start_at(
        &mut self,
        addresses: &[&str],
        service: &str,
        hub_settings: &str,
        settings: &str,
    ) {
        let mut listener = "";
        if addresses.contains(&HUB_WEBSOCKET) {
            self.hub.sysctl("ipv4/ip_unprivileged_port_start", "443");
            listener = "websocket = '0.0.0.0:443'\n";
        }
        let peers = self.a.as_peer(&[]) + &self.b.as_peer(&[]);
        self.start_hub(&format!("{listener}{hub_settings}\n{peers}"));
        let hub = format!("{settings}\n{}register = '{service}'\n", self.hub.as_peer(addresses));
        let [of_a, of_b] =
            [0, 1].map(|site| self.gateways.get(site).map(Gateway::settings).unwrap_or_default());
        self.a.start(&format!("{of_a}{hub}{}via = 'hub'", self.b.as_peer(&[])));
        self.b.start(&format!("{of_b}{hub}{}via = 'hub'", self.a.as_peer(&[])));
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
