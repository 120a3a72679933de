//! How each run ends: the faults stop, and the hosts must come to agree.

use std::time::Duration;

use hip_testkit::sim::{A, B, HUB, millis, secs};
use hip_wire::{PathReason, State};

use crate::monitor::{Verdict, ensure};
use crate::step::{Action, NAMES, Step};
use crate::world::World;

/// With no timer due this soon, nothing is being retransmitted.
const CALM: Duration = secs(2);

impl World<'_> {
    pub(crate) fn converge(&mut self) -> Verdict {
        self.release_delayed()?;
        let limit = self.monitors.max_wait();

        // First with no traffic, which would repair what the protocol has left undone.
        let is_settled = |it: &Self| it.is_at_rest() && (it.agree() || it.are_closed());
        self.run_until(limit, |it| is_settled(it) || (it.may_be_half_open && it.is_at_rest()))?;
        // A host that is left alone with an association learns of it from its own traffic.
        if !self.may_be_half_open {
            self.check_waits()?;
            ensure!(is_settled(self), Agreement, "the hosts stay apart: {}", self.views());
        }

        // Between hosts that agree, the first message must get through with no retransmission.
        let tries = if self.agree() && !self.may_be_half_open { 1 } else { limit.as_secs() };
        let flows =
            |it: &Self| [A, B].iter().all(|&by| it.monitors.delivery.has_latest_arrived(by));
        for _ in 0..tries {
            for host in [A, B] {
                self.trace.step(self.now, Step::Act(Action::Send(host, 8)));
                self.act(Action::Send(host, 8))?;
            }
            if self.run_until(if tries == 1 { millis(50) } else { secs(1) }, flows)? {
                break;
            }
        }
        ensure!(flows(self), Agreement, "data does not flow both ways: {}", self.views());

        let has_spare_keys = |it: &Self| [A, B].iter().any(|&host| it.hosts[host].has_spare_keys());
        self.run_until(limit, |it| it.is_at_rest() && it.agree() && !has_spare_keys(it))?;
        self.check_waits()?;
        ensure!(self.agree(), Agreement, "data flows, but the hosts differ: {}", self.views());
        ensure!(!has_spare_keys(self), KeyLimits, "old keys stay after the new have carried data");
        Ok(())
    }

    /// Whether both are established, on the same SPIs and the same path.
    pub(crate) fn agree(&self) -> bool {
        [(A, B), (B, A)].into_iter().all(|(host, peer)| {
            let (host, peer) = (&self.hosts[host], &self.hosts[peer]);
            let (Some(ours), Some(theirs)) = (host.status(), peer.status()) else { return false };
            let is_relayed = matches!(theirs.path_reason, PathReason::Relayed { .. });
            let next_hop = if is_relayed { &self.hosts[HUB] } else { peer };
            host.state() == State::Established
                && ours.outbound_spi == theirs.inbound_spi
                && ours.path.local == Some(host.address())
                && ours.path.remote.ip() == next_hop.public_address()
        })
    }

    fn are_closed(&self) -> bool {
        [A, B].iter().all(|&host| self.hosts[host].state() == State::Unassociated)
    }

    fn is_at_rest(&self) -> bool {
        [A, B].iter().all(|&host| self.monitors.wait_of(host).is_none())
            && self.next_deadline().is_none_or(|at| at > self.now + CALM)
    }

    /// A timer that runs for another reason, as for keepalives, must not pass for the end of a wait.
    fn check_waits(&self) -> Verdict {
        for host in [A, B] {
            let wait = self.monitors.wait_of(host);
            ensure!(
                wait.is_none(),
                Timers,
                "{} never stops waiting for {}",
                NAMES[host],
                wait.unwrap()
            );
        }
        Ok(())
    }

    fn views(&self) -> String {
        let view = |host: usize| {
            let (name, state) = (NAMES[host], self.hosts[host].state());
            let Some(it) = self.hosts[host].status() else { return format!("{name} is {state}") };
            let (inbound, outbound, remote) = (it.inbound_spi, it.outbound_spi, it.path.remote);
            format!("{name} is {state}, takes {inbound:08x} and sends {outbound:08x} to {remote}")
        };
        [A, B].map(view).join("; ")
    }
}
