//! Making hip0, or taking over the one that the former process has left.

use std::io::{self, ErrorKind};

use anyhow::{Context, Result, anyhow};
use hip_config::Config;
use hip_syscalls::TunSteering;
use tun_rs::{DeviceBuilder, SyncDevice};

/// IPv6's minimum.
pub(crate) const MIN_MTU: u16 = 1280;

/// Returns its index and its queues, of which there is at least one. No other hipd may be running.
pub(crate) fn open(name: &str, config: &Config, cores: usize) -> Result<(u32, Vec<SyncDevice>)> {
    remove_left(|left| left != name)?;
    let mut queues = open_queues(name, config, cores);
    // A device has one queue or several for all its life.
    if queues.as_ref().is_err_and(|error| error.kind() == ErrorKind::InvalidInput) {
        remove_left(|_| true)?;
        queues = open_queues(name, config, cores);
    }
    let queues = queues.map_err(|error| cannot_create(name, &error))?;
    queues.iter().try_for_each(|queue| queue.set_nonblocking(true))?;
    Ok((queues[0].if_index()?, queues))
}

/// Removes the interfaces with such names that former processes have left.
fn remove_left(is_unwanted: impl Fn(&str) -> bool) -> Result<()> {
    hip_linux::remove_left_interfaces(&is_unwanted)
        .context("cannot remove the former interface; hipd needs CAP_NET_ADMIN")
}

/// One for each thread. Without steering, the kernel would move flows between queues and so reorder them.
fn open_queues(name: &str, config: &Config, cores: usize) -> io::Result<Vec<SyncDevice>> {
    let open = |has_several| {
        let builder =
            || DeviceBuilder::new().name(name).multi_queue(has_several).inherit_enable_state();
        let queue = builder().offload(config.offload.tun).build_sync();
        let queue = queue.or_else(|_| builder().build_sync())?;
        hip_syscalls::own_tun(&queue).map(|()| queue)
    };
    let wanted = 1 << cores.ilog2();
    // Another program's device must not get our queues beside its own.
    let is_ours =
        nix::net::if_::if_nametoindex(name).is_err() || hip_linux::is_left_interface(name)?;
    let Some(steering) = (wanted > 1 && is_ours).then(TunSteering::load).and_then(Result::ok)
    else {
        return Ok(vec![open(false)?]);
    };
    let mut queues = vec![open(true)?];
    if steering.attach(&queues[0]).is_ok() {
        while queues.len() < wanted {
            queues.push(queues[0].try_clone()?);
        }
    }
    Ok(queues)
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
