//! A client with three networks to choose from, a router, and a dual-stack server.

use super::{Host, Link, cable};

pub const SERVER_V4: &str = "203.0.113.2";
pub const SERVER_V6: &str = "2001:db8:f::2";
/// Where the server sees the client behind the NAT.
pub const NAT_ADDRESS: &str = "203.0.113.1";

/// One way for the client to be online.
#[derive(Clone, Copy)]
pub struct Attachment {
    pub link: &'static str,
    pub address: &'static str,
    gateway: &'static str,
    prefix_len: u8,
}

pub const HOME: Attachment =
    Attachment { link: "eth0", address: "192.0.2.2", gateway: "192.0.2.1", prefix_len: 24 };
pub const HOME_V6: Attachment =
    Attachment { link: "eth0", address: "2001:db8:1::2", gateway: "2001:db8:1::1", prefix_len: 64 };
pub const CELL: Attachment =
    Attachment { link: "wwan0", address: "198.51.100.2", gateway: "198.51.100.1", prefix_len: 24 };
pub const CELL_V6: Attachment = Attachment {
    link: "wwan0",
    address: "2001:db8:2::2",
    gateway: "2001:db8:2::1",
    prefix_len: 64,
};
/// Behind a NAT that picks random ports.
pub const CAFE: Attachment =
    Attachment { link: "wlan0", address: "192.168.1.2", gateway: "192.168.1.1", prefix_len: 24 };

impl Attachment {
    /// These three give lines for `ip -batch`.
    pub fn add_address(&self) -> String {
        format!("address add {}/{} dev {}\n", self.address, self.prefix_len, self.link)
    }

    pub fn add_route(&self, metric: u32) -> String {
        format!("route replace default via {} dev {} metric {metric}\n", self.gateway, self.link)
    }

    pub fn remove(&self) -> String {
        let route = format!("route del default via {} dev {}\n", self.gateway, self.link);
        format!("{route}address del {}/{} dev {}\n", self.address, self.prefix_len, self.link)
    }
}

pub struct Roaming {
    pub client: Host,
    pub router: Host,
    pub server: Host,
}

impl Roaming {
    /// The client begins with these attachments, in the order of its routes. No daemon runs yet.
    pub fn new(attachments: &[Attachment]) -> Self {
        Self::linked_by(cable, attachments)
    }

    /// [`Roaming::new`], where `link` joins the server to the router.
    pub fn linked_by(link: Link, attachments: &[Attachment]) -> Self {
        let (client, router, server) =
            (Host::new("client"), Host::new("router"), Host::new("server"));
        cable((&client, "eth0", &[]), (&router, "eth0", &["192.0.2.1/24", "2001:db8:1::1/64"]));
        cable(
            (&client, "wwan0", &[]),
            (&router, "wwan0", &["198.51.100.1/24", "2001:db8:2::1/64"]),
        );
        cable((&client, "wlan0", &[]), (&router, "wlan0", &["192.168.1.1/24"]));
        link(
            (&server, "eth0", &["203.0.113.2/24", "2001:db8:f::2/64"]),
            (&router, "wan", &["203.0.113.1/24", "203.0.113.3/24", "2001:db8:f::1/64"]),
        );
        server.sh("ip route add 192.0.2.0/24 via 203.0.113.1; ip route add 198.51.100.0/24 via 203.0.113.1; ip -6 route add default via 2001:db8:f::1");
        router.sysctl("ipv4/ip_forward", "1");
        router.sysctl("ipv6/conf/all/forwarding", "1");
        router.nft(
            "add table inet t; add chain inet t nat { type nat hook postrouting priority 100; }
             add chain inet t faults { type filter hook forward priority 0; }
             add chain inet t spoofing { type filter hook forward priority 1; }
             add rule inet t spoofing iifname eth0 ip saddr != 192.0.2.0/24 drop
             add rule inet t spoofing iifname eth0 ip6 saddr != 2001:db8:1::/64 drop
             add rule inet t spoofing iifname wwan0 ip saddr != 198.51.100.0/24 drop
             add rule inet t spoofing iifname wwan0 ip6 saddr != 2001:db8:2::/64 drop",
        );
        let this = Self { client, router, server };
        this.rebind_nat(NAT_ADDRESS);
        for (attachment, metric) in attachments.iter().zip(100..) {
            this.change(&(attachment.add_address() + &attachment.add_route(metric)));
        }
        this
    }

    /// [`Roaming::new`], with the client connected. `peer_keys` go in its entry for the server.
    pub fn connected(attachments: &[Attachment], settings: &str, peer_keys: &str) -> Self {
        let mut this = Self::new(attachments);
        let address = if attachments[0].address.contains(':') { SERVER_V6 } else { SERVER_V4 };
        this.server.start(&format!("{settings}\n{}", this.client.as_peer(&[])));
        this.client.start(&format!("{settings}\n{}{peer_keys}", this.server.as_peer(&[address])));
        this.client.ping(&this.server);
        // The client may need the server's other family for its next move.
        super::wait_for("the server's addresses", || {
            this.client.status_of(&this.server)["locators"][1].is_object()
        });
        this
    }

    /// Runs lines of `ip -batch` on the client.
    pub fn change(&self, batch: &str) {
        self.client.sh(&format!("printf '{batch}' | ip -batch -"));
    }

    /// The old address goes before the new one comes.
    pub fn move_client(&self, from: Attachment, to: Attachment) {
        self.change(&[from.remove(), to.add_address(), to.add_route(100)].concat());
    }

    /// Has the router drop what each expression matches, in place of any earlier faults.
    pub fn drop_silently(&self, expressions: &[&str]) {
        let rules: String = expressions
            .iter()
            .map(|expression| format!("; add rule inet t faults {expression} drop"))
            .collect();
        self.router.nft(&format!("flush chain inet t faults{rules}"));
    }

    pub fn cut(&self, attachment: Attachment) {
        self.drop_silently(&[
            &format!("iifname {}", attachment.link),
            &format!("oifname {}", attachment.link),
        ]);
    }

    /// Makes the NAT forget its flows, and use `address` from now on.
    pub fn rebind_nat(&self, address: &str) {
        self.router.nft(&format!("flush chain inet t nat; add rule inet t nat iifname wlan0 snat ip to {address} fully-random"));
        self.router.sh("conntrack -F");
    }

    /// The client's address and port, as the server has them.
    pub fn client_seen_at(&self) -> String {
        self.server.status_of(&self.client)["remote"].as_str().unwrap_or_default().to_owned()
    }

    #[track_caller]
    pub fn wait_until_seen_at(&self, address: &str) {
        super::wait_for(address, || {
            self.client_seen_at().trim_start_matches('[').starts_with(address)
        });
    }
}
