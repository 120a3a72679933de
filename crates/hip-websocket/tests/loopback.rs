//! A listener and its clients on loopback, among them some that write RFC 6455's bytes by hand.

use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hip_config::WebSocketUrl;
use hip_websocket::{Bound, Dialer, Executor, Links, Listener, Message, Sender, Settings};
use hip_wire::{Path, placeholder};
use tokio::sync::mpsc::Receiver;

const TIMEOUT: Duration = Duration::from_secs(60);
/// A masked binary frame, with one packet of one byte at the server's own port.
const FRAME: [u8; 11] = [0x82, 0x85, 1, 2, 3, 4, 1, 2, 3, 4 ^ 1, 1 ^ 42];

struct End {
    links: Links,
    messages: Receiver<Message>,
}

impl End {
    fn new() -> Self {
        let (links, mut inboxes) = Links::new(Executor::OwnThread, 1, |_| {});
        Self { links, messages: inboxes.remove(0) }
    }

    fn listening() -> (Self, Listener, SocketAddr) {
        let this = Self::new();
        let mut listener = Listener::new(this.links.clone(), None, usize::MAX);
        listener.add(Bound::new(([127, 0, 0, 1], 0).into(), false).unwrap()).unwrap();
        let address = listener.addresses()[0];
        (this, listener, address)
    }

    /// Returns how many packets were dropped.
    fn send(&self, path: Path, packet: &[u8]) -> usize {
        let mut sender = Sender::new(self.links.clone());
        let write = |buffer: &mut [u8]| {
            buffer.copy_from_slice(packet);
            Ok::<(), ()>(())
        };
        sender.send_esp(&path, packet.len(), write).unwrap();
        sender.flush()
    }

    /// The first packet of the next message. `meanwhile` may send again what was dropped as old.
    fn receive(&mut self, meanwhile: impl Fn()) -> (Path, Vec<u8>) {
        let start = Instant::now();
        while start.elapsed() < TIMEOUT {
            meanwhile();
            std::thread::sleep(Duration::from_millis(20));
            if let Ok(message) = self.messages.try_recv() {
                let (path, range) = message.cursor().next(&message.bytes).unwrap();
                return (path, message.bytes[range].into());
            }
        }
        panic!("no message has come");
    }
}

/// With the key of RFC 6455 §1.3. Returns the head of the answer.
fn open_by_hand(address: SocketAddr, headers: &str) -> (TcpStream, String) {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    let request = format!(
        "GET /any HTTP/1.1\r\nHost: hub\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
         Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nSec-WebSocket-Version: 13\r\n{headers}\r\n"
    );
    stream.write_all(request.as_bytes()).unwrap();
    let (mut head, mut byte) = (String::new(), [0]);
    while !head.ends_with("\r\n\r\n") {
        stream.read_exact(&mut byte).unwrap();
        head.push(byte[0].into());
    }
    (stream, head)
}

fn client_by_hand(server: &mut End, address: SocketAddr, headers: &str) -> (TcpStream, Path) {
    let headers = format!("Sec-WebSocket-Protocol: chat, hip\r\n{headers}");
    let (mut stream, head) = open_by_hand(address, &headers);
    assert!(head.starts_with("HTTP/1.1 101") && head.contains("s3pPLMBiTxaQ9kYGzzhZRbK+xOo="));
    stream.write_all(&FRAME).unwrap();
    let (path, packet) = server.receive(|| {});
    assert_eq!(packet, [42]);
    (stream, path)
}

#[track_caller]
fn assert_closes(mut stream: TcpStream) {
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    let end = stream.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
    assert!(matches!(end, Ok(_) | Err(ErrorKind::ConnectionReset)), "{end:?}");
}

#[test]
fn packets_pass_both_ways_with_tls_and_without() {
    for scheme in ["ws", "wss"] {
        let ((mut server, _listener, address), mut client) = (End::listening(), End::new());
        let url: WebSocketUrl = format!("{scheme}://localhost:{}", address.port()).parse().unwrap();
        // The first address refuses, since the listener has no IPv6.
        let found = vec![(std::net::Ipv6Addr::LOCALHOST, address.port()).into(), address];
        let resolve = Arc::new(move |_, _| Box::pin(std::future::ready(Ok(found.clone()))) as _);
        let synthesize = std::sync::Arc::new(|_| None);
        let settings = Settings { proxy: None, resolve, synthesize, mark_socket: None };
        let mut dialer = Dialer::new(client.links.clone(), settings);
        dialer.add(&url).unwrap();

        let to_relay = Path::udp((url.placeholder().ip(), 10501).into());
        let (back, packet) = server.receive(|| _ = client.send(to_relay, &[7; 9000]));
        assert_eq!((back.relay_port, packet), (Some(10501), vec![7; 9000]));
        let (path, packet) = client.receive(|| _ = server.send(back, b"answer"));
        assert_eq!((path.remote, &packet[..]), (to_relay.remote, &b"answer"[..]));
    }
}

#[test]
fn the_frames_are_those_of_the_rfc_and_a_web_server_names_its_client() {
    let (mut server, _listener, address) = End::listening();
    let forwarded = "X-Forwarded-For: 192.0.2.66, 198.51.100.7\r\n";
    let (mut stream, path) = client_by_hand(&mut server, address, forwarded);
    assert_eq!(placeholder::source_of(path.remote.ip()), IpAddr::from([198, 51, 100, 7]));
    server.send(path, &[43]);
    let mut frame = [0; 7];
    stream.read_exact(&mut frame).unwrap();
    assert_eq!(frame, [0x82, 5, 0, 0, 0, 1, 43]);
}

#[test]
fn a_client_that_breaks_the_rules_is_cut_off() {
    let (mut server, _listener, address) = End::listening();
    assert!(open_by_hand(address, "").1.starts_with("HTTP/1.1 400"));
    let too_long = [0x82, 0xff, 0, 0, 0, 0, 0, 1, 0, 1, 0, 0, 0, 0];
    let (cut_packet, text) = ([0x82, 0x84, 0, 0, 0, 0, 0, 0, 0, 1], [0x81, 0x80, 0, 0, 0, 0]);
    for bytes in [&too_long[..], &cut_packet, &text] {
        let (mut stream, path) = client_by_hand(&mut server, address, "");
        // So that no timeout ends it.
        server.links.set_path("2001:22::1".parse().unwrap(), Some(path));
        stream.write_all(bytes).unwrap();
        stream.set_read_timeout(Some(TIMEOUT / 2)).unwrap();
        assert_eq!(stream.read(&mut [0]).map_err(|error| error.kind()), Ok(0));
    }
}

#[test]
fn only_a_connection_with_an_association_stays() {
    let (mut server, listener, address) = End::listening();
    let (mut member, path) = client_by_hand(&mut server, address, "");
    server.links.set_path("2001:22::1".parse().unwrap(), Some(path));
    let (stranger, _) = client_by_hand(&mut server, address, "");
    let silent = TcpStream::connect(address).unwrap();
    [silent, stranger].into_iter().for_each(assert_closes);
    member.write_all(&FRAME).unwrap();
    assert_eq!(server.receive(|| {}).0, path);
    drop(listener);
    assert_closes(member);
}

#[test]
fn a_client_that_does_not_read_holds_little_and_delays_no_other() {
    let (mut server, _listener, address) = End::listening();
    let (_stalled, slow) = client_by_hand(&mut server, address, "");
    let (mut other, fast) = client_by_hand(&mut server, address, "");
    let (mut dropped, mut echo) = (0, [0; 7]);
    for _ in 0..200 {
        dropped += server.send(slow, &[0; 60_000]);
        server.send(fast, &[43]);
        other.read_exact(&mut echo).unwrap();
    }
    // A mebibyte in the queue, and what the stalled client's own kernel takes.
    assert!(dropped > 170, "{dropped}");
}
