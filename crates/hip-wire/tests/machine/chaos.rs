//! Random moves, rekeys and reboots on a bad network must always end in agreement.

use hip_testkit::sim::{A, B, Faults, Nat, Sim, millis, secs};
use hip_wire::Endpoint;

const RUNS: u64 = 2000;
/// Where [`A`] roams. The last is behind a NAT.
const ROAMING: [&str; 5] =
    ["198.18.0.1", "203.0.113.7", "203.0.113.8", "2001:db8::1", "192.168.1.2"];
/// [`B`] keeps these, so that it can always be found, and may have one more.
const FIXED: [&str; 3] = ["198.18.0.2", "2001:db8::2", "203.0.113.200"];

fn roam(sim: &mut Sim, least: usize) {
    let count = sim.random.usize(least..3);
    let addresses = sim.random.choose_multiple(ROAMING, count);
    sim.set_addresses(A, &addresses);
}

fn run(seed: u64) -> Sim {
    let mut sim = Sim::pair(seed);
    sim.network.nats.push(Nat::new(ROAMING[4], "203.0.113.1"));
    sim.set_addresses(B, &FIXED[..2]);
    sim.introduce(A, B, |peer| peer.addresses.push("[2001:db8::2]:10500".parse().unwrap()));
    let longest = [1, 100, 1500][sim.random.usize(0..3)];
    let jitter = millis(sim.random.u64(0..longest));
    sim.network.faults =
        Faults { loss: sim.random.f64() * 0.4, duplication: sim.random.f64() * 0.3, jitter };
    for _ in 0..25 {
        let host = sim.random.usize(0..2);
        let (peer, coin) = (1 - host, sim.random.bool());
        match sim.random.u8(0..30) {
            0 => sim.reboot(host),
            1 => _ = sim.command(host, peer, Endpoint::close),
            2 | 3 => sim.connect(host, peer),
            4..10 => {
                _ = sim.command(host, peer, |endpoint, now, hit| endpoint.rekey(now, hit, coin))
            }
            10..16 => roam(&mut sim, 0),
            16 | 17 => sim.set_addresses(B, &FIXED[..2 + usize::from(coin)]),
            18 => sim.network.nats[0].rebind(),
            19 => _ = sim.send_sized(host, peer, 1000),
            _ => _ = sim.send(host, peer),
        }
        let longest = [10, 500, 8000][sim.random.usize(0..3)];
        let pause = sim.random.u64(0..longest);
        sim.run_for(millis(pause));
    }
    roam(&mut sim, 1);
    sim
}

fn assert_converges(seeds: impl Iterator<Item = u64>) {
    for seed in seeds {
        let mut sim = run(seed);
        sim.network.faults = Faults::default();
        // The timeouts still follow round trips of several seconds.
        assert!((0..60).any(|_| sim.traffic_flows(A, B, secs(1))), "seed {seed}");
        for _ in 0..25 {
            sim.traffic_flows(A, B, secs(1));
            sim.run_for(millis(900));
        }
        assert!(sim.traffic_flows(A, B, millis(10)) && sim.agree(A, B), "seed {seed}");
        let (at_a, at_b) = (sim.status(A, B).unwrap().path, sim.status(B, A).unwrap().path);
        assert_eq!(Some(at_a.remote.ip()), at_b.local, "seed {seed}");
        assert_eq!([sim[A].inbound_sas(), sim[B].inbound_sas()], [1, 1], "seed {seed}");
        sim.run_for(secs(2000));
        for host in [A, B] {
            assert_eq!(
                (sim[host].inbound_sas(), sim[host].endpoint.poll_timeout()),
                (0, None),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn even_seeds_converge_once_the_network_heals() {
    assert_converges((0..crate::seeds(RUNS)).step_by(2));
}

#[test]
fn odd_seeds_converge_once_the_network_heals() {
    assert_converges((1..crate::seeds(RUNS)).step_by(2));
}

#[test]
fn a_seed_fixes_every_byte() {
    let wire =
        |sim: Sim| sim.network.log.into_iter().map(|d| (d.sent_at, d.payload)).collect::<Vec<_>>();
    assert_eq!(wire(run(1)), wire(run(1)));
    assert_ne!(wire(run(1)), wire(run(2)));
}
