//! End dates and wrong clocks.

use super::*;

#[test]
fn a_date_in_the_future_ends_with_the_hubs_wrong_clock() {
    let mut world = World::new(2, 0);
    DATE.set(START_DATE + 3650 * DAY);
    world.run_for(60);
    world.enrol(1, "board");
    DATE.set(START_DATE);
    world.restart(HUB);
    world.connect(1, HUB);
    world.run_until(|world| world.directory(1).signed_at == START_DATE);
}

#[test]
fn rules_members_and_directories_end_on_their_dates_even_without_a_clock() {
    let mut world = World::new(3, 0);
    world.enrol(1, "board");
    world.enrol(2, "guest");
    world.hosts[1].clock = || 0;
    let (end, ports) = (START_DATE + 60, vec!["tcp/22".to_owned()]);
    world.ask(HUB, Action::RemoveRule { id: 1 }).unwrap();
    world
        .ask(
            HUB,
            Action::AddRule { from: "guest".into(), to: "board".into(), ports, expires: Some(end) },
        )
        .unwrap();
    world
        .ask(
            HUB,
            Action::SetMember {
                member: "guest".into(),
                name: None,
                groups: None,
                routes: None,
                expires: Some(end + 60),
            },
        )
        .unwrap();
    let allowed =
        |world: &World| world.hosts[1].members().allow(hit(2), None).map(|list| list.len());
    world.run_for(1);
    assert_eq!(allowed(&world), Some(1));
    DATE.set(end);
    world.run_until(|world| allowed(world) == Some(0));
    DATE.set(end + 60);
    world.run_until(|world| {
        allowed(world).is_none() && world.warnings(2).contains("membership has expired")
    });

    // The hub signs anew each day. A member that is cut off from it admits nobody after 30 days.
    world.hosts[1].clock = || DATE.get();
    world.disconnect(1, HUB);
    DATE.set(START_DATE + 31 * DAY);
    assert!(!world.admits(1, HUB) && world.warnings(1).contains("admits nobody"));
    assert!(world.hosts[1].members().peer(hit(HUB)).is_some());
    world.run_for(300);
    world.connect(1, HUB);
    world.run_until(|world| world.admits(1, HUB));
}
