//! The packets that arrive in WebSockets, handed out one at a time.

use std::task::{Context, Poll, ready};

use hip_websocket::{Cursor, Message};
use hip_wire::Path;
use tokio::sync::mpsc::Receiver;

pub(crate) struct MessageReader {
    messages: Receiver<Message>,
    unread: Option<(Message, Cursor)>,
}

impl MessageReader {
    pub(crate) fn new(messages: Receiver<Message>) -> Self {
        Self { messages, unread: None }
    }

    pub(crate) fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<(Path, &mut [u8])>> {
        let (path, range) = loop {
            let unread = self.unread.as_mut();
            if let Some(packet) = unread.and_then(|(message, cursor)| cursor.next(&message.bytes)) {
                break packet;
            }
            let Some(message) = ready!(self.messages.poll_recv(cx)) else { return Poll::Pending };
            let cursor = message.cursor();
            self.unread = Some((message, cursor));
        };
        Poll::Ready(self.unread.as_mut().map(|(message, _)| (path, &mut message.bytes[range])))
    }
}
