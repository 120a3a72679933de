//! Base exchanges, and which logged secret belongs to each.
//!
//! The key log names only two HITs, and may hold their earlier and later secrets. So a secret
//! counts as an exchange's once a MAC or an ICV has matched under it, and not before.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use hip_crypto::DefaultProvider;
use hip_wire::codec::packet::{Packet, PacketType};
use hip_wire::codec::param::{
    Encrypted, EspInfo, EspTransform, HipCipherList, ParamType, Solution,
};
use hip_wire::crypto::{Cipher, Hash, Provider};
use hip_wire::{EspSuite, HipCipher, Hit, Keymat, Profile, Secret};

use super::cache::Cache;
use super::key_source::{RekeyTracker, SharedKeySource};
use super::keylog::{self, KeyLog, Kij, pair};
use super::report::Check;

/// For one pair of hosts. There can be several, since I2s cross, are refused or arrive damaged.
const MAX_EXCHANGES: usize = 4;
pub(super) const NO_I2: &str = "the capture has no readable I2 of these two hosts";

/// What an I2 settles.
#[derive(PartialEq)]
struct Negotiated {
    profile: Profile,
    initiator: Hit,
    responder: Hit,
    i: Vec<u8>,
    j: Vec<u8>,
    cipher: HipCipher,
    esp_suite: Option<EspSuite>,
    esp_info: Option<EspInfo>,
}

pub(super) struct Exchange {
    negotiated: Negotiated,
    hash: &'static dyn Hash,
    cipher: &'static dyn Cipher,
    /// The control packets' keys come from this secret, also after a rekey.
    kij: Kij,
    /// That of the first ESP keys. If I2 offers a KEM, it may be another, which only an ICV can show.
    esp_kij: Kij,
    rekeys: RefCell<RekeyTracker>,
    is_answered: Cell<bool>,
}

impl Exchange {
    fn new(i2: &Packet<'_>) -> Option<Self> {
        let Solution { i, j, .. } = i2.require().ok()?;
        let cipher = *i2.require::<HipCipherList>().ok()?.0.first()?;
        let esp_suite = match i2.has(ParamType::ESP_CHACHA20) {
            true => Some(EspSuite::CHACHA20_POLY1305),
            false => i2.require().ok().and_then(|EspTransform(suites)| suites.first().copied()),
        };
        let negotiated = Negotiated {
            profile: i2.profile(),
            initiator: i2.sender(),
            responder: i2.receiver(),
            i: i.to_vec(),
            j: j.to_vec(),
            cipher,
            esp_suite,
            esp_info: i2.require().ok(),
        };
        let kij = Kij::default();
        Some(Self {
            negotiated,
            hash: i2.profile().hash(&DefaultProvider, i2.receiver())?,
            cipher: DefaultProvider.cipher(cipher)?,
            esp_kij: if i2.has(ParamType::KEM_LIST) { Kij::default() } else { kij.clone() },
            kij,
            rekeys: RefCell::default(),
            is_answered: Cell::new(false),
        })
    }

    pub(super) fn version(&self) -> u8 {
        self.negotiated.profile.version()
    }

    pub(super) fn esp_suite(&self) -> Option<EspSuite> {
        self.negotiated.esp_suite
    }

    /// Where the keys come from of the SA that a packet's ESP_INFO announces.
    pub(super) fn key_source(&self, packet: &Packet<'_>, info: EspInfo) -> SharedKeySource {
        let mut rekeys = self.rekeys.borrow_mut();
        match packet.kind() {
            PacketType::I2 | PacketType::R2 => {
                let index = self.negotiated.esp_info.unwrap_or(info).keymat_index;
                rekeys.base_exchange(self.esp_kij.clone(), index)
            }
            _ => rekeys.update(packet, info),
        }
    }

    pub(super) fn keymat(&self, kij: &Secret) -> Keymat {
        let Negotiated { initiator, responder, i, j, .. } = &self.negotiated;
        Keymat::new(self.hash, kij.clone(), i, j, [*initiator, *responder])
            .speaking(self.negotiated.profile)
    }

    /// The encryption and integrity keys of the control packets that `sender` sends.
    fn keys(&self, kij: &Secret, sender: Hit) -> Option<(Secret, Secret)> {
        self.keymat(kij).draw(0, (self.cipher.key_len(), self.hash.output_len()), sender).ok()
    }

    /// Whether some candidate gives `sender` an integrity key that `is_right` accepts. That candidate
    /// is the exchange's secret from then on.
    pub(super) fn find_secret(
        &self,
        candidates: &[Secret],
        sender: Hit,
        is_right: impl Fn(&dyn Hash, &[u8]) -> bool,
    ) -> bool {
        let candidates = self.kij.get().map_or(candidates, std::slice::from_ref);
        let matching = candidates.iter().find(|kij| {
            self.keys(kij, sender).is_some_and(|(_, key)| is_right(self.hash, key.expose()))
        });
        matching.map(|kij| self.kij.get_or_init(|| kij.clone())).is_some()
    }

    /// The contents of ENCRYPTED, or `None` while the secret is unknown.
    pub(super) fn decrypt(&self, packet: &Packet<'_>) -> Option<Result<Vec<u8>, &'static str>> {
        let (key, _) = self.keys(self.kij.get()?, packet.sender())?;
        let decrypt = || {
            let Encrypted(contents) = packet.require().ok()?;
            let (iv, blocks) = contents.split_at_checked(self.cipher.block_len())?;
            let mut blocks = blocks.to_vec();
            self.cipher.decrypt(key.expose(), iv, &mut blocks).ok().map(|()| blocks)
        };
        Some(decrypt().ok_or("ENCRYPTED is not an IV and whole blocks"))
    }
}

/// Newest first.
#[derive(Default)]
pub(super) struct Exchanges(Cache<[Hit; 2], Vec<Rc<Exchange>>>);

impl Exchanges {
    pub(super) fn between(&mut self, a: Hit, b: Hit) -> Vec<Rc<Exchange>> {
        self.0.get(&pair(a, b)).cloned().unwrap_or_default()
    }

    /// Checks HIP_MAC, or HIP_MAC_2 with R1's HOST_ID. Also returns the packet's likeliest exchange.
    pub(super) fn verify_mac(
        &mut self,
        packet: &Packet<'_>,
        r1_host_id: Option<&[u8]>,
        keys: Option<&KeyLog>,
    ) -> (Check, Option<Rc<Exchange>>) {
        let (sender, receiver, is_r2) =
            (packet.sender(), packet.receiver(), packet.kind() == PacketType::R2);
        let mut exchanges = match packet.kind() {
            PacketType::I2 => Vec::from_iter(self.begin(packet)),
            _ => self.between(sender, receiver),
        };
        exchanges.retain(|exchange| !is_r2 || exchange.negotiated.responder == sender);
        let is_right = |hash: &dyn Hash, key: &[u8]| match r1_host_id.filter(|_| is_r2) {
            Some(host_id) => packet.verify_mac_2(hash, key, host_id).is_ok(),
            None => packet.verify_mac(hash, key).is_ok(),
        };
        let matching = |candidates, owner| {
            // A forged I2 may give the same HIP keys as the true one, but its own MAC has not matched.
            let (verified, unverified): (Vec<_>, Vec<_>) =
                exchanges.iter().partition(|exchange| exchange.kij.get().is_some());
            verified
                .into_iter()
                .chain(unverified)
                .find(|exchange| exchange.find_secret(candidates, owner, is_right))
        };
        let is_swapped = packet.profile().swaps_mac_keys(packet.kind());
        let (owner, other) = if is_swapped { (receiver, sender) } else { (sender, receiver) };
        let kind = if is_r2 { ParamType::HIP_MAC_2 } else { ParamType::HIP_MAC };

        let (check, exchange) = match keylog::candidates(keys, sender, receiver) {
            _ if !packet.has(kind) => (Check::failed("mac", format!("{kind} is missing")), None),
            Err(reason) => (Check::unchecked("mac", reason), None),
            Ok(_) if exchanges.is_empty() && packet.kind() == PacketType::I2 => {
                (Check::unchecked("mac", "it names no hash and cipher that are supported"), None)
            }
            Ok(_) if exchanges.is_empty() => (Check::unchecked("mac", NO_I2), None),
            Ok(_) if is_r2 && r1_host_id.is_none() => (
                Check::unchecked("mac", "it covers the HOST_ID of R1, and no R1 has verified"),
                None,
            ),
            Ok(candidates) => match matching(candidates, owner) {
                Some(exchange) => (Check::passed("mac"), Some(exchange)),
                None => match matching(candidates, other) {
                    None => (mismatch("mac", &exchanges), None),
                    exchange => {
                        let whose = if is_swapped { "sender" } else { "receiver" };
                        (
                            Check::failed("mac", format!("the MAC is made with the {whose}'s key")),
                            exchange,
                        )
                    }
                },
            },
        };
        let exchange = exchange.or(exchanges.first()).cloned();
        if let Some(exchange) = exchange.as_ref().filter(|_| is_r2) {
            exchange.is_answered.set(true);
        }
        (check, exchange)
    }

    fn begin(&mut self, i2: &Packet<'_>) -> Option<Rc<Exchange>> {
        let new = Exchange::new(i2)?;
        let exchanges = self.0.get_or_insert_mut(pair(i2.sender(), i2.receiver()), Vec::new);
        if let Some(known) = exchanges.iter().find(|known| known.negotiated == new.negotiated) {
            return Some(known.clone());
        }
        if exchanges.len() == MAX_EXCHANGES {
            let unanswered = exchanges.iter().rposition(|exchange| !exchange.is_answered.get());
            exchanges.remove(unanswered.unwrap_or(MAX_EXCHANGES - 1));
        }
        exchanges.insert(0, Rc::new(new));
        exchanges.first().cloned()
    }
}

/// The verdict on a MAC that matches none of `exchanges`. It may belong to any since the last R2.
pub(super) fn mismatch(check: &'static str, exchanges: &[Rc<Exchange>]) -> Check {
    let answered = exchanges.iter().position(|exchange| exchange.is_answered.get());
    let candidates = &exchanges[..answered.map_or(exchanges.len(), |at| at + 1)];
    let mut unknown = candidates.iter().filter(|exchange| exchange.kij.get().is_none());
    let deciding = match (unknown.next(), unknown.next()) {
        (None, _) => candidates.first(),
        (only, None) => only,
        _ => None,
    };
    Check::mismatch(check, deciding.map(|exchange| &exchange.kij), "wrong MAC")
}
