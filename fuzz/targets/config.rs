//! The config file, the addresses in it, and the state file.
#![no_main]

use std::path::Path;

use hip_control::config::{Address, Config};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Err(error) = Config::parse(text, Path::new("hipd.toml")) {
        assert!(error.line >= 1);
    }
    hip_control::state::State::parse(text).ok();
    if let Ok(address) = text.parse::<Address>() {
        assert_eq!(address.to_string().parse(), Ok(address));
    }
});
