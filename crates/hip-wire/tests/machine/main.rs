//! The state machine, driven through the simulator.

mod access;
mod base_exchange;
mod chacha20;
mod chaos;
mod checks;
mod close;
mod compat;
mod flood;
mod forgery;
mod home_relay;
mod keepalives;
mod key_limits;
mod links;
mod liveness;
mod mobility;
mod multihoming;
mod musts;
mod path_mtu;
mod post_quantum;
mod refusal;
mod registration;
mod rekey;
mod relay_abuse;
mod relay_first;
mod rendezvous;
mod restart;
mod rfc7401;
mod traversal;
mod uplinks;

/// How many seeds a random test runs. A tenth will do under an emulator, or with another backend.
fn seeds(all: u64) -> u64 {
    if std::env::var_os("FEW_SEEDS").is_some() { all.div_ceil(10) } else { all }
}
