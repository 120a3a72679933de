//! What a node reports.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use hip_control::protocol;
use hip_wire::Hit;
use tokio::sync::broadcast;
use tokio_stream::wrappers::BroadcastStream;
use tokio_stream::wrappers::errors::BroadcastStreamRecvError::Lagged;
use tokio_stream::{Stream, StreamExt};

/// Something that has happened to a node.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Event {
    /// The kind, as `hipctl events` names it: for example `established`, `failed`, `moved`, `rekeyed`,
    /// `registered` or `closed`. `missed` stands for events that were not read in time.
    pub kind: String,
    /// The host that it concerns. With `refused`, the host has only claimed this HIT.
    pub peer: Option<Hit>,
    /// The details, for people to read.
    pub message: String,
}

/// A node's events, from [`Node::events`](crate::Node::events). It is a [`Stream`], which ends with the node.
#[derive(Debug)]
pub struct Events(BroadcastStream<protocol::Event>);

impl Events {
    pub(super) fn new(receiver: broadcast::Receiver<protocol::Event>) -> Self {
        Self(BroadcastStream::new(receiver))
    }

    /// Waits for the next event. It loses nothing if it is cancelled.
    pub async fn recv(&mut self) -> Option<Event> {
        self.next().await
    }
}

impl Stream for Events {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        Poll::Ready(ready!(Pin::new(&mut self.0).poll_next(cx)).map(|next| match next {
            Ok(protocol::Event { event, hit, message, .. }) => {
                Event { kind: event, peer: hit.and_then(|hit| hit.parse().ok()), message }
            }
            Err(Lagged(count)) => {
                let message = format!("{count} events were not read in time");
                Event { kind: "missed".into(), peer: None, message }
            }
        }))
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.peer {
            Some(peer) => write!(f, "{peer} {}: {}", self.kind, self.message),
            None => write!(f, "{}: {}", self.kind, self.message),
        }
    }
}
