//! Arbitrary parameters under a real MAC and signature, into a connected endpoint.
#![no_main]

use hip_testkit::sim::{A, B, Forger, Sim, secs};
use hip_wire::packet::PacketType;
use hip_wire::param::ParamType;

type Parameters<'a> = Vec<(u8, &'a [u8])>;

libfuzzer_sys::fuzz_target!(|packets: Vec<(u8, Parameters<'_>)>| {
    let known: Vec<ParamType> =
        (0..4096).map(ParamType).filter(|kind| kind.name().is_some()).collect();
    let mut sim = Sim::connected(0);
    let forger = Forger::new(&sim, A, B);
    for (kind, parameters) in packets.into_iter().take(8) {
        let datagram = forger.packet(PacketType(kind % 20), |packet| {
            for (index, contents) in parameters.into_iter().take(6) {
                packet.push_raw(
                    known[usize::from(index) % known.len()],
                    &contents[..contents.len().min(280)],
                );
            }
        });
        sim.deliver(datagram).ok();
    }
    sim.run_for(secs(20));
});
