//! The checks of this host.

use std::fs::{self, OpenOptions};
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

use hip_config::Config;
use hip_control::protocol::Host;
use hip_linux::{Inventory, sysctl};
use hip_wire::Hit;

use super::{Findings, Verdict};

const CAP_NET_ADMIN: u32 = 12;

/// What would keep hipd from starting.
pub(super) fn check_stopped(findings: &mut Findings, config: &Config) {
    let address = config.listen.first().copied().unwrap_or(Ipv4Addr::UNSPECIFIED.into());
    findings.add_result(
        "port",
        match UdpSocket::bind((address, config.port)) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => Err(format!(
                "UDP port {} is taken; `ss -ulnp` shows by whom; stop that program or set `port`",
                config.port
            )),
            _ => Ok(format!("UDP port {} is free", config.port)),
        },
    );
    if config.interface.is_none() {
        return;
    }
    findings.add_result("tun", match OpenOptions::new().read(true).write(true).open("/dev/net/tun") {
        Err(error) if error.kind() != ErrorKind::PermissionDenied => {
            Err(format!("/dev/net/tun is unusable ({error}); run `modprobe tun`, or give the container that device"))
        }
        _ => Ok("/dev/net/tun is there".into()),
    });
    findings.add_result(
        "ipv6",
        match sysctl::read("ipv6/conf/default/disable_ipv6") {
            None => {
                Err("the kernel has no IPv6, which HITs need; boot without ipv6.disable=1".into())
            }
            Some(0) => Ok("IPv6 is enabled".into()),
            Some(_) if is_read_only("/proc/sys/net/ipv6/conf/default/disable_ipv6") => Err(
                "IPv6, which HITs need, is disabled and /proc/sys is read-only; give the container \
                 net.ipv6.conf.default.disable_ipv6=0".into()
            ),
            Some(_) => {
                Ok("IPv6 is disabled by sysctl; hipd enables it on its own interface alone".into())
            }
        },
    );

    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let has_net_admin = |set: &str| {
        let bits = status
            .lines()
            .find_map(|line| u64::from_str_radix(line.strip_prefix(set)?.trim(), 16).ok());
        bits.is_none_or(|bits| bits >> CAP_NET_ADMIN & 1 == 1)
    };
    if !has_net_admin("CapBnd:") {
        findings.add(
            "privilege",
            Verdict::Problem,
            "not even root has CAP_NET_ADMIN here; give it to the container or the service",
        );
    } else if !has_net_admin("CapEff:") {
        findings.add(
            "privilege",
            Verdict::Warning,
            "this user lacks CAP_NET_ADMIN; start hipd with sudo",
        );
    }
}

fn is_read_only(path: &str) -> bool {
    let opened = OpenOptions::new().write(true).open(path);
    opened.is_err_and(|error| error.kind() == ErrorKind::ReadOnlyFilesystem)
}

pub(super) fn check_running(findings: &mut Findings, host: &Host) {
    findings.add(
        "daemon",
        Verdict::Ok,
        format!("hipd {} runs with the HIT {}", host.version, host.hit),
    );
    host.warnings.iter().for_each(|warning| findings.add("daemon", Verdict::Warning, warning));
    host.problems.iter().for_each(|problem| findings.add("kernel", Verdict::Problem, problem));
    let inventory = Inventory::read(host.interface.as_deref()).unwrap_or_default();
    let link_local: Vec<&str> = inventory.link_local_links().collect();
    if host.addresses.is_empty() && !link_local.is_empty() {
        let links = link_local.join(", ");
        findings.add("uplink", Verdict::Ok, format!("only link-local addresses, on {links}"));
    } else if host.addresses.is_empty() {
        findings.add(
            "uplink",
            Verdict::Problem,
            "no link has a usable address; check the cable, DHCP, `listen` and [uplinks]",
        );
    } else {
        let addresses: Vec<_> = host.addresses.iter().map(IpAddr::to_string).collect();
        findings.add("uplink", Verdict::Ok, addresses.join(", "));
    }
    // The higher of the two settings holds, and 1 is the strict one.
    let mode = |link: &str| sysctl::read(&sysctl::of_link(true, link, "rp_filter"));
    let is_strict = |link: &&str| mode("all").max(mode(link)) == Some(1);
    let uplinks: Vec<&str> = inventory.ipv4_uplinks().collect();
    if let Some(link) = uplinks.iter().copied().find(is_strict).filter(|_| uplinks.len() > 1) {
        let message = format!(
            "strict reverse-path filtering on {link} drops what arrives while it is the spare uplink; \
             set net.ipv4.conf.all.rp_filter=2"
        );
        findings.add("uplink", Verdict::Warning, message);
    }
    if let (Some(interface), Ok(hit)) = (&host.interface, host.hit.parse()) {
        findings.add_result("interface", check_interface(interface, hit));
        findings.add_result(
            "guard",
            match host.guard {
                true => Ok("nftables keeps HITs off the other interfaces".into()),
                false => {
                    Err("nftables refuses our tables, so a plain packet can pose as a peer".into())
                }
            },
        );
    }
}

fn check_interface(interface: &str, hit: Hit) -> Result<String, String> {
    let lacks_hit = |_| {
        format!(
            "{interface} is down or has lost the HIT; run `ip link set {interface} up`, or restart hipd"
        )
    };
    UdpSocket::bind((Ipv6Addr::from(hit), 0)).map_err(lacks_hit)?;
    // Connecting sends nothing, and shows which source the route gives.
    let socket = UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).map_err(lacks_hit)?;
    match socket.connect((Hit::PREFIX, 9)).and_then(|()| socket.local_addr()) {
        Ok(source) if source.ip() == Ipv6Addr::from(hit) => {
            Ok(format!("{interface} has the HIT and the route"))
        }
        _ => Err(format!(
            "HITs are not routed to {interface}; look at `ip -6 route` and `ip -6 rule`, or restart hipd"
        )),
    }
}
