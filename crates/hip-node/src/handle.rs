//! Talking to a node from other tasks.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

use anyhow::Result;
use hip_control::call::{Call, MAX_CLIENTS};
use hip_control::protocol::{Event, Reloaded, Request, Response};
use hip_wire::Hit;
use serde::de::DeserializeOwned;
use tokio::sync::{broadcast, mpsc, oneshot};

use crate::reload::Reload;

/// Sends commands to a running [`Driver`](crate::Driver).
#[derive(Clone)]
pub struct Handle {
    commands: mpsc::Sender<Command>,
    events: broadcast::Sender<Event>,
}

/// The node has stopped, or is shutting down.
#[derive(Clone, Copy, Debug)]
pub struct Stopped;

pub(crate) enum Command {
    Call(Call),
    Reload(Box<Result<Reload>>, oneshot::Sender<Response<Reloaded>>),
    AddressesOf(String, oneshot::Sender<Option<(Hit, Option<Ipv4Addr>)>>),
    NameOf(IpAddr, oneshot::Sender<Option<String>>),
    PeerFor(IpAddr, oneshot::Sender<Option<Hit>>),
    Ping(oneshot::Sender<()>),
    Rescan,
    Resume,
    Shutdown,
}

impl Handle {
    pub(crate) fn new(events: broadcast::Sender<Event>) -> (Self, mpsc::Receiver<Command>) {
        let (commands, receiver) = mpsc::channel(MAX_CLIENTS);
        (Self { commands, events }, receiver)
    }

    /// Passes on a request from the control socket. The node answers it in its own time.
    pub async fn call(&self, call: Call) -> Result<(), Stopped> {
        self.send(Command::Call(call)).await
    }

    /// Makes a request of the control protocol, and waits for its answer.
    pub async fn request<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        let (call, answer) = Call::new(request);
        self.call(call).await?;
        answer.await
    }

    /// Applies a new config, whole or not at all. An error in getting it is reported as one of the node's.
    pub async fn reload(&self, reload: Result<Reload>) -> Response<Reloaded> {
        let outcome = self.ask(|reply| Command::Reload(reload.into(), reply)).await;
        outcome.map_err(|stopped| stopped.to_string())?
    }

    /// The HIT and the alias of the peer with this name.
    pub async fn addresses_of(
        &self,
        name: &str,
    ) -> Result<Option<(Hit, Option<Ipv4Addr>)>, Stopped> {
        self.ask(|reply| Command::AddressesOf(name.into(), reply)).await
    }

    /// The name of the peer with this HIT or alias.
    pub async fn name_of(&self, address: IpAddr) -> Result<Option<String>, Stopped> {
        self.ask(|reply| Command::NameOf(address, reply)).await
    }

    /// The peer that has this HIT or alias, or among whose routes this address is.
    pub async fn peer_for(&self, address: IpAddr) -> Result<Option<Hit>, Stopped> {
        self.ask(|reply| Command::PeerFor(address, reply)).await
    }

    /// Returns once the node has taken all earlier commands, which shows that it is not stuck.
    pub async fn ping(&self) -> Result<(), Stopped> {
        self.ask(Command::Ping).await
    }

    /// Has the node read the host's addresses again.
    pub async fn rescan(&self) -> Result<(), Stopped> {
        self.send(Command::Rescan).await
    }

    /// Has the node check each association, as after a suspend.
    pub async fn resume(&self) -> Result<(), Stopped> {
        self.send(Command::Resume).await
    }

    /// Has the node close its associations, after which [`Driver::run`](crate::Driver::run) returns.
    pub async fn shut_down(&self) {
        self.send(Command::Shutdown).await.ok();
    }

    /// The source of the node's events, to which anyone may subscribe.
    pub fn events(&self) -> broadcast::Sender<Event> {
        self.events.clone()
    }

    async fn ask<T>(
        &self,
        command: impl FnOnce(oneshot::Sender<T>) -> Command,
    ) -> Result<T, Stopped> {
        let (reply, answer) = oneshot::channel();
        self.send(command(reply)).await?;
        answer.await.map_err(|_| Stopped)
    }

    async fn send(&self, command: Command) -> Result<(), Stopped> {
        self.commands.send(command).await.map_err(|_| Stopped)
    }
}

impl fmt::Display for Stopped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the node has stopped")
    }
}

impl std::error::Error for Stopped {}
