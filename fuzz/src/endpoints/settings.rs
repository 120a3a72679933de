//! Valid settings, as the input chooses them.

use std::net::SocketAddr;

use hip_testkit::sim::secs;
use hip_wire::{
    Accept, Chacha20, Config, DhGroup, Difficulty, EspSuite, HipCipher, Keepalive, PeerConfig,
    Service, Transport,
};

use crate::input::Input;

/// Changes one setting.
pub(super) fn change(config: &mut Config, input: &mut Input<'_>) {
    match input.below(19) {
        0 => config.dh_groups = offer(input, &[DhGroup::P256, DhGroup::P384, DhGroup::MODP1536]),
        1 => config.esp_suites = offer(input, &[EspSuite::AES128_GCM, EspSuite::AES256_CBC_SHA256]),
        2 => config.hip_ciphers = offer(input, &[HipCipher::AES128_CBC, HipCipher::AES256_CBC]),
        3 => config.chacha20 = input.pick(&[Chacha20::Prefer, Chacha20::Accept, Chacha20::Off]),
        4 => {
            config.puzzle_difficulty = input
                .pick(&[None, None, Some(0), Some(20), Some(24)])
                .map_or(Difficulty::Auto, Difficulty::Fixed)
        }
        5 => config.max_puzzle_difficulty = input.pick(&[0, 22, 32]),
        6 => config.encrypt_identity ^= true,
        7 => config.accept = input.pick(&[Accept::Any, Accept::Known]),
        8 => config.max_associations = input.below(3),
        9 => config.rekey_interval = secs(input.pick(&[1, 20, 3600])),
        10 => config.rekey_bytes = 1 << input.below(40),
        11 => config.idle_timeout = input.pick(&[None, Some(1), Some(30)]).map(secs),
        12 => config.serve = input.subset(&[Service::Rendezvous, Service::Relay]),
        13 => config.relay_ports = input.subset(&[10501, 10502, 10503]),
        14 => config.max_registrations = input.below(3),
        15 => config.relay_quota = input.pick(&[None, Some(0), Some(3000), Some(1 << 20)]),
        16 => config.max_guests_per_source = 1 + input.below(2),
        18 => config.opportunistic ^= true,
        _ => config.steering_bits = input.pick(&[0, 2, 8]),
    }
}

fn offer<T: Copy>(input: &mut Input<'_>, all: &[T]) -> Vec<T> {
    let mut offer = vec![input.pick(all)];
    offer.extend(input.subset(all));
    offer
}

/// `config` comes with the peer's true address.
pub(super) fn choose_peer(config: &mut PeerConfig, others: [SocketAddr; 2], input: &mut Input<'_>) {
    config.addresses = input.subset(&[config.addresses[0], others[0]]);
    config.servers = input.subset(&others);
    config.await_addresses = input.flag();
    config.persistent = input.flag();
    config.keepalive = input.pick(&[Keepalive::Auto, Keepalive::Off, Keepalive::Every(secs(3))]);
    (config.transport, config.register) = input.pick(&[
        (Transport::Udp, None),
        (Transport::Raw, None),
        (Transport::Udp, Some(Service::Relay)),
        (Transport::Udp, Some(Service::Rendezvous)),
        (Transport::Raw, Some(Service::Rendezvous)),
    ]);
}
