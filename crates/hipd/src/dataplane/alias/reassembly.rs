//! Joins fragments, since only a whole packet shows its flow and has a checksum to translate.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use etherparse::defrag::IpDefragBuf;
use etherparse::{IpFragOffset, IpNumber};
use hip_wire::Hit;

/// Each holds up to 64 KiB.
const MAX_PACKETS: usize = 16;
const MAX_GAPS: usize = 64;
const LIFETIME: Duration = Duration::from_secs(10);

/// The peer, the protocol and the id.
type Key = (Hit, IpNumber, u32);

#[derive(Default)]
pub(super) struct Reassembly(VecDeque<(Key, Instant, IpDefragBuf)>);

impl Reassembly {
    /// Returns the payload once it is whole. Fragments that contradict each other are forgotten.
    pub(super) fn add(
        &mut self,
        key: Key,
        offset: IpFragOffset,
        has_more: bool,
        data: &[u8],
    ) -> Option<Vec<u8>> {
        self.0.retain(|(_, began, _)| began.elapsed() < LIFETIME);
        let known =
            self.0.iter().position(|(other, ..)| *other == key).and_then(|at| self.0.remove(at));
        let (_, began, mut buffer) = known.unwrap_or_else(|| {
            (key, Instant::now(), IpDefragBuf::new(key.1, Vec::new(), Vec::new()))
        });
        buffer.add(offset, has_more, data).ok().filter(|()| buffer.sections().len() <= MAX_GAPS)?;
        if buffer.is_complete() {
            return Some(buffer.take_bufs().0);
        }
        self.0.truncate(MAX_PACKETS - 1);
        self.0.push_front((key, began, buffer));
        None
    }
}
