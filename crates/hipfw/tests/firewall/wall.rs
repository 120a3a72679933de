//! An inspector on the simulator's network, with a set of flows in place of the kernel.

use std::cell::{RefCell, RefMut};
use std::collections::HashSet;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use hip_config::Verification;
use hip_config::policy::{self, List, Subscription};
use hip_crypto::DefaultProvider;
use hip_testkit::SeededRandom;
use hip_testkit::sim::{A, Datagram, Sim};
use hip_wire::{Hit, Instant};
use hipfw::{Change, Flow, Inspector, Refusal, Side, Time};

/// The hosts in 198.18.0.0/24 are outside, but for the first, and all others are clients.
fn side(address: IpAddr) -> Side {
    let is_outside =
        matches!(address, IpAddr::V4(v4) if matches!(v4.octets(), [198, 18, 0, 2..=255]));
    Side { address, is_client: !is_outside }
}

pub(crate) fn list(entries: Vec<(Hit, Subscription)>) -> List {
    let operator = hip_testkit::key("p256.pem");
    List::verify(&policy::sign(&operator, 1, 1000..u64::MAX, entries).unwrap(), operator.hit())
        .unwrap()
}

pub(crate) struct State {
    pub(crate) inspector: Inspector,
    pub(crate) open: HashSet<(IpAddr, IpAddr, u32)>,
    pub(crate) refusals: Vec<Refusal>,
    pub(crate) dropped_esp: usize,
    /// The HIP packets that came, before the inspector saw them.
    pub(crate) seen: Vec<Datagram>,
}

pub(crate) struct Wall(Rc<RefCell<State>>);

impl Wall {
    /// A new one, which knows nothing but that [`A`] subscribes.
    pub(crate) fn erect(sim: &mut Sim) -> Self {
        Self::with(sim, Verification::Challenge, &[A])
    }

    pub(crate) fn with(sim: &mut Sim, verification: Verification, subscribers: &[usize]) -> Self {
        let mut inspector =
            Inspector::new(DefaultProvider, &mut SeededRandom::new(sim.random.u64(..))).unwrap();
        let entries = subscribers.iter().map(|&host| (sim[host].hit, Subscription::default()));
        inspector.set_verification(verification);
        inspector.set_list(list(entries.collect()).into());
        let state = State {
            inspector,
            open: HashSet::new(),
            refusals: Vec::new(),
            dropped_esp: 0,
            seen: Vec::new(),
        };
        let state = Rc::new(RefCell::new(state));
        let shared = state.clone();
        sim.network.filter = Some(Box::new(move |datagram| shared.borrow_mut().filter(datagram)));
        Self(state)
    }

    pub(crate) fn state(&self) -> RefMut<'_, State> {
        self.0.borrow_mut()
    }
}

impl State {
    pub(crate) fn filter(&mut self, datagram: &mut Datagram) -> bool {
        let [source, destination] = [datagram.source.ip(), datagram.destination.ip()];
        let sides = [source, destination].map(side);
        if sides.iter().all(|side| !side.is_client) {
            return true;
        }
        let Some(packet) = datagram.packet() else {
            let spi = u32::from_be_bytes(*datagram.payload.first_chunk().unwrap());
            let passes = self.open.contains(&(source, destination, spi));
            self.dropped_esp += usize::from(!passes);
            return passes;
        };
        self.seen.push(datagram.clone());
        let verdict =
            self.inspector.inspect(Time { now: datagram.sent_at, date: 0 }, sides, &packet);
        self.apply();
        let verdict = verdict.map(|accepted| *datagram = datagram.with_packet(&accepted.packet));
        verdict.map_err(|refusal| self.refusals.push(refusal)).is_ok()
    }

    pub(crate) fn sweep(&mut self, now: Instant, date: u64, idle: Duration) {
        self.inspector.sweep(Time { now, date }, idle);
        self.apply();
    }

    fn apply(&mut self) {
        // A flow whose limit is lifted is both closed and opened, in one transaction.
        let mut changes = self.inspector.take_changes();
        let is_other_kind = |a: &Flow, b: &Flow| *a == Flow { is_enrolling: !b.is_enrolling, ..*b };
        let all = changes.clone();
        changes.retain(|(Change::Open(a) | Change::Close(a))| {
            !all.iter().any(|(Change::Open(b) | Change::Close(b))| is_other_kind(a, b))
        });
        for change in changes {
            let (Change::Open(flow) | Change::Close(flow)) = change;
            let key = (flow.sender.address, flow.receiver.address, flow.spi);
            assert!(if change == Change::Open(flow) {
                self.open.insert(key)
            } else {
                self.open.remove(&key)
            });
        }
    }
}
