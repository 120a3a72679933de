//! What a service manager hears.

use std::fs;
use std::time::Duration;

use hip_testkit::lab::{Host, Manager};
use nix::sys::signal::Signal;
use nix::time::ClockId;

const HIPD: &str = "exec hipd --config hipd.toml";
const WATCHDOG: &str = "WATCHDOG_USEC=40000";
/// In which several pings would come. Only time can show that none does.
const SILENCE: Duration = Duration::from_millis(200);

fn supervised(variables: &str) -> (Host, Manager) {
    let mut host = Host::on_loopback("a");
    let manager = Manager::listen(&host, host.path("notify").to_str().unwrap());
    host.configure("");
    host.launch(&format!("{} {variables} {HIPD}", manager.variable));
    assert_eq!(manager.next_state(), "READY=1");
    (host, manager)
}

fn monotonic() -> u128 {
    Duration::from(ClockId::CLOCK_MONOTONIC.now().unwrap()).as_micros()
}

#[test]
fn the_start_each_reload_and_the_stop_are_reported() {
    let (mut host, manager) = supervised("");
    let before = monotonic();
    host.daemon().signal(Signal::SIGHUP);
    assert!((before..).contains(&manager.expect_reloading()));
    assert_eq!(manager.next_state(), "READY=1");

    host.configure("mtu = 1");
    host.ctl("reload").fails_with("the old config stays");
    assert!(manager.expect_reloading() <= monotonic());
    assert_eq!(manager.next_state(), "READY=1");
    host.stop();
    assert_eq!(manager.unread(), ["STOPPING=1"]);
}

#[test]
fn a_start_that_fails_is_not_ready() {
    let host = Host::on_loopback("a");
    let manager = Manager::listen(&host, host.path("notify").to_str().unwrap());
    host.configure("");
    host.sh("touch run");
    host.try_sh(&format!("{} {WATCHDOG} {HIPD}", manager.variable)).fails_with("control socket");
    assert_eq!(manager.unread(), [""; 0]);
}

#[test]
fn the_pings_end_while_the_control_loop_is_stuck() {
    let (host, manager) = supervised(&format!("{WATCHDOG} WATCHDOG_PID=$$"));
    manager.expect_pings(3);
    host.sh("mv hipd.toml real.toml; mkfifo hipd.toml");
    host.daemon().signal(Signal::SIGHUP);
    manager.expect_reloading();
    std::thread::sleep(SILENCE);
    assert_eq!(manager.unread(), [""; 0]);
    host.sh("cat real.toml > hipd.toml");
    assert_eq!(manager.next_state(), "READY=1");
    manager.expect_pings(3);
}

#[test]
fn no_ping_is_sent_unless_this_process_is_asked() {
    let others = format!("{WATCHDOG} WATCHDOG_PID=1");
    for variables in ["", "WATCHDOG_USEC=0", "WATCHDOG_USEC=soon", &others] {
        let (mut host, manager) = supervised(variables);
        host.stop();
        assert_eq!(manager.unread(), ["STOPPING=1"], "{variables}");
    }
}

#[test]
fn a_manager_that_stops_reading_or_comes_back_anew_costs_only_a_warning() {
    let (host, manager) = supervised("WATCHDOG_USEC=1");
    host.daemon().wait_for_output("cannot notify the service manager");
    host.ctl("status").success();
    drop(manager);
    fs::remove_file(host.path("notify")).unwrap();
    Manager::listen(&host, host.path("notify").to_str().unwrap()).expect_pings(2);
}

#[test]
fn a_socket_that_cannot_be_used_is_named_and_done_without() {
    let mut host = Host::on_loopback("a");
    host.configure("");
    for name in ["relative", "$PWD/absent", &format!("$PWD/{}", "x".repeat(200))] {
        host.launch(&format!("NOTIFY_SOCKET={name} {WATCHDOG} {HIPD}"));
        host.daemon().wait_for_output("cannot use NOTIFY_SOCKET=");
        host.stop();
    }
}
