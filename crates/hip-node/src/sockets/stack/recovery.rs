//! Finding and repairing losses, by SACK (RFC 6675) and with a probe for the tail (RFC 8985 §7).
//!
//! smoltcp repeats one segment after three identical ACKs, and otherwise waits a second or more. It also
//! grows its congestion window by one segment for each ACK, however much that covers. But a receiver
//! that coalesces sends few ACKs, and no two alike. So this reads the peer's ACKs, tells smoltcp what a
//! receiver that answers each segment would have told it, and repeats what smoltcp does not.

use std::ops::Range;
use std::time::Duration;

use hip_wire::Instant;
use smoltcp::wire::{TcpPacket, TcpSeqNumber};

use super::flight::Flight;

pub(super) const DUPLICATE_THRESHOLD: usize = 3;
/// The time before a probe: without a measured round trip, the least and the most.
const FIRST_DELAY: Duration = Duration::from_secs(1);
const SHORTEST_DELAY: Duration = Duration::from_millis(10);
const LONGEST_DELAY: Duration = Duration::from_secs(30);
/// For how long a receiver may keep back the ACK of a lone segment.
const ACK_DELAY: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(super) struct Recovery {
    flight: Flight,
    has_sent_fin: bool,
    /// The longest so far.
    segment_len: usize,
    /// The peer's window as smoltcp has it, unscaled, if that is known.
    window: Option<u16>,
    peer_has_sack: bool,
    /// From a peer without SACK.
    duplicates: usize,
    /// A probe has been sent, so a single segment that overtakes the first shows a loss.
    is_suspicious: bool,
    episode: Option<Episode>,
    /// The holes before this offset have been repeated.
    repeated: usize,
    /// The flight's length at the last repetition.
    len_at_repetition: usize,
    round_trip: Option<Duration>,
    timed: Option<(TcpSeqNumber, Instant)>,
    deadline: Option<Instant>,
    /// Since anything last arrived.
    probes: u32,
}

/// The time from a loss until all that was then in flight has arrived. It costs one cut of the window.
struct Episode {
    end: usize,
    phase: Phase,
}

enum Phase {
    /// smoltcp is about to repeat the first segment.
    Signalled,
    Repairing {
        since: Instant,
        /// The bytes that may be repeated. They are earned by those that arrive (RFC 6937).
        allowance: usize,
        /// The holes before this offset are losses, even with no SACK beyond them.
        lost: usize,
    },
    /// smoltcp's timer has run out, and it sends everything again.
    TimedOut,
}

/// The ACKs that smoltcp is to get, in this order.
pub(super) struct Report {
    pub(super) window: u16,
    pub(super) start: TcpSeqNumber,
    /// How far `start` advances, and in how many ACKs.
    pub(super) acknowledged: usize,
    pub(super) steps: usize,
    /// Each tells that a segment has left the network, and so makes room for a new one.
    pub(super) duplicates: usize,
}

pub(super) enum Remedy {
    /// smoltcp must cut its congestion window and repeat the first segment, and then get these ACKs.
    Cut(Report),
    Repeat(Segment),
}

pub(super) struct Segment {
    pub(super) seq: TcpSeqNumber,
    pub(super) payload: Vec<u8>,
    pub(super) is_fin: bool,
}

impl Recovery {
    pub(super) fn in_flight(&self) -> usize {
        self.flight.len()
    }

    pub(super) fn note_syn(&mut self, syn: &TcpPacket<&[u8]>) {
        self.peer_has_sack |= syn.selective_ack_permitted().unwrap_or(false);
    }

    /// Takes each segment that smoltcp sends.
    pub(super) fn note_sent(&mut self, now: Instant, segment: &TcpPacket<&[u8]>) {
        let (seq, payload) = (segment.seq_number(), segment.payload());
        if segment.syn() {
            self.flight = Flight::starting_at(seq + 1);
        }
        self.has_sent_fin |= segment.fin();
        // A keepalive lies before the flight.
        if payload.is_empty() || self.flight.offset(seq).is_none() {
            return;
        }
        if seq == self.flight.end() {
            self.timed.get_or_insert((seq + payload.len(), now));
        } else if let Some(Episode { phase: phase @ Phase::Signalled, .. }) = &mut self.episode {
            *phase = Phase::Repairing { since: now, allowance: self.segment_len, lost: 0 };
            self.note_repeated(payload.len());
        } else if !matches!(self.episode, Some(Episode { phase: Phase::TimedOut, .. })) {
            self.episode = Some(Episode { end: self.flight.len(), phase: Phase::TimedOut });
            self.flight.forget_sacks();
            (self.repeated, self.timed) = (0, None);
        }
        self.segment_len = self.segment_len.max(payload.len());
        self.flight.extend(seq, payload);
    }

    /// Reads an ACK. Returns `None` if it is not about the flight, and so is for smoltcp alone to judge.
    pub(super) fn receive(&mut self, now: Instant, segment: &TcpPacket<&[u8]>) -> Option<Report> {
        let (ack, window, start) =
            (segment.ack_number(), segment.window_len(), self.flight.start());
        let is_for_fin = self.has_sent_fin && ack == self.flight.end() + 1;
        let offset = self.flight.offset(if is_for_fin { ack - 1 } else { ack });
        let old_window = self.window.take();
        let acknowledged = offset.filter(|_| self.flight.len() > 0)?;
        self.window = Some(window);
        let was_calm = self.episode.is_none();
        let is_update = old_window != Some(window);

        let mut arrived = self.advance(now, acknowledged);
        let blocks = segment.selective_ack_ranges().unwrap_or_default();
        arrived += blocks.iter().flatten().map(|&block| self.flight.sack(block)).sum::<usize>();
        if acknowledged == 0 && !self.peer_has_sack && segment.segment_len() == 0 && !is_update {
            self.duplicates = self.flight.len().min(self.duplicates + 1);
            arrived = self.segment_len;
        } else if arrived > 0 {
            (self.deadline, self.probes) = (None, 0);
        }

        let segments = arrived.div_ceil(self.segment_len);
        let steps = match acknowledged {
            0 => is_update.into(),
            _ if was_calm => segments.clamp(1, acknowledged),
            _ => 1,
        };
        let duplicates = if self.earn(now, acknowledged, arrived) { segments } else { 0 };
        // A receiver may discard a FIN that comes before its turn.
        if !was_calm && self.flight.len() == 0 && self.has_sent_fin && !is_for_fin {
            self.deadline = Some(now);
        }
        Some(Report { window, start, acknowledged, steps, duplicates })
    }

    /// Takes acknowledged bytes from the flight, and returns how many of them had not been reported.
    pub(super) fn advance(&mut self, now: Instant, len: usize) -> usize {
        if len == 0 {
            return 0;
        }
        let arrived = self.flight.acknowledge(len);
        (self.duplicates, self.is_suspicious, self.deadline, self.probes) = (0, false, None, 0);
        self.repeated = self.repeated.saturating_sub(len);
        self.len_at_repetition = self.len_at_repetition.saturating_sub(len);
        self.episode.take_if(|episode| episode.end <= len);
        if let Some(Episode { end, phase }) = &mut self.episode {
            *end -= len;
            if let Phase::Repairing { lost, .. } = phase {
                *lost = lost.saturating_sub(len);
            }
        }
        if let Some((_, sent)) = self.timed.take_if(|(end, _)| *end <= self.flight.start()) {
            let sample = now - sent;
            self.round_trip = Some(self.round_trip.map_or(sample, |old| (old * 7 + sample) / 8));
        }
        arrived
    }

    /// Counts what has arrived during an episode. Returns whether it lies beyond a hole that is still open.
    fn earn(&mut self, now: Instant, acknowledged: usize, arrived: usize) -> bool {
        let Some(Episode { end, phase: Phase::Repairing { since, allowance, lost } }) =
            &mut self.episode
        else {
            return false;
        };
        *allowance = allowance.saturating_add(if acknowledged > 0 { 2 * arrived } else { arrived });
        if acknowledged > 0 {
            // A repetition has arrived, so all that went before it has had its time. An answer that is
            // much sooner is one to the original, which was only late.
            if now - *since >= self.round_trip.unwrap_or_default() / 2 {
                *lost = *end;
            }
        }
        // Likewise, what went after the last repetition shows those that were lost again.
        if self.flight.sacked_end() > self.len_at_repetition + self.segment_len {
            self.repeated = 0;
        }
        acknowledged == 0
    }

    /// To be called when smoltcp has sent all that it may, since it takes the flight for its window.
    pub(super) fn next_remedy(&mut self, now: Instant) -> Option<Remedy> {
        let is_due = self.deadline.take_if(|at| *at <= now).is_some();
        self.is_suspicious |= is_due;
        self.probes = self.probes.saturating_add(is_due.into());
        if let Some(report) = self.begin_episode() {
            return Some(Remedy::Cut(report));
        }
        if is_due { Some(self.probe()) } else { self.next_repair() }.map(Remedy::Repeat)
    }

    fn begin_episode(&mut self) -> Option<Report> {
        let window = self.window.filter(|_| self.episode.is_none() && self.flight.len() > 0)?;
        let overtakers = self.duplicates.max(self.flight.sacked_len().div_ceil(self.segment_len));
        if overtakers < if self.is_suspicious { 1 } else { DUPLICATE_THRESHOLD } {
            return None;
        }
        self.episode = Some(Episode { end: self.flight.len(), phase: Phase::Signalled });
        let duplicates = overtakers.saturating_sub(DUPLICATE_THRESHOLD);
        Some(Report { window, start: self.flight.start(), acknowledged: 0, steps: 0, duplicates })
    }

    /// The last segment, whose SACK shows what is missing, or the first if that is known to be lost.
    fn probe(&mut self) -> Segment {
        let len = self.flight.len().min(self.segment_len);
        self.timed = None;
        if self.episode.is_none() {
            return self.segment(self.flight.len() - len..self.flight.len());
        }
        self.note_repeated(len);
        self.segment(0..len)
    }

    /// The next lost segment, if there is room for it in the network.
    fn next_repair(&mut self) -> Option<Segment> {
        let Phase::Repairing { allowance, lost, .. } = &mut self.episode.as_mut()?.phase else {
            return None;
        };
        let hole = self.flight.first_hole(self.repeated..self.flight.sacked_end().max(*lost))?;
        let len = hole.len().min(self.segment_len);
        *allowance = allowance.checked_sub(len)?;
        self.note_repeated(hole.start + len);
        Some(self.segment(hole.start..hole.start + len))
    }

    fn note_repeated(&mut self, end: usize) {
        (self.repeated, self.len_at_repetition, self.timed) = (end, self.flight.len(), None);
    }

    fn segment(&self, range: Range<usize>) -> Segment {
        let is_fin = self.has_sent_fin && range.end == self.flight.len();
        Segment { seq: self.flight.start() + range.start, payload: self.flight.copy(range), is_fin }
    }

    /// When to probe. This timer also runs where smoltcp's own stops with data in flight, as it does when
    /// a window closes.
    pub(super) fn schedule(&mut self, now: Instant, is_unacknowledged: bool) -> Option<Instant> {
        let slack = if self.flight.len() > self.segment_len { SHORTEST_DELAY } else { ACK_DELAY };
        let delay = self.round_trip.map_or(FIRST_DELAY, |round_trip| 2 * round_trip + slack);
        let delay = delay.saturating_mul(2u32.saturating_pow(self.probes)).min(LONGEST_DELAY);
        let is_waiting = is_unacknowledged && (self.flight.len() > 0 || self.has_sent_fin);
        self.deadline = is_waiting.then(|| self.deadline.unwrap_or(now + delay));
        self.deadline
    }
}
