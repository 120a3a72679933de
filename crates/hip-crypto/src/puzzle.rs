//! Passes quickly over the values of J that cannot solve a puzzle. The sha2 crate judges the rest,
//! so a mistake here could cost time and nothing else.

use core::array::from_fn;

use multiversion::multiversion;
use multiversion::target::match_target;

/// FIPS 180-4 §5.3.3, §5.3.4 and §4.2.3.
#[cfg(feature = "rsa")]
#[rustfmt::skip]
const SHA256_START: [u32; 8] = [
    0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19,
];
#[rustfmt::skip]
const SHA384_START: [u64; 8] = [
    0xcbbb9d5dc1059ed8, 0x629a292a367cd507, 0x9159015a3070dd17, 0x152fecd8f70e5939,
    0x67332667ffc00b31, 0x8eb44a8768581511, 0xdb0c2e0d64f98fa7, 0x47b5481dbefa4fa4,
];
#[rustfmt::skip]
const ROUND_CONSTANTS: [u64; 80] = [
    0x428a2f98d728ae22, 0x7137449123ef65cd, 0xb5c0fbcfec4d3b2f, 0xe9b5dba58189dbbc,
    0x3956c25bf348b538, 0x59f111f1b605d019, 0x923f82a4af194f9b, 0xab1c5ed5da6d8118,
    0xd807aa98a3030242, 0x12835b0145706fbe, 0x243185be4ee4b28c, 0x550c7dc3d5ffb4e2,
    0x72be5d74f27b896f, 0x80deb1fe3b1696b1, 0x9bdc06a725c71235, 0xc19bf174cf692694,
    0xe49b69c19ef14ad2, 0xefbe4786384f25e3, 0x0fc19dc68b8cd5b5, 0x240ca1cc77ac9c65,
    0x2de92c6f592b0275, 0x4a7484aa6ea6e483, 0x5cb0a9dcbd41fbd4, 0x76f988da831153b5,
    0x983e5152ee66dfab, 0xa831c66d2db43210, 0xb00327c898fb213f, 0xbf597fc7beef0ee4,
    0xc6e00bf33da88fc2, 0xd5a79147930aa725, 0x06ca6351e003826f, 0x142929670a0e6e70,
    0x27b70a8546d22ffc, 0x2e1b21385c26c926, 0x4d2c6dfc5ac42aed, 0x53380d139d95b3df,
    0x650a73548baf63de, 0x766a0abb3c77b2a8, 0x81c2c92e47edaee6, 0x92722c851482353b,
    0xa2bfe8a14cf10364, 0xa81a664bbc423001, 0xc24b8b70d0f89791, 0xc76c51a30654be30,
    0xd192e819d6ef5218, 0xd69906245565a910, 0xf40e35855771202a, 0x106aa07032bbd1b8,
    0x19a4c116b8d2d0c8, 0x1e376c085141ab53, 0x2748774cdf8eeb99, 0x34b0bcb5e19b48a8,
    0x391c0cb3c5c95a63, 0x4ed8aa4ae3418acb, 0x5b9cca4f7763e373, 0x682e6ff3d6b2b8a3,
    0x748f82ee5defb2fc, 0x78a5636f43172f60, 0x84c87814a1f0ab72, 0x8cc702081a6439ec,
    0x90befffa23631e28, 0xa4506cebde82bde9, 0xbef9a3f7b2c67915, 0xc67178f2e372532b,
    0xca273eceea26619c, 0xd186b8c721c0c207, 0xeada7dd6cde0eb1e, 0xf57d4f7fee6ed178,
    0x06f067aa72176fba, 0x0a637dc5a2c898a6, 0x113f9804bef90dae, 0x1b710b35131c471b,
    0x28db77f523047d84, 0x32caab7b40c72493, 0x3c9ebe0a15c9bebc, 0x431d67c49c100d4c,
    0x4cc5d4becb3e42b6, 0x597f299cfc657e2a, 0x5fcb6fab3ad6faec, 0x6c44198c4a475817,
];

/// What SHA-384 adds in each round of a block that holds only the padding of 128 bytes.
const PADDING_SCHEDULE: [u64; 80] = {
    let (mut words, mut t) = ([0; 80], 16);
    (words[0], words[15]) = (1 << 63, 128 * 8);
    while t < 80 {
        words[t] = next_word(words[t - 16], words[t - 15], words[t - 7], words[t - 2]);
        t += 1;
    }
    while t > 0 {
        t -= 1;
        words[t] = words[t].wrapping_add(ROUND_CONSTANTS[t]);
    }
    words
};

/// I and the HITs fill the first block, so each try is one compression.
#[cfg(feature = "rsa")]
pub(crate) fn skip_sha256(prefix: &[u8], j: &mut [u8], difficulty: u8, limit: u32) -> u32 {
    use sha2::block_api::compress256;

    let (Ok(first_block), Ok(j)) = (<[u8; 64]>::try_from(prefix), <&mut [u8; 32]>::try_from(j))
    else {
        return 0;
    };
    let mut midstate = SHA256_START;
    compress256(&mut midstate, &[first_block]);
    let mut block = [0; 64];
    block[..32].copy_from_slice(j);
    block[32] = 0x80;
    block[62..].copy_from_slice(&(96u16 * 8).to_be_bytes());

    let start = u32::from_be_bytes(from_fn(|at| j[28 + at]));
    let end = start.saturating_add(limit);
    // Blocks are filled well ahead of their use, or each compression would wait for a store.
    let (mut blocks, mut next) = ([block; 16], start);
    while next < end {
        for (block, offset) in blocks.iter_mut().zip(0..) {
            block[28..32].copy_from_slice(&next.wrapping_add(offset).to_be_bytes());
        }
        let mut states = [midstate; 16];
        states
            .iter_mut()
            .zip(&blocks)
            .for_each(|(state, block)| compress256(state, core::slice::from_ref(block)));
        let found = states
            .iter()
            .position(|state| state[7].trailing_zeros() >= u32::from(difficulty).min(32));
        next = next.saturating_add(found.unwrap_or(states.len()) as u32).min(end);
        if found.is_some() {
            break;
        }
    }
    j[28..].copy_from_slice(&next.to_be_bytes());
    next - start
}

/// J ends the first block, so 15 rounds and the second block's schedule are the same for each try.
#[multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
pub(crate) fn skip_sha384(prefix: &[u8], j: &mut [u8], difficulty: u8, limit: u32) -> u32 {
    const LANES: usize = match_target! {
        "x86_64+avx512f" => 16,
        "x86_64+avx2" => 8,
        _ => 1,
    };
    if (prefix.len(), j.len()) != (80, 48) {
        return 0;
    }
    let mut words =
        prefix.as_chunks().0.iter().chain(j.as_chunks().0).copied().map(u64::from_be_bytes);
    let block: [u64; 16] = from_fn(|_| words.next().unwrap_or_default());
    let midstate = (0..15)
        .fold(SHA384_START, |state, t| round(state, block[t].wrapping_add(ROUND_CONSTANTS[t])));

    let (start, end) = (block[15], block[15].saturating_add(limit.into()));
    let mut next = start;
    while next < end {
        let endings = last_words::<LANES>(&block, midstate, next);
        let found =
            endings.iter().position(|word| word.trailing_zeros() >= u32::from(difficulty).min(64));
        next = next.saturating_add(found.unwrap_or(LANES) as u64).min(end);
        if found.is_some() {
            break;
        }
    }
    j[40..].copy_from_slice(&next.to_be_bytes());
    (next - start) as u32
}

/// The last word of the digest for `N` values of the block's last word, from `first` on.
///
/// Each loop over the lanes is plain enough for the compiler to make vector instructions of it.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "a lane is an index into several arrays")]
fn last_words<const N: usize>(block: &[u64; 16], midstate: [u64; 8], first: u64) -> [u64; N] {
    let mut words = block.map(|word| [word; N]);
    words[15] = from_fn(|lane| first.wrapping_add(lane as u64));
    let mut state = midstate.map(|word| [word; N]);
    rounds(&mut state, &from_fn(|lane| words[15][lane].wrapping_add(ROUND_CONSTANTS[15])));
    for t in 16..80 {
        let [a, b, c, d] =
            [words[t % 16], words[(t + 1) % 16], words[(t + 9) % 16], words[(t + 14) % 16]];
        let mut added = [0; N];
        for lane in 0..N {
            words[t % 16][lane] = next_word(a[lane], b[lane], c[lane], d[lane]);
            added[lane] = words[t % 16][lane].wrapping_add(ROUND_CONSTANTS[t]);
        }
        rounds(&mut state, &added);
    }
    for (word, start) in state.iter_mut().zip(SHA384_START) {
        word.iter_mut().for_each(|lane| *lane = lane.wrapping_add(start));
    }
    let chained = state[5];
    // What is the fifth word after 79 rounds is the sixth after 80.
    for &added in &PADDING_SCHEDULE[..79] {
        rounds(&mut state, &[added; N]);
    }
    from_fn(|lane| state[4][lane].wrapping_add(chained[lane]))
}

#[inline(always)]
fn rounds<const N: usize>(state: &mut [[u64; N]; 8], added: &[u64; N]) {
    let [a, b, c, d, e, f, g, h] = *state;
    let (mut new_a, mut new_e) = ([0; N], [0; N]);
    for i in 0..N {
        [new_a[i], _, _, _, new_e[i], _, _, _] =
            round([a[i], b[i], c[i], d[i], e[i], f[i], g[i], h[i]], added[i]);
    }
    *state = [new_a, a, b, c, new_e, e, f, g];
}

/// FIPS 180-4 §6.4.2.
#[inline(always)]
const fn round([a, b, c, d, e, f, g, h]: [u64; 8], added: u64) -> [u64; 8] {
    let t1 = (e.rotate_right(14) ^ e.rotate_right(18) ^ e.rotate_right(41))
        .wrapping_add((e & f) ^ (!e & g))
        .wrapping_add(h.wrapping_add(added));
    let t2 = (a.rotate_right(28) ^ a.rotate_right(34) ^ a.rotate_right(39))
        .wrapping_add((a & b) | (c & (a | b)));
    [t1.wrapping_add(t2), a, b, c, d.wrapping_add(t1), e, f, g]
}

/// From the words that lie 16, 15, 7 and 2 places back.
#[inline(always)]
const fn next_word(w16: u64, w15: u64, w7: u64, w2: u64) -> u64 {
    (w15.rotate_right(1) ^ w15.rotate_right(8) ^ (w15 >> 7))
        .wrapping_add(w2.rotate_right(19) ^ w2.rotate_right(61) ^ (w2 >> 6))
        .wrapping_add(w16.wrapping_add(w7))
}

#[cfg(test)]
mod tests {
    use hip_wire::crypto::{Hash, Random, ends_in_zero_bits};

    use super::*;
    use crate::hash::{SHA256, SHA384, Shortcut};

    #[test]
    fn exactly_the_values_before_the_first_solution_are_skipped() {
        let shortcuts: [(&dyn Hash, Shortcut); 2] =
            [(&SHA256, skip_sha256), (&SHA384, skip_sha384)];
        let mut random = hip_testkit::SeededRandom::new(1);
        for ((hash, skip), difficulty) in
            shortcuts.into_iter().cycle().zip((0..11).cycle()).take(88)
        {
            let (mut prefix, mut start) =
                (alloc::vec![0; hash.output_len() + 32], alloc::vec![0; hash.output_len()]);
            random.fill(&mut prefix);
            random.fill(&mut start[..28]);
            let nth = |n: u32| [&start[..start.len() - 4], &n.to_be_bytes()].concat();
            let first = (0..)
                .find(|&n| ends_in_zero_bits(&hash.digest(&[&prefix, &nth(n)]), difficulty))
                .unwrap();
            for limit in [first / 2, first + 100] {
                let mut j = start.clone();
                assert_eq!(
                    (skip(&prefix, &mut j, difficulty, limit), j),
                    (first.min(limit), nth(first.min(limit)))
                );
            }
        }
    }

    #[test]
    fn the_search_goes_on_where_the_counter_overflows() {
        for hash in [&SHA256 as &dyn Hash, &SHA384] {
            let (prefix, mut j) =
                (alloc::vec![1; hash.output_len() + 32], alloc::vec![0xff; hash.output_len()]);
            *j.last_mut().unwrap() = 0xf0;
            assert!(hash.solve_puzzle(&prefix, &mut j, 12, 1 << 20));
            assert!(j[0] == 0 && ends_in_zero_bits(&hash.digest(&[&prefix, &j]), 12));
        }
    }
}
