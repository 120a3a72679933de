//! The real programs on hosts made of network namespaces. Everything ends with the value that owns it.

mod capture;
pub mod flood;
mod host;
pub mod hotspot;
pub mod hub;
pub mod internet;
mod manager;
mod nat64;
pub mod peer_pool;
pub mod port_mapper;
mod process;
pub mod roaming;
mod site;
mod transfer;
pub mod without_udp;

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::time::{Duration, Instant};

pub use self::capture::Capture;
pub use self::host::Host;
pub use self::manager::Manager;
pub use self::process::{Outcome, Process};
pub use self::transfer::Transfer;

/// Far longer than anything takes, so that only a real failure runs into it.
pub const TIMEOUT: Duration = Duration::from_secs(60);

#[track_caller]
pub fn wait_for(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TIMEOUT, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// One of our programs, from the build that the running test or benchmark belongs to.
pub fn program(name: &str) -> PathBuf {
    let own = std::env::current_exe().unwrap();
    let found =
        own.ancestors().skip(1).take(2).map(|folder| folder.join(name)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{name} is not built; run cargo with --workspace"))
}

/// What joins two hosts, as [`cable`] does.
pub type Link = fn((&Host, &str, &[&str]), (&Host, &str, &[&str]));

/// Joins two hosts with a veth pair, and gives each end its addresses.
pub fn cable(
    (a, a_link, a_addresses): (&Host, &str, &[&str]),
    (b, b_link, b_addresses): (&Host, &str, &[&str]),
) {
    a.sh(&format!(
        "ip link add {a_link} type veth peer name {b_link} netns {}",
        b.namespace_path()
    ));
    for (host, link, addresses) in [(a, a_link, a_addresses), (b, b_link, b_addresses)] {
        host.sh(&format!("ip link set {link} up"));
        for address in addresses {
            host.sh(&format!("ip address add {address} dev {link}"));
        }
    }
    for (host, link) in [(a, a_link), (b, b_link)] {
        wait_for("the link", || host.sh(&format!("ip link show {link}")).contains("state UP"));
    }
}

/// Gives `site` all of 198.18.0.0/15, which `neighbour` then reaches through `gateway`.
pub fn host_many_addresses(site: &Host, neighbour: &Host, gateway: &str) {
    site.sh("ip route add local 198.18.0.0/15 dev lo");
    neighbour.sh(&format!("ip route add 198.18.0.0/15 via {gateway}"));
}

/// One of the addresses of [`host_many_addresses`].
pub fn many_addresses(number: u32) -> IpAddr {
    Ipv4Addr::from_bits(Ipv4Addr::new(198, 18, 0, 0).to_bits() + number).into()
}

/// `a` at 192.0.2.1 and 2001:db8::1, and `b` at the same with 2, both on `eth0`. No daemon runs yet.
pub fn two_hosts() -> (Host, Host) {
    let (a, b) = (Host::new("a"), Host::new("b"));
    cable(
        (&a, "eth0", &["192.0.2.1/24", "2001:db8::1/64"]),
        (&b, "eth0", &["192.0.2.2/24", "2001:db8::2/64"]),
    );
    (a, b)
}

/// [`two_hosts`], running with `settings`, each the other's peer over IPv4.
pub fn two_peers(settings: &str) -> (Host, Host) {
    let (mut a, mut b) = two_hosts();
    a.start(&format!("{settings}\n{}", b.as_peer(&["192.0.2.2"])));
    b.start(&format!("{settings}\n{}", a.as_peer(&["192.0.2.1"])));
    (a, b)
}
