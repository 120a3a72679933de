//! Groups, hashes and ciphers against the RFCs' vectors and a second big-number library.

use hip_crypto::DefaultProvider;
use hip_testkit::SeededRandom;
use hip_wire::crypto::{CryptoError, DhKey, Provider, Random};
use hip_wire::{DhGroup, HipCipher, HitSuite};
use num_bigint::BigUint;

/// Gives one chosen private key.
struct Fixed(Vec<u8>);

impl Random for Fixed {
    fn fill(&mut self, bytes: &mut [u8]) {
        let start = bytes.len() - self.0.len();
        bytes.fill(0);
        bytes[start..].copy_from_slice(&self.0);
    }
}

fn generate(group: u8, random: &mut dyn Random) -> Box<dyn DhKey> {
    DefaultProvider.group(DhGroup(group)).unwrap().generate(random).unwrap()
}

/// The primes by RFC 3526's formula, from the digits of pi, and not from our table.
fn modp_prime(bits: u32, offset: u32) -> BigUint {
    let scale = BigUint::from(1u8) << (bits - 130 + 64);
    let arctan_of_inverse = |x: u32| {
        let (mut power, mut sums) = (&scale / x, [BigUint::ZERO, BigUint::ZERO]);
        for term in 0..bits {
            sums[term as usize % 2] += &power / (2 * term + 1);
            power /= x * x;
        }
        &sums[0] - &sums[1]
    };
    let pi = (arctan_of_inverse(5) * 16u8 - arctan_of_inverse(239) * 4u8) >> 64;
    let two_to = |power: u32| BigUint::from(1u8) << power;
    two_to(bits) - two_to(bits - 64) - 1u8 + ((pi + offset) << 64)
}

#[test]
fn modp_groups_agree_with_num_bigint_and_validate_peers() {
    for (group, bits, offset) in [(3, 1536, 741_804), (11, 2048, 124_476), (4, 3072, 1_690_314)] {
        let prime = modp_prime(bits, offset);
        let exponent = BigUint::from_bytes_be(&[0xa7; 30]);
        let key = generate(group, &mut Fixed(vec![0xa7; 30]));
        assert_eq!(
            BigUint::from_bytes_be(key.public_value()),
            BigUint::from(2u8).modpow(&exponent, &prime)
        );
        let secret = key.agree(&[9, 9]).unwrap();
        assert_eq!(
            BigUint::from_bytes_be(secret.expose()),
            BigUint::from(0x909u32).modpow(&exponent, &prime)
        );

        let small = generate(group, &mut Fixed(vec![3]));
        let width = bits as usize / 8;
        assert_eq!(
            (small.public_value().len(), small.agree(&[2]).unwrap().expose().len()),
            (width, width)
        );
        for bad in [BigUint::ZERO, 1u8.into(), &prime - 1u8, prime.clone(), &prime << 8] {
            assert_eq!(key.agree(&bad.to_bytes_be()).err(), Some(CryptoError::InvalidKey));
        }
    }
}

#[test]
fn points_off_the_curve_are_refused() {
    for group in [7, 8, 9] {
        let key = generate(group, &mut SeededRandom::new(1));
        let good = key.public_value().to_vec();
        let mut off_curve = good.clone();
        off_curve[40] ^= 1;
        for bad in [off_curve, vec![0; good.len()], good[1..].to_vec(), vec![]] {
            assert_eq!(key.agree(&bad).err(), Some(CryptoError::InvalidKey));
        }
    }
}

#[test]
fn hkdf_and_hmac_match_rfc_5869_and_rfc_4868() {
    let sha256 = DefaultProvider.hash(HitSuite::RSA_SHA256).unwrap();
    let (salt, info): (Vec<u8>, Vec<u8>) = ((0..13).collect(), (0xf0..0xfa).collect());
    let mut output = [0; 42];
    sha256.hkdf(&salt, &[0x0b; 22], &info, &mut output).unwrap();
    assert_eq!(
        hex::encode(output),
        "3cb25f25faacd57a90434f64d0362f2a2d2d0a90cf1a5a4c5db02d56ecc4c5bf34007208d5b887185865"
    );
    assert_eq!(
        sha256.hkdf(&salt, &[0], &info, &mut [0; 255 * 32 + 1]),
        Err(CryptoError::InvalidLength)
    );

    let tag = DefaultProvider
        .hash(HitSuite::ECDSA_SHA384)
        .unwrap()
        .hmac(&[0x0b; 20], &[b"Hi ", b"There"]);
    assert_eq!(hex::encode(&tag[..16]), "afd03944d84895626b0825f4ab46907f");
}

#[test]
fn aes_cbc_matches_rfc_3602() {
    let cipher = DefaultProvider.cipher(HipCipher::AES128_CBC).unwrap();
    let [key, iv] = ["06a9214036b8a15b512e03d534120006", "3dafba429d9eb430b422da802c9fac41"]
        .map(|text| hex::decode(text).unwrap());
    let mut block = *b"Single block msg";
    cipher.encrypt(&key, &iv, &mut block).unwrap();
    assert_eq!(hex::encode(block), "e353779c1079aeb82708942dbe77181a");
    assert_eq!(cipher.decrypt(&key, &iv, &mut block[1..]), Err(CryptoError::InvalidLength));
}

#[test]
fn the_solver_stops_at_its_limit_and_resumes() {
    let hash = DefaultProvider.hash(HitSuite::ECDSA_SHA384).unwrap();
    let mut j = [0; 48];
    assert!(!hash.solve_puzzle(b"prefix", &mut j, 200, 300));
    assert_eq!(j[46..], 300u16.to_be_bytes());
    assert!((0..10_000).any(|_| hash.solve_puzzle(b"prefix", &mut j, 16, 100)));
    assert_eq!(hash.digest(&[b"prefix", &j])[46..], [0, 0]);
}
