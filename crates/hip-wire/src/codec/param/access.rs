//! The parameters of access networks: a middlebox's challenge (draft-heer-hip-middle-auth-03), and
//! our own for a gateway's inner addresses.

use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::reader::Reader;
use super::{ParamType, Parameter, as_ipv6};

/// CHALLENGE_REQUEST: a nonce that a middlebox adds after the signature
/// (draft-heer-hip-middle-auth-03). It may be repeated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChallengeRequest<'a> {
    /// K. Above zero, the challenge is also a puzzle, and an `Endpoint` does not answer it.
    pub difficulty: u8,
    /// The challenge is valid for 2^(lifetime - 32) seconds.
    pub lifetime: u8,
    /// The nonce, which the response repeats.
    pub opaque: &'a [u8],
}

impl<'a> Parameter<'a> for ChallengeRequest<'a> {
    const TYPE: ParamType = ParamType::CHALLENGE_REQUEST;

    fn read(contents: &'a [u8]) -> Option<Self> {
        let (&[difficulty, lifetime], opaque) = contents.split_first_chunk()?;
        Some(Self { difficulty, lifetime, opaque })
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend([self.difficulty, self.lifetime]);
        out.extend_from_slice(self.opaque);
    }
}

/// CHALLENGE_RESPONSE: the signed answer to a [`ChallengeRequest`] (draft-heer-hip-middle-auth-03).
/// It may be repeated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChallengeResponse<'a> {
    /// The request, as it was received.
    pub request: ChallengeRequest<'a>,
    /// The solution to its puzzle.
    pub j: [u8; 8],
}

impl<'a> Parameter<'a> for ChallengeResponse<'a> {
    const TYPE: ParamType = ParamType::CHALLENGE_RESPONSE;

    fn read(contents: &'a [u8]) -> Option<Self> {
        let mut r = Reader(contents);
        let ([difficulty, lifetime], j) = (r.array()?, r.array()?);
        Some(Self { request: ChallengeRequest { difficulty, lifetime, opaque: r.rest() }, j })
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend([self.request.difficulty, self.request.lifetime]);
        out.extend(self.j);
        out.extend_from_slice(self.request.opaque);
    }
}

/// The addresses that a gateway gives a client, for ordinary IP inside the association.
///
/// Start from the default, or collect an iterator of addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct InnerAddresses {
    /// The IPv4 address, or `None` if the gateway has none to give.
    pub ipv4: Option<Ipv4Addr>,
    /// The IPv6 address, or `None` if the gateway has none to give.
    pub ipv6: Option<Ipv6Addr>,
}

impl InnerAddresses {
    /// Iterates over the addresses that are present.
    pub fn iter(self) -> impl Iterator<Item = IpAddr> {
        [self.ipv4.map(IpAddr::V4), self.ipv6.map(IpAddr::V6)].into_iter().flatten()
    }
}

/// Keeps the first of each IP version.
impl FromIterator<IpAddr> for InnerAddresses {
    fn from_iter<T: IntoIterator<Item = IpAddr>>(addresses: T) -> Self {
        addresses.into_iter().fold(Self::default(), |so_far, address| match address {
            IpAddr::V4(v4) => Self { ipv4: so_far.ipv4.or(Some(v4)), ..so_far },
            IpAddr::V6(v6) => Self { ipv6: so_far.ipv6.or(Some(v6)), ..so_far },
        })
    }
}

macro_rules! inner_parameter {
    ($(#[$doc:meta])* $name:ident = $kind:ident) => {
        $(#[$doc])*
        pub(crate) struct $name(pub(crate) InnerAddresses);

        impl Parameter<'_> for $name {
            const TYPE: ParamType = ParamType::$kind;

            fn read(contents: &[u8]) -> Option<Self> {
                let (addresses, []) = contents.as_chunks::<16>() else { return None };
                let addresses = addresses.iter().map(|&octets| Ipv6Addr::from(octets).to_canonical());
                Some(Self(addresses.collect()))
            }

            fn write(&self, out: &mut Vec<u8>) {
                out.extend(self.0.iter().flat_map(as_ipv6));
            }
        }
    };
}

inner_parameter! {
    /// A private extension: a client asks for inner addresses, and names those that it wants to keep.
    InnerRequest = INNER_REQUEST
}

inner_parameter! {
    /// A private extension: the inner addresses that a gateway grants. It replaces any earlier grant.
    InnerGrant = INNER_GRANT
}
