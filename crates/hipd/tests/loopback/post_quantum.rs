//! The setting `post_quantum`, and the pins.

use std::fs;

use hip_testkit::lab::{Host, wait_for};

use crate::two_peers;

const OFF: &str = "crypto.post_quantum = 'off'\n";

fn pins(host: &Host) -> String {
    fs::read_to_string(host.path("identity.pem.post-quantum")).unwrap_or_default()
}

fn restart(host: &mut Host, config: &str) {
    host.stop();
    host.start(config);
}

#[test]
fn a_peer_that_has_used_the_kem_is_refused_without_it_across_a_crash_until_it_is_unpinned() {
    let (mut a, mut b) = two_peers("");
    assert_eq!(a.status_of(&b)["post_quantum"], false);
    assert!(a.ctl("connect b").success().contains("p256+ml-kem-768"));
    assert_eq!(a.status_of(&b)["post_quantum"], true);
    wait_for("the pin", || pins(&a).contains(&b.hit.to_string()));
    a.reboot();

    restart(&mut b, &format!("{OFF}{}", a.as_peer(&[])));
    a.ctl("connect b").fails_with("hipctl unpin PEER");
    b.ctl("connect a").fails_with(&format!("hipctl unpin {}", b.hit));
    a.ctl("unpin nobody").fails_with("nobody");
    assert_eq!([a.json("unpin b"), a.json("unpin --all")].map(|it| it["count"].clone()), [1, 0]);
    assert!(!pins(&a).contains(&b.hit.to_string()));
    b.ctl("connect a").success();
    assert_eq!(b.status_of(&a)["post_quantum"], false);
    // An association under `off` has lifted the other host's pin too.
    b.stop();
    assert!(pins(&b).starts_with("hipd") && !pins(&b).contains(&a.hit.to_string()));
}

#[test]
fn require_names_its_reason_at_both_ends_and_a_peers_table_overrides_it() {
    let [mut a, mut b] = ["a", "b"].map(Host::on_loopback);
    let strict = format!("crypto.post_quantum = 'require'\n{}", b.as_peer(&[]));
    a.start(&strict);
    b.start(&format!("{OFF}{}", a.as_peer(&[])));
    a.ctl("connect b").fails_with("post-quantum keys are required, and the peer offers none");
    wait_for("the NOTIFY", || b.status_of(&a)["last_error"].to_string().contains("post-quantum"));
    b.ctl("connect a").fails_with("the peer insists on post-quantum keys");
    assert!(a.json("status")["refused"].to_string().contains("post-quantum keys are required"));

    a.configure(&format!("{strict}post_quantum = 'prefer'"));
    a.ctl("reload").success();
    a.ctl("connect b").success();
    a.configure(&format!("{strict}post_quantum = 'sometimes'"));
    a.ctl("check").fails_with("prefer, require, off");
}

#[test]
fn a_stranger_is_not_pinned_and_a_damaged_file_is_not_taken_for_an_empty_one() {
    let [mut a, mut b] = ["a", "b"].map(Host::on_loopback);
    a.start("accept = 'any'");
    b.start(&a.as_peer(&[]));
    b.ctl("connect a").success();
    a.wait_for_state(&b, "established");
    [&mut a, &mut b].into_iter().for_each(Host::stop);
    assert!(pins(&a).is_empty() && pins(&b).contains(&a.hit.to_string()));

    fs::write(b.path("identity.pem.post-quantum"), pins(&b) + "2001:\n").unwrap();
    b.try_sh("hipd --config hipd.toml").fails_with("line 3 is not a HIT");
}
