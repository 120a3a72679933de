//! CLOSE and CLOSE_ACK (RFC 7401 §6.14, §6.15).

use alloc::vec::Vec;
use core::time::Duration;

use super::channel::{Channel, Echoes};
use super::host::Host;
use super::rtt::{RESPONSE_TIMEOUT, Rtt};
use super::timing::{Retry, RetryStep, exchange_timeouts};
use super::{Event, State};
use crate::codec::packet::{Packet, PacketType};
use crate::codec::param::{EchoRequestSigned, EchoResponseSigned};
use crate::time::earliest;
use crate::{DropReason, Hit, Instant, Path, RateLimiter};

/// How long the keys are kept to answer a repeated CLOSE, at least.
const CLOSED_LIFETIME: Duration = Duration::from_secs(10);

/// What remains of an association once its ESP keys are gone.
pub(super) struct Closing {
    channel: Channel,
    /// The path of the session, and then others for when that does not answer (RFC 9028 §4.11).
    paths: Vec<Path>,
    rtt: Rtt,
    ours: Option<SentClose>,
    theirs: Option<AnsweredClose>,
}

struct SentClose {
    nonce: [u8; 16],
    packet: Vec<u8>,
    retry: Retry,
}

struct AnsweredClose {
    ack: Vec<u8>,
    repeats: RateLimiter,
    expires: Instant,
}

/// Verifies a CLOSE, and makes its CLOSE_ACK.
pub(super) fn acknowledge(
    host: &mut Host,
    channel: &Channel,
    close: &Packet<'_>,
) -> Result<Vec<u8>, DropReason> {
    close.require::<EchoRequestSigned<'_>>()?;
    channel.verify(host, close)?;
    let mut ack = channel.start(host, PacketType::CLOSE_ACK);
    Echoes::requested_in(close)?.answer_in(&mut ack);
    Ok(channel.seal(host, &mut ack)?)
}

/// Sends our CLOSE, from another address if we have lost that of the path.
fn send(host: &mut Host, peer: Hit, mut path: Path, close: &[u8]) {
    if host.network.first_hop_mtu(path).is_none() {
        path.local = host.network.source_for(path.remote).unwrap_or(path.local);
    }
    host.events.send(peer, path, close);
}

impl Closing {
    /// Sends CLOSE.
    pub(super) fn begin(host: &mut Host, channel: Channel, paths: Vec<Path>, rtt: Rtt) -> Self {
        let nonce = host.crypto.random_array();
        let mut close = channel.start(host, PacketType::CLOSE);
        let ours = match channel.seal(host, close.push(&EchoRequestSigned(&nonce))) {
            Ok(packet) => {
                paths.iter().take(1).for_each(|&path| send(host, channel.peer, path, &packet));
                Some(SentClose {
                    nonce,
                    packet,
                    retry: Retry::new(host.now, exchange_timeouts(rtt).0),
                })
            }
            Err(_) => {
                host.events.push(Event::CloseFinished { peer: channel.peer, acknowledged: false });
                None
            }
        };
        Self { channel, paths, rtt, ours, theirs: None }
    }

    /// Sends the answer to the peer's CLOSE.
    pub(super) fn answer(
        host: &mut Host,
        channel: Channel,
        path: Path,
        rtt: Rtt,
        ack: Vec<u8>,
    ) -> Self {
        let mut closing = Self { channel, paths: Vec::new(), rtt, ours: None, theirs: None };
        closing.send_ack(host, path, ack);
        closing
    }

    pub(super) fn channel(&self) -> &Channel {
        &self.channel
    }

    /// `None` once nothing is left to do.
    pub(super) fn state(&self) -> Option<State> {
        match (&self.ours, &self.theirs) {
            (_, Some(_)) => Some(State::Closed),
            (Some(_), None) => Some(State::Closing),
            (None, None) => None,
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        earliest([
            self.ours.as_ref().map(|ours| ours.retry.deadline()),
            self.theirs.as_ref().map(|theirs| theirs.expires),
        ])
    }

    pub(super) fn handle_close(
        &mut self,
        host: &mut Host,
        close: &Packet<'_>,
        path: Path,
    ) -> Result<(), DropReason> {
        let Some(theirs) = &mut self.theirs else {
            let ack = acknowledge(host, &self.channel, close)?;
            self.send_ack(host, path, ack);
            return Ok(());
        };
        self.channel.verify_mac(close)?;
        let EchoRequestSigned(nonce) = close.require()?;
        if !theirs.repeats.allows(host.now) {
            return Err(DropReason::Replayed);
        }
        if Packet::parse(&theirs.ack)?.require() == Ok(EchoResponseSigned(nonce)) {
            host.events.send(self.channel.peer, path, &theirs.ack);
            return Err(DropReason::Replayed);
        }
        // The peer has tried again with a new nonce, and takes no answer to the old (§5.3.7).
        theirs.ack = acknowledge(host, &self.channel, close)?;
        host.events.send(self.channel.peer, path, &theirs.ack);
        Ok(())
    }

    pub(super) fn handle_close_ack(
        &mut self,
        host: &mut Host,
        ack: &Packet<'_>,
    ) -> Result<(), DropReason> {
        let ours = self.ours.as_ref().ok_or(DropReason::Unexpected)?;
        if ack.require::<EchoResponseSigned<'_>>()?.0 != ours.nonce {
            return Err(DropReason::BadEcho);
        }
        self.channel.verify(host, ack)?;
        self.finish(host, true);
        Ok(())
    }

    pub(super) fn handle_timeout(&mut self, host: &mut Host) {
        self.theirs.take_if(|theirs| theirs.expires <= host.now);
        let Some(ours) = &mut self.ours else { return };
        let ((_, longest), limit) =
            (exchange_timeouts(self.rtt), self.rtt.response_time(RESPONSE_TIMEOUT));
        match ours.retry.step(host.now, longest, limit) {
            RetryStep::Wait => {}
            RetryStep::Resend => self
                .paths
                .iter()
                .for_each(|&path| send(host, self.channel.peer, path, &ours.packet)),
            RetryStep::GiveUp => self.finish(host, false),
        }
    }

    /// Stops sending our CLOSE.
    pub(super) fn finish(&mut self, host: &mut Host, acknowledged: bool) {
        if self.ours.take().is_some() {
            host.events.push(Event::CloseFinished { peer: self.channel.peer, acknowledged });
        }
    }

    fn send_ack(&mut self, host: &mut Host, path: Path, ack: Vec<u8>) {
        host.events.send(self.channel.peer, path, &ack);
        let repeats = RateLimiter::new(Duration::from_millis(200), 4);
        self.theirs = Some(AnsweredClose {
            ack,
            repeats,
            expires: host.now + self.rtt.response_time(CLOSED_LIFETIME),
        });
    }
}
