//! The files of other HIP stacks, as `hipctl import` reads them.

use hip_crypto::v1::Identity;
use hipctl::import::entry::{Contents, Key};
use hipctl::import::{hosts, openhip};

/// Each entry names a line of the file, and no key's numbers cause a panic.
pub(crate) fn run(text: &str) {
    for contents in [hosts::parse(text), openhip::parse(text)].into_iter().flatten() {
        match contents {
            Contents::Peers(_, entries) => {
                let mut lines = entries
                    .iter()
                    .map(|one| one.as_ref().map_or_else(|bad| bad.line, |good| good.line));
                assert!(lines.all(|line| (1..=text.split(['\n', '\r']).count()).contains(&line)));
            }
            Contents::Identities(stored) => {
                stored.into_iter().flatten().for_each(|one| match one.key {
                    Key::Rsa { n, e, d, p, q } => _ = Identity::from_rsa_parts(&n, &e, &d, &p, &q),
                    Key::Dsa { p, q, g, x } => _ = Identity::from_dsa_parts(&p, &q, &g, &x),
                })
            }
        }
    }
}
