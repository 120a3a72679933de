//! The table of a session's timers.
//!
//! Both the next deadline and the dispatch follow from [`TABLE`]. To add a timer, add a variant and a
//! row. The compiler then asks for its deadline and its handler in `dispatch`, and warns if the row is
//! missing.

use self::Step::{Poll, Timeout};
use self::When::{Always, Working};

/// A deadline is computed from the state of the part that owns it, so it cannot be out of date.
#[derive(Clone, Copy)]
pub(super) enum Timer {
    /// The session has been idle, or the peer unresponsive, for too long.
    Inactivity,
    /// The ESP keys reach a hard limit.
    KeyExpiry,
    /// The ESP keys reach a soft limit.
    Rekey,
    /// The peer has acknowledged our half of a rekey, and has not sent its own.
    RekeyStall,
    /// The peer has not taken its next step in a round of the KEM.
    KemStall,
    /// Replaced inbound keys are removed.
    RetiredKeys,
    /// R2-SENT ends.
    R2Sent,
    /// We have had no route to the peer for too long.
    NoRoute,
    /// The path in use has stayed unverified for too long.
    Unverified,
    /// An UPDATE is sent again, or given up.
    Retransmit,
    /// A steady stream has stopped on a path that has a spare uplink.
    Stall,
    /// Data has gone unanswered, so we ask the peer whether it is there.
    Probe,
    /// The same for an idle peer, or to measure the round trip again.
    IdleProbe,
    /// An ESP dummy packet acknowledges data that has had no reply.
    DataAck,
    /// A round of MTU probes needs its marker, or ends.
    MtuRound,
    /// An ESP dummy packet keeps a NAT's mapping alive.
    Keepalive,
    /// A NOTIFY does the same on the way to a relay.
    RelayKeepalive,
    /// We send the dummy that our client has asked for, to test its NAT.
    DelayedDummy,
    /// We register with the peer, or renew the registration.
    Registration,
    /// We send or refresh permissions at the peer, which is our relay.
    Permissions,
    /// A registration or a permission that the peer has from us ends.
    Grant,
    Path(PathTimer),
}

/// The timers that the path manager handles.
#[derive(Clone, Copy)]
pub(crate) enum PathTimer {
    /// The first connectivity checks have found no path.
    FirstPath,
    /// The lifetime of one of the peer's locators ends.
    LocatorExpiry,
    /// We look for a path that we would prefer to the one in use.
    BetterPath,
    /// We send our candidates.
    Handover,
    /// A round of connectivity checks ends without a nomination.
    Round,
    /// The controlling host chooses a pair.
    Nomination,
    /// The controlled host checks its valid pairs again, to keep them open for the nomination.
    ValidPairs,
    /// The next connectivity check may go.
    Check,
}

/// Work that follows from what has just happened, and has no deadline.
#[derive(Clone, Copy)]
pub(super) enum Task {
    /// Acts on changed addresses and routes.
    RefreshPath,
    /// Replaces a session whose profile lacks the UPDATE that it now needs.
    Renew,
    SendPathUpdates,
    RequestPermission,
    SendPieces,
    SendRekey,
    CancelRegistration,
    ProbeAfterResume,
    /// Sends the UPDATEs that can wait until the Initiator is known to have R2.
    SendOtherUpdates,
}

#[derive(Clone, Copy)]
pub(super) enum Step {
    Timeout(Timer),
    Poll(Task),
}

enum When {
    Always,
    /// Only while the peer is responsive and we have a route to it.
    Working,
}

/// In the order in which they run. What may end the session comes before anything is sent.
const TABLE: &[(Step, When)] = &[
    (Timeout(Timer::Inactivity), Always),
    (Timeout(Timer::KeyExpiry), Always),
    (Timeout(Timer::Path(PathTimer::FirstPath)), Always),
    (Timeout(Timer::Path(PathTimer::LocatorExpiry)), Always),
    (Poll(Task::RefreshPath), Always),
    (Timeout(Timer::RekeyStall), Working),
    (Timeout(Timer::KemStall), Working),
    (Poll(Task::Renew), Always),
    (Timeout(Timer::R2Sent), Always),
    (Timeout(Timer::RetiredKeys), Always),
    (Timeout(Timer::NoRoute), Always),
    (Timeout(Timer::Unverified), Always),
    (Timeout(Timer::Retransmit), Always),
    (Poll(Task::SendPathUpdates), Always),
    (Timeout(Timer::Path(PathTimer::BetterPath)), Working),
    (Timeout(Timer::Path(PathTimer::Handover)), Always),
    (Timeout(Timer::Path(PathTimer::Round)), Always),
    (Timeout(Timer::Path(PathTimer::Nomination)), Always),
    (Timeout(Timer::Path(PathTimer::ValidPairs)), Always),
    (Poll(Task::RequestPermission), Always),
    (Timeout(Timer::Path(PathTimer::Check)), Always),
    (Timeout(Timer::Rekey), Working),
    (Poll(Task::SendPieces), Always),
    (Poll(Task::SendRekey), Working),
    (Poll(Task::CancelRegistration), Working),
    (Timeout(Timer::Registration), Working),
    (Timeout(Timer::Permissions), Working),
    (Poll(Task::ProbeAfterResume), Working),
    (Timeout(Timer::Stall), Working),
    (Timeout(Timer::Probe), Working),
    (Timeout(Timer::IdleProbe), Working),
    (Timeout(Timer::MtuRound), Working),
    (Poll(Task::SendOtherUpdates), Working),
    (Timeout(Timer::DataAck), Working),
    (Timeout(Timer::Keepalive), Working),
    (Timeout(Timer::RelayKeepalive), Working),
    (Timeout(Timer::DelayedDummy), Working),
    (Timeout(Timer::Grant), Always),
];

/// Each step, with whether it runs only while the session works.
pub(super) fn steps() -> impl Iterator<Item = (Step, bool)> {
    TABLE.iter().map(|(step, when)| (*step, matches!(when, Working)))
}

pub(super) fn running(is_working: bool) -> impl Iterator<Item = Timer> {
    steps().filter_map(move |(step, needs_working)| match step {
        Timeout(timer) if is_working || !needs_working => Some(timer),
        _ => None,
    })
}
