//! The addresses at which a host can be reached (RFC 8046 §4).

use alloc::vec::Vec;
use core::net::{IpAddr, Ipv6Addr};

use super::reader::Reader;
use super::{ParamType, Parameter};

/// A host's addresses. Each set replaces the one before.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LocatorSet<'a>(pub Vec<Locator<'a>>);

/// One entry of a [`LocatorSet`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Locator<'a> {
    /// What it serves: 0 both, 1 HIP alone, 2 data alone.
    pub traffic_type: u8,
    /// Whether the sender wants to receive here.
    pub preferred: bool,
    /// In seconds; `u32::MAX` is for ever.
    pub lifetime: u32,
    /// The locator itself.
    pub value: LocatorValue<'a>,
}

/// The forms of a locator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LocatorValue<'a> {
    /// Type 0.
    Address(IpAddr),
    /// Type 1: an inbound SPI and an address.
    Esp(u32, IpAddr),
    /// Any other type, and its contents: up to 255 words of four bytes.
    Other(u8, &'a [u8]),
}

impl LocatorValue<'_> {
    /// The IP address, if this form has one.
    pub fn address(self) -> Option<IpAddr> {
        match self {
            Self::Address(address) | Self::Esp(_, address) => Some(address),
            Self::Other(..) => None,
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
            let address =
                |body: &mut Reader<'_>| Some(Ipv6Addr::from(body.array::<16>()?).to_canonical());
            let value = match kind {
                0 => LocatorValue::Address(address(&mut body)?),
                1 => LocatorValue::Esp(body.u32()?, address(&mut body)?),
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

/// IPv4 is written as `::ffff:a.b.c.d`.
pub(crate) fn as_ipv6(address: IpAddr) -> [u8; 16] {
    match address {
        IpAddr::V4(v4) => v4.to_ipv6_mapped().octets(),
        IpAddr::V6(v6) => v6.octets(),
    }
}
