//! The SEQ and ACK of a received UPDATE, compared with what we have seen and sent (RFC 7401 §6.12).

use alloc::vec::Vec;

use super::inbox::Inbox;
use super::outbox::Outbox;
use crate::codec::packet::{Packet, ParseError};
use crate::codec::param::{Ack, EchoResponseSigned, ParamType, Seq};
use crate::{DropReason, Path};

pub(crate) struct Sequencing {
    pub(crate) id: Option<u32>,
    /// The same, unless it has been processed.
    pub(crate) new_id: Option<u32>,
    /// The ids of the outstanding UPDATEs that it acknowledges.
    pub(crate) acks: Vec<u32>,
}

impl Sequencing {
    pub(crate) fn read<P: Copy + PartialEq>(
        update: &Packet<'_>,
        arrival: Path,
        inbox: &Inbox,
        outbox: &Outbox<P>,
    ) -> Result<Self, DropReason> {
        let (id, ack) = (update.get()?.map(|Seq(id)| id), update.get::<Ack>()?);
        if id.is_none() && ack.is_none() {
            return Err(ParseError::Missing(ParamType::SEQ).into());
        }
        let echo = update.get::<EchoResponseSigned<'_>>()?.map(|echo| echo.0);
        let mut acks = ack.map_or_else(Vec::new, |ack| ack.0);
        acks.retain(|&id| outbox.awaits(id, echo, arrival));
        Ok(Self { id, new_id: id.filter(|&id| inbox.is_new(id)), acks })
    }
}
