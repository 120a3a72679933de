//! Reassembles IP fragments by the capture's own clock, and also returns incomplete datagrams.

use std::collections::VecDeque;
use std::time::Duration;

use etherparse::defrag::IpDefragBuf;

use super::datagram::{Datagram, FragmentHeader};

/// Each holds up to 64 KiB.
const MAX_PACKETS: usize = 128;
const MAX_GAPS: usize = 64;
const LIFETIME: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Fragments(VecDeque<Partial>);

struct Partial {
    id: u32,
    /// The latest piece, without its payload.
    latest: Datagram<'static>,
    buffer: IpDefragBuf,
    /// Fragments that come after that are duplicates, as from a second interface, and show no loss.
    was_whole: bool,
}

impl Fragments {
    /// Returns the datagrams that this piece completes or pushes out.
    pub(super) fn add<'a>(
        &mut self,
        fragment: Datagram<'a>,
        place: FragmentHeader,
    ) -> Vec<Datagram<'a>> {
        if fragment.truncation.is_some() {
            return Vec::from_iter((place.offset.value() == 0).then_some(fragment));
        }
        let mut done = Vec::new();
        while self.0.len() >= MAX_PACKETS
            || self.0.front().is_some_and(|old| old.is_stale(&fragment))
        {
            done.extend(self.0.pop_front().and_then(Partial::into_truncated));
        }
        let empty = || IpDefragBuf::new(fragment.protocol, Vec::new(), Vec::new());
        let known = self.0.iter().position(|partial| partial.matches(&fragment, place.id));
        let (mut buffer, mut was_whole) = known
            .and_then(|at| self.0.remove(at))
            .map_or_else(|| (empty(), false), |partial| (partial.buffer, partial.was_whole));
        if buffer.sections().len() < MAX_GAPS {
            // A piece that contradicts the others leaves its gap open.
            buffer.add(place.offset, place.has_more, &fragment.payload).ok();
        }
        if buffer.is_complete() {
            let payload = std::mem::replace(&mut buffer, empty()).take_bufs().0;
            done.push(Datagram { payload: payload.into(), ..fragment });
            was_whole = true;
        }
        let latest = Datagram { payload: Vec::new().into(), ..fragment };
        self.0.push_back(Partial { id: place.id, latest, buffer, was_whole });
        done
    }

    pub(super) fn finish(&mut self) -> Vec<Datagram<'static>> {
        self.0.drain(..).filter_map(Partial::into_truncated).collect()
    }
}

impl Partial {
    fn matches(&self, fragment: &Datagram<'_>, id: u32) -> bool {
        let key =
            |fragment: &Datagram<'_>| (fragment.source, fragment.destination, fragment.protocol);
        self.id == id && key(&self.latest) == key(fragment)
    }

    fn is_stale(&self, fragment: &Datagram<'_>) -> bool {
        self.latest.time.zip(fragment.time).is_some_and(|(then, now)| then.abs_diff(now) > LIFETIME)
    }

    /// The start of the datagram, if that came.
    fn into_truncated(self) -> Option<Datagram<'static>> {
        let first = self.buffer.sections().iter().find(|section| section.start == 0)?;
        let start = self.buffer.data().get(..first.end.into()).filter(|_| !self.was_whole)?;
        let truncation = Some("the capture lacks a fragment of the packet");
        Some(Datagram { payload: start.to_vec().into(), truncation, ..self.latest })
    }
}
