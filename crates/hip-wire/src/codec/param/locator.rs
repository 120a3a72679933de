//! The addresses at which a host can be reached (RFC 8046 §4, RFC 9028 §5.7).

use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};

use super::reader::Reader;
use super::{ParamType, Parameter, UDP, as_ipv6};
use crate::CandidateKind;

/// LOCATOR_SET: a host's addresses (RFC 8046 §4). Each set replaces the one before.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LocatorSet<'a>(pub Vec<Locator<'a>>);

/// One entry of a [`LocatorSet`] (RFC 8046 §4).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Locator<'a> {
    /// The traffic that it is for: 0 is all, 1 is HIP packets, and 2 is data (§4.1).
    pub traffic_type: u8,
    /// Whether the sender prefers to receive at this locator (§4.1).
    pub preferred: bool,
    /// How long it is valid, in seconds. This crate sends `u32::MAX` for no limit.
    pub lifetime: u32,
    /// The locator itself.
    pub value: LocatorValue<'a>,
}

/// A locator, by its Locator Type (RFC 8046 §4.2, RFC 9028 §5.7).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LocatorValue<'a> {
    /// Type 0: an IP address.
    Address(IpAddr),
    /// Type 1: an inbound SPI and an address.
    Esp(u32, IpAddr),
    /// Type 2 over UDP: an inbound SPI and an address for connectivity checks.
    Transport(u32, Candidate),
    /// Any other type, and its contents: up to 255 words of four bytes.
    Other(u8, &'a [u8]),
}

/// An address and port at which a host may be reachable (RFC 9028 §5.7).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Candidate {
    /// The IP address and UDP port.
    pub address: SocketAddr,
    /// How the host learned the address.
    pub kind: CandidateKind,
    /// The priority. Higher ones are checked first (RFC 9028 §4.2).
    pub priority: u32,
}

impl LocatorValue<'_> {
    /// The IP address of a locator of type 0 or 1.
    pub fn address(self) -> Option<IpAddr> {
        match self {
            Self::Address(address) | Self::Esp(_, address) => Some(address),
            Self::Transport(..) | Self::Other(..) => None,
        }
    }
}

impl<'a> Parameter<'a> for LocatorSet<'a> {
    const TYPE: ParamType = ParamType::LOCATOR_SET;

    fn read(contents: &'a [u8]) -> Option<Self> {
        let (mut r, mut locators) = (Reader(contents), Vec::new());
        while !r.0.is_empty() {
            let ([traffic_type, kind, words, flags], lifetime) = (r.array()?, r.u32()?);
            let mut body = Reader(r.take(usize::from(words) * 4)?);
            let value = match (kind, body.0) {
                (0, _) => LocatorValue::Address(body.address()?),
                (1, _) => LocatorValue::Esp(body.u32()?, body.address()?),
                (2, [_, _, UDP, ..]) => {
                    let (port, [_, kind], priority) = (body.u16()?, body.array()?, body.u32()?);
                    let (spi, address) = (body.u32()?, SocketAddr::new(body.address()?, port));
                    LocatorValue::Transport(
                        spi,
                        Candidate { address, kind: CandidateKind(kind), priority },
                    )
                }
                _ => LocatorValue::Other(kind, body.rest()),
            };
            locators.push(body.finish(Locator {
                traffic_type,
                preferred: flags & 1 == 1,
                lifetime,
                value,
            })?);
        }
        Some(Self(locators))
    }

    fn write(&self, out: &mut Vec<u8>) {
        for locator in &self.0 {
            let (kind, body) = match locator.value {
                LocatorValue::Address(address) => (0, as_ipv6(address).to_vec()),
                LocatorValue::Esp(spi, address) => {
                    (1, [&spi.to_be_bytes()[..], &as_ipv6(address)].concat())
                }
                LocatorValue::Transport(spi, Candidate { address, kind, priority }) => {
                    let [high, low] = address.port().to_be_bytes();
                    let words =
                        [[high, low, UDP, kind.0], priority.to_be_bytes(), spi.to_be_bytes()];
                    (2, [words.as_flattened(), &as_ipv6(address.ip())].concat())
                }
                LocatorValue::Other(kind, body) => (kind, body.to_vec()),
            };
            out.extend([
                locator.traffic_type,
                kind,
                (body.len() / 4) as u8,
                locator.preferred.into(),
            ]);
            out.extend(locator.lifetime.to_be_bytes());
            out.extend(body);
        }
    }
}
