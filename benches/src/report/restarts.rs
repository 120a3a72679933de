//! The gap in a stream when a daemon ends and is started again at once.

use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use hip_testkit::lab::Host;
use hip_testkit::lab::hub::{HubTopology, Site};

use crate::echo::Echo;
use crate::figure::Report;
use crate::long_link::with_round_trip;
use crate::programs::Build;
use crate::tunnel::Tunnel;
use crate::{Plan, contenders, measure};

pub(crate) const OF_HOSTS: [&str; 4] = [
    "the caller, SIGTERM",
    "the caller, SIGKILL",
    "the called host, SIGTERM",
    "the called host, SIGKILL",
];
pub(crate) const OF_RELAYS: [&str; 2] = ["the relay, SIGTERM", "the relay, SIGKILL"];
const INTERVAL: Duration = Duration::from_millis(10);

/// The hosts, by whose daemon is restarted.
enum Scene {
    Caller(Tunnel),
    Called(Tunnel),
    Relay(Box<HubTopology>),
}

impl Scene {
    fn direct(build: &Build) -> Tunnel {
        let (a, b) = (Host::new("a"), Host::new("b"));
        with_round_trip::<20>((&a, "eth0", &["192.0.2.1/24"]), (&b, "eth0", &["192.0.2.2/24"]));
        Tunnel::between(&contenders::of_build(build).1, a, b, "192.0.2.2")
    }

    fn relayed(build: &Build) -> Self {
        // A packet crosses both sites' links, and the hub's twice.
        let mut net = HubTopology::linked_by(with_round_trip::<5>);
        let [first, second] = [Site::RandomisingNat; 2].map(|site| net.add_site(site));
        net.attach(&net.a, first, 2);
        net.attach(&net.b, second, 2);
        build.install([&mut net.a, &mut net.b, &mut net.hub]);
        net.start("relay", "", "");
        net.wait_for_path("relayed");
        Self::Relay(net.into())
    }

    fn echo(&self, plan: &Plan) -> Result<Echo> {
        match self {
            Self::Caller(it) | Self::Called(it) => {
                Echo::new(plan, &it.client, &it.server, INTERVAL)
            }
            Self::Relay(net) => Echo::new(plan, &net.a, &net.b, INTERVAL),
        }
    }

    fn restart(&mut self, end: fn(&mut Host)) {
        match self {
            Self::Caller(Tunnel { client: host, .. })
            | Self::Called(Tunnel { server: host, .. }) => {
                end(host);
                host.reboot();
            }
            Self::Relay(net) => {
                end(&mut net.hub);
                net.reboot_hub();
            }
        }
    }
}

pub(crate) fn run(plan: &Plan, report: &mut Report) -> Result<()> {
    let method = "The longest time without a reply to a datagram every 10 ms, on a path of 20 ms. The caller sends them, and only it is told the \
                  other's address. The daemon is started again as soon as it has ended. The relay joins two hosts behind NATs that randomise ports.";
    report.figure("restart", "Gap in a restart", "ms", method);
    let scenes: [fn(&Build) -> Scene; 3] = [
        |build| Scene::Caller(Scene::direct(build)),
        |build| Scene::Called(Scene::direct(build)),
        Scene::relayed,
    ];
    let ends: [fn(&mut Host); 2] = [Host::stop, Host::kill];
    let cases = scenes.into_iter().flat_map(|scene| ends.map(|end| (scene, end)));
    let cases: Vec<_> = OF_HOSTS.into_iter().chain(OF_RELAYS).zip(cases).collect();
    // A quick run ends each daemon in one way.
    let cases: Vec<_> =
        if plan.is_quick { [0, 3, 4].map(|index| cases[index]).into() } else { cases };
    for build in (0..plan.rounds).flat_map(|_| &plan.builds) {
        let ready = measure::at_once(&cases, |&(row, (scene, end))| Ok((row, scene(build), end)))?;
        // All streams run at once, but no two daemons start at once.
        let turn = Mutex::new(());
        let gaps = measure::at_once(ready, |(row, mut scene, end)| {
            let disturbance = scene.echo(plan)?.during(|| {
                let _turn = turn.lock();
                scene.restart(end);
            })?;
            Ok((row, disturbance.gap_ms, scene))
        })?;
        for (row, gap, _) in gaps {
            report.add("restart", row, build.name, [gap]);
        }
    }
    Ok(())
}
