//! KEYMAT, and the keys that are drawn from it (RFC 7401 §6.5, RFC 7402 §7).

use alloc::vec;
use alloc::vec::Vec;

use zeroize::Zeroizing;

use crate::crypto::{CryptoError, Hash};
use crate::{Compat, EspSuite, Hit, Instant, Profile, Secret};

/// What makes one direction of ESP: a security association.
///
/// Install it once. A second copy would count from one again and so repeat nonces.
#[derive(Debug)]
#[non_exhaustive]
pub struct SaKeys {
    /// The SPI that the receiver chose.
    pub spi: u32,
    /// The transform.
    pub suite: EspSuite,
    /// The cipher's key. For an AEAD the salt follows it.
    pub encryption: Secret,
    /// The HMAC's key; empty for an AEAD.
    pub authentication: Secret,
    /// The peer's departures from RFC 4303, if any. Neither has 64-bit sequence numbers.
    pub compat: Option<Compat>,
    /// The most bytes of payload that these keys may protect. hip-esp refuses more.
    pub byte_limit: Option<u64>,
    /// From this time on the keys must not be used. The endpoint has withdrawn them by then, so
    /// only a caller that handles ESP on another thread needs to look.
    pub expires: Option<Instant>,
}

impl SaKeys {
    /// Bundles keys that come from elsewhere than an [`Endpoint`](crate::Endpoint), with no limits.
    pub fn new(spi: u32, suite: EspSuite, encryption: Secret, authentication: Secret) -> Self {
        Self {
            spi,
            suite,
            encryption,
            authentication,
            compat: None,
            byte_limit: None,
            expires: None,
        }
    }
}

/// The stream of key bytes that two hosts draw from (RFC 7401 §6.5).
pub struct Keymat {
    profile: Profile,
    hash: &'static dyn Hash,
    kij: Secret,
    salt: Vec<u8>,
    lesser: Hit,
    greater: Hit,
}

impl Keymat {
    /// From the Responder's hash, the Diffie-Hellman secret, the puzzle and the HITs in any order.
    pub fn new(hash: &'static dyn Hash, kij: Secret, i: &[u8], j: &[u8], hits: [Hit; 2]) -> Self {
        let [a, b] = hits;
        let profile = Profile::default();
        Self { profile, hash, kij, salt: [i, j].concat(), lesser: a.min(b), greater: a.max(b) }
    }

    /// The stream that a peer of this profile makes of the same.
    pub fn speaking(self, profile: Profile) -> Self {
        Self { profile, ..self }
    }

    /// The stream after a new Diffie-Hellman exchange, which keeps I and J (RFC 7402 §6.10).
    pub fn renewed(&self, kij: Secret) -> Self {
        Self { kij, salt: self.salt.clone(), ..*self }
    }

    /// The stream whose Kij is HKDF-Extract of `inputs`, salted with this one's (after RFC 9370 §2.2.2).
    pub(crate) fn chained(&self, inputs: &[&[u8]]) -> Self {
        self.renewed(Secret::new(&Zeroizing::new(self.hash.hmac(self.kij.expose(), inputs))))
    }

    /// The encryption and integrity keys of what `sender` sends.
    ///
    /// Both hosts' keys lie at `index`, the greater HIT's first, whatever their roles.
    pub fn draw(
        &self,
        index: u16,
        lengths: (usize, usize),
        sender: Hit,
    ) -> Result<(Secret, Secret), CryptoError> {
        self.draw_both(index, lengths, sender).map(|[of_sender, _]| of_sender)
    }

    /// The keys of what `sender` sends and of what it receives, for the hashing that one of them takes.
    pub(crate) fn draw_both(
        &self,
        index: u16,
        (encryption_len, integrity_len): (usize, usize),
        sender: Hit,
    ) -> Result<[(Secret, Secret); 2], CryptoError> {
        let pair_len = encryption_len.saturating_add(integrity_len);
        if !self.has_room(index, pair_len) {
            return Err(CryptoError::InvalidLength);
        }
        let mut stream = Zeroizing::new(vec![0; usize::from(index) + 2 * pair_len]);
        let info = [self.lesser.octets(), self.greater.octets()];
        self.profile.expand(
            self.hash,
            (self.kij.expose(), &self.salt, info.as_flattened()),
            &mut stream,
        )?;
        let (first, second) = stream[index.into()..].split_at(pair_len);
        let pairs = if sender == self.greater { [first, second] } else { [second, first] };
        Ok(pairs.map(|pair| {
            let (encryption, integrity) = pair.split_at(encryption_len);
            (Secret::new(encryption), Secret::new(integrity))
        }))
    }

    /// The ESP keys of what `sender` sends (RFC 7402 §7).
    pub fn draw_esp(
        &self,
        index: u16,
        suite: EspSuite,
        sender: Hit,
        spi: u32,
    ) -> Result<SaKeys, CryptoError> {
        self.draw_esp_both(index, suite, sender, [spi; 2]).map(|[of_sender, _]| of_sender)
    }

    /// The ESP keys of what `sender` sends and of what it receives, with their SPIs in that order.
    pub(crate) fn draw_esp_both(
        &self,
        index: u16,
        suite: EspSuite,
        sender: Hit,
        [sending_spi, receiving_spi]: [u32; 2],
    ) -> Result<[SaKeys; 2], CryptoError> {
        let lengths = suite.key_lengths().ok_or(CryptoError::Unsupported)?;
        let [sending, receiving] = self.draw_both(index, lengths, sender)?;
        let keys = |spi, (encryption, authentication)| SaKeys {
            compat: self.profile.compat(),
            ..SaKeys::new(spi, suite, encryption, authentication)
        };
        Ok([keys(sending_spi, sending), keys(receiving_spi, receiving)])
    }

    /// The index that follows both directions' ESP keys, if the stream holds them at `index`.
    pub(crate) fn index_after_esp(&self, index: u16, suite: EspSuite) -> Option<u16> {
        let (encryption_len, authentication_len) = suite.key_lengths()?;
        let pair_len = encryption_len + authentication_len;
        let end = u16::try_from(usize::from(index) + 2 * pair_len).ok();
        end.filter(|_| self.has_room(index, pair_len))
    }

    pub(crate) fn profile(&self) -> Profile {
        self.profile
    }

    pub(crate) fn hash(&self) -> &'static dyn Hash {
        self.hash
    }

    pub(crate) fn kij(&self) -> &Secret {
        &self.kij
    }

    /// HKDF ends at 255 digests, well before the 16-bit index does.
    fn has_room(&self, index: u16, pair_len: usize) -> bool {
        pair_len.saturating_mul(2).saturating_add(index.into()) <= 255 * self.hash.output_len()
    }
}
