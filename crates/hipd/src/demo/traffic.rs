//! The demo's applications. They use ordinary sockets and know nothing of HIP.

use std::fmt;
use std::io::{Read, Write};
use std::net::{Ipv6Addr, SocketAddr, TcpListener};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use hip_wire::Hit;
use socket2::{Domain, Protocol, SockRef, Socket, Type};

pub(super) const TRANSFER_TIME: Duration = Duration::from_secs(4);
pub(super) const TIMEOUT: Duration = Duration::from_secs(10);
const CHUNK_LEN: usize = 128 * 1024;
/// A prime, so that data which is lost or repeated is unlikely to leave the pattern in step.
const PATTERN_LEN: usize = 65_521;

pub(super) fn ping(hit: Hit, count: u8) -> Result<Vec<Duration>> {
    const ECHO_REQUEST: u8 = 128;
    const ECHO_REPLY: u8 = 129;
    let mut socket = Socket::new(Domain::IPV6, Type::RAW, Some(Protocol::ICMPV6))?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.connect(&SocketAddr::from((Ipv6Addr::from(hit), 0)).into())?;
    let round_trip = |number| {
        let (start, mut reply) = (Instant::now(), [0; 8]);
        socket.write_all(&[ECHO_REQUEST, 0, 0, 0, 0, 1, 0, number])?;
        socket.read_exact(&mut reply).context("the ping got no reply")?;
        ensure!((reply[0], reply[7]) == (ECHO_REPLY, number), "the ping got a wrong reply");
        Ok(start.elapsed())
    };
    (1..=count).map(round_trip).collect()
}

pub(super) struct Transferred {
    bytes: u64,
    elapsed: Duration,
    /// The longest wait for data after the disturbance.
    pub(super) gap: Duration,
}

impl fmt::Display for Transferred {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rate = self.bytes as f64 * 8.0 / self.elapsed.as_secs_f64() / 1e6;
        write!(f, "{} MB at {rate:.0} Mbit/s, every byte checked", self.bytes / 1_000_000)
    }
}

/// Sends to the next connection at `listener`, and calls `disturb` halfway through.
pub(super) fn transfer(
    mut sender: Box<dyn Write + Send>,
    listener: &TcpListener,
    disturb: &(dyn Fn() -> Result<()> + Sync),
) -> Result<Transferred> {
    SockRef::from(listener).set_read_timeout(Some(TIMEOUT))?;
    let (mut receiver, _) = listener.accept().context("the connection did not arrive")?;
    receiver.set_read_timeout(Some(TIMEOUT))?;

    let pattern: Vec<u8> = (0..PATTERN_LEN + CHUNK_LEN)
        .map(|at| at % PATTERN_LEN)
        .map(|at| (at ^ at >> 8) as u8)
        .collect();
    let expected =
        |offset: u64, len: usize| &pattern[(offset % PATTERN_LEN as u64) as usize..][..len];
    let start = Instant::now();
    std::thread::scope(|scope| {
        let sending = scope.spawn(move || -> Result<u64> {
            let mut sent = 0;
            while start.elapsed() < TRANSFER_TIME {
                sender.write_all(expected(sent, CHUNK_LEN)).context("the transfer stalled")?;
                sent += CHUNK_LEN as u64;
            }
            Ok(sent)
        });
        let disturbing = scope.spawn(move || {
            std::thread::sleep(TRANSFER_TIME / 2);
            disturb()
        });
        let (mut received, mut chunk) = (0, vec![0; CHUNK_LEN]);
        let (mut last_read, mut gap) = (Duration::ZERO, Duration::ZERO);
        while let len @ 1.. = receiver.read(&mut chunk).context("the transfer stalled")? {
            ensure!(
                chunk[..len] == *expected(received, len),
                "the data was damaged near byte {received}"
            );
            received += len as u64;
            let waited_from = std::mem::replace(&mut last_read, start.elapsed());
            gap = gap.max(last_read.saturating_sub(waited_from.max(TRANSFER_TIME / 2)));
        }
        let sent = sending.join().map_err(|_| anyhow!("the sender failed"))??;
        ensure!(sent == received, "{sent} bytes were sent, and {received} arrived");
        disturbing.join().map_err(|_| anyhow!("the disturbance failed"))??;
        Ok(Transferred { bytes: received, elapsed: start.elapsed(), gap })
    })
}
