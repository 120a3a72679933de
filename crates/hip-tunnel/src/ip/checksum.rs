//! The Internet checksum (RFC 1071), summed in host byte order.

/// A sum that is not yet folded.
#[derive(Clone, Copy, Default)]
pub struct Sum(u64);

impl Sum {
    /// `addresses` is the source followed by the destination, of either IP version.
    pub fn pseudo_header(addresses: &[u8], protocol: u8, len: usize) -> Self {
        Self::default().add(addresses).add(&(len as u32).to_be_bytes()).add(&[0, protocol])
    }

    /// Only the last slice may have an odd length.
    #[inline]
    #[allow(clippy::should_implement_trait, reason = "it adds bytes, not another sum")]
    pub fn add(self, bytes: &[u8]) -> Self {
        // Unrolled by hand, since a build for size neither unrolls nor vectorises.
        let widen = |word: &[u8; 8]| u128::from(u64::from_ne_bytes(*word));
        let (words, rest) = bytes.as_chunks();
        let (blocks, odd_words) = words.as_chunks();
        let mut last = [0; 8];
        last[..rest.len()].copy_from_slice(rest);
        let (mut left, mut right) = (u128::from(self.0), widen(&last));
        for [a, b, c, d] in blocks {
            (left, right) = (left + widen(a) + widen(b), right + widen(c) + widen(d));
        }
        for word in odd_words {
            left += widen(word);
        }
        let total = left + right;
        let (sum, carry) = (total as u64).overflowing_add((total >> 64) as u64);
        Self(sum + u64::from(carry))
    }

    /// What the field holds when the kernel is to finish the checksum.
    pub fn partial(self) -> [u8; 2] {
        let mut sum = self.0;
        while sum > 0xffff {
            sum = (sum & 0xffff) + (sum >> 16);
        }
        (sum as u16).to_ne_bytes()
    }

    /// Never zero, which UDP reserves and which equals all ones for TCP.
    pub fn finish(self) -> [u8; 2] {
        match self.partial() {
            [0xff, 0xff] => [0xff, 0xff],
            [a, b] => [!a, !b],
        }
    }
}

#[cfg(test)]
mod tests {
    use hip_testkit::for_all;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn it_agrees_with_etherparse() {
        let inputs = prop::collection::vec(prop_oneof![any::<u8>(), 255u8..], 0..200);
        for_all(inputs, |bytes| {
            let theirs = etherparse::checksum::Sum16BitWords::new().add_slice(&bytes);
            let (start, end) = bytes.split_at(bytes.len() / 4 * 2);
            let ours = Sum::default().add(start).add(end).finish();
            assert_eq!(ours, theirs.to_ones_complement_with_no_zero().to_ne_bytes());
        });
    }
}
