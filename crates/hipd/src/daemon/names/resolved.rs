//! Tells systemd-resolved that our resolver has the `hip` domain. It forgets that when hip0 goes.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use hip_wire::Hit;
use rustbus::connection::Timeout;
use rustbus::message_builder::MarshalledMessage;
use rustbus::{Marshal, MessageBuilder, MessageType, RpcConn};
use tokio::task::JoinHandle;

const RESOLVED: &str = "org.freedesktop.resolve1";
const BUS: &str = "org.freedesktop.DBus";
const TIMEOUT: Timeout = Timeout::Duration(Duration::from_secs(5));

pub(super) struct Announcer {
    hit: Hit,
    interface: u32,
    is_done: Arc<AtomicBool>,
    attempt: Option<JoinHandle<()>>,
}

impl Announcer {
    pub(super) fn new(hit: Hit, interface: u32) -> Self {
        Self { hit, interface, is_done: Arc::default(), attempt: None }
    }

    pub(super) fn is_done(&self) -> bool {
        self.is_done.load(Relaxed)
    }

    /// Tries in the background, if systemd-resolved seems to run.
    pub(super) fn announce(&mut self) {
        let is_busy = self.attempt.as_ref().is_some_and(|attempt| !attempt.is_finished());
        if is_busy || !Path::new("/run/systemd/resolve").exists() {
            return;
        }
        let (hit, interface, is_done) = (self.hit, self.interface, self.is_done.clone());
        self.attempt = Some(tokio::task::spawn_blocking(move || {
            let outcome = announce(hit, interface);
            is_done.store(outcome.is_ok(), Relaxed);
            if let Err(error) = outcome {
                tracing::warn!(
                    "systemd-resolved will not resolve NAME.hip: {error}; `hipctl reload` tries again"
                );
            }
        }));
    }
}

fn announce(hit: Hit, interface: u32) -> Result<()> {
    let mut bus = RpcConn::system_conn(TIMEOUT)?;
    let mut question = method(BUS, BUS, "GetConnectionUnixProcessID");
    question.body.push_param(RESOLVED)?;
    let process: u32 = call(&mut bus, question)?.body.parser().get()?;
    // A namespace may share its host's bus, where the same index is another interface.
    let addresses = fs::read_to_string(format!("/proc/{process}/net/if_inet6")).unwrap_or_default();
    let ours = format!("{} {interface:02x} ", hex::encode(hit.octets()));
    ensure!(addresses.contains(&ours), "it does not seem to run in this network namespace");

    // It may not have heard of a new interface yet.
    for _ in 0..20 {
        if set(&mut bus, interface, "SetLinkDomains", vec![("hip", true)]).is_ok() {
            break;
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    // Old versions lack these, and their defaults suit us.
    set(&mut bus, interface, "SetLinkDefaultRoute", false).ok();
    set(&mut bus, interface, "SetLinkDNSSEC", "no").ok();
    set(&mut bus, interface, "SetLinkDNSOverTLS", "no").ok();
    // Without the domain, every question would come to us.
    set(&mut bus, interface, "SetLinkDomains", vec![("hip", true)])?;
    set(&mut bus, interface, "SetLinkDNS", vec![(libc::AF_INET6, hit.octets().to_vec())])
}

fn set(bus: &mut RpcConn, interface: u32, name: &str, value: impl Marshal) -> Result<()> {
    let mut message = method(RESOLVED, "org.freedesktop.resolve1.Manager", name);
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
        bail!(answer.body.parser().get::<String>().unwrap_or_default());
    }
    Ok(answer)
}
