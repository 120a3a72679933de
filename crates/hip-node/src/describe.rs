//! The words for what happened, with the remedy where there is one.

use std::net::IpAddr;
use std::time::Duration;

use hip_config::{Address, transport_name};
use hip_control::protocol::Move;
use hip_wire::{
    AssociationStatus, DropReason, Failure, Hint, Hit, InnerAddresses, MoveCause, NotifyType, Path,
    PathReason, RegFailure, Service, Stage, Transport, placeholder,
};

use crate::names::Lookups;
use crate::peers::Peers;
use crate::websockets::WebSockets;
use hip_control::clock::millis;

const CLONE_REMEDY: &str =
    "if one is a cloned image, delete its identity file and restart its hipd";

/// Without the feature, the compiler leaves out the words that only it needs.
const HAS_KEM: bool = cfg!(feature = "post-quantum");

/// The parts that know what a peer's addresses stand for, and why one has failed.
#[derive(Clone, Copy)]
pub(crate) struct Places<'a> {
    pub(crate) lookups: &'a Lookups,
    pub(crate) websockets: &'a WebSockets,
}

pub(crate) fn remote(path: &Path, websockets: &WebSockets) -> String {
    match websockets.name(path.remote) {
        Some(name) => name,
        None if path.transport == Transport::Raw => path.remote.ip().to_string(),
        None => path.remote.to_string(),
    }
}

/// A WebSocket has no address of ours that would tell the user anything.
pub(crate) fn local(path: &Path) -> Option<IpAddr> {
    path.local.filter(|&local| !placeholder::is_any(local))
}

pub(crate) fn transport(path: &Path) -> &'static str {
    if placeholder::is_any(path.remote.ip()) { "websocket" } else { transport_name(path.transport) }
}

pub(crate) fn is_relayed(status: &AssociationStatus) -> bool {
    matches!(status.path_reason, PathReason::Relayed { .. })
}

pub(crate) fn association(status: Option<AssociationStatus>, websockets: &WebSockets) -> String {
    status.map_or_else(String::new, |status| {
        let preposition = if is_relayed(&status) { "through the relay at" } else { "at" };
        let AssociationStatus { path, esp_suite, dh_group, .. } = status;
        let kem = if status.post_quantum { "+ml-kem-768" } else { "" };
        format!(
            "{preposition} {} over {}, with {esp_suite} and {dh_group}{kem}",
            remote(&path, websockets),
            transport(&path)
        )
    })
}

pub(crate) fn refused_registration(service: Service, refusal: RegFailure) -> String {
    let remedy = match refusal {
        RegFailure::UNAVAILABLE => format!("; add \"{service}\" to `serve` on the server"),
        RegFailure::INSUFFICIENT_RESOURCES => "; raise `max_registrations` on the server".into(),
        _ => String::new(),
    };
    format!("it refuses to register us for {service}: {refusal}{remedy}")
}

pub(crate) fn movement(
    from: Path,
    to: Path,
    cause: MoveCause,
    duration: Duration,
    websockets: &WebSockets,
) -> (String, Move) {
    let (cause, why) = match cause {
        MoveCause::Network => ("network", "our addresses or routes changed"),
        MoveCause::Silence => ("silence", "the path stopped answering"),
        MoveCause::Preference => ("preference", "a better path works"),
        MoveCause::Rebinding => ("rebinding", "its packets come from a new address"),
        MoveCause::Relay => ("relay", "a relay has restarted or changed its port"),
        _ => ("peer", "the peer announced other addresses"),
    };
    let [old, new] = [from, to].map(|path| {
        format!(
            "{} -> {}",
            local(&path).map_or("any".into(), |local| local.to_string()),
            remote(&path, websockets)
        )
    });
    let duration_ms = millis(duration);
    let message = format!("now {new}, was {old}, in {duration_ms:.3} ms: {why}");
    (
        message,
        Move {
            cause: cause.into(),
            local: local(&to),
            remote: remote(&to, websockets),
            duration_ms,
        },
    )
}

pub(crate) fn refusal(reason: DropReason) -> String {
    match reason {
        DropReason::Cloned => format!("{reason}; {CLONE_REMEDY}"),
        DropReason::NoCommonKem if HAS_KEM => {
            format!("{reason}; upgrade it, or give its table post_quantum = \"prefer\"")
        }
        DropReason::KemWithdrawn if HAS_KEM => {
            format!("{reason}; if you took them away, run `hipctl unpin PEER` on this host")
        }
        DropReason::NotRegistered => {
            "it asks for a HIT that is neither ours nor registered here".into()
        }
        _ => reason.to_string(),
    }
}

pub(crate) fn stage(stage: Stage) -> &'static str {
    match stage {
        Stage::I1Sent => "i1-sent",
        Stage::I2Sent => "i2-sent",
        Stage::Checking => "checking",
        _ => "solving",
    }
}

pub(crate) fn lease(lease: InnerAddresses) -> String {
    let addresses: Vec<String> = lease.iter().map(|address| address.to_string()).collect();
    if addresses.is_empty() { "no inner address".into() } else { addresses.join(" and ") }
}

/// Why the exchange with `hit` has failed at the stage that it `reached`.
pub(crate) fn failure(
    hit: Hit,
    reached: Stage,
    failure: Failure,
    own: Hit,
    peers: &Peers,
    Places { lookups, websockets }: Places<'_>,
) -> String {
    let (peer, record_error) = (peers.config(hit), lookups.record_error(hit));
    let name = peer.map_or("PEER", |peer| &peer.name);
    let mut places = peer.map(|peer| lookups.places(hit, peer)).unwrap_or_default();
    for (configured, last) in places.iter_mut().zip(peers.last_addresses(hit)) {
        configured.extend(last.into_iter().map(Address::Socket));
    }
    let list =
        |places: &[Address]| places.iter().map(Address::to_string).collect::<Vec<_>>().join(", ");
    let (addresses, servers) = (places.concat(), list(&places[1]));
    let at = if addresses.is_empty() { "its last address".into() } else { list(&addresses) };
    let carrier = match peer.map(|peer| peer.transport) {
        Some(Transport::Raw) => "IP protocols 139 and 50",
        _ => "its UDP port",
    };
    let ours = peers.named().find(|&(other, config)| other != hit && config.register.is_some());
    let server = ours.map_or("SERVER", |(_, config)| &config.name);
    let cause = match (failure, record_error.or(lookups.error(hit))) {
        (Failure::NoAddress | Failure::Unreachable(Hint::Unresolved), Some(error)) => error.clone(),
        (Failure::NoAddress, None) if !addresses.is_empty() => {
            format!("the lookup of {at} got no answer; check DNS")
        }
        (Failure::NoAddress, None) => {
            format!(
                "{failure}; run `hipctl peer set {name} --via {server}` if it is registered there, give it one with `--addresses ADDRESS`, or let it connect to us"
            )
        }
        (Failure::Timeout, _) if reached == Stage::I1Sent && !servers.is_empty() => format!(
            "no answer to I1 through {servers}; check that `hipctl status` on the peer shows it registered there; \
             if we are behind a NAT too, it must register for relay"
        ),
        (Failure::NoPath, _) => {
            format!("{failure}; the relay's firewall must pass UDP on its `relay_ports`")
        }
        (Failure::Timeout, _) if reached == Stage::I1Sent => {
            format!(
                "no answer to I1 from {at}; check that hipd runs there with this HIT, and that firewalls pass {carrier}"
            )
        }
        (Failure::Timeout, _) => {
            "no answer to I2; the path may drop large packets, or the peer's log may say why".into()
        }
        (Failure::Unreachable(Hint::WrongHit), _) => {
            format!("wrong HIT: the host at {at} has another; compare with `hipctl id` there")
        }
        (Failure::Unreachable(Hint::PortClosed), _) => {
            format!(
                "nothing listens for HIP at {at}, or a firewall rejects it; start hipd there and check the port"
            )
        }
        (Failure::Unreachable(Hint::Prohibited), _) => {
            format!("a firewall rejects the packets to {at}; it must pass {carrier}")
        }
        (Failure::Unreachable(Hint::NoRoute), _) => {
            format!("{at} is unreachable; check the address and the routes")
        }
        (Failure::Rejected(reason), _) => match setting_behind(reason) {
            Some(key) => format!("{reason}; compare `{key}` under [crypto] on both hosts"),
            None => refusal(reason),
        },
        (Failure::Refused(kind), _) => notification(kind, own),
        _ => failure.to_string(),
    };
    let urls = addresses.iter().filter_map(Address::url).filter(|_| reached == Stage::I1Sent);
    let others = record_error.into_iter().chain(urls.filter_map(|it| websockets.client.error(it)));
    let also: String =
        others.filter(|&error| *error != cause).map(|error| format!("; also, {error}")).collect();
    format!("at {}: {cause}{also}", stage(reached))
}

pub(crate) fn notification(kind: NotifyType, own: Hit) -> String {
    let lacks = |what, key| {
        format!("no {what} in common, says the peer; compare `{key}` under [crypto] on both hosts")
    };
    match kind {
        NotifyType::BLOCKED_BY_POLICY => {
            format!(
                "not allowed by the peer's policy; on the peer, run `hipctl peer add NAME {own}`, or join its network"
            )
        }
        NotifyType::NO_DH_PROPOSAL_CHOSEN | NotifyType::INVALID_DH_CHOSEN => {
            lacks("Diffie-Hellman group", "dh_groups")
        }
        NotifyType::NO_HIP_PROPOSAL_CHOSEN | NotifyType::INVALID_HIP_CIPHER_CHOSEN => {
            lacks("HIP cipher", "hip_ciphers")
        }
        NotifyType::NO_ESP_PROPOSAL_CHOSEN | NotifyType::INVALID_ESP_TRANSFORM_CHOSEN => {
            lacks("ESP suite", "esp_suites")
        }
        NotifyType::POST_QUANTUM_REQUIRED => format!(
            "the peer insists on post-quantum keys; turn `post_quantum` on, or there relax it or run `hipctl unpin {own}`"
        ),
        NotifyType::IDENTITY_IN_USE => {
            format!("another host with this identity is connected to the peer; {CLONE_REMEDY}")
        }
        _ => format!("the peer reports {kind}"),
    }
}

fn setting_behind(reason: DropReason) -> Option<&'static str> {
    match reason {
        DropReason::NoCommonDhGroup => Some("dh_groups"),
        DropReason::NoCommonCipher => Some("hip_ciphers"),
        DropReason::NoCommonEspSuite => Some("esp_suites"),
        DropReason::PuzzleTooHard(_) => Some("max_puzzle` and `puzzle"),
        _ => None,
    }
}
