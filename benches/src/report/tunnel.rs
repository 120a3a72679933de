//! Two hosts on a veth pair, with one kind of tunnel between them and IPv6 inside it.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use hip_testkit::lab::{self, Host, Process};

/// The private and public keys of RFC 7748 §6.1.
const X25519_KEYS: [(&str, &str); 2] = [
    (
        "77076d0a7318a57d3c16c17251b26645df4c2f87ebc0992ab177fba51db92c2a",
        "8520f0098930a754748b7ddcb43ef75a0dbf3a0d26381af4eba4a98eaa9b4e6a",
    ),
    (
        "5dab087e624a8a4b79e17f8b83800ee66f3bb1292618b6fd1c2f8b27ff88e0eb",
        "de9edb7d7b7dc1b4d35b61c2ece435373f8343c85b78674dadfc7e146f882b4f",
    ),
];

#[derive(Clone)]
pub(crate) enum Kind {
    Plain,
    /// With the program's flags.
    Wireguard(PathBuf, &'static str),
    Hip {
        settings: &'static str,
        transport: &'static str,
    },
}

pub(crate) struct Tunnel {
    /// The server's address inside the tunnel.
    pub(crate) target: String,
    pub(crate) process_ids: Vec<u32>,
    _processes: Vec<Process>,
    pub(crate) client: Host,
    pub(crate) server: Host,
}

pub(crate) fn disable_offloads(host: &Host, link: &str) {
    host.sh(&format!("ethtool -K {link} tso off tx-udp-segmentation off gro on"));
}

impl Tunnel {
    pub(crate) fn up(kind: &Kind, veth_offload: bool) -> Self {
        let (mut client, mut server) = lab::two_hosts();
        for host in [&client, &server].into_iter().filter(|_| !veth_offload) {
            disable_offloads(host, "eth0");
        }
        let (target, processes, process_ids) = match kind {
            Kind::Plain => ("2001:db8::2".into(), Vec::new(), Vec::new()),
            Kind::Hip { settings, transport } => {
                client.start(&format!(
                    "{settings}\n{}transport = '{transport}'",
                    server.as_peer(&["192.0.2.2"])
                ));
                server.start(&format!("{settings}\n{}", client.as_peer(&[])));
                (
                    server.hit.to_string(),
                    Vec::new(),
                    vec![client.daemon().id(), server.daemon().id()],
                )
            }
            Kind::Wireguard(program, flags) => {
                let processes = vec![
                    wireguard(program, flags, &client, 0),
                    wireguard(program, flags, &server, 1),
                ];
                let ids = processes.iter().map(Process::id).collect();
                ("fd00::2".into(), processes, ids)
            }
        };
        client.sh(&format!("ping -c1 -w30 {target}"));
        Self { target, process_ids, _processes: processes, client, server }
    }
}

fn wireguard(program: &Path, flags: &str, host: &Host, side: usize) -> Process {
    // The control sockets of all tunnels share one folder.
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let (own, other, name) =
        (side + 1, 2 - side, format!("wg{}", COUNT.fetch_add(1, Ordering::Relaxed)));
    let process = host.spawn(&format!("exec '{}' {flags} {name}", program.display()));
    let socket = format!("/var/run/wireguard/{name}.sock");
    lab::wait_for("WireGuard's socket", || Path::new(&socket).exists());

    let (private, public) = (X25519_KEYS[side].0, X25519_KEYS[1 - side].1);
    let settings = format!(
        "set=1\nprivate_key={private}\nlisten_port=51820\npublic_key={public}\n\
         endpoint=192.0.2.{other}:51820\nallowed_ip=fd00::{other}/128\n\n"
    );
    let mut answer = String::new();
    let configured = UnixStream::connect(socket).and_then(|mut stream| {
        stream.write_all(settings.as_bytes())?;
        BufReader::new(stream).read_line(&mut answer)
    });
    assert!(
        configured.is_ok() && answer == "errno=0\n",
        "WireGuard refused its settings: {configured:?} {answer}"
    );
    host.sh(&format!("ip address add fd00::{own}/64 dev {name}; ip link set {name} mtu 1420 up"));
    lab::wait_for("WireGuard's port", || host.sh("ss -uln").contains(":51820"));
    process
}
