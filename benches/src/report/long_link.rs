//! Two hosts on a link with delay and loss. Not every kernel has netem, so threads carry the packets
//! between two TUN devices.

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hip_testkit::lab::Host;
use tun_rs::{DeviceBuilder, SyncDevice};

/// Each way.
const DELAY: Duration = Duration::from_millis(25);
const LOSS: f64 = 0.01;
const MTU: usize = 1500;
/// Far more than TCP's buffers let it have in flight.
const QUEUE_LEN: usize = 16_384;

/// `client` is at 192.0.2.1, and `server` at 192.0.2.2.
pub(crate) struct LongLink {
    pub(crate) client: Host,
    pub(crate) server: Host,
}

impl LongLink {
    pub(crate) fn new(seed: u64) -> Result<Self> {
        let link = Self { client: Host::new("a"), server: Host::new("b") };
        let (near, far) = (attach(&link.client, "192.0.2.1")?, attach(&link.server, "192.0.2.2")?);
        carry(near.clone(), far.clone(), 2 * seed);
        carry(far, near, 2 * seed + 1);
        Ok(link)
    }
}

/// The threads end with the devices.
impl Drop for LongLink {
    fn drop(&mut self) {
        for host in [&self.client, &self.server] {
            host.try_sh("ip link delete eth0");
        }
    }
}

/// The device has no offloads, so that each packet is lost by itself.
fn attach(host: &Host, address: &str) -> Result<Arc<SyncDevice>> {
    let device = host.enter(|| DeviceBuilder::new().name("eth0").build_sync());
    let device = device.context("cannot make a TUN device")?;
    host.sh(&format!(
        "ip address add {address}/24 dev eth0; ip link set eth0 mtu {MTU} txqueuelen {QUEUE_LEN} up"
    ));
    Ok(Arc::new(device))
}

fn carry(from: Arc<SyncDevice>, to: Arc<SyncDevice>, seed: u64) {
    let (queue, in_flight) = mpsc::sync_channel(QUEUE_LEN);
    thread::spawn(move || {
        let (mut random, mut buffer) = (fastrand::Rng::with_seed(seed), [0; MTU]);
        while let Ok(len) = from.recv(&mut buffer) {
            if random.f64() >= LOSS {
                queue.try_send((Instant::now() + DELAY, buffer[..len].to_vec())).ok();
            }
        }
    });
    thread::spawn(move || {
        for (due, packet) in in_flight {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.send(&packet).ok();
        }
    });
}
