//! The calls on TUN devices that tun-rs lacks.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use crate::check;

/// Lets only this user and holders of CAP_NET_ADMIN attach to a device. Without an owner, anyone can.
pub fn own_tun(queue: impl AsFd) -> io::Result<()> {
    let fd = queue.as_fd().as_raw_fd();
    // SAFETY: both calls take only integers.
    check(unsafe { libc::ioctl(fd, libc::TUNSETOWNER as _, libc::c_ulong::from(libc::geteuid())) })
        .map(drop)
}

/// Makes a device of this user's that outlives `clone_device`, an unused descriptor of /dev/net/tun,
/// which a confined daemon could not open. Deleting the device frees the descriptor again.
pub fn create_persistent_tun(clone_device: impl AsFd, name: &str) -> io::Result<()> {
    // SAFETY: an `ifreq` holds only integers and pointers, for which zero is valid.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    let places = request.ifr_name.iter_mut().take(libc::IFNAMSIZ - 1);
    places.zip(name.bytes()).for_each(|(place, byte)| *place = byte as libc::c_char);
    request.ifr_ifru.ifru_flags = (libc::IFF_TUN | libc::IFF_NO_PI) as libc::c_short;
    let fd = clone_device.as_fd().as_raw_fd();
    // SAFETY: the first call reads and writes `request` alone, and the other takes integers.
    unsafe {
        check(libc::ioctl(fd, libc::TUNSETIFF as _, &raw mut request))?;
        own_tun(&clone_device)?;
        check(libc::ioctl(fd, libc::TUNSETPERSIST as _, 1 as libc::c_ulong)).map(drop)
    }
}
