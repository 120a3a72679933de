//! The SPIs and the life of the SAs (RFC 7402).

use hip_testkit::sim::{A, B, Sim, millis, secs};
use hip_wire::{Endpoint, State};

#[test]
fn every_bit_of_an_spi_is_random_but_those_that_choose_a_thread() {
    for (steering_bits, fixed) in [(0, 0), (8, 0xff)] {
        let mut sim = Sim::pair(1);
        sim.reconfigure(A, |config| config.steering_bits = steering_bits);
        sim.establish(A, B);
        let (mut ever_set, mut always_set) = (0, u32::MAX);
        for _ in 0..32 {
            let spi = sim.status(A, B).unwrap().inbound_spi;
            (ever_set, always_set) = (ever_set | spi, always_set & spi);
            sim.rekey(A, B, false);
            sim.run_for(millis(50));
        }
        let ending = u32::from(sim[B].hit.octets()[15]) & fixed;
        assert_eq!((ever_set, always_set), (!fixed | ending, ending));
    }
}

#[test]
fn a_close_at_any_point_of_a_rekey_removes_every_sa() {
    let mut most = 0;
    for step in 0..5 {
        let mut sim = Sim::connected(2);
        sim.rekey(A, B, false);
        sim.run_for(millis(5 * step + 1));
        most = most.max(sim[B].inbound_sas());
        sim.command(B, A, Endpoint::close).unwrap();
        sim.run_for(millis(20));
        assert_eq!([sim[A].inbound_sas(), sim[B].inbound_sas()], [0, 0], "step {step}");

        sim.network.log.clear();
        sim.network.lose_all(|_| true);
        sim.send(A, B);
        sim.send(B, A);
        assert!(sim.network.log.iter().all(|datagram| datagram.is_control), "step {step}");
    }
    assert_eq!(most, 2);
}

#[test]
fn no_hip_packet_is_sent_to_a_hit() {
    let mut sim = Sim::pair(3);
    sim.set_addresses(A, &["2001:db8::1"]);
    let addresses = ["[2001:22::1]:10500", "[2001:db8::2]:10500"].map(|it| it.parse().unwrap());
    sim.introduce(A, B, |peer| peer.addresses = addresses.into());
    sim.connect(A, B);
    assert!(sim.run_until(secs(10), |sim| sim.state(A, B) == State::Failed));
    let mut destinations: Vec<_> = sim.network.log.iter().map(|sent| sent.destination).collect();
    destinations.dedup();
    assert_eq!(destinations, addresses[1..]);
}
