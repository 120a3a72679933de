//! Reassembles fragments, within bounds.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::ops::Range;
use core::time::Duration;

use etherparse::defrag::IpDefragBuf;
use etherparse::{IpFragOffset, IpNumber};
use hip_wire::Instant;

/// Each holds up to 64 KiB.
const MAX_PACKETS: usize = 16;
const MAX_GAPS: usize = 64;
const LIFETIME: Duration = Duration::from_secs(10);

/// Between whom, the protocol and the id.
type Key<Hosts> = (Hosts, IpNumber, u32);

pub struct Reassembly<Hosts>(VecDeque<(Key<Hosts>, Instant, IpDefragBuf)>);

impl<Hosts> Default for Reassembly<Hosts> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<Hosts: Copy + PartialEq> Reassembly<Hosts> {
    /// Returns the payload once it is whole. Fragments that contradict each other are forgotten.
    pub fn add(
        &mut self,
        now: Instant,
        key: Key<Hosts>,
        offset: IpFragOffset,
        has_more: bool,
        data: &[u8],
    ) -> Option<Vec<u8>> {
        self.0.retain(|(_, began, _)| now - *began < LIFETIME);
        let known =
            self.0.iter().position(|(other, ..)| *other == key).and_then(|at| self.0.remove(at));
        let (_, began, mut buffer) =
            known.unwrap_or_else(|| (key, now, IpDefragBuf::new(key.1, Vec::new(), Vec::new())));
        // An overlap could rewrite what a filter has judged (RFC 5722). A mere copy is passed over.
        let start = usize::from(offset.value()) * 8;
        let end = start + data.len();
        let mut held = buffer.sections().iter().map(|part| part.start.into()..part.end.into());
        match held.find(|part: &Range<usize>| part.start < end && start < part.end) {
            Some(part) => (part.start <= start && end <= part.end).then_some(())?,
            None => buffer.add(offset, has_more, data).ok()?,
        }
        (buffer.sections().len() <= MAX_GAPS).then_some(())?;
        if buffer.is_complete() {
            return Some(buffer.take_bufs().0);
        }
        self.0.truncate(MAX_PACKETS - 1);
        self.0.push_front((key, began, buffer));
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reassemble(fragments: &[(u16, bool, &[u8])]) -> Option<Vec<u8>> {
        let mut reassembly = Reassembly::default();
        fragments.iter().find_map(|&(words, has_more, data)| {
            reassembly.add(
                Instant::ZERO,
                ((), IpNumber::UDP, 1),
                words.try_into().unwrap(),
                has_more,
                data,
            )
        })
    }

    #[test]
    fn no_fragment_overwrites_another() {
        let (first, last) = ((0, true, &[1; 16][..]), (2, false, &[1; 4][..]));
        assert_eq!(reassemble(&[first, (1, true, &[2; 8]), last]), Some(vec![1; 20]));
        assert_eq!(reassemble(&[first, (1, false, &[2; 12]), last]), None);
    }
}
