//! Carrying out the endpoint's events.

use hip_control::protocol;
use hip_wire::{CloseReason, DropReason, Event, Registration, Stage, State};
use tracing::warn;

use super::{Daemon, describe, names};
use hip_control::journal;
use hip_control::journal::Importance::{Notable, Routine, Trouble};

impl Daemon {
    pub(super) fn drain_events(&mut self) {
        while let Some(event) = self.endpoint.poll_event() {
            self.record(&event);
            self.inform_waiters(&event);
            self.follow_leases(&event);
            if let Event::Closed { peer, .. } = event {
                self.peers.forget_if_guest(peer);
            }
            let interface = self.interface_for(&event);
            self.dataplane.handle_event(event, interface);
        }
        self.dataplane.wake();
    }

    /// The interface that the packets on an event's path must leave by, or zero.
    fn interface_for(&mut self, event: &Event) -> u32 {
        match *event {
            Event::Transmit(ref transmit) => {
                self.totals.control_sent += 1;
                // With one uplink, a flood of I1s from strangers costs no route lookups.
                let is_stranger = self.endpoint.state(transmit.peer) == State::Unassociated;
                let has_choice = !is_stranger || self.network.inventory().is_multihomed();
                if has_choice { self.network.forced_interface(transmit.path) } else { 0 }
            }
            Event::PathChanged { path: Some(path), .. } => self.network.forced_interface(path),
            _ => 0,
        }
    }

    /// Updates the counters, the peer's record, the key log and the journal.
    fn record(&mut self, event: &Event) {
        let (peer, importance, kind, message) = match *event {
            Event::Progress { peer, stage: Stage::I1Sent, .. } => {
                self.refresh_names(peer, names::BEFORE_EXCHANGE);
                (peer, Routine, "connecting", "sending I1".into())
            }
            Event::Established { peer, .. } => {
                self.totals.established += 1;
                let refusal = self.endpoint.registration(peer).and_then(|registration| {
                    Some(describe::refused_registration(
                        registration.service,
                        registration.refusal?,
                    ))
                });
                self.peers.welcome(peer).last_error = refusal;
                // A clone is no less there for its twin having connected.
                self.journal.forget_refusals(peer, |reason| reason != DropReason::Cloned);
                (peer, Notable, "established", describe::association(self.endpoint.status(peer)))
            }
            Event::Failed { peer, stage, failure, .. } => {
                self.totals.failed += 1;
                let Some(record) = self.peers.get_mut(peer) else { return };
                let message = describe::failure(record, stage, failure, self.own.facing(peer));
                // A peer that stays down must not fill the log.
                let error = Some(format!("failed {message}"));
                let is_news = std::mem::replace(&mut record.last_error, error.clone()) != error;
                (peer, if is_news { Trouble } else { Routine }, "failed", message)
            }
            Event::Rekeyed { peer, new_dh, .. } => {
                self.totals.rekeyed += 1;
                let source = if new_dh {
                    "a new Diffie-Hellman exchange"
                } else {
                    "the keying material at hand"
                };
                (peer, Routine, "rekeyed", format!("new ESP keys from {source}"))
            }
            Event::Moved { peer, from, to, cause, duration, .. } => {
                self.totals.moved += 1;
                let (message, details) = describe::movement(from, to, cause, duration);
                let event = journal::event("moved", Some((peer, self.peers.name(peer))), message);
                return self
                    .journal
                    .publish_event(Notable, protocol::Event { moved: Some(details), ..event });
            }
            Event::Unresponsive { peer, has_route, .. } => {
                let message = if has_route {
                    "the peer stopped answering"
                } else {
                    "there is no route to the peer"
                }
                .to_owned();
                self.peers.welcome(peer).last_error = Some(message.clone());
                (peer, Trouble, "unresponsive", message)
            }
            Event::Closed { peer, reason: CloseReason::Removed, .. }
                if self.control_socket.is_none() =>
            {
                (peer, Notable, "closed", "shutting down".into())
            }
            Event::Closed { peer, reason, .. } => (peer, Notable, "closed", reason.to_string()),
            Event::Refused { peer, path, reason, .. } => {
                if let (DropReason::NotAllowed, Some(feed)) = (reason, &mut self.feed) {
                    feed.request_refresh();
                }
                let is_news = self.journal.note_refusal(peer, path.remote, reason);
                let importance = if reason == DropReason::Cloned { Trouble } else { Notable };
                (
                    peer,
                    if is_news { importance } else { Routine },
                    "refused",
                    format!("from {}: {}", path.remote.ip(), describe::refusal(reason)),
                )
            }
            Event::Notified { peer, kind, .. } => {
                let message = describe::notification(kind, self.own.facing(peer));
                let record = self
                    .peers
                    .get_mut(peer)
                    .filter(|_| kind.is_error() && self.endpoint.status(peer).is_none());
                let unexplained = record.filter(|record| record.last_error.is_none());
                let is_news =
                    unexplained.map(|record| record.last_error = Some(message.clone())).is_some();
                (peer, if is_news { Trouble } else { Routine }, "notified", message)
            }
            Event::RegistrationChanged { server, .. } => {
                let Some(Registration { service, expires, refusal, .. }) =
                    self.endpoint.registration(server)
                else {
                    return;
                };
                let refusal =
                    refusal.map(|refusal| describe::refused_registration(service, refusal));
                if expires.is_some() || refusal.is_some() {
                    self.peers.welcome(server).last_error.clone_from(&refusal);
                }
                match (expires, refusal) {
                    (Some(_), _) => (server, Notable, "registered", format!("for {service}")),
                    (None, Some(refusal)) => (server, Trouble, "unregistered", refusal),
                    (None, None) => (server, Notable, "unregistered", format!("for {service}")),
                }
            }
            Event::ClientChanged { peer, is_registered, .. } => {
                let message = if is_registered {
                    "has registered with us"
                } else {
                    "is no longer registered"
                };
                (peer, Notable, "client", message.into())
            }
            Event::SharedSecret { initiator, responder, ref kij, .. } => {
                if let Some(Err(error)) =
                    self.keylog.as_mut().map(|keylog| keylog.write(initiator, responder, kij))
                {
                    warn!("cannot write the key log: {error}");
                }
                return;
            }
            _ => return,
        };
        self.journal.publish(importance, kind, Some((peer, self.peers.name(peer))), message);
    }
}
