//! What has happened in a run: in single words for the search, and in lines for a reader.

use std::collections::BTreeSet;
use std::fmt::Write;

use hip_testkit::sim::Datagram;
use hip_wire::codec::param::{Ack, EspInfo, KemShare, ParamType, Seq};
use hip_wire::{Event, Instant};

use crate::step::{NAMES, Step};

#[derive(Default)]
pub(crate) struct Trace {
    /// Kinds of event and reasons for drops, by which a scenario shows that it reaches its subject.
    pub(crate) seen: BTreeSet<&'static str>,
    /// `None` in a search, which has no time to write it.
    pub(crate) text: Option<String>,
}

impl Trace {
    pub(crate) fn step(&mut self, now: Instant, step: Step) {
        self.write(|| format!("{:8.3}  {step}", (now - Instant::ZERO).as_secs_f64()));
    }

    pub(crate) fn note(&mut self, host: usize, words: impl FnOnce() -> String) {
        self.write(|| format!("{:12}{} {}", "", NAMES[host], words()));
    }

    pub(crate) fn packets(&mut self, train: &[Datagram]) {
        let more = if train.len() > 1 { ", and more" } else { "" };
        self.write(|| format!("{:12}({}{more})", "", describe(&train[0])));
    }

    pub(crate) fn sent(&mut self, host: usize, datagram: &Datagram) {
        self.note(host, || format!("sends {}", describe(datagram)));
    }

    pub(crate) fn dropped(&mut self, host: usize, reason: &'static str) {
        self.seen.insert(reason);
        self.note(host, || format!("drops it: {reason}"));
    }

    pub(crate) fn event(&mut self, host: usize, event: &Event) {
        self.seen.extend(match event {
            Event::Rekeyed { .. } => Some("rekeyed"),
            Event::Moved { .. } => Some("moved"),
            Event::Credit { .. } => Some("credit"),
            Event::Closed { .. } => Some("closed"),
            Event::Unresponsive { .. } => Some("unresponsive"),
            _ => None,
        });
        match event {
            Event::Transmit(_) | Event::SendDummy { .. } | Event::SharedSecret { .. } => {}
            Event::Progress { .. } | Event::Moved { .. } | Event::Relay(_) => {}
            Event::InstallInbound { keys, .. } => {
                self.note(host, || format!("installs inbound SPI {:08x}", keys.spi))
            }
            Event::InstallOutbound { keys, .. } => {
                self.note(host, || format!("installs outbound SPI {:08x}", keys.spi))
            }
            Event::RemoveInbound { spi, .. } => {
                self.note(host, || format!("removes SPI {spi:08x}"))
            }
            Event::PathChanged { path, is_verified, .. } => self.note(host, || match path {
                Some(path) if *is_verified => format!("uses {}", path.remote),
                Some(path) => format!("uses {}, unverified", path.remote),
                None => "has no path".into(),
            }),
            other => self.note(host, || format!("reports {other:?}")),
        }
    }

    fn write(&mut self, line: impl FnOnce() -> String) {
        if let Some(text) = &mut self.text {
            writeln!(text, "{}", line()).unwrap();
        }
    }
}

fn describe(datagram: &Datagram) -> String {
    let Datagram { source, destination, payload, .. } = datagram;
    let Some(packet) = datagram.packet() else {
        let [spi, number] = [0, 4].map(|at| hip_esp::spi(&payload[at..]).unwrap());
        return format!(
            "ESP {spi:08x} #{number}, {} bytes, {source} > {destination}",
            payload.len()
        );
    };
    let mut words = format!("{:?}", packet.kind());
    if let Ok(Some(Seq(id))) = packet.get() {
        write!(words, " seq {id}").unwrap();
    }
    if let Ok(Some(Ack(ids))) = packet.get() {
        write!(words, " ack {ids:?}").unwrap();
    }
    if let Ok(Some(EspInfo { old_spi, new_spi, .. })) = packet.get()
        && old_spi != new_spi
    {
        write!(words, " offering {new_spi:08x}").unwrap();
    }
    if let Ok(Some(KemShare { round, offset, data })) = packet.get() {
        write!(words, " KEM round {round}, {} bytes at {offset}", data.len()).unwrap();
    }
    for kind in [
        ParamType::DIFFIE_HELLMAN,
        ParamType::LOCATOR_SET,
        ParamType::ENCRYPTED,
        ParamType::ECHO_REQUEST_SIGNED,
        ParamType::ECHO_RESPONSE_SIGNED,
        ParamType::NOMINATE,
        ParamType::PEER_PERMISSION,
    ] {
        if packet.has(kind) && !packet.has(ParamType::HIP_CIPHER) {
            write!(words, " {kind:?}").unwrap();
        }
    }
    format!("{words}, {source} > {destination}")
}
