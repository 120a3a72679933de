//! The report as people read it.

use std::fmt::{self, Display, Formatter};
use std::net::{IpAddr, SocketAddr};

use hip_config::text::Printable;
use hip_wire::Hit;

use super::report::{Body, Envelope, Esp, Hip, Record, Summary, Verdict};

pub(crate) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

impl Display for Record {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}  ", self.envelope)?;
        match &self.body {
            Body::Hip(hip) => write_hip(f, hip)?,
            Body::Esp(esp) => write_esp(f, esp, self.length)?,
        }
        if let Some(frame) = self.repeat_of {
            write!(f, "  (repeats frame {frame})")?;
        }
        // ESP has one check, and keeps to one line.
        let mut separator = "  ";
        if let Body::Hip(hip) = &self.body {
            separator = "\n    ";
            for parameter in &hip.parameters {
                let indent = if parameter.encrypted { "  " } else { "" };
                let name = parameter.name.map_or(parameter.kind.to_string(), Into::into);
                let name = format!("{indent}{name}");
                write!(f, "{separator}{name:22}  {}", parameter.description)?;
            }
            let passed = self.checks.iter().filter(|check| check.result == Verdict::Passed);
            let passed: Vec<_> = passed.map(|check| check.check).collect();
            if !passed.is_empty() {
                write!(f, "{separator}passed: {}", passed.join(", "))?;
            }
        }
        for check in &self.checks {
            let Some(reason) = &check.reason else { continue };
            let verdict = if check.result == Verdict::Failed { "FAILED" } else { "unchecked" };
            write!(f, "{separator}{verdict} {}: {reason}", check.check)?;
        }
        Ok(())
    }
}

impl Display for Envelope {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let end = |ip: IpAddr, port: Option<u16>| {
            port.map_or(ip.to_string(), |port| SocketAddr::new(ip, port).to_string())
        };
        write!(f, "{}  ", self.frame)?;
        if let Some(time) = self.time {
            let [hour, minute, second] =
                [(3600, 24), (60, 60), (1, 60)].map(|(unit, wrap)| time.as_secs() / unit % wrap);
            write!(f, "{hour:02}:{minute:02}:{second:02}.{:06}Z  ", time.subsec_micros())?;
        }
        let source = end(self.source, self.source_port);
        write!(f, "{source} > {}", end(self.destination, self.destination_port))
    }
}

fn write_hip(f: &mut Formatter<'_>, hip: &Hip) -> fmt::Result {
    match (hip.name, hip.kind) {
        (Some(name), _) => f.write_str(name)?,
        (None, Some(kind)) => write!(f, "HIP type {kind}")?,
        (None, None) => f.write_str("HIP")?,
    }
    if let Some(version) = hip.version.filter(|&version| version != 2) {
        write!(f, " (version {version})")?;
    }
    let hits: Option<(Hit, Hit)> = hip.sender.zip(hip.receiver);
    hits.map_or(Ok(()), |(sender, receiver)| write!(f, "  {sender} > {receiver}"))
}

fn write_esp(f: &mut Formatter<'_>, esp: &Esp, length: usize) -> fmt::Result {
    f.write_str("ESP")?;
    if let Some((spi, sequence)) = esp.spi.zip(esp.sequence) {
        write!(f, " {spi:#010x} #{sequence}")?;
    }
    match &esp.description {
        Some(description) => write!(f, "  {description}"),
        None => write!(f, "  {}", count(length as u64, "byte")),
    }
}

impl Display for Summary {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { hip, esp, skipped, passed, unchecked, failed, .. } = self;
        write!(f, "{}: {hip} HIP and {esp} ESP packets", count(self.frames, "frame"))?;
        if self.fragments > 0 {
            write!(f, ", {}", count(self.fragments, "IP fragment"))?;
        }
        writeln!(f, ", {skipped} skipped.")?;
        if hip + esp == 0 {
            writeln!(f, "Nothing was verified. For ESP alone on another UDP port, give --port.")?;
        } else {
            writeln!(f, "{passed} passed, {unchecked} not fully checked, {failed} failed.")?;
        }
        self.warnings.iter().try_for_each(|warning| writeln!(f, "Warning: {}.", Printable(warning)))
    }
}
