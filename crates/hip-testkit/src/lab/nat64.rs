//! tayga on a site's router, and the two ways to tell hosts its prefix.

use std::fs;
use std::net::{Ipv6Addr, SocketAddrV6, UdpSocket};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use nix::net::if_::if_nametoindex;
use nix::sys::socket::{
    AddressFamily, SockFlag, SockProtocol, SockType, setsockopt, socket, sockopt,
};

use super::{Host, Process, wait_for};

const ROUTER_SOLICITATION: u8 = 133;
const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
/// With their codes in RFC 8781 §4. The sites take them in turn.
const PREFIX_LENGTHS: [(u8, u16); 5] = [(96, 0), (40, 4), (64, 1), (48, 3), (56, 2)];

pub struct Nat64 {
    /// Each site has its own, such as `2001:db8:100::/96`.
    pub prefix: String,
    is_advertised: Arc<AtomicBool>,
    _tayga: Process,
}

impl Nat64 {
    pub(super) fn start(router: &Host, number: usize) -> Self {
        let network = Ipv6Addr::new(0x2001, 0xdb8, (number as u16 + 1) << 8, 0, 0, 0, 0, 0);
        let (len, code) = PREFIX_LENGTHS[number % PREFIX_LENGTHS.len()];
        let prefix = format!("{network}/{len}");
        let config = format!(
            "tun-device nat64\nipv4-addr 192.168.255.1\nprefix {prefix}\ndynamic-pool 192.168.255.0/24\n"
        );
        fs::write(router.path("tayga.conf"), config).unwrap();
        router.sysctl("ipv6/conf/all/forwarding", "1");
        router.sh(&format!(
            "tayga -c tayga.conf --mktun; ip link set nat64 up
             ip route add 192.168.255.0/24 dev nat64; ip route add {prefix} dev nat64"
        ));
        let mut tayga = router.spawn("exec tayga -c tayga.conf -d");
        wait_for("tayga", || {
            assert!(!tayga.has_exited());
            router.sh("ip link show nat64").contains("LOWER_UP")
        });

        // It names no default router and no addresses, which the hosts have already.
        let header = [134, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
        let option = [&[38, 2], &(1800 | code).to_be_bytes()[..], &network.octets()[..12]].concat();
        let (socket, lan) = router.enter(|| (icmp_socket(), if_nametoindex("lan").unwrap()));
        let is_advertised = Arc::new(AtomicBool::new(true));
        let (message, is_on) = ([&header[..], &option].concat(), Arc::downgrade(&is_advertised));
        std::thread::spawn(move || advertise(&socket, lan, &message, &is_on));
        Self { prefix, is_advertised, _tayga: tayga }
    }

    pub fn stop_advertising(&self) {
        self.is_advertised.store(false, Ordering::Relaxed);
    }

    /// Runs BIND as a DNS64 server on `router`, for as long as the result is kept.
    pub fn serve_dns64(&self, router: &Host) -> Process {
        let config = format!(
            "options {{
                pid-file none; session-keyfile none; dnssec-validation no; empty-zones-enable no;
                allow-query {{ any; }};
                listen-on {{ none; }}; listen-on-v6 {{ any; }}; dns64 {} {{ }};
            }};
            controls {{ }};",
            self.prefix
        );
        fs::write(router.path("named.conf"), config).unwrap();
        let named = router.spawn("exec named -g -n 1 -c \"$PWD/named.conf\"");
        named.wait_for_output("all zones loaded");
        named
    }
}

/// A raw socket, in the type that has the calls for datagrams.
fn icmp_socket() -> UdpSocket {
    let raw =
        socket(AddressFamily::Inet6, SockType::Raw, SockFlag::SOCK_CLOEXEC, SockProtocol::IcmpV6);
    let socket = UdpSocket::from(raw.unwrap());
    setsockopt(&socket, sockopt::Ipv6MulticastHops, &255).unwrap();
    socket.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
    socket
}

/// Answers solicitations until the site is gone.
fn advertise(socket: &UdpSocket, lan: u32, message: &[u8], is_on: &Weak<AtomicBool>) {
    while let Some(is_on) = is_on.upgrade() {
        let mut kind = [0];
        let is_solicited = socket.recv(&mut kind).is_ok() && kind == [ROUTER_SOLICITATION];
        if is_solicited && is_on.load(Ordering::Relaxed) {
            socket.send_to(message, SocketAddrV6::new(ALL_NODES, 0, 0, lan)).ok();
        }
    }
}
