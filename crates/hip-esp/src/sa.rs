//! The two ends of a security association.

use alloc::vec;
use alloc::vec::Vec;
use core::fmt;
use core::ops::Range;

use hip_wire::SaKeys;

#[cfg(feature = "deferred")]
use crate::deferred::{Decryption, Deferred, Step};
use crate::layout::{FIXED_HEADER_LEN, TRAILER_LEN};
use crate::replay::ReplayWindow;
use crate::transform::Transform;
use crate::{Error, Layout};

/// Without 64-bit numbers, an old packet could pass for one of the next round.
fn last_sequence(keys: &SaKeys) -> u64 {
    if keys.compat.is_some() { u32::MAX.into() } else { u64::MAX }
}

/// The SPI of an ESP packet, by which its [`Opener`] is found.
#[inline]
pub fn spi(packet: &[u8]) -> Option<u32> {
    packet.first_chunk().copied().map(u32::from_be_bytes)
}

/// The sending end.
pub struct Sealer {
    spi: u32,
    layout: Layout,
    transform: Transform,
    sequence: u64,
    last_sequence: u64,
    bytes_left: u64,
}

impl Sealer {
    /// Consumes the keys: a second sealer with them would repeat nonces.
    pub fn new(keys: SaKeys) -> Result<Self, Error> {
        let (transform, layout) = Transform::new(&keys)?;
        Ok(Self {
            spi: keys.spi,
            layout,
            transform,
            sequence: 0,
            last_sequence: last_sequence(&keys),
            bytes_left: keys.byte_limit.unwrap_or(u64::MAX),
        })
    }

    /// How many more bytes of payload it will seal, by [`SaKeys::byte_limit`].
    #[inline]
    pub fn bytes_left(&self) -> u64 {
        self.bytes_left
    }

    /// The sizes of this association's packets.
    #[inline]
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// Turns the payload that lies at [`Layout::header_len`] in `buffer` into an ESP packet at the
    /// start of `buffer`, and returns the packet's length.
    #[inline]
    pub fn seal(
        &mut self,
        buffer: &mut [u8],
        payload_len: usize,
        next_header: u8,
    ) -> Result<usize, Error> {
        let len = self.layout.sealed_len(payload_len);
        let [header, body, icv] = self.frame(buffer, payload_len, next_header)?;
        let sequence = self.sequence;
        match &self.transform {
            Transform::Aead(aead) => icv.copy_from_slice(&aead.seal(sequence, header, body)?),
            Transform::Cbc128(cbc) => cbc.seal(sequence, header, body, icv)?,
            Transform::Cbc256(cbc) => cbc.seal(sequence, header, body, icv)?,
            #[cfg(feature = "compat")]
            Transform::CbcSha1(cbc) => cbc.seal(sequence, header, body, icv)?,
        }
        Ok(len)
    }

    /// Like [`Sealer::seal`] for a packet at `start`, but leaves the encryption to `deferred` if the
    /// suite is an AEAD. **The packet is plaintext until [`Deferred::run`] has had the buffer.**
    #[cfg(feature = "deferred")]
    #[inline]
    pub fn seal_deferred(
        &mut self,
        buffer: &mut [u8],
        start: usize,
        payload_len: usize,
        next_header: u8,
        deferred: &mut Deferred,
    ) -> Result<usize, Error> {
        let packet = buffer.get_mut(start..).ok_or(Error::BufferTooSmall)?;
        if !matches!(self.transform, Transform::Aead(_)) {
            return self.seal(packet, payload_len, next_header);
        }
        self.frame(packet, payload_len, next_header)?;
        let len = self.layout.sealed_len(payload_len);
        if let Transform::Aead(key) = &self.transform {
            deferred.push(key, start..start + len, self.sequence, Step::Encrypt);
        }
        Ok(len)
    }

    /// Takes the next sequence number, writes the header and the trailer, and returns the packet's parts.
    #[inline(always)]
    fn frame<'a>(
        &mut self,
        buffer: &'a mut [u8],
        payload_len: usize,
        next_header: u8,
    ) -> Result<[&'a mut [u8]; 3], Error> {
        let packet = buffer.get_mut(..self.layout.sealed_len(payload_len));
        let parts = packet.and_then(|packet| self.layout.split(packet));
        let [header, body, icv] = parts.ok_or(Error::BufferTooSmall)?;
        if self.sequence == self.last_sequence {
            return Err(Error::Exhausted);
        }
        self.bytes_left =
            self.bytes_left.checked_sub(payload_len as u64).ok_or(Error::Exhausted)?;
        self.sequence += 1;

        header[..4].copy_from_slice(&self.spi.to_be_bytes());
        header[4..FIXED_HEADER_LEN].copy_from_slice(&(self.sequence as u32).to_be_bytes());
        let padding_len = body.len() - payload_len - TRAILER_LEN;
        let (padding, trailer) = body[payload_len..].split_at_mut(padding_len);
        padding.iter_mut().zip(1..).for_each(|(byte, count)| *byte = count);
        trailer.copy_from_slice(&[padding_len as u8, next_header]);
        Ok([header, body, icv])
    }

    /// Like [`Sealer::seal`], but copies the payload into a new packet.
    pub fn seal_to_vec(&mut self, payload: &[u8], next_header: u8) -> Result<Vec<u8>, Error> {
        let mut packet = vec![0; self.layout.sealed_len(payload.len())];
        packet[self.layout.header_len()..][..payload.len()].copy_from_slice(payload);
        self.seal(&mut packet, payload.len(), next_header)?;
        Ok(packet)
    }
}

/// The receiving end, with its replay window.
pub struct Opener {
    spi: u32,
    layout: Layout,
    transform: Transform,
    window: ReplayWindow,
    last_sequence: u64,
    bytes_left: u64,
}

/// Where an opened packet's payload lies, and what it is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Opened {
    /// The protocol of the payload. [`DUMMY`](crate::DUMMY) payloads are to be discarded.
    pub next_header: u8,
    /// The payload's place in the packet.
    pub payload: Range<usize>,
    /// Whether no later packet has come before it. Only such a one shows where the peer is now.
    pub is_newest: bool,
}

impl Opener {
    /// Consumes the keys: a second opener with them would accept replays.
    pub fn new(keys: SaKeys) -> Result<Self, Error> {
        let (transform, layout) = Transform::new(&keys)?;
        let (window, last_sequence) = (ReplayWindow::new(), last_sequence(&keys));
        let bytes_left = keys.byte_limit.unwrap_or(u64::MAX);
        Ok(Self { spi: keys.spi, layout, transform, window, last_sequence, bytes_left })
    }

    /// How many more bytes of payload it will accept, by [`SaKeys::byte_limit`].
    #[inline]
    pub fn bytes_left(&self) -> u64 {
        self.bytes_left
    }

    /// Authenticates and decrypts an ESP packet in place.
    ///
    /// After an error the packet's bytes mean nothing. A forgery leaves the window as it was.
    #[inline]
    pub fn open(&mut self, packet: &mut [u8]) -> Result<Opened, Error> {
        let [header, body, icv] = self.layout.split(packet).ok_or(Error::Malformed)?;
        let sequence = self.new_sequence(header, body.len())?;
        match &self.transform {
            Transform::Aead(aead) => {
                aead.open(sequence, header, body, *icv.first_chunk().ok_or(Error::Malformed)?)
            }
            Transform::Cbc128(cbc) => cbc.open(sequence, header, body, icv),
            Transform::Cbc256(cbc) => cbc.open(sequence, header, body, icv),
            #[cfg(feature = "compat")]
            Transform::CbcSha1(cbc) => cbc.open(sequence, header, body, icv),
        }?;
        self.accept(sequence, body)
    }

    /// Leaves the decryption of the packet at `range` to `deferred`, if the suite is an AEAD and the
    /// packet may be new. [`Opener::finish`] then takes the place of [`Opener::open`].
    #[cfg(feature = "deferred")]
    #[inline]
    pub fn defer(&self, buffer: &mut [u8], range: Range<usize>, deferred: &mut Deferred) {
        if let Transform::Aead(key) = &self.transform
            && let Some(packet) = buffer.get_mut(range.clone())
            && let Some([header, body, _]) = self.layout.split(packet)
            && let Ok(sequence) = self.new_sequence(header, body.len())
        {
            deferred.push(key, range, sequence, Step::Decrypt);
        }
    }

    /// Ends the opening of a packet that [`Deferred`] has decrypted. The replay window judges it
    /// again, since a copy may have been accepted meanwhile (RFC 4303 §3.4.3).
    #[cfg(feature = "deferred")]
    #[inline]
    pub fn finish(
        &mut self,
        packet: &mut [u8],
        decryption: Decryption<'_>,
    ) -> Result<Opened, Error> {
        let [header, body, _] = self.layout.split(packet).ok_or(Error::Malformed)?;
        let sequence = self.new_sequence(header, body.len())?;
        match &self.transform {
            Transform::Aead(key) if decryption.vouches_for(key, sequence) => {
                self.accept(sequence, body)
            }
            _ => Err(Error::BadIcv),
        }
    }

    /// The whole number of a packet that is well-formed and has not been seen.
    #[inline(always)]
    fn new_sequence(&self, header: &[u8], body_len: usize) -> Result<u64, Error> {
        if body_len == 0
            || body_len & (self.layout.alignment - 1) != 0
            || spi(header) != Some(self.spi)
        {
            return Err(Error::Malformed);
        }
        let low = u32::from_be_bytes([header[4], header[5], header[6], header[7]]);
        let sequence = self.window.widen(low).ok_or(Error::Exhausted)?;
        if sequence > self.last_sequence || !self.window.is_new(sequence) {
            return Err(Error::Replayed);
        }
        Ok(sequence)
    }

    /// Records an authentic packet, and reads its trailer.
    #[inline(always)]
    fn accept(&mut self, sequence: u64, body: &[u8]) -> Result<Opened, Error> {
        let (is_newest, header_len) = (self.window.record(sequence), self.layout.header_len());
        let (padded, &[padding_len, next_header]) =
            body.split_last_chunk().ok_or(Error::Malformed)?;
        let payload_len = padded.len().checked_sub(padding_len.into()).ok_or(Error::Malformed)?;
        if !padded[payload_len..].iter().copied().eq(1..=padding_len) {
            return Err(Error::Malformed);
        }
        self.bytes_left =
            self.bytes_left.checked_sub(payload_len as u64).ok_or(Error::Exhausted)?;
        Ok(Opened { next_header, payload: header_len..header_len + payload_len, is_newest })
    }
}

impl fmt::Debug for Sealer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sealer").field("spi", &self.spi).finish_non_exhaustive()
    }
}

impl fmt::Debug for Opener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Opener").field("spi", &self.spi).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use hip_wire::Secret;

    use hip_wire::EspSuite;

    use super::*;

    fn keys(suite: EspSuite) -> SaKeys {
        let (encryption, authentication) = suite.key_lengths().unwrap();
        SaKeys::new(
            0x1234,
            suite,
            Secret::new(&[1; 36][..encryption]),
            Secret::new(&[2; 32][..authentication]),
        )
    }

    #[test]
    fn the_high_half_of_the_number_is_inferred_and_authenticated() {
        for suite in
            [EspSuite::AES128_GCM, EspSuite::CHACHA20_POLY1305, EspSuite::AES128_CBC_SHA256]
        {
            let (mut sealer, mut opener) =
                (Sealer::new(keys(suite)).unwrap(), Opener::new(keys(suite)).unwrap());
            sealer.sequence = (1 << 32) - 3;
            for sequence in sealer.sequence + 1..(1 << 32) + 3 {
                let mut packet = [0; 64];
                let len = sealer.seal(&mut packet, 0, 59).unwrap();
                let newcomer = Opener::new(keys(suite)).unwrap().open(&mut { packet }[..len]);
                assert_eq!(newcomer.is_ok(), sequence < 1 << 32);
                opener.open(&mut packet[..len]).unwrap();
            }
        }
    }

    #[test]
    #[cfg(feature = "compat")]
    fn without_the_high_half_no_number_is_used_or_taken_twice() {
        use hip_wire::Compat::{Cutehip, Hipv1};

        for (compat, suite) in
            [(Hipv1, EspSuite::AES128_CBC_SHA1), (Cutehip, EspSuite::AES256_CBC_SHA256)]
        {
            let [ours, theirs] = [(); 2].map(|()| {
                let mut keys = keys(suite);
                keys.compat = Some(compat);
                keys
            });
            let (mut sealer, mut opener) =
                (Sealer::new(ours).unwrap(), Opener::new(theirs).unwrap());
            let first = sealer.seal_to_vec(&[], 59).unwrap();
            opener.open(&mut first.clone()).unwrap();
            sealer.sequence = u64::from(u32::MAX) - 1;
            opener.open(&mut sealer.seal_to_vec(&[], 59).unwrap()).unwrap();
            assert_eq!(opener.open(&mut first.clone()), Err(Error::Replayed));
            assert_eq!(sealer.seal_to_vec(&[], 59), Err(Error::Exhausted));
        }
    }

    #[test]
    fn the_last_number_is_never_followed_by_the_first() {
        let mut sealer = Sealer::new(keys(EspSuite::AES128_GCM)).unwrap();
        sealer.sequence = u64::MAX - 1;
        assert!(sealer.seal(&mut [0; 64], 0, 59).is_ok());
        assert_eq!(sealer.seal(&mut [0; 64], 0, 59), Err(Error::Exhausted));
    }
}
