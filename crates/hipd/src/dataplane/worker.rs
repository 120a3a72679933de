//! One thread's loop: it waits for the kernel and the control plane, and feeds its tunnel.

use std::io;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::Duration;

use hip_control::clock;
use hip_node::{Input, TunnelChange};
use hip_tunnel::{Coalescing, Handoff, MAX_FRAME_LEN, Tunnel};
use hip_websocket::Message;
use hip_wire::Instant;
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use tokio::sync::mpsc::Sender;
use tracing::{error, warn};

use super::load::{Load, thread_time};
use super::message::{Command, Snapshot};
use super::output::KernelOutput;
use super::pacing::Pacing;
use super::pool::WorkerPool;
use super::receiver::{Read, SocketReader};

const COMMANDS_PER_TURN: usize = 64;
const MESSAGES_PER_TURN: usize = 8;
/// A turn of the TUN device ends after this many frames or bytes, so that the sockets get theirs.
const FRAMES_PER_TURN: usize = 64;
const BYTES_PER_TURN: usize = 48 * 1024;
/// How soon to try again when the control plane has no room for notices.
const NOTICE_RETRY: Duration = Duration::from_millis(10);
/// The epoll tokens. That of a socket is its index.
const WAKER: u64 = u64::MAX;
const TUN: u64 = u64::MAX - 1;

/// What other threads send to this one.
pub(super) struct Inbox {
    pub(super) commands: Receiver<Command>,
    pub(super) handoffs: Receiver<Handoff>,
    pub(super) messages: tokio::sync::mpsc::Receiver<Message>,
    pub(super) pool: WorkerPool,
    pub(super) thread: usize,
}

pub(super) struct Worker {
    tunnel: Tunnel,
    out: KernelOutput,
    reader: SocketReader,
    notices: Sender<Input>,
    socket_pacing: Pacing,
    tun_pacing: Pacing,
    load: Load,
    /// What the tunnel coalesced when the log last said so.
    coalescing: Coalescing,
    frame: Vec<u8>,
}

impl Worker {
    pub(super) fn new(
        tunnel: Tunnel,
        out: KernelOutput,
        reader: SocketReader,
        notices: Sender<Input>,
    ) -> Self {
        let (socket_pacing, tun_pacing, load) = (Pacing::new(), Pacing::new(), Load::default());
        let (coalescing, frame) = (tunnel.coalescing(), vec![0; MAX_FRAME_LEN]);
        Self { tunnel, out, reader, notices, socket_pacing, tun_pacing, load, coalescing, frame }
    }

    /// Gives each ready source one bounded turn in each round, until the control plane goes.
    pub(super) fn run(mut self, mut inbox: Inbox) -> io::Result<()> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let readable = |token| EpollEvent::new(EpollFlags::EPOLLIN, token);
        epoll.add(inbox.pool.waker(inbox.thread), readable(WAKER))?;
        if let Some(tun) = self.out.tun() {
            epoll.add(tun, readable(TUN))?;
        }

        let (mut ready, mut watched, mut timeout) =
            ([EpollEvent::empty(); 16], 0, EpollTimeout::NONE);
        loop {
            // A reload may add a relay's sockets.
            for socket in &self.out.sockets().all()[watched..] {
                epoll.add(socket, readable(watched as u64))?;
                watched += 1;
            }
            let count = match epoll.wait(&mut ready, timeout) {
                Err(Errno::EINTR) => 0,
                count => count?,
            };
            let now = clock::now();
            for event in &ready[..count] {
                match event.data() {
                    WAKER if !self.take_inbox(now, &mut inbox) => return Ok(()),
                    WAKER => {}
                    TUN => {
                        let read = self.read_tun(now)?;
                        self.tun_pacing.note(
                            std::time::Instant::now(),
                            read.packets,
                            read.has_more,
                        );
                    }
                    index => self.read_socket(now, index as usize),
                }
                self.out.flush();
            }
            if self.awaits_helpers() {
                self.reader.advance(now, &mut self.tunnel, &mut self.out);
                self.out.flush();
                self.out.advance();
            }
            let mut pause = self.socket_pacing.take_pause().or(self.tun_pacing.take_pause());
            if pause.is_some() {
                // The answers to what has just come go out first.
                let has_more = self.read_tun(now)?.has_more;
                self.out.flush();
                pause = pause.filter(|_| !has_more && !self.awaits_helpers());
            }
            self.load.count(clock::now() - now);
            if let Some(pause) = pause {
                std::thread::sleep(pause);
            }
            self.judge_load(now);
            self.check_coalescing();
            timeout = self.send_notices(now).map(|wait| wait.as_millis() as u16 + 1).into();
            if self.awaits_helpers() {
                timeout = EpollTimeout::ZERO;
            }
        }
    }

    fn awaits_helpers(&mut self) -> bool {
        !self.reader.pipeline().is_empty() || !self.out.pipeline().is_empty()
    }

    /// Finishes all that the helpers have.
    fn drain(&mut self, now: Instant) {
        if self.awaits_helpers() {
            self.reader.drain(now, &mut self.tunnel, &mut self.out);
            self.out.drain();
        }
    }

    fn judge_load(&mut self, now: Instant) {
        if !self.load.is_due(now) {
            return;
        }
        let helped = self.reader.pipeline().take_cost() + self.out.pipeline().take_cost();
        let needs_help = self.load.judge(now, thread_time, helped);
        if !needs_help {
            self.drain(now);
        }
        self.reader.pipeline().set_on(needs_help);
        self.out.pipeline().set_on(needs_help);
    }

    /// Returns how long it is until the next notice, if one is to come.
    fn send_notices(&mut self, now: Instant) -> Option<Duration> {
        loop {
            let at = self.tunnel.poll_timeout(now)?;
            if at > now {
                return Some(at - now);
            }
            let Ok(slot) = self.notices.try_reserve() else { return Some(NOTICE_RETRY) };
            slot.send(self.tunnel.poll_notice(now)?.into());
        }
    }

    fn read_tun(&mut self, now: Instant) -> io::Result<Read> {
        let mut read = Read { packets: 0, bytes: 0, has_more: true };
        while read.packets < FRAMES_PER_TURN && read.bytes < BYTES_PER_TURN {
            let Some(frame) = self.out.read_tun(&mut self.frame)? else {
                read.has_more = false;
                break;
            };
            self.tunnel.send_offloaded(now, frame, &mut self.out);
            (read.packets, read.bytes) = (read.packets + 1, read.bytes + frame.len());
        }
        Ok(read)
    }

    fn read_socket(&mut self, now: Instant, index: usize) {
        if let Some(read) = self.reader.read(now, index, &mut self.tunnel, &mut self.out) {
            self.socket_pacing.note(std::time::Instant::now(), read.packets, read.has_more);
        }
    }

    fn check_coalescing(&mut self) {
        if self.tunnel.coalescing() != self.coalescing
            && let Some(error) = self.out.take_tun_error()
        {
            self.coalescing = self.tunnel.coalescing();
            warn!(
                "the TUN device refused coalesced packets ({error}), so coalescing is now off; `[offload] tun = false` avoids it"
            );
        }
    }

    /// Returns whether the control plane is still there.
    fn take_inbox(&mut self, now: Instant, inbox: &mut Inbox) -> bool {
        let is_open = self.take_commands(now, inbox);
        self.take_handoffs(now, inbox);
        self.take_messages(now, inbox);
        is_open
    }

    /// Returns whether the control plane is still there.
    fn take_commands(&mut self, now: Instant, inbox: &Inbox) -> bool {
        inbox.pool.waker(inbox.thread).read().ok();
        for _ in 0..COMMANDS_PER_TURN {
            match inbox.commands.try_recv() {
                Ok(command) => self.handle_command(now, command),
                Err(error) => return error == TryRecvError::Empty,
            }
        }
        inbox.pool.wake(inbox.thread)
    }

    fn take_handoffs(&mut self, now: Instant, inbox: &Inbox) {
        for _ in 0..COMMANDS_PER_TURN {
            let Ok(handoff) = inbox.handoffs.try_recv() else { return };
            self.tunnel.handle_handoff(now, handoff, &mut self.out);
        }
        inbox.pool.wake(inbox.thread);
    }

    fn take_messages(&mut self, now: Instant, inbox: &mut Inbox) {
        if !cfg!(feature = "websocket") {
            return;
        }
        for _ in 0..MESSAGES_PER_TURN {
            let Ok(message) = inbox.messages.try_recv() else { return };
            self.reader.read_message(now, message, &mut self.tunnel, &mut self.out);
        }
        inbox.pool.wake(inbox.thread);
    }

    fn handle_command(&mut self, now: Instant, command: Command) {
        // A command comes after the packets that were read before it.
        self.drain(now);
        let (tunnel, out) = (&mut self.tunnel, &mut self.out);
        match command {
            Command::Event(event, interface) => {
                if let Err(error) = tunnel.handle_event(now, event, interface, out) {
                    error!("cannot install ESP keys: {error}");
                }
            }
            Command::Change(change, interface) => {
                if let TunnelChange::Aliases(Some(_)) = change {
                    out.open_socket_table(interface);
                }
                change.apply(now, tunnel, out)
            }
            Command::OpenRelay(sockets) => out.add_relay(sockets),
            Command::ExpectRelaying => tunnel.expect_relaying(),
            Command::Nat64(prefix) => out.set_nat64_prefix(prefix),
            Command::ListFlows(reply) => _ = reply.send(tunnel.flows(now)),
            Command::Sync(reply) => {
                let mut counters = tunnel.counters(now);
                counters.inbound_drops += self.reader.drops();
                out.add_counters(&mut counters);
                reply.send(Snapshot { counters, reports: tunnel.take_reports() }).ok();
            }
        }
    }
}
