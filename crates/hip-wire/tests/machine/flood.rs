//! Floods cost their sender more than the host, and keep no real peer out.

use std::net::{Ipv4Addr, SocketAddr};

use hip_crypto::{DefaultProvider, Identity, KeyAlgorithm};
use hip_testkit::SeededRandom;
use hip_testkit::flood::{self, FakeInitiator};
use hip_testkit::sim::{A, B, Datagram, Forger, Sim, config, millis, secs};
use hip_wire::codec::packet::{Packet, PacketType};
use hip_wire::codec::param::{HostId, Puzzle, Seq, Solution};
use hip_wire::*;

const ELSEWHERE: &str = "203.0.113.9:10500";

fn address(number: u32) -> SocketAddr {
    (Ipv4Addr::from_bits(0x6440_0000 + number), UDP_PORT).into()
}

fn to_b(sim: &Sim, source: SocketAddr, payload: Vec<u8>) -> Datagram {
    let (sent_at, destination) = (sim.now, sim[B].socket());
    Datagram { sent_at, transport: Transport::Udp, source, destination, is_control: true, payload }
}

/// A pair whose [`B`] accepts anyone, and sets its puzzles by the load.
fn open_host(seed: u64) -> Sim {
    let mut responder = config();
    (responder.accept, responder.puzzle_difficulty) = (Accept::Any, Difficulty::Auto);
    Sim::pair_with(seed, config(), responder)
}

fn r1_for(sim: &mut Sim, hit: Hit, source: SocketAddr) -> Result<Datagram, DropReason> {
    sim.deliver(to_b(sim, source, flood::i1(hit, sim[B].hit)))?;
    Ok(sim.network.log.last().unwrap().clone())
}

fn difficulty_for(sim: &mut Sim, hit: Hit, source: SocketAddr) -> u8 {
    let r1 = r1_for(sim, hit, source).unwrap();
    r1.packet().unwrap().require::<Puzzle<'_>>().unwrap().difficulty
}

/// An I2 that solves its puzzle, and has a wrong MAC.
fn bad_i2(sim: &mut Sim, intruder: &FakeInitiator, source: SocketAddr) -> Datagram {
    let r1 = r1_for(sim, intruder.hit(), source).unwrap();
    to_b(sim, source, intruder.bad_i2(&r1.packet().unwrap(), u32::MAX).unwrap())
}

fn load_fully(sim: &mut Sim) {
    sim.command(B, B, |endpoint, now, _| endpoint.record_effort(now, millis(900)));
    assert_eq!(sim[B].endpoint.puzzle_difficulty(sim.now), 20);
}

/// A new host at `source` connects to [`B`]. Returns B's verdict.
fn visit(sim: &mut Sim, seed: u64, source: SocketAddr) -> Result<(), DropReason> {
    connected_guest(sim, seed, source).map(drop)
}

fn connected_guest(sim: &mut Sim, seed: u64, source: SocketAddr) -> Result<Endpoint, DropReason> {
    let mut random = SeededRandom::new(seed + (1 << 40));
    let identity = Identity::generate(KeyAlgorithm::EcdsaP256, &mut random).unwrap();
    // `converse` takes one answer to each packet.
    let mut classical = config();
    classical.post_quantum = PostQuantum::Off;
    let mut guest = Endpoint::new(classical, DefaultProvider, identity, random).unwrap();
    let (mut peer, now) = (PeerConfig::default(), sim.now);
    (peer.addresses, peer.persistent) = (vec![sim[B].socket()], true);
    guest.set_peer(now, sim[B].hit, peer).unwrap();
    converse(sim, &mut guest, source)?;
    assert_eq!(guest.state(sim[B].hit), State::Established);
    Ok(guest)
}

fn converse(sim: &mut Sim, guest: &mut Endpoint, source: SocketAddr) -> Result<(), DropReason> {
    let now = sim.now;
    while let Some(event) = guest.poll_event() {
        let Event::Transmit(transmit) = event else { continue };
        sim.deliver(to_b(sim, source, transmit.payload))?;
        guest.handle_datagram(now, transmit.path, &sim.network.log.last().unwrap().payload)?;
        while guest.poll_timeout() == Some(now) {
            guest.handle_timeout(now);
        }
    }
    Ok(())
}

/// 20,000 I1s a second, while [`A`] connects from the second second on. Returns the R1s for the flood.
fn connect_under_i1s(
    sim: &mut Sim,
    mut forge: impl FnMut(&Sim, u32) -> (Hit, SocketAddr),
) -> usize {
    let mut answered = 0;
    for number in 0..40_000 {
        let (hit, source) = forge(sim, number);
        answered += usize::from(r1_for(sim, hit, source).is_ok());
        if number == 20_000 {
            sim.connect(A, B);
        }
        sim.run_for(std::time::Duration::from_micros(50));
    }
    assert_eq!(sim.state(A, B), State::Established);
    answered
}

#[test]
fn r1s_are_limited_for_one_source_and_a_peer_behind_it_still_connects() {
    let mut sim = Sim::pair(1);
    let answered = connect_under_i1s(&mut sim, |sim, n| (flood::hit(n.into()), sim[A].socket()));
    assert_eq!(answered, 200 + 2 * 20);
}

#[test]
fn r1s_are_limited_in_total_and_a_newcomer_gets_one_by_asking_again() {
    for claims_its_hit in [false, true] {
        let mut sim = open_host(2);
        sim.command(B, A, Endpoint::remove_peer);
        let answered = connect_under_i1s(&mut sim, |sim, n| {
            (if claims_its_hit { sim[A].hit } else { flood::hit(n.into()) }, address(n))
        });
        assert!((1390..1450).contains(&answered), "{answered}");
    }
}

/// How long a stranger takes to connect, once I1s from all over the Internet have used up every limit.
fn newcomers_time(sim: &mut Sim, per_second: u32) -> std::time::Duration {
    sim.command(B, A, Endpoint::remove_peer);
    let (interval, mut start) = (secs(1) / per_second, None);
    for number in 0..100_000 {
        let source = (Ipv4Addr::from_bits(sim.random.u32(0x0100_0000..0x7f00_0000)), UDP_PORT);
        r1_for(sim, flood::hit(number), source.into()).ok();
        sim.command(B, B, |endpoint, now, _| {
            endpoint.record_effort(now, interval.min(millis(1) / 500))
        });
        // By then both filters of refused I1s have been full.
        if number == 60_000 {
            start = Some(sim.now);
            sim.connect(A, B);
        }
        if sim.run_until(interval, |sim| start.is_some() && sim.agree(A, B)) {
            return sim.now - start.unwrap();
        }
    }
    panic!("no exchange");
}

#[test]
fn a_newcomer_connects_within_50_ms_however_fast_the_i1s_come() {
    for per_second in [20_000, 500_000] {
        let mut sim = open_host(25);
        sim.network.latency = millis(1);
        let took = newcomers_time(&mut sim, per_second);
        assert!((millis(20)..millis(50)).contains(&took), "{took:?} at {per_second}");
        assert_eq!(sim[B].endpoint.puzzle_difficulty(sim.now), 0);
        // The class's own allowance, and a few that pass for repeats.
        let allowed = 1000 + (sim.now - Instant::ZERO).as_millis() as usize / 5;
        let r1s = sim.network.sent(PacketType::R1).len();
        assert!(r1s < allowed + 20, "{r1s} at {per_second}");
    }
}

#[test]
fn the_copy_of_an_i1_draws_no_second_r1_and_goes_to_no_server() {
    let mut direct = Sim::pair(26);
    let mut by_hub = Sim::via_hub(26, Service::Rendezvous, [hip_testkit::sim::Site::Open; 2]);
    for (sim, i1s) in [(&mut direct, 2), (&mut by_hub, 1)] {
        sim.network.latency = millis(50);
        sim.network.log.clear();
        sim.establish(A, B);
        let own = sim.network.sent(PacketType::I1).into_iter();
        assert_eq!(own.filter(|i1| i1.source == sim[A].socket()).count(), i1s);
        assert_eq!((sim.network.sent(PacketType::R1).len(), &sim[B].drops[..]), (1, &[][..]));
    }
}

#[test]
fn a_flood_that_asks_twice_does_not_keep_out_a_host_that_was_here_before() {
    let mut sim = open_host(3);
    sim.establish(A, B);
    sim.command(A, B, Endpoint::close).unwrap();
    sim.run_for(secs(60));
    let answered = connect_under_i1s(&mut sim, |sim, n| (sim[A].hit, address(n / 2)));
    assert!(answered <= 2 * 1400, "{answered}");
}

#[test]
fn strangers_that_were_here_before_do_not_crowd_out_a_peer() {
    let mut sim = open_host(22);
    let mut connect = |seed| connected_guest(&mut sim, seed, address(0)).unwrap().hit();
    let guests: Vec<Hit> = (0..40).map(&mut connect).collect();
    sim.establish(A, B);
    sim.command(A, B, Endpoint::close).unwrap();
    sim.run_for(secs(60));
    let answered = connect_under_i1s(&mut sim, |_, n| (guests[n as usize % 40], address(0)));
    assert!(answered <= 2 * (200 + 2 * 20), "{answered}");
}

#[test]
fn answered_r1s_do_not_count() {
    let mut sim = Sim::pair(4);
    sim.network.latency = millis(0);
    let start = sim.now;
    for _ in 0..300 {
        sim.connect(A, B);
        assert!(sim.run_until(secs(1), |sim| sim.state(A, B) == State::Established));
        sim.command(A, B, Endpoint::close).unwrap();
    }
    assert_eq!(sim.now, start);
}

#[test]
fn the_puzzle_follows_the_rate_of_i2s_and_falls_again() {
    let (mut sim, intruder) = (open_host(5), FakeInitiator::new(0));
    let mut seen = Vec::new();
    for number in 0..201 {
        let i2 = bad_i2(&mut sim, &intruder, address(number));
        seen.push(i2.packet().unwrap().require::<Solution<'_>>().unwrap().difficulty);
        assert_eq!(sim.deliver(i2), Err(DropReason::BadMac));
    }
    assert_eq!([seen[0], seen[49], seen[50], seen[199], seen[200]], [0, 0, 10, 10, 14]);
    for expected in [10, 0] {
        sim.run_for(secs(5));
        assert_eq!(difficulty_for(&mut sim, intruder.hit(), address(0)), expected);
    }
}

#[test]
fn the_puzzle_follows_the_load_within_the_default_solvers_limit() {
    let mut sim = open_host(6);
    let mut rise = |spent| {
        sim.command(B, B, |endpoint, now, _| endpoint.record_effort(now, millis(spent)));
        difficulty_for(&mut sim, flood::hit(0), address(0))
    };
    assert_eq!([99, 1, 150, 250, 250, 5000].map(&mut rise), [0, 10, 14, 17, 20, 20]);
    assert!(Config::default().max_puzzle_difficulty >= 20);
    assert_eq!(Config::default().puzzle_difficulty, Difficulty::Auto);
}

#[test]
fn unsolved_i2s_leave_the_puzzle_easy() {
    let (mut sim, intruder) = (open_host(7), FakeInitiator::new(0));
    let i2 = bad_i2(&mut sim, &intruder, address(0));
    for number in 1..2000 {
        let forged = Datagram { source: address(number), ..i2.clone() };
        assert_eq!(sim.deliver(forged), Err(DropReason::StalePuzzle));
    }
    assert_eq!(sim[B].endpoint.puzzle_difficulty(sim.now), 0);
}

#[test]
fn a_verified_peer_keeps_an_easy_puzzle_at_its_address_until_one_bad_i2() {
    for has_closed in [false, true] {
        let mut sim = open_host(8);
        sim.establish(A, B);
        if has_closed {
            sim.command(A, B, Endpoint::close).unwrap();
            sim.run_for(secs(3600));
        }
        load_fully(&mut sim);
        let (hit, home) = (sim[A].hit, sim[A].socket());
        assert_eq!(difficulty_for(&mut sim, hit, address(0)), 20);
        assert_eq!(difficulty_for(&mut sim, flood::hit(0), home), 20);

        let impostor = FakeInitiator::posing_as(&sim[A].identity());
        let bad = bad_i2(&mut sim, &impostor, home);
        let mut blind = bad.clone();
        let i = bad.packet().unwrap().require::<Solution<'_>>().unwrap().i;
        blind.payload[bad.payload.windows(i.len()).position(|w| w == i).unwrap() + 20] ^= 1;
        assert_eq!(sim.deliver(blind), Err(DropReason::StalePuzzle));
        assert_eq!(difficulty_for(&mut sim, hit, home), 0, "a guess ends no favour");

        assert_eq!(sim.deliver(bad), Err(DropReason::BadMac));
        assert_eq!(difficulty_for(&mut sim, hit, home), 20);
    }
}

#[test]
fn the_favour_moves_with_the_peer_and_ends_after_a_day() {
    let mut sim = open_host(9);
    sim.establish(A, B);
    let (hit, old) = (sim[A].hit, sim[A].socket());
    sim.set_addresses(A, &["198.51.100.7"]);
    sim.run_for(secs(2));
    sim.command(A, B, Endpoint::close).unwrap();
    sim.run_for(secs(60));
    load_fully(&mut sim);
    let new = sim[A].socket();
    assert_eq!([old, new].map(|source| difficulty_for(&mut sim, hit, source)), [20, 0]);
    sim.run_for(secs(86_400));
    load_fully(&mut sim);
    assert_eq!(difficulty_for(&mut sim, hit, new), 20);
}

#[test]
fn easy_puzzles_cannot_be_stored_for_a_busy_time() {
    let (mut sim, intruder) = (open_host(10), FakeInitiator::new(0));
    let [early, late] = [0, 1].map(|number| bad_i2(&mut sim, &intruder, address(number)));
    sim.run_for(secs(7));
    load_fully(&mut sim);
    assert_eq!(sim.deliver(early), Err(DropReason::BadMac));
    sim.run_for(secs(2));
    assert_eq!(sim.deliver(late), Err(DropReason::StalePuzzle));
}

#[test]
fn a_puzzle_buys_three_tries_and_a_source_ten_failures_a_second() {
    let (mut sim, intruder) = (open_host(11), FakeInitiator::new(0));
    let source = sim[A].socket();
    let i2 = bad_i2(&mut sim, &intruder, source);
    let verdicts = [(); 4].map(|()| sim.deliver(i2.clone()).unwrap_err());
    assert_eq!(verdicts[2..], [DropReason::BadMac, DropReason::StalePuzzle]);

    let tries = |sim: &mut Sim| {
        let mut next = || {
            let i2 = bad_i2(sim, &intruder, source);
            sim.deliver(i2).unwrap_err()
        };
        (0..60).take_while(|_| next() != DropReason::RateLimited).count()
    };
    assert_eq!(tries(&mut sim), 38);
    sim.run_for(secs(1));
    assert_eq!(tries(&mut sim), 10);
    sim.connect(A, B);
    assert!(sim.run_until(millis(50), |sim| sim.state(A, B) == State::Established));
}

#[test]
fn a_key_that_does_not_match_its_hit_costs_no_public_key_work() {
    let (mut sim, intruder) = (open_host(12), FakeInitiator::new(0));
    let mut i2 = bad_i2(&mut sim, &intruder, address(0));
    let key = i2.packet().unwrap().require::<HostId<'_>>().unwrap().key.to_vec();
    let at = i2.payload.windows(key.len()).position(|window| window == key).unwrap();
    i2.payload[at + 20] ^= 1;
    assert!((0..100).all(|_| sim.deliver(i2.clone()) == Err(DropReason::HitMismatch)));
    assert_eq!(sim[B].endpoint.puzzle_difficulty(sim.now), 0);
}

#[test]
fn one_source_gets_only_its_share_of_the_table() {
    let mut sim = open_host(13);
    sim.reconfigure(B, |config| config.max_guests_per_source = 3);
    let neighbour = |last: u16| SocketAddr::from(([0x2001, 0xdb8, 0, 0, 0, 0, 0, last], UDP_PORT));
    sim.set_addresses(B, &["2001:db8:1::1"]);
    let verdicts = [1, 2, 3, 4].map(|last| visit(&mut sim, last.into(), neighbour(last)));
    assert_eq!(verdicts, [Ok(()), Ok(()), Ok(()), Err(DropReason::Busy)]);
    // With the same seed, its I1 would be a copy of the first.
    sim.run_for(secs(1));
    assert_eq!(visit(&mut sim, 1, neighbour(1)), Ok(()), "one that is here may come again");
    assert_eq!(visit(&mut sim, 5, "[2001:db8:2::1]:10500".parse().unwrap()), Ok(()));

    sim.run_for(secs(3600));
    assert_eq!(sim[B].endpoint.associated().count(), 0);
    assert_eq!(visit(&mut sim, 4, neighbour(4)), Ok(()));
}

#[test]
fn one_source_gets_only_its_share_of_the_time() {
    let mut sim = open_host(14);
    sim.reconfigure(B, |config| config.puzzle_difficulty = Difficulty::Fixed(0));
    let mut admitted = 0;
    for seed in 0..200 {
        if visit(&mut sim, seed, address(0)).is_ok() {
            admitted += 1;
            sim.command(B, B, |endpoint, now, _| endpoint.record_effort(now, millis(100)));
        }
        sim.run_for(millis(100));
    }
    // A third of 20 s and of the credit of 4 s, at 100 ms each.
    assert_eq!(admitted, 80);
    assert_eq!(visit(&mut sim, 1000, address(1)), Ok(()));
}

#[test]
fn a_guests_updates_count_against_its_source_and_a_peers_do_not() {
    for is_guest in [true, false] {
        let mut sim = open_host(15).classical();
        if is_guest {
            sim.command(B, A, Endpoint::remove_peer);
        }
        sim.establish(A, B);
        let forger = Forger::new(&sim, A, B);
        let mut update = |id| {
            let verdict = sim.deliver(forger.packet(PacketType::UPDATE, |p| _ = p.push(&Seq(id))));
            sim.command(B, B, |endpoint, now, _| endpoint.record_effort(now, millis(500)));
            verdict
        };
        let last = if is_guest { Err(DropReason::RateLimited) } else { Ok(()) };
        assert_eq!([0, 1, 2, 3].map(&mut update), [Ok(()), Ok(()), Ok(()), last]);
    }
}

#[test]
fn a_guest_that_is_no_longer_remembered_cannot_be_replayed() {
    let mut sim = open_host(16);
    sim.command(B, A, Endpoint::remove_peer);
    sim.reconfigure(B, |config| {
        (config.max_associations, config.idle_timeout) = (8, Some(secs(1)))
    });
    sim.establish(A, B);
    let i2 = sim.network.sent(PacketType::I2).remove(0);
    for seed in 0..9 {
        sim.run_for(secs(if seed % 5 == 0 { 40 } else { 0 }));
        visit(&mut sim, seed, address(0)).unwrap();
    }
    sim.run_for(secs(30));
    assert_eq!(sim.deliver(i2), Err(DropReason::Replayed));
}

#[test]
fn guests_that_have_closed_do_not_pile_up() {
    let mut sim = open_host(21);
    sim.reconfigure(B, |config| config.puzzle_difficulty = Difficulty::Fixed(0));
    for seed in 0..300 {
        let mut guest = connected_guest(&mut sim, seed, address(0)).unwrap();
        guest.close(sim.now, sim[B].hit).unwrap();
        converse(&mut sim, &mut guest, address(0)).unwrap();
    }
    assert_eq!(sim[B].endpoint.associated().count(), 256);
}

#[test]
fn the_coming_and_going_of_others_spoils_no_puzzle() {
    let mut sim = open_host(17);
    let i2 = bad_i2(&mut sim, &FakeInitiator::new(0), address(0));
    sim.establish(A, B);
    sim.command(A, B, Endpoint::close).unwrap();
    sim.run_for(secs(30));
    for _ in 0..2 {
        sim.reconfigure(B, |config| config.dh_groups.reverse());
        r1_for(&mut sim, flood::hit(0), address(1)).unwrap();
    }
    assert_eq!(sim.deliver(i2), Err(DropReason::BadMac));
}

#[test]
fn a_guest_that_parts_again_is_not_the_next_to_be_forgotten() {
    let mut sim = open_host(23);
    sim.command(B, A, Endpoint::remove_peer);
    sim.reconfigure(B, |config| config.max_associations = 8);
    let come_and_go = |sim: &mut Sim, seed| {
        let mut guest = connected_guest(sim, seed, address(0)).unwrap();
        guest.close(sim.now, sim[B].hit).unwrap();
        converse(sim, &mut guest, address(0)).unwrap();
    };
    (0..8).for_each(|seed| come_and_go(&mut sim, seed));
    sim.run_for(secs(30));
    let i2 = bad_i2(&mut sim, &FakeInitiator::new(0), address(1));
    [0, 8].into_iter().for_each(|seed| come_and_go(&mut sim, seed));
    assert_eq!(sim.deliver(i2), Err(DropReason::BadMac));
}

/// A real R1 of [`B`]'s, which an attacker has fetched for itself and turned to [`A`].
fn stolen_r1(sim: &mut Sim, source: SocketAddr) -> Datagram {
    let mut r1 = r1_for(sim, sim[A].hit, ELSEWHERE.parse().unwrap()).unwrap();
    (r1.source, r1.destination) = (source, sim[A].socket());
    r1
}

#[test]
fn a_replayed_r1_gives_way_to_the_real_one() {
    for (is_hard, is_spoofed) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut sim = open_host(18);
        if is_hard {
            load_fully(&mut sim);
        }
        let source = if is_spoofed { sim[B].socket() } else { ELSEWHERE.parse().unwrap() };
        let replayed = stolen_r1(&mut sim, source);
        sim.run_for(secs(30));
        sim.network.lose_all(|datagram| datagram.kind() == Some(PacketType::I1));
        sim.connect(A, B);
        sim.network.filter = None;
        let i1 = sim.network.sent(PacketType::I1).remove(0);
        sim.deliver(replayed.clone()).unwrap();
        sim.command(A, A, |endpoint, now, _| endpoint.handle_timeout(now));
        assert_eq!(sim.state(A, B), if is_hard { State::I1Sent } else { State::I2Sent });

        sim.deliver(i1).unwrap();
        sim.deliver(sim.network.log.last().unwrap().clone()).unwrap();
        assert_eq!(sim.deliver(replayed), Err(DropReason::Unexpected));
        assert!(sim.run_until(millis(50), |sim| sim.state(A, B) == State::Established));
    }
}

#[test]
fn a_replayed_r1_does_not_stop_a_lost_i1_from_being_repeated() {
    let mut sim = open_host(24);
    let replayed = stolen_r1(&mut sim, ELSEWHERE.parse().unwrap());
    sim.network.lose_all(|datagram| datagram.kind() == Some(PacketType::I1));
    sim.connect(A, B);
    sim.network.filter = None;
    sim.deliver(replayed).unwrap();
    assert!(sim.run_until(secs(1), |sim| sim.state(A, B) == State::Established));
}

/// Takes I1_NONCE out, so that [`B`] answers as a host that does not know it.
fn without_nonce(datagram: &mut Datagram) -> bool {
    if let Some(i1) = datagram.packet().filter(|packet| packet.kind() == PacketType::I1) {
        datagram.payload = flood::i1(i1.sender(), i1.receiver());
    }
    true
}

#[test]
fn without_the_nonce_the_asked_address_and_then_the_counter_decide() {
    for is_spoofed in [false, true] {
        let mut sim = open_host(19);
        let source = if is_spoofed { sim[B].socket() } else { ELSEWHERE.parse().unwrap() };
        let replayed = stolen_r1(&mut sim, source);
        sim.run_for(secs(if is_spoofed { 200 } else { 0 }));
        sim.network.filter = Some(Box::new(without_nonce));
        sim.connect(A, B);
        sim.deliver(replayed).unwrap();
        assert!(sim.run_until(millis(50), |sim| sim.state(A, B) == State::Established));
    }
}

#[test]
fn forged_r1s_get_few_signature_checks_and_hold_up_nothing() {
    let mut sim = open_host(20).classical();
    let source = sim[B].socket();
    let mut forged = stolen_r1(&mut sim, source);
    let length = Packet::parse(&forged.payload[4..]).unwrap().bytes().len();
    forged.payload[length - 20] ^= 1;
    sim.connect(A, B);
    let checked = (0..20_000)
        .filter(|_| sim.deliver(forged.clone()) == Err(DropReason::BadSignature))
        .count();
    assert_eq!(checked, 41);
    assert!(sim.run_until(millis(25), |sim| sim.state(A, B) == State::Established));
}
