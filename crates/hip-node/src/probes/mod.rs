//! The questions that `doctor` asks a peer through the tunnel, and our answers to a peer's.

mod answer;
mod message;

use std::time::Duration;

use hip_control::call::Reply;
use hip_control::probe::{Answer, Question};
use hip_tunnel::Probe;
use hip_wire::Hit;
use tokio::sync::oneshot;

use self::message::Message;
use crate::platform::Device;
use crate::status::View;

/// The client asks again after two round trips or this, and a late answer then serves that request.
const MIN_TIMEOUT: Duration = Duration::from_secs(1);

/// Our unanswered questions. The limit on the control socket's clients bounds them.
#[derive(Default)]
pub(crate) struct Probes(Vec<(Hit, Question, oneshot::Sender<Answer>)>);

impl Probes {
    /// Returns the probe to send. `reply` gets the answer, or null.
    pub(crate) fn ask(
        &mut self,
        peer: Hit,
        question: Question,
        round_trip: Duration,
        reply: Reply,
    ) -> Probe {
        let (sender, answer) = oneshot::channel();
        self.0.retain(|(.., sender)| !sender.is_closed());
        self.0.push((peer, question, sender));
        tokio::spawn(async move {
            let answer = tokio::time::timeout(MIN_TIMEOUT.max(round_trip * 2), answer).await;
            reply.send(Ok(answer.ok().and_then(Result::ok)));
        });
        Message { question, answer: None }.encode()
    }

    /// Takes a peer's probe if it is an answer.
    pub(crate) fn handle_answer(&mut self, peer: Hit, probe: Probe) {
        let Some(Message { question, answer: Some(answer) }) = Message::decode(probe) else {
            return;
        };
        for (.., sender) in self.0.extract_if(.., |asked| (asked.0, asked.1) == (peer, question)) {
            sender.send(answer).ok();
        }
    }
}

/// The probe to send back, if the peer's is a question.
pub(crate) fn reply_to(
    peer: Hit,
    probe: Probe,
    view: &View<'_>,
    device: Option<&impl Device>,
) -> Option<Probe> {
    let Message { question, answer: None } = Message::decode(probe)? else { return None };
    Some(Message { question, answer: Some(answer::answer(peer, question, view, device)) }.encode())
}
