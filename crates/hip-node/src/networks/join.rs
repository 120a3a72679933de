//! Joining a network, from the token to the first directory.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use hip_control::call::Reply;
use hip_wire::{Hit, Instant};

use super::directory::Directory;
use super::message::{Body, Outbox, Refusal};
use super::replica::Replica;
use super::token::Token;

/// The hub reads one token a second from each host.
pub(super) const RETRY: Duration = Duration::from_millis(1100);
const PAUSE: Duration = Duration::from_secs(20);
/// Without progress. It is less than a client waits.
const TIMEOUT: Duration = Duration::from_secs(90);

pub(super) struct Join {
    pub(super) token: Token,
    name: Option<String>,
    host: String,
    pub(super) replica: Replica,
    /// `None` for a token from a file, which is tried for as long as it takes.
    pub(super) reply: Option<Reply>,
    next_try: Option<Instant>,
    gives_up: Instant,
}

impl Join {
    pub(super) fn new(
        now: Instant,
        token: Token,
        name: Option<String>,
        host: String,
        reply: Option<Reply>,
    ) -> Self {
        let replica = Replica::new(&token.network, token.signer);
        Self { token, name, host, replica, reply, next_try: None, gives_up: now + TIMEOUT }
    }

    pub(super) fn hub(&self) -> Hit {
        self.token.hub.hit
    }

    /// The secret goes only into an association, in which the hub has proved its HIT.
    pub(super) fn set_connected(&mut self, now: Instant, is_connected: bool) {
        self.next_try = is_connected.then_some(now);
    }

    /// For a fault that may pass, such as a full disk.
    pub(super) fn pause(&mut self, now: Instant) {
        self.next_try = self.next_try.and(Some(now + PAUSE));
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.next_try.into_iter().chain(self.reply.as_ref().map(|_| self.gives_up)).min()
    }

    pub(super) fn handle_timeout(&mut self, now: Instant, out: &mut Outbox) -> Result<()> {
        if self.next_try.is_some_and(|at| at <= now) {
            self.next_try = Some(now + RETRY);
            let (secret, name, host) =
                (self.token.secret.clone(), self.name.clone(), self.host.clone());
            out.send(self.hub(), self.token.signer, Body::Join { secret, name, host });
        }
        let is_waiting = self.reply.is_none() || now < self.gives_up;
        is_waiting.then_some(()).context("the hub does not answer for this network; see its log")
    }

    /// Takes a message from the hub, and gives the outcome once there is one.
    pub(super) fn handle_message(
        &mut self,
        now: Instant,
        own: Hit,
        body: Body,
        out: &mut Outbox,
    ) -> Option<Result<Directory>> {
        let hub = self.hub();
        match body {
            Body::Refused(Refusal::HubFailed) if self.reply.is_none() => self.pause(now),
            Body::Refused(refusal) => return Some(Err(anyhow!("{refusal}"))),
            Body::Have { have, .. } => self.replica.handle_have(now, hub, have.serial, true, out),
            part => {
                let directory = self.replica.handle_part(now, hub, part, out)?;
                let directory = directory.context("the hub's directory is refused");
                return Some(directory.and_then(|directory| {
                    directory.member(own).context("the hub's directory lacks this host")?;
                    Ok(directory)
                }));
            }
        }
        self.gives_up = now + TIMEOUT;
        None
    }
}
