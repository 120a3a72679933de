//! The receiving end of one security association.

use hip_esp::{Error, Opened, Opener};
use hip_wire::{Hit, Instant, Path, Received, SaKeys};

use super::key_usage::KeyUsage;
use crate::{Report, RuleSet, Rules, Traffic};

#[cfg(feature = "deferred")]
pub(crate) type Decryption<'a> = hip_esp::Decryption<'a>;
/// Without the feature this type has no value, so the compiler leaves its code out.
#[cfg(not(feature = "deferred"))]
pub(crate) type Decryption<'a> = (core::convert::Infallible, &'a ());

pub(crate) struct InboundSa {
    peer: Hit,
    opener: Opener,
    usage: KeyUsage,
    rules: Rules,
    /// Since the last report. `Some` with no packets stands for dummies alone.
    traffic: Option<Traffic>,
    /// Where the newest packet came from.
    source: Option<Path>,
}

impl InboundSa {
    pub(super) fn new(peer: Hit, keys: SaKeys, rules: Rules) -> Result<Self, Error> {
        let usage = KeyUsage::new(&keys);
        Ok(Self { peer, opener: Opener::new(keys)?, usage, rules, traffic: None, source: None })
    }

    #[inline]
    pub(crate) fn peer(&self) -> Hit {
        self.peer
    }

    #[inline]
    pub(crate) fn rules(&self) -> Option<&RuleSet> {
        self.rules.as_deref()
    }

    pub(super) fn set_rules(&mut self, rules: Rules) {
        self.rules = rules;
    }

    #[cfg(feature = "deferred")]
    #[inline]
    pub(super) fn opener(&self) -> &Opener {
        &self.opener
    }

    #[inline]
    pub(super) fn source(&self) -> Option<Path> {
        self.source
    }

    #[inline]
    pub(super) fn open(
        &mut self,
        now: Instant,
        path: Path,
        packet: &mut [u8],
        decryption: Option<Decryption<'_>>,
    ) -> Result<Opened, Error> {
        if self.usage.is_expired(now) {
            return Err(Error::Exhausted);
        }
        let opened = match decryption {
            #[cfg(feature = "deferred")]
            Some(decryption) => self.opener.finish(packet, decryption),
            None => self.opener.open(packet),
        }?;
        if opened.is_newest {
            self.source = Some(path);
        }
        self.traffic.get_or_insert_default();
        Ok(opened)
    }

    /// Counts an opened packet that goes on to an application.
    #[inline]
    pub(crate) fn count(&mut self, len: usize) {
        self.traffic.get_or_insert_default().count(len);
    }

    #[inline]
    pub(super) fn has_report(&self) -> bool {
        self.traffic.is_some()
    }

    #[inline]
    pub(super) fn is_report_due(&self) -> bool {
        self.usage.is_report_due(self.opener.bytes_left())
    }

    /// With `repeats`, there is a next report even if nothing more arrives.
    pub(super) fn take_report(&mut self, spi: u32, repeats: bool) -> Option<Report> {
        let traffic = core::mem::replace(&mut self.traffic, repeats.then(Traffic::default))?;
        // Packets that the rules kept out are not traffic, but count against the key.
        let bytes = self.usage.take_unreported(self.opener.bytes_left()).max(traffic.bytes);
        Some(Report::Received(self.peer, traffic, Received::new(spi, bytes, self.source?)))
    }
}
