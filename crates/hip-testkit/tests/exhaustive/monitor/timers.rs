//! What one host is waiting for, and whether a timer will end that wait.

use hip_wire::codec::packet::{Packet, PacketType};
use hip_wire::codec::param::EspInfo;
use hip_wire::{Event, Hit, Instant, State};

use super::{Verdict, ensure};

#[derive(Default)]
pub(super) struct Timers {
    /// So that a repeated offer counts as no new exchange or rekey.
    offered_spis: Vec<u32>,
    i2s: usize,
    is_rekeying: bool,
    is_path_unverified: bool,
    wait: Option<&'static str>,
}

impl Timers {
    pub(super) fn event(&mut self, own_peer: Hit, event: &Event) {
        match *event {
            Event::InstallOutbound { peer, .. } if peer == own_peer => self.is_rekeying = false,
            Event::PathChanged { peer, path, is_verified, .. } if peer == own_peer => {
                self.is_path_unverified = path.is_some() && !is_verified
            }
            Event::Closed { peer, .. } if peer == own_peer => {
                (self.is_rekeying, self.is_path_unverified) = (false, false)
            }
            _ => {}
        }
    }

    pub(super) fn sent(&mut self, packet: &Packet<'_>) {
        if let Ok(Some(EspInfo { old_spi, new_spi, .. })) = packet.get()
            && old_spi != new_spi
            && !self.offered_spis.contains(&new_spi)
        {
            self.offered_spis.push(new_spi);
            self.i2s += usize::from(packet.kind() == PacketType::I2);
            self.is_rekeying |= packet.kind() == PacketType::UPDATE;
        }
    }

    pub(super) fn expect_rekey(&mut self) {
        self.is_rekeying = true;
    }

    /// A timer after `latest`, such as the idle timeout, counts as none.
    pub(super) fn idle(
        &mut self,
        latest: Instant,
        (state, deadline): (State, Option<Instant>),
        has_queued_data: bool,
    ) -> Verdict {
        self.wait = match state {
            State::I1Sent | State::I2Sent | State::R2Sent => Some("an exchange"),
            State::Closing | State::Closed => Some("the end of a close"),
            State::Failed => Some("a new attempt"),
            _ if self.is_rekeying => Some("a rekey"),
            _ if self.is_path_unverified => Some("the check of an address"),
            _ => has_queued_data.then_some("a way to send its data"),
        };
        let Some(wait) = self.wait else { return Ok(()) };
        let has_timer = deadline.is_some_and(|at| at <= latest);
        ensure!(has_timer, Timers, "is {state}, and waits for {wait} with no timer");
        Ok(())
    }

    pub(super) fn i2s(&self) -> usize {
        self.i2s
    }

    pub(super) fn wait(&self) -> Option<&'static str> {
        self.wait
    }
}
