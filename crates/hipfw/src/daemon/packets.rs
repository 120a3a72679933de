//! From a logged packet to its verdict, and on.

use crate::{Refusal, Side};
use anyhow::Result;
use hip_config::policy::Denial;
use hip_control::journal::Importance;
use hip_wire::codec::packet::Packet;
use tracing::debug;

use super::Daemon;
use crate::kernel::datagram::Datagram;
use crate::kernel::log::Logged;

impl Daemon {
    /// Fails only if the kernel's tables cannot be kept right.
    pub(super) fn handle_packet(&mut self, logged: &Logged) -> Result<()> {
        let datagram = Datagram::parse(logged, self.config.port, &mut self.fragments);
        let parsed = match &datagram {
            Ok(None) => return Ok(()),
            Ok(Some(datagram)) => datagram.packet().map(|packet| (datagram, packet)),
            Err(reason) => Err(*reason),
        };
        let Ok((datagram, packet)) = parsed.inspect_err(|reason| self.count_drop(reason.label()))
        else {
            return Ok(());
        };
        let is_client = logged.direction.clients();
        let crossing =
            [0, 1].map(|end| Side { address: datagram.addresses[end], is_client: is_client[end] });
        let verdict = self.judge.judge(self.time(), crossing, &packet);
        let Ok(passage) = verdict.inspect_err(|&refusal| self.refuse(datagram, &packet, refusal))
        else {
            return Ok(());
        };
        self.apply_changes()?;
        match self.resender.send(datagram, passage, logged.bridged.as_ref()) {
            Ok(()) => self.passed += 1,
            Err(error) => {
                self.count_drop("send_failed");
                if self.journal.may_log() {
                    debug!("cannot send a packet on to {}: {error}", datagram.addresses[1]);
                }
            }
        }
        Ok(())
    }

    pub(super) fn count_drop(&mut self, label: &'static str) {
        *self.dropped.entry(label).or_default() += 1;
    }

    fn refuse(&mut self, datagram: &Datagram, packet: &Packet<'_>, refusal: Refusal) {
        self.count_drop(refusal.label());
        if matches!(
            refusal,
            Refusal::Denied(_, Denial::NotSubscribed | Denial::Expired | Denial::ListExpired)
        ) {
            self.feed.request_refresh();
        }
        let is_receiver = matches!(refusal, Refusal::Denied(hit, _) if hit != packet.sender());
        let (hit, end) = if is_receiver { (packet.receiver(), 1) } else { (packet.sender(), 0) };
        let (address, port) =
            (datagram.addresses[end], datagram.ports.map_or(0, |ports| ports[end]));
        let is_news = self.journal.note_refusal(hit, (address, port).into(), refusal);
        let importance = if is_news { Importance::Notable } else { Importance::Routine };
        let message = format!(
            "{} {} {address}: {refusal}",
            packet.kind(),
            if is_receiver { "to" } else { "from" }
        );
        self.journal.publish(importance, "refused", Some((hit, None)), message);
    }
}
