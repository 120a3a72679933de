//! `nc`: a TCP connection to a peer, on standard input and output.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::net::{IpAddr, Shutdown, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::mpsc;

use anyhow::{Context as _, Result, bail};
use hip_config::{Target, unknown_peer};
use hip_control::client::Connection;
use hip_control::protocol::{Host, PeerStatus, Request, Status};
use ipnet::IpNet;

use crate::context::{Context, ReaderGone};

pub(crate) fn run(context: &Context, peer: &str, port: u16) -> Result<()> {
    let host: Host = context.ask(&Request::Host)?;
    if host.rootless {
        let request = Request::Dial { host: peer.into(), port };
        let mut connection = Connection::open(&context.socket, &request)?;
        connection.next_reply::<()>()?;
        let (upload, download) = connection.into_stream()?;
        return exchange(upload, UnixStream::shutdown, Box::new(download));
    }
    if host.interface.is_none() {
        bail!("hipd runs with interface = false, and carries no data; start it with --rootless");
    }
    // Our own socket, so that the host's firewall sees the user who connects.
    let address = address_of(peer, &context.ask::<Status>(&Request::Status)?.peers)?;
    let stream = TcpStream::connect((address, port)).with_context(|| {
        format!("cannot connect to port {port} of {peer} (`hipctl doctor` may tell why)")
    })?;
    stream.set_nodelay(true)?;
    exchange(stream.try_clone()?, TcpStream::shutdown, Box::new(stream))
}

/// Any other address would be reached in clear.
fn address_of(text: &str, peers: &[PeerStatus]) -> Result<IpAddr> {
    let hit = |peer: &PeerStatus| peer.hit.as_ref()?.parse::<IpAddr>().ok();
    let found = match Target::parse(text) {
        Target::Name(name) => {
            peers.iter().find(|peer| peer.name.as_ref() == Some(&name)).and_then(hit)
        }
        Target::Address(address) => {
            let is_routed =
                |route: &String| route.parse::<IpNet>().is_ok_and(|route| route.contains(&address));
            let has = |peer| hit(peer) == Some(address) || peer.routes.iter().any(is_routed);
            peers.iter().any(has).then_some(address)
        }
    };
    found.with_context(|| unknown_peer(text))
}

/// Returns when both directions have ended, or one has failed. A terminal's input is not waited for.
fn exchange<S: Write + Send + 'static>(
    mut upload: S,
    shut_down: fn(&S, Shutdown) -> io::Result<()>,
    mut download: Box<dyn Read>,
) -> Result<()> {
    let (sender, uploaded) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        let outcome = io::copy(&mut io::stdin(), &mut upload);
        // The peer may have ended the connection once it had all the data.
        shut_down(&upload, Shutdown::Write).ok();
        sender.send(outcome)
    })?;
    // Rust's own standard output would hold back an unfinished line. The box keeps `copy` from using
    // splice, which locks a pipe against its reader while it waits for the socket.
    let output: OwnedFd = io::stdout().as_fd().try_clone_to_owned()?;
    match io::copy(&mut download, &mut File::from(output)) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => bail!(ReaderGone),
        copied => copied.context("the connection has failed")?,
    };
    if !io::stdin().is_terminal() {
        // That tells the reader of the end, while we go on sending.
        nix::unistd::dup2_stdout(File::options().write(true).open("/dev/null")?)?;
        uploaded.recv()?.context("the peer has not taken all of the input")?;
    }
    Ok(())
}
