//! LOCATOR_SET for a host with several addresses (RFC 8047).

use std::net::IpAddr;

use hip_testkit::sim::{A, B, Datagram, Forger, Sim, millis, secs};
use hip_wire::codec::packet::{Builder, PacketType};
use hip_wire::codec::param::{
    EchoRequestSigned, Locator, LocatorSet, LocatorValue, ParamType, Parameter,
};
use hip_wire::{DropReason, LocatorState};

use super::{copy, hold, outcome, r1_with};

const SPARE: &str = "203.0.113.7";

fn preferring_spare() -> LocatorSet<'static> {
    let value = LocatorValue::Address(SPARE.parse().unwrap());
    LocatorSet(vec![Locator { traffic_type: 0, preferred: true, lifetime: 60, value }])
}

/// What [`A`] announces once it has these addresses.
fn announced(sim: &mut Sim, addresses: &[&str]) -> Vec<String> {
    sim.network.log.clear();
    sim.set_addresses(A, addresses);
    sim.run_for(secs(1));
    let mut packets = sim.network.log.iter().filter_map(Datagram::packet);
    let set: LocatorSet<'_> = packets.find_map(|packet| packet.require().ok()).unwrap();
    set.0.iter().map(|locator| locator.value.address().unwrap().to_string()).collect()
}

#[test]
fn each_set_is_complete_and_has_the_address_in_use_among_eight_at_most() {
    let mut sim = Sim::connected(1);
    let mut addresses = vec!["198.18.0.1"];
    let spares: Vec<_> = (1..10).map(|host| format!("203.0.113.{host}")).collect();
    for spare in &spares[..7] {
        addresses.push(spare);
        assert_eq!(announced(&mut sim, &addresses), addresses);
    }
    let in_use_last: Vec<_> =
        spares[1..].iter().map(String::as_str).chain(["198.18.0.1"]).collect();
    let set = announced(&mut sim, &in_use_last);
    assert_eq!((set.len(), &set[0][..]), (8, "198.18.0.1"));
}

#[test]
fn no_group_or_link_local_address_is_announced() {
    let barred = ["224.0.0.1", "ff02::1", "255.255.255.255", "169.254.0.1", "fe80::1"];
    let usable = ["198.18.0.1", SPARE];
    assert_eq!(announced(&mut Sim::connected(2), &[&usable[..], &barred].concat()), usable);
}

#[test]
fn a_preferred_locator_in_r1_gets_i2_only_if_the_signature_covers_it() {
    let mut sim = Sim::pair(3);
    let genuine = hold(&mut sim, PacketType::R1);
    let r1 = genuine.packet().unwrap();
    let mut unsigned = Builder::new(PacketType::R1, r1.sender(), r1.receiver());
    r1.tlvs().for_each(|tlv| _ = unsigned.push_raw(tlv.kind(), tlv.contents()));
    let unsigned = genuine.with_packet(&unsigned.push(&preferring_spare()).finish().unwrap());
    assert_eq!(sim.deliver(unsigned), Err(DropReason::BadSignature));

    let mut set = Vec::new();
    preferring_spare().write(&mut set);
    sim.deliver(r1_with(&genuine, &sim[B].identity(), ParamType::LOCATOR_SET, &set)).unwrap();
    sim.run_for(millis(1));
    assert_eq!(sim.network.sent(PacketType::I2)[0].destination.ip().to_string(), SPARE);
}

#[test]
fn r2_goes_to_the_source_of_i2_and_its_locators_must_answer_first() {
    let mut sim = Sim::pair(4);
    let genuine = hold(&mut sim, PacketType::I2);
    let spare: IpAddr = SPARE.parse().unwrap();
    let mut set = preferring_spare();
    let value = LocatorValue::Address(genuine.source.ip());
    set.0.push(Locator { preferred: false, value, ..set.0[0] });
    let i2 = Forger::new(&sim, A, B)
        .packet(PacketType::I2, |i2| copy(&genuine.packet().unwrap(), &[], i2.push(&set)));
    let (verdict, answers) = outcome(&mut sim, i2);
    assert_eq!(
        (verdict, answers[0].kind(), answers[0].destination),
        (Ok(()), Some(PacketType::R2), genuine.source)
    );

    sim.run_for(millis(100));
    let status = sim.status(B, A).unwrap();
    let locator = status.locators.iter().find(|locator| locator.address.ip() == spare).unwrap();
    assert_eq!((locator.state, status.path.remote), (LocatorState::Unverified, genuine.source));
    let check = sim.network.log.iter().find(|sent| sent.destination.ip() == spare).unwrap();
    assert!(check.packet().unwrap().require::<EchoRequestSigned<'_>>().is_ok());
}
