//! A public Wi-Fi system: access routers, a gateway and a web server on one network, and the operator.

use std::fs;
use std::net::{IpAddr, TcpStream};
use std::sync::atomic::{AtomicU16, Ordering};

use hip_wire::Hit;

use super::{Host, Process, cable, wait_for};

pub const GATEWAY: [&str; 2] = ["203.0.113.100", "2001:db8:f::100"];
pub const WEB: [&str; 2] = ["203.0.113.80", "2001:db8:f::80"];
pub const POOL: &str = "[gateway]\npool = ['10.139.0.0/16', 'fd39::/64']\n";
pub const EVERYTHING: &str = "routes = ['0.0.0.0/0', '::/0']\n";

pub fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

/// Router n has 192.168.n.1 and 2001:db8:n::1 on `wlan0`. No daemon runs yet.
pub struct Hotspot {
    pub routers: Vec<Host>,
    pub gateway: Host,
    /// Also holds the operator's key and list, in its folder.
    pub web: Host,
    /// A bridge for each router's radio.
    air: Host,
}

impl Hotspot {
    pub fn new(routers: usize) -> Self {
        let (gateway, web, air) = (Host::new("gateway"), Host::new("web"), Host::new("air"));
        bridge(&web, "eth0");
        web.sh(&format!(
            "ip address add {}/24 dev eth0; ip address add {}/64 dev eth0",
            WEB[0], WEB[1]
        ));
        let uplink = |host: &Host, number: usize| {
            let addresses = [format!("203.0.113.{number}/24"), format!("2001:db8:f::{number}/64")];
            plug(host, "eth0", &addresses.each_ref().map(String::as_str), &web, "eth0");
        };
        uplink(&gateway, 100);
        let router = |n: usize| {
            let router = Host::new(&format!("router{n}"));
            uplink(&router, n);
            bridge(&air, &format!("air{n}"));
            plug(
                &router,
                "wlan0",
                &[&format!("192.168.{n}.1/24"), &format!("2001:db8:{n}::1/64")],
                &air,
                &format!("air{n}"),
            );
            router.sysctl("ipv4/ip_forward", "1");
            router.sysctl("ipv6/conf/all/forwarding", "1");
            for host in [&gateway, &web] {
                host.sh(&format!("ip route add 192.168.{n}.0/24 via 203.0.113.{n}; ip route add 2001:db8:{n}::/64 via 2001:db8:f::{n}"));
            }
            router
        };
        web.sh("hipctl keygen --out operator.pem; touch policy.toml");
        Self { routers: (1..=routers).map(router).collect(), gateway, web, air }
    }

    /// A host on the first router's network, whose addresses end in `number`.
    pub fn client(&self, name: &str, number: u8) -> Host {
        let client = Host::new(name);
        plug(&client, "wlan0", &[], &self.air, "air1");
        self.roam(&client, 1, number);
        client
    }

    pub fn roam(&self, client: &Host, router: usize, number: u8) {
        client.sh("ip address flush dev wlan0 scope global; ip -6 route flush default; ip neighbour flush all");
        self.air.sh(&format!("ip link set {} master air{router}", client.name));
        client.sh(&format!(
            "ip address add 192.168.{router}.{number}/24 dev wlan0; ip route add default via 192.168.{router}.1
             ip address add 2001:db8:{router}::{number}/64 dev wlan0; ip route add default via 2001:db8:{router}::1"
        ));
    }

    /// Runs `hipctl policy`, and signs the list into `www/policy.signed`.
    pub fn policy(&self, arguments: &str) {
        self.web.sh(&format!("hipctl policy {arguments}; hipctl policy sign --key operator.pem --out www/policy.signed"));
    }

    pub fn subscribe(&self, host: &Host) {
        self.policy(&format!("add {} {}", host.name, host.hit));
    }

    pub fn signer(&self) -> Hit {
        self.web.sh("hipctl id --key operator.pem").trim().parse().unwrap()
    }

    /// The keys for a list that is read from the operator's folder.
    pub fn list_in_file(&self) -> String {
        self.list_at(&self.web.path("www/policy.signed").display().to_string())
    }

    pub fn list_at(&self, source: &str) -> String {
        format!(
            "signer = '{}'\nsources = '{source}'\ncache = 'cache/policy.signed'\n",
            self.signer()
        )
    }

    /// Runs nginx on the folder `www`, with more lines for its `server` block.
    pub fn serve_web(&self, lines: &str) -> Process {
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path tmp;"));
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; events {{}}
             http {{ access_log access.log; {} server {{ listen 80; listen [::]:80; root www; {lines} }} }}",
            temporary.concat()
        );
        fs::write(self.web.path("nginx.conf"), config).unwrap();
        let mut nginx = self.web.spawn("exec nginx -p \"$PWD\" -c nginx.conf -e stderr");
        wait_for("nginx", || {
            assert!(!nginx.has_exited());
            self.web.enter(|| TcpStream::connect((WEB[0], 80)).is_ok())
        });
        nginx
    }
}

/// Without multicast snooping, which would hold up neighbour discovery at first.
/// It gets an address of its own. Otherwise it would take that of a port that comes later, and its
/// neighbours would go on sending to the old one.
pub fn bridge(host: &Host, name: &str) {
    static COUNT: AtomicU16 = AtomicU16::new(0);
    let [high, low] = COUNT.fetch_add(1, Ordering::Relaxed).to_be_bytes();
    let address = format!("02:00:00:00:{high:02x}:{low:02x}");
    host.sh(&format!("ip link add {name} address {address} up type bridge mcast_snooping 0"));
}

/// Joins a host to a bridge, by a port that has the host's name.
pub fn plug(host: &Host, link: &str, addresses: &[&str], switch: &Host, bridge: &str) {
    cable((host, link, addresses), (switch, &host.name, &[]));
    switch.sh(&format!("ip link set {} master {bridge}", host.name));
    wait_for("the bridge", || switch.sh(&format!("ip link show {bridge}")).contains("state UP"));
}
