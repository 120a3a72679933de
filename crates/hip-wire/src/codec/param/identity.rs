//! The parameters that say who sent a packet.

use alloc::vec::Vec;

use super::reader::Reader;
use super::{ParamType, Parameter, length_field, opaque_parameter};
use crate::{HiAlgorithm, HostIdentity};

const MAX_DOMAIN_LEN: usize = 0x0fff;

/// HOST_ID: a public key, and optionally a name (RFC 7401 §5.2.9).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostId<'a> {
    /// The algorithm of the key.
    pub algorithm: HiAlgorithm,
    /// The Host Identity field, which is the encoded public key.
    pub key: &'a [u8],
    /// The type of `domain`: 0 is none, 1 is an FQDN in DNS labels, and 2 is an NAI.
    pub domain_type: u8,
    /// The Domain Identifier. It is only the sender's claim.
    pub domain: &'a [u8],
}

impl<'a> From<&'a HostIdentity> for HostId<'a> {
    fn from(identity: &'a HostIdentity) -> Self {
        Self { algorithm: identity.algorithm, key: &identity.key, domain_type: 0, domain: &[] }
    }
}

impl From<HostId<'_>> for HostIdentity {
    fn from(host_id: HostId<'_>) -> Self {
        Self { algorithm: host_id.algorithm, key: host_id.key.to_vec() }
    }
}

impl<'a> Parameter<'a> for HostId<'a> {
    const TYPE: ParamType = ParamType::HOST_ID;

    fn read(contents: &'a [u8]) -> Option<Self> {
        let mut r = Reader(contents);
        let (key_len, domain_field) = (r.u16()?, r.u16()?);
        let host_id = Self {
            algorithm: HiAlgorithm(r.u16()?),
            key: r.take(key_len.into())?,
            domain_type: (domain_field >> 12) as u8,
            domain: r.take(usize::from(domain_field) & MAX_DOMAIN_LEN)?,
        };
        r.finish(host_id)
    }

    fn write(&self, out: &mut Vec<u8>) {
        let domain_len = self.domain.len().min(MAX_DOMAIN_LEN) as u16;
        out.extend(length_field(self.key));
        out.extend((u16::from(self.domain_type) << 12 | domain_len).to_be_bytes());
        out.extend(self.algorithm.0.to_be_bytes());
        out.extend_from_slice(self.key);
        out.extend_from_slice(self.domain);
    }
}

/// CERT: one certificate of a chain (RFC 8002 §2). The endpoint ignores it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cert<'a> {
    /// The chain that it belongs to.
    pub group: u8,
    /// The length of the chain.
    pub count: u8,
    /// Its place in the chain, from 1.
    pub id: u8,
    /// The CERT type, such as 1 for X.509 v3.
    pub format: u8,
    /// The certificate.
    pub certificate: &'a [u8],
}

impl<'a> Parameter<'a> for Cert<'a> {
    const TYPE: ParamType = ParamType::CERT;

    fn read(contents: &'a [u8]) -> Option<Self> {
        let (&[group, count, id, format], certificate) = contents.split_first_chunk()?;
        Some(Self { group, count, id, format, certificate })
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend([self.group, self.count, self.id, self.format]);
        out.extend_from_slice(self.certificate);
    }
}

opaque_parameter! {
    /// HIP_MAC: the HMAC of the packet up to this parameter (RFC 7401 §5.2.12).
    Mac = HIP_MAC
}

opaque_parameter! {
    /// HIP_MAC_2: R2's HMAC, which also covers the Responder's HOST_ID (RFC 7401 §5.2.13).
    Mac2 = HIP_MAC_2
}

macro_rules! signature_parameter {
    ($(#[$doc:meta])* $name:ident = $kind:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $name<'a> {
            /// The algorithm of the signer's key.
            pub algorithm: HiAlgorithm,
            /// An RSA-PSS signature as long as the modulus, or ECDSA's r followed by s.
            pub signature: &'a [u8],
        }

        impl<'a> Parameter<'a> for $name<'a> {
            const TYPE: ParamType = ParamType::$kind;

            fn read(contents: &'a [u8]) -> Option<Self> {
                let mut r = Reader(contents);
                Some(Self { algorithm: HiAlgorithm(r.u16()?), signature: r.rest() })
            }

            fn write(&self, out: &mut Vec<u8>) {
                out.extend(self.algorithm.0.to_be_bytes());
                out.extend_from_slice(self.signature);
            }
        }
    };
}

signature_parameter! {
    /// HIP_SIGNATURE: the signature of the packet up to this parameter (RFC 7401 §5.2.14).
    Signature = HIP_SIGNATURE
}

signature_parameter! {
    /// HIP_SIGNATURE_2: R1's signature, which can be computed in advance (RFC 7401 §5.2.15).
    Signature2 = HIP_SIGNATURE_2
}
