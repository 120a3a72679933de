//! Tokens, and the messages between a hub, a member and a stranger.

use std::time::Duration;

use hip_node::simulation::Trio;

use crate::input::Input;

const HUB: usize = 0;
const MEMBER: usize = 1;
const STRANGER: usize = 2;

pub(crate) fn run(bytes: &[u8]) {
    let input = &mut Input(bytes);
    if input.flag() { token(input.0) } else { messages(input) }
}

fn token(bytes: &[u8]) {
    if let Some(written) = Trio::rewrite_token(&String::from_utf8_lossy(bytes)) {
        let written = written.unwrap();
        assert_eq!(Trio::rewrite_token(&written).unwrap().unwrap(), written);
    }
}

/// No message makes the stranger a member, and none of the stranger's ends a membership.
fn messages(input: &mut Input<'_>) {
    let folder = tempfile::tempdir().unwrap();
    let mut trio = Trio::new(folder.path()).unwrap();
    let mut has_member_spoken = false;
    while !input.is_empty() {
        let ends =
            [(STRANGER, HUB), (STRANGER, MEMBER), (MEMBER, HUB), (HUB, MEMBER), (HUB, STRANGER)];
        let (from, to) = input.pick(&ends);
        has_member_spoken |= from != STRANGER && to != STRANGER;
        let len = input.byte();
        trio.send(from, to, input.take(len.into()));
        if let Some(millis) = input.pick(&[None, Some(0), Some(300), Some(2000)]) {
            trio.wait(Duration::from_millis(millis)).unwrap();
        }
        assert!(
            !trio.admits(HUB, STRANGER)
                && !trio.admits(MEMBER, STRANGER)
                && !trio.admits(STRANGER, HUB)
        );
        assert!(has_member_spoken || (trio.admits(HUB, MEMBER) && trio.admits(MEMBER, HUB)));
    }
}
