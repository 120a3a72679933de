//! A gateway's stored leases.

use std::fs;

use hip_config::Config;
use hip_config::leases::LeaseFile;

fn listing(config: &Config) -> String {
    let file = LeaseFile::load(config).unwrap();
    file.leases().map(|(holder, addresses)| format!("{holder} {addresses:?};")).collect()
}

#[test]
fn the_last_line_for_a_holder_counts_and_the_file_stays_short() {
    let folder = tempfile::tempdir().unwrap();
    let config = Config { identity: folder.path().join("id.pem"), ..Config::default() };
    let [first, second] = ["2001:22::1", "2001:22::2"].map(|hit| hit.parse().unwrap());
    let mut file = LeaseFile::load(&config).unwrap();
    file.set(first, vec![[10, 0, 0, 2].into()]).unwrap();
    for last in 0..=255 {
        file.set(second, vec![[10, 0, 1, last].into(), "fd39::7".parse().unwrap()]).unwrap();
    }
    file.set(first, Vec::new()).unwrap();
    assert_eq!(listing(&config), "2001:22::2 [10.0.1.255, fd39::7];");
    assert!(fs::read_to_string(folder.path().join("id.pem.leases")).unwrap().lines().count() < 80);
}

#[test]
fn a_torn_last_line_is_passed_over_and_other_damage_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let config = Config { identity: folder.path().join("id.pem"), ..Config::default() };
    let write = |text: &str| fs::write(folder.path().join("id.pem.leases"), text).unwrap();
    write("hipd leases, version 1\n2001:22::1 10.0.0.2\n2001:22::2 10.0.0.2");
    let mut file = LeaseFile::load(&config).unwrap();
    file.set("2001:22::3".parse().unwrap(), vec![[10, 0, 0, 3].into()]).unwrap();
    assert_eq!(listing(&config), "2001:22::1 [10.0.0.2];2001:22::3 [10.0.0.3];");

    for (text, cause) in [
        ("hipd leases, version 2\n", "line 1 is not"),
        ("hipd leases, version 1\n2001:22::1 10.0.0\n", "line 2 is not a HIT with addresses"),
    ] {
        write(text);
        assert!(format!("{:#}", LeaseFile::load(&config).err().unwrap()).contains(cause));
    }
}
