//! The report on each packet and on the capture. Scripts rely on these fields: see docs/reference/decode.md.

use std::fmt::Display;
use std::net::IpAddr;
use std::time::Duration;

use hip_wire::Hit;
use serde::{Serialize, Serializer};

use super::keylog::Kij;

#[derive(Serialize)]
pub struct Record {
    #[serde(flatten)]
    pub(super) body: Body,
    #[serde(flatten)]
    pub(super) envelope: Envelope,
    pub(super) length: usize,
    pub(super) repeat_of: Option<u64>,
    /// The worst of the checks.
    pub(super) result: Verdict,
    pub(super) checks: Vec<Check>,
}

#[derive(Clone, Copy, Serialize)]
pub(super) struct Envelope {
    pub(super) frame: u64,
    #[serde(serialize_with = "seconds")]
    pub(super) time: Option<Duration>,
    pub(super) transport: Transport,
    pub(super) source: IpAddr,
    pub(super) source_port: Option<u16>,
    pub(super) destination: IpAddr,
    pub(super) destination_port: Option<u16>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Transport {
    Udp,
    Raw,
}

#[derive(Serialize)]
#[serde(tag = "record", rename_all = "lowercase")]
pub(super) enum Body {
    Hip(Hip),
    Esp(Esp),
}

#[derive(Default, Serialize)]
pub(super) struct Hip {
    pub(super) version: Option<u8>,
    #[serde(rename = "type")]
    pub(super) kind: Option<u8>,
    pub(super) name: Option<&'static str>,
    #[serde(serialize_with = "text")]
    pub(super) sender: Option<Hit>,
    #[serde(serialize_with = "text")]
    pub(super) receiver: Option<Hit>,
    pub(super) parameters: Vec<Parameter>,
}

#[derive(Serialize)]
pub(super) struct Parameter {
    #[serde(rename = "type")]
    pub(super) kind: u16,
    pub(super) name: Option<&'static str>,
    /// Whether it lay inside ENCRYPTED.
    pub(super) encrypted: bool,
    pub(super) contents: Hex,
    pub(super) description: String,
}

#[derive(Default, Serialize)]
pub(super) struct Esp {
    pub(super) spi: Option<u32>,
    pub(super) sequence: Option<u64>,
    #[serde(serialize_with = "text")]
    pub(super) sender: Option<Hit>,
    #[serde(serialize_with = "text")]
    pub(super) receiver: Option<Hit>,
    pub(super) esp_suite: Option<&'static str>,
    pub(super) next_header: Option<u8>,
    pub(super) payload: Option<Hex>,
    pub(super) description: Option<String>,
}

pub(super) struct Hex(pub(super) Vec<u8>);

impl Serialize for Hex {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&hex::encode(&self.0))
    }
}

/// From best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Verdict {
    Passed,
    Unchecked,
    Failed,
}

#[derive(Serialize)]
pub(super) struct Check {
    pub(super) check: &'static str,
    pub(super) result: Verdict,
    pub(super) reason: Option<String>,
    /// No logged secret matched. If a later packet shows that the log has this secret, the check
    /// fails with this reason.
    #[serde(skip)]
    pending: Option<(Kij, &'static str)>,
}

impl Check {
    pub(super) fn passed(check: &'static str) -> Self {
        Self { check, result: Verdict::Passed, reason: None, pending: None }
    }

    pub(super) fn failed(check: &'static str, reason: impl Display) -> Self {
        Self { check, result: Verdict::Failed, reason: Some(reason.to_string()), pending: None }
    }

    pub(super) fn unchecked(check: &'static str, reason: impl Display) -> Self {
        Self { result: Verdict::Unchecked, ..Self::failed(check, reason) }
    }

    /// No logged secret matches. The check fails with `fault` once `kij` is known.
    pub(super) fn mismatch(check: &'static str, kij: Option<&Kij>, fault: &'static str) -> Self {
        let pending = kij.map(|kij| (kij.clone(), fault));
        let mut mismatch =
            Self { pending, ..Self::unchecked(check, "no secret in the key log fits") };
        mismatch.resolve();
        mismatch
    }

    pub(super) fn of(check: &'static str, outcome: Result<(), impl Display>) -> Self {
        outcome.map_or_else(|reason| Self::failed(check, reason), |()| Self::passed(check))
    }

    fn resolve(&mut self) {
        if let Some((_, fault)) = self.pending.take_if(|(kij, _)| kij.get().is_some()) {
            *self = Self::failed(self.check, fault);
        }
    }
}

impl Record {
    pub(super) fn new(envelope: Envelope, length: usize, body: Body, checks: Vec<Check>) -> Self {
        Self { body, envelope, length, repeat_of: None, result: Verdict::Unchecked, checks }
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.result == Verdict::Failed
    }

    /// Whether a later packet may yet change a verdict.
    pub(super) fn is_pending(&self) -> bool {
        self.checks.iter().flat_map(|check| &check.pending).any(|(kij, _)| kij.get().is_none())
    }

    pub(super) fn conclude(&mut self) {
        self.checks.iter_mut().for_each(Check::resolve);
        self.result = self.checks.iter().map(|check| check.result).max().unwrap_or(self.result);
    }
}

#[derive(Default, Serialize)]
#[serde(tag = "record", rename = "summary")]
pub struct Summary {
    pub(super) frames: u64,
    pub(super) skipped: u64,
    pub(super) fragments: u64,
    pub(super) hip: u64,
    pub(super) esp: u64,
    pub(super) passed: u64,
    pub(super) unchecked: u64,
    pub(super) failed: u64,
    pub(super) cut_off: bool,
    /// Why the rest of the file cannot be read.
    pub(crate) damage: Option<String>,
    pub(crate) warnings: Vec<String>,
}

impl Summary {
    pub(super) fn add(&mut self, record: &Record) {
        match record.body {
            Body::Hip(_) => self.hip += 1,
            Body::Esp(_) => self.esp += 1,
        }
        match record.result {
            Verdict::Passed => self.passed += 1,
            Verdict::Unchecked => self.unchecked += 1,
            Verdict::Failed => self.failed += 1,
        }
    }
}

fn seconds<S: Serializer>(time: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
    time.map(|time| time.as_secs_f64()).serialize(serializer)
}

fn text<S: Serializer>(hit: &Option<Hit>, serializer: S) -> Result<S::Ok, S::Error> {
    hit.map(|hit| hit.to_string()).serialize(serializer)
}
