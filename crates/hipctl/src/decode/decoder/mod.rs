//! Explains and verifies a capture in one pass, with bounded memory.

mod cache;
mod capture;
mod control;
mod datagram;
mod esp;
mod exchange;
mod flows;
mod fragments;
mod frame;
mod inner;
mod key_source;
mod keylog;
mod parameters;
mod pcapng;
mod relayed;
mod report;
mod text;

use std::collections::VecDeque;
use std::io::Read;

use anyhow::Result;
use hip_wire::Compat;

pub(crate) use self::capture::NoCapture;
use self::control::HipVerifier;
use self::datagram::{Datagram, IpPacket, UnknownLink};
use self::esp::EspVerifier;
pub use self::esp::VerifiedSa;
use self::flows::{Classified, Flows};
use self::fragments::Fragments;
use self::frame::{CaptureEnd, Frame};
pub use self::keylog::KeyLog;
pub use self::report::{Record, Summary};
pub(crate) use self::text::count;

/// How many packets a verdict may wait for a later one to show which secret is in use.
const MAX_HELD: usize = 64;

pub enum Output<'a> {
    Record(&'a Record),
    Sa(&'a VerifiedSa),
}

pub struct Decoder {
    keys: Option<KeyLog>,
    fragments: Fragments,
    flows: Flows,
    control: HipVerifier,
    sas: EspVerifier,
    held: VecDeque<Record>,
    summary: Summary,
    /// The first link type that we cannot read, and the frames of all such.
    unknown_link: Option<(u32, u64)>,
}

impl Decoder {
    /// `ports` are UDP ports that carry HIP, besides the usual one. `compat` is for version 2.
    pub fn new(keys: Option<KeyLog>, ports: Vec<u16>, compat: Option<Compat>) -> Self {
        let warnings = keys.iter().flat_map(KeyLog::warning).collect();
        Self {
            keys,
            fragments: Fragments::default(),
            flows: Flows::new(ports),
            control: HipVerifier::new(compat),
            sas: EspVerifier::default(),
            held: VecDeque::new(),
            summary: Summary { warnings, ..Summary::default() },
            unknown_link: None,
        }
    }

    /// Fails if the input is no capture, or with the first error of `emit`.
    pub fn run(
        mut self,
        input: impl Read,
        mut emit: impl FnMut(Output<'_>) -> Result<()>,
    ) -> Result<Summary> {
        let ending = capture::read(input, |frame| {
            self.read_frame(frame);
            self.flush(MAX_HELD, &mut emit)
        })?;
        for datagram in self.fragments.finish() {
            self.read_datagram(&datagram);
        }
        self.flush(0, &mut emit)?;

        let mut summary = self.summary;
        if let Some((link, frames)) = self.unknown_link {
            let cause = format!("link type {link} is not supported; capture on another interface");
            if frames == summary.frames {
                return Err(NoCapture(cause).into());
            }
            summary.warnings.push(format!("{} skipped: {cause}", count(frames, "frame")));
        }
        let place = format!("after frame {}", summary.frames);
        match ending {
            CaptureEnd::Whole => {}
            CaptureEnd::CutOff => {
                summary.cut_off = true;
                summary.warnings.push(format!("the capture is cut off {place}"));
            }
            CaptureEnd::Damaged(cause) => {
                summary.damage = Some(format!("the capture cannot be read {place}: {cause}"));
            }
        }
        Ok(summary)
    }

    fn read_frame(&mut self, frame: Frame<'_>) {
        self.summary.frames += 1;
        let is_ours = match datagram::parse(self.summary.frames, frame) {
            Ok(Some(IpPacket::Whole(datagram))) => self.read_datagram(&datagram),
            Ok(Some(IpPacket::Fragment(fragment, place))) => {
                for datagram in self.fragments.add(fragment, place) {
                    self.read_datagram(&datagram);
                }
                self.summary.fragments += 1;
                true
            }
            Ok(None) => false,
            Err(UnknownLink(link)) => {
                self.unknown_link.get_or_insert((link, 0)).1 += 1;
                false
            }
        };
        self.summary.skipped += u64::from(!is_ours);
    }

    /// Returns whether it holds HIP or ESP.
    fn read_datagram(&mut self, datagram: &Datagram<'_>) -> bool {
        let keys = self.keys.as_ref();
        match self.flows.classify(datagram, |spi| self.sas.knows(spi)) {
            Some(Classified::Hip(packet)) => {
                self.held.push_back(self.control.read(&packet, keys, &mut self.sas));
            }
            Some(Classified::Esp(run)) => {
                self.held.extend(self.sas.read_run(run, keys));
            }
            None => return false,
        }
        true
    }

    fn flush(
        &mut self,
        max_held: usize,
        emit: &mut impl FnMut(Output<'_>) -> Result<()>,
    ) -> Result<()> {
        self.sas.take_verified().iter().try_for_each(|sa| emit(Output::Sa(sa)))?;
        while self.held.len() > max_held || self.held.front().is_some_and(|next| !next.is_pending())
        {
            let Some(mut record) = self.held.pop_front() else { break };
            record.conclude();
            self.summary.add(&record);
            emit(Output::Record(&record))?;
        }
        Ok(())
    }
}
