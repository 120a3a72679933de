//! What a part of a session borrows in order to send UPDATEs.

use alloc::vec::Vec;

use super::delivery::{Answer, Delivery, Paths};
use super::outbox::Request;
use super::{Outbox, Purpose};
use crate::codec::packet::{Builder, PacketType};
use crate::codec::param::{EchoRequestSigned, Seq};
use crate::endpoint::channel::Channel;
use crate::endpoint::client::Requester;
use crate::endpoint::host::Host;
use crate::endpoint::server::Registrar;
use crate::endpoint::session::keys::Keys;
use crate::endpoint::session::liveness::Liveness;
use crate::{Error, Transmit};

/// A bundle of arguments, which lives for one call.
pub(crate) struct Context<'a> {
    pub(crate) host: &'a mut Host,
    pub(crate) channel: &'a Channel,
    pub(crate) keys: &'a mut Keys,
    pub(crate) outbox: &'a mut Outbox,
    pub(crate) liveness: &'a mut Liveness,
    pub(crate) requester: &'a mut Requester,
    pub(crate) registrar: &'a mut Registrar,
}

impl Context<'_> {
    pub(crate) fn new_update(&self) -> Builder {
        self.channel.start(self.host, PacketType::UPDATE)
    }

    /// Adds SEQ, sends the UPDATE until it is acknowledged, and returns it.
    pub(crate) fn send(
        &mut self,
        paths: Paths,
        update: &mut Builder,
        purpose: Purpose,
        delivery: Delivery,
    ) -> Result<Vec<u8>, Error> {
        let nonce = (delivery.answer != Answer::Ack).then(|| self.host.crypto.random_array());
        if let Some(nonce) = &nonce {
            update.push(&EchoRequestSigned(nonce));
        }
        // No other UPDATE may begin during a rekey (RFC 7402 §6.8), so each one restarts it.
        let offered_spi =
            if delivery.stands_alone { None } else { self.keys.describe_rekey(update) };
        if !delivery.has_exact_length && !delivery.stands_alone {
            self.host.add_host_id(update);
            if offered_spi.is_none() {
                update.push(&self.keys.unchanged_info());
            }
        }
        let id = self.outbox.next_id();
        let packet = self.channel.seal(self.host, update.push(&Seq(id)))?;
        let request = Request {
            id,
            purpose,
            delivery,
            packet: packet.clone(),
            offered_spi,
            sent_at: self.host.now,
        };
        self.emit(paths, &request);
        self.outbox.insert(
            paths,
            request,
            nonce.filter(|_| delivery.answer != Answer::OptionalNonce),
        );
        Ok(packet)
    }

    /// Sends another copy.
    pub(crate) fn retransmit(&mut self, paths: Paths, request: &Request<Purpose>) {
        self.emit(paths, request);
        self.outbox.record_copy(self.host.now, paths, request);
    }

    fn emit(&mut self, paths: Paths, request: &Request<Purpose>) {
        let Some(path) = request.delivery.path(paths) else { return };
        let mut transmit = Transmit::new(self.channel.peer, path, &request.packet);
        transmit.may_fragment = !request.delivery.has_exact_length;
        if path == paths.current {
            self.liveness.sent_anything(self.host.now);
        }
        self.host.events.transmit(transmit);
    }
}
