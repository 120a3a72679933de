//! The situations that are searched.

use hip_testkit::sim::Site::{Open, PreservingNat, RandomisingNat};
use hip_testkit::sim::{A, B, millis, secs};

use crate::scenario::Scenario;
use crate::step::Action::*;
use crate::step::bound;

macro_rules! scenarios {
    ($($(#[$doc:meta])* $test:ident: $name:ident = $scenario:expr;)+) => {$(
        $(#[$doc])*
        pub(crate) const $name: Scenario = $scenario;

        #[test]
        fn $test() {
            $name.check();
        }
    )+};
}

const RELAYED: Scenario = Scenario {
    has_relay: true,
    has_kem: true,
    has_latency: true,
    bounds: [bound(1, 0), bound(1, 1)],
    roaming: &[A, B],
    window: millis(400),
    ..Scenario::CONNECTED
};

scenarios! {
    /// With no data, whose loss would begin a repair.
    crossing_exchanges: CROSSING_EXCHANGES = Scenario {
        actions: &[Connect(A), Connect(B)],
        bounds: [bound(1, 1), bound(2, 1)],
        reaches: &["crossing"],
        ..Scenario::APART
    };
    crossing_data: CROSSING_DATA =
        Scenario { actions: &[Send(A, 8), Send(B, 8)], ..CROSSING_EXCHANGES };
    crossing_rekeys: CROSSING_REKEYS = Scenario {
        actions: &[Rekey(A, true), Rekey(B, false)],
        reaches: &["rekeyed"],
        ..Scenario::CONNECTED
    };
    crossing_rekeys_with_dh: CROSSING_REKEYS_WITH_DH = Scenario {
        actions: &[Rekey(A, true), Rekey(B, true)],
        reaches: &["rekeyed"],
        ..Scenario::CONNECTED
    };
    crossing_rekeys_without_dh: CROSSING_REKEYS_WITHOUT_DH = Scenario {
        actions: &[Rekey(A, false), Rekey(B, false)],
        reaches: &["rekeyed"],
        ..Scenario::CONNECTED
    };
    /// Delayed packets may come after the old keys have gone.
    data_in_rekey: DATA_IN_REKEY = Scenario {
        actions: &[Rekey(A, false), Send(B, 8), Wait(3)],
        reaches: &["rekeyed"],
        ..Scenario::CONNECTED
    };
    own_rekey_in_move: OWN_REKEY_IN_MOVE = Scenario {
        actions: &[Move(A, Open), Rekey(A, true)],
        reaches: &["moved", "rekeyed"],
        ..Scenario::CONNECTED
    };
    peers_rekey_in_move: PEERS_REKEY_IN_MOVE = Scenario {
        actions: &[Move(A, RandomisingNat), Rekey(B, true)],
        reaches: &["moved", "rekeyed"],
        ..Scenario::CONNECTED
    };
    /// The message is longer than all that B has had from A.
    data_in_move: DATA_IN_MOVE = Scenario {
        actions: &[Move(A, Open), Send(B, 1150)],
        connected_by: Some(B),
        reaches: &["moved", "credit"],
        ..Scenario::CONNECTED
    };
    rekey_in_rebinding: REKEY_IN_REBINDING = Scenario {
        sites: [RandomisingNat, Open],
        actions: &[Rebind(A), Send(A, 8), Rekey(B, false)],
        bounds: [bound(1, 0), bound(1, 1)],
        reaches: &["moved", "rekeyed"],
        ..Scenario::CONNECTED
    };
    close_and_exchange: CLOSE_AND_EXCHANGE = Scenario {
        actions: &[Connect(A), Close(A), Close(B)],
        bounds: [bound(1, 1), bound(2, 1)],
        reaches: &["closed"],
        ..Scenario::APART
    };
    close_and_new_data: CLOSE_AND_NEW_DATA = Scenario {
        actions: &[Close(A), Send(A, 8), Send(B, 8)],
        reaches: &["closed"],
        ..Scenario::CONNECTED
    };
    close_and_rekey: CLOSE_AND_REKEY = Scenario {
        actions: &[Close(A), Close(B), Rekey(A, true)],
        reaches: &["closed", "rekeyed"],
        ..Scenario::CONNECTED
    };
    close_and_move: CLOSE_AND_MOVE = Scenario {
        actions: &[Close(A), Close(B), Move(A, Open)],
        reaches: &["closed", "moved"],
        ..Scenario::CONNECTED
    };
    /// The hosts wake past the hard limit in time.
    aged_keys: AGED_KEYS = Scenario {
        configure: |config| config.rekey_interval = secs(200),
        actions: &[Suspend(400), Send(A, 8)],
        reaches: &["closed"],
        bounds: [bound(1, 0), bound(1, 1)],
        ..Scenario::CONNECTED
    };
    spent_keys: SPENT_KEYS = Scenario {
        configure: |config| config.rekey_bytes = 4096,
        actions: &[Burst(A)],
        bounds: [bound(1, 0), bound(1, 1)],
        reaches: &["rekeyed"],
        ..Scenario::CONNECTED
    };
    /// The outage is long enough for a new exchange to begin beside the association.
    rekey_in_outage: REKEY_IN_OUTAGE = Scenario {
        actions: &[Rekey(A, true), Outage(7)],
        reaches: &["rekeyed"],
        ..Scenario::CONNECTED
    };
    kem_pieces: KEM_PIECES = Scenario {
        has_kem: true,
        bounds: [bound(2, 2), bound(3, 0)],
        actions: &[Send(A, 8)],
        ..Scenario::APART
    };
    kem_crossing_exchanges: KEM_CROSSING_EXCHANGES = Scenario { has_kem: true, ..CROSSING_EXCHANGES };
    kem_crossing_data: KEM_CROSSING_DATA = Scenario { has_kem: true, ..CROSSING_DATA };
    kem_crossing_rekeys: KEM_CROSSING_REKEYS = Scenario { has_kem: true, ..CROSSING_REKEYS_WITH_DH };
    kem_and_plain_rekey: KEM_AND_PLAIN_REKEY = Scenario { has_kem: true, ..CROSSING_REKEYS };
    kem_rekey_in_move: KEM_REKEY_IN_MOVE = Scenario { has_kem: true, ..PEERS_REKEY_IN_MOVE };
    kem_and_close: KEM_AND_CLOSE = Scenario { has_kem: true, ..CLOSE_AND_EXCHANGE };
    kem_in_outage: KEM_IN_OUTAGE = Scenario {
        has_kem: true,
        actions: &[Send(A, 8), Outage(7)],
        ..Scenario::APART
    };
    ice_exchange: ICE_EXCHANGE = Scenario {
        sites: [PreservingNat; 2],
        connected_by: None,
        actions: &[Send(A, 8)],
        ..RELAYED
    };
    /// From a direct path to the relay.
    ice_handover: ICE_HANDOVER = Scenario {
        sites: [PreservingNat; 2],
        actions: &[Move(A, RandomisingNat)],
        reaches: &["moved"],
        ..RELAYED
    };
    /// From the relay to a direct path, by the controlled host.
    ice_handover_from_relay: ICE_HANDOVER_FROM_RELAY = Scenario {
        sites: [RandomisingNat; 2],
        actions: &[Move(B, Open)],
        reaches: &["moved"],
        ..RELAYED
    };
    /// The relay forwards by SPI, and so must follow the rekey.
    ice_rekey_in_handover: ICE_REKEY_IN_HANDOVER = Scenario {
        sites: [RandomisingNat; 2],
        actions: &[Move(A, RandomisingNat), Rekey(B, true)],
        bounds: [bound(0, 0), bound(1, 0)],
        reaches: &["rekeyed"],
        ..RELAYED
    };
    ice_close_in_handover: ICE_CLOSE_IN_HANDOVER = Scenario {
        actions: &[Move(A, RandomisingNat), Close(B)],
        reaches: &["closed"],
        ..ICE_REKEY_IN_HANDOVER
    };
}
