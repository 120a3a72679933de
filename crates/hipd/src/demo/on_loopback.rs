//! The demo with two rootless daemons on loopback, for a user who gets no namespaces or no TUN device.

use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::path::PathBuf;

use anyhow::{Context, Result};
use hip_control::client::{Connection, Upload};
use hip_control::clock::millis;
use hip_control::protocol::{Rekeyed, Request};
use nix::sys::signal::{SigSet, Signal};

use super::daemon::Daemon;
use super::traffic::{self, TIMEOUT, TRANSFER_TIME};

pub(super) fn run() -> Result<()> {
    let folder = tempfile::tempdir().or_else(|_| tempfile::tempdir_in("/dev/shm"));
    let folder = folder.context("cannot make a temporary folder; name a place in TMPDIR")?;
    remove_at_signal(folder.path().into())?;
    let (mut alice, mut bob) =
        (Daemon::new("alice", folder.path())?, Daemon::new("bob", folder.path())?);
    let free = || UdpSocket::bind((Ipv4Addr::LOCALHOST, 0));
    let [at_alice, at_bob] = [free()?, free()?].map(|socket| socket.local_addr());
    let (at_alice, at_bob) = (at_alice?, at_bob?);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let port = listener.local_addr()?.port();
    let listen = |port| format!("listen = '127.0.0.1'\nport = {port}\n");
    alice.start(&["--rootless"], &(listen(at_alice.port()) + &bob.as_peer(at_bob)))?;
    let settings = format!("{}expose = 'tcp/{port}'\n", listen(at_bob.port()));
    bob.start(&["--rootless"], &(settings + &alice.as_peer(at_alice)))?;

    say!("Two hosts, each a `hipd --rootless` on loopback:");
    for (Daemon { name, hit, .. }, address) in [(&alice, at_alice), (&bob, at_bob)] {
        say!("  {name:<6} address {address:<15} HIT {hit}");
    }
    super::connect(&alice, &bob)?;

    let seconds = TRANSFER_TIME.as_secs();
    say!("\nTCP to a port that bob exposes, for {seconds} seconds. Halfway, alice makes new keys:");
    let request = Request::Dial { host: bob.name.into(), port };
    let mut connection = Connection::open(&alice.socket(), &request)?;
    connection.next_reply::<()>()?;
    let (sender, _download) = connection.into_stream()?;
    sender.set_timeout(TIMEOUT)?;
    let rekey = Request::Rekey { peer: bob.name.into(), new_dh: true };
    let done = traffic::transfer(Box::new(Finishing(sender)), &listener, &|| {
        alice.ask::<Rekeyed>(&rekey).map(drop)
    })?;
    say!("  {done}");
    say!("  the longest gap from the rekey on was {:.1} ms", millis(done.gap));
    super::close(&alice, &bob, "The keys")
}

/// The daemons end with us.
fn remove_at_signal(folder: PathBuf) -> Result<()> {
    let signals = SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM]);
    signals.thread_block()?;
    std::thread::Builder::new().spawn(move || {
        let signal = signals.wait().unwrap_or(Signal::SIGTERM);
        std::fs::remove_dir_all(folder).ok();
        std::process::exit(128 + signal as i32)
    })?;
    Ok(())
}

/// It ends when dropped, as a socket does.
struct Finishing(Upload);

impl Write for Finishing {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.0.write(data)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl Drop for Finishing {
    fn drop(&mut self) {
        self.0.finish().ok();
    }
}
