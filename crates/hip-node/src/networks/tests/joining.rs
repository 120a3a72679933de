//! Tokens, vouchers and joins.

use super::*;

#[test]
fn a_token_that_cannot_be_used_says_why() {
    let mut world = World::new(4, 0);
    let last = world.invite(HUB, None, 1);
    let racers = [1, 2].map(|host| world.begin(host, join(&last, Some(&format!("h{host}")))));
    let [first, second] = racers.map(|answer| world.finish(answer));
    assert_eq!(first.unwrap()["name"], "h1");
    assert_fails(second, "used up");

    let token = world.invite(HUB, None, 1);
    for name in ["h1", "members"] {
        assert_fails(world.ask(2, join(&token, Some(name))), "has that name");
    }
    let mut guess = Token::parse(&token).unwrap();
    guess.secret[0] ^= 1;
    assert_fails(world.join(2, &guess.encode().unwrap()), "does not know this token");
    let id = ledger::hash(&Token::parse(&token).unwrap().secret)[..8].into();
    world.ask(HUB, Action::Revoke { id }).unwrap();
    assert_fails(world.join(2, &token), "revoked");
    let token = world.invite(HUB, None, 1);
    DATE.set(START_DATE + DAY);
    assert_fails(world.join(2, &token), "expired");

    let earlier = world.invite(HUB, None, 9);
    world.remove("h1").unwrap();
    world.run_for(1);
    assert_fails(world.join(1, &earlier), "has removed this host");
    world.enrol(1, "again");
    let earlier = world.invite(HUB, None, 9);
    world.ask(1, Action::Leave).unwrap();
    assert_fails(world.join(1, &earlier), "needs a new invitation");
    let (stored, secret) = (
        std::fs::read(world.path(HUB).join("home.ledger")).unwrap(),
        Token::parse(&earlier).unwrap().secret,
    );
    assert!(stored.windows(secret.len()).all(|bytes| bytes != *secret));
}

#[test]
fn a_host_gets_one_guess_a_second() {
    let mut world = World::new(2, 0);
    let (mut outbox, signer) = (message::Outbox::default(), world.key().hit());
    outbox.send(
        hit(HUB),
        signer,
        Body::Join { secret: [1; 16].into(), name: None, host: "x".into() },
    );
    for tenth in 0..20 {
        world.hosts[HUB].handle_message(
            world.now + Duration::from_millis(100 * tenth),
            hit(1),
            &outbox.0[0].1,
            &Links::default(),
        );
    }
    assert_eq!(world.hosts[HUB].take_effects().take_messages().len(), 2);
}

#[test]
fn a_join_that_is_cut_off_at_any_point_can_be_repeated() {
    for (steps, crashed) in (0..8).flat_map(|steps| [(steps, HUB), (steps, 1)]) {
        let mut world = World::new(2, 0);
        let token = world.invite(HUB, Some("board"), 1);
        drop(world.begin(1, join(&token, None)));
        (0..steps).for_each(|_| world.step());
        world.restart(crashed);
        world.connect(1, HUB);
        assert_eq!(world.join(1, &token).unwrap()["name"], "board");
        assert_eq!(world.directory(HUB).contents().members.len(), 2);
    }
}

#[test]
fn a_token_from_a_file_outlasts_a_hub_that_fails_for_a_while() {
    let mut world = World::new(2, 0);
    let (token, ledger) = (world.invite(HUB, None, 1), world.path(HUB).join("home.ledger"));
    std::fs::remove_file(&ledger).and_then(|()| std::fs::create_dir(&ledger)).unwrap();
    let file = world.folder.path().join("token");
    std::fs::write(&file, token).unwrap();
    world.hosts[1].join_from_file(world.now, &file).unwrap();
    world.run_for(5);
    assert!(!world.admits(1, HUB));
    std::fs::remove_dir(&ledger).unwrap();
    world.run_until(|world| world.admits(1, HUB));
}

#[test]
fn a_voucher_gives_its_time_once_and_an_older_one_gives_more() {
    let mut world = World::new(2, 1);
    let [first, second, third] = [(); 3].map(|()| {
        let (groups, member_for) = (Vec::new(), Some(100));
        let action = Action::Invite { name: None, groups, uses: 1, lifetime: DAY, member_for };
        world.ask(HUB, action).unwrap()["token"].as_str().unwrap().to_owned()
    });
    let end = |world: &World| world.directory(HUB).member(hit(1)).and_then(|it| it.expires);
    DATE.set(START_DATE + 10);
    world.join(1, &first).unwrap();
    assert_eq!(end(&world), Some(START_DATE + 110));
    DATE.set(START_DATE + 110);
    world.run_until(|world| world.warnings(1).contains("membership has expired"));
    assert_fails(world.join(1, &first), "membership has expired");
    world.ask(1, join(&second, Some("guest"))).unwrap();
    assert_eq!(end(&world), Some(START_DATE + 210));

    world.remove("guest").unwrap();
    world.run_until(|world| !world.admits(1, HUB));
    assert_fails(world.join(1, &third), "removed");
}
