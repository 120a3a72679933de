//! Two endpoints with fixed private values must arrive at the specification's test vector.

use std::sync::atomic::{AtomicU8, Ordering};

use hip_crypto::DefaultProvider;
use hip_testkit::SeededRandom;
use hip_testkit::sim::{A, B, Sim, config, secs};
use hip_testkit::vectors::{bytes, hit, json};
use hip_wire::crypto::*;
use hip_wire::{DhGroup, Endpoint, HipCipher, HitSuite, HostIdentity, KemId, Secret};

use super::{piece, secrets};

/// Each private value repeats one byte, which counts up.
struct Counting {
    dh: AtomicU8,
    kem: AtomicU8,
}

struct Repeated(u8);

struct Fixed(&'static Counting);

fn next(counter: &AtomicU8) -> Repeated {
    Repeated(counter.fetch_add(1, Ordering::Relaxed))
}

fn ml_kem() -> &'static dyn Kem {
    DefaultProvider.kem(KemId::ML_KEM_768).unwrap()
}

impl Random for Repeated {
    fn fill(&mut self, bytes: &mut [u8]) {
        bytes.fill(self.0);
    }
}

impl Group for Counting {
    fn generate(&self, _: &mut dyn Random) -> Result<Box<dyn DhKey>, CryptoError> {
        DefaultProvider.group(DhGroup::P256).unwrap().generate(&mut next(&self.dh))
    }
}

impl Kem for Counting {
    fn key_len(&self) -> usize {
        ml_kem().key_len()
    }

    fn ciphertext_len(&self) -> usize {
        ml_kem().ciphertext_len()
    }

    fn generate(&self, _: &mut dyn Random) -> Result<(Vec<u8>, Box<dyn KemKey>), CryptoError> {
        ml_kem().generate(&mut next(&self.kem))
    }

    fn encapsulate(
        &self,
        key: &[u8],
        _: &mut dyn Random,
    ) -> Result<(Vec<u8>, Secret), CryptoError> {
        ml_kem().encapsulate(key, &mut next(&self.kem))
    }
}

impl Provider for Fixed {
    fn hash(&self, suite: HitSuite) -> Option<&'static dyn Hash> {
        DefaultProvider.hash(suite)
    }

    fn cipher(&self, id: HipCipher) -> Option<&'static dyn Cipher> {
        DefaultProvider.cipher(id)
    }

    fn group(&self, id: DhGroup) -> Option<&'static dyn Group> {
        (id == DhGroup::P256).then_some(self.0)
    }

    fn kem(&self, _: KemId) -> Option<&'static dyn Kem> {
        Some(self.0)
    }

    fn verify(&self, by: &HostIdentity, text: &[u8], signature: &[u8]) -> Result<(), CryptoError> {
        DefaultProvider.verify(by, text, signature)
    }
}

#[test]
fn the_exchange_and_a_rekey_give_the_specifications_values() {
    // The Initiator's first key goes into an R1 that nobody asks for.
    static HOSTS: [Counting; 2] = [
        Counting { dh: AtomicU8::new(0x10), kem: AtomicU8::new(0x31) },
        Counting { dh: AtomicU8::new(0x21), kem: AtomicU8::new(0x41) },
    ];
    let mut sim = Sim::new(1);
    for (key, values) in ["p256.pem", "p384.pem"].into_iter().zip(&HOSTS) {
        sim.add_host_with(config(), move |config, seed| {
            Endpoint::new(config, Fixed(values), hip_testkit::key(key), SeededRandom::new(seed))
                .unwrap()
        });
    }
    sim.introduce(A, B, |_| {});
    sim.introduce(B, A, |_| {});
    sim.establish(A, B);
    sim.rekey(A, B, true);
    sim.run_for(secs(1));

    let vector = json("hybrid.json");
    assert_eq!([sim[A].hit, sim[B].hit], [hit(&vector["initiator"]), hit(&vector["responder"])]);
    let rounds = &vector["rounds"];
    let expected = [&vector["base_kij"], &rounds[0]["kij"], &rounds[1]["kij"]].map(bytes);
    assert_eq!([secrets(&sim, A), secrets(&sim, B)], [expected.clone(), expected]);
    for (round, (host, name)) in
        [0, 1].into_iter().flat_map(|n| [(n, (A, "key")), (n, (B, "ciphertext"))])
    {
        let sent = sim.network.log.iter().filter(|datagram| datagram.source == sim[host].socket());
        let pieces = sent.filter_map(piece).filter(|(number, ..)| *number == round);
        let share: Vec<u8> = pieces.flat_map(|(.., data)| data).collect();
        assert_eq!(share, bytes(&rounds[round as usize][name]));
    }
}
