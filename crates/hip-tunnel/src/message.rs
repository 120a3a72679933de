//! Messages between two hosts' daemons. Like a probe, each is the payload of an ESP dummy.

use alloc::vec::Vec;

const MAGIC: [u8; 4] = *b"HIP!";
/// Bounds the memory of those that wait.
const MAX_LEN: usize = 1200;

pub(crate) fn parse(payload: &[u8]) -> Option<&[u8]> {
    payload.strip_prefix(&MAGIC).filter(|message| message.len() <= MAX_LEN)
}

pub(crate) fn payload(message: &[u8]) -> Vec<u8> {
    [&MAGIC, message].concat()
}
