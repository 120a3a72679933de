//! The stream of events for each client, with those of the daemon's first moments.
//!
//! A client that follows a restart connects only after the first exchanges are over.

use std::collections::VecDeque;
use std::time::Duration;

use hip_wire::Instant;
use tokio::sync::broadcast::error::{RecvError, TryRecvError};
use tokio::sync::broadcast::{Receiver, Sender};

use crate::protocol::Event;
use crate::{clock, journal};

/// For so long after the start, its events are kept.
const REPLAY_PERIOD: Duration = Duration::from_secs(10);

pub(crate) struct Subscriptions {
    events: Sender<Event>,
    replay: Option<Replay>,
}

struct Replay {
    until: Instant,
    receiver: Receiver<Event>,
    events: VecDeque<Event>,
}

pub(crate) struct Subscription {
    earlier: VecDeque<Event>,
    receiver: Receiver<Event>,
}

impl Subscriptions {
    pub(crate) fn new(events: Sender<Event>) -> Self {
        let (until, receiver) = (clock::now() + REPLAY_PERIOD, events.subscribe());
        Self { events, replay: Some(Replay { until, receiver, events: VecDeque::new() }) }
    }

    pub(crate) fn subscribe(&mut self) -> Subscription {
        self.replay.take_if(|replay| replay.until <= clock::now() || !replay.catch_up());
        let earlier = self.replay.as_ref().map(|replay| replay.events.clone()).unwrap_or_default();
        Subscription { earlier, receiver: self.events.subscribe() }
    }
}

impl Replay {
    /// Returns whether the events are still few enough to keep.
    fn catch_up(&mut self) -> bool {
        while self.events.len() <= 2 * journal::MAX_UNREAD_EVENTS {
            match self.receiver.try_recv() {
                Ok(event) => self.events.push_back(event),
                Err(TryRecvError::Lagged(count)) => self.events.push_back(missed(count)),
                Err(_) => return true,
            }
        }
        false
    }
}

impl Subscription {
    pub(crate) fn skip_earlier(&mut self) {
        self.earlier.clear();
    }

    /// `None` once the daemon has no more. It loses nothing if it is cancelled.
    pub(crate) async fn next(&mut self) -> Option<Event> {
        if let Some(event) = self.earlier.pop_front() {
            return Some(event);
        }
        match self.receiver.recv().await {
            Err(RecvError::Lagged(count)) => Some(missed(count)),
            event => event.ok(),
        }
    }
}

fn missed(count: u64) -> Event {
    journal::event("missed", None, format!("{count} events came too fast"))
}
