//! The end of a list.

use std::fs;

use hip_config::parse_date;
use hip_config::policy::{self, Subscription};
use hip_testkit::lab::hotspot::{GATEWAY, Hotspot};
use hip_testkit::lab::{Host, wait_for};

use crate::lists::policy;

const DAY: u64 = 86_400;

fn warnings(host: &Host) -> String {
    host.json("status")["warnings"].to_string()
}

/// The keys for the file `list` in the daemon's own folder, signed by the key of the stored lists.
fn own_list() -> String {
    let signer = hip_testkit::key("p256.pem").hit();
    format!("signer = '{signer}'\nsources = 'list'\ncache = 'cache/list'\nrefresh = '1h'\n")
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn both_daemons_warn_and_then_cut_subscribers_off_though_no_source_answers() {
    // In the second round the hosts' clocks are years behind the list's date.
    for lead in [0, 3000 * DAY] {
        let mut hotspot = Hotspot::new(1);
        let mut alice = hotspot.client("alice", 10);
        hotspot.routers[0].start_firewall(&format!("clients = 'wlan0'\n{}", own_list()));
        hotspot.gateway.start(&format!("[policy]\n{}", own_list()));
        alice.start(&hotspot.gateway.as_peer(&GATEWAY[..1]));
        let (daemons, subscriber) = ([&hotspot.routers[0], &hotspot.gateway], alice.hit);
        let publish = |serial, (age, left): (u64, u64)| {
            let (date, entries) =
                (policy::date() + lead, vec![(subscriber, Subscription::default())]);
            let list = policy::sign(
                &hip_testkit::key("p256.pem"),
                serial,
                date - age..date + left,
                entries,
            )
            .unwrap();
            for host in daemons {
                fs::write(host.path("list"), &list).unwrap();
                host.ctl("reload").success();
                fs::remove_file(host.path("list")).unwrap();
            }
        };
        publish(1, (0, 90 * DAY));
        alice.ping(&hotspot.gateway);
        for host in daemons {
            assert!(!warnings(host).contains("expires") && host.metric("policy_expiring") == 0);
            assert!(host.metric("policy_seconds_left") > 89 * DAY);
        }
        publish(2, (70 * DAY, 20 * DAY));
        for host in daemons.into_iter().filter(|_| lead == 0) {
            assert!(
                warnings(host).contains("expires within 20 days")
                    && host.metric("policy_expiring") == 1
            );
            host.daemon().wait_for_output("expires within 20 days");
        }
        alice.ping(&hotspot.gateway);

        publish(3, (0, 2));
        wait_for("the gateway to drop alice", || hotspot.gateway.status_of(&alice).is_null());
        wait_for("the router to drop alice", || {
            hotspot.routers[0].metric("subscribers_present") == 0
        });
        for host in daemons {
            host.daemon().wait_for_output("and admits nobody");
            assert!(
                warnings(host).contains("and admits nobody")
                    && host.metric("policy_seconds_left") == 0
            );
        }
        wait_for("the refusal", || {
            !alice.reaches(&hotspot.gateway) && hotspot.routers[0].metric("list_expired") > 0
        });
        publish(4, (0, 90 * DAY));
        wait_for("the gateway", || alice.reaches(&hotspot.gateway));
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn an_old_cache_of_version_1_lasts_90_days_from_the_upgrade_and_no_restart_renews_it() {
    let mut router = Host::new("router");
    router.sh(&format!(
        "mkdir cache; cp {} cache/list",
        hip_testkit::testdata("policy/v1.signed").display()
    ));
    let (config, start) = (format!("clients = 'wlan0'\n{}", own_list()), policy::date());
    router.start_firewall(&config);
    let end = parse_date(policy(&router)["expires"].as_str().unwrap()).unwrap();
    assert!((start..=policy::date()).contains(&(end - 90 * DAY)));
    assert!(policy(&router)["subscribers"] == 2 && warnings(&router).contains("version 1"));
    assert_eq!(parse_date(&router.sh("cat cache/list.v1-since")), Ok(end - 90 * DAY));

    router.sh("echo 2025-01-01T00:00:00Z > cache/list.v1-since");
    router.start_firewall(&config);
    assert!(warnings(&router).contains("expired at 2025-04-01T00:00:00Z, and admits nobody"));
}
