//! A HIP record that reads must write back to one that reads the same.
#![no_main]

use hip_crypto::DefaultProvider;
use hip_wire::DnsRecord;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Ok(record) = DnsRecord::parse(data, &DefaultProvider) {
        assert_eq!(DnsRecord::parse(&record.to_bytes().unwrap(), &DefaultProvider), Ok(record));
    }
});
