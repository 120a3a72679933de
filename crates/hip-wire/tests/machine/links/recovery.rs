//! What has really failed or changed is noticed and mended on every link.

use hip_testkit::sim::{A, B, HUB, Link, Shape, Sim, millis, secs};
use hip_wire::{Endpoint, Event, State};

use super::for_each_link;
use super::world::{Layout, Load, PREFERRED, SPARE, World, is_on};

const PING: Load = Load::Echo(millis(500));

#[track_caller]
fn await_replies(world: &mut World) {
    world.run(PING, world.round_trips(1));
    let before = world.sim[A].delivered.len();
    world
        .await_that("replies", PING, |sim| sim[A].delivered.len() >= before + 5 && sim.agree(A, B));
}

fn exchanges(sim: &Sim) -> usize {
    sim[A].count(|event| matches!(event, Event::SharedSecret { .. }))
}

#[test]
fn hosts_connect_through_a_queue_that_is_full_already() {
    for layout in [Layout::Direct, Layout::Rendezvous, Layout::Relayed] {
        for_each_link(
            |shape| shape.rate.is_some(),
            |seed, shape| {
                let mut world = World::unconnected(seed, shape, layout);
                world.is_congested = true;
                world.connect();
                await_replies(&mut world);
            },
        );
    }
}

#[test]
fn a_host_or_a_hub_that_reboots_is_found_again() {
    for (layout, hosts) in [
        (Layout::Direct, &[A, B][..]),
        (Layout::Rendezvous, &[HUB, B]),
        (Layout::Relayed, &[A, B, HUB]),
    ] {
        for_each_link(
            |_| true,
            |seed, shape| {
                let mut world = World::new(seed, shape, layout);
                for &host in hosts {
                    world.sim.reboot(host);
                    await_replies(&mut world);
                }
            },
        );
    }
}

#[test]
fn a_move_to_such_a_link_and_back_keeps_the_keys() {
    const FAR: &str = "203.0.113.7";
    for_each_link(
        |_| true,
        |seed, shape| {
            let mut world = World::new(seed, shape, Layout::Direct);
            world.link().shape = Shape::default();
            world.sim.network.links.push(Link::new(FAR.parse().unwrap(), shape));
            world.run(PING, secs(40));
            world.forget();
            for address in [FAR, PREFERRED] {
                world.sim.set_addresses(A, &[address]);
                world.await_that("move", PING, |sim| is_on(sim, address));
                await_replies(&mut world);
            }
            assert_eq!(exchanges(&world.sim), 0);
        },
    );
}

#[test]
fn a_new_nat_mapping_is_mended() {
    for_each_link(
        |_| true,
        |seed, shape| {
            let mut world = World::new(seed, shape, Layout::Relayed);
            world.sim.network.nats[0].rebind();
            await_replies(&mut world);
        },
    );
}

#[test]
fn a_dead_uplink_is_left_and_is_taken_again_for_good_when_it_is_back() {
    for_each_link(
        |_| true,
        |seed, shape| {
            let mut world = World::new(seed, shape, Layout::Spare);
            world.link().shape.loss = 1.0;
            let limit = millis(1600) + world.round_trips(if shape.loss == 0.0 { 20 } else { 60 });
            let took = world.run_until(PING, limit + secs(2), |sim| is_on(sim, SPARE));
            assert!(took.is_some(), "not within {limit:?}");
            world.run(PING, secs(10));
            world.link().shape = shape;
            world.await_that("failback", PING, |sim| is_on(sim, PREFERRED));
            world.run(PING, secs(10) + world.round_trips(10));
            assert_eq!(exchanges(&world.sim), 0);
            world.forget();
            world.run(PING, secs(60));
            world.assert_undisturbed();
        },
    );
}

#[test]
fn on_a_fast_link_a_dead_uplink_is_left_in_under_two_seconds_under_any_steady_load() {
    let loads = [Load::Echo(millis(10)), Load::OneWay(millis(20)), Load::Flood(A), Load::Flood(B)];
    for (round_trip, limit) in [(1, 1600), (50, 1900)] {
        for load in loads {
            let shape = Shape { round_trip: millis(round_trip), ..Shape::default() };
            let mut world = World::new(round_trip, shape, Layout::Spare);
            world.run(load, secs(5));
            world.link().shape.loss = 1.0;
            let took = world.run_until(load, secs(10), |sim| is_on(sim, SPARE)).unwrap();
            assert!(took < millis(limit), "{took:?} at {round_trip} ms under {load:?}");
        }
    }
}

#[test]
fn a_black_hole_is_found_to_within_eight_bytes_and_never_too_low() {
    for_each_link(
        |_| true,
        |seed, shape| {
            let mut world = World::new(seed, Shape { mtu: Some(1400), ..shape }, Layout::Direct);
            let (start, mtu) = (world.sim.now, |sim: &Sim| sim.status(A, B).unwrap().path_mtu);
            // The search goes on by itself, once a stream has asked for it.
            let limit =
                match shape.loss == 0.0 && shape.jitter.is_zero() && shape.queue != millis(500) {
                    true => {
                        secs(1)
                            + world.round_trips(7)
                            + world.round_trips(20).min(secs(8))
                            + shape.time_for(45_000)
                    }
                    false => secs(1200),
                };
            while mtu(&world.sim) == 1500 {
                assert!(world.sim.now - start < limit, "not within {limit:?}");
                world.sim.send_sized(A, B, 1400);
                world.run_until(Load::Idle, secs(4), |sim| mtu(sim) != 1500);
            }
            assert_eq!(mtu(&world.sim), 1400);
        },
    );
}

#[test]
fn a_dead_peer_is_given_up_and_a_live_one_takes_close() {
    for_each_link(
        |shape| shape.loss < 0.1,
        |seed, shape| {
            let mut world = World::new(seed, shape, Layout::Direct);
            world.sim[B].up = false;
            let limit = secs(30) + world.round_trips(25);
            assert!(world.run_until(PING, limit, |sim| sim.status(A, B).is_none()).is_some());
            world.sim[B].up = true;
            await_replies(&mut world);
            world.sim.command(A, B, Endpoint::close).unwrap();
            world.await_that("CLOSE_ACK", Load::Idle, |sim| {
                sim[A]
                    .count(|event| matches!(event, Event::CloseFinished { acknowledged: true, .. }))
                    == 1
            });
            assert_eq!(world.sim.state(B, A), State::Closed);
        },
    );
}
