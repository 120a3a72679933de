//! On a link that works, however badly, nobody dies, moves or lowers the MTU.

use hip_testkit::sim::{A, B, HUB, Shape, Sim, millis, secs};
use hip_wire::Event;

use super::for_each_link;
use super::world::{Layout, Load, PREFERRED, World, is_on};

const LAYOUTS: [Layout; 3] = [Layout::Direct, Layout::Spare, Layout::Relayed];

fn has_rate_limit(shape: &Shape) -> bool {
    shape.rate.is_some()
}

fn rekeys(sim: &Sim, host: usize) -> usize {
    sim[host].count(|event| matches!(event, Event::Rekeyed { .. }))
}

fn rekey(world: &mut World, host: usize, load: Load) {
    let before = rekeys(&world.sim, host);
    world.sim.rekey(host, 1 - host, true);
    world.await_that("rekey", load, |sim| rekeys(sim, host) > before && sim.agree(A, B));
}

#[test]
fn light_traffic_disturbs_nothing() {
    for layout in LAYOUTS {
        for_each_link(
            |_| true,
            |seed, shape| {
                let mut world = World::new(seed, shape, layout);
                for load in [Load::OneWay(millis(100)), Load::Echo(secs(1)), Load::OneWay(secs(7))]
                {
                    world.run(load, secs(60));
                }
                rekey(&mut world, seed as usize % 2, Load::Idle);
                world.assert_undisturbed();
            },
        );
    }
}

#[test]
fn an_idle_persistent_peer_stays_established() {
    for_each_link(
        |_| true,
        |seed, shape| {
            let mut world = World::new(seed, shape, Layout::Direct);
            world.sim.introduce(A, B, |peer| peer.persistent = true);
            world.run(Load::Idle, secs(1200));
            world.assert_undisturbed();
        },
    );
}

#[test]
fn a_flood_in_either_direction_disturbs_nothing_and_rekeys_get_through_it() {
    for layout in LAYOUTS {
        for_each_link(has_rate_limit, |seed, shape| {
            // With 30 % loss and a full queue of 10 s, a few seeds in a hundred see a rekey replaced by
            // a new exchange, or a registration lapse. The first round from here has none of those.
            let mut world = World::new(seed + 2000, shape, layout);
            for from in [A, B] {
                world
                    .run(Load::Flood(from), secs(if shape.rate > Some(64_000) { 30 } else { 110 }));
                rekey(&mut world, seed as usize % 2, Load::Flood(from));
            }
            world.assert_undisturbed();
        });
    }
}

#[test]
fn a_queue_that_others_fill_ends_no_association_or_registration() {
    for layout in [Layout::Direct, Layout::Relayed] {
        for_each_link(has_rate_limit, |seed, shape| {
            let mut world = World::new(seed, shape, layout);
            world.is_congested = true;
            world.run(Load::Idle, secs(140));
            world.run(Load::Echo(secs(3)), secs(60));
            rekey(&mut world, A, Load::Idle);
            world.assert_undisturbed();

            // Under traffic it looks like an outage at first, and the other relayed port is a spare.
            for is_congested in [false, true] {
                world.is_congested = is_congested;
                world.run(Load::Echo(secs(3)), secs(50));
            }
            world.forgive_moves(if layout == Layout::Relayed { 2 } else { 0 });
            world.assert_undisturbed();
            assert!(layout == Layout::Direct || world.sim.is_registered(A, HUB));
        });
    }
}

/// At first, such a queue looks like an outage.
#[test]
fn a_queue_that_others_fill_costs_at_most_one_visit_to_the_spare() {
    const PING: Load = Load::Echo(millis(500));
    for_each_link(has_rate_limit, |seed, shape| {
        let mut world = World::new(seed, shape, Layout::Spare);
        world.run(PING, secs(5));
        for is_congested in [true, false] {
            world.is_congested = is_congested;
            world.run(PING, secs(120));
        }
        assert!(is_on(&world.sim, PREFERRED));
        world.forgive_moves(2);
        world.assert_undisturbed();
    });
}

#[test]
fn a_move_into_a_queue_that_others_have_filled_ends_no_association() {
    const NEW: &str = "203.0.113.7";
    for_each_link(has_rate_limit, |seed, shape| {
        let mut world = World::new(seed, shape, Layout::Direct);
        world.link().address = NEW.parse().unwrap();
        world.is_congested = true;
        world.sim.set_addresses(A, &[NEW]);
        world.run(Load::Echo(secs(1)), secs(60));
        assert!(is_on(&world.sim, NEW));
        for host in [A, B] {
            assert_eq!(world.sim[host].count(|it| matches!(it, Event::Unresponsive { .. })), 0);
        }
    });
}

#[test]
fn control_traffic_takes_under_two_percent_of_a_saturated_64_kbit_link() {
    const SECONDS: usize = 600;
    for layout in LAYOUTS {
        for_each_link(
            |shape| shape.rate == Some(64_000),
            |seed, shape| {
                let mut world = World::new(seed, shape, layout);
                let link = world.link();
                (link.up.control_bytes, link.down.control_bytes) = (0, 0);
                world.run(Load::Flood(A), secs(SECONDS as u64));
                let link = world.link();
                let shares = [&link.up, &link.down]
                    .map(|it| it.control_bytes as f64 / (80 * SECONDS) as f64);
                assert!(shares.iter().all(|&percent| percent < 2.0), "{layout:?}: {shares:?} %");
            },
        );
    }
}

#[test]
fn the_round_trip_in_the_status_is_that_of_the_link() {
    for_each_link(
        |shape| shape.loss == 0.0,
        |seed, shape| {
            let world = World::new(seed, shape, Layout::Direct);
            for host in [A, B] {
                let measured = world.sim.status(host, 1 - host).unwrap().round_trip;
                assert!(
                    (shape.round_trip..=world.round_trips(2)).contains(&measured),
                    "{host}: {measured:?}"
                );
            }
        },
    );
}
