//! `hipd demo`: two real daemons in namespaces of their own, and a cable between them.

mod host;
mod sandbox;
mod traffic;

use std::io::{Write, stdout};
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result};
use hip_control::clock::millis;
use hip_control::protocol::{Closed, Connected, Request, Status};

use self::host::Host;
use self::traffic::Transferred;

const TRANSFER_TIME: Duration = Duration::from_secs(4);
const NEW_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 3);

/// Unlike `println!`, does not panic when the reader has gone.
macro_rules! say {
    ($($text:tt)*) => { writeln!(stdout(), $($text)*)? };
}

pub(crate) fn run() -> Result<()> {
    let folder = sandbox::enter()?;
    let mut alice = Host::new("alice", Ipv4Addr::new(192, 0, 2, 1), &folder)?;
    let mut bob = Host::new("bob", Ipv4Addr::new(192, 0, 2, 2), &folder)?;
    alice.plug_into(&bob).context("cannot make a veth pair")?;
    alice.start(&bob)?;
    bob.start(&alice)?;
    say!("Two hosts, each with its own hipd and its own network namespace:");
    for host in [&alice, &bob] {
        say!("  {:<6} address {:<10} HIT {}", host.name, host.address, host.hit);
    }

    let connected: Connected = alice.ask(&Request::Connect { peer: bob.name.into() })?;
    say!("\nThe base exchange, from alice to bob:\n{connected}");

    say!("\nPing to bob's HIT:");
    for (number, round_trip) in (1..).zip(alice.namespace.run(|| traffic::ping(bob.hit, 3))?) {
        say!("  reply {number} after {:.3} ms", millis(round_trip));
    }

    say!(
        "\nTCP to bob's HIT for {} seconds. Halfway, alice moves to {NEW_ADDRESS}:",
        TRANSFER_TIME.as_secs()
    );
    let Transferred { bytes, elapsed, gap } =
        traffic::transfer(&alice, &bob, TRANSFER_TIME, || alice.move_to(NEW_ADDRESS))?;
    let rate = bytes as f64 * 8.0 / elapsed.as_secs_f64() / 1e6;
    say!("  {} MB at {rate:.0} Mbit/s, every byte checked", bytes / 1_000_000);
    let status: Status = bob.ask(&Request::Status)?;
    let seen_at =
        status.peers.into_iter().find_map(|peer| peer.remote).context("bob has lost alice")?;
    say!(
        "  the longest gap from the move on was {:.1} ms, and bob now sends to {seen_at}",
        millis(gap)
    );
    if cfg!(debug_assertions) {
        say!("  This is a debug build; one made with --release is faster.");
    }

    let _: Closed = alice.ask(&Request::Close { peer: bob.name.into() })?;
    say!("\nThe association is closed. The namespaces and the keys end with this program.");
    Ok(())
}
