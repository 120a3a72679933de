//! hipfw's inspector on the wire, and what must hold of its verdicts.

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use hip_config::Verification;
use hip_config::policy::{self, List, Subscription};
use hip_testkit::SeededRandom;
use hip_testkit::sim::{Datagram, secs};
use hip_testkit::stub::{Stub, StubSigner};
use hip_wire::codec::packet::Packet;
use hip_wire::codec::param::ParamType;
use hip_wire::crypto::Signer;
use hip_wire::{Hit, Instant};
use hipfw::{Change, Flow, Inspector, Side, Time};

use super::edit::replace_packet;
use crate::input::Input;

const EXPIRY: u64 = 2000;
/// Eight ways, each with three SPIs in each direction.
const MAX_FLOWS_PER_PAIR: usize = 48;

/// Of both hosts; of the first, until `EXPIRY`; of the first, for the second alone; and of nobody.
static LISTS: LazyLock<[Arc<List>; 4]> = LazyLock::new(|| {
    let hits = |name| {
        [false, true].map(|is_rsa| StubSigner::new(name, is_rsa).identity().hit(&Stub).unwrap())
    };
    let list = |subscribers: &[Hit], terms: Subscription| {
        let operator = hip_testkit::key("p256.pem");
        let entries = subscribers.iter().map(|&hit| (hit, terms.clone())).collect();
        let signed = policy::sign(&operator, 1, 0..u64::MAX, entries).unwrap();
        Arc::new(List::verify(&signed, operator.hit()).unwrap())
    };
    [
        list([hits(0), hits(1)].as_flattened(), Subscription::default()),
        list(&hits(0), Subscription { expires: Some(EXPIRY), ..Subscription::default() }),
        list(&hits(0), Subscription { expires: None, destinations: hits(1).into() }),
        Arc::default(),
    ]
});

pub(super) struct Wall {
    inspector: Inspector,
    date: u64,
    open: HashSet<Flow>,
}

/// The first addresses of all hosts but the first are outside, and so is one IPv6 network.
fn side(address: IpAddr) -> Side {
    let is_outside = match address {
        IpAddr::V4(v4) => matches!(v4.octets(), [198, 18, 0, 2..=255]),
        IpAddr::V6(v6) => matches!(v6.segments(), [_, _, 0, .., 2..=255]),
    };
    Side { address, is_client: !is_outside }
}

impl Wall {
    pub(super) fn new(input: &mut Input<'_>) -> Self {
        let mut inspector =
            Inspector::new(Stub, &mut SeededRandom::new(input.byte().into())).unwrap();
        inspector.set_verification(input.pick(&[
            Verification::Challenge,
            Verification::Challenge,
            Verification::Signatures,
            Verification::Hits,
        ]));
        inspector.set_list(LISTS[0].clone());
        Self { inspector, date: 0, open: HashSet::new() }
    }

    pub(super) fn step(&mut self, now: Instant, input: &mut Input<'_>) {
        match input.below(4) {
            0 => *self = Self::new(input),
            1 => self.inspector.set_list(input.pick(&*LISTS)),
            2 => self.date = input.pick(&[0, EXPIRY]),
            _ => {}
        }
        self.sweep(now, secs(input.pick(&[1200, 20, 1])));
    }

    pub(super) fn passes(&mut self, datagram: &mut Datagram) -> bool {
        let (now, ends) = (datagram.sent_at, [datagram.source.ip(), datagram.destination.ip()]);
        let sides = ends.map(side);
        if sides.iter().all(|side| !side.is_client) {
            return true;
        }
        let Some(packet) = datagram.packet() else {
            let key = (ends, hip_esp::spi(&datagram.payload));
            let fits = |flow: &&Flow| {
                ([flow.sender.address, flow.receiver.address], Some(flow.spi)) == key
            };
            let noted =
                self.open.iter().filter(fits).map(|&flow| self.inspector.note_traffic(now, flow));
            return noted.count() > 0;
        };
        let verdict = self.inspector.inspect(Time { now, date: self.date }, sides, &packet);
        let changes = self.apply_changes();
        let Ok(accepted) = verdict else {
            assert_eq!(changes, 0, "a refused packet has changed flows");
            return false;
        };
        let unchallenged = |packet: Packet<'_>| -> Vec<u8> {
            let tlvs = packet.tlvs().filter(|tlv| tlv.kind() != ParamType::CHALLENGE_REQUEST);
            tlvs.fold(packet.bytes()[6..40].to_vec(), |all, tlv| [&all, tlv.bytes()].concat())
        };
        assert_eq!(unchallenged(Packet::parse(&accepted.packet).unwrap()), unchallenged(packet));
        replace_packet(datagram, accepted.packet);
        true
    }

    pub(super) fn check_all_closes(&mut self, now: Instant) {
        self.sweep(now + secs(1200), secs(1200));
        assert!(self.open.is_empty());
    }

    fn sweep(&mut self, now: Instant, idle: Duration) {
        self.inspector.sweep(Time { now, date: self.date }, idle);
        self.apply_changes();
        assert!(self.open.iter().all(|&flow| self.is_admitted(flow)));
    }

    fn apply_changes(&mut self) -> usize {
        let changes = self.inspector.take_changes();
        for &change in &changes {
            match change {
                Change::Open(flow) => {
                    assert!(flow.spi != 0 && self.is_admitted(flow) && self.open.insert(flow))
                }
                Change::Close(flow) => assert!(self.open.remove(&flow)),
            }
        }
        if let Some(&Change::Open(Flow { sender, receiver, .. })) = changes.first() {
            let pair = [sender.hit, receiver.hit];
            let of_pair =
                |flow: &&Flow| pair.contains(&flow.sender.hit) && pair.contains(&flow.receiver.hit);
            assert!(self.open.iter().filter(of_pair).count() <= MAX_FLOWS_PER_PAIR);
        }
        changes.len()
    }

    fn is_admitted(&self, Flow { sender, receiver, .. }: Flow) -> bool {
        [(sender, receiver), (receiver, sender)].iter().all(|(party, other)| {
            !party.is_client || self.inspector.list().check(party.hit, other.hit, self.date).is_ok()
        })
    }
}
