//! The HIP record of RFC 8005.

use hip_crypto::DefaultProvider;
use hip_testkit::for_all;
use hip_wire::crypto::Signer;
use hip_wire::{DnsRecord, DnsRecordError};
use proptest::prelude::*;

fn record(key: &str) -> DnsRecord {
    let mut record = DnsRecord::new(hip_testkit::key(key).identity(), &DefaultProvider).unwrap();
    record.servers = vec!["rvs.example.org.".into(), "b.".into()];
    record
}

fn parse(data: &[u8]) -> Result<DnsRecord, DnsRecordError> {
    DnsRecord::parse(data, &DefaultProvider)
}

#[test]
fn each_kind_of_key_has_the_layout_of_section_5() {
    for (key, header) in
        [("p256.pem", [16, 3, 0, 64]), ("p384.pem", [16, 3, 0, 96]), ("rsa2048.pem", [16, 2, 1, 4])]
    {
        let record = record(key);
        let hit = hip_testkit::key(key).hit().octets();
        let data = [&header, &hit[..], &record.key, b"\x03rvs\x07example\x03org\0\x01b\0"].concat();
        assert_eq!(record.to_bytes().as_ref(), Ok(&data));
        assert_eq!(parse(&data), Ok(record));
    }
}

#[test]
fn each_fault_is_named() {
    let good = record("p256.pem");
    let with = |at: usize, byte: u8| {
        let mut data = good.to_bytes().unwrap();
        data[at] = byte;
        parse(&data).unwrap_err()
    };
    assert_eq!(with(0, 20), DnsRecordError::BadHitLength);
    assert_eq!(with(1, 1), DnsRecordError::UnsupportedKey);
    assert_eq!(with(2, 9), DnsRecordError::Truncated);
    assert!(
        matches!(with(19, !good.hit.octets()[15]), DnsRecordError::Mismatch { computed, .. } if computed == good.hit)
    );
    assert!(
        matches!(with(20, !good.key[0]), DnsRecordError::Mismatch { claimed, .. } if claimed == good.hit)
    );
    // A compression pointer, and a control character.
    assert_eq!([with(84, 0xc0), with(85, 0x1b)], [DnsRecordError::BadServerName; 2]);

    for server in ["", "a..b", "a b", &"x".repeat(64)] {
        let mut record = good.clone();
        record.servers.push(server.into());
        assert_eq!(record.to_bytes(), Err(DnsRecordError::BadServerName));
    }
}

#[test]
fn damage_never_gives_another_host() {
    let inputs = (0usize..104, any::<u8>(), 0usize..110);
    for_all(inputs, |(at, byte, len)| {
        let good = record("p256.pem");
        let mut data = good.to_bytes().unwrap();
        data[at] = byte;
        data.truncate(len);
        assert!(parse(&data).ok().is_none_or(|read| (read.hit, read.key) == (good.hit, good.key)));
    });
}
