//! What strangers get from the inspector.

use hip_config::Verification;
use hip_testkit::SeededRandom;
use hip_testkit::sim::{A, B, Datagram, Sim, millis, secs};
use hip_wire::codec::packet::{Builder, PacketType};
use hip_wire::codec::param::{EspInfo, HostId, ParamType, Seq};
use hip_wire::crypto::Signer;
use hip_wire::{DropReason, Endpoint};
use hipfw::Refusal;

use crate::verdicts::admitted;
use crate::wall::Wall;

fn play(sim: &Sim, wall: &Wall, recording: &[Datagram]) {
    for datagram in recording {
        wall.state().filter(&mut Datagram { sent_at: sim.now, ..datagram.clone() });
    }
}

#[test]
fn a_recording_opens_nothing_again_here_or_elsewhere_and_that_is_the_challenges_doing() {
    for (verification, opens) in
        [(Verification::Challenge, false), (Verification::Signatures, true)]
    {
        let mut sim = Sim::pair(1);
        let wall = Wall::with(&mut sim, verification, &[A]);
        sim.establish(A, B);
        sim.set_addresses(A, &["192.168.1.7"]);
        sim.run_for(secs(1));
        sim.rekey(A, B, true);
        sim.run_for(secs(1));
        let recording = wall.state().seen.clone();
        sim.command(A, B, Endpoint::close).unwrap();
        sim.run_for(secs(1));
        assert!(wall.state().open.is_empty());

        let at_stranger = |mut datagram: Datagram| {
            let is_outward = datagram.destination == sim[B].socket();
            *if is_outward { &mut datagram.source } else { &mut datagram.destination } =
                "192.168.1.66:10500".parse().unwrap();
            datagram
        };
        let moved: Vec<Datagram> = recording.iter().cloned().map(at_stranger).collect();
        let other = Wall::with(&mut sim, verification, &[A]);
        for (wall, recording) in [(&wall, &moved), (&wall, &recording), (&other, &recording)] {
            play(&sim, wall, recording);
            assert_eq!(!wall.state().open.is_empty(), opens);
        }
    }
}

#[test]
fn a_live_peer_gives_a_stranger_no_answer_for_an_update_played_again() {
    let (mut sim, wall) = admitted(2);
    sim.network.log.clear();
    sim.set_addresses(A, &["192.168.1.7"]);
    sim.run_for(secs(1));
    let (open, source) = (wall.state().open.clone(), "192.168.1.66:10500".parse().unwrap());
    let mut update =
        Datagram { source, sent_at: sim.now, ..sim.network.sent(PacketType::UPDATE).remove(0) };
    assert!(wall.state().filter(&mut update));
    assert_eq!(sim.deliver(update), Err(DropReason::Replayed));
    let answer = sim.network.log.last().unwrap();
    assert_eq!(answer.destination, source);
    assert!(answer.packet().unwrap().tlvs().all(|tlv| tlv.kind() != ParamType::CHALLENGE_RESPONSE));
    assert_eq!(wall.state().open, open);
}

#[test]
fn an_old_exchange_or_close_does_not_disturb_a_new_association() {
    let (mut sim, wall) = admitted(3);
    sim.command(A, B, Endpoint::close).unwrap();
    sim.run_for(secs(1));
    let mut recording = wall.state().seen.clone();
    recording.retain(|datagram| datagram.kind() != Some(PacketType::CLOSE_ACK));
    sim.establish(A, B);
    let open = wall.state().open.clone();
    play(&sim, &wall, &recording);
    assert_eq!(wall.state().open, open);
    assert!(sim.traffic_flows(A, B, millis(20)));
}

#[test]
fn a_subscribers_hit_is_no_use_without_its_key() {
    let (sim, wall) = admitted(4);
    let (stranger, subscriber) = (hip_testkit::key("p256.pem"), sim[A].identity());
    let envelope = sim.network.sent(PacketType::I1).remove(0);
    for (shown, refusal) in [
        (Some(&stranger), DropReason::HitMismatch),
        (Some(&subscriber), DropReason::BadSignature),
        (None, DropReason::BadSignature),
    ] {
        let mut update = Builder::new(PacketType::UPDATE, sim[A].hit, sim[B].hit);
        let old_spi = sim.status(A, B).unwrap().inbound_spi;
        update.push(&Seq(9)).push(&EspInfo { keymat_index: 0, old_spi, new_spi: 4096 });
        shown.into_iter().for_each(|key| _ = update.push(&HostId::from(key.identity())));
        let forged = update.sign(&stranger, &mut SeededRandom::new(0)).unwrap().finish().unwrap();
        play(&sim, &wall, &[envelope.with_packet(&forged)]);
        assert_eq!(wall.state().refusals.pop(), Some(Refusal::Invalid(refusal)));
    }
    assert_eq!(wall.state().open.len(), 2);
}

#[test]
fn i1_is_a_poor_way_to_smuggle_data() {
    let (sim, wall) = admitted(5);
    let i1 = sim.network.sent(PacketType::I1).remove(0);
    let long = Builder::new(PacketType::I1, sim[A].hit, sim[B].hit)
        .push_raw(ParamType(40_000), &[7; 200])
        .finish();
    play(&sim, &wall, &[i1.with_packet(&long.unwrap())]);
    assert_eq!(wall.state().refusals, [Refusal::LongI1]);
    play(&sim, &wall, &vec![i1; 1000]);
    assert!((900..910).contains(&wall.state().refusals.len()));
}

#[test]
fn no_damaged_packet_opens_a_flow_that_the_whole_ones_did_not() {
    let (mut sim, wall) = admitted(6);
    let recording = wall.state().seen.clone();
    let open = wall.state().open.clone();
    let mut random = fastrand::Rng::with_seed(6);
    for datagram in recording.iter().cycle().take(2000) {
        let mut damaged = datagram.clone();
        let at = random.usize(4..damaged.payload.len());
        damaged.payload[at] ^= 1 << random.u8(..8);
        sim.now = sim.now + millis(20);
        play(&sim, &wall, &[damaged]);
    }
    assert_eq!(wall.state().open, open);
    assert!(wall.state().refusals.contains(&Refusal::Invalid(DropReason::BadSignature)));
}
