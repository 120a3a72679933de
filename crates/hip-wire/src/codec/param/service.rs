//! Registration and rendezvous (RFC 8003 §4, RFC 8004 §4.2).

use alloc::vec::Vec;
use core::net::{IpAddr, Ipv6Addr};
use core::time::Duration;

use super::{ParamType, Parameter, as_ipv6};
use crate::{RegFailure, RegType};

/// 2^((v - 64) / 8) seconds, or for zero none at all (RFC 8003 §4.1).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RegLifetime(pub u8);

impl RegLifetime {
    /// Cancels a registration.
    pub const ZERO: Self = Self(0);

    /// The time that it stands for.
    pub fn duration(self) -> Duration {
        const EIGHTH_ROOTS: [u64; 8] = [
            1_000_000, 1_090_508, 1_189_207, 1_296_840, 1_414_214, 1_542_211, 1_681_793, 1_834_008,
        ];
        let micros = EIGHTH_ROOTS[usize::from(self.0 % 8)] << (self.0 / 8) >> 8;
        Duration::from_micros(if self == Self::ZERO { 0 } else { micros })
    }
}

/// The services that a registrar offers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RegInfo {
    /// The shortest lifetime that it grants.
    pub min_lifetime: RegLifetime,
    /// The longest.
    pub max_lifetime: RegLifetime,
    /// The services.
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
    /// The services that a host asks for, and for how long.
    RegRequest(RegLifetime) = REG_REQUEST
}

registration_parameter! {
    /// The services that a registrar grants, and for how long.
    RegResponse(RegLifetime) = REG_RESPONSE
}

registration_parameter! {
    /// The services that a registrar refuses, and why.
    RegFailed(RegFailure) = REG_FAILED
}

/// FROM: where a packet came from, as a rendezvous server saw it.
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

/// Ours: the UDP port that goes with FROM, or zero for raw IP.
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

/// The rendezvous servers that the packet being answered came through.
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
