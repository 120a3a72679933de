//! Turning what happens into counters, the log, the stream of events and the key log.

use hip_control::journal::Severity::{self, Debug, Info, Warning};
use hip_control::journal::{self, Journal};
use hip_control::protocol::{self, RefusedHost, Reloaded};
use hip_tunnel::{Drops, OwnHits, Report, Traffic};
use hip_wire::{
    CloseReason, DropReason, Endpoint, Event, Hit, InnerAddresses, Path, Registration, Stage,
};
use tokio::sync::broadcast;
use tracing::{debug, warn};

use crate::describe::{self, Places};
use crate::keylog::{self, KeyLog};
use crate::peers::Peers;

pub(crate) struct Reporter {
    journal: Journal<DropReason>,
    totals: Totals,
    keylog: Option<KeyLog>,
    is_shutting_down: bool,
}

#[derive(Default)]
pub(crate) struct Totals {
    pub(crate) sent: Traffic,
    pub(crate) received: Traffic,
    pub(crate) control_sent: u64,
    pub(crate) control_received: u64,
    pub(crate) control_drops: Drops,
    pub(crate) established: u64,
    pub(crate) failed: u64,
    pub(crate) rekeyed: u64,
    pub(crate) moved: u64,
}

impl Reporter {
    pub(crate) fn new(keylog: Option<KeyLog>) -> Self {
        Self {
            journal: Journal::default(),
            totals: Totals::default(),
            keylog,
            is_shutting_down: false,
        }
    }

    pub(crate) fn set_keylog(&mut self, keylog: Option<KeyLog>) {
        self.keylog = keylog;
    }

    pub(crate) fn note_shutdown(&mut self) {
        self.is_shutting_down = true;
    }

    pub(crate) fn is_shutting_down(&self) -> bool {
        self.is_shutting_down
    }

    pub(crate) fn journal(&mut self) -> &mut Journal<DropReason> {
        &mut self.journal
    }

    pub(crate) fn subscriptions(&self) -> broadcast::Sender<protocol::Event> {
        self.journal.subscriptions()
    }

    pub(crate) fn totals(&self) -> &Totals {
        &self.totals
    }

    pub(crate) fn refused_hosts(&self) -> Vec<RefusedHost> {
        self.journal.refused_hosts(describe::refusal)
    }

    pub(crate) fn warning(&self) -> Option<String> {
        self.keylog.as_ref().map(|_| keylog::WARNING.into())
    }

    pub(crate) fn publish(
        &mut self,
        severity: Severity,
        kind: &str,
        peer: Hit,
        peers: &Peers,
        message: String,
    ) {
        self.journal.publish(severity, kind, Some((peer, peers.name(peer).as_deref())), message);
    }

    pub(crate) fn record_datagram(&mut self, path: Path, outcome: Result<(), DropReason>) {
        self.totals.control_received += 1;
        let Err(reason) = outcome else { return };
        self.totals.control_drops.count(reason.label());
        if self.journal.may_log() {
            debug!(from = %path.remote, "dropped a HIP packet: {reason}");
        }
    }

    pub(crate) fn record_traffic(&mut self, report: &Report, peers: &mut Peers) {
        match *report {
            Report::Sent(traffic, sent) => {
                self.totals.sent += traffic;
                peers.statistics_mut(sent.peer).into_iter().for_each(|it| it.sent += traffic);
            }
            Report::Received(peer, traffic, _) => {
                self.totals.received += traffic;
                peers.statistics_mut(peer).into_iter().for_each(|it| it.received += traffic);
            }
        }
    }

    pub(crate) fn record_reload(&mut self, outcome: &Result<Reloaded, String>) {
        let (severity, kind, message) = match outcome {
            Ok(done) if done.needs_restart.is_empty() && done.warnings.is_empty() => {
                (Info, "reloaded", done.to_string())
            }
            Ok(done) => (Warning, "reloaded", done.to_string()),
            Err(error) => (Warning, "reload-failed", error.clone()),
        };
        self.journal.publish(severity, kind, None, message);
    }

    pub(crate) fn record_grant(
        &mut self,
        peer: Hit,
        peers: &Peers,
        lease: InnerAddresses,
        is_short: bool,
    ) {
        let (severity, cause) =
            if is_short { (Warning, ", since the pool is full") } else { (Info, "") };
        let mut message = format!("it has {} from us{cause}", describe::lease(lease));
        if lease.iter().next().is_some() && peers.config(peer).is_some_and(|it| it.allow.is_none())
        {
            message += "; as a client without `allow`, it reaches only the Internet";
        }
        self.publish(severity, "leased", peer, peers, message);
    }

    /// Also keeps the peer's last error.
    pub(crate) fn record(
        &mut self,
        event: &Event,
        own: OwnHits,
        endpoint: &Endpoint,
        places: Places<'_>,
        peers: &mut Peers,
    ) {
        let (peer, severity, kind, message) = match *event {
            Event::Transmit(_) => return self.totals.control_sent += 1,
            Event::Progress { peer, stage: Stage::I1Sent, .. } => {
                (peer, Debug, "connecting", "sending I1".into())
            }
            Event::Established { peer, .. } => {
                self.totals.established += 1;
                let refusal = endpoint.registration(peer).and_then(|registration| {
                    Some(describe::refused_registration(
                        registration.service,
                        registration.refusal?,
                    ))
                });
                peers.set_last_error(peer, refusal);
                // A clone is still there when its twin has connected.
                self.journal.forget_refusals(peer, |reason| reason != DropReason::Cloned);
                (
                    peer,
                    Info,
                    "established",
                    describe::association(endpoint.status(peer), places.websockets),
                )
            }
            Event::Failed { peer, stage, failure, .. } => {
                self.totals.failed += 1;
                let message =
                    describe::failure(peer, stage, failure, own.facing(peer), peers, places);
                let Some(record) = peers.statistics_mut(peer) else { return };
                // A peer that stays down must not fill the log.
                let error = Some(format!("failed {message}"));
                let is_new = std::mem::replace(&mut record.last_error, error.clone()) != error;
                (peer, if is_new { Warning } else { Debug }, "failed", message)
            }
            Event::Rekeyed { peer, new_dh, .. } => {
                self.totals.rekeyed += 1;
                let source = if new_dh {
                    "a new Diffie-Hellman exchange"
                } else {
                    "the keying material at hand"
                };
                (peer, Debug, "rekeyed", format!("new ESP keys from {source}"))
            }
            Event::Moved { peer, from, to, cause, duration, .. } => {
                self.totals.moved += 1;
                let (message, details) =
                    describe::movement(from, to, cause, duration, places.websockets);
                let event =
                    journal::event("moved", Some((peer, peers.name(peer).as_deref())), message);
                return self
                    .journal
                    .publish_event(Info, protocol::Event { moved: Some(details), ..event });
            }
            Event::Unresponsive { peer, has_route, .. } => {
                let message = if has_route {
                    "the peer stopped answering"
                } else {
                    "there is no route to the peer"
                }
                .to_owned();
                peers.set_last_error(peer, Some(message.clone()));
                (peer, Warning, "unresponsive", message)
            }
            Event::Closed { peer, reason: CloseReason::Removed, .. } if self.is_shutting_down => {
                (peer, Info, "closed", "shutting down".into())
            }
            Event::Closed { peer, reason, .. } => (peer, Info, "closed", reason.to_string()),
            Event::Refused { peer, path, reason, .. } => {
                let mut source = path.remote;
                source.set_ip(hip_wire::placeholder::source_of(source.ip()));
                let shown =
                    places.websockets.name(path.remote).unwrap_or_else(|| source.ip().to_string());
                let is_new = self.journal.note_refusal(peer, source, reason);
                let severity = if reason == DropReason::Cloned { Warning } else { Info };
                (
                    peer,
                    if is_new { severity } else { Debug },
                    "refused",
                    format!("from {shown}: {}", describe::refusal(reason)),
                )
            }
            Event::Notified { peer, kind, .. } => {
                let message = describe::notification(kind, own.facing(peer));
                let record = peers
                    .statistics_mut(peer)
                    .filter(|_| kind.is_error() && endpoint.status(peer).is_none());
                let unexplained = record.filter(|record| record.last_error.is_none());
                let is_new =
                    unexplained.map(|record| record.last_error = Some(message.clone())).is_some();
                (peer, if is_new { Warning } else { Debug }, "notified", message)
            }
            Event::RegistrationChanged { server, .. } => {
                let Some(Registration { service, expires, refusal, .. }) =
                    endpoint.registration(server)
                else {
                    return;
                };
                let refusal =
                    refusal.map(|refusal| describe::refused_registration(service, refusal));
                if expires.is_some() || refusal.is_some() {
                    peers.set_last_error(server, refusal.clone());
                }
                match (expires, refusal) {
                    (Some(_), _) => (server, Info, "registered", format!("for {service}")),
                    (None, Some(refusal)) => (server, Warning, "unregistered", refusal),
                    (None, None) => (server, Info, "unregistered", format!("for {service}")),
                }
            }
            Event::ClientChanged { peer, is_registered, .. } => {
                let message = if is_registered {
                    "has registered with us"
                } else {
                    "is no longer registered"
                };
                (peer, Info, "client", message.into())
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
        self.publish(severity, kind, peer, peers, message);
    }
}
