//! The extension headers of a packet that must be cut for a narrow path.
#![no_main]

use hip_service::ip::fragment;

libfuzzer_sys::fuzz_target!(|input: (u8, u16, &[u8])| {
    let (next_header, limit, payload) = input;
    fragment::split(next_header, payload, limit.into(), 1, |_, parts| {
        assert!(parts.concat().len() <= limit.into());
    });
    let fragments = fragment::split_packet(payload, limit.into(), 1).unwrap_or_default();
    assert!(fragments.iter().all(|fragment| fragment.len() <= limit.into()));
});
