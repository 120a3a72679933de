//! Making hip0.

use std::io::{self, ErrorKind};

use anyhow::{Result, anyhow};
use hip_config::Config;
use hip_syscalls::TunSteering;
use tun_rs::{DeviceBuilder, SyncDevice};

/// IPv6's minimum.
pub(crate) const MIN_MTU: u16 = 1280;
const MAX_AUTO_THREADS: usize = 8;

/// Returns its index and its queues, of which there is at least one. It lasts while they stay open.
pub(crate) fn create(name: &str, config: &Config) -> Result<(u32, Vec<SyncDevice>)> {
    let queues = open_queues(name, config).map_err(|error| cannot_create(name, &error))?;
    queues.iter().try_for_each(|queue| queue.set_nonblocking(true))?;
    Ok((queues[0].if_index()?, queues))
}

/// One for each thread. Without steering, the kernel would move flows between queues and so reorder them.
fn open_queues(name: &str, config: &Config) -> io::Result<Vec<SyncDevice>> {
    let open = |has_several| {
        let builder =
            || DeviceBuilder::new().name(name).multi_queue(has_several).inherit_enable_state();
        builder().offload(config.offload.tun).build_sync().or_else(|_| builder().build_sync())
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let wanted = config.threads.unwrap_or(1 << cores.min(MAX_AUTO_THREADS).ilog2());
    let open_several = || -> io::Result<Vec<SyncDevice>> {
        let (steering, mut queues) = (TunSteering::load()?, vec![open(true)?]);
        steering.attach(&queues[0])?;
        while queues.len() < wanted {
            queues.push(queues[0].try_clone()?);
        }
        Ok(queues)
    };
    // A second daemon must not add its queues to the device of the first.
    let is_new = nix::net::if_::if_nametoindex(name).is_err();
    let several = (wanted > 1 && is_new).then(open_several).and_then(Result::ok);
    several.map_or_else(|| Ok(vec![open(false)?]), Ok)
}

fn cannot_create(name: &str, error: &io::Error) -> anyhow::Error {
    let remedy = match error.kind() {
        ErrorKind::PermissionDenied => {
            "hipd needs CAP_NET_ADMIN and access to /dev/net/tun; run it with sudo"
        }
        ErrorKind::ResourceBusy | ErrorKind::InvalidInput => {
            "that name is taken; does another hipd run here?"
        }
        _ => {
            "/dev/net/tun is missing or unusable; run `modprobe tun`, or give the container that device"
        }
    };
    let is_taken = matches!(error.kind(), ErrorKind::ResourceBusy | ErrorKind::InvalidInput);
    let other_way = if is_taken { "" } else { "; `hipd --rootless` needs neither" };
    anyhow!("cannot make the interface {name}: {error}; {remedy}{other_way}")
}
