//! The Internet checksum (RFC 1071), summed in host byte order.

type Word = [u8; size_of::<usize>()];

/// A sum that is not yet folded.
#[derive(Clone, Copy, Default)]
pub struct Sum(usize);

impl Sum {
    /// `addresses` is the source followed by the destination, of either IP version.
    #[inline]
    pub fn pseudo_header(addresses: &[u8], protocol: u8, len: usize) -> Self {
        let (len, protocol) = ((len as u32).to_be(), u16::from(protocol).to_be());
        Self(len as usize).add_word(protocol.into()).add(addresses)
    }

    /// Only the last slice may have an odd length.
    #[inline]
    #[allow(clippy::should_implement_trait, reason = "it adds bytes, not another sum")]
    pub fn add(self, bytes: &[u8]) -> Self {
        let (words, rest) = bytes.as_chunks();
        let (blocks, odd_words) = words.as_chunks();
        let (pairs, odd_byte) = rest.as_chunks();
        let (mut sum, mut carries) = (self.0, 0);
        for block in blocks {
            // The running sum comes last, so that a block need not wait for the one before it.
            let (block, carry) = sum_block(block);
            let (next, carry) = sum.carrying_add(block, carry);
            (sum, carries) = (next, carries + usize::from(carry));
        }
        let mut sum = Self(sum).add_word(carries);
        for word in odd_words {
            sum = sum.add_word(usize::from_ne_bytes(*word));
        }
        for pair in pairs {
            sum = sum.add_word(u16::from_ne_bytes(*pair).into());
        }
        if let [byte] = *odd_byte {
            sum = sum.add_word(u16::from_ne_bytes([byte, 0]).into());
        }
        sum
    }

    #[inline]
    fn add_word(self, word: usize) -> Self {
        let (sum, carry) = self.0.overflowing_add(word);
        Self(sum + usize::from(carry))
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

/// One chain of additions with carry. It is unrolled by hand, since a build for size unrolls nothing.
#[inline(always)]
fn sum_block([a, b, c, d, e, f, g, h]: &[Word; 8]) -> (usize, bool) {
    #[inline(always)]
    fn add((sum, carry): (usize, bool), word: &Word) -> (usize, bool) {
        sum.carrying_add(usize::from_ne_bytes(*word), carry)
    }
    let half = add(add(add((usize::from_ne_bytes(*a), false), b), c), d);
    add(add(add(add(half, e), f), g), h)
}

#[cfg(test)]
mod tests {
    use hip_testkit::for_all;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn it_agrees_with_etherparse() {
        let inputs = prop::collection::vec(prop_oneof![any::<u8>(), 255u8..], 0..400);
        for_all(inputs, |bytes| {
            let theirs = etherparse::checksum::Sum16BitWords::new().add_slice(&bytes);
            let (start, end) = bytes.split_at(bytes.len() / 4 * 2);
            let ours = Sum::default().add(start).add(end).finish();
            assert_eq!(ours, theirs.to_ones_complement_with_no_zero().to_ne_bytes());
        });
    }

    #[test]
    fn no_carry_is_lost_when_every_addition_has_one() {
        for len in (0..300).step_by(2).chain([65_534]) {
            let ones = Sum::default().add(&[0x12, 0x34]).add(&alloc::vec![0xff; len]);
            assert_eq!(ones.partial(), [0x12, 0x34], "{len} bytes");
        }
    }
}
