//! The ancillary data of a datagram, read and written as plain bytes.

#![allow(missing_docs, reason = "it is public only for fuzzing")]

/// Room for packet info, a traffic class and a segment size.
const CAPACITY: usize = 128;
const WORD: usize = size_of::<usize>();
/// The kernel's `cmsghdr`: a word of length, then two `int`s.
const HEADER_LEN: usize = WORD + 8;

#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub struct ControlMessages {
    pub bytes: [u8; CAPACITY],
    pub len: usize,
}

impl ControlMessages {
    pub const EMPTY: Self = Self { bytes: [0; CAPACITY], len: 0 };

    pub fn push(&mut self, level: i32, kind: i32, data: &[u8]) {
        let len = HEADER_LEN + data.len();
        let message = &mut self.bytes[self.len..][..len];
        message[..WORD].copy_from_slice(&len.to_ne_bytes());
        message[WORD..WORD + 4].copy_from_slice(&level.to_ne_bytes());
        message[WORD + 4..HEADER_LEN].copy_from_slice(&kind.to_ne_bytes());
        message[HEADER_LEN..].copy_from_slice(data);
        self.len += len.next_multiple_of(WORD);
    }

    /// Each message's level, type and data.
    pub fn iter(&self) -> impl Iterator<Item = (i32, i32, &[u8])> {
        let mut rest = self.bytes.get(..self.len).unwrap_or_default();
        std::iter::from_fn(move || {
            let len = usize::from_ne_bytes(*rest.first_chunk()?);
            let (level, body) = rest.get(WORD..len)?.split_first_chunk()?;
            let (kind, data) = body.split_first_chunk()?;
            rest = rest.get(len.next_multiple_of(WORD)..).unwrap_or_default();
            Some((i32::from_ne_bytes(*level), i32::from_ne_bytes(*kind), data))
        })
    }
}
