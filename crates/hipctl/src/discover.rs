//! `discover`: an opportunistic I1 (RFC 7401 §4.1.8), whose R1 gives the HIT. No I2 follows.

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, bail};
use hip_config::{Address, PeerChange};
use hip_control::protocol::{Host, Request};
use hip_crypto::{DefaultProvider, SystemRandom};
use hip_wire::codec::packet::{self, Builder, Packet, PacketType};
use hip_wire::codec::param::{DhGroupList, HostId};
use hip_wire::crypto::Random;
use hip_wire::{Compat, DropReason, Hit, Profile, UdpPayload};
use serde_json::json;

use crate::arguments::Discover;
use crate::context::Context;
use crate::edit::Edit;

const TRIES: usize = 3;
const TIMEOUT: Duration = Duration::from_secs(1);
pub(crate) const MARKER: [u8; 4] = [0; 4];
const CAUTION: &str =
    "Anyone on the path could have answered. Compare it with `hipctl id` on that host.";

pub(crate) fn run(context: &Context, Discover { address, name, yes, v1 }: Discover) -> Result<()> {
    let compat = v1.then_some(Compat::Hipv1);
    let mut outcome = Err(anyhow!("it has no address"));
    for socket in resolve(&address)? {
        outcome = ask(socket, Profile::of(compat), sender(context, v1)?);
        if outcome.is_ok() {
            break;
        }
    }
    let hit = outcome.with_context(|| format!("no HIT from {address}"))?;

    let config = context.load_config().ok();
    let known = config.as_ref().and_then(|config| Some(&config.peer(&hit.to_string())?.name));
    let may_ask = io::stdin().is_terminal() && known.is_none();
    let name = match name {
        name if yes => name,
        name if may_ask => confirm(&address, hit, name)?,
        _ => None,
    };
    let Some(name) = name.filter(|_| known.is_none()) else {
        let report = json!({ "hit": hit.to_string(), "peer": known, "added": false });
        return context.report(&report, |_| match known {
            Some(name) => format!("{address} has the HIT {hit}, which is that of the peer {name}."),
            None if may_ask => "Not added.".into(),
            None => format!(
                "{address} has the HIT {hit}.\n{CAUTION}\nTo add it, give --name NAME --yes."
            ),
        });
    };
    let change = PeerChange {
        name: Some(name.clone()),
        hit: Some(hit),
        addresses: Some(vec![address]),
        compat: compat.map(Some),
        ..PeerChange::default()
    };
    let path = context.config_path();
    let mut edit = Edit::open(context, &path)?;
    edit.editor().add_peer(&change)?;
    let outcome = edit.apply(context)?;
    let report = json!({
        "hit": hit.to_string(), "peer": name, "added": true, "applied": outcome.applied,
        "warnings": outcome.warnings,
    });
    context.report(&report, |_| {
        format!(
            "Added the peer {name}, with the HIT {hit}, in {}.{}",
            path.display(),
            outcome.remarks()
        )
    })
}

pub(crate) fn resolve(address: &Address) -> Result<Vec<SocketAddr>> {
    match address {
        Address::Socket(socket) => Ok(vec![*socket]),
        Address::WebSocket(_) => {
            Err(anyhow!("a HIT is discovered over UDP only; `hipctl id` on that host prints it"))
        }
        Address::Name(name, port) => {
            let found = (name.as_str(), *port).to_socket_addrs();
            Ok(found.with_context(|| format!("cannot resolve {name}"))?.take(4).collect())
        }
    }
}

/// For version 2 the sender's HIT is random, which keeps ours private. A host of version 1 answers
/// only hosts that it knows.
fn sender(context: &Context, is_v1: bool) -> Result<Hit> {
    let running = || context.ask::<Host>(&Request::Host).ok()?.hit_v1?.parse().ok();
    if let Some(own) = is_v1.then(running).flatten() {
        return Ok(own);
    }
    let mut octets = if is_v1 { Hit::PREFIX_V1 } else { Hit::PREFIX }.octets();
    octets[3] |= hip_wire::HitSuite::ECDSA_SHA384.0;
    SystemRandom::new()?.fill(&mut octets[4..]);
    Ok(Hit::from_octets(octets))
}

fn ask(address: SocketAddr, profile: Profile, sender: Hit) -> Result<Hit> {
    let any: IpAddr =
        if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0))?;
    socket.connect(address)?;
    let mut i1 = Builder::speaking(profile, PacketType::I1, sender, Hit::NULL);
    let i1 = i1.push(&DhGroupList(hip_wire::Config::default().dh_groups)).finish()?;

    let (mut datagram, mut fault) = ([0; MARKER.len() + packet::MAX_LEN], None);
    for _ in 0..TRIES {
        socket.send(&[&MARKER, &i1[..]].concat())?;
        let deadline = Instant::now() + TIMEOUT;
        while let Some(left) =
            deadline.checked_duration_since(Instant::now()).filter(|left| !left.is_zero())
        {
            socket.set_read_timeout(Some(left))?;
            match socket.recv(&mut datagram).map(|len| &datagram[..len]) {
                Ok(payload) if UdpPayload::classify(payload) != UdpPayload::Control => {}
                Ok(payload) => match verify(&payload[MARKER.len()..], profile, sender) {
                    Ok(hit) => return Ok(hit),
                    Err(reason) => fault = Some(reason),
                },
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                    bail!("nothing listens for HIP there, or a firewall rejects it")
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                // ICMP's parameter problem, from a host that answers only to its own HIT.
                Err(error) if error.raw_os_error() == Some(nix::libc::EPROTO) => {
                    return Err(unanswered());
                }
                Err(error) => return Err(error.into()),
            }
        }
    }
    Err(fault.map_or_else(unanswered, |reason| anyhow!("its answer is not valid: {reason}")))
}

fn unanswered() -> anyhow::Error {
    anyhow!(
        "it does not answer; that host needs `opportunistic = true`, and for version 1 must have us as a peer; `hipctl id` there prints its HIT"
    )
}

/// The HIT of the key that has signed an R1 for us.
fn verify(bytes: &[u8], profile: Profile, own: Hit) -> Result<Hit, DropReason> {
    let wire = Packet::parse(bytes)?;
    if (wire.version(), wire.kind(), wire.receiver()) != (profile.version(), PacketType::R1, own) {
        return Err(DropReason::Unexpected);
    }
    let translation = profile.translate(&wire)?;
    let r1 = wire.speaking(profile, translation.as_deref())?;
    let identity = r1.require::<HostId<'_>>()?.into();
    r1.verify_sender(&DefaultProvider, &identity)?;
    r1.verify_signature(&DefaultProvider, &identity)?;
    Ok(r1.sender())
}

/// The name under which to add the peer, if the user agrees.
fn confirm(address: &Address, hit: Hit, name: Option<String>) -> Result<Option<String>> {
    let prompt = |question: &str| -> Result<String> {
        write!(io::stderr(), "{question} ")?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        Ok(answer.trim().to_ascii_lowercase())
    };
    writeln!(io::stderr(), "{address} has the HIT {hit}.\n{CAUTION}")?;
    if !["y", "yes"].contains(&&*prompt("Add it as a peer? [y/N]")?) {
        return Ok(None);
    }
    let ask_name = || loop {
        let answer = prompt("Its name:")?;
        match hip_config::parse_name(&answer) {
            Err(fault) if !answer.is_empty() => writeln!(io::stderr(), "{fault}")?,
            name => return name.map_err(anyhow::Error::msg),
        }
    };
    name.map_or_else(ask_name, Ok).map(Some)
}
