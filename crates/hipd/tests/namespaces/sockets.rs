//! hip-node's sockets against the kernel's, behind the real daemon.

use std::io::ErrorKind;
use std::net::Ipv6Addr;

use hip_node::{Address, Builder, Node, Peer, TcpStream};
use hip_testkit::lab::hub::{HUB_ADDRESS, HubTopology, Site};
use hip_testkit::lab::{Host, TIMEOUT, program, two_hosts};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpSocket, UdpSocket};

type Ends = (TcpStream, tokio::net::TcpStream);

/// Runs a test on a node that takes the place of this host's daemon.
pub(crate) fn with_node(host: &Host, builder: Builder, test: impl AsyncFnOnce(&Node) + Send) {
    host.enter(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let builder = builder.identity_file(host.path("identity.pem")).port(10500);
            let node = builder.start().await.unwrap();
            tokio::time::timeout(TIMEOUT, test(&node)).await.expect("the test is stuck");
            node.close().await;
        })
    })
}

async fn accept_from(node: &Node, kernel: &Host) -> Ends {
    let caller = kernel.enter(|| TcpSocket::new_v6().unwrap());
    let listener = node.listen(22).unwrap();
    let calling = caller.connect((Ipv6Addr::from(node.hit()), 22).into()).await.unwrap();
    let (accepted, from) = listener.accept().await.unwrap();
    assert_eq!(from, Address { hit: kernel.hit, port: calling.local_addr().unwrap().port() });
    (accepted, calling)
}

/// One stream that the kernel opens, and one that the node opens.
pub(crate) async fn open_streams(node: &Node, kernel: &Host) -> [Ends; 2] {
    let accepted = accept_from(node, kernel).await;
    let server = kernel.enter(|| TcpSocket::new_v6().unwrap());
    server.bind(kernel.at_hit(80)).unwrap();
    let server = server.listen(1).unwrap();
    let connected = node.connect(kernel.hit, 80).await.unwrap();
    [accepted, (connected, server.accept().await.unwrap().0)]
}

async fn transfer(from: &mut (impl AsyncWrite + Unpin), to: &mut (impl AsyncRead + Unpin)) {
    let data: Vec<u8> = (0..200_000).map(|index| (index % 251) as u8).collect();
    let mut arrived = vec![0; data.len()];
    tokio::try_join!(from.write_all(&data), to.read_exact(&mut arrived)).unwrap();
    assert!(arrived == data);
}

/// The kernel sends first, so the node has to be within reach.
pub(crate) async fn converse(streams: &mut [Ends]) {
    for (ours, theirs) in streams {
        transfer(theirs, ours).await;
        transfer(ours, theirs).await;
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_node_talks_to_kernel_sockets_and_moves() {
    let (a, mut b) = two_hosts();
    b.start(&format!("{}allow = ['tcp/80', 'udp/5000']", a.as_peer(&["192.0.2.1"])));
    let mut last = None;
    with_node(&a, Node::builder().peer("b", b.hit, "192.0.2.2"), async |node| {
        let mut streams = open_streams(node, &b).await;
        converse(&mut streams).await;
        assert_eq!(node.connect("b", 81).await.unwrap_err().kind(), ErrorKind::ConnectionRefused);

        let theirs = b.enter(|| std::net::UdpSocket::bind(b.at_hit(5000)).unwrap());
        theirs.set_nonblocking(true).unwrap();
        let (ours, theirs) = (node.udp(0).unwrap(), UdpSocket::from_std(theirs).unwrap());
        let (server, mut buffer) = (Address { hit: b.hit, port: 5000 }, [0; 100]);
        ours.send_to(b"question", server).await.unwrap();
        let (len, from) = theirs.recv_from(&mut buffer).await.unwrap();
        theirs.send_to(&buffer[..len], from).await.unwrap();
        assert_eq!(ours.recv_from(&mut buffer).await.unwrap(), (8, server));

        let renumber = |old, new| {
            a.sh(&format!("ip address del {old}/24 dev eth0; ip address add {new}/24 dev eth0"))
        };
        // A node that sends finds out by itself, and one that is silent must be told.
        renumber("192.0.2.1", "192.0.2.11");
        let (ours, theirs) = &mut streams[0];
        transfer(ours, theirs).await;
        renumber("192.0.2.11", "192.0.2.21");
        node.network_changed();
        converse(&mut streams).await;

        for (mut ours, mut theirs) in streams {
            theirs.shutdown().await.unwrap();
            assert_eq!(ours.read(&mut buffer).await.unwrap(), 0);
            transfer(&mut ours, &mut theirs).await;
            drop(ours);
            assert_eq!(theirs.read(&mut buffer).await.unwrap(), 0);
        }

        let (mut ours, theirs) = accept_from(node, &b).await;
        ours.write_all(b"last words").await.unwrap();
        last = Some(theirs.into_std().unwrap());
    });
    assert_eq!(std::io::read_to_string(last.unwrap()).unwrap(), "last words");
    assert_ne!(b.status_of(&a)["state"], "established");
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_node_behind_a_nat_is_reached_through_a_relay() {
    let mut lab = HubTopology::new([Site::RandomisingNat; 2]);
    lab.start_hub(&format!("{}{}", lab.a.as_peer(&[]), lab.b.as_peer(&[])));
    let HubTopology { a, b, hub, .. } = &mut lab;
    let server = hub.as_peer(&[HUB_ADDRESS]);
    b.start(&format!("{server}register = 'relay'\n{}via = 'hub'", a.as_peer(&[])));
    let builder = Node::builder()
        .add_peer(Peer::new("hub", hub.hit).address(HUB_ADDRESS).relay())
        .add_peer(Peer::new("b", b.hit).via("hub"));
    with_node(a, builder, async |node| {
        let mut events = node.events();
        while events.recv().await.unwrap().kind != "registered" {}
        converse(&mut open_streams(node, b).await).await;
        assert_eq!(b.status_of(a)["path"], "relayed");
    });
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn the_examples_run_without_root() {
    let (a, b) = two_hosts();
    // From a copy, since the build's folder may be closed to that user.
    let as_nobody = |example: &str, arguments: &str| {
        format!(
            "cp {} .; chmod 755 .; chown 65534 identity.pem
            exec setpriv --reuid 65534 --regid 65534 --clear-groups ./{example} {arguments}",
            program(&format!("examples/{example}")).display()
        )
    };
    for (name, arguments, answer) in [
        ("echo", format!("{} 192.0.2.2 hello", b.hit), "hello".into()),
        ("http", format!("identity.pem {} 2001:db8::2", b.hit), format!("Hello, {}", a.hit)),
    ] {
        let server = b.spawn(&as_nobody(&format!("{name}_server"), "identity.pem"));
        server.wait_for_output(&format!("listening at {}", b.hit));
        assert_eq!(a.sh(&as_nobody(&format!("{name}_client"), &arguments)).trim(), answer);
    }
}
