//! The signed list, the operator's file, and the config keys that go with them.

use std::path::Path;

use hip_config::policy::{self, Denial, List, Subscription};
use hip_config::{Config, FirewallConfig, Ports, SubscriberFile, Verification, parse_date};
use hip_wire::Hit;

fn hit(text: &str) -> Hit {
    text.parse().unwrap()
}

fn signed(key: &str) -> (Vec<u8>, Hit) {
    let operator = hip_testkit::key(key);
    let limited = Subscription { expires: Some(2000), destinations: [hit("2001:22::9")].into() };
    let entries = vec![(hit("2001:22::2"), limited), (hit("2001:22::1"), Subscription::default())];
    (policy::sign(&operator, 7, 1000..5000, entries).unwrap(), operator.hit())
}

#[test]
fn a_stored_list_of_version_1_opens_whole() {
    let bytes = std::fs::read(hip_testkit::testdata("policy/v1.signed")).unwrap();
    let list = List::verify(&bytes, hip_testkit::key("p256.pem").hit()).unwrap();
    let [free, limited, gateway] = ["2001:22::1", "2001:22::2", "2001:22::9"].map(hit);
    assert_eq!((list.serial, list.signed_at, list.len()), (7, 1000, 2));
    assert_eq!(list.check(free, limited, u64::MAX), Ok(()));
    assert_eq!(list.check(limited, gateway, 1999), Ok(()));
    assert_eq!(list.check(limited, gateway, 2000), Err(Denial::Expired));
    assert_eq!(list.check(limited, free, 0), Err(Denial::Destination));
    assert_eq!(list.check(gateway, free, 0), Err(Denial::NotSubscribed));
}

#[test]
fn a_stored_list_of_version_2_admits_nobody_from_its_end_on() {
    let bytes = std::fs::read(hip_testkit::testdata("policy/v2.signed")).unwrap();
    let list = List::verify(&bytes, hip_testkit::key("p256.pem").hit()).unwrap();
    let [free, limited, gateway] = ["2001:22::1", "2001:22::2", "2001:22::9"].map(hit);
    assert_eq!((list.serial, list.signed_at, list.expires, list.len()), (7, 1000, Some(5000), 2));
    assert_eq!([0, 4999].map(|date| list.check(free, gateway, date)), [Ok(()); 2]);
    assert_eq!(list.check(limited, gateway, 2000), Err(Denial::Expired));
    assert_eq!(list.check(free, gateway, 5000), Err(Denial::ListExpired));
    let before_signature = bytes.len() - 64;
    assert_eq!(signed("p256.pem").0[..before_signature], bytes[..before_signature]);
}

#[test]
fn no_changed_cut_or_lengthened_list_verifies() {
    for key in ["p256.pem", "rsa2048.pem"] {
        let (bytes, signer) = signed(key);
        assert!(List::verify(&bytes, signer).is_ok());
        assert!(List::verify(&[&bytes[..], &[0]].concat(), signer).is_err());
        for at in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[at] ^= 1;
            assert!(List::verify(&changed, signer).is_err(), "{at}");
            assert_eq!(
                List::verify(&bytes[..at], signer).unwrap_err().to_string(),
                "it is truncated"
            );
        }
    }
}

#[test]
fn only_a_newer_list_is_read_to_its_end_and_an_endless_one_is_not() {
    let (bytes, signer) = signed("p256.pem");
    assert!(List::read(&bytes[..], signer, 6).unwrap().is_some());
    assert!(List::read(&bytes[..18], signer, 7).unwrap().is_none());
    assert!(List::read(&bytes[..], signer, 8).unwrap_err().to_string().contains("older"));
    let endless = std::io::Read::chain(&bytes[..], std::io::repeat(0));
    assert!(List::read(endless, signer, 0).unwrap_err().to_string().contains("larger"));
}

#[test]
fn a_day_lasts_to_its_end_however_it_is_written() {
    for text in
        ["2030-01-31", "2030-02-01T00:00:00Z", " 2030-02-01 00:00:00 ", "2030-02-01t00:00:00+00:00"]
    {
        assert_eq!(parse_date(text), Ok(1_896_134_400), "{text}");
    }
    for text in ["2030-02-30", "31.1.2030", "2030-01-31T00:00:00+02:00", "", "1969-01-01"] {
        assert!(parse_date(text).is_err(), "{text}");
    }
    let entry = "[[subscriber]]\nname = 'Åsa Ö'\nhit = '2001:22::1'\n";
    let parse = |text: String| {
        SubscriberFile::parse(&text, Path::new("p")).map_err(|error| error.to_string())
    };
    assert_eq!(
        parse(format!("{entry}expires = 2030-01-31")).unwrap().0[0].subscription.expires,
        Some(1_896_134_400)
    );
    assert!(
        parse(entry.repeat(2))
            .unwrap_err()
            .starts_with("p:5: subscriber.name: the subscriber on line 2")
    );
    assert!(parse(format!("{entry}destinations = []")).is_err());
}

#[test]
fn the_firewalls_keys_are_read_and_their_mistakes_named() {
    const LEAST: &str = "clients = 'wlan0'\nsigner = '2001:22::1'\nsources = ['list', 'HTTPS://u:a/secret@example.org/p?secret']\n";
    let parse = |text: &str| {
        FirewallConfig::parse(text, Path::new("dir/f")).map_err(|error| error.to_string())
    };
    let config = parse(&format!("{LEAST}legacy.dmz = 'eth2'\nlegacy.rate = '2 Mbps'\nallow = ['UDP/53', 'tcp/1-9']\nchallenge = false\ntoken = 'secret'")).unwrap();
    let dmz = config.dmz.as_ref().unwrap();
    assert_eq!((&*dmz.interface, dmz.rate.unwrap().bits_per_second), ("eth2", 2_000_000));
    assert_eq!(config.verification, Verification::Signatures);
    assert_eq!(config.allow, [Ports::Udp(53..=53), Ports::Tcp(1..=9)]);
    assert_eq!(format!("{:?}", config.feed.sources), "[dir/list, https://example.org/p]");
    assert!(!format!("{config:?}").contains("secret"));
    assert!(!parse(&format!("{LEAST}token 'secret=='")).unwrap_err().contains("secret"));
    assert_eq!(parse(&format!("{LEAST}legacy = 'Drop'")), parse(LEAST));
    for (missing, key) in ["clients", "signer", "sources"].into_iter().enumerate() {
        let rest: Vec<&str> = LEAST
            .lines()
            .enumerate()
            .filter(|&(line, _)| line != missing)
            .map(|(_, line)| line)
            .collect();
        assert!(
            parse(&rest.join("\n")).unwrap_err().contains(&format!("{key}: this key is required"))
        );
    }
    for (line, cause) in [
        ("legacy = 'pass'", "dmz"),
        ("legacy.dmz = 'wlan0'", "among the clients"),
        ("legacy.rate = '1 Mbit/s'", "legacy.dmz: this key is required"),
        ("legacy = { dmz = 'eth2', rate = 10 }", "legacy.rate: \"10\" could mean bits or bytes"),
        ("allow = 'tcp/9-1'", "tcp/22"),
        ("enrolment.hit = '2001:22::2'", "addresses: this key is required"),
        ("enrolment = { hit = '2001:22::2', addresses = 'hub.example.org' }", "IP address"),
        ("cache = 'list'", "also a source"),
        ("signatures = false\nchallenge = true", "needs signatures"),
    ] {
        assert!(parse(&format!("{LEAST}{line}")).unwrap_err().contains(cause), "{line}");
    }
}

#[test]
fn routes_and_pools_are_read_and_their_mistakes_named() {
    const PEER: &str = "[[peer]]\nname = 'a'\nhit = '2001:22::1'\n";
    let parse =
        |text: String| Config::parse(&text, Path::new("f")).map_err(|error| error.to_string());
    let flags = |keys: &str| {
        parse(format!("{PEER}{keys}"))
            .map(|config| (config.peers[0].persistent, config.peers[0].forward))
    };
    assert_eq!(flags("routes = ['0.0.0.0/0', '::/0']"), Ok((true, false)));
    assert_eq!(flags("routes = ['10.0.0.0/8', '2001:db8::1']\nlease = false"), Ok((false, true)));
    for (text, cause) in [
        (format!("{PEER}routes = '10.0.0.1/8'"), "write 10.0.0.0/8"),
        (format!("{PEER}routes = '2001:22::/32'"), "only HITs"),
        (format!("interface = false\n{PEER}routes = '::/0'"), "interface = false"),
        (
            format!("gateway.pool = '10.0.0.0/8'\n{PEER}routes = '10.1.0.0/16'"),
            "in the gateway's pool",
        ),
        (
            format!(
                "{PEER}routes = '::/0'\n[[peer]]\nname = 'b'\nhit = '2001:22::2'\nroutes = '::/0'"
            ),
            "already has ::/0",
        ),
        ("gateway.pool = ['10.0.0.0/8', '11.0.0.0/8']".into(), "one of each"),
        ("gateway.pool = '10.0.0.0/31'".into(), "from /8 to /30"),
        ("aliases = '10.0.0.0/24'\ngateway.pool = '10.0.0.0/8'".into(), "overlaps the aliases"),
        ("[gateway]".into(), "pool: this key is required"),
    ] {
        assert!(parse(text.clone()).unwrap_err().contains(cause), "{text}");
    }
}
