//! Bugs that the search must find. They sit between the endpoint, the tunnel and the network.

use hip_testkit::sim::{A, B, HUB, Site};
use hip_wire::codec::packet::{Packet, PacketType};
use hip_wire::{Event, SaKeys, Secret, State};

use crate::host::hit;
use crate::monitor::Property;
use crate::scenario::Scenario;
use crate::scenarios::{
    AGED_KEYS, CLOSE_AND_REKEY, CROSSING_REKEYS, DATA_IN_MOVE, KEM_CROSSING_REKEYS, SPENT_KEYS,
};
use crate::search::replay;
use crate::step::{Action, bound};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Bug {
    /// Once A has retransmitted, its next outbound key is the old one again.
    RedrawsKeyAfterLoss,
    /// The keys of a rekey owe nothing to the KEM.
    RekeysWithoutKem,
    IgnoresAgeLimit,
    IgnoresByteLimit,
    KeepsOldKeys,
    /// Keys from a rekey are filed under a third host.
    MisfilesKeys,
    TrustsAnyAddress,
    InflatesCredit,
    /// The tunnel keeps a path when it is told of the next.
    MissesNewPath,
    SendsCloseOnce,
    HasNoTimerInClosing,
}

/// A bug in one host, and what it remembers.
pub(crate) struct Planted {
    bug: Option<Bug>,
    outbound: Option<SaKeys>,
    sent: Vec<Vec<u8>>,
    has_retransmitted: bool,
}

impl Planted {
    pub(crate) fn new(bug: Option<Bug>, host: usize) -> Self {
        let bug = bug.filter(|&bug| bug != Bug::RedrawsKeyAfterLoss || host == A);
        Self { bug, outbound: None, sent: Vec::new(), has_retransmitted: false }
    }

    /// Changes an event before the monitors see it.
    pub(crate) fn in_endpoint(&mut self, event: &mut Event) {
        if let Event::InstallInbound { keys, .. } | Event::InstallOutbound { keys, .. } = event
            && self.bug == Some(Bug::RekeysWithoutKem)
            && self.outbound.is_some()
        {
            keys.encryption = Secret::new(&keys.spi.to_be_bytes().repeat(5));
        }
        if let (Some(_), Event::InstallOutbound { keys, .. }) = (self.bug, event) {
            let old = self.outbound.take().filter(|_| self.has_retransmitted);
            if let (Some(Bug::RedrawsKeyAfterLoss), Some(old)) = (self.bug, old) {
                keys.encryption = old.encryption;
            }
            let (encryption, authentication) =
                (keys.encryption.clone(), keys.authentication.clone());
            self.outbound = Some(SaKeys::new(keys.spi, keys.suite, encryption, authentication));
        }
    }

    /// Changes an event after the monitors have seen it. Returns whether the tunnel gets it.
    pub(crate) fn in_tunnel(&mut self, event: &mut Event) -> bool {
        let Some(bug) = self.bug else { return true };
        match (bug, event) {
            (Bug::IgnoresAgeLimit, Event::InstallOutbound { keys, .. }) => keys.expires = None,
            (Bug::IgnoresByteLimit, Event::InstallOutbound { keys, .. }) => keys.byte_limit = None,
            (Bug::KeepsOldKeys, Event::RemoveInbound { .. }) => return false,
            (Bug::MisfilesKeys, Event::InstallInbound { peer, .. }) if self.outbound.is_some() => {
                *peer = hit(HUB)
            }
            (Bug::TrustsAnyAddress, Event::PathChanged { is_verified, .. }) => *is_verified = true,
            (Bug::InflatesCredit, Event::Credit { bytes, .. }) => *bytes *= 100,
            (Bug::MissesNewPath, Event::PathChanged { path: Some(path), .. }) => {
                return path.remote.ip() != crate::network::public_address(A, 2);
            }
            (_, Event::Transmit(transmit)) if self.sent.contains(&transmit.payload) => {
                self.has_retransmitted = true;
                let kind = Packet::parse(&transmit.payload[4..]).unwrap().kind();
                return (bug, kind) != (Bug::SendsCloseOnce, PacketType::CLOSE);
            }
            (_, Event::Transmit(transmit)) => self.sent.push(transmit.payload.clone()),
            _ => {}
        }
        true
    }

    pub(crate) fn sets_timer(&self, state: State) -> bool {
        (self.bug, state) != (Some(Bug::HasNoTimerInClosing), State::Closing)
    }
}

/// The search must find the bug with so many faults and no fewer, and its steps must show it again.
#[track_caller]
fn assert_found(bug: Bug, scenario: Scenario, faults: usize, property: Property) {
    let scenario = Scenario { bug: Some(bug), ..scenario };
    if let Some(Err(found)) = faults.checked_sub(1).map(|fewer| scenario.search(bound(fewer, 0))) {
        panic!("it takes fewer faults\n{found}");
    }
    let Err(found) = scenario.search(bound(faults, 0)) else { panic!("the search misses it") };
    assert_eq!(found.violation.property, property, "\n{found}");
    let again = replay(&scenario, &found.steps).expect_err("the replay misses it");
    assert_eq!(again.violation.detail, found.violation.detail);
}

#[test]
fn a_key_that_is_drawn_twice() {
    assert_found(Bug::RedrawsKeyAfterLoss, CROSSING_REKEYS, 1, Property::UniqueNonces);
}

#[test]
fn keys_that_outlive_their_limits() {
    assert_found(Bug::IgnoresAgeLimit, AGED_KEYS, 0, Property::KeyLimits);
    assert_found(Bug::IgnoresByteLimit, SPENT_KEYS, 0, Property::KeyLimits);
    assert_found(Bug::KeepsOldKeys, CROSSING_REKEYS, 0, Property::KeyLimits);
}

#[test]
fn data_under_classical_keys() {
    assert_found(Bug::RekeysWithoutKem, KEM_CROSSING_REKEYS, 0, Property::HybridKeys);
}

#[test]
fn data_under_the_name_of_another_host() {
    assert_found(Bug::MisfilesKeys, CROSSING_REKEYS, 0, Property::Delivery);
}

#[test]
fn data_for_an_unverified_address() {
    assert_found(Bug::TrustsAnyAddress, DATA_IN_MOVE, 0, Property::Credit);
    assert_found(Bug::InflatesCredit, DATA_IN_MOVE, 0, Property::Credit);
}

#[test]
fn hosts_that_stay_apart() {
    let moving = Scenario { actions: &[Action::Move(A, Site::Open)], ..Scenario::CONNECTED };
    assert_found(Bug::MissesNewPath, moving, 0, Property::Agreement);
    let closing = Scenario { actions: &[Action::Close(B)], roaming: &[], ..Scenario::CONNECTED };
    assert_found(Bug::SendsCloseOnce, closing, 1, Property::Agreement);
}

#[test]
fn a_wait_with_no_timer() {
    assert_found(Bug::HasNoTimerInClosing, CLOSE_AND_REKEY, 0, Property::Timers);
}
