//! Pings from a host that sends as fast as its processor allows.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use hip_crypto::{Identity, KeyAlgorithm};
use hip_testkit::SeededRandom;
use hip_testkit::lab::{self, Host};

use crate::figure::{Report, Shape};
use crate::tunnel::{Kind, Star};
use crate::{HERE, Plan, contenders, measure};

pub(crate) const OTHER_FLOW: &str = "beside-flow";
pub(crate) const OTHER_PEER: &str = "beside-peer";
/// The transfer runs for so long before the first ping, and as long after the last.
const MARGIN: Duration = Duration::from_millis(300);
/// hipd picks a peer's thread by these bits of its HIT's last octet.
const THREAD_BITS: u8 = 0x0f;

/// A sender with a cable to each of two peers.
struct Trio {
    star: Star,
    sender: Host,
    receiver: Host,
    _bystander: Host,
}

impl Trio {
    fn up(kind: &Kind) -> Result<Self> {
        let ((mut sender, mut receiver), mut bystander) = (lab::two_hosts(), Host::new("c"));
        lab::cable(
            (&sender, "eth1", &["198.51.100.1/24"]),
            (&bystander, "eth0", &["198.51.100.2/24"]),
        );
        // The worse case for hipd: both peers have the same thread.
        let (thread_of, mut random) =
            (|host: &Host| host.hit.octets()[15] & THREAD_BITS, SeededRandom::new(1));
        while thread_of(&bystander) != thread_of(&receiver) {
            bystander.set_identity(&Identity::generate(KeyAlgorithm::EcdsaP256, &mut random)?);
        }
        let peers = &mut [(&mut receiver, "192.0.2.2"), (&mut bystander, "198.51.100.2")];
        Ok(Self {
            star: Star::up(kind, &mut sender, peers),
            sender,
            receiver,
            _bystander: bystander,
        })
    }

    /// The transfer's Mbit/s, and the round trips to each peer.
    fn measure(&self, seconds: u32) -> Result<(f64, Vec<Vec<f64>>)> {
        let Self { star: Star { targets, .. }, sender, receiver, .. } = self;
        let _server = measure::iperf_server(receiver, measure::IPERF_PORT);
        let count = ping_count(seconds);
        thread::scope(|scope| {
            let transfer = scope.spawn(|| measure::tcp_to(sender, &targets[0], seconds));
            thread::sleep(MARGIN);
            let pings =
                measure::at_once(targets, |target| measure::round_trips(sender, target, 64, count));
            Ok((transfer.join().expect("the transfer ends")?.mbit_per_second, pings?))
        })
    }
}

/// As many as fit in the transfer with a quarter to spare, since ping is late on a busy machine.
fn ping_count(seconds: u32) -> usize {
    let span = (Duration::from_secs(seconds.into()) - 2 * MARGIN).mul_f64(0.75);
    span.div_duration_f64(measure::PING_INTERVAL) as usize
}

pub(crate) fn run(plan: &Plan, report: &mut Report) -> Result<()> {
    let method = "From the sender of a TCP transfer on a veth pair, which saturates the cores. The tunnels take turns.";
    let title = "A ping to the receiver of a transfer";
    report.figure(OTHER_FLOW, title, "ms", method).shape = Shape::Distribution;
    let method = "During the same transfers, on another veth pair. In hipd, both peers have the same thread.";
    let title = "A ping to another peer, beside a transfer";
    report.figure(OTHER_PEER, title, "ms", method).shape = Shape::Distribution;
    report.figure("beside-tcp", "The transfer beside the pings", "Mbit/s", "Of the same rounds.");

    let method = "Of the pings to both peers. The round trips above leave them out.";
    report.figure("beside-lost", "Pings lost beside a transfer", "in a round", method);

    let all = contenders::builds(plan).into_iter().chain(contenders::wireguard(plan, report));
    let trios = all.map(|(name, kind)| Ok((name, Trio::up(&kind)?))).collect::<Result<Vec<_>>>()?;
    for (name, trio) in (0..plan.rounds).flat_map(|_| &trios) {
        let (rate, round_trips) = trio.measure(plan.seconds)?;
        report.add("beside-tcp", name, HERE, [rate]);
        let lost = round_trips.iter().map(|it| ping_count(plan.seconds).saturating_sub(it.len()));
        report.add("beside-lost", name, HERE, [lost.sum::<usize>() as f64]);
        for (id, samples) in [OTHER_FLOW, OTHER_PEER].into_iter().zip(round_trips) {
            report.add(id, name, HERE, samples);
        }
    }
    Ok(())
}
