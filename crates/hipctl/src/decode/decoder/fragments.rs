//! Joins IP fragments by the capture's own clock, and gives back what never became whole.

use std::collections::VecDeque;
use std::time::Duration;

use etherparse::defrag::IpDefragBuf;

use super::datagram::{Datagram, Place};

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
    /// Pieces that come after that are copies, as on a second interface, and leave no loss.
    was_whole: bool,
}

impl Fragments {
    /// Returns the datagrams that this piece completes or pushes out.
    pub(super) fn add<'a>(&mut self, piece: Datagram<'a>, place: Place) -> Vec<Datagram<'a>> {
        if piece.shortfall.is_some() {
            return Vec::from_iter((place.offset.value() == 0).then_some(piece));
        }
        let mut done = Vec::new();
        while self.0.len() >= MAX_PACKETS || self.0.front().is_some_and(|old| old.is_stale(&piece))
        {
            done.extend(self.0.pop_front().and_then(Partial::abandon));
        }
        let empty = || IpDefragBuf::new(piece.protocol, Vec::new(), Vec::new());
        let known = self.0.iter().position(|partial| partial.awaits(&piece, place.id));
        let (mut buffer, mut was_whole) = known
            .and_then(|at| self.0.remove(at))
            .map_or_else(|| (empty(), false), |partial| (partial.buffer, partial.was_whole));
        if buffer.sections().len() < MAX_GAPS {
            // A piece that contradicts the others leaves its gap open.
            buffer.add(place.offset, place.has_more, &piece.payload).ok();
        }
        if buffer.is_complete() {
            let payload = std::mem::replace(&mut buffer, empty()).take_bufs().0;
            done.push(Datagram { payload: payload.into(), ..piece });
            was_whole = true;
        }
        let latest = Datagram { payload: Vec::new().into(), ..piece };
        self.0.push_back(Partial { id: place.id, latest, buffer, was_whole });
        done
    }

    pub(super) fn finish(&mut self) -> Vec<Datagram<'static>> {
        self.0.drain(..).filter_map(Partial::abandon).collect()
    }
}

impl Partial {
    fn awaits(&self, piece: &Datagram<'_>, id: u32) -> bool {
        let key = |piece: &Datagram<'_>| (piece.source, piece.destination, piece.protocol);
        self.id == id && key(&self.latest) == key(piece)
    }

    fn is_stale(&self, piece: &Datagram<'_>) -> bool {
        self.latest.time.zip(piece.time).is_some_and(|(then, now)| then.abs_diff(now) > LIFETIME)
    }

    /// The start of the datagram, if that came.
    fn abandon(self) -> Option<Datagram<'static>> {
        let first = self.buffer.sections().iter().find(|section| section.start == 0)?;
        let start = self.buffer.data().get(..first.end.into()).filter(|_| !self.was_whole)?;
        let shortfall = Some("the capture lacks a fragment of the packet");
        Some(Datagram { payload: start.to_vec().into(), shortfall, ..self.latest })
    }
}
