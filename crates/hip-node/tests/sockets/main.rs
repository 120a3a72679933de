//! Nodes in one process, over loopback.

use std::io::{self, ErrorKind};
use std::net::Ipv4Addr;
use std::time::Duration;

use hip_node::{Address, Builder, Events, Node, Peer, TcpListener, TcpStream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UdpSocket;
use tokio::runtime::Handle;
use tokio::task::{JoinSet, yield_now};
use tokio::time::{Instant, sleep_until, timeout};

const PORT: u16 = 80;

fn run(test: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { timeout(Duration::from_secs(90), test).await.expect("it is stuck") });
}

fn builder() -> Builder {
    Node::builder().address(Ipv4Addr::LOCALHOST.into())
}

fn loopback(port: u16) -> String {
    format!("127.0.0.1:{port}")
}

/// A client that knows `server` by that name, at this UDP port, and whom the server knows as `client`.
async fn client_of(server: &Node, port: u16) -> Node {
    let client = builder().peer("server", server.hit(), loopback(port)).start().await.unwrap();
    server.add_peer(Peer::new("client", client.hit())).await.unwrap();
    client
}

async fn pair() -> (Node, Node, TcpListener) {
    let server = builder().start().await.unwrap();
    let listener = server.listen(PORT).unwrap();
    (client_of(&server, server.port()).await, server, listener)
}

async fn streams(client: &Node, listener: &TcpListener) -> (TcpStream, TcpStream) {
    let near = client.connect("server", PORT).await.unwrap();
    let (far, caller) = listener.accept().await.unwrap();
    assert_eq!(caller, Address { hit: client.hit(), port: near.local_port() });
    (near, far)
}

fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251) as u8).collect()
}

async fn read_all(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut data = Vec::new();
    stream.read_to_end(&mut data).await.map(|_| data)
}

/// Sends `data` and closes that half.
async fn transfer(from: &mut TcpStream, to: &mut TcpStream, data: &[u8]) {
    let send = async { from.write_all(data).await.and(from.shutdown().await) };
    let ((), arrived) = tokio::try_join!(send, read_all(to)).unwrap();
    assert!(arrived == data);
}

async fn wait_for(events: &mut Events, kind: &str, peer: &Node) {
    loop {
        let event = events.recv().await.unwrap();
        if event.kind == kind {
            return assert_eq!(event.peer, Some(peer.hit()));
        }
    }
}

#[track_caller]
fn assert_fails<T>(outcome: io::Result<T>, kind: ErrorKind, text: &str) {
    let error = outcome.err().expect("it has succeeded");
    assert!(error.kind() == kind && error.to_string().contains(text), "{error:?}");
    assert!(!error.to_string().contains("; run `hipctl"), "{error:?}");
}

#[test]
fn a_stream_lasts_through_a_rekey_and_closes_one_half_at_a_time() {
    run(async {
        let (client, server, listener) = pair().await;
        let mut events = server.events();
        let (mut near, mut far) = streams(&client, &listener).await;
        assert_eq!(near.peer(), Address { hit: server.hit(), port: PORT });
        wait_for(&mut events, "established", &client).await;
        let data = pattern(1 << 20);
        let (_, rekey) = tokio::join!(transfer(&mut near, &mut far, &data), client.rekey("Server"));
        rekey.unwrap();
        wait_for(&mut events, "rekeyed", &client).await;
        assert_fails(near.write(b"x").await, ErrorKind::BrokenPipe, "");
        transfer(&mut far, &mut near, &data).await;
    });
}

#[test]
fn streams_cross_a_link_with_delay_and_loss() {
    run(async {
        let server = builder().start().await.unwrap();
        let listener = server.listen(PORT).unwrap();
        let link = std::sync::Arc::new(UdpSocket::bind(loopback(0)).await.unwrap());
        let client = client_of(&server, link.local_addr().unwrap().port()).await;
        let ports = [client.port(), server.port()];
        tokio::spawn(async move {
            let (mut random, mut buffer) = (fastrand::Rng::with_seed(1), [0; 2048]);
            while let Ok((len, from)) = link.recv_from(&mut buffer).await {
                let to = loopback(ports[usize::from(from.port() == ports[0])]);
                let (link, due) = (link.clone(), Instant::now() + Duration::from_millis(5));
                if random.u8(..100) >= 3 {
                    tokio::spawn(async move {
                        sleep_until(due).await;
                        link.send_to(&buffer[..len], to).await
                    });
                }
            }
        });
        let (mut near, mut far) = streams(&client, &listener).await;
        transfer(&mut near, &mut far, &pattern(100_000)).await;
        transfer(&mut far, &mut near, &pattern(100_000)).await;
    });
}

#[test]
fn a_thousand_streams_are_open_at_once() {
    run(async {
        let (client, _server, listener) = pair().await;
        let mut pairs = Vec::new();
        for _ in 0..1000 {
            pairs.push(streams(&client, &listener).await);
        }
        let mut transfers = JoinSet::new();
        for (index, (mut near, mut far)) in pairs.into_iter().enumerate() {
            transfers.spawn(async move { transfer(&mut near, &mut far, &pattern(index)).await });
        }
        transfers.join_all().await;
    });
}

#[test]
fn calls_that_are_cancelled_lose_nothing() {
    /// Polls a future once, and drops it.
    async fn once<T>(future: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            outcome = future => Some(outcome),
            () = async {} => None,
        }
    }
    run(async {
        let (client, _server, listener) = pair().await;
        assert!(once(listener.accept()).await.is_none());
        assert!(once(client.connect("server", PORT)).await.is_none());
        let (mut near, mut far) = streams(&client, &listener).await;
        // More than the buffers of both ends hold.
        let (data, mut sent, mut arrived, mut waits) = (pattern(2_500_000), 0, Vec::<u8>::new(), 0);
        while arrived.len() < data.len() {
            match once(near.write(&data[sent..])).await {
                Some(written) => sent += written.unwrap(),
                None => waits += 1,
            }
            let mut buffer = [0; 5000];
            let len = once(far.read(&mut buffer)).await.map_or(0, Result::unwrap);
            arrived.extend(&buffer[..len]);
            yield_now().await;
        }
        assert!(arrived == data && waits > 0);
    });
}

#[test]
fn errors_name_their_cause() {
    run(async {
        let (client, server, listener) = pair().await;
        assert_fails(client.connect("other", PORT).await, ErrorKind::NotFound, "no peer \"other\"");
        assert_fails(client.connect("2001:22::9", PORT).await, ErrorKind::NotFound, "no peer");
        assert_fails(server.connect("client", PORT).await, ErrorKind::HostUnreachable, "address");
        assert_fails(client.connect("server", 81).await, ErrorKind::ConnectionRefused, "]:81");
        assert_fails(client.connect("server", 0).await, ErrorKind::InvalidInput, "port 0");
        assert_fails(server.listen(PORT), ErrorKind::AddrInUse, "port 80");
        assert_fails(builder().port(server.port()).start().await, ErrorKind::AddrInUse, "UDP");

        let (mut near, mut far) = streams(&client, &listener).await;
        near.write_all(b"unread").await.unwrap();
        far.read_u8().await.unwrap();
        drop(far);
        assert_fails(read_all(&mut near).await, ErrorKind::ConnectionReset, "reset");
        assert_fails(near.write(b"x").await, ErrorKind::ConnectionReset, "reset");

        let mut unaccepted = client.connect("server", PORT).await.unwrap();
        drop(listener);
        assert_fails(read_all(&mut unaccepted).await, ErrorKind::ConnectionReset, "reset");
    });
}

#[test]
fn a_peer_with_a_mistake_changes_nothing() {
    run(async {
        let (client, server, listener) = pair().await;
        let hit = "2001:22::9".parse().unwrap();
        for (peer, cause) in [
            (Peer::new("a\"\nb", hit), "not a DNS label"),
            (Peer::new("server", hit).address("no where"), "not an address"),
            (Peer::new("other", hit).via("hub"), "no peer named hub"),
            (Peer::new("other", server.hit()), "has the HIT of server"),
            (Peer::new("other", client.hit()), "has the HIT of this node"),
        ] {
            assert_fails(client.add_peer(peer).await, ErrorKind::InvalidInput, cause);
        }
        streams(&client, &listener).await;
    });
}

#[test]
fn a_peer_can_be_replaced_and_have_a_host_name() {
    run(async {
        let (client, server, listener) = pair().await;
        client.add_peer(Peer::new("server", server.hit())).await.unwrap();
        assert_fails(client.connect("server", PORT).await, ErrorKind::HostUnreachable, "address");
        let named = format!("localhost:{}", server.port());
        client.add_peer(Peer::new("server", server.hit()).address(named)).await.unwrap();
        streams(&client, &listener).await;
    });
}

#[test]
fn a_removed_peer_loses_its_streams_and_is_refused() {
    run(async {
        let (client, server, listener) = pair().await;
        let (mut near, mut far) = streams(&client, &listener).await;
        let mut events = client.events();
        server.remove_peer("client").await.unwrap();
        assert_fails(read_all(&mut far).await, ErrorKind::ConnectionAborted, "removed");
        assert_fails(read_all(&mut near).await, ErrorKind::ConnectionReset, "reset");
        wait_for(&mut events, "closed", &server).await;
        let refused = client.connect("server", PORT).await;
        assert_fails(refused, ErrorKind::HostUnreachable, "not allowed by the peer's policy");
        assert_fails(server.remove_peer(client.hit()).await, ErrorKind::NotFound, "no peer");

        server.add_peer(Peer::new("again", client.hit())).await.unwrap();
        streams(&client, &listener).await;
    });
}

#[test]
fn datagrams_start_an_association_and_tell_their_sender() {
    run(async {
        let (client, server, _) = pair().await;
        let (near, far) = (client.udp(0).unwrap(), server.udp(PORT).unwrap());
        let (to, data, mut buffer) =
            (Address { hit: server.hit(), port: PORT }, pattern(1233), [0; 2000]);
        assert_fails(near.send_to(&data, to).await, ErrorKind::InvalidInput, "1232");
        near.send_to(&data[..1232], to).await.unwrap();
        let (len, from) = far.recv_from(&mut buffer).await.unwrap();
        assert_eq!(from, Address { hit: client.hit(), port: near.port() });
        assert_eq!(buffer[..len], data[..1232]);
        // More than the node queues, so that the sender has to wait.
        for number in 0..100 {
            far.send_to(&[number, 0], from).await.unwrap();
        }
        for number in 0..100 {
            assert_eq!(near.recv_from(&mut buffer[..1]).await.unwrap(), (1, to));
            assert_eq!(buffer[0], number);
        }
    });
}

#[test]
fn a_dropped_node_delivers_what_was_written_closes_and_ends_its_tasks() {
    run(async {
        let (client, server, listener) = pair().await;
        let (mut near, mut far) = streams(&client, &listener).await;
        let (mut own_events, mut events) = (client.events(), server.events());
        let (udp, own_listener) = (client.udp(0).unwrap(), client.listen(0).unwrap());
        near.write_all(&pattern(60_000)).await.unwrap();
        let port = client.port();
        drop(client);
        assert_fails(own_listener.accept().await, ErrorKind::NotConnected, "stopped");
        assert_fails(udp.recv_from(&mut []).await, ErrorKind::NotConnected, "stopped");
        assert_fails(near.read_u8().await, ErrorKind::NotConnected, "stopped");
        assert!(read_all(&mut far).await.unwrap() == pattern(60_000));
        while events.recv().await.unwrap().kind != "closed" {}
        assert_fails(far.write(b"x").await, ErrorKind::ConnectionReset, "reset");
        while own_events.recv().await.is_some() {}
        UdpSocket::bind(loopback(port)).await.unwrap();

        server.close().await;
        assert_eq!(Handle::current().metrics().num_alive_tasks(), 0);
    });
}

#[test]
fn an_identity_file_keeps_the_hit() {
    run(async {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("id.pem");
        let start = || tokio::spawn(builder().identity_file(&path).start());
        let hit = start().await.unwrap().unwrap().hit();
        assert_eq!(start().await.unwrap().unwrap().hit(), hit);
        std::fs::write(&path, "damaged").unwrap();
        assert_fails(start().await.unwrap(), ErrorKind::Other, "id.pem");
    });
}
