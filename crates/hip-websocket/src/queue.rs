//! The messages that wait for one connection. ESP that has waited long is dropped, so a slow
//! connection adds little delay, and the TCP inside it slows down.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::message::{MAX_CONTROL_PACKETS, MAX_MESSAGE_LEN};

const MAX_DELAY: Duration = Duration::from_millis(200);
/// A few milliseconds at gigabits, while the connection's thread is off the CPU.
const MAX_DATA_LEN: usize = 1 << 20;
/// HIP packets have room of their own, so that ESP cannot crowd them out.
const MAX_CONTROL_LEN: usize = 32 * 1024;
/// When all queues together hold this much, each takes only `MIN_DATA_LEN` of ESP.
const MAX_TOTAL_LEN: usize = 32 << 20;
const MIN_DATA_LEN: usize = 16 * 1024;
/// Packets that come within this time share a message, and are dropped together.
const COALESCING_TIME: Duration = Duration::from_millis(2);

/// Framed packets of one kind.
#[derive(Default)]
pub(crate) struct Batch {
    pub(crate) bytes: Vec<u8>,
    pub(crate) packets: usize,
    pub(crate) is_control: bool,
}

impl Batch {
    /// Whether it would still make one message with these packets added.
    pub(crate) fn has_room(&self, is_control: bool, packets: usize, len: usize) -> bool {
        self.is_control == is_control
            && self.bytes.len() + len <= MAX_MESSAGE_LEN
            && (!is_control || self.packets + packets <= MAX_CONTROL_PACKETS)
    }
}

pub(crate) struct Queue {
    messages: VecDeque<(Instant, Batch)>,
    /// The bytes of ESP, and those of HIP.
    lens: [usize; 2],
    /// The bytes in all queues.
    total: Arc<AtomicUsize>,
    dropped: usize,
}

impl Queue {
    pub(crate) fn new(total: Arc<AtomicUsize>) -> Self {
        Self { messages: VecDeque::new(), lens: [0; 2], total, dropped: 0 }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    /// Returns how many packets have been dropped since the last call.
    pub(crate) fn push(&mut self, now: Instant, batch: &Batch) -> usize {
        self.drop_stale(now);
        let limit = match batch.is_control {
            true => MAX_CONTROL_LEN,
            false if self.total.load(Relaxed) < MAX_TOTAL_LEN => MAX_DATA_LEN,
            false => MIN_DATA_LEN,
        };
        let len = &mut self.lens[usize::from(batch.is_control)];
        if *len >= limit {
            return std::mem::take(&mut self.dropped) + batch.packets;
        }
        *len += batch.bytes.len();
        self.total.fetch_add(batch.bytes.len(), Relaxed);
        match self.messages.back_mut() {
            Some((since, last))
                if now - *since < COALESCING_TIME
                    && last.has_room(batch.is_control, batch.packets, batch.bytes.len()) =>
            {
                last.bytes.extend_from_slice(&batch.bytes);
                last.packets += batch.packets;
            }
            _ => self.messages.push_back((now, Batch { bytes: batch.bytes.clone(), ..*batch })),
        }
        std::mem::take(&mut self.dropped)
    }

    pub(crate) fn pop(&mut self, now: Instant) -> Option<Batch> {
        self.drop_stale(now);
        self.remove_first()
    }

    pub(crate) fn clear(&mut self) {
        while let Some(batch) = self.remove_first() {
            self.dropped += batch.packets;
        }
    }

    fn drop_stale(&mut self, now: Instant) {
        let is_stale = |(since, batch): &(Instant, Batch)| {
            !batch.is_control && now.saturating_duration_since(*since) > MAX_DELAY
        };
        while self.messages.front().is_some_and(is_stale) {
            self.dropped += self.remove_first().map_or(0, |batch| batch.packets);
        }
    }

    fn remove_first(&mut self) -> Option<Batch> {
        let (_, batch) = self.messages.pop_front()?;
        self.lens[usize::from(batch.is_control)] -= batch.bytes.len();
        self.total.fetch_sub(batch.bytes.len(), Relaxed);
        Some(batch)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batch(byte: u8, is_control: bool) -> Batch {
        Batch { bytes: vec![byte; 1024], packets: 1, is_control }
    }

    /// How many kibibytes it takes.
    fn fill(queue: &mut Queue, now: Instant, is_control: bool) -> usize {
        (0..10_000).take_while(|_| queue.push(now, &batch(0, is_control)) == 0).count()
    }

    #[test]
    fn old_esp_is_dropped_and_the_rest_keeps_its_order() {
        let (mut queue, start) = (Queue::new(Arc::default()), Instant::now());
        let at = |millis| start + Duration::from_millis(millis);
        for (millis, byte, is_control) in
            [(0, 1, false), (5, 2, true), (9, 3, false), (150, 4, false), (151, 5, false)]
        {
            assert_eq!(queue.push(at(millis), &batch(byte, is_control)), 0);
        }
        let left: Vec<_> = std::iter::from_fn(|| Some(queue.pop(at(300))?.bytes)).collect();
        assert_eq!(left, [vec![2; 1024], [[4; 1024], [5; 1024]].concat()]);
        assert_eq!(queue.push(at(300), &batch(6, false)), 2);
    }

    #[test]
    fn each_queue_and_all_together_are_bounded_and_leave_room_for_others() {
        let (total, now) = (Arc::new(AtomicUsize::new(0)), Instant::now());
        let mut queues: Vec<_> = (0..33).map(|_| Queue::new(total.clone())).collect();
        let taken: Vec<_> = queues.iter_mut().map(|queue| fill(queue, now, false)).collect();
        assert_eq!(taken, [&[1024; 32][..], &[16]].concat());
        assert_eq!(fill(&mut queues[0], now, true), 32);
        assert_eq!(queues[0].pop(now).unwrap().bytes.len(), MAX_MESSAGE_LEN);
        drop(queues);
        assert_eq!(total.load(Relaxed), 0);
    }
}
