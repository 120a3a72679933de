//! The hard limits of ESP keys hold in the data plane, at any speed.

use hip_testkit::lab::{Host, Transfer, two_hosts, wait_for};
use nix::sys::signal::Signal;

const MIB: u64 = 1 << 20;
const CONTROL: &str = "udp dport 10500 @th,64,32 0";

/// Only the first host has the limits.
fn connected(limits: &str, peer_settings: &str) -> (Host, Host) {
    let (mut a, mut b) = two_hosts();
    a.start(&format!("[crypto]\n{limits}\n{}{peer_settings}", b.as_peer(&["192.0.2.2"])));
    b.start(&a.as_peer(&["192.0.2.1"]));
    a.ping(&b);
    (a, b)
}

fn drop_control_packets(host: &Host) {
    let hook = "type filter hook prerouting priority -400";
    host.nft(&format!("table inet path {{ chain in {{ {hook}; {CONTROL} drop; }}; }}"));
}

fn rekeys(host: &Host) -> u64 {
    host.metric("hipd_rekeys_total")
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_fast_transfer_goes_on_through_a_rekey_for_each_megabyte() {
    let (a, b) = connected("rekey_bytes = '1MiB'", "");
    for (from, to) in [(&a, &b), (&b, &a)] {
        let before = rekeys(&a);
        let transfer = Transfer::start(from, to);
        transfer.advance_by(32 << 20);
        transfer.finish();
        assert!(rekeys(&a) - before >= 15);
    }
    assert_eq!(a.metric("result=\"established\""), 1);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn a_transfer_stops_at_twice_the_bytes_until_a_new_exchange_gets_through() {
    for is_sender in [true, false] {
        let (a, b) = connected("rekey_bytes = '1MiB'", "");
        let (from, to) = if is_sender { (&a, &b) } else { (&b, &a) };
        drop_control_packets(&a);
        let transfer = Transfer::start(from, to);
        a.daemon().wait_for_output("reached their limit");
        // The count includes the inner IPv6 headers, which the keys do not protect.
        let received = to.metric("hipd_data_bytes_total{direction=\"rx\"");
        assert!((MIB..2 * MIB + MIB / 8).contains(&received), "{received}");
        a.nft("delete table inet path");
        transfer.advance();
        transfer.finish();
    }
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn packets_that_the_rules_keep_out_bring_a_rekey_too() {
    let (a, b) = connected("rekey_bytes = '1MiB'", "allow = []");
    wait_for("a rekey", || {
        b.try_sh(&format!("ping -q -c100 -l100 -W0.1 -s1200 {}", a.hit));
        rekeys(&a) > 0
    });
    assert_eq!(a.metric("exhausted"), 0);
}

#[test]
#[ignore = "needs root and the tools that .ci/run installs"]
fn keys_that_expired_during_a_pause_seal_no_packet_that_waited() {
    let (a, b) = connected("rekey_interval = '5s'", "");
    drop_control_packets(&a);
    a.daemon().signal(Signal::SIGSTOP);
    let esp = b.count_arrivals("udp dport 10500 @th,64,32 != 0");
    // Pings queue up in the interface for longer than the 13 s that the keys last.
    a.try_sh(&format!("ping -q -c15 -W0.1 {}", b.hit));
    let before = esp();
    a.daemon().signal(Signal::SIGCONT);
    a.daemon().wait_for_output("reached their limit");
    assert_eq!(esp(), before);
}
