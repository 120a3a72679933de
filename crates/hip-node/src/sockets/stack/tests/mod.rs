//! Stacks on a link with a virtual clock, a delay and seeded loss.

mod congestion;

use std::time::Duration;

use smoltcp::wire::{TcpControl, TcpRepr, TcpSeqNumber};

use super::connection::{HANDSHAKE_TIMEOUT, ORPHAN_TIMEOUT, SILENCE_TIMEOUT};
use super::datagrams::{OVERHEAD, UNREAD_BYTES_PER_PEER};
use super::interface::tcp_packet;
use super::*;

const DELAY: Duration = Duration::from_millis(25);
const PORT: u16 = 80;
const SERVER: usize = 0;
/// What a stream holds while its reader does not read.
const SMALL_BUFFERS_LEN: usize = Buffers::SMALL.send + Buffers::SMALL.receive;
const SEGMENT_LEN: usize = 1220;

fn at(host: usize, port: u16) -> Address {
    Address { hit: format!("2001:22::{}", host + 1).parse().unwrap(), port }
}

/// Returns when a segment with data leaves, or `None` to lose it.
type Router = Box<dyn FnMut(Instant, &TcpPacket<&[u8]>) -> Option<Instant>>;

struct Link {
    now: Instant,
    stacks: [Stack; 3],
    in_flight: VecDeque<(Instant, Vec<u8>)>,
    loss: f64,
    router: Router,
    random: fastrand::Rng,
}

/// One end of a connection.
#[derive(Clone, Copy)]
struct End(usize, Key);

impl Link {
    fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut stacks = [0, 1, 2].map(|host| Stack::new(at(host, 0).hit, random.u64(..)));
        stacks[SERVER].listen(PORT).unwrap();
        let router = Box::new(|now, _: &TcpPacket<&[u8]>| Some(now));
        Self { now: Instant::ZERO, stacks, in_flight: VecDeque::new(), loss: 0.0, router, random }
    }

    fn with_small_buffers(seed: u64) -> Self {
        let mut link = Self::new(seed);
        link.stacks.iter_mut().for_each(|stack| stack.large_buffers = Quota::new(0));
        link
    }

    /// Goes on to the next packet or timer up to `limit`, and returns whether there was one.
    fn step(&mut self, limit: Instant) -> bool {
        let timers = self.stacks.iter().filter_map(|stack| match stack.has_work() {
            true => Some(self.now),
            false => stack.deadline(),
        });
        let next = timers.chain(self.in_flight.front().map(|&(at, _)| at)).min();
        let Some(next) = next.filter(|&next| next <= limit) else { return false };
        self.now = self.now.max(next);
        for _ in 0..self.in_flight.partition_point(|&(at, _)| at <= self.now) {
            let (_, packet) = self.in_flight.pop_front().unwrap();
            // The last byte of the destination.
            self.stacks[usize::from(packet[39]) - 1].receive(self.now, &packet);
        }
        let mut turn = Packets::default();
        for stack in &mut self.stacks {
            stack.transmit(self.now, &mut turn);
            for packet in turn.iter().filter(|_| self.random.f64() >= self.loss) {
                let segment = TcpPacket::new_unchecked(Header::parse(packet).unwrap().payload);
                let has_data = !segment.payload().is_empty();
                let leaves =
                    if has_data { (self.router)(self.now, &segment) } else { Some(self.now) };
                if let Some(arrival) = leaves.map(|at| at + DELAY) {
                    let place = self.in_flight.partition_point(|&(at, _)| at <= arrival);
                    self.in_flight.insert(place, (arrival, packet.to_vec()));
                }
            }
        }
        true
    }

    fn run_for(&mut self, span: Duration) {
        let limit = self.now + span;
        let steps = (0..100_000).take_while(|_| self.step(limit)).count();
        assert!(steps < 100_000, "a stack spins at {:?}", self.now);
        self.now = limit;
    }

    fn run_until<T>(&mut self, mut attempt: impl FnMut(&mut Self) -> Option<T>) -> T {
        let limit = self.now + 2 * SILENCE_TIMEOUT;
        loop {
            match attempt(self) {
                Some(outcome) => return outcome,
                None => assert!(self.step(limit), "stalled at {:?}", self.now),
            }
        }
    }

    fn connect(&mut self, client: usize) -> [End; 2] {
        let near = self.stacks[client].connect(at(SERVER, PORT)).unwrap();
        let far = self.run_until(|link| link.stacks[SERVER].accept(PORT).unwrap());
        assert_eq!(far.remote, at(client, near.port));
        [End(client, near), End(SERVER, far)]
    }

    fn write(&mut self, End(host, key): End, data: &[u8]) -> usize {
        match self.stacks[host].poll_write(key, Waker::noop(), data) {
            Poll::Ready(written) => written.unwrap(),
            Poll::Pending => 0,
        }
    }

    fn shut_down(&mut self, End(host, key): End) {
        assert!(matches!(self.stacks[host].poll_shutdown(key), Poll::Ready(Ok(()))));
    }

    /// Takes all that has arrived, and gives how the stream has ended if it has.
    fn read(&mut self, End(host, key): End, into: &mut Vec<u8>) -> Option<io::Result<()>> {
        loop {
            let before = into.len();
            let take = |data: &[u8]| {
                into.extend(data);
                data.len()
            };
            match self.stacks[host].poll_read(key, Waker::noop(), take) {
                Poll::Pending => return None,
                Poll::Ready(Ok(())) if into.len() > before => {}
                Poll::Ready(end) => return Some(end),
            }
        }
    }

    /// Sends `data` and FIN, and checks that both arrive.
    fn transfer(&mut self, from: End, to: End, mut data: &[u8]) {
        let (whole, mut arrived) = (data, Vec::new());
        let end = self.run_until(|link| {
            if !data.is_empty() {
                data = &data[link.write(from, data)..];
                data.is_empty().then(|| link.shut_down(from));
            }
            link.read(to, &mut arrived)
        });
        end.unwrap();
        assert!(arrived == whole);
    }

    /// Writes until nothing more is taken, and returns how much that was.
    fn fill(&mut self, from: End) -> usize {
        let write = || {
            self.run_for(Duration::from_secs(2));
            Some(self.write(from, &vec![7; Buffers::LARGE.send])).filter(|&len| len > 0)
        };
        std::iter::from_fn(write).sum()
    }

    fn release(&mut self, End(host, key): End) {
        self.stacks[host].release(key);
    }

    fn assert_empty(&self) {
        for stack in &self.stacks {
            assert_eq!((stack.connections.len(), stack.deadline()), (0, None));
            for hit in [at(1, 0).hit, at(2, 0).hit] {
                assert!(stack.streams.has_room(hit, STREAMS_PER_PEER));
                assert!(stack.backlog.has_room(hit, BACKLOG_PER_PEER));
            }
        }
    }

    fn forge(&mut self, from: Address, segment: TcpRepr<'_>) {
        self.stacks[SERVER]
            .receive(self.now, &tcp_packet(from.into(), at(SERVER, PORT).into(), &segment));
    }
}

#[test]
fn a_request_and_its_answer_arrive_whole_over_a_lossy_link() {
    for seed in 0..24 {
        let mut link = Link::new(seed);
        link.loss = [0.01, 0.05, 0.2][seed as usize % 3];
        let data: Vec<u8> = (0..link.random.usize(1..80_000)).map(|it| (it % 251) as u8).collect();
        let [near, far] = link.connect(1);
        link.transfer(near, far, &data);
        // The answer goes over a half-closed connection.
        link.transfer(far, near, &data);
        [near, far].into_iter().for_each(|end| link.release(end));
        link.run_for(2 * ORPHAN_TIMEOUT);
        link.assert_empty();
    }
}

#[test]
fn a_stream_goes_on_when_the_news_of_an_open_window_is_lost() {
    let mut link = Link::with_small_buffers(0);
    let [near, far] = link.connect(1);
    assert_eq!(link.fill(near), SMALL_BUFFERS_LEN);
    // A peer that answers is not timed out, however long it does not read.
    link.run_for(2 * SILENCE_TIMEOUT);
    let mut arrived = Vec::new();
    link.loss = 1.0;
    link.read(far, &mut arrived);
    link.run_for(Duration::from_secs(1));
    link.loss = 0.0;
    link.run_until(|link| {
        assert!(link.read(far, &mut arrived).is_none());
        (arrived.len() == SMALL_BUFFERS_LEN).then_some(())
    });
}

#[test]
fn an_idle_stream_has_no_timer_and_unread_data_outlasts_its_end() {
    let mut link = Link::new(0);
    let [near, far] = link.connect(1);
    link.write(far, b"answer");
    link.shut_down(near);
    link.run_for(Duration::from_secs(1));
    assert!(link.stacks.iter().all(|stack| stack.deadline().is_none()));
    link.release(far);
    link.run_for(SILENCE_TIMEOUT);
    let mut arrived = Vec::new();
    link.read(near, &mut arrived).unwrap().unwrap();
    assert_eq!(arrived, b"answer");
}

#[test]
fn a_fin_that_is_repeated_gets_no_reset() {
    let mut link = Link::new(0);
    let [near, far] = link.connect(1);
    link.release(near);
    link.run_for(Duration::from_secs(1));
    link.shut_down(far);
    link.run_for(DELAY / 2);
    link.loss = 1.0;
    link.run_for(DELAY);
    link.loss = 0.0;
    link.run_for(Duration::from_secs(10));
    let connection = &link.stacks[SERVER].connections[&far.1].connection;
    assert!(connection.is_finished() && !connection.has_failed());
}

#[test]
fn a_stream_outlasts_an_outage_and_at_last_fails_with_its_cause() {
    let mut link = Link::new(0);
    let [near, _] = link.connect(1);
    link.loss = 1.0;
    link.write(near, b"x");
    link.stacks[1].note_outage(at(SERVER, 0).hit, "no route", false);
    let error = link.run_until(|link| link.read(near, &mut Vec::new())).unwrap_err();
    assert!(link.now >= Instant::ZERO + SILENCE_TIMEOUT);
    assert_eq!(error.kind(), ErrorKind::TimedOut);
    assert_eq!(error.to_string(), "[2001:22::1]:80 does not answer: no route");
}

#[test]
fn a_flood_of_syns_takes_only_its_senders_share() {
    let mut link = Link::new(0);
    link.loss = 1.0;
    for from in (1..5000).map(|port| at(2, port)) {
        let syn = Ack::default().segment(from, at(SERVER, PORT));
        link.forge(from, TcpRepr { control: TcpControl::Syn, ack_number: None, ..syn });
    }
    assert_eq!(link.stacks[SERVER].connections.len(), BACKLOG_PER_PEER);
    let [near, far] = {
        // The flooder must not hear the answers, which it would reset.
        link.run_for(DELAY);
        link.loss = 0.0;
        link.connect(1)
    };
    assert_eq!(link.stacks[SERVER].connections.len(), BACKLOG_PER_PEER + 1);
    [near, far].into_iter().for_each(|end| link.release(end));
    link.run_for(4 * DELAY);
    link.loss = 1.0;
    link.run_for(HANDSHAKE_TIMEOUT);
    link.assert_empty();
}

#[test]
fn a_peer_that_never_reads_holds_its_share_and_only_for_a_while() {
    let mut link = Link::new(0);
    let ends: Vec<_> = (0..STREAMS_PER_PEER).map(|_| link.connect(2)).collect();
    let extra = link.stacks[2].connect(at(SERVER, PORT)).unwrap();
    let [last_large, first_small] = [1, 0].map(|back| ends[LARGE_BUFFERS_PER_PEER - back][1]);
    // A scaled window may leave a few bytes unused.
    assert!((Buffers::LARGE.send + Buffers::LARGE.receive - link.fill(last_large)) < 16);
    assert_eq!(link.fill(first_small), SMALL_BUFFERS_LEN);
    assert_eq!(link.stacks[SERVER].connections.len(), STREAMS_PER_PEER);
    let [near, far] = link.connect(1);
    assert!(link.stacks[SERVER].connections[&far.1].buffers == Buffers::LARGE);
    link.transfer(far, near, &[1; 100_000]);

    link.release(End(2, extra));
    [near, far].into_iter().chain(ends.iter().map(|ends| ends[1])).for_each(|it| link.release(it));
    link.run_for(ORPHAN_TIMEOUT + Duration::from_secs(1));
    assert_eq!(link.stacks[SERVER].connections.len(), 0);
    assert!(link.stacks[SERVER].large_buffers.has_room(at(2, 0).hit, LARGE_BUFFERS_PER_PEER));
}

#[test]
fn busy_streams_take_turns() {
    let mut link = Link::new(0);
    let busy: Vec<_> = (0..3).map(|_| link.connect(2)[1]).collect();
    let [_, quiet] = link.connect(1);
    // The first round opens their congestion windows.
    for _ in 0..2 {
        link.run_for(Duration::from_secs(1));
        busy.iter().for_each(|&end| _ = link.write(end, &[0; 64 * SEGMENT_LEN]));
    }
    link.write(quiet, b"x");
    let mut turn = Packets::default();
    link.stacks[SERVER].transmit(link.now, &mut turn);
    assert!(link.stacks[SERVER].has_work());
    assert!(turn.len() < 2 * WORK_PER_TURN && turn.iter().any(|packet| packet[39] == 2));
}

#[test]
fn a_flood_of_datagrams_leaves_room_for_another_peers() {
    let mut stack = Stack::new(at(SERVER, 0).hit, 0);
    stack.bind(PORT).unwrap();
    let packet = |from| udp_packet(at(from, 1), at(SERVER, PORT), &[0; 1024 - OVERHEAD]).unwrap();
    for from in std::iter::repeat_n(2, 2000).chain([1]) {
        stack.receive(Instant::ZERO, &packet(from));
    }
    let senders = std::iter::from_fn(|| stack.next_datagram(PORT).unwrap()).map(|(_, from)| from);
    let expected = std::iter::repeat_n(at(2, 1), UNREAD_BYTES_PER_PEER / 1024).chain([at(1, 1)]);
    assert!(senders.eq(expected));
}

#[test]
fn a_peer_may_send_beyond_the_window() {
    let mut link = Link::with_small_buffers(0);
    let [near, far] = link.connect(1);
    link.fill(near);
    // The server has read, and has not yet told of the room that this has made.
    link.read(far, &mut Vec::new());
    let seen = link.stacks[SERVER].connections[&far.1].connection.last_sent();
    let ack = Ack { seq: seen.ack, ack: seen.seq, window: 1000 };
    let segment = ack.segment(far.1.remote, at(SERVER, PORT));
    link.forge(far.1.remote, TcpRepr { payload: &[8; 100], ..segment });
    let mut arrived = Vec::new();
    link.run_until(|link| {
        assert!(link.read(far, &mut arrived).is_none());
        (arrived.len() >= Buffers::SMALL.send).then_some(())
    });
    assert!(arrived == [7; Buffers::SMALL.send]);
}

#[test]
fn a_fin_does_not_cut_off_data_that_lies_beyond_the_window() {
    let mut link = Link::with_small_buffers(0);
    let [_, far] = link.connect(1);
    link.loss = 1.0;
    let seen = link.stacks[SERVER].connections[&far.1].connection.last_sent();
    let send = |link: &mut Link, control, offset: usize| {
        let ack = Ack { seq: seen.ack + offset, ack: seen.seq, window: 1000 };
        let segment = ack.segment(far.1.remote, at(SERVER, PORT));
        link.forge(far.1.remote, TcpRepr { control, payload: &[7; 40_000], ..segment });
    };
    let mut arrived = Vec::new();
    send(&mut link, TcpControl::None, 0);
    send(&mut link, TcpControl::Fin, 40_000);
    assert!(link.read(far, &mut arrived).is_none());
    link.run_for(DELAY);
    send(&mut link, TcpControl::Fin, 40_000);
    link.read(far, &mut arrived).unwrap().unwrap();
    assert_eq!(arrived.len(), 80_000);
}

#[test]
fn a_closed_window_is_not_probed_once_all_has_arrived() {
    let mut link = Link::new(0);
    let [_, far] = link.connect(1);
    link.loss = 1.0;
    link.write(far, b"answer");
    link.shut_down(far);
    link.run_for(DELAY);
    let seen = link.stacks[SERVER].connections[&far.1].connection.last_sent();
    for ack in [seen.seq - 3, seen.seq] {
        let ack = Ack { seq: seen.ack, ack, window: 0 };
        link.forge(far.1.remote, ack.segment(far.1.remote, at(SERVER, PORT)));
    }
    link.run_for(Duration::from_secs(10));
    assert_eq!(link.stacks[SERVER].deadline(), None);
}

#[test]
fn an_ack_counts_from_a_peer_that_has_gone_back_after_a_timeout() {
    let mut link = Link::new(0);
    let [near, far] = link.connect(1);
    link.write(near, b"question");
    link.run_for(Duration::from_secs(1));
    link.loss = 1.0;
    link.write(far, b"answer");
    link.run_for(DELAY);
    let seen = link.stacks[SERVER].connections[&far.1].connection.last_sent();
    let ack = Ack { seq: seen.ack - 8, ack: seen.seq, window: 1000 };
    link.forge(far.1.remote, ack.segment(far.1.remote, at(SERVER, PORT)));
    assert!(!link.stacks[SERVER].connections[&far.1].connection.is_unacknowledged());
}

#[test]
fn both_ends_may_send_at_once_over_a_lossy_link() {
    for seed in 0..24 {
        let mut link = [Link::new, Link::with_small_buffers][seed as usize % 2](seed);
        let ends = link.connect(1);
        link.loss = [0.05, 0.2, 0.3][seed as usize % 3];
        let data: Vec<u8> = (0..link.random.usize(1..100_000)).map(|it| (it % 251) as u8).collect();
        let (mut unsent, mut arrived) = ([&data[..]; 2], [Vec::new(), Vec::new()]);
        let mut have_ended = [false; 2];
        link.run_until(|link| {
            for side in [0, 1] {
                if !unsent[side].is_empty() {
                    unsent[side] = &unsent[side][link.write(ends[side], unsent[side])..];
                    unsent[side].is_empty().then(|| link.shut_down(ends[side]));
                }
                if !have_ended[side] {
                    let end = link.read(ends[side], &mut arrived[side]);
                    have_ended[side] = end.map(Result::unwrap).is_some();
                }
            }
            (have_ended == [true; 2]).then_some(())
        });
        assert!(arrived.iter().all(|arrived| *arrived == data), "seed {seed}");
    }
}

#[test]
fn segments_may_come_out_of_order_where_the_numbers_wrap() {
    let (mut link, from) = (Link::new(0), at(1, 1));
    let far = End(SERVER, Key { remote: from, port: PORT });
    link.loss = 1.0;
    let syn = Ack { seq: TcpSeqNumber(-3), ..Ack::default() }.segment(from, at(SERVER, PORT));
    let control = TcpControl::Syn;
    link.forge(from, TcpRepr { control, ack_number: None, sack_permitted: true, ..syn });
    link.run_for(DELAY);
    let ack = link.stacks[SERVER].connections[&far.1].connection.last_sent().seq;
    for (seq, payload) in [(-2, &b""[..]), (0, b"cd"), (-2, b"ab"), (0, b"cd")] {
        let segment =
            Ack { seq: TcpSeqNumber(seq), ack, window: 0 }.segment(from, at(SERVER, PORT));
        link.forge(from, TcpRepr { payload, ..segment });
        link.run_for(DELAY);
    }
    let mut arrived = Vec::new();
    link.read(far, &mut arrived);
    assert_eq!(arrived, b"abcd");
}

#[test]
fn odd_segments_cause_no_panic_and_leave_nothing_behind() {
    for seed in 0..60 {
        let mut link = [Link::new, Link::with_small_buffers][seed as usize % 2](seed);
        let mut random = fastrand::Rng::with_seed(seed);
        let [near, far] = link.connect(1);
        link.loss = 1.0;
        for _ in 0..40 {
            let stack = &mut link.stacks[SERVER];
            let seen = stack.connections[&far.1].connection.last_sent();
            match random.u8(..20) {
                0 => drop(stack.poll_shutdown(far.1)),
                1..4 => drop(stack.poll_write(far.1, Waker::noop(), &[0; 3000])),
                4..8 => drop(link.read(far, &mut Vec::new())),
                8..14 => link.run_for(Duration::from_millis(random.u64(..500))),
                _ => {}
            }
            let mut near_to = |TcpSeqNumber(number)| {
                let offsets = [0, 0, 0, 0, 1, -1, -1220, -2440, 60_000, 65_535, i32::MAX, i32::MIN];
                TcpSeqNumber(number.wrapping_add(random.choice(offsets).unwrap()))
            };
            let (seq, ack) = (near_to(seen.ack), near_to(seen.seq));
            let block = (near_to(seen.seq).0 as u32, near_to(seen.seq).0 as u32);
            let ack = Ack { seq, ack, window: random.choice([0, 1, 1000, u16::MAX]).unwrap() };
            let control = match random.u8(..60) {
                0 => TcpControl::Rst,
                1..4 => TcpControl::Syn,
                4..8 => TcpControl::Fin,
                _ => TcpControl::None,
            };
            let payload = &[0; 30_000][..random.choice([0, 0, 1, 1220, 30_000]).unwrap()];
            let segment = ack.segment(far.1.remote, at(SERVER, PORT));
            let sack_ranges = [random.bool().then_some(block), None, None];
            link.forge(far.1.remote, TcpRepr { control, payload, sack_ranges, ..segment });
        }
        [near, far].into_iter().for_each(|end| link.release(end));
        link.run_for(2 * ORPHAN_TIMEOUT);
        link.assert_empty();
    }
}
