//! The cipher's work, apart from the numbering and the replay window, which must go in order.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use core::ops::Range;

use crate::aead::Aead;
use crate::{Error, Layout};

/// The encryptions and decryptions that the packets in one buffer still need. Any thread can do them.
///
/// ```
/// use hip_esp::{Deferred, Opener, Sealer};
/// use hip_wire::{EspSuite, SaKeys, Secret};
///
/// let keys = || SaKeys::new(0x1234, EspSuite::AES128_GCM, Secret::new(&[7; 20]), Secret::new(&[]));
/// let (mut sealer, mut opener) = (Sealer::new(keys())?, Opener::new(keys())?);
/// let (mut buffer, mut deferred) = ([0; 64], Deferred::default());
///
/// buffer[sealer.layout().header_len()..][..5].copy_from_slice(b"hello");
/// let len = sealer.seal_deferred(&mut buffer, 0, 5, 17, &mut deferred)?;
/// deferred.run(&mut buffer);
/// deferred.clear();
///
/// opener.defer(&mut buffer, 0..len, &mut deferred);
/// deferred.run(&mut buffer);
/// let opened = opener.finish(&mut buffer[..len], deferred.take(0..len).unwrap())?;
/// assert_eq!(&buffer[opened.payload], b"hello");
/// # Ok::<(), hip_esp::Error>(())
/// ```
#[derive(Default)]
pub struct Deferred {
    /// Neighbours share an entry, so that threads do not contend for a reference count.
    keys: Vec<Arc<Aead>>,
    packets: Vec<Packet>,
    /// How many of the packets the cipher has had.
    done: usize,
    /// How many have been taken or passed over.
    taken: usize,
    bytes_left: usize,
}

struct Packet {
    range: Range<usize>,
    sequence: u64,
    key: usize,
    step: Step,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Step {
    Encrypt,
    Decrypt,
    /// It has been decrypted, and its ICV was right.
    Accept,
}

/// The outcome of one packet's decryption, for [`Opener::finish`](crate::Opener::finish).
pub struct Decryption<'a> {
    key: &'a Arc<Aead>,
    packet: &'a Packet,
}

impl Deferred {
    #[inline]
    pub(crate) fn push(&mut self, key: &Arc<Aead>, range: Range<usize>, sequence: u64, step: Step) {
        if !self.keys.last().is_some_and(|last| Arc::ptr_eq(last, key)) {
            self.keys.push(key.clone());
        }
        self.bytes_left += range.len();
        self.packets.push(Packet { range, sequence, key: self.keys.len() - 1, step });
    }

    /// The length of the packets that still wait for the cipher.
    #[inline]
    pub fn bytes_left(&self) -> usize {
        self.bytes_left
    }

    /// Does what is left to do. `buffer` must be the one that the packets were deferred in.
    pub fn run(&mut self, buffer: &mut [u8]) {
        for packet in &mut self.packets[self.done..] {
            let Some(bytes) = buffer.get_mut(packet.range.clone()) else { continue };
            // A packet that could not be encrypted must not leave as plaintext.
            if packet.run(&self.keys[packet.key], bytes).is_err() && packet.step == Step::Encrypt {
                bytes.fill(0);
            }
        }
        (self.done, self.bytes_left) = (self.packets.len(), 0);
    }

    /// The outcome for the packet at `range`, if the cipher has had it. Ask in the order of the buffer.
    #[inline]
    pub fn take(&mut self, range: Range<usize>) -> Option<Decryption<'_>> {
        let rest = &self.packets[self.taken..self.done];
        self.taken += rest.iter().take_while(|packet| packet.range.start < range.start).count();
        let packet = self.packets[..self.done].get(self.taken).filter(|it| it.range == range)?;
        Some(Decryption { key: &self.keys[packet.key], packet })
    }

    /// Lets go of the keys, and makes it ready for another buffer.
    pub fn clear(&mut self) {
        self.keys.clear();
        self.packets.clear();
        (self.done, self.taken, self.bytes_left) = (0, 0, 0);
    }
}

impl Packet {
    #[inline]
    fn run(&mut self, key: &Aead, bytes: &mut [u8]) -> Result<(), Error> {
        let [header, body, icv] = Layout::AEAD.split(bytes).ok_or(Error::Malformed)?;
        if self.step == Step::Encrypt {
            icv.copy_from_slice(&key.seal(self.sequence, header, body)?);
        } else {
            key.open(self.sequence, header, body, *icv.first_chunk().ok_or(Error::Malformed)?)?;
            self.step = Step::Accept;
        }
        Ok(())
    }
}

impl Decryption<'_> {
    #[inline]
    pub(crate) fn vouches_for(&self, key: &Arc<Aead>, sequence: u64) -> bool {
        Arc::ptr_eq(self.key, key)
            && (self.packet.sequence, self.packet.step) == (sequence, Step::Accept)
    }
}

impl fmt::Debug for Deferred {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Deferred").field("bytes_left", &self.bytes_left).finish_non_exhaustive()
    }
}

impl fmt::Debug for Decryption<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decryption").field("range", &self.packet.range).finish_non_exhaustive()
    }
}
