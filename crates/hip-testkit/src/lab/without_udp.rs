//! Routers that pass no UDP: one that passes TCP 443 alone, and one that has only a proxy, tinyproxy.

use std::fs;

use super::{Host, Process, wait_for};

/// The proxy, as its site's hosts write it.
pub const PROXY: &str = "http://user:s%65same@192.168.1.1:3128";
/// Only the proxy knows this name of the hub.
pub const HUB_NAME: &str = "hub.example.org";

/// Silently drops the UDP that `router` would forward, also of flows that it knows.
pub fn block_udp(router: &Host) {
    restrict(router, "meta l4proto udp drop");
}

pub fn unblock_udp(router: &Host) {
    router.nft("delete table inet restricted");
}

pub fn pass_only_https(router: &Host) {
    restrict(router, "tcp dport 443 accept; tcp sport 443 accept; drop");
}

/// Forwards nothing, and runs [`PROXY`]. `router` is a NAT's.
pub(super) fn start_proxy(router: &Host) -> Process {
    restrict(router, "drop");
    router.nft("insert rule ip t input meta l4proto tcp ct state established accept");
    let config = "Port 3128\nListen 192.168.1.1\nConnectPort 443\nBasicAuth user sesame\n";
    fs::write(router.path("proxy.conf"), config).unwrap();
    set_address_of_name(router, "203.0.113.2");
    let mut proxy = router.spawn(
        "exec unshare -m sh -ec 'mount --bind hosts /etc/hosts; exec tinyproxy -d -c proxy.conf'",
    );
    wait_for("tinyproxy", || {
        assert!(!proxy.has_exited());
        router.sh("ss -tln").contains(":3128")
    });
    proxy
}

/// Changes where the proxy finds [`HUB_NAME`].
pub fn set_address_of_name(router: &Host, address: &str) {
    fs::write(router.path("hosts"), format!("{address} {HUB_NAME}\n")).unwrap();
}

fn restrict(router: &Host, rules: &str) {
    let hook = "type filter hook forward priority -10";
    router.nft(&format!("table inet restricted {{ chain passing {{ {hook}; {rules}; }}; }}"));
}
