//! What hipctl asks for. Some answers wait for the peer.

use std::time::Duration;

use hip_control::protocol::{Closed, Connected, Refusal, Rekeyed, Request, StageTime};
use hip_wire::{Event, Hit, Instant, Role, Stage, State};

use super::{Daemon, describe};
use hip_control::clock::{self, millis};
use hip_control::server::{Call, Reply};

/// A client that waits for something to happen with a peer. The clients' limit bounds these.
pub(super) struct Waiter {
    peer: Hit,
    goal: Goal,
    since: Instant,
    reply: Reply,
}

enum Goal {
    /// With the times at which R1 was verified, I2 sent and the connectivity checks begun.
    Connect([Option<Instant>; 3]),
    Rekey {
        new_dh: bool,
    },
    Close,
}

impl Daemon {
    pub(super) async fn handle_call(&mut self, Call { request, reply }: Call) {
        let (peer, goal) = match request {
            Request::Host => return reply.send(Ok(self.host())),
            Request::PublicKey => return reply.send(Ok(&self.public_key)),
            Request::Status => return reply.send(Ok(self.status().await)),
            Request::Metrics => return self.send_metrics(reply).await,
            Request::Reload => return reply.send(self.reload().await),
            Request::Events => return,
            Request::Connect { peer } => (peer, Goal::Connect([None; 3])),
            Request::Rekey { peer, new_dh } => (peer, Goal::Rekey { new_dh }),
            Request::Close { peer } => (peer, Goal::Close),
        };
        let name = peer.trim().to_ascii_lowercase();
        match (self.peers.find(&peer), self.unpinned.contains_key(&name), &goal) {
            (Ok(peer), ..) => self.pursue(Waiter { peer, goal, since: clock::now(), reply }),
            (Err(unknown), false, _) => reply.refuse(unknown),
            (_, true, Goal::Connect(_)) => self.seek_identity(&name, Duration::ZERO, Some(reply)),
            (_, true, Goal::Close) => reply.send(Ok(Closed { was_connected: false })),
            (_, true, Goal::Rekey { .. }) => reply.refuse(not_connected(&name)),
        }
    }

    pub(super) fn connect_for(&mut self, peer: Hit, reply: Reply) {
        self.pursue(Waiter { peer, goal: Goal::Connect([None; 3]), since: clock::now(), reply });
    }

    fn pursue(&mut self, waiter: Waiter) {
        let Waiter { peer, since: now, .. } = waiter;
        let is_connected = self.endpoint.status(peer).is_some();
        let started = match waiter.goal {
            Goal::Connect(_) if is_connected => {
                let peer = self.peer_status(peer);
                return waiter.reply.send(Ok(Connected {
                    already_connected: true,
                    stages: Vec::new(),
                    total_ms: 0.0,
                    peer,
                }));
            }
            Goal::Connect(_) => self.endpoint.connect(now, peer),
            Goal::Rekey { .. } if !is_connected => {
                return waiter.reply.refuse(not_connected(&self.peers.label(peer)));
            }
            Goal::Rekey { new_dh } => self.endpoint.rekey(now, peer, new_dh),
            Goal::Close => {
                let closed = self.endpoint.close(now, peer);
                if !is_connected || self.endpoint.state(peer) != State::Closing {
                    return waiter.reply.send(Ok(Closed { was_connected: is_connected }));
                }
                closed
            }
        };
        match started {
            Ok(()) => self.waiters.push(waiter),
            Err(error) => waiter.reply.refuse(error.to_string()),
        }
    }

    pub(super) fn inform_waiters(&mut self, event: &Event) {
        for waiter in std::mem::take(&mut self.waiters) {
            let still_waiting = self.inform(waiter, event);
            self.waiters.extend(still_waiting);
        }
    }

    fn inform(&self, mut waiter: Waiter, event: &Event) -> Option<Waiter> {
        let (hit, now) = (waiter.peer, clock::now());
        let total_ms = millis(now - waiter.since);
        match (&mut waiter.goal, event) {
            (Goal::Connect(times), &Event::Progress { peer, stage, .. }) if peer == hit => {
                match stage {
                    Stage::Solving => times[0] = Some(now),
                    Stage::I2Sent => times[1] = Some(now),
                    Stage::Checking => times[2] = Some(now),
                    _ => *times = [None; 3],
                }
                return Some(waiter);
            }
            (Goal::Connect(times), &Event::Established { peer, role, .. }) if peer == hit => {
                let stages = match (*times, role) {
                    ([Some(r1), Some(i2), checks], Role::Initiator) => {
                        stage_times(&[&[waiter.since, r1, i2], checks.as_slice(), &[now]].concat())
                    }
                    _ => Vec::new(),
                };
                waiter.reply.send(Ok(Connected {
                    already_connected: false,
                    stages,
                    total_ms,
                    peer: self.peer_status(hit),
                }));
            }
            (Goal::Connect(_), &Event::Failed { peer, stage, failure, .. }) if peer == hit => {
                let cause = self
                    .peers
                    .get(hit)
                    .and_then(|record| record.last_error.clone())
                    .unwrap_or(failure.to_string());
                let error = format!("the exchange with {} {cause}", self.peers.label(hit));
                waiter.reply.refuse(Refusal { error, stage: Some(describe::stage(stage).into()) });
            }
            (Goal::Rekey { new_dh: wanted }, &Event::Rekeyed { peer, new_dh, .. })
                if peer == hit && (new_dh || !*wanted) =>
            {
                waiter.reply.send(Ok(Rekeyed { new_dh, total_ms }));
            }
            // The peer made a new association meanwhile, whose keys are as new.
            (Goal::Rekey { .. }, &Event::Established { peer, .. }) if peer == hit => {
                waiter.reply.send(Ok(Rekeyed { new_dh: true, total_ms }));
            }
            (Goal::Rekey { .. }, &Event::Unresponsive { peer, .. }) if peer == hit => {
                waiter.reply.refuse(format!(
                    "{} did not answer UPDATE; a new exchange is being tried",
                    self.peers.label(hit)
                ));
            }
            (Goal::Rekey { .. }, &Event::Closed { peer, reason, .. }) if peer == hit => {
                waiter
                    .reply
                    .refuse(format!("the association was closed during the rekey ({reason})"));
            }
            (Goal::Close, &Event::CloseFinished { peer, acknowledged: true, .. })
                if peer == hit =>
            {
                waiter.reply.send(Ok(Closed { was_connected: true }));
            }
            (Goal::Close, &Event::CloseFinished { peer, .. }) if peer == hit => {
                waiter.reply.refuse(format!(
                    "closed here, but {} did not answer CLOSE; it may be down",
                    self.peers.label(hit)
                ));
            }
            _ => return Some(waiter),
        }
        None
    }
}

fn not_connected(name: &str) -> String {
    format!("not connected to {name}; run `hipctl connect {name}` first")
}

fn stage_times(moments: &[Instant]) -> Vec<StageTime> {
    let stages = [
        (Stage::I1Sent, "I1 sent, R1 received and verified"),
        (Stage::Solving, "puzzle solved, keys agreed, I2 signed"),
        (Stage::I2Sent, "I2 sent, R2 received and verified"),
        (Stage::Checking, "paths checked, and one chosen"),
    ];
    let timed = stages.into_iter().zip(moments.windows(2));
    timed
        .map(|((stage, description), span)| StageTime {
            stage: describe::stage(stage).into(),
            description: description.into(),
            ms: millis(span[1] - span[0]),
        })
        .collect()
}
