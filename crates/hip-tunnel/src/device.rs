//! The last step towards applications: coalescing, and then the translation to IPv4 aliases.

use hip_wire::Instant;

#[cfg(feature = "aliases")]
use crate::alias::Aliases;
use crate::offload::{Coalescer, Coalescing, Decrypted, VIRTIO_HEADER_LEN};
use crate::{Drops, Output, ip};

pub(crate) struct Device {
    coalescer: Coalescer,
    aliases: Option<Aliases>,
}

#[cfg(not(feature = "aliases"))]
enum Aliases {}

impl Device {
    pub(crate) fn new(coalescing: Coalescing) -> Self {
        Self { coalescer: Coalescer::new(coalescing), aliases: None }
    }

    pub(crate) fn coalescing(&self) -> Coalescing {
        self.coalescer.coalescing()
    }

    #[cfg(feature = "aliases")]
    pub(crate) fn aliases(&mut self) -> Option<&mut Aliases> {
        self.aliases.as_mut()
    }

    #[cfg(feature = "aliases")]
    pub(crate) fn set_aliases(&mut self, new: Option<Aliases>) {
        self.aliases = match (new, self.aliases.take()) {
            (Some(new), Some(old)) => Some(new.keep_flows_of(old)),
            (new, _) => new,
        };
    }

    /// `buffer` must stay as it is until the next flush.
    #[inline]
    pub(crate) fn push(
        &mut self,
        now: Instant,
        packet: Decrypted,
        buffer: &[u8],
        out: &mut impl Output,
        drops: &mut Drops,
    ) {
        let write = &mut |parts: &[&[u8]]| deliver(&mut self.aliases, now, parts, out);
        self.coalescer.push(packet, buffer, write, drops);
    }

    pub(crate) fn flush(
        &mut self,
        now: Instant,
        buffer: &[u8],
        out: &mut impl Output,
        drops: &mut Drops,
    ) {
        let write = &mut |parts: &[&[u8]]| deliver(&mut self.aliases, now, parts, out);
        self.coalescer.flush(buffer, write, drops);
    }

    /// Writes an ICMP error that this host has made.
    pub(crate) fn write(&mut self, now: Instant, packet: &[u8], out: &mut impl Output) {
        let is_ipv4 = packet[0] >> 4 == 4;
        let (header, message) =
            packet.split_at(if is_ipv4 { ip::IPV4_HEADER_LEN } else { ip::IPV6_HEADER_LEN });
        deliver(&mut self.aliases, now, &[&[0; VIRTIO_HEADER_LEN], header, message], out);
    }
}

#[inline]
#[cfg_attr(not(feature = "aliases"), allow(unused_variables))]
fn deliver(
    aliases: &mut Option<Aliases>,
    now: Instant,
    parts: &[&[u8]],
    out: &mut impl Output,
) -> bool {
    #[cfg(feature = "aliases")]
    if let Some(aliases) = aliases {
        return aliases.deliver(now, parts, out);
    }
    out.deliver(parts)
}
