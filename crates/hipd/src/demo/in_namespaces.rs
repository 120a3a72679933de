//! The demo with two daemons in namespaces of their own, and a cable between them.

use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result};
use hip_control::clock::millis;
use hip_control::protocol::{Connected, Request};
use hip_linux::Routing;
use ipnet::IpNet;
use nix::net::if_::if_nametoindex;

use super::daemon::Daemon;
use super::sandbox::{self, Namespace};
use super::traffic::{self, TIMEOUT, TRANSFER_TIME};

const CABLE: &str = "eth0";
const NEW_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 3);

pub(super) struct Host {
    daemon: Daemon,
    address: Ipv4Addr,
    namespace: Namespace,
}

/// Takes this process out of the machine's network for good, even if it fails.
pub(super) fn set_up() -> Result<[Host; 2]> {
    let folder = sandbox::enter()?;
    let mut alice = Host::new("alice", Ipv4Addr::new(192, 0, 2, 1), &folder)?;
    let mut bob = Host::new("bob", Ipv4Addr::new(192, 0, 2, 2), &folder)?;
    alice.plug_into(&bob).context("cannot make a veth pair")?;
    alice.start(&bob)?;
    bob.start(&alice)?;
    Ok([alice, bob])
}

pub(super) fn run([alice, bob]: [Host; 2]) -> Result<()> {
    say!("Two hosts, each with its own hipd and its own network namespace:");
    for Host { daemon, address, .. } in [&alice, &bob] {
        say!("  {:<6} address {address:<10} HIT {}", daemon.name, daemon.hit);
    }
    super::connect(&alice.daemon, &bob.daemon)?;

    say!("\nPing to bob's HIT:");
    let hit = bob.daemon.hit;
    for (number, round_trip) in (1..).zip(alice.namespace.run(|| traffic::ping(hit, 3))?) {
        say!("  reply {number} after {:.3} ms", millis(round_trip));
    }

    let seconds = TRANSFER_TIME.as_secs();
    say!("\nTCP to bob's HIT for {seconds} seconds. Halfway, alice moves to {NEW_ADDRESS}:");
    let listener = bob.namespace.run(|| Ok(TcpListener::bind((Ipv6Addr::from(hit), 0))?))?;
    let address = listener.local_addr()?;
    let sender = alice.namespace.run(|| Ok(TcpStream::connect_timeout(&address, TIMEOUT)?))?;
    sender.set_write_timeout(Some(TIMEOUT))?;
    let done = traffic::transfer(Box::new(sender), &listener, &|| alice.move_to(NEW_ADDRESS))?;
    // Reading a whole status would add 20 KB to the program.
    let known: Connected = bob.daemon.ask(&Request::Connect { peer: alice.daemon.name.into() })?;
    let seen_at =
        known.peer.remote.filter(|_| known.already_connected).context("bob has lost alice")?;
    let gap = millis(done.gap);
    say!("  {done}");
    say!("  the longest gap from the move on was {gap:.1} ms, and bob now sends to {seen_at}");
    super::close(&alice.daemon, &bob.daemon, "The namespaces and the keys")
}

impl Host {
    fn new(name: &'static str, address: Ipv4Addr, parent: &Path) -> Result<Self> {
        Ok(Self { daemon: Daemon::new(name, parent)?, address, namespace: Namespace::new()? })
    }

    fn plug_into(&self, other: &Self) -> Result<()> {
        self.namespace.run(|| Ok(Routing::open()?.add_veth(CABLE, other.namespace.as_fd())?))?;
        [self, other].into_iter().try_for_each(|host| {
            host.namespace.run(|| {
                let (mut routing, cable) = (Routing::open()?, if_nametoindex(CABLE)?);
                routing.set_link_up(if_nametoindex("lo")?)?;
                routing.set_link_up(cable)?;
                Ok(routing.join_network(cable, IpNet::new(host.address.into(), 24)?)?)
            })
        })
    }

    /// Loses the address before it has the next, as on a change of network.
    fn move_to(&self, address: Ipv4Addr) -> Result<()> {
        self.namespace.run(|| {
            let (mut routing, cable) = (Routing::open()?, if_nametoindex(CABLE)?);
            routing.leave_network(cable, IpNet::new(self.address.into(), 24)?)?;
            Ok(routing.join_network(cable, IpNet::new(address.into(), 24)?)?)
        })
    }

    fn start(&mut self, peer: &Self) -> Result<()> {
        // From the main thread, since the child is killed when the thread that made it ends.
        self.namespace.join()?;
        self.daemon.start(&[], &peer.daemon.as_peer(peer.address))
    }
}
