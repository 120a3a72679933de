//! What a stream puts on the path, and how soon it repairs a loss.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use super::*;

const ROUND_TRIP: Duration = DELAY.saturating_mul(2);

/// A segment with data, as the router has seen it.
struct Seen {
    at: Instant,
    len: usize,
    is_lost: bool,
}

impl Link {
    /// `route` gets the time and the segment's number.
    fn record(
        &mut self,
        mut route: impl FnMut(Instant, usize) -> Option<Instant> + 'static,
    ) -> Rc<RefCell<Vec<Seen>>> {
        let record = Rc::<RefCell<Vec<Seen>>>::default();
        let all = record.clone();
        self.router = Box::new(move |at, segment| {
            let leaves = route(at, all.borrow().len());
            let (len, is_lost) = (segment.payload().len(), leaves.is_none());
            all.borrow_mut().push(Seen { at, len, is_lost });
            leaves
        });
        record
    }

    fn lose(&mut self, lost: impl Fn(usize) -> bool + 'static) -> Rc<RefCell<Vec<Seen>>> {
        self.record(move |now, number| (!lost(number)).then_some(now))
    }

    /// Lets so many segments through in each round trip, with a queue of `queue_len` before it.
    fn narrow(&mut self, per_round_trip: u32, queue_len: u32) -> Rc<RefCell<Vec<Seen>>> {
        let (gap, mut busy_until) = (ROUND_TRIP / per_round_trip, Instant::ZERO);
        self.record(move |now, _| {
            (busy_until <= now + gap * queue_len).then(|| {
                busy_until = busy_until.max(now) + gap;
                busy_until
            })
        })
    }

    /// Keeps the streams full, and returns how many segments' worth each has delivered.
    fn stream<const N: usize>(&mut self, streams: [[End; 2]; N], rounds: u32) -> [usize; N] {
        let (limit, mut totals) = (self.now + ROUND_TRIP * rounds, [0; N]);
        loop {
            for ([from, to], total) in streams.into_iter().zip(&mut totals) {
                while self.write(from, &[7; 16 * SEGMENT_LEN]) > 0 {}
                let mut arrived = Vec::new();
                assert!(self.read(to, &mut arrived).is_none());
                *total += arrived.len();
            }
            if !self.step(limit) {
                return totals.map(|total| total / SEGMENT_LEN);
            }
        }
    }
}

#[test]
fn the_flight_starts_small_doubles_and_shrinks_after_a_loss() {
    let mut link = Link::new(0);
    let ends = link.connect(1);
    let (start, seen) = (link.now, link.lose(|number| number == 100));
    link.stream([ends], 14);
    // With no queue on the path, what leaves in one round trip is the flight.
    let round = |it: &Seen| ((it.at - start).as_micros() / ROUND_TRIP.as_micros()) as usize;
    let mut flights = [0; 15];
    seen.borrow().iter().for_each(|it| flights[round(it)] += 1);
    assert_eq!(flights[..7], [1, 2, 4, 8, 16, 32, 64]);
    // The loss shows in the next round, and CUBIC leaves 0.7 of the flight at that time.
    assert!(flights[9..14].iter().all(|flight| (50..=100).contains(flight)), "{flights:?}");
}

#[test]
fn two_streams_share_a_narrow_link_and_keep_it_busy() {
    for queue_len in [10, 40] {
        let mut link = Link::new(0);
        let (first, second) = (link.connect(1), link.connect(2));
        let seen = link.narrow(40, queue_len);
        link.stream([first], 60);
        link.stream([first, second], 100);
        seen.borrow_mut().clear();
        let shares = link.stream([first, second], 200);
        let lost = seen.borrow().iter().filter(|it| it.is_lost).count();
        assert!(shares.iter().sum::<usize>() > 200 * 40 * 9 / 10, "{shares:?}");
        assert!(shares.iter().all(|&share| share > 200 * 40 / 4), "{shares:?}");
        assert!(lost < 200 * 40 / 50, "{lost}");
    }
}

#[test]
fn losses_are_repaired_without_a_timeout_and_with_no_needless_copies() {
    const SEGMENTS: usize = 200;
    let time = |lost: Range<usize>, stride: usize| {
        let mut link = Link::new(0);
        let [near, far] = link.connect(1);
        let count = lost.len().div_ceil(stride);
        let is_lost = move |it| lost.contains(&it) && (it - lost.start).is_multiple_of(stride);
        let (start, seen) = (link.now, link.lose(is_lost));
        link.transfer(near, far, &[7; SEGMENTS * SEGMENT_LEN]);
        assert!(seen.borrow().len() <= SEGMENTS + count + 2, "{} for {count}", seen.borrow().len());
        link.now - start
    };
    let without_loss = time(0..0, 1);
    // One; scattered ones; a burst; the last; and all the last ones.
    for (lost, stride) in [(80..81, 1), (70..120, 3), (70..110, 1), (199..200, 1), (180..200, 1)] {
        let delay = time(lost.clone(), stride) - without_loss;
        assert!(delay < ROUND_TRIP * 10, "{lost:?}: {delay:?}");
    }
}

#[test]
fn a_stream_keeps_the_pace_of_tcp_on_a_lossy_link() {
    let mut link = Link::new(0);
    let ends = link.connect(1);
    link.loss = 0.01;
    // Mathis's formula gives 12 segments for each round trip.
    let [delivered] = link.stream([ends], 400);
    assert!((400 * 9..400 * 18).contains(&delivered), "{delivered}");
}

#[test]
fn segments_stay_full_without_nagles_algorithm_and_after_a_shutdown() {
    let mut link = Link::new(0);
    let [near, far] = link.connect(1);
    link.stacks[1].set_nodelay(near.1, true);
    let seen = link.narrow(20, 10);
    link.transfer(near, far, &[7; 600 * SEGMENT_LEN]);
    assert!(seen.borrow().iter().filter(|it| it.len < SEGMENT_LEN).count() < 5);
}
