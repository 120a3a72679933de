//! `hipctl decode`, with real cryptography. The input is a key log and then a capture.

#[allow(dead_code, unused_imports)]
#[path = "../../crates/hipctl/src/decode/decoder/mod.rs"]
mod decoder;

use std::fmt::Display;

use serde::Serialize;

use self::decoder::{Decoder, KeyLog, Output};
use crate::input::Input;

pub(crate) fn run(bytes: &[u8]) {
    let input = &mut Input(bytes);
    let keys = KeyLog::read(input.chunk(), 0).ok();
    let summary = Decoder::new(keys, Vec::new(), None).run(input.0, |output| {
        if let Output::Record(record) = output {
            check(record);
        }
        Ok(())
    });
    summary.iter().for_each(check);
}

/// Nothing in a capture may reach the terminal as it is.
fn check(report: &(impl Display + Serialize)) {
    let text = report.to_string();
    assert!(
        !text.contains(|character: char| character.is_control() && character != '\n'),
        "{text:?}"
    );
    serde_json::to_string(report).unwrap();
}
