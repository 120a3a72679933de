//! The driver's network: the tunnel between the UDP sockets and the stack, all on one task.

use std::collections::HashSet;
use std::future::{pending, poll_fn};
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::Result;
use hip_config::Config;
use hip_control::clock::now;
use hip_control::protocol::Host;
use hip_tunnel::{Counters, Options, Tunnel};
use hip_websocket::{Executor, Links, Sender};
use hip_wire::{Event, Failure, Hit, Instant, RateLimiter, UdpPayload};

use super::Shared;
use super::stack::Packets;
use super::underlay::{Addresses, Batches, MessageReader, Reader, Underlay};
use crate::{Datagram, Input, Nat64Prefix, Network, Stopped, TunnelChange};

const DATAGRAMS_PER_TURN: usize = 64;
const REPORT_DELAY: Duration = Duration::from_millis(200);

pub(super) struct UdpNetwork {
    shared: Arc<Shared>,
    tunnel: Tunnel,
    batches: Batches,
    reader: Reader,
    links: Links,
    messages: MessageReader,
    /// The two readers take turns at going first.
    reads_messages_first: bool,
    /// The stack's last turn, kept for its memory.
    turn: Packets,
    peers: HashSet<Hit>,
    /// For the scans that follow a failure to send.
    scans: RateLimiter,
}

impl UdpNetwork {
    pub(super) fn new(own: Hit, config: &Config, underlay: Underlay, shared: Arc<Shared>) -> Self {
        let mut options = Options::default();
        (options.port, options.report_delay) = (underlay.port(), REPORT_DELAY);
        let (links, mut inboxes) = Links::new(Executor::CurrentRuntime, 1, |_| {});
        Self {
            shared,
            tunnel: Tunnel::new(own, options),
            batches: Batches::new(underlay, Sender::new(links.clone())),
            messages: MessageReader::new(inboxes.remove(0)),
            reads_messages_first: false,
            links,
            reader: Reader::new(),
            turn: Packets::default(),
            peers: hits(config),
            scans: RateLimiter::per_second(2),
        }
    }

    /// Sends one turn of the stack's packets, and returns when the next is due.
    fn transmit(&mut self) -> Option<Instant> {
        let now = now();
        self.shared.lock().transmit(now, &mut self.turn);
        self.turn.iter().for_each(|packet| self.tunnel.send(now, packet, &mut self.batches));
        self.flush();
        self.shared.has_sent.notify_waiters();
        let stack = self.shared.lock();
        if stack.has_work() { Some(now) } else { stack.deadline() }
    }

    /// Takes in the datagrams that have arrived. It stops at a HIP packet, and gives that, since those
    /// behind it may need the keys that it brings.
    fn poll_datagrams(&mut self, cx: &mut Context<'_>) -> Poll<Option<Datagram>> {
        let now = now();
        self.reads_messages_first ^= true;
        for count in 0..DATAGRAMS_PER_TURN {
            let Self { reader, messages, batches, .. } = self;
            let next = if self.reads_messages_first {
                or_else(messages.poll_next(cx), || reader.poll_next(cx, &mut batches.underlay))
            } else {
                or_else(reader.poll_next(cx, &mut batches.underlay), || messages.poll_next(cx))
            };
            let (path, payload) = match next {
                Poll::Ready(Some(arrival)) => arrival,
                Poll::Pending if count == 0 => return Poll::Pending,
                _ => break,
            };
            if UdpPayload::classify(payload) == UdpPayload::Control {
                return Poll::Ready(Some(Datagram { path, payload: payload.to_vec() }));
            }
            self.tunnel.receive(now, path, payload, &mut self.batches).ok();
        }
        Poll::Ready(None)
    }
}

fn or_else<T>(first: Poll<T>, second: impl FnOnce() -> Poll<T>) -> Poll<T> {
    if first.is_ready() { first } else { second() }
}

fn hits(config: &Config) -> HashSet<Hit> {
    config.peers.iter().filter_map(|peer| peer.hit).collect()
}

async fn sleep_until(deadline: Option<Instant>) {
    match deadline.map(|at| at - now()) {
        None => pending().await,
        // tokio's shortest sleep is a millisecond.
        Some(Duration::ZERO) => tokio::task::yield_now().await,
        Some(delay) => tokio::time::sleep(delay).await,
    }
}

impl Network for UdpNetwork {
    type Snapshot = Addresses;
    type Prepared = HashSet<Hit>;

    fn scan(&mut self, _: &Config) -> io::Result<Addresses> {
        self.batches.underlay.scan()
    }

    async fn receive(&mut self, deadline: Option<Instant>) -> Option<Input> {
        tokio::task::coop::consume_budget().await;
        let next_turn = self.transmit();
        if let Some(notice) = self.tunnel.poll_notice(now()) {
            return Some(notice.into());
        }
        let deadlines = [deadline, next_turn, self.tunnel.poll_timeout(now())];
        let shared = self.shared.clone();
        tokio::select! {
            control = poll_fn(|cx| self.poll_datagrams(cx)) => {
                self.flush();
                return control.map(Input::Datagram);
            }
            () = shared.has_work.notified() => {}
            () = sleep_until(deadlines.into_iter().flatten().min()) => {}
        }
        None
    }

    fn try_receive(&mut self) -> Option<Datagram> {
        None
    }

    fn handle_event(&mut self, event: Event, _: bool) {
        if let Event::Failed { peer, failure, .. } = event {
            let is_refusal = matches!(failure, Failure::Refused(_));
            let cause = format!("the base exchange failed: {failure}");
            self.shared.lock().note_outage(peer, &cause, is_refusal);
        }
        if let Err(error) = self.tunnel.handle_event(now(), event, 0, &mut self.batches) {
            tracing::warn!("cannot install keys: {error}");
        }
    }

    fn change(&mut self, change: TunnelChange) {
        change.apply(now(), &mut self.tunnel, &mut self.batches);
    }

    fn flush(&mut self) {
        let now = now();
        if self.batches.flush() && self.scans.allows(now) {
            self.shared.has_moved.notify_one();
        }
        let mut stack = self.shared.lock();
        self.batches.delivered.iter().for_each(|packet| _ = stack.receive(now, packet));
        self.batches.delivered.clear();
    }

    async fn sync(&mut self) -> (Counters, Vec<Input>) {
        (self.tunnel.counters(now()), vec![Input::Traffic(self.tunnel.take_reports())])
    }

    fn prepare(&mut self, config: &mut Config) -> Result<HashSet<Hit>> {
        Ok(hits(config))
    }

    /// The streams with a removed peer are reset while its association is still there.
    fn commit(&mut self, peers: HashSet<Hit>) {
        let old = std::mem::replace(&mut self.peers, peers);
        let is_removed = |hit| old.contains(&hit) && !self.peers.contains(&hit);
        self.shared.lock().reset(now(), is_removed, "the peer has been removed");
        self.transmit();
    }

    fn reset_streams(&mut self, is_out: &dyn Fn(Hit) -> bool) {
        self.shared.lock().reset(now(), is_out, "the peer is no longer in a network with us");
        self.transmit();
    }

    fn websockets(&self) -> Links {
        self.links.clone()
    }

    fn set_nat64_prefix(&mut self, prefix: Option<Nat64Prefix>) {
        self.batches.underlay.set_nat64_prefix(prefix);
    }

    fn describe(&self, host: &mut Host) {
        host.addresses = self.batches.underlay.addresses();
        host.threads = 1;
    }

    fn bypass_tunnel(_: &socket2::Socket) -> io::Result<()> {
        Ok(())
    }
}

/// However the task ends, nobody is left waiting on a socket.
impl Drop for UdpNetwork {
    fn drop(&mut self) {
        let mut stack = self.shared.lock();
        stack.stop();
        stack.reset(now(), |_| true, &Stopped.to_string());
        self.shared.has_sent.notify_waiters();
    }
}
