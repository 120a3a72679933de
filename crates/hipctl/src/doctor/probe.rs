//! Asking a peer's daemon through the tunnel.

use hip_control::probe::{Answer, Question};
use hip_control::protocol::Request;

use crate::context::Context;

/// hipd waits at least a second for each, and takes a late answer to an earlier one too.
pub(super) const TRIES: usize = 6;

/// The error is our own daemon's, as for a user without the right to ask.
pub(super) fn ask_once(
    context: &Context,
    peer: &str,
    question: Question,
) -> anyhow::Result<Option<Answer>> {
    context.ask(&Request::Probe { peer: peer.into(), question })
}

/// `None` also for a peer whose software knows no probes.
pub(super) fn ask(context: &Context, peer: &str, question: Question) -> Option<Answer> {
    (0..TRIES).map_while(|_| ask_once(context, peer, question).ok()).flatten().next()
}
