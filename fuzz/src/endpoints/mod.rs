//! Real endpoints in the simulator. The input sets the scene, and then gives commands, lets time pass
//! and tampers with packets.

mod edit;
mod settings;
mod steps;
mod wall;
mod wire;
mod world;

use hip_testkit::sim::{A, B, HUB, Site, secs};
use hip_wire::{Accept, Service};

use self::wall::Wall;
use self::world::World;
use crate::input::Input;

/// Two hosts that know each other, and a third that may have the first one's identity. Or all
/// three have a profile.
pub(crate) fn host(bytes: &[u8]) {
    let input = &mut Input(bytes);
    let mut world = World::new(input, 3, true);
    for (host, peer) in [(A, B), (B, A), (2, B)] {
        world.introduce(host, peer, |_| {});
    }
    world.play(input);
}

/// Two hosts at sites of any kind, and two servers.
pub(crate) fn server(bytes: &[u8]) {
    let input = &mut Input(bytes);
    let mut world = World::new(input, 4, false);
    build_sites(&mut world, input, &[HUB, HUB + 1]);
    world.play(input);
}

/// Two hosts and a server, with hipfw's judge before the clients among them.
pub(crate) fn firewall(bytes: &[u8]) {
    let input = &mut Input(bytes);
    let mut world = World::new(input, 3, false);
    world.wire.borrow_mut().wall = Some(Wall::new(input));
    if input.flag() {
        build_sites(&mut world, input, &[HUB]);
    } else {
        world.sim.introduce(A, B, |_| {});
        world.sim.introduce(B, A, |_| {});
    }
    world.play(input);
}

fn build_sites(world: &mut World, input: &mut Input<'_>, servers: &[usize]) {
    let sim = &mut world.sim;
    for &server in servers {
        sim.reconfigure(server, |config| {
            (config.accept, config.serve) =
                (Accept::Any, vec![Service::Rendezvous, Service::Relay]);
            config.relay_ports = vec![10501, 10502];
        });
    }
    for (host, peer) in [(A, B), (B, A)] {
        sim.move_to_site(host, input.pick(&Site::ALL));
        let service = input.pick(&[Some(Service::Relay), Some(Service::Rendezvous), None]);
        sim.introduce(host, input.pick(servers), |server| server.register = service);
        sim.introduce_via(host, peer, servers);
    }
    if !input.flag() {
        sim.run_for(secs(1));
    }
}
