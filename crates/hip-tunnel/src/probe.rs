//! Probes, with which two hosts test their SAs and ask each other short questions.
//!
//! A probe is the payload of an ESP dummy, which a host that does not know it discards (RFC 4303 §2.6).
//! It is no IP packet, so it meets no rule or firewall, reaches no application and opens no flow.

use alloc::vec::Vec;

/// The bytes of a probe. The tunnel does not read them.
pub type Probe = [u8; 20];

const MAGIC: [u8; 4] = *b"HIP?";

pub(crate) fn parse(payload: &[u8]) -> Option<Probe> {
    payload.strip_prefix(&MAGIC)?.try_into().ok()
}

pub(crate) fn payload(probe: &Probe) -> Vec<u8> {
    [&MAGIC[..], probe].concat()
}
