//! `hipd --rootless` as an ordinary user, against a daemon with a TUN device.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};

use hip_testkit::lab::internet::{GATEWAY, Internet, WEB};
use hip_testkit::lab::{Host, Process, TIMEOUT, two_hosts, wait_for};
use socket2::SockRef;

const SOCKS: &str = "socks = '127.0.0.1:1080'\n";
const CURL: &str = "curl -sSgN -x socks5h://127.0.0.1:1080";
const NC: &str = "hipctl --config hipd.toml nc";

/// The user `nobody` may not be able to reach the build's folder, so it gets the program as a descriptor.
fn as_nobody(arguments: &str) -> String {
    format!(
        "chown -R 65534 .; exec 9<\"$(command -v hipd)\"
         exec setpriv --reuid 65534 --regid 65534 --clear-groups /proc/self/fd/9 {arguments}"
    )
}

pub(crate) fn start_rootless(host: &mut Host, config: &str) {
    host.configure(config);
    host.launch(&as_nobody("--rootless --config hipd.toml"));
    assert_eq!(host.json("status")["confinement"]["uid"], 65534);
}

/// `a` is rootless, with `top` before its peer and `keys` in it.
fn rootless_and_tun(top: &str, keys: &str) -> (Host, Host) {
    let (mut a, mut b) = two_hosts();
    b.start(&a.as_peer(&["192.0.2.1"]));
    start_rootless(&mut a, &format!("{top}\n{}{keys}", b.as_peer(&["192.0.2.2"])));
    (a, b)
}

fn listen(host: &Host, address: &str) -> TcpListener {
    let listener = host.enter(|| TcpListener::bind(address).unwrap());
    SockRef::from(&listener).set_read_timeout(Some(TIMEOUT)).unwrap();
    listener
}

fn accept(listener: &TcpListener) -> TcpStream {
    let (stream, _) = listener.accept().unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream
}

fn dial(from: &Host, to: &Host, port: u16) -> std::io::Result<TcpStream> {
    let stream = from.enter(|| TcpStream::connect_timeout(&to.at_hit(port), TIMEOUT))?;
    stream.set_read_timeout(Some(TIMEOUT)).map(|()| stream)
}

/// Reads a request, and sends the first line of a body that ends with the connection.
fn begin_response(listener: &TcpListener, client: &Process) -> TcpStream {
    let mut stream = accept(listener);
    BufReader::new(&stream).lines().map(Result::unwrap).find(String::is_empty).unwrap();
    stream.write_all(b"HTTP/1.0 200 OK\r\n\r\nbefore\n").unwrap();
    client.wait_for_output("before\n");
    stream
}

fn end_response(mut stream: TcpStream, client: &mut Process) {
    stream.write_all(b"after\n").unwrap();
    drop(stream);
    assert!(client.wait().success(), "{}", client.output());
    assert!(client.output().ends_with("before\nafter\n"));
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn nc_socks_and_expose_survive_an_address_change() {
    let (a, b) = rootless_and_tun(&format!("{SOCKS}expose = ['tcp/8080', 'tcp/8081']"), "");
    let (at_b, at_a) = (listen(&b, "[::]:80"), listen(&a, "127.0.0.1:8080"));
    let at_a_v6 = listen(&a, "[::1]:8081");
    let transfers = [
        (&a, format!("printf 'GET /\\r\\n\\r\\n' | {NC} b 80"), &at_b),
        (&a, format!("exec {CURL} http://B.hip"), &at_b),
        (&a, format!("exec {CURL} http://[{}]", b.hit), &at_b),
        (&b, format!("exec curl -sSgN http://[{}]:8080", a.hit), &at_a),
        (&b, format!("printf 'GET /\\r\\n\\r\\n' | {NC} a 8081"), &at_a_v6),
    ];
    let begun = transfers.map(|(host, script, listener)| {
        let client = host.spawn(&script);
        (begin_response(listener, &client), client)
    });
    // Nothing is on its way, so the rootless host has to hear of it from the kernel.
    a.sh("ip address del 192.0.2.1/24 dev eth0; ip address add 192.0.2.11/24 dev eth0");
    wait_for("the move", || b.status_of(&a)["remote"] == "192.0.2.11:10500");
    begun.into_iter().for_each(|(stream, mut client)| end_response(stream, &mut client));
    a.ctl("doctor b").success();
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn nc_carries_every_byte_both_ways_and_a_reset_is_no_clean_end() {
    let (a, b) = rootless_and_tun(&format!("{SOCKS}expose = 'tcp/7'"), "");
    let (at_b, at_a) = (listen(&b, "[::]:7"), listen(&a, "127.0.0.1:7"));
    for (host, peer, listener) in [(&a, "b", &at_b), (&b, "a", &at_a)] {
        let mut client = host.spawn(&format!("seq 300000 >in; {NC} {peer} 7 <in >out; cmp in out"));
        let echo = accept(listener);
        std::io::copy(&mut &echo, &mut &echo).unwrap();
        drop(echo);
        assert!(client.wait().success(), "{}", client.output());

        // The server's half ends first.
        let mut client = host.spawn(&format!("exec {NC} {peer} 7 <in"));
        let (mut sink, mut arrived) = (accept(listener), Vec::new());
        sink.shutdown(std::net::Shutdown::Write).unwrap();
        sink.read_to_end(&mut arrived).unwrap();
        assert!(client.wait().success() && arrived == std::fs::read(host.path("in")).unwrap());

        // Or it takes too little, and then resets. Behind `expose`, a whole buffer more is acknowledged.
        let len = if peer == "b" { 400_000 } else { 100_000_000 };
        let mut client = host.spawn(&format!("head -c {len} /dev/zero | {NC} {peer} 7"));
        let sink = accept(listener);
        sink.shutdown(std::net::Shutdown::Write).unwrap();
        sink.peek(&mut [0]).unwrap();
        drop(sink);
        assert!(!client.wait().success());
    }
    for (host, script, listener) in [
        (&a, format!("printf 'GET /\\r\\n\\r\\n' | {NC} b 7"), &at_b),
        (&a, format!("exec {CURL} http://b:7"), &at_b),
        (&b, format!("exec curl -sSgN http://[{}]:7", a.hit), &at_a),
    ] {
        let mut client = host.spawn(&script);
        let stream = begin_response(listener, &client);
        SockRef::from(&stream).set_linger(Some(std::time::Duration::ZERO)).unwrap();
        drop(stream);
        assert!(!client.wait().success() && client.output().contains("reset"), "{script}");
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn only_what_is_exposed_and_allowed_is_reached_and_a_reload_ends_the_rest() {
    let (mut a, b) = rootless_and_tun("", "");
    let listeners = ["127.0.0.1:22", "127.0.0.1:23"].map(|address| listen(&a, address));
    assert_eq!(dial(&b, &a, 22).unwrap_err().kind(), ErrorKind::ConnectionRefused);
    assert_eq!(a.sh("ss -Hltn | wc -l; stat -c %a run/hipd.sock"), "2\n600\n");

    let reload = |top: &str, keys: &str| {
        a.configure(&format!("{top}\n{}{keys}", b.as_peer(&["192.0.2.2"])));
        a.ctl("reload")
    };
    reload("expose = ['tcp/22-23', 'udp/53']", "allow = ['tcp/22', 'udp/53']").success();
    assert_eq!(dial(&b, &a, 23).unwrap_err().kind(), ErrorKind::PermissionDenied);
    let (mut caller, mut served) = (dial(&b, &a, 22).unwrap(), accept(&listeners[0]));

    let service = a.enter(|| UdpSocket::bind("127.0.0.1:53").unwrap());
    let callers = [(); 2].map(|()| b.enter(|| UdpSocket::bind("[::]:0").unwrap()));
    for socket in callers.iter().chain([&service]) {
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    }
    let mut buffer = [0; 2];
    for (number, socket) in (0..).zip(&callers) {
        socket.send_to(&[number], a.at_hit(53)).unwrap();
        let (_, from) = service.recv_from(&mut buffer).unwrap();
        service.send_to(&[buffer[0], 9], from).unwrap();
    }
    for (number, socket) in (0..).zip(&callers) {
        assert_eq!((socket.recv(&mut buffer).unwrap(), buffer), (2, [number, 9]));
    }

    // The port is taken, so nothing of this applies.
    reload("socks = '127.0.0.1:23'", "").fails_with("cannot listen for SOCKS");
    caller.write_all(b"x").and_then(|()| served.read_exact(&mut [0])).unwrap();
    reload("expose = 'tcp/23'", "").success();
    for mut end in [caller, served] {
        assert_eq!(end.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
    }
    assert_eq!(dial(&b, &a, 22).unwrap_err().kind(), ErrorKind::ConnectionRefused);

    let (mut caller, _served) = (dial(&b, &a, 23).unwrap(), accept(&listeners[1]));
    a.stop();
    assert_eq!(caller.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn socks_and_nc_reach_peers_and_their_routes_and_nothing_else() {
    for is_rootless in [true, false] {
        let Internet { router, mut gateway, web, mut client } = Internet::default();
        let pool = hip_testkit::lab::hotspot::POOL;
        gateway.start(&format!("{pool}{}allow = 'tcp/80 to internet'", client.as_peer(&[])));
        let routes = format!("routes = ['{}/32', '{}/128']", WEB[0], WEB[1]);
        let config = format!("{SOCKS}{}{routes}", gateway.as_peer(&GATEWAY[..1]));
        if is_rootless {
            start_rootless(&mut client, &config);
        } else {
            client.start(&config);
            wait_for("the lease", || client.status_of(&gateway)["leased_from"][1].is_string());
        }

        let server = listen(&web, "[::]:80");
        for (script, seen_as) in [
            (format!("exec {CURL} http://{}", WEB[0]), GATEWAY[0]),
            (format!("exec {CURL} http://[{}]", WEB[1]), GATEWAY[1]),
            (format!("printf 'GET /\\r\\n\\r\\n' | {NC} {} 80", WEB[0]), GATEWAY[0]),
        ] {
            let mut program = client.spawn(&script);
            let stream = begin_response(&server, &program);
            assert_eq!(stream.peer_addr().unwrap().ip().to_canonical().to_string(), seen_as);
            end_response(stream, &mut program);
        }
        // The gateway's rules refuse it, and that is told at once.
        client.try_sh(&format!("timeout 20 {NC} {} 81", WEB[0])).fails_with("connect");

        let _open = [listen(&router, "[::]:80"), listen(&client, "[::]:80")];
        for other in ["192.168.1.1", "127.0.0.1", "[::1]", "localhost", "[2001:22::1]"] {
            client.try_sh(&format!("{CURL} http://{other} || exit 1")).fails_with("(2)");
            client.try_sh(&format!("{NC} '{other}' 80")).fails_with("hipctl peer list");
        }
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn with_an_interface_neither_socks_nor_nc_goes_round_the_tunnel() {
    let mut net = Internet::default();
    net.connect(SOCKS, "routes = '0.0.0.0/0'");
    let server = listen(&net.web, "[::]:80");
    net.client.sh("ip route add default via 192.168.1.1 table 77; ip rule add pref 100 lookup 77");
    for script in [
        format!("exec {CURL} http://{}", WEB[0]),
        format!("printf 'GET /\\r\\n\\r\\n' | {NC} {} 80", WEB[0]),
    ] {
        let mut program = net.client.spawn(&script);
        let stream = begin_response(&server, &program);
        assert_eq!(stream.peer_addr().unwrap().ip().to_canonical().to_string(), GATEWAY[0]);
        end_response(stream, &mut program);
    }
    let _open = [listen(&net.router, "[::]:80"), listen(&net.client, "[::]:80")];
    for own_side in ["192.168.1.1", "192.168.1.2", "127.0.0.1"] {
        assert_eq!(
            net.client.try_sh(&format!("timeout 20 {NC} {own_side} 80")).code,
            Some(1),
            "{own_side}"
        );
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_killed_nc_resets_its_connection() {
    let (a, b) = rootless_and_tun("", "");
    let listener = listen(&b, "[::]:7");
    let client = a.spawn(&format!("mkfifo input; exec {NC} b 7 <>input"));
    let mut served = accept(&listener);
    served.write_all(b"hello").unwrap();
    client.wait_for_output("hello");
    drop(client);
    assert_eq!(served.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn hipctl_can_prepare_a_rootless_daemon_and_takes_it_for_no_other() {
    let (a, b) = two_hosts();
    let as_user = |script: &str| {
        format!("export HOME=$PWD; unset XDG_CONFIG_HOME XDG_STATE_HOME XDG_RUNTIME_DIR; {script}")
    };
    a.sh(&as_user(&format!("hipctl --rootless peer add b {} 192.0.2.2", b.hit)));
    a.try_sh(&as_user("hipctl --rootless peer set b --transport raw"))
        .fails_with("raw is not a choice");
    let daemon = a.spawn(&as_user("exec hipd --rootless"));
    daemon.wait_for_output("ready");
    assert!(a.sh(&as_user("hipctl --rootless status")).contains(&b.hit.to_string()));
    a.try_sh(&as_user("touch other.toml; hipctl --config other.toml id"))
        .fails_with("is not running");
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_daemon_that_cannot_have_its_interface_names_the_other_way() {
    let (a, _) = two_hosts();
    a.configure("");
    a.try_sh(
        "unshare -m sh -ec 'mount -rt tmpfs tmpfs /dev/net; timeout 30 hipd --config hipd.toml'",
    )
    .fails_with("--rootless");
    a.try_sh(&as_nobody("--config hipd.toml")).fails_with("--rootless");
    std::fs::write(a.path("hipd.toml"), "identity = '/proc/1/identity.pem'").unwrap();
    a.try_sh(&as_nobody("--config hipd.toml")).fails_with("--rootless");

    a.configure("expose = 'tcp/22'");
    a.try_sh("timeout 30 hipd --config hipd.toml").fails_with("`expose` needs --rootless");
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn the_end_of_a_membership_resets_its_connections() {
    let (mut a, mut b) = two_hosts();
    b.start("");
    b.ctl("network create home 192.0.2.2 --name hub").success();
    start_rootless(&mut a, SOCKS);
    a.ctl(&format!("join --name a {}", b.ctl("invite").success().trim())).success();
    let listener = listen(&b, "[::]:80");
    let mut client = a.spawn(&format!("exec {CURL} http://hub.hip/"));
    let _stream = begin_response(&listener, &client);
    b.ctl("member remove a").success();
    client.wait_for_output("reset by peer");
    assert!(!client.wait().success());
}
