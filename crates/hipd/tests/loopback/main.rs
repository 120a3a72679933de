//! The real programs without a TUN device, which needs no privileges.

mod control;
mod discovery;
mod joining;
mod networks;
mod post_quantum;
mod serving;
mod startup;
mod state;
mod supervised;

use hip_testkit::lab::Host;

fn two_peers(settings: &str) -> (Host, Host) {
    let (mut a, mut b) = (Host::on_loopback("a"), Host::on_loopback("b"));
    a.start(&format!("{settings}\n{}", b.as_peer(&[])));
    b.start(&format!("{settings}\n{}", a.as_peer(&[])));
    (a, b)
}
