//! The access link of one address. Each direction has a rate limit with a tail-drop queue, and then
//! loss and delay.

use std::net::IpAddr;
use std::time::Duration;

use hip_wire::Instant;

use super::Datagram;

/// A queue always has room for so many bytes.
const MIN_QUEUE: usize = 3000;
/// The ESP of a dummy packet under AES-GCM.
const DUMMY_LEN: usize = 36;

/// The default adds nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Shape {
    pub round_trip: Duration,
    /// In bit/s.
    pub rate: Option<u32>,
    /// How long a packet may wait for the rate limit.
    pub queue: Duration,
    /// The chance in each direction.
    pub loss: f64,
    /// The greatest extra delay in each direction, which reorders.
    pub jitter: Duration,
    /// Longer packets vanish without ICMP.
    pub mtu: Option<usize>,
}

impl Shape {
    /// The time that so many bytes take to send.
    pub fn time_for(&self, len: usize) -> Duration {
        self.rate.map_or(Duration::ZERO, |rate| Duration::from_secs(8 * len as u64) / rate)
    }
}

pub struct Link {
    /// As the Internet sees it, so outside any NAT.
    pub address: IpAddr,
    pub shape: Shape,
    pub up: Direction,
    pub down: Direction,
}

#[derive(Default)]
pub struct Direction {
    busy_until: Instant,
    /// The bytes of HIP packets and ESP dummies that have taken up its time.
    pub control_bytes: usize,
}

impl Link {
    pub fn new(address: IpAddr, shape: Shape) -> Self {
        Self { address, shape, up: Direction::default(), down: Direction::default() }
    }

    /// When a datagram that comes at `now` has crossed. `None` if it is lost.
    pub(super) fn cross(
        &mut self,
        now: Instant,
        datagram: &Datagram,
        random: &mut fastrand::Rng,
    ) -> Option<Instant> {
        let (shape, len) = (self.shape, datagram.ip_len());
        let direction =
            if datagram.source.ip() == self.address { &mut self.up } else { &mut self.down };
        let sent_at = direction.busy_until.max(now) + shape.time_for(len);
        if sent_at - now > shape.queue.max(shape.time_for(MIN_QUEUE)) {
            return None;
        }
        if shape.rate.is_some() {
            direction.busy_until = sent_at;
        }
        if datagram.is_control || datagram.payload.len() == DUMMY_LEN {
            direction.control_bytes += len;
        }
        let passes = random.f64() >= shape.loss && shape.mtu.is_none_or(|mtu| len <= mtu);
        passes.then(|| sent_at + shape.round_trip / 2 + shape.jitter.mul_f64(random.f64()))
    }

    /// Fills the upward queue with other traffic, but for the room of one long packet.
    pub fn fill_queue(&mut self, now: Instant) {
        let nearly_full = now + self.shape.queue.saturating_sub(self.shape.time_for(1500));
        self.up.busy_until = self.up.busy_until.max(nearly_full);
    }
}
