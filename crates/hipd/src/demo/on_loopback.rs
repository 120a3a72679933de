//! The demo with two rootless daemons on loopback, for a user who gets no namespaces or no TUN device.

use std::io::Write;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};

use anyhow::{Context, Result};
use hip_control::client::Connection;
use hip_control::clock::millis;
use hip_control::protocol::{Rekeyed, Request};

use super::daemon::Daemon;
use super::traffic::{self, TIMEOUT, TRANSFER_TIME};

pub(super) fn run() -> Result<()> {
    let folder = tempfile::tempdir().or_else(|_| tempfile::tempdir_in("/dev/shm"));
    let folder = folder.context("cannot make a temporary folder; name a place in TMPDIR")?;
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
    let (sender, _) = connection.into_stream()?;
    sender.set_write_timeout(Some(TIMEOUT))?;
    let rekey = Request::Rekey { peer: bob.name.into(), new_dh: true };
    let done =
        traffic::transfer(Box::new(sender), &listener, &|| alice.ask::<Rekeyed>(&rekey).map(drop))?;
    say!("  {done}");
    say!("  the longest gap from the rekey on was {:.1} ms", millis(done.gap));
    super::close(&alice, &bob, "The keys")
}
