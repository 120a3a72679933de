//! A steady stream of numbered datagrams that a peer sends back, and what an event does to it.
//!
//! Unlike ping, it neither spins at short intervals nor slows down when replies are missing.

use std::net::UdpSocket;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hip_testkit::lab::{Host, TIMEOUT};
use nix::sys::socket::{setsockopt, sockopt};

use crate::Plan;

/// A stream that is not back by then has a gap of about this length.
const PATIENCE: Duration = Duration::from_secs(30);
/// How long the last datagram's reply is awaited.
const DRAIN: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(25);

/// Its sockets outlive the daemons, as an application's do.
pub(crate) struct Echo {
    near: UdpSocket,
    far: UdpSocket,
    to: std::net::SocketAddr,
    interval: Duration,
    /// So many replies are awaited before the event, and after it.
    margin: usize,
}

pub(crate) struct Disturbance {
    /// The longest time without a reply.
    pub(crate) gap_ms: f64,
    /// In either direction.
    pub(crate) lost: usize,
}

/// Each reply's number, and when it came.
type Replies = Mutex<Vec<(u32, Instant)>>;

impl Echo {
    pub(crate) fn new(plan: &Plan, from: &Host, to: &Host, interval: Duration) -> Result<Self> {
        let bind = |host: &Host| {
            let socket = host.enter(|| UdpSocket::bind(host.at_hit(0)))?;
            // What the tunnel delivers must not be lost here.
            setsockopt(&socket, sockopt::RcvBufForce, &(4 << 20)).ok();
            socket.set_read_timeout(Some(POLL)).map(|()| socket)
        };
        let (near, far) = (bind(from)?, bind(to)?);
        let span = Duration::from_millis(if plan.is_quick { 200 } else { 1000 });
        Ok(Self {
            to: far.local_addr()?,
            near,
            far,
            interval,
            margin: span.div_duration_f64(interval) as usize,
        })
    }

    pub(crate) fn during(&self, event: impl FnOnce()) -> Result<Disturbance> {
        let (replies, is_sending, is_receiving) =
            (Replies::default(), AtomicBool::new(true), AtomicBool::new(true));
        // The threads end even if the event panics.
        let start = Instant::now();
        let goes_on = |flag: &AtomicBool| flag.load(Relaxed) && start.elapsed() < 3 * TIMEOUT;
        let (sent, end) = thread::scope(|scope| {
            let sender = scope.spawn(|| self.send(|| goes_on(&is_sending)));
            scope.spawn(|| self.reflect(|| goes_on(&is_receiving)));
            scope.spawn(|| self.receive(&replies, || goes_on(&is_receiving)));
            let has_begun = self.wait_for_margin(&replies);
            if has_begun {
                event();
                self.wait_for_margin(&replies);
            }
            is_sending.store(false, Relaxed);
            let (end, sent) = (Instant::now(), sender.join().expect("the sender ends"));
            let is_last = |&(number, _): &(u32, Instant)| number + 1 == sent;
            while end.elapsed() < DRAIN
                && !replies.lock().expect("no thread has panicked").iter().any(is_last)
            {
                sleep(POLL);
            }
            is_receiving.store(false, Relaxed);
            ensure!(has_begun, "the stream did not flow before the event");
            Ok((sent, end))
        })?;
        Ok(Disturbance::of(replies.into_inner().expect("no thread has panicked"), sent, end))
    }

    /// Returns how many it has tried to send. One that has no route is lost like any other.
    fn send(&self, goes_on: impl Fn() -> bool) -> u32 {
        let (mut number, start) = (0u32, Instant::now());
        while goes_on() {
            self.near.send_to(&number.to_be_bytes(), self.to).ok();
            number += 1;
            sleep((self.interval * number).saturating_sub(start.elapsed()));
        }
        number
    }

    fn reflect(&self, goes_on: impl Fn() -> bool) {
        let mut datagram = [0; 4];
        while goes_on() {
            if let Ok((_, source)) = self.far.recv_from(&mut datagram) {
                self.far.send_to(&datagram, source).ok();
            }
        }
    }

    fn receive(&self, replies: &Replies, goes_on: impl Fn() -> bool) {
        let mut datagram = [0; 4];
        while goes_on() {
            if self.near.recv(&mut datagram).is_ok() {
                let reply = (u32::from_be_bytes(datagram), Instant::now());
                replies.lock().expect("no thread has panicked").push(reply);
            }
        }
    }

    fn wait_for_margin(&self, replies: &Replies) -> bool {
        let count = || replies.lock().expect("no thread has panicked").len();
        let (wanted, start) = (count() + self.margin, Instant::now());
        while count() < wanted && start.elapsed() < PATIENCE {
            sleep(POLL);
        }
        count() >= wanted
    }
}

impl Disturbance {
    /// `end` is when the sending stopped.
    fn of(mut replies: Vec<(u32, Instant)>, sent: u32, end: Instant) -> Self {
        let times: Vec<_> = replies.iter().map(|&(_, time)| time).chain([end]).collect();
        let gaps = times.windows(2).map(|pair| pair[1].saturating_duration_since(pair[0]));
        replies.sort_by_key(|&(number, _)| number);
        replies.dedup_by_key(|&mut (number, _)| number);
        Self {
            gap_ms: gaps.max().unwrap_or_default().as_secs_f64() * 1e3,
            lost: sent as usize - replies.len(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_makes_up_for_no_loss_and_a_stream_that_never_returns_has_a_gap() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let replies = vec![(0, at(0)), (3, at(3)), (1, at(4)), (3, at(5))];
        for (end, gap_ms) in [(4, 3000.0), (10, 5000.0)] {
            let disturbance = Disturbance::of(replies.clone(), 5, at(end));
            assert_eq!((disturbance.gap_ms, disturbance.lost), (gap_ms, 2));
        }
    }
}
