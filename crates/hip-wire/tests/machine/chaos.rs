//! Random commands and reboots on a bad network must always end in agreement.

use hip_testkit::sim::{A, B, Faults, Sim, millis, secs};
use hip_wire::Endpoint;

fn run(seed: u64) -> Sim {
    let mut sim = Sim::pair(seed);
    let jitter = millis(sim.random.u64(0..1500));
    sim.network.faults =
        Faults { loss: sim.random.f64() * 0.4, duplication: sim.random.f64() * 0.3, jitter };
    for _ in 0..30 {
        let host = sim.random.usize(0..2);
        let (peer, new_dh) = (1 - host, sim.random.bool());
        match sim.random.u8(0..20) {
            0 => sim.reboot(host),
            1 => _ = sim.command(host, peer, Endpoint::close),
            2 | 3 => sim.connect(host, peer),
            4..10 => {
                _ = sim.command(host, peer, |endpoint, now, hit| endpoint.rekey(now, hit, new_dh))
            }
            _ => _ = sim.send(host, peer),
        }
        let longest = [10, 500, 8000][sim.random.usize(0..3)];
        let pause = sim.random.u64(0..longest);
        sim.run_for(millis(pause));
    }
    sim
}

#[test]
fn every_run_converges_once_the_network_heals() {
    for seed in 0..500 {
        let mut sim = run(seed);
        sim.network.faults = Faults::default();
        let recovered = (0..25).any(|_| sim.traffic_flows(A, B, secs(1)));
        sim.run_for(secs(30));
        assert!(recovered && sim.traffic_flows(A, B, secs(1)) && sim.agree(A, B), "seed {seed}");
        sim.run_for(secs(3));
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
fn a_seed_fixes_every_byte() {
    let wire =
        |sim: Sim| sim.network.log.into_iter().map(|d| (d.sent_at, d.payload)).collect::<Vec<_>>();
    assert_eq!(wire(run(1)), wire(run(1)));
    assert_ne!(wire(run(1)), wire(run(2)));
}
