//! The use of ESP keys: their sequence numbers, and their hard limits.
//!
//! The limits are worked out here as docs/internals/protocol.md gives them, and not taken from the events.

use std::collections::BTreeMap;
use std::time::Duration;

use hip_esp::{DUMMY, Opener};
use hip_testkit::sim::{Datagram, secs};
use hip_wire::{Config, Event, Hit, Instant, PostQuantum, SaKeys, Secret};

use super::{Property, Verdict, Violation, ensure};
use crate::kem::depends_on_kem;

/// An AES-GCM key with its salt.
pub(super) type Key = [u8; 20];

pub(super) struct Keys {
    max_age: Duration,
    max_bytes: u64,
    has_kem: bool,
    hosts: [Installed; 2],
    /// The ICV of each packet by its key and sequence number, over all hosts and reboots.
    nonces: BTreeMap<(Key, u32), [u8; 16]>,
}

#[derive(Default)]
struct Installed {
    inbound: Vec<Sa>,
    outbound: Vec<Sa>,
    /// When Diffie-Hellman was last done with each host.
    keyed_at: BTreeMap<Hit, Instant>,
}

struct Sa {
    peer: Hit,
    spi: u32,
    key: Key,
    expires: Instant,
    bytes: u64,
}

pub(super) struct Sealed {
    pub(super) peer: Hit,
    pub(super) key: Key,
    /// `None` for a dummy.
    pub(super) message: Option<Vec<u8>>,
}

impl Keys {
    pub(super) fn new(config: &Config) -> Self {
        Self {
            max_age: config.rekey_interval + config.rekey_interval.clamp(secs(8), secs(300)),
            max_bytes: config.rekey_bytes + config.rekey_bytes.clamp(256 << 10, 16 << 30),
            has_kem: config.post_quantum != PostQuantum::Off,
            hosts: Default::default(),
            nonces: BTreeMap::new(),
        }
    }

    pub(super) fn reboot(&mut self, host: usize) {
        self.hosts[host] = Installed::default();
    }

    pub(super) fn event(&mut self, host: usize, now: Instant, event: &Event) -> Verdict {
        let Installed { inbound, outbound, keyed_at } = &mut self.hosts[host];
        let sa = |peer, keys: &SaKeys| Sa {
            peer,
            spi: keys.spi,
            key: keys.encryption.expose().try_into().unwrap(),
            expires: keyed_at[&peer] + self.max_age,
            bytes: 0,
        };
        match *event {
            Event::InstallInbound { peer, ref keys, .. } => {
                inbound.retain(|sa| sa.spi != keys.spi);
                inbound.push(sa(peer, keys));
            }
            Event::InstallOutbound { peer, ref keys, .. } => {
                outbound.retain(|sa| sa.peer != peer);
                let sa = sa(peer, keys);
                // Each installation counts from one, whether or not this run sends with both.
                let is_new = self.nonces.insert((sa.key, 0), [0; 16]).is_none();
                ensure!(is_new, UniqueNonces, "installs a used key for SPI {:08x}", sa.spi);
                outbound.push(sa);
            }
            Event::RemoveInbound { spi, .. } => inbound.retain(|sa| sa.spi != spi),
            Event::Closed { peer, .. } => outbound.retain(|sa| sa.peer != peer),
            Event::SharedSecret { initiator, responder, .. } => {
                keyed_at.extend([(initiator, now), (responder, now)])
            }
            _ => {}
        }
        Ok(())
    }

    /// Opens an ESP packet that the host has sent, with the key that it should have used.
    pub(super) fn sealed(&mut self, host: usize, esp: &Datagram) -> Verdict<Sealed> {
        let (spi, mut packet) = (hip_esp::spi(&esp.payload).unwrap(), esp.payload.clone());
        let sa = self.hosts[host].outbound.iter_mut().find(|sa| sa.spi == spi);
        let opened = sa.and_then(|sa| {
            let suite = hip_wire::EspSuite::AES128_GCM;
            let keys = SaKeys::new(spi, suite, Secret::new(&sa.key), Secret::new(&[]));
            Some((Opener::new(keys).unwrap().open(&mut packet).ok()?, sa))
        });
        let (opened, sa) = opened.ok_or_else(|| withdrawn("seals", spi))?;

        let number = u32::from_be_bytes(*esp.payload[4..].first_chunk().unwrap());
        let icv = *esp.payload.last_chunk().unwrap();
        // After a NAT's rebinding, the very same packet goes to two addresses.
        let earlier = self.nonces.insert((sa.key, number), icv);
        ensure!(
            earlier.is_none_or(|earlier| earlier == icv),
            UniqueNonces,
            "seals two packets with number {number} under the key of SPI {spi:08x}"
        );
        sa.bytes += if earlier.is_none() { opened.payload.len() as u64 } else { 0 };
        ensure!(sa.bytes <= self.max_bytes, KeyLimits, "seals {} bytes with one key", sa.bytes);
        ensure!(esp.sent_at < sa.expires, KeyLimits, "seals with an expired key, SPI {spi:08x}");
        ensure!(!self.has_kem || depends_on_kem(&sa.key), HybridKeys, "seals with a classical key");
        let message = (opened.next_header != DUMMY).then(|| packet[opened.payload].to_vec());
        Ok(Sealed { peer: sa.peer, key: sa.key, message })
    }

    /// The owner and the key of an ESP packet that the host has accepted.
    pub(super) fn opened_by(&self, host: usize, esp: &Datagram) -> Verdict<(Hit, Key)> {
        self.inbound(host, esp).map(|sa| (sa.peer, sa.key))
    }

    pub(super) fn check_inbound_age(&self, host: usize, now: Instant, esp: &Datagram) -> Verdict {
        let sa = self.inbound(host, esp)?;
        ensure!(now < sa.expires, KeyLimits, "opens with an expired key, SPI {:08x}", sa.spi);
        Ok(())
    }

    /// The host must wake in time to remove each key, and its tunnel must have no others.
    pub(super) fn idle(
        &self,
        host: usize,
        now: Instant,
        deadline: Option<Instant>,
        inbound_sas: usize,
    ) -> Verdict {
        let Installed { inbound, outbound, .. } = &self.hosts[host];
        ensure!(inbound_sas == inbound.len(), KeyLimits, "keeps a key that was withdrawn");
        for Sa { spi, expires, .. } in inbound.iter().chain(outbound) {
            let wakes = deadline.is_some_and(|at| at <= now.max(*expires));
            ensure!(wakes, KeyLimits, "has no timer to remove the key of SPI {spi:08x}");
        }
        Ok(())
    }

    fn inbound(&self, host: usize, esp: &Datagram) -> Verdict<&Sa> {
        let spi = hip_esp::spi(&esp.payload).unwrap();
        let sa = self.hosts[host].inbound.iter().find(|sa| sa.spi == spi);
        sa.ok_or_else(|| withdrawn("opens", spi))
    }
}

fn withdrawn(verb: &str, spi: u32) -> Violation {
    let detail = format!("{verb} with a key that is not installed, SPI {spi:08x}");
    Violation { property: Property::KeyLimits, detail }
}
