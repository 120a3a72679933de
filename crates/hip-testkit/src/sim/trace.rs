//! Scaffolding for a restructuring: records each run in the folder that `HIP_TRACES` names.
//!
//! A file has the first lines of a run, or all with `HIP_TRACES_FULL`, and then a digest of all.

use std::cell::RefCell;
use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use hip_wire::{Event, Hit, Instant};

use super::Datagram;

struct Trace {
    file: PathBuf,
    run: usize,
    text: String,
    max_text: usize,
    digest: DefaultHasher,
}

thread_local!(static TRACE: RefCell<Option<Trace>> = const { RefCell::new(None) });

impl Drop for Trace {
    fn drop(&mut self) {
        std::fs::write(&self.file, format!("{}digest {:x}\n", self.text, self.digest.finish()))
            .unwrap();
    }
}

pub(super) fn begin_run(seed: u64) {
    let Some(folder) = std::env::var_os("HIP_TRACES") else { return };
    let run = TRACE.take().map_or(0, |previous| previous.run + 1);
    let test = std::thread::current().name().unwrap_or("unnamed").replace("::", ".");
    TRACE.set(Some(Trace {
        file: PathBuf::from(folder).join(format!("{test}.{run}.seed{seed}")),
        run,
        text: String::new(),
        max_text: if std::env::var_os("HIP_TRACES_FULL").is_some() { usize::MAX } else { 24_000 },
        digest: DefaultHasher::new(),
    }));
}

fn record(now: Instant, bytes: &[u8], describe: impl FnOnce() -> String) {
    TRACE.with_borrow_mut(|trace| {
        let Some(trace) = trace else { return };
        let line = describe();
        (now, &line, bytes).hash(&mut trace.digest);
        if trace.text.len() < trace.max_text {
            let (time, digest) = (now - Instant::ZERO, trace.digest.finish() as u16);
            writeln!(trace.text, "{time:?} {line} len={} {digest:04x}", bytes.len()).unwrap();
        }
    });
}

pub(super) fn datagram(datagram: &Datagram) {
    let Datagram { sent_at, transport, source, destination, payload, .. } = datagram;
    record(*sent_at, payload, || {
        format!("wire {transport:?} {source} > {destination} {:?}", datagram.kind())
    });
}

pub(super) fn event(now: Instant, host: Hit, event: &Event) {
    let host = host.octets()[15];
    match event {
        Event::Transmit(it) => record(now, &it.payload, || {
            format!("{host:02x} Transmit {} {:?} {}", it.peer, it.path, it.may_fragment)
        }),
        Event::InstallInbound { keys, .. } | Event::InstallOutbound { keys, .. } => {
            record(now, keys.encryption.expose(), || format!("{host:02x} {event:?}"));
        }
        _ => record(now, &[], || format!("{host:02x} {event:?}")),
    }
}
