//! The bytes of a probe, as docs/internals/protocol.md specifies them.

use std::net::{IpAddr, Ipv6Addr};

use hip_control::probe::{Answer, Question};
use hip_tunnel::Probe;

const ANSWERS: [Answer; 7] = [
    Answer::Yes,
    Answer::No,
    Answer::NoSource,
    Answer::NotAllowed,
    Answer::NotForUs,
    Answer::NoForwarding,
    Answer::Filtered,
];

#[derive(Debug, PartialEq)]
pub(super) struct Message {
    pub(super) question: Question,
    pub(super) answer: Option<Answer>,
}

impl Message {
    pub(super) fn encode(&self) -> Probe {
        let (kind, prefix_len, address) = match self.question {
            Question::Echo => (1, 0, Ipv6Addr::UNSPECIFIED),
            Question::Route(IpAddr::V4(v4), len) => (2, len, v4.to_ipv6_mapped()),
            Question::Route(IpAddr::V6(v6), len) => (2, len, v6),
            Question::Registration(hit) => (3, 0, hit),
        };
        let mut probe = Probe::default();
        probe[..3].copy_from_slice(&[kind, self.answer.map_or(0, |it| it as u8), prefix_len]);
        probe[4..].copy_from_slice(&address.octets());
        probe
    }

    pub(super) fn decode([kind, answer, prefix_len, _, address @ ..]: Probe) -> Option<Self> {
        let address = Ipv6Addr::from(address);
        let question = match kind {
            1 => Question::Echo,
            2 => Question::Route(address.to_canonical(), prefix_len),
            3 => Question::Registration(address),
            _ => return None,
        };
        // A reason that a later version adds is a plain no to us.
        let known = ANSWERS.into_iter().find(|&known| known as u8 == answer);
        Some(Self { question, answer: (answer != 0).then_some(known.unwrap_or(Answer::No)) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probe_has_its_specified_bytes_and_an_unknown_answer_is_never_a_question() {
        let question = Question::Route([10, 20, 0, 0].into(), 24);
        let message = Message { question, answer: Some(Answer::NoForwarding) };
        let mut probe = [2, 6, 24, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 10, 20, 0, 0];
        assert_eq!(message.encode(), probe);
        assert_eq!(Message::decode(probe), Some(message));
        probe[1] = 200;
        assert_eq!(Message::decode(probe), Some(Message { question, answer: Some(Answer::No) }));
        probe[0] = 200;
        assert_eq!(Message::decode(probe), None);
    }
}
