//! The parameters that keep an association going.

use alloc::vec::Vec;

use super::reader::Reader;
use super::{ParamType, Parameter, opaque_parameter};
use crate::NotifyType;

/// The SPI on which the sender wants to receive (RFC 7402 §5.1.1).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EspInfo {
    /// Where in KEYMAT the keys lie.
    pub keymat_index: u16,
    /// The SPI until now; zero in the base exchange.
    pub old_spi: u32,
    /// The SPI from now on. Equal to `old_spi` when nothing changes.
    pub new_spi: u32,
}

impl Parameter<'_> for EspInfo {
    const TYPE: ParamType = ParamType::ESP_INFO;

    fn read(contents: &[u8]) -> Option<Self> {
        let mut r = Reader(contents.get(2..)?);
        let info = Self { keymat_index: r.u16()?, old_spi: r.u32()?, new_spi: r.u32()? };
        r.finish(info)
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend([0; 2]);
        out.extend(self.keymat_index.to_be_bytes());
        out.extend(self.old_spi.to_be_bytes());
        out.extend(self.new_spi.to_be_bytes());
    }
}

/// The id of an UPDATE that wants an ACK (RFC 7401 §5.2.16).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seq(pub u32);

impl Parameter<'_> for Seq {
    const TYPE: ParamType = ParamType::SEQ;

    fn read(contents: &[u8]) -> Option<Self> {
        Some(Self(u32::from_be_bytes(contents.try_into().ok()?)))
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.0.to_be_bytes());
    }
}

/// The ids of one or more received UPDATEs (RFC 7401 §5.2.17).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ack(pub Vec<u32>);

impl Parameter<'_> for Ack {
    const TYPE: ParamType = ParamType::ACK;

    fn read(contents: &[u8]) -> Option<Self> {
        match contents.as_chunks() {
            (ids @ [_, ..], []) => {
                Some(Self(ids.iter().copied().map(u32::from_be_bytes).collect()))
            }
            _ => None,
        }
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.0.iter().flat_map(|id| id.to_be_bytes()));
    }
}

/// An error or a status (RFC 7401 §5.2.19).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Notification<'a> {
    /// What it reports.
    pub kind: NotifyType,
    /// Details, which depend on `kind`.
    pub data: &'a [u8],
}

impl<'a> Parameter<'a> for Notification<'a> {
    const TYPE: ParamType = ParamType::NOTIFICATION;

    fn read(contents: &'a [u8]) -> Option<Self> {
        let mut r = Reader(contents.get(2..)?);
        Some(Self { kind: NotifyType(r.u16()?), data: r.rest() })
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend([0; 2]);
        out.extend(self.kind.0.to_be_bytes());
        out.extend_from_slice(self.data);
    }
}

opaque_parameter! {
    /// Bytes to be echoed under the MAC and signature (RFC 7401 §5.2.20).
    EchoRequestSigned = ECHO_REQUEST_SIGNED
}

opaque_parameter! {
    /// Bytes to be echoed after the signature (RFC 7401 §5.2.21). May be repeated.
    EchoRequestUnsigned = ECHO_REQUEST_UNSIGNED
}

opaque_parameter! {
    /// The answer to [`EchoRequestSigned`] (RFC 7401 §5.2.22).
    EchoResponseSigned = ECHO_RESPONSE_SIGNED
}

opaque_parameter! {
    /// The answer to [`EchoRequestUnsigned`] (RFC 7401 §5.2.23).
    EchoResponseUnsigned = ECHO_RESPONSE_UNSIGNED
}
