//! `hipctl decode`, with real cryptography. The input is a key log and then a capture.

use std::fmt::Display;

use hipctl::decode::decoder::{Decoder, KeyLog, Output};
use serde::Serialize;

use crate::input::Input;

pub(crate) fn run(bytes: &[u8]) {
    let input = &mut Input(bytes);
    let keys = KeyLog::parse(&String::from_utf8_lossy(input.chunk())).ok();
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
