use hip_wire::EspSuite;

/// The SPI and the low half of the sequence number.
pub(crate) const FIXED_HEADER_LEN: usize = 8;
/// Pad Length and Next Header.
pub(crate) const TRAILER_LEN: usize = 2;
pub(crate) const ICV_LEN: usize = 16;

/// The sizes of what a suite puts around a payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    iv_len: usize,
    /// A power of two.
    pub(crate) alignment: usize,
    pub(crate) icv_len: usize,
}

impl Layout {
    pub(crate) const AEAD: Self = Self { iv_len: 8, alignment: 4, icv_len: ICV_LEN };

    /// `None` for a suite that this crate lacks.
    pub const fn of(suite: EspSuite) -> Option<Self> {
        match suite {
            EspSuite::AES128_GCM | EspSuite::CHACHA20_POLY1305 => Some(Self::AEAD),
            EspSuite::AES128_CBC_SHA256 | EspSuite::AES256_CBC_SHA256 => Some(Self::cbc(ICV_LEN)),
            _ => None,
        }
    }

    pub(crate) const fn cbc(icv_len: usize) -> Self {
        Self { iv_len: 16, alignment: 16, icv_len }
    }

    /// A packet's header, its encrypted part and its ICV. `None` if it is too short for them.
    #[inline]
    pub(crate) fn split(self, packet: &mut [u8]) -> Option<[&mut [u8]; 3]> {
        let (header, rest) = packet.split_at_mut_checked(self.header_len())?;
        let (body, icv) = rest.split_at_mut_checked(rest.len().checked_sub(self.icv_len)?)?;
        Some([header, body, icv])
    }

    /// Where the payload begins.
    #[inline]
    pub const fn header_len(self) -> usize {
        FIXED_HEADER_LEN + self.iv_len
    }

    /// The length of the ESP packet for a payload.
    #[inline]
    pub const fn sealed_len(self, payload_len: usize) -> usize {
        let padded =
            payload_len.saturating_add(TRAILER_LEN + self.alignment - 1) & !(self.alignment - 1);
        padded.saturating_add(self.header_len() + self.icv_len)
    }

    /// The longest payload whose ESP packet fits in `sealed_len` bytes, or zero.
    #[inline]
    pub const fn max_payload(self, sealed_len: usize) -> usize {
        let padded =
            sealed_len.saturating_sub(self.header_len() + self.icv_len) & !(self.alignment - 1);
        padded.saturating_sub(TRAILER_LEN)
    }
}
