//! The private parameter that puts ChaCha20-Poly1305 in place of a standard ESP suite.

use hip_testkit::sim::{A, B, Sim, millis, secs};
use hip_wire::{Chacha20, EspSuite};

#[test]
fn it_is_used_if_both_can_and_either_prefers_it_and_outlasts_a_rekey() {
    use Chacha20::{Accept, Off, Prefer};

    for (seed, views) in
        (0..).zip([Off, Accept, Prefer].map(|a| [Off, Accept, Prefer].map(|b| [a, b])).concat())
    {
        let mut sim = Sim::pair(seed);
        for host in [A, B] {
            sim.reconfigure(host, |config| config.chacha20 = views[host]);
        }
        assert!(sim.traffic_flows(A, B, secs(1)));
        sim.rekey(A, B, true);
        sim.run_for(secs(1));
        assert!(sim.traffic_flows(B, A, millis(100)));

        let is_used = !views.contains(&Off) && views.contains(&Prefer);
        let expected = if is_used { EspSuite::CHACHA20_POLY1305 } else { EspSuite::AES128_GCM };
        assert_eq!(sim.status(A, B).unwrap().esp_suite, expected, "{views:?}");
    }
}
