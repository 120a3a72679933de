//! Tells systemd-resolved that our resolver has the `hip` domain, and the reverse zones of HITs and
//! aliases. It forgets that when hip0 goes.

use std::collections::BTreeSet;
use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use hip_config::AliasRange;
use hip_wire::Hit;
use rustbus::connection::Timeout;
use rustbus::message_builder::MarshalledMessage;
use rustbus::wire::unmarshal::traits::Variant;
use rustbus::{Marshal, MessageBuilder, MessageType, RpcConn};
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_blocking;

const RESOLVED: &str = "org.freedesktop.resolve1";
const MANAGER: &str = "org.freedesktop.resolve1.Manager";
const BUS: &str = "org.freedesktop.DBus";
const TIMEOUT: Timeout = Timeout::Duration(Duration::from_secs(5));
/// Ours, and those of 2001:20::/28 (RFC 7343) and 2001:10::/28 (RFC 4843).
const FIXED_ZONES: [&str; 3] = ["hip", "2.0.0.1.0.0.2.ip6.arpa", "1.0.0.1.0.0.2.ip6.arpa"];

pub(crate) struct Announcer {
    link: watch::Sender<Link>,
    is_done: Arc<AtomicBool>,
}

#[derive(Clone, Copy, PartialEq)]
struct Link {
    hit: Hit,
    interface: u32,
    aliases: Option<AliasRange>,
}

impl Announcer {
    /// For before the daemon gives up root, which needs no polkit rule. The connection is not kept,
    /// since the bus would go on taking it for root's.
    pub(crate) fn new(hit: Hit, interface: u32, aliases: Option<AliasRange>) -> Self {
        let link = Link { hit, interface, aliases };
        // The next attempt may not reach the bus, and would then hide this cause.
        let complain =
            |error: &_| tracing::warn!("systemd-resolved does not take NAME.hip: {error}");
        let is_done = nix::unistd::geteuid().is_root()
            && seems_to_run()
            && announce(link).inspect_err(complain).is_ok();
        Self { link: watch::Sender::new(link), is_done: Arc::new(is_done.into()) }
    }

    pub(crate) fn is_done(&self) -> bool {
        self.is_done.load(Relaxed)
    }

    /// Tries in the background: now, after each change, and whenever systemd-resolved starts.
    pub(crate) fn announce(&mut self) {
        if self.link.is_closed() {
            tokio::spawn(keep_announced(self.link.subscribe(), self.is_done.clone()));
        } else {
            self.link.send_modify(|_| ());
        }
    }

    pub(crate) fn set_aliases(&mut self, range: Option<AliasRange>) {
        self.link.send_if_modified(|link| std::mem::replace(&mut link.aliases, range) != range);
    }
}

fn seems_to_run() -> bool {
    Path::new("/run/systemd/resolve").exists()
}

async fn keep_announced(mut link: watch::Receiver<Link>, is_done: Arc<AtomicBool>) {
    let (_, mut starts) = mpsc::channel(1);
    let told_as_root = Some(*link.borrow()).filter(|_| is_done.load(Relaxed));
    loop {
        if starts.is_closed()
            && rustbus::get_system_bus_path().is_ok()
            && let Ok(Ok(watched)) = spawn_blocking(watch_starts).await
        {
            starts = watched;
        }
        let wanted = *link.borrow_and_update();
        // The bus refuses a user id that has no account, and what root said then stands.
        if starts.is_closed() && told_as_root == Some(wanted) {
            is_done.store(true, Relaxed);
        } else if seems_to_run() {
            let Ok(outcome) = spawn_blocking(move || announce(wanted)).await else { return };
            is_done.store(outcome.is_ok(), Relaxed);
            if let Err(error) = outcome {
                tracing::warn!(
                    "cannot give systemd-resolved the zones of NAME.hip, HITs and aliases: {error}; \
                     `hipctl reload` tries again, and needs hipd's polkit rule, or else restart hipd as root"
                );
            }
        }
        tokio::select! {
            changed = link.changed() => if changed.is_err() { return },
            Some(()) = starts.recv() => {}
        }
    }
}

/// Subscribes, and then waits on a thread for as long as the bus lasts.
fn watch_starts() -> Result<mpsc::Receiver<()>> {
    let mut bus = RpcConn::system_conn(TIMEOUT)?;
    // What any other program sends us would pile up.
    bus.set_filter(Box::new(|message| message.dynheader.sender.as_deref() == Some(BUS)));
    let mut request = method(BUS, BUS, "AddMatch");
    request
        .body
        .push_param(format!("sender='{BUS}',member='NameOwnerChanged',arg0='{RESOLVED}'"))?;
    call(&mut bus, request)?;
    let (sender, starts) = mpsc::channel(1);
    std::thread::Builder::new().name("dbus".into()).spawn(move || {
        while let Ok(signal) = bus.wait_signal(Timeout::Infinite) {
            let owners = signal.body.parser().get3::<&str, &str, &str>();
            if owners.is_ok_and(|(name, _, new)| name == RESOLVED && !new.is_empty()) {
                sender.try_send(()).ok();
            }
        }
    })?;
    Ok(starts)
}

/// A reverse zone ends at a whole octet, so a range between two takes up to 128 smaller zones.
fn zones(aliases: Option<AliasRange>) -> BTreeSet<String> {
    let mut zones = BTreeSet::from(FIXED_ZONES.map(String::from));
    let Some(range) = aliases else { return zones };
    let zone_len = range.prefix_len.next_multiple_of(8);
    zones.extend((0..1 << (zone_len - range.prefix_len)).map(|index: u32| {
        let first = Ipv4Addr::from_bits(range.network.to_bits() + (index << (32 - zone_len)));
        let octets = first.octets().into_iter().take((zone_len / 8).into()).rev();
        octets.map(|octet| format!("{octet}.")).collect::<String>() + "in-addr.arpa"
    }));
    zones
}

fn announce(Link { hit, interface, aliases }: Link) -> Result<()> {
    let mut bus = RpcConn::system_conn(TIMEOUT)?;
    let mut question = method(BUS, BUS, "GetConnectionUnixProcessID");
    question.body.push_param(RESOLVED)?;
    let process: u32 = call(&mut bus, question)?.body.parser().get()?;
    // A namespace may share its host's bus, where the same index is another interface.
    let addresses = fs::read_to_string(format!("/proc/{process}/net/if_inet6")).unwrap_or_default();
    let ours = format!("{} {interface:02x} ", hex::encode(hit.octets()));
    ensure!(addresses.contains(&ours), "it does not seem to run in this network namespace");

    let zones = zones(aliases);
    let domains: Vec<_> = zones.iter().map(|zone| (zone.as_str(), true)).collect();
    let mut outcome = set(&mut bus, interface, "SetLinkDomains", &domains[..]);
    // It may not have heard of a new interface yet.
    for _ in 0..20 {
        if outcome.as_ref().is_err_and(|error| error.to_string().contains("NoSuchLink")) {
            std::thread::sleep(Duration::from_millis(50));
            outcome = set(&mut bus, interface, "SetLinkDomains", &domains[..]);
        }
    }
    // Without the domains, every question would come to us.
    if outcome.is_err() {
        // It may still have what we told it as root.
        return if zones_of(&mut bus, interface)? == zones { Ok(()) } else { outcome };
    }
    // Old versions lack these, and their defaults suit us.
    set(&mut bus, interface, "SetLinkDefaultRoute", false).ok();
    set(&mut bus, interface, "SetLinkDNSSEC", "no").ok();
    set(&mut bus, interface, "SetLinkDNSOverTLS", "no").ok();
    set(&mut bus, interface, "SetLinkDNS", vec![(libc::AF_INET6, hit.octets().to_vec())])
}

fn zones_of(bus: &mut RpcConn, interface: u32) -> Result<BTreeSet<String>> {
    let mut question = method(RESOLVED, "org.freedesktop.DBus.Properties", "Get");
    question.body.push_param2(MANAGER, "Domains")?;
    let answer = call(bus, question)?;
    let domains: Vec<(i32, String, bool)> = answer.body.parser().get::<Variant<'_, '_>>()?.get()?;
    let ours = domains.into_iter().filter(|&(index, ..)| index == interface as i32);
    Ok(ours.map(|(_, zone, _)| zone).collect())
}

fn set(bus: &mut RpcConn, interface: u32, name: &str, value: impl Marshal) -> Result<()> {
    let mut message = method(RESOLVED, MANAGER, name);
    message.body.push_param2(interface as i32, value)?;
    call(bus, message).map(drop)
}

fn method(service: &str, interface: &str, name: &str) -> MarshalledMessage {
    let object = format!("/{}", service.replace('.', "/"));
    MessageBuilder::new().call(name).on(object).with_interface(interface).at(service).build()
}

fn call(bus: &mut RpcConn, mut message: MarshalledMessage) -> Result<MarshalledMessage> {
    let serial = bus
        .send_message(&mut message)?
        .write_all()
        .map_err(rustbus::connection::ll_conn::force_finish_on_error)?;
    let answer = bus.wait_response(serial, TIMEOUT)?;
    if answer.typ == MessageType::Error {
        let text = answer.body.parser().get::<String>().unwrap_or_default();
        bail!("{text} ({})", answer.dynheader.error_name.unwrap_or_default());
    }
    Ok(answer)
}
