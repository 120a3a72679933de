//! How a sender wants its UPDATE delivered.

use core::time::Duration;

use crate::Path;

#[derive(Clone, Copy)]
pub(crate) struct Delivery {
    pub(crate) to: Destination,
    pub(crate) schedule: Schedule,
    pub(crate) answer: Answer,
    /// The peer counts as unresponsive if this goes unanswered.
    pub(crate) is_vital: bool,
    /// It is also vital while its destination is the path in use, and unverified.
    pub(crate) verifies_path: bool,
    /// Any packet from the peer on its path does as well as an answer.
    pub(crate) ends_when_heard: bool,
    /// The oldest of these is dropped when the outbox is full.
    pub(crate) is_expendable: bool,
    /// A retransmission waits until the sender gives it a turn (RFC 9028 §4.4).
    pub(crate) is_paced: bool,
    /// It must be neither fragmented nor lengthened by optional parameters.
    pub(crate) has_exact_length: bool,
    /// It is too long to take HOST_ID, ESP_INFO or our half of a rekey along, or to time the path by.
    pub(crate) stands_alone: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Destination {
    /// The latest path on which the peer has answered.
    Verified,
    /// The path in use, verified or not.
    Current,
    Path(Path),
    /// Several paths, on which the sender transmits it itself.
    Signalling,
}

/// Each time in it is the least, and grows with the path's round trip.
#[derive(Clone, Copy)]
pub(crate) enum Schedule {
    /// With exponential back-off, for longer while the peer is heard.
    Backoff,
    /// The same, for as long as any queue could hold it up, and its path is suspect only near the end.
    Patient,
    /// To an address that may not be the peer's, and so gets few copies.
    Check,
    /// Often enough to tell, within this time, whether the peer still has the association. A time below
    /// `RESPONSE_TIMEOUT` means that we have reason to expect no answer, and so wait out no queue.
    Probe(Duration),
    /// The same, with the first copies in quick succession, since there is another path to turn to.
    Urgent(Duration),
    /// The same for `RESPONSE_TIMEOUT`, and quicker still: a steady stream has just shown that the path
    /// has no long pauses.
    Stalled,
    /// At this interval, so many times.
    Tries(Duration, u32),
    Once,
}

impl Schedule {
    /// So many times, at an interval that follows the round trip.
    pub(crate) const fn tries(count: u32) -> Self {
        Self::Tries(Duration::ZERO, count)
    }
}

/// What counts as an answer. An id could be guessed, so only a nonce verifies an address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Answer {
    Ack,
    /// A nonce is sent, but an ACK without it will do.
    OptionalNonce,
    Nonce,
    /// The nonce must come back on the path that it went out on (RFC 9028 §4.6.2).
    NonceOnPath,
}

/// The paths that a [`Destination`] refers to at this moment.
#[derive(Clone, Copy)]
pub(crate) struct Paths {
    pub(crate) current: Path,
    pub(crate) verified: Path,
}

impl Delivery {
    pub(crate) const NORMAL: Self = Self {
        to: Destination::Verified,
        schedule: Schedule::Backoff,
        answer: Answer::Ack,
        is_vital: false,
        verifies_path: false,
        ends_when_heard: false,
        is_expendable: false,
        is_paced: false,
        has_exact_length: false,
        stands_alone: false,
    };
    /// The queue that holds it up may be full of other traffic, of which its path has shown no sign.
    pub(crate) const VITAL: Self =
        Self { is_vital: true, schedule: Schedule::Patient, ..Self::NORMAL };

    pub(crate) fn path(&self, paths: Paths) -> Option<Path> {
        match self.to {
            Destination::Verified => Some(paths.verified),
            Destination::Current => Some(paths.current),
            Destination::Path(path) => Some(path),
            Destination::Signalling => None,
        }
    }

    pub(crate) fn is_vital_on(&self, paths: Paths) -> bool {
        let is_unverified =
            paths.current != paths.verified && self.to == Destination::Path(paths.current);
        self.is_vital || (self.verifies_path && is_unverified)
    }
}
