//! The requests whose answers wait for a peer.

use hip_control::call::Reply;
use hip_control::clock::{self, millis};
use hip_control::protocol::{Closed, Connected, PeerStatus, Refusal, Rekeyed, StageTime};
use hip_wire::{Endpoint, Event, Hit, Instant, Role, Stage, State};

use crate::describe;
use crate::peers::Peers;

/// The limit on the control socket's clients bounds these.
#[derive(Default)]
pub(crate) struct Waiters(Vec<Waiter>);

struct Waiter {
    peer: Hit,
    goal: Goal,
    since: Instant,
    /// When R1 was verified, I2 sent and the connectivity checks begun.
    times: [Option<Instant>; 3],
    reply: Reply,
}

#[derive(Clone, Copy)]
pub(crate) enum Goal {
    Connect,
    Rekey { new_dh: bool },
    Close,
}

impl Waiters {
    /// Has the endpoint work towards `goal`, or answers at once. `status` is the peer's.
    pub(crate) fn start(
        &mut self,
        endpoint: &mut Endpoint,
        peer: Hit,
        goal: Goal,
        status: PeerStatus,
        reply: Reply,
    ) {
        let (now, is_connected) = (clock::now(), endpoint.status(peer).is_some());
        let started = match goal {
            Goal::Connect if is_connected => {
                let (stages, peer) = (Vec::new(), status);
                return reply.send(Ok(Connected {
                    already_connected: true,
                    stages,
                    total_ms: 0.0,
                    peer,
                }));
            }
            Goal::Connect => endpoint.connect(now, peer),
            Goal::Rekey { .. } if !is_connected => {
                return reply.refuse(not_connected(status.label()));
            }
            Goal::Rekey { new_dh } => endpoint.rekey(now, peer, new_dh),
            Goal::Close => {
                let closed = endpoint.close(now, peer);
                if !is_connected || endpoint.state(peer) != State::Closing {
                    return reply.send(Ok(Closed { was_connected: is_connected }));
                }
                closed
            }
        };
        match started {
            Ok(()) => self.0.push(Waiter { peer, goal, since: now, times: [None; 3], reply }),
            Err(error) => reply.refuse(error.to_string()),
        }
    }

    pub(crate) fn handle_event(
        &mut self,
        event: &Event,
        peers: &Peers,
        status: impl Fn(Hit) -> PeerStatus,
    ) {
        let waiting = std::mem::take(&mut self.0).into_iter();
        self.0 = waiting.filter_map(|waiter| waiter.handle_event(event, peers, &status)).collect();
    }
}

impl Waiter {
    /// Returns itself if it is still waiting.
    fn handle_event(
        mut self,
        event: &Event,
        peers: &Peers,
        status: impl Fn(Hit) -> PeerStatus,
    ) -> Option<Self> {
        let (hit, now) = (self.peer, clock::now());
        let total_ms = millis(now - self.since);
        match (self.goal, event) {
            (Goal::Connect, &Event::Progress { peer, stage, .. }) if peer == hit => {
                match stage {
                    Stage::Solving => self.times[0] = Some(now),
                    Stage::I2Sent => self.times[1] = Some(now),
                    Stage::Checking => self.times[2] = Some(now),
                    _ => self.times = [None; 3],
                }
                return Some(self);
            }
            (Goal::Connect, &Event::Established { peer, role, .. }) if peer == hit => {
                let stages = match (self.times, role) {
                    ([Some(r1), Some(i2), checks], Role::Initiator) => stage_times(
                        &[&[self.since, r1, i2], checks.as_slice(), &[now]].concat(),
                        status(hit).post_quantum,
                    ),
                    _ => Vec::new(),
                };
                self.reply.send(Ok(Connected {
                    already_connected: false,
                    stages,
                    total_ms,
                    peer: status(hit),
                }));
            }
            (Goal::Connect, &Event::Failed { peer, stage, failure, .. }) if peer == hit => {
                let cause = peers
                    .statistics(hit)
                    .and_then(|record| record.last_error.clone())
                    .unwrap_or(failure.to_string());
                let error = format!("the exchange with {} {cause}", peers.label(hit));
                self.reply.refuse(Refusal { error, stage: Some(describe::stage(stage).into()) });
            }
            (Goal::Rekey { new_dh: wanted }, &Event::Rekeyed { peer, new_dh, .. })
                if peer == hit && (new_dh || !wanted) =>
            {
                self.reply.send(Ok(Rekeyed { new_dh, total_ms }));
            }
            // The peer made a new association meanwhile, whose keys are as new.
            (Goal::Rekey { .. }, &Event::Established { peer, .. }) if peer == hit => {
                self.reply.send(Ok(Rekeyed { new_dh: true, total_ms }));
            }
            (Goal::Rekey { .. }, &Event::Unresponsive { peer, .. }) if peer == hit => {
                self.reply.refuse(format!(
                    "{} did not answer UPDATE; a new exchange is being tried",
                    peers.label(hit)
                ));
            }
            (Goal::Rekey { .. }, &Event::Closed { peer, reason, .. }) if peer == hit => {
                self.reply
                    .refuse(format!("the association was closed during the rekey ({reason})"));
            }
            (Goal::Close, &Event::CloseFinished { peer, acknowledged: true, .. })
                if peer == hit =>
            {
                self.reply.send(Ok(Closed { was_connected: true }));
            }
            (Goal::Close, &Event::CloseFinished { peer, .. }) if peer == hit => {
                self.reply.refuse(format!(
                    "closed here, but {} did not answer CLOSE; it may be down",
                    peers.label(hit)
                ));
            }
            _ => return Some(self),
        }
        None
    }
}

pub(crate) fn not_connected(name: &str) -> String {
    format!("not connected to {name}; run `hipctl connect {name}` first")
}

fn stage_times(moments: &[Instant], has_kem: bool) -> Vec<StageTime> {
    let stages = [
        (Stage::I1Sent, "I1 sent, R1 received and verified"),
        (Stage::Solving, "puzzle solved, keys agreed, I2 signed"),
        (
            Stage::I2Sent,
            if has_kem && moments.len() == 4 {
                "I2 sent, R2 received, ML-KEM exchanged"
            } else {
                "I2 sent, R2 received and verified"
            },
        ),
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
