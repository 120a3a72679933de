//! How directories reach the members, and what they refuse.

use super::*;

#[test]
fn joins_and_removals_reach_everyone_over_a_lossy_link() {
    for seed in 0..20 {
        let mut world = World::new(5, seed);
        world.loss = 0.3;
        let token = world.invite(HUB, Some("board"), 4);
        let answers: Vec<_> = (1..5).map(|host| world.begin(host, join(&token, None))).collect();
        let names: HashSet<_> =
            answers.into_iter().map(|it| world.finish(it).unwrap()["name"].to_string()).collect();
        assert_eq!(names.len(), 4);
        world.run_until(|world| (2..5).all(|host| world.admits(1, host) && world.admits(host, 1)));

        // The last one is offline meanwhile.
        world.restart(4);
        world.remove(&hit(1).to_string()).unwrap();
        world.run_until(|world| !world.admits(2, 1) && !world.admits(3, 1));
        assert!(world.admits(4, 1));
        world.restart(1);
        [1, 4].into_iter().for_each(|host| world.connect(host, HUB));
        world.run_until(|world| {
            !world.admits(4, 1) && world.warnings(1).contains("has removed this host")
        });
    }
}

#[test]
fn a_member_that_has_missed_some_joins_hears_of_them_ahead_of_a_relayed_call() {
    let mut world = World::new(4, 0);
    world.enrol(1, "board");
    world.run_for(1);
    assert!(world.hosts[HUB].handle_call_to(hit(1)).is_empty());
    // The hub's messages to it are lost meanwhile.
    let board = std::mem::replace(
        &mut world.hosts[1],
        Networks::open(world.now, hit(1), None, || 0).unwrap(),
    );
    world.enrol(2, "laptop");
    world.enrol(3, "phone");
    world.hosts[1] = board;
    assert!(!world.admits(1, 2));
    for (_, message) in world.hosts[HUB].handle_call_to(hit(1)) {
        world.deliver(HUB, 1, &message);
    }
    assert!(world.admits(1, 2) && world.admits(1, 3));
}

#[test]
fn every_member_has_its_turn_while_changes_keep_coming() {
    let (mut replica, mut out) = (replica::Replica::new("home", hit(HUB)), Default::default());
    for turn in 0..4 {
        let now = Instant::ZERO + DELAY * turn;
        (1..=1000).for_each(|member| replica.announce_change(now, hit(member), 1));
        replica.handle_timeout(now, &mut out);
    }
    assert_eq!(out.0.iter().map(|(to, _)| to).collect::<HashSet<_>>().len(), 1000);
}

#[test]
fn a_directory_that_is_forged_older_or_of_another_network_is_refused() {
    let mut world = World::new(3, 0);
    world.enrol(1, "board");
    let (key, serial) = (world.key(), world.directory(1).serial);
    let stranger =
        Identity::generate(KeyAlgorithm::default(), &mut SystemRandom::new().unwrap()).unwrap();
    let mut contents = world.directory(1).to_edit();
    contents.members.push(Member {
        hit: hit(2),
        name: "intruder".into(),
        groups: Vec::new(),
        expires: None,
    });
    let sign = |key, serial, contents: &_| {
        Directory::sign(key, serial, START_DATE, contents).unwrap().bytes().to_vec()
    };
    let (good, mut renamed) = (sign(&key, serial + 1, &contents), contents.clone());
    renamed.settings.name = "other".into();
    let mut bad = vec![
        sign(&stranger, serial + 1, &contents),
        sign(&key, serial, &contents),
        sign(&key, serial - 1, &contents),
        sign(&key, serial + 1, &renamed),
    ];
    bad.extend((0..good.len()).map(|at| {
        let mut damaged = good.clone();
        damaged[at] ^= 1;
        damaged
    }));
    let mut offer = |from, bytes: Vec<u8>| {
        let mut outbox = message::Outbox::default();
        outbox.send(
            hit(1),
            key.hit(),
            Body::Chunk { of: serial + 1, offset: 0, total: bytes.len() as u32, bytes },
        );
        world.deliver(from, 1, &outbox.0[0].1);
        world.admits(1, 2)
    };
    assert!(!bad.into_iter().any(|bytes| offer(HUB, bytes)));
    assert!(!offer(2, good.clone()) && offer(HUB, good));

    // Nor can another member expel us, or fetch the directory from us.
    for body in [
        Body::Refused(Refusal::Removed),
        Body::Get { have: Version::default(), of: 0, offset: 0, count: 8 },
    ] {
        let mut outbox = message::Outbox::default();
        outbox.send(hit(1), key.hit(), body);
        world.hosts[1].take_effects();
        world.deliver(2, 1, &outbox.0[0].1);
        assert!(world.admits(1, HUB) && world.hosts[1].take_effects().take_messages().is_empty());
    }
}

#[test]
fn among_ten_thousand_members_a_change_costs_less_than_a_kibibyte() {
    let mut world = World::new(3, 0);
    let crowd = world.enlist(256..10_256);
    world.connect(1, HUB);
    world.loss = 0.05;
    world.enrol(1, "laptop");
    world.loss = 0.0;
    world.run_for(20);

    let rule = Action::AddRule {
        from: "board-300".into(),
        to: "laptop".into(),
        ports: vec!["tcp/22".into()],
        expires: None,
    };
    for change in [
        rule,
        Action::RemoveMember { member: "board-9000".into() },
        Action::RemoveMember { member: "board-300".into() },
    ] {
        world.bytes = 0;
        world.ask(HUB, change).unwrap();
        world.run_for(20);
        assert_eq!(world.directory(1).bytes(), world.directory(HUB).bytes());
        assert!(world.bytes < 512, "{}", world.bytes);
    }
    assert_eq!(
        Patch::between(&crowd, world.directory(1)).apply(crowd.bytes()).unwrap(),
        **world.directory(1).bytes()
    );
}

#[test]
fn one_network_neither_renames_nor_admits_in_another() {
    let mut world = World::new(5, 0);
    world.enrol(1, "laptop");
    world.enrol(2, "board");
    world.create(3, "alpha");
    for (host, name) in [(1, "laptop"), (4, "board"), (2, "renamed")] {
        let token = world.invite(3, Some(name), 1);
        world.connect(host, 3);
        world.join(host, &token).unwrap();
    }
    world.run_for(2);
    let opens = |members: &Members, host| !members.allow(hit(host), None).unwrap().is_empty();
    assert!(opens(&world.hosts[1].members(), HUB));
    world.ask(HUB, Action::RemoveRule { id: 1 }).unwrap();
    world.run_for(2);
    world.restart(1);
    let members = world.hosts[1].members();
    // The hub of `home` has the group `members` too, but not in `alpha`, whose rule is left.
    assert_eq!([HUB, 2, 3, 4].map(|host| opens(&members, host)), [false, true, true, true]);
    let found =
        ["board", "board.home", "board.alpha", "renamed.home"].map(|name| members.hit_of(name));
    assert_eq!(found, [None, Some(hit(2)), Some(hit(4)), None]);
    assert_eq!(members.name(hit(2), |_| false).unwrap(), "board.home");
    assert_fails(world.ask(1, Action::Members), "--network");
}

#[test]
fn a_directory_is_a_list_of_subscribers_without_its_hubs() {
    let mut world = World::new(4, 1);
    world.enrol(1, "staff");
    world.enrol(2, "guest");
    let action =
        serde_json::json!({ "set_member": { "member": "guest", "expires": START_DATE + DAY } });
    world.ask(HUB, serde_json::from_value(action).unwrap()).unwrap();

    let file = File::open(world.path(HUB).join("home.directory")).unwrap();
    let (list, _) = policy::List::read(file, world.key().hit(), 0).unwrap().unwrap();
    let admitted = |date| [0, 1, 2, 3].map(|host| list.check(hit(host), hit(9), date).is_ok());
    assert_eq!(admitted(START_DATE + DAY - 1), [false, true, true, false]);
    assert_eq!(admitted(START_DATE + DAY), [false, true, false, false]);
    assert_eq!(admitted(world.directory(HUB).expires), [false; 4]);
}

#[test]
fn the_directory_of_ten_thousand_members_comes_in_few_round_trips() {
    for (loss, most) in [(0.0, 12), (0.01, 50)] {
        let mut world = World::new(2, 0);
        world.enlist(256..10_256);
        world.connect(1, HUB);
        let (token, start) = (world.invite(HUB, None, 1), world.now);
        world.loss = loss;
        world.join(1, &token).unwrap();
        assert!(world.now - start <= 2 * DELAY * most, "{loss}: {:?}", world.now - start);
    }
}
