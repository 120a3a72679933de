//! `hipd demo`: two real daemons in namespaces of their own, and a cable between them.

mod host;
mod sandbox;
mod traffic;

use std::io::{Write, stdout};
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result};
use hip_control::protocol::{Closed, Connected, Request};

use self::host::Host;
use crate::clock::millis;

const TRANSFER_TIME: Duration = Duration::from_secs(3);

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

    say!("\nTCP to bob's HIT for {} seconds:", TRANSFER_TIME.as_secs());
    let (bytes, elapsed) = traffic::transfer(&alice, &bob, TRANSFER_TIME)?;
    let rate = bytes as f64 * 8.0 / elapsed.as_secs_f64() / 1e6;
    say!("  {} MB at {rate:.0} Mbit/s, every byte checked", bytes / 1_000_000);
    if cfg!(debug_assertions) {
        say!("  This is a debug build; one made with --release is faster.");
    }

    let _: Closed = alice.ask(&Request::Close { peer: bob.name.into() })?;
    say!("\nThe association is closed. The namespaces and the keys end with this program.");
    Ok(())
}
