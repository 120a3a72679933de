//! Follows rekeys, to know from which secret and offset each pair of SAs takes its keys
//! (RFC 7402 §6.10).

use std::cell::RefCell;
use std::rc::Rc;

use hip_wire::Hit;
use hip_wire::codec::packet::Packet;
use hip_wire::codec::param::{EspInfo, ParamType};

use super::keylog::Kij;

/// The SAs of both directions share one.
pub(super) type SharedKeySource = Rc<RefCell<KeySource>>;

pub(super) struct KeySource {
    kij: Kij,
    keymat_index: u16,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Agreed,
    /// This host has begun a rekey, and the other's answer may still change the keys.
    OfferedBy(Hit),
    /// The capture lacks a part of the rekey.
    Guessed,
}

impl KeySource {
    pub(super) fn kij(&self) -> &Kij {
        &self.kij
    }

    pub(super) fn keymat_index(&self) -> u16 {
        self.keymat_index
    }

    pub(super) fn is_agreed(&self) -> bool {
        self.state == State::Agreed
    }

    /// Traffic shows that the rekey is over, so the next offer begins another.
    pub(super) fn note_traffic(&mut self) {
        if !self.is_agreed() {
            self.state = State::Guessed;
        }
    }
}

/// Remembers the newest key source of one association.
#[derive(Default)]
pub(super) struct RekeyTracker(Option<SharedKeySource>);

impl RekeyTracker {
    pub(super) fn base_exchange(&mut self, kij: Kij, keymat_index: u16) -> SharedKeySource {
        let source = Rc::new(RefCell::new(KeySource { kij, keymat_index, state: State::Agreed }));
        self.0.get_or_insert_with(|| source.clone());
        source
    }

    /// A new Diffie-Hellman value from either host makes a new KEYMAT. Otherwise the greater index counts.
    pub(super) fn update(&mut self, update: &Packet<'_>, info: EspInfo) -> SharedKeySource {
        let has_dh = update.has(ParamType::DIFFIE_HELLMAN);
        let is_rekey = info.old_spi != info.new_spi;
        let offer = State::OfferedBy(update.receiver());
        if let Some(shared) =
            self.0.as_ref().filter(|last| is_rekey && last.borrow().state == offer)
        {
            let mut source = shared.borrow_mut();
            if has_dh {
                (source.kij, source.keymat_index) = (Kij::default(), 0);
            } else if source.keymat_index != 0 {
                source.keymat_index = source.keymat_index.max(info.keymat_index);
            }
            source.state = State::Agreed;
            return shared.clone();
        }
        let last = self.0.as_ref().map(|last| last.borrow());
        let same_keymat = last.filter(|last| is_rekey && !has_dh && last.is_agreed());
        let source = KeySource {
            kij: same_keymat.map(|last| last.kij.clone()).unwrap_or_default(),
            keymat_index: if has_dh { 0 } else { info.keymat_index },
            state: if is_rekey { State::OfferedBy(update.sender()) } else { State::Guessed },
        };
        self.0.insert(Rc::new(RefCell::new(source))).clone()
    }
}
