//! ICMP errors from the network.
#![no_main]

#[allow(dead_code)]
#[path = "../../crates/hipd/src/dataplane/icmp/message.rs"]
mod message;

libfuzzer_sys::fuzz_target!(|input: (bool, &[u8])| {
    message::parse(input.1, input.0, 10500);
});
