//! The bare operations that an exchange is made of, each ready to be timed.

use std::hint::black_box;

use hip_wire::HitSuite;
use hip_wire::crypto::{Provider, Signer, ends_in_zero_bits};
use sha2::{Digest, Sha256, Sha384};

use crate::algorithms::{self, Key, MeasuringProvider, random};

/// About as long as an I2.
const MESSAGE: &[u8] = &[7; 512];
pub const PUZZLE_TRIES: u32 = 2048;
/// So hard that every try is made.
const UNSOLVABLE: u8 = 64;

pub fn sign(identity: &str) -> impl FnMut() + use<> {
    let (key, mut random) = (&Key::pair(identity)[0], random());
    move || _ = black_box(key.sign(MESSAGE, &mut random).expect("it signs"))
}

pub fn verify(identity: &str) -> impl FnMut() + use<> {
    let key = &Key::pair(identity)[0];
    let signature = key.sign(MESSAGE, &mut random()).expect("it signs");
    move || {
        MeasuringProvider
            .verify(key.identity(), black_box(MESSAGE), &signature)
            .expect("it verifies")
    }
}

pub fn generate_dh(group: &str) -> impl FnMut() + use<> {
    let (group, mut random) =
        (MeasuringProvider.group(algorithms::group(group)).expect("it is known"), random());
    move || _ = black_box(group.generate(&mut random).expect("it makes a key"))
}

pub fn agree(group: &str) -> impl FnMut() + use<> {
    let group = MeasuringProvider.group(algorithms::group(group)).expect("it is known");
    let [own, peer] = [(); 2].map(|()| group.generate(&mut random()).expect("it makes a key"));
    move || _ = black_box(own.agree(peer.public_value()).expect("the value is valid"))
}

/// [`PUZZLE_TRIES`] tries with our solver.
pub fn solve(suite: HitSuite) -> impl FnMut() {
    let hash = MeasuringProvider.hash(suite).expect("it is known");
    let (prefix, mut j) = (vec![1; hash.output_len() + 32], vec![0; hash.output_len()]);
    move || assert!(!hash.solve_puzzle(black_box(&prefix), &mut j, UNSOLVABLE, PUZZLE_TRIES))
}

/// As many with a plain loop over the sha2 crate.
pub fn solve_plainly(suite: HitSuite) -> fn() {
    fn search<D: Digest>() {
        let mut input = vec![1; 2 * <D as Digest>::output_size() + 32];
        let counter = input.len() - 4;
        for number in 0..PUZZLE_TRIES {
            input[counter..].copy_from_slice(&number.to_be_bytes());
            assert!(!ends_in_zero_bits(&D::digest(black_box(&input)), UNSOLVABLE));
        }
    }
    if suite == HitSuite::RSA_SHA256 { search::<Sha256> } else { search::<Sha384> }
}
