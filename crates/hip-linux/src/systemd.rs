//! Tells a service manager how the daemon is, by the protocol of sd_notify(3).

use std::env;
use std::ffi::OsStr;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use hip_wire::Instant;
use tracing::warn;

use hip_control::clock;

/// A busy manager must not miss READY, and a stuck one must not stop the daemon.
const SEND_TIMEOUT: Duration = Duration::from_millis(250);
const SHORTEST_PING_INTERVAL: Duration = Duration::from_millis(10);

/// Does nothing unless a manager has asked.
#[derive(Default)]
pub struct Supervisor {
    socket: Option<(UnixDatagram, SocketAddr)>,
    watchdog: Option<Watchdog>,
    is_failing: bool,
}

struct Watchdog {
    interval: Duration,
    due: Instant,
}

impl Supervisor {
    /// Call it before confinement, after which the socket's path may be out of reach.
    pub fn connect() -> Self {
        let Some(name) = env::var_os("NOTIFY_SOCKET").filter(|name| !name.is_empty()) else {
            return Self::default();
        };
        let complain = |error: &_| warn!("cannot use NOTIFY_SOCKET={}: {error}", name.display());
        let socket = open(&name).inspect_err(complain).ok();
        let interval = socket.as_ref().and_then(|_| ping_interval());
        let watchdog = interval.map(|interval| Watchdog { interval, due: Instant::ZERO });
        Self { socket, watchdog, is_failing: false }
    }

    /// After the start, and after a reload however it went.
    pub fn ready(&mut self) {
        self.send("READY=1");
    }

    pub fn reloading(&mut self) {
        self.send(&format!(
            "RELOADING=1\nMONOTONIC_USEC={}",
            crate::timer::time_awake().as_micros()
        ));
    }

    pub fn stopping(&mut self) {
        self.send("STOPPING=1");
    }

    /// Call it from the control loop, so that the pings end if that is stuck. Returns when to call again.
    pub fn ping_if_due(&mut self) -> Option<Instant> {
        let (watchdog, now) = (self.watchdog.as_mut()?, clock::now());
        if now < watchdog.due {
            return Some(watchdog.due);
        }
        let due = now + watchdog.interval;
        watchdog.due = due;
        self.send("WATCHDOG=1");
        Some(due)
    }

    fn send(&mut self, message: &str) {
        let Some((socket, address)) = &self.socket else { return };
        let send = || socket.send(message.as_bytes());
        let outcome = send().or_else(|error| match error.kind() {
            io::ErrorKind::WouldBlock => Err(error),
            // The manager may have made its socket anew.
            _ => socket.connect_addr(address).and_then(|()| send()),
        });
        if let (Err(error), false) = (&outcome, self.is_failing) {
            warn!("cannot notify the service manager: {error}");
        }
        self.is_failing = outcome.is_err();
    }
}

fn open(name: &OsStr) -> io::Result<(UnixDatagram, SocketAddr)> {
    let address = match name.as_bytes() {
        [b'@', rest @ ..] => SocketAddr::from_abstract_name(rest)?,
        [b'/', ..] => SocketAddr::from_pathname(name)?,
        _ => return Err(io::Error::other("it begins with neither / nor @")),
    };
    let socket = UnixDatagram::unbound()?;
    socket.set_write_timeout(Some(SEND_TIMEOUT))?;
    socket.connect_addr(&address)?;
    Ok((socket, address))
}

/// Half of the manager's timeout, unless that is meant for another process.
fn ping_interval() -> Option<Duration> {
    let is_ours =
        env::var("WATCHDOG_PID").ok().is_none_or(|pid| pid.parse() == Ok(std::process::id()));
    let timeout: u64 = env::var("WATCHDOG_USEC").ok()?.parse().ok()?;
    (is_ours && timeout > 0).then(|| Duration::from_micros(timeout / 2).max(SHORTEST_PING_INTERVAL))
}
