//! Relays and connectivity checks (RFC 9028 §5).

use alloc::vec::Vec;
use core::net::SocketAddr;

use super::reader::Reader;
use super::{ParamType, Parameter, UDP, as_ipv6, number_parameter};

macro_rules! address_parameter {
    ($(#[$doc:meta])* $name:ident = $kind:ident) => {
        $(#[$doc])*
        ///
        /// Port zero stands for plain IP, and any other for UDP.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $name(pub SocketAddr);

        impl Parameter<'_> for $name {
            const TYPE: ParamType = ParamType::$kind;

            fn read(contents: &[u8]) -> Option<Self> {
                let mut r = Reader(contents);
                let (port, [protocol, _], address) = (r.u16()?, r.array()?, r.address()?);
                r.finish(Self(SocketAddr::new(address, port))).filter(|_| protocol == protocol_of(port))
            }

            fn write(&self, out: &mut Vec<u8>) {
                out.extend(self.0.port().to_be_bytes());
                out.extend([protocol_of(self.0.port()), 0]);
                out.extend(as_ipv6(self.0.ip()));
            }
        }
    };
}

fn protocol_of(port: u16) -> u8 {
    if port == 0 { 0 } else { UDP }
}

address_parameter! {
    /// REG_FROM: the address from which a relay server sees its client (RFC 9028 §5.6).
    RegFrom = REG_FROM
}

address_parameter! {
    /// RELAY_FROM: the source address of a packet that a relay server forwards (RFC 9028 §5.6).
    RelayFrom = RELAY_FROM
}

address_parameter! {
    /// RELAY_TO: the address to which the relay server is to forward this packet (RFC 9028 §5.6).
    RelayTo = RELAY_TO
}

address_parameter! {
    /// RELAYED_ADDRESS: the address at which a data relay receives for its client (RFC 9028 §5.12).
    RelayedAddress = RELAYED_ADDRESS
}

address_parameter! {
    /// MAPPED_ADDRESS: the source address of the connectivity check being answered (RFC 9028 §5.12).
    MappedAddress = MAPPED_ADDRESS
}

number_parameter! {
    /// TRANSACTION_PACING: the least time between two connectivity checks, in milliseconds
    /// (RFC 9028 §5.5).
    TransactionPacing = TRANSACTION_PACING
}

number_parameter! {
    /// CANDIDATE_PRIORITY: the priority of the address that a connectivity check comes from
    /// (RFC 9028 §5.14).
    CandidatePriority = CANDIDATE_PRIORITY
}

/// NOMINATE: selects the path of this connectivity check for data (RFC 9028 §5.15).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Nominate;

impl Parameter<'_> for Nominate {
    const TYPE: ParamType = ParamType::NOMINATE;

    fn read(contents: &[u8]) -> Option<Self> {
        (contents.len() == 4).then_some(Self)
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend([0; 4]);
    }
}

/// RELAY_FIRST, of our own: ESP may take the path of this packet, even through a relay's control port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RelayFirst;

impl Parameter<'_> for RelayFirst {
    const TYPE: ParamType = ParamType::RELAY_FIRST;

    fn read(_: &[u8]) -> Option<Self> {
        Some(Self)
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend([0; 4]);
    }
}

number_parameter! {
    /// DUMMY_AFTER, of our own: asks a relay for one ESP dummy after so many milliseconds.
    DummyAfter = DUMMY_AFTER
}

/// PEER_PERMISSION: the ESP that a client lets its data relay forward (RFC 9028 §5.13).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PeerPermission(pub Vec<Permission>);

/// One entry of a [`PeerPermission`] (RFC 9028 §5.13).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Permission {
    /// The client's relayed address.
    pub relayed: SocketAddr,
    /// The peer's address, as the relay sees it.
    pub peer: SocketAddr,
    /// The SPI on which the client sends.
    pub outbound_spi: u32,
    /// The SPI on which the client receives.
    pub inbound_spi: u32,
}

impl Parameter<'_> for PeerPermission {
    const TYPE: ParamType = ParamType::PEER_PERMISSION;

    fn read(contents: &[u8]) -> Option<Self> {
        let (mut r, mut permissions) = (Reader(contents), Vec::new());
        while permissions.is_empty() || !r.0.is_empty() {
            let (relayed_port, peer_port) = (r.u16()?, r.u16()?);
            let [UDP, _, _, _] = r.array()? else { return None };
            permissions.push(Permission {
                relayed: SocketAddr::new(r.address()?, relayed_port),
                peer: SocketAddr::new(r.address()?, peer_port),
                outbound_spi: r.u32()?,
                inbound_spi: r.u32()?,
            });
        }
        Some(Self(permissions))
    }

    fn write(&self, out: &mut Vec<u8>) {
        for &Permission { relayed, peer, outbound_spi, inbound_spi } in &self.0 {
            out.extend([relayed.port(), peer.port()].map(u16::to_be_bytes).as_flattened());
            out.extend([UDP, 0, 0, 0]);
            out.extend([relayed.ip(), peer.ip()].map(as_ipv6).as_flattened());
            out.extend([outbound_spi, inbound_spi].map(u32::to_be_bytes).as_flattened());
        }
    }
}
