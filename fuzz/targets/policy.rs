//! The signed list, the operator's file and hipfw's config.
#![no_main]

use std::path::Path;

use hip_control::config::{FirewallConfig, Roster};
use hip_control::policy::List;
use hip_wire::Hit;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    assert!(List::read(bytes, Hit::NULL, 0).is_err());
    if let Ok(text) = str::from_utf8(bytes) {
        Roster::parse(text, Path::new("policy.toml")).ok();
        FirewallConfig::parse(text, Path::new("hipfw.toml")).ok();
    }
});
