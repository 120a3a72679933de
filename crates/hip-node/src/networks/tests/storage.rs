//! Full disks, restarts and old backups.

use super::*;

#[test]
fn a_change_that_cannot_be_stored_does_not_happen() {
    for file in ["home.ledger", "home.directory"] {
        let mut world = World::new(3, 0);
        world.enrol(1, "first");
        let (token, path) = (world.invite(HUB, Some("second"), 1), world.path(HUB).join(file));
        let stored = std::fs::read(&path).unwrap();
        std::fs::remove_file(&path).and_then(|()| std::fs::create_dir(&path)).unwrap();
        assert_fails(world.join(2, &token), "could not add this host");
        assert_fails(world.remove("first"), "cannot write");
        assert!(world.admits(HUB, 1) && !world.admits(HUB, 2));

        std::fs::remove_dir(&path).and_then(|()| std::fs::write(&path, stored)).unwrap();
        world.restart(HUB);
        world.connect(2, HUB);
        world.join(2, &token).unwrap();
        assert!(world.admits(HUB, 1));
    }
}

#[test]
fn a_hub_from_an_old_backup_takes_the_latest_directory_from_a_member() {
    // Changes before a member is back leave the hub behind it, level with it, or ahead.
    for (changes, loss) in (0..5).flat_map(|changes| [(changes, 0.0), (changes, 0.3)]) {
        let mut world = World::new(4, changes);
        world.enrol(1, "stolen");
        let token = world.invite(HUB, None, 5);
        let paths = ["home.ledger", "home.directory"].map(|it| world.path(HUB).join(it));
        let backup = paths.map(|path| (std::fs::read(&path).unwrap(), path));
        world.remove("stolen").unwrap();
        world.enrol(2, "later");
        backup.iter().for_each(|(bytes, path)| std::fs::write(path, bytes).unwrap());
        world.restart(HUB);
        for _ in 0..changes {
            world
                .ask(HUB, Action::SetHub { member: None, addresses: vec!["192.0.2.9".into()] })
                .unwrap();
        }
        world.restart(HUB);
        world.loss = loss;
        [2, 3].into_iter().for_each(|host| world.connect(host, HUB));
        world.run_until(|world| world.directory(HUB).bytes() == world.directory(2).bytes());
        assert!(world.admits(HUB, 2) && !world.admits(HUB, 1) && !world.admits(2, 1));
        assert!(world.warnings(HUB).contains("older than a member's"));
        assert_eq!(world.directory(2).hubs()[0].addresses.len(), 1 + usize::from(changes > 0));
        assert_fails(world.join(3, &token), "revoked");
    }
}

#[test]
fn a_member_that_cannot_store_a_removal_does_not_undo_it_by_restarting() {
    let mut world = World::new(3, 0);
    world.enrol(1, "board");
    world.enrol(2, "stolen");
    world.run_for(1);
    // A folder in the file's place fails each write, and can be renamed as the file could.
    let (path, stored) = (world.path(1).join("home.directory"), world.directory(1).bytes().clone());
    std::fs::remove_file(&path).and_then(|()| std::fs::create_dir(&path)).unwrap();
    world.remove("stolen").unwrap();
    world.run_until(|world| !world.admits(1, 2));
    let outdated = path.with_extension("outdated");
    std::fs::remove_dir(&outdated).and_then(|()| std::fs::write(&outdated, &*stored)).unwrap();
    world.restart(1);
    assert!(!world.admits(1, 2));
    world.connect(1, HUB);
    world.run_until(|world| world.admits(1, HUB));
    assert!(!world.admits(1, 2) && !outdated.exists());
}
