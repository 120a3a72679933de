//! The keys that protect the control packets of one association. They never change.

use alloc::vec::Vec;

use super::host::Host;
use crate::codec::packet::{Builder, Packet, PacketType};
use crate::codec::param::{
    self, EchoRequestSigned, EchoRequestUnsigned, EchoResponseSigned, EchoResponseUnsigned,
    Encrypted,
};
use crate::crypto::{Cipher, CryptoError, Hash};
use crate::{DropReason, Error, Hit, HostIdentity, Keymat, Profile, Secret};

/// The four HIP keys at the start of KEYMAT (RFC 7401 §6.5).
pub(crate) struct HipKeys {
    pub(super) profile: Profile,
    /// RHASH: the Responder's hash.
    pub(super) hash: &'static dyn Hash,
    cipher: &'static dyn Cipher,
    encrypt: Secret,
    decrypt: Secret,
    pub(super) send_mac: Secret,
    pub(super) receive_mac: Secret,
}

impl HipKeys {
    pub(super) fn draw(
        keymat: &Keymat,
        hash: &'static dyn Hash,
        cipher: &'static dyn Cipher,
        own: Hit,
    ) -> Result<Self, CryptoError> {
        let lengths = (cipher.key_len(), hash.output_len());
        let [(encrypt, send_mac), (decrypt, receive_mac)] = keymat.draw_both(0, lengths, own)?;
        Ok(Self {
            profile: keymat.profile(),
            hash,
            cipher,
            encrypt,
            decrypt,
            send_mac,
            receive_mac,
        })
    }

    /// The key for the MAC of such a packet of ours.
    pub(super) fn sending(&self, packet: PacketType) -> &[u8] {
        if self.profile.swaps_mac_keys(packet) { &self.receive_mac } else { &self.send_mac }
            .expose()
    }

    /// Likewise for one of the peer's.
    pub(super) fn receiving(&self, packet: PacketType) -> &[u8] {
        if self.profile.swaps_mac_keys(packet) { &self.send_mac } else { &self.receive_mac }
            .expose()
    }

    /// The first KEYMAT byte that is free for ESP.
    pub(super) fn end_index(&self) -> u16 {
        u16::try_from(2 * (self.cipher.key_len() + self.hash.output_len())).unwrap_or(u16::MAX)
    }

    /// Adds encoded parameters inside ENCRYPTED, with PKCS #5 padding (RFC 7401 §5.2.18).
    pub(super) fn encrypt(
        &self,
        host: &mut Host,
        mut blocks: Vec<u8>,
        packet: &mut Builder,
    ) -> Result<(), CryptoError> {
        let block_len = self.cipher.block_len();
        let padding = block_len - blocks.len() % block_len;
        blocks.resize(blocks.len() + padding, padding as u8);
        let mut contents = host.crypto.random_vec(block_len);
        self.cipher.encrypt(self.encrypt.expose(), &contents, &mut blocks)?;
        contents.append(&mut blocks);
        packet.push(&Encrypted(&contents));
        Ok(())
    }

    /// The contents of ENCRYPTED, in a packet whose MAC has been checked.
    pub(super) fn decrypt(&self, packet: &Packet<'_>) -> Result<Vec<u8>, DropReason> {
        let Encrypted(contents) = packet.require()?;
        let (iv, blocks) =
            contents.split_at_checked(self.cipher.block_len()).ok_or(DropReason::BadEncryption)?;
        let mut blocks = blocks.to_vec();
        self.cipher
            .decrypt(self.decrypt.expose(), iv, &mut blocks)
            .map_err(|_| DropReason::BadEncryption)?;
        match param::unknown_critical(&blocks) {
            Some(kind) => Err(DropReason::UnknownCritical(kind)),
            None => Ok(blocks),
        }
    }
}

/// A peer's identity and keys, with which control packets are protected and verified.
pub(crate) struct Channel {
    pub(super) peer: Hit,
    pub(super) identity: HostIdentity,
    pub(super) keys: HipKeys,
}

impl Channel {
    pub(super) fn profile(&self) -> Profile {
        self.keys.profile
    }

    pub(super) fn own_hit(&self, host: &Host) -> Hit {
        host.crypto.hit_in(self.profile())
    }

    pub(super) fn start(&self, host: &Host, kind: PacketType) -> Builder {
        host.crypto.start(self.profile(), kind, self.peer)
    }

    /// Adds the MAC and the signature.
    pub(super) fn seal(&self, host: &mut Host, packet: &mut Builder) -> Result<Vec<u8>, Error> {
        packet.mac(self.keys.hash, self.keys.sending(packet.kind))?;
        host.crypto.sign(packet)
    }

    pub(super) fn verify_mac(&self, packet: &Packet<'_>) -> Result<(), DropReason> {
        packet.verify_mac(self.keys.hash, self.keys.receiving(packet.kind()))
    }

    /// Checks the MAC, which is cheap, and then the signature.
    pub(super) fn verify(&self, host: &Host, packet: &Packet<'_>) -> Result<(), DropReason> {
        self.verify_mac(packet)?;
        packet.verify_signature(host.crypto.provider(), &self.identity)
    }
}

/// A longer echo marks a probe of the path MTU, or the answer to one.
pub(super) const LONGEST_NONCE: usize = 64;

/// The echo requests of a packet, which its reply must answer (RFC 7401 §5.2.20, §5.2.21).
pub(crate) struct Echoes {
    signed: Option<Vec<u8>>,
    unsigned: Vec<Vec<u8>>,
}

impl Echoes {
    /// Anyone on the path can add unsigned requests; too many would overflow the reply.
    const MAX_UNSIGNED_BYTES: usize = 256;

    pub(super) fn requested_in(packet: &Packet<'_>) -> Result<Self, DropReason> {
        let signed = packet.get::<EchoRequestSigned<'_>>()?.map(|echo| echo.0.to_vec());
        let mut room = Self::MAX_UNSIGNED_BYTES;
        let requests = packet.all::<EchoRequestUnsigned<'_>>().flatten();
        let fitting = requests.map_while(|echo| {
            room = room.checked_sub(echo.0.len() + 8)?;
            Some(echo.0.to_vec())
        });
        Ok(Self { signed, unsigned: fitting.collect() })
    }

    /// Whether a nonce is to be echoed, as opposed to nothing, or the echo of an MTU probe.
    pub(super) fn is_nonce(&self) -> bool {
        let len: usize = self.signed.iter().chain(&self.unsigned).map(Vec::len).sum();
        (1..=LONGEST_NONCE).contains(&len)
    }

    pub(super) fn answer_in(&self, reply: &mut Builder) {
        if let Some(data) = &self.signed {
            reply.push(&EchoResponseSigned(data));
        }
        for data in &self.unsigned {
            reply.push(&EchoResponseUnsigned(data));
        }
    }
}
