//! `nc`: a TCP connection to a peer, on standard input and output.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use hip_config::{Target, unknown_peer};
use hip_control::client::{Connection, Upload};
use hip_control::protocol::{Host, PeerStatus, Request, Status};
use hip_wire::Hit;
use ipnet::IpNet;
use socket2::{Domain, Socket, Type};

use crate::context::{Context, ReaderGone};

const FAILED: &str = "the connection has failed";

pub(crate) fn run(context: &Context, peer: &str, port: u16) -> Result<()> {
    let host: Host = context.ask(&Request::Host)?;
    if host.rootless {
        let request = Request::Dial { host: peer.into(), port };
        let mut connection = Connection::open(&context.socket, &request)?;
        connection.next_reply::<()>()?;
        let (upload, mut download) = connection.into_stream()?;
        let has_input_ended = exchange(upload, Upload::finish, &mut download)?;
        return if has_input_ended { download.finish().context(FAILED) } else { Ok(()) };
    }
    let Some(interface) = host.interface else {
        bail!("hipd runs with interface = false, and carries no data; start it with --rootless");
    };
    let address = address_of(peer, &context.ask::<Status>(&Request::Status)?.peers)?;
    ensure!(!host.addresses.contains(&address), "{address} is this host's own address");
    let mut stream = connect(SocketAddr::new(address, port), &interface).with_context(|| {
        format!("cannot connect to port {port} of {peer} (`hipctl doctor` may tell why)")
    })?;
    let finish = |stream: &mut TcpStream| stream.shutdown(Shutdown::Write);
    if exchange(stream.try_clone()?, finish, &mut stream)? {
        // Nothing wakes us when the last of our data is acknowledged, which ends the connection.
        while stream.peer_addr().is_ok() {
            std::thread::sleep(Duration::from_millis(5));
        }
        stream.take_error()?.map_or(Ok(()), Err).context(FAILED)?;
    }
    Ok(())
}

fn address_of(text: &str, peers: &[PeerStatus]) -> Result<IpAddr> {
    let named = peers.iter().find(|peer| peer.is_called(text));
    let routed = || {
        let Target::Address(address) = Target::parse(text) else { return None };
        let mut routes =
            peers.iter().flat_map(|peer| &peer.routes).filter_map(|it| it.parse::<IpNet>().ok());
        (hip_config::is_ordinary(address) && routes.any(|route| route.contains(&address)))
            .then_some(address)
    };
    let found = named.and_then(|peer| peer.hit.as_ref()?.parse().ok()).or_else(routed);
    found.with_context(|| unknown_peer(text))
}

/// With our own socket, so that the host's firewall sees the user who connects.
fn connect(to: SocketAddr, interface: &str) -> io::Result<TcpStream> {
    let socket = Socket::new(Domain::for_address(to), Type::STREAM, None)?;
    // The host's own networks and other programs' rules could lead a routed address out in clear.
    if !Hit::is_hit(to.ip()) {
        socket.bind_device(Some(interface.as_bytes()))?;
    }
    socket.set_tcp_nodelay(true)?;
    socket.connect(&to.into()).map(|()| socket.into())
}

/// Returns when both directions have ended, or one has failed. A terminal's input is not waited for,
/// and then the result is `false`.
fn exchange<S: Write + Send + 'static>(
    mut upload: S,
    finish: fn(&mut S) -> io::Result<()>,
    download: &mut dyn Read,
) -> Result<bool> {
    let (sender, uploaded) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        let outcome = loop {
            match io::stdin().read(&mut buffer) {
                Ok(0) => break finish(&mut upload),
                Ok(len) => match upload.write_all(&buffer[..len]) {
                    Ok(()) => {}
                    failed => break failed,
                },
                Err(error) => {
                    // The other thread may wait for ever for an answer to what we cannot send.
                    writeln!(io::stderr(), "hipctl: cannot read the input: {error}").ok();
                    std::process::exit(1);
                }
            }
        };
        sender.send(outcome)
    })?;
    // Rust's own standard output would hold back an unfinished line. Through `dyn`, `copy` does not
    // splice, which locks a pipe against its reader while it waits for the socket.
    match io::copy(download, &mut File::from(io::stdout().as_fd().try_clone_to_owned()?)) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => bail!(ReaderGone),
        copied => copied.context(FAILED)?,
    };
    if io::stdin().is_terminal() {
        return Ok(false);
    }
    // That tells the reader of the end, while we go on sending.
    nix::unistd::dup2_stdout(File::options().write(true).open("/dev/null")?)?;
    uploaded.recv()?.context("the peer has not taken all of the input").map(|()| true)
}
