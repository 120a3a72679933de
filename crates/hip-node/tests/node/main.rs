//! Whole nodes in one process, with no TUN device and no netlink.

mod platform;
mod presence;

use std::cell::Cell;
use std::net::{Ipv6Addr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use hip_config::Config;
use hip_control::protocol::{Reloaded, Request, Response, Status};
use hip_node::{Driver, Handle, Reload, Setup};
use hip_tunnel::{Options, Queues, Tunnel};
use hip_wire::Hit;
use tempfile::TempDir;
use tokio::net::UdpSocket;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::{JoinHandle, LocalSet};

use self::platform::{Loopback, MemoryDevice};

const EXPERIMENTAL_PROTOCOL: u8 = 253;

struct Host {
    folder: TempDir,
    hit: Hit,
    address: SocketAddr,
    handle: Handle,
    task: JoinHandle<anyhow::Result<()>>,
    is_broken: Rc<Cell<bool>>,
    is_cut: Rc<Cell<bool>>,
    sender: UnboundedSender<Vec<u8>>,
    receiver: UnboundedReceiver<Vec<u8>>,
}

fn config(folder: &TempDir, text: &str) -> Config {
    let text = format!("identity = 'identity.pem'\n{text}");
    Config::parse(&text, &folder.path().join("hipd.toml")).unwrap()
}

impl Host {
    async fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let config = config(&folder, "");
        let setup = Setup::load(&config).unwrap();
        let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let (hit, address) = (setup.own().hit, socket.local_addr().unwrap());
        let (sender, from_applications) = mpsc::unbounded_channel();
        let (to_applications, receiver) = mpsc::unbounded_channel();
        let (tunnel, queues) = (Tunnel::new(hit, Options::default()), Queues::default());
        let is_cut = Rc::new(Cell::new(false));
        let network = Loopback {
            socket,
            is_cut: is_cut.clone(),
            tunnel,
            queues,
            from_applications,
            to_applications,
        };
        let device = MemoryDevice::default();
        let is_broken = device.is_broken.clone();
        let (node, handle) = Driver::start(setup, config, network, Some(device)).unwrap();
        let task = tokio::task::spawn_local(node.run());
        Self { folder, hit, address, handle, task, is_broken, is_cut, sender, receiver }
    }

    fn as_peer(&self, name: &str) -> String {
        format!(
            "[[peer]]\nname = '{name}'\nhit = '{}'\naddresses = ['{}']\n",
            self.hit, self.address
        )
    }

    async fn reload(&self, text: &str) -> Response<Reloaded> {
        let config = config(&self.folder, text);
        self.handle.reload(Ok(Reload { config, needs_restart: Vec::new() })).await
    }

    /// Each peer's name and state.
    async fn peers(&self) -> Vec<String> {
        let status: Status = self.handle.request(Request::Status).await.unwrap();
        status.peers.iter().map(|peer| format!("{} {}", peer.label(), peer.state)).collect()
    }

    async fn reach(&self, other: &mut Self, text: &[u8]) {
        let len = text.len().try_into().unwrap();
        let header = hip_esp::beet::header(self.hit, other.hit, EXPERIMENTAL_PROTOCOL, len, 0);
        let packet = [&header[..], text].concat();
        self.sender.send(packet.clone()).unwrap();
        assert_eq!(other.receiver.recv().await, Some(packet));
    }
}

fn with_two_connected_hosts(test: impl AsyncFnOnce(Host, Host)) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    LocalSet::new().block_on(&runtime, async {
        let whole = async {
            let (a, mut b) = (Host::start().await, Host::start().await);
            assert_eq!(a.reload(&b.as_peer("b")).await.unwrap().added, ["b"]);
            b.reload(&a.as_peer("a")).await.unwrap();
            a.reach(&mut b, b"first").await;
            test(a, b).await
        };
        tokio::time::timeout(Duration::from_secs(60), whole).await.expect("the test is stuck")
    });
}

#[test]
fn a_packet_starts_an_association_and_arrives() {
    with_two_connected_hosts(async |mut a, b| {
        b.reach(&mut a, b"answer").await;
        assert_eq!(a.peers().await, ["b established"]);
        assert_eq!(
            b.handle.name_of(Ipv6Addr::from(a.hit).into()).await.unwrap().as_deref(),
            Some("a")
        );
    });
}

#[test]
fn a_reload_that_the_device_refuses_changes_nothing() {
    with_two_connected_hosts(async |a, mut b| {
        a.is_broken.set(true);
        let refusal = a.reload("").await.unwrap_err();
        assert_eq!(refusal.error, "the device is broken; the old config stays in force");
        assert_eq!(a.peers().await, ["b established"]);
        a.reach(&mut b, b"still").await;

        a.is_broken.set(false);
        assert_eq!(a.reload("").await.unwrap().removed, ["b"]);
        assert!(a.peers().await.is_empty());
    });
}

#[test]
fn a_shutdown_closes_the_associations_and_stops_the_handle() {
    with_two_connected_hosts(async |a, b| {
        let mut events = b.handle.events().subscribe();
        a.handle.shut_down().await;
        a.task.await.unwrap().unwrap();
        while events.recv().await.unwrap().event != "closed" {}
        assert!(a.handle.ping().await.is_err());
    });
}
