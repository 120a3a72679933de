//! The parameters that offer algorithms, best first, or choose one.

use alloc::vec::Vec;

use super::{ParamType, Parameter};
use crate::{DhGroup, EspSuite, HipCipher, HitSuite, NatMode};

macro_rules! list_parameter {
    (
        $(#[$doc:meta])*
        $name:ident($item:ty) = $kind:ident, reserved: $reserved:literal, width: $width:literal,
        read: $read:expr, write: $write:expr
    ) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub struct $name(pub Vec<$item>);

        impl Parameter<'_> for $name {
            const TYPE: ParamType = ParamType::$kind;

            fn read(contents: &[u8]) -> Option<Self> {
                let (items, rest) = contents.get($reserved..)?.as_chunks::<$width>();
                let read: fn([u8; $width]) -> $item = $read;
                rest.is_empty().then(|| Self(items.iter().copied().map(read).collect()))
            }

            fn write(&self, out: &mut Vec<u8>) {
                let write: fn($item) -> [u8; $width] = $write;
                out.extend([0u8; $reserved]);
                out.extend(self.0.iter().copied().flat_map(write));
            }
        }
    };
}

list_parameter! {
    /// DH_GROUP_LIST: Diffie-Hellman groups, the preferred one first (RFC 7401 §5.2.6).
    DhGroupList(DhGroup) = DH_GROUP_LIST, reserved: 0, width: 1,
    read: |[id]| DhGroup(id), write: |group| [group.0]
}

list_parameter! {
    /// HIP_CIPHER: ciphers for ENCRYPTED, the preferred one first (RFC 7401 §5.2.8). A receiver
    /// considers only the first six.
    HipCipherList(HipCipher) = HIP_CIPHER, reserved: 0, width: 2,
    read: |id| HipCipher(u16::from_be_bytes(id)), write: |cipher| cipher.0.to_be_bytes()
}

list_parameter! {
    /// HIT_SUITE_LIST: the HIT suites that the Responder accepts (RFC 7401 §5.2.10).
    ///
    /// On the wire, a suite is the high four bits of a byte. The low four are reserved, and a byte
    /// that uses them reads as a suite above 15.
    HitSuiteList(HitSuite) = HIT_SUITE_LIST, reserved: 0, width: 1,
    read: |[id]| HitSuite(id.rotate_right(4)), write: |suite| [suite.0.rotate_left(4)]
}

list_parameter! {
    /// TRANSPORT_FORMAT_LIST: formats for user data, each named by its parameter type (RFC 7401 §5.2.11).
    TransportFormatList(ParamType) = TRANSPORT_FORMAT_LIST, reserved: 0, width: 2,
    read: |id| ParamType(u16::from_be_bytes(id)), write: |format| format.0.to_be_bytes()
}

list_parameter! {
    /// ESP_TRANSFORM: ESP suites, the preferred one first (RFC 7402 §5.1.2).
    EspTransform(EspSuite) = ESP_TRANSFORM, reserved: 2, width: 2,
    read: |id| EspSuite(u16::from_be_bytes(id)), write: |suite| suite.0.to_be_bytes()
}

list_parameter! {
    /// NAT_TRAVERSAL_MODE: modes of NAT traversal, the preferred one first (RFC 9028 §5.4). A receiver
    /// considers only the first six.
    NatTraversalMode(NatMode) = NAT_TRAVERSAL_MODE, reserved: 2, width: 2,
    read: |id| NatMode(u16::from_be_bytes(id)), write: |mode| mode.0.to_be_bytes()
}

/// A private extension. In R1 it offers ChaCha20-Poly1305 for ESP. In I2 it selects that suite, in place
/// of the one in ESP_TRANSFORM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct EspChacha20 {
    pub(crate) is_preferred: bool,
}

impl Parameter<'_> for EspChacha20 {
    const TYPE: ParamType = ParamType::ESP_CHACHA20;

    fn read(contents: &[u8]) -> Option<Self> {
        let [_, _, _, flags] = contents.try_into().ok()?;
        Some(Self { is_preferred: flags & 1 == 1 })
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend([0, 0, 0, self.is_preferred.into()]);
    }
}
