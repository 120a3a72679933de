//! What a daemon keeps for its next start.

use std::fs;

use hip_testkit::lab::{Host, wait_for};

fn stored(host: &Host) -> String {
    fs::read_to_string(host.path("identity.pem.state")).unwrap_or_default()
}

#[test]
fn a_hub_that_has_moved_is_found_after_a_crash_until_the_config_names_another_address() {
    let [mut board, mut laptop, mut hub] = ["board", "laptop", "hub"].map(Host::on_loopback);
    let old = hub.loopback.unwrap();
    let at_old_address = format!("{}register = 'rendezvous'\n", hub.as_peer(&[]));
    hub.loopback = Host::on_loopback("elsewhere").loopback;
    let new = hub.loopback.unwrap().to_string();
    board.start(&at_old_address);
    board.ctl(&format!("peer add laptop {} --via hub", laptop.hit)).success();
    hub.start(&format!("serve = 'rendezvous'\naccept = 'any'\n{}", board.as_peer(&[])));
    laptop.start(&format!("accept = 'any'\n{}register = 'rendezvous'", hub.as_peer(&[])));
    hub.ctl("connect board").success();
    wait_for("the registrations", || hub.json("status")["clients"] == 2);
    board.ctl("connect laptop").success();
    wait_for("the address", || stored(&board).contains(&new));
    assert!(!stored(&board).contains(&laptop.hit.to_string()));

    board.reboot();
    board.ctl("connect hub").success();
    board.ctl("connect laptop").success();
    assert_eq!(board.status_of(&hub)["remote"], new);
    for settled in [&mut laptop, &mut hub] {
        settled.stop();
        assert!(!settled.path("identity.pem.state").exists());
    }

    board.ctl(&format!("peer set hub --addresses {}:9", old.ip())).success();
    assert!(!stored(&board).contains(&new));
}

#[test]
fn an_edit_says_when_the_state_cannot_be_stored() {
    let [mut a, mut b] = ["a", "b"].map(Host::on_loopback);
    a.start(&b.as_peer(&[]));
    b.loopback = Host::on_loopback("elsewhere").loopback;
    b.start(&a.as_peer(&[]));
    // Unlike a mode, this stops root too.
    fs::create_dir(a.path("identity.pem.state")).unwrap();
    b.ctl("connect a").success();
    wait_for("the failure", || a.json("status")["warnings"].to_string().contains("pem.state"));
    for command in ["peer add c 2001:22::c", "reload"] {
        let report = a.ctl(command).success();
        assert!(report.contains("identity.pem.state") && report.contains("a restart forgets"));
    }
    assert_eq!(a.json("peer remove c")["warnings"].as_array().unwrap().len(), 1);

    fs::remove_dir(a.path("identity.pem.state")).unwrap();
    a.stop();
    assert!(stored(&a).contains(&b.loopback.unwrap().to_string()));
}
