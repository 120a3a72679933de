//! Who is online, at the hub and at the members.

use super::*;

fn listed(world: &mut World, host: usize, name: &str) -> Value {
    let list = world.ask(host, Action::Members).unwrap();
    list["members"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap().clone()
}

#[test]
fn a_member_learns_from_the_hub_who_is_online() {
    for seed in 0..5 {
        let mut world = World::new(4, seed);
        world.enlist(256..1256);
        for (host, name) in [(1, "laptop"), (2, "up"), (3, "down")] {
            world.connect(host, HUB);
            world.enrol(host, name);
        }
        world.run_for(2);
        world.disconnect(3, HUB);
        // The answer then has many pages, and takes several questions.
        let presence = &mut world.hosts[HUB].networks[0].presence;
        (257..1256)
            .for_each(|host| presence.note_version(world.now, hit(host), &"\x1b[9".repeat(99)));
        world.run_for(90);
        world.loss = 0.05;
        let [up, down, never, last] =
            ["up", "down", "board-256", "board-1255"].map(|name| listed(&mut world, 1, name));
        assert_eq!([&up["online"], &down["online"], &never["online"]], [true, false, false]);
        assert_eq!(down["version"], env!("CARGO_PKG_VERSION"));
        assert!((90..100).contains(&down["last_seen_seconds_ago"].as_u64().unwrap()));
        assert!(never["last_seen_seconds_ago"].is_null() && never["version"].is_null());
        assert_eq!(last["version"], "[9".repeat(10));

        // Without an answer, it does not guess.
        world.loss = 1.0;
        assert!(listed(&mut world, 1, "up")["online"].is_null());
    }
}

#[test]
fn a_hub_remembers_through_a_stop_and_a_crash_when_it_saw_each_member() {
    for is_crash in [false, true] {
        let mut world = World::new(2, 0);
        world.enrol(1, "board");
        world.run_for(1);
        world.disconnect(1, HUB);
        [400, 400].into_iter().for_each(|seconds| world.run_for(seconds));
        if !is_crash {
            world.hosts[HUB].handle_shutdown(world.now, &Links::default());
        }
        DATE.set(START_DATE + DAY);
        world.restart(HUB);
        let board = listed(&mut world, HUB, "board");
        // The wall clock has stood still until the restart.
        let age = board["last_seen_seconds_ago"].as_u64().unwrap() - DAY;
        assert!(if is_crash { (590..700).contains(&age) } else { age == 800 }, "{age}");
        assert_eq!(
            (&board["online"], board["version"].as_str()),
            (&false.into(), Some(env!("CARGO_PKG_VERSION")))
        );
    }
}
