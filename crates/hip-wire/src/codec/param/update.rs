//! The parameters of UPDATE, NOTIFY and CLOSE.

use alloc::vec::Vec;

use super::reader::Reader;
use super::{ParamType, Parameter, number_parameter, opaque_parameter};
use crate::NotifyType;

/// ESP_INFO: the SPI on which the sender wants to receive (RFC 7402 §5.1.1).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EspInfo {
    /// The offset in KEYMAT, in bytes, from which the ESP keys are drawn.
    pub keymat_index: u16,
    /// The SPI that is replaced. It is zero in the base exchange.
    pub old_spi: u32,
    /// The SPI to use from now on. It equals `old_spi` when nothing changes.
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

number_parameter! {
    /// SEQ: the Update ID of an UPDATE that must be acknowledged (RFC 7401 §5.2.16).
    Seq = SEQ
}

/// ACK: the Update IDs of one or more received UPDATEs (RFC 7401 §5.2.17).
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

/// NOTIFICATION: an error or a status (RFC 7401 §5.2.19).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Notification<'a> {
    /// The Notify Message Type.
    pub kind: NotifyType,
    /// The Notification Data, whose meaning depends on `kind`.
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
    /// ECHO_REQUEST_SIGNED: bytes to be echoed under the MAC and signature (RFC 7401 §5.2.20).
    EchoRequestSigned = ECHO_REQUEST_SIGNED
}

opaque_parameter! {
    /// ECHO_REQUEST_UNSIGNED: bytes to be echoed after the signature (RFC 7401 §5.2.21). It may be repeated.
    EchoRequestUnsigned = ECHO_REQUEST_UNSIGNED
}

opaque_parameter! {
    /// ECHO_RESPONSE_SIGNED: the answer to [`EchoRequestSigned`] (RFC 7401 §5.2.22).
    EchoResponseSigned = ECHO_RESPONSE_SIGNED
}

opaque_parameter! {
    /// ECHO_RESPONSE_UNSIGNED: the answer to [`EchoRequestUnsigned`] (RFC 7401 §5.2.23).
    EchoResponseUnsigned = ECHO_RESPONSE_UNSIGNED
}
