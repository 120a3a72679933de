//! One kind of tunnel between hosts of the lab. IPv6 runs inside it, but IPv4 inside Nebula.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use hip_testkit::lab::{self, Host, Process};

use crate::measure;
use crate::programs::Build;

/// Private and public keys: those of RFC 7748 §6.1, and the first iteration of its §5.2.
const X25519_KEYS: [(&str, &str); 3] = [
    (
        "77076d0a7318a57d3c16c17251b26645df4c2f87ebc0992ab177fba51db92c2a",
        "8520f0098930a754748b7ddcb43ef75a0dbf3a0d26381af4eba4a98eaa9b4e6a",
    ),
    (
        "5dab087e624a8a4b79e17f8b83800ee66f3bb1292618b6fd1c2f8b27ff88e0eb",
        "de9edb7d7b7dc1b4d35b61c2ece435373f8343c85b78674dadfc7e146f882b4f",
    ),
    (
        "0900000000000000000000000000000000000000000000000000000000000000",
        "422c8e7a6227d7bca1350b3e2bb7279f7897b87bb6854b783c60e80311ae3079",
    ),
];
const WIREGUARD_PORT: u16 = 51820;
const NEBULA_PORT: u16 = 4242;

#[derive(Clone)]
pub(crate) enum Kind {
    /// On the link of [`lab::two_hosts`].
    Plain,
    /// With the program's flags.
    Wireguard(PathBuf, &'static str),
    Nebula(PathBuf),
    /// `peer_keys` go in the client's entry for each server.
    Hip {
        build: Build,
        settings: &'static str,
        peer_keys: &'static str,
    },
}

impl Kind {
    pub(crate) fn hip(settings: &'static str) -> Self {
        Self::Hip { build: Build::OURS, settings, peer_keys: "" }
    }

    pub(crate) fn hip_with_peer(peer_keys: &'static str) -> Self {
        Self::Hip { build: Build::OURS, settings: "", peer_keys }
    }
}

/// A host, and the IPv4 address at which the client reaches it outside the tunnel.
pub(crate) type Server<'a> = (&'a mut Host, &'a str);

/// A client's tunnels to one or two servers. Only the client is told the others' addresses.
pub(crate) struct Star {
    /// The servers' addresses inside.
    pub(crate) targets: Vec<String>,
    /// The client's comes first.
    process_ids: Vec<u32>,
    _processes: Vec<Process>,
}

impl Star {
    pub(crate) fn up(kind: &Kind, client: &mut Host, servers: &mut [Server<'_>]) -> Self {
        let this = match kind {
            Kind::Plain => Self::of(vec!["2001:db8::2".into()], Vec::new()),
            Kind::Hip { build, settings, peer_keys } => {
                build
                    .install(servers.iter_mut().map(|(host, _)| &mut **host).chain([&mut *client]));
                Self::of_hipd(client, servers, settings, peer_keys)
            }
            Kind::Wireguard(program, flags) => Self::of_wireguard(client, servers, program, flags),
            Kind::Nebula(program) => Self::of_nebula(client, servers, program),
        };
        for target in &this.targets {
            measure::wait_for_reply(client, target);
        }
        this
    }

    fn of(targets: Vec<String>, processes: Vec<Process>) -> Self {
        Self {
            targets,
            process_ids: processes.iter().map(Process::id).collect(),
            _processes: processes,
        }
    }

    fn of_hipd(
        client: &mut Host,
        servers: &mut [Server<'_>],
        settings: &str,
        peer_keys: &str,
    ) -> Self {
        let entry =
            |(host, address): &Server<'_>| format!("{}{peer_keys}\n", host.as_peer(&[address]));
        client.start(&format!("{settings}\n{}", servers.iter().map(entry).collect::<String>()));
        let (mut targets, mut process_ids) = (Vec::new(), vec![client.daemon().id()]);
        for (host, _) in servers {
            host.start(&format!("{settings}\n{}", client.as_peer(&[])));
            targets.push(host.hit.to_string());
            process_ids.push(host.daemon().id());
        }
        Self { targets, process_ids, _processes: Vec::new() }
    }

    /// The client is host 1, at fd00::1, and the servers follow.
    fn of_wireguard(client: &Host, servers: &[Server<'_>], program: &Path, flags: &str) -> Self {
        let peer = |number: usize| {
            format!("public_key={}\nallowed_ip=fd00::{number}/128\n", X25519_KEYS[number - 1].1)
        };
        let (mut targets, mut processes, mut peers) = (Vec::new(), Vec::new(), String::new());
        for ((host, address), number) in servers.iter().zip(2..) {
            processes.push(wireguard(program, flags, host, number, &peer(1)));
            targets.push(format!("fd00::{number}"));
            peers += &format!("{}endpoint={address}:{WIREGUARD_PORT}\n", peer(number));
        }
        processes.insert(0, wireguard(program, flags, client, 1, &peers));
        Self::of(targets, processes)
    }

    /// The client is host 1, at 10.99.0.1, and holds the authority's key.
    fn of_nebula(client: &Host, servers: &[Server<'_>], program: &Path) -> Self {
        let tool = program.with_file_name("nebula-cert");
        client.sh(&format!("'{}' ca -name lab", tool.display()));
        let start = |host: &Host, number: usize, addresses: &str| {
            let [authority, key] = ["ca.crt", "ca.key"].map(|file| client.path(file));
            host.sh(&format!(
                "'{}' sign -ca-crt {authority:?} -ca-key {key:?} -name own -ip 10.99.0.{number}/24",
                tool.display()
            ));
            // It has no lighthouse, and so talks only to these addresses. Its firewall is closed by default.
            let config = format!(
                "pki: {{ ca: {authority:?}, cert: own.crt, key: own.key }}\n\
                 static_host_map: {{ {addresses} }}\n\
                 listen: {{ host: 0.0.0.0, port: {NEBULA_PORT} }}\n\
                 firewall: {{ inbound: [{{ port: any, proto: any, host: any }}], outbound: [{{ port: any, proto: any, host: any }}] }}\n"
            );
            fs::write(host.path("nebula.yml"), config).expect("the host's folder is writable");
            let process = host.spawn(&format!("exec '{}' -config nebula.yml", program.display()));
            lab::wait_for("Nebula's route", || host.sh("ip route").contains("10.99.0.0/24"));
            process
        };
        let (mut targets, mut processes, mut addresses) = (Vec::new(), Vec::new(), Vec::new());
        for ((host, address), number) in servers.iter().zip(2..) {
            processes.push(start(host, number, ""));
            targets.push(format!("10.99.0.{number}"));
            addresses.push(format!("'10.99.0.{number}': ['{address}:{NEBULA_PORT}']"));
        }
        processes.insert(0, start(client, 1, &addresses.join(", ")));
        Self::of(targets, processes)
    }
}

pub(crate) struct Tunnel {
    /// The server's address inside the tunnel.
    pub(crate) target: String,
    /// The client's, and the server's.
    pub(crate) process_ids: Vec<u32>,
    _star: Star,
    pub(crate) client: Host,
    pub(crate) server: Host,
}

pub(crate) fn disable_offloads(host: &Host, link: &str) {
    host.sh(&format!("ethtool -K {link} tso off tx-udp-segmentation off gro on"));
}

impl Tunnel {
    /// On a veth pair.
    pub(crate) fn up(kind: &Kind, veth_offload: bool) -> Self {
        let (client, server) = lab::two_hosts();
        for host in [&client, &server].into_iter().filter(|_| !veth_offload) {
            disable_offloads(host, "eth0");
        }
        Self::between(kind, client, server, "192.0.2.2")
    }

    pub(crate) fn between(kind: &Kind, mut client: Host, mut server: Host, address: &str) -> Self {
        let star = Star::up(kind, &mut client, &mut [(&mut server, address)]);
        let (target, process_ids) = (star.targets[0].clone(), star.process_ids.clone());
        Self { target, process_ids, _star: star, client, server }
    }
}

fn wireguard(program: &Path, flags: &str, host: &Host, number: usize, peers: &str) -> Process {
    // The control sockets of all tunnels share one folder.
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let name = format!("wg{}", COUNT.fetch_add(1, Ordering::Relaxed));
    let process = host.spawn(&format!("exec '{}' {flags} {name}", program.display()));
    let socket = format!("/var/run/wireguard/{name}.sock");
    lab::wait_for("WireGuard's socket", || Path::new(&socket).exists());

    let private = X25519_KEYS[number - 1].0;
    let settings = format!("set=1\nprivate_key={private}\nlisten_port={WIREGUARD_PORT}\n{peers}\n");
    let mut answer = String::new();
    let configured = UnixStream::connect(socket).and_then(|mut stream| {
        stream.write_all(settings.as_bytes())?;
        BufReader::new(stream).read_line(&mut answer)
    });
    assert!(
        configured.is_ok() && answer == "errno=0\n",
        "WireGuard refused its settings: {configured:?} {answer}"
    );
    host.sh(&format!(
        "ip address add fd00::{number}/64 dev {name}; ip link set {name} mtu 1420 up"
    ));
    lab::wait_for("WireGuard's port", || {
        host.sh("ss -uln").contains(&format!(":{WIREGUARD_PORT}"))
    });
    process
}
