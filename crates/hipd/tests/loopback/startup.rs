use std::fs;
use std::os::unix::fs::PermissionsExt;

use hip_testkit::lab::Host;

const HIPD: &str = "hipd --config hipd.toml";

#[test]
fn the_identity_is_made_private_under_umask_0_and_kept() {
    let mut host = Host::on_loopback("a");
    fs::remove_file(host.path("identity.pem")).unwrap();
    host.configure("");
    host.launch(&format!("umask 0; exec {HIPD}"));
    let mode = |file| host.path(file).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode("identity.pem"), mode("run")), (0o600, 0o755));
    let hit = host.ctl("id").success();
    host.reboot();
    assert_eq!(host.ctl("id").success(), hit);
    host.stop();
    assert!(!host.path("run/hipd.sock").exists());
    assert_eq!(host.ctl("id").success(), hit);
}

#[test]
fn a_bad_key_file_is_refused_with_the_cause_and_never_replaced() {
    let host = Host::on_loopback("a");
    host.configure("");
    let file = host.path("identity.pem");
    let good = fs::read(&file).unwrap();
    for (contents, mode, cause) in
        [(&good[..90], 0o600, "cut off"), (b"", 0o600, "empty"), (&good, 0o644, "chmod 600")]
    {
        fs::write(&file, contents).unwrap();
        fs::set_permissions(&file, PermissionsExt::from_mode(mode)).unwrap();
        host.try_sh(HIPD).fails_with(cause);
        assert_eq!(fs::read(&file).unwrap(), contents);
    }
}

#[test]
fn what_stands_in_the_way_is_named() {
    let mut host = Host::on_loopback("a");
    host.try_sh(HIPD).fails_with("cannot read the config file");
    host.configure("mtu = 100");
    host.try_sh(HIPD).fails_with("hipd.toml:7: mtu: expected a whole number from 1280 to 9000");
    host.configure(&host.as_peer(&[]));
    host.try_sh(HIPD).fails_with("this host's own HIT");
    host.start("");
    host.try_sh(HIPD).fails_with("another daemon already listens");
    host.try_sh("sed s/hipd.sock/other.sock/ hipd.toml > other.toml; hipd --config other.toml")
        .fails_with("cannot listen on UDP");
    host.ctl("status").success();
}

#[test]
#[ignore = "needs strace"]
fn a_random_pool_that_is_not_ready_is_waited_for_and_named() {
    let mut host = Host::on_loopback("a");
    host.configure("");
    // The C library's own first call does not mind.
    let unready =
        "strace -D -o /dev/null -e trace=getrandom -e inject=getrandom:error=EAGAIN:when=1..2";
    host.launch(&format!("exec {unready} {HIPD} 2>log"));
    assert!(host.sh("head -1 log").contains("waiting for the kernel's random pool"));
    host.stop();
    host.launch(&format!("exec {HIPD} 2>log"));
    assert!(!host.sh("cat log").contains("random pool"));
}
