//! Registration and rendezvous (RFC 8003 §4, RFC 8004 §4.2).

use alloc::vec::Vec;
use core::net::{IpAddr, Ipv6Addr};
use core::time::Duration;

use super::{ParamType, Parameter, as_ipv6};
use crate::{RegFailure, RegType};

/// The lifetime of a registration (RFC 8003 §4.1). A value v stands for 2^((v - 64) / 8) seconds,
/// except that zero stands for no time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RegLifetime(pub u8);

impl RegLifetime {
    /// Cancels a registration.
    pub const ZERO: Self = Self(0);

    /// Decodes the lifetime.
    pub fn duration(self) -> Duration {
        const EIGHTH_ROOTS: [u64; 8] = [
            1_000_000, 1_090_508, 1_189_207, 1_296_840, 1_414_214, 1_542_211, 1_681_793, 1_834_008,
        ];
        let micros = EIGHTH_ROOTS[usize::from(self.0 % 8)] << (self.0 / 8) >> 8;
        Duration::from_micros(if self == Self::ZERO { 0 } else { micros })
    }
}

/// REG_INFO: the services that a registrar offers (RFC 8003 §4.2).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RegInfo {
    /// The shortest lifetime that it grants.
    pub min_lifetime: RegLifetime,
    /// The longest lifetime that it grants.
    pub max_lifetime: RegLifetime,
    /// The services on offer.
    pub types: Vec<RegType>,
}

impl Parameter<'_> for RegInfo {
    const TYPE: ParamType = ParamType::REG_INFO;

    fn read(contents: &[u8]) -> Option<Self> {
        let (&[min, max], types) = contents.split_first_chunk()?;
        Some(Self {
            min_lifetime: RegLifetime(min),
            max_lifetime: RegLifetime(max),
            types: types.iter().copied().map(RegType).collect(),
        })
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend([self.min_lifetime.0, self.max_lifetime.0]);
        out.extend(self.types.iter().map(|kind| kind.0));
    }
}

macro_rules! registration_parameter {
    ($(#[$doc:meta])* $name:ident($first:ident) = $kind:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub struct $name(pub $first, pub Vec<RegType>);

        impl Parameter<'_> for $name {
            const TYPE: ParamType = ParamType::$kind;

            fn read(contents: &[u8]) -> Option<Self> {
                let (&first, types) = contents.split_first()?;
                Some(Self($first(first), types.iter().copied().map(RegType).collect()))
            }

            fn write(&self, out: &mut Vec<u8>) {
                out.push(self.0.0);
                out.extend(self.1.iter().map(|kind| kind.0));
            }
        }
    };
}

registration_parameter! {
    /// REG_REQUEST: for how long a host asks to register, and for which services (RFC 8003 §4.3).
    RegRequest(RegLifetime) = REG_REQUEST
}

registration_parameter! {
    /// REG_RESPONSE: for how long a registrar grants which services (RFC 8003 §4.4).
    RegResponse(RegLifetime) = REG_RESPONSE
}

registration_parameter! {
    /// REG_FAILED: why a registrar refuses which services (RFC 8003 §4.5).
    RegFailed(RegFailure) = REG_FAILED
}

/// FROM: the source address of a packet that a rendezvous server forwards (RFC 8004 §4.2.2).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RvsFrom(pub IpAddr);

impl Parameter<'_> for RvsFrom {
    const TYPE: ParamType = ParamType::FROM;

    fn read(contents: &[u8]) -> Option<Self> {
        Some(Self(Ipv6Addr::from(<[u8; 16]>::try_from(contents).ok()?).to_canonical()))
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend(as_ipv6(self.0));
    }
}

/// A private extension: the UDP port that goes with FROM, or zero for raw IP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FromPort(pub(crate) u16);

impl Parameter<'_> for FromPort {
    const TYPE: ParamType = ParamType::FROM_PORT;

    fn read(contents: &[u8]) -> Option<Self> {
        Some(Self(u16::from_be_bytes(contents.try_into().ok()?)))
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.0.to_be_bytes());
    }
}

/// VIA_RVS: the rendezvous servers that forwarded the packet being answered (RFC 8004 §4.2.3).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ViaRvs(pub Vec<IpAddr>);

impl Parameter<'_> for ViaRvs {
    const TYPE: ParamType = ParamType::VIA_RVS;

    fn read(contents: &[u8]) -> Option<Self> {
        let addresses = contents.chunks(16).map(|address| Some(RvsFrom::read(address)?.0));
        addresses.collect::<Option<_>>().map(Self)
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.0.iter().copied().flat_map(as_ipv6));
    }
}
