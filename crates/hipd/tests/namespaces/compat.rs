//! Peers with a profile, through the real interface.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use hip_testkit::key_text;
use hip_testkit::lab::{Host, two_hosts};

fn give_v1_key(host: &Host, name: &str) -> String {
    fs::write(host.path("v1.pem"), key_text(name)).unwrap();
    fs::set_permissions(host.path("v1.pem"), PermissionsExt::from_mode(0o600)).unwrap();
    host.ctl("id --v1 --key v1.pem").success().trim().into()
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_version_1_hit_works_beside_the_usual_one() {
    let (mut a, mut b) = two_hosts();
    let (a_v1, b_v1) = (give_v1_key(&a, "rsa1024.pem"), give_v1_key(&b, "dsa1024.pem"));
    let settings = "identity_v1 = 'v1.pem'\naliases = '198.19.0.0/24'\n";
    a.start(&format!("{settings}{}", b.as_peer(&["192.0.2.2"])));
    b.start(&format!("{settings}{}", a.as_peer(&[])));
    a.ctl(&format!("peer add old {b_v1} 192.0.2.2")).fails_with("of version 1");
    a.ctl(&format!("peer add old {b_v1} 192.0.2.2 --compat hipv1")).success();
    a.ctl(&format!("peer add me {a_v1} --compat hipv1")).fails_with("own HIT");
    a.ctl("check").success();
    b.ctl(&format!("peer add old {a_v1} --compat hipv1")).success();
    assert_eq!(a.ctl("id --v1").success().trim(), a_v1);

    let status = a.json("status");
    let old = status["peers"].as_array().unwrap().iter().find(|peer| peer["compat"] == "hipv1");
    for address in [&b_v1, old.unwrap()["alias"].as_str().unwrap(), &b.hit.to_string()] {
        a.sh(&format!("ping -n -c1 -W30 -s 3000 {address}"));
    }
    assert!(a.try_sh(&format!("ping -n -c1 -W1 -I {} {b_v1}", a.hit)).code != Some(0));
    for verb in ["status", "check"] {
        assert!(a.ctl(verb).success().contains("weaker"));
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_first_identity_of_version_1_takes_a_restart_and_is_then_made() {
    let mut host = Host::new("a");
    host.start("");
    host.ctl("id --v1").fails_with("identity_v1");
    host.configure(
        "identity_v1 = 'v1.pem'\n[[peer]]\nname = 'old'\nhit = '2001:10::1'\ncompat = 'hipv1'",
    );
    host.ctl("reload").fails_with("restart");
    host.reboot();
    let hit = host.ctl("id --v1").success();
    assert!(host.sh("ip -6 address show hip0").contains(hit.trim()));
    host.stop();
    assert_eq!(host.ctl("id --v1").success(), hit);
}
