//! The Internet checksum (RFC 1071), summed in host byte order so that it vectorises.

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
        let (words, rest) = bytes.as_chunks();
        let mut last = [0; 4];
        last[..rest.len()].copy_from_slice(rest);
        let widen = |word: &[u8; 4]| u64::from(u32::from_ne_bytes(*word));
        Self(self.0 + words.iter().map(widen).sum::<u64>() + widen(&last))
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
