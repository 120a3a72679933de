//! Links with delay and loss. Not every kernel has netem, so threads carry the packets between two TUN devices.

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use hip_testkit::lab::Host;
use tun_rs::{DeviceBuilder, SyncDevice};

const MTU: usize = 1500;
/// Far more than TCP's buffers let it have in flight.
const QUEUE_LEN: usize = 16_384;

/// A host, the name of its device, and the device's addresses.
pub(crate) type End<'a> = (&'a Host, &'a str, &'a [&'a str]);

/// The delay and the loss hold for each direction.
#[derive(Clone, Copy)]
pub(crate) struct LongLink {
    pub(crate) delay: Duration,
    pub(crate) loss: f64,
    pub(crate) seed: u64,
}

/// A [`hip_testkit::lab::Link`] with this round trip, and without loss.
pub(crate) fn with_round_trip<const MILLIS: u64>(a: End<'_>, b: End<'_>) {
    LongLink { delay: Duration::from_millis(MILLIS) / 2, loss: 0.0, seed: 0 }.join(a, b);
}

impl LongLink {
    /// The threads end with the hosts.
    pub(crate) fn join(self, a: End<'_>, b: End<'_>) {
        let (near, far) = (attach(a), attach(b));
        self.carry(near.clone(), far.clone(), 2 * self.seed);
        self.carry(far, near, 2 * self.seed + 1);
    }

    fn carry(self, from: Arc<SyncDevice>, to: Arc<SyncDevice>, seed: u64) {
        let (queue, in_flight) = mpsc::sync_channel(QUEUE_LEN);
        thread::spawn(move || {
            let (mut random, mut buffer) = (fastrand::Rng::with_seed(seed), [0; MTU]);
            while let Ok(len) = from.recv(&mut buffer) {
                if random.f64() >= self.loss {
                    queue.try_send((Instant::now() + self.delay, buffer[..len].to_vec())).ok();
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
}

/// The device has no offloads, so that each packet is lost by itself.
fn attach((host, name, addresses): End<'_>) -> Arc<SyncDevice> {
    // The descriptor keeps alive the namespace in which it was opened, which must not be the host's.
    let origin = Host::new("link");
    let device = origin.enter(|| DeviceBuilder::new().name(name).build_sync());
    let device = device.expect("a link with delay needs /dev/net/tun");
    origin.sh(&format!("ip link set {name} netns {}", host.namespace_path()));
    host.sh(&format!("ip link set {name} mtu {MTU} txqueuelen {QUEUE_LEN} up"));
    for address in addresses {
        host.sh(&format!("ip address add {address} dev {name}"));
    }
    Arc::new(device)
}
