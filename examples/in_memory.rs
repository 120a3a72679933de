//! A base exchange between two endpoints in memory: `cargo run --example in_memory`.

use std::error::Error;

use hip_crypto::{DefaultProvider, Identity, KeyAlgorithm, SystemRandom};
use hip_wire::{Config, Endpoint, Event, Instant, Path, PeerConfig, State};

fn main() -> Result<(), Box<dyn Error>> {
    let mut hosts = [endpoint()?, endpoint()?];
    let addresses = ["192.0.2.1:10500".parse()?, "192.0.2.2:10500".parse()?];
    let (alice, bob, now) = (hosts[0].hit(), hosts[1].hit(), Instant::ZERO);

    hosts[0].set_peer(now, bob, PeerConfig::at(addresses[1]))?;
    hosts[1].set_peer(now, alice, PeerConfig::default())?;
    hosts[0].connect(now, bob)?;

    // I1, R1, I2 and R2, and then the UPDATEs that add post-quantum keys. The hosts take turns, and
    // nothing is lost, so no time need pass.
    for (from, to) in [(0, 1), (1, 0)].repeat(4) {
        // A puzzle is solved in slices, each a timeout that is due at once.
        while hosts[from].poll_timeout().is_some_and(|at| at <= now) {
            hosts[from].handle_timeout(now);
        }
        while let Some(event) = hosts[from].poll_event() {
            if let Event::Transmit(transmit) = event {
                println!("{} sends {} bytes", hosts[from].hit(), transmit.payload.len());
                let path = Path::udp(addresses[from]);
                hosts[to].handle_datagram(now, path, &transmit.payload)?;
            }
        }
    }
    assert_eq!(hosts[0].state(bob), State::Established);
    println!("{alice} is connected to {bob}");
    Ok(())
}

fn endpoint() -> Result<Endpoint, Box<dyn Error>> {
    let mut random = SystemRandom::new()?;
    let identity = Identity::generate(KeyAlgorithm::EcdsaP256, &mut random)?;
    Ok(Endpoint::new(Config::default(), DefaultProvider, identity, random)?)
}
