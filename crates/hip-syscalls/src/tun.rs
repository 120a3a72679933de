//! Making a TUN device from a descriptor that was opened before the daemon confined itself.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use crate::check;

/// Makes a device that outlives `clone_device`, an unused descriptor of /dev/net/tun. Only this user
/// and holders of CAP_NET_ADMIN can attach to it. Deleting the device frees the descriptor again.
pub fn create_persistent_tun(clone_device: impl AsFd, name: &str) -> io::Result<()> {
    // SAFETY: an `ifreq` holds only integers and pointers, for which zero is valid.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    let places = request.ifr_name.iter_mut().take(libc::IFNAMSIZ - 1);
    places.zip(name.bytes()).for_each(|(place, byte)| *place = byte as libc::c_char);
    request.ifr_ifru.ifru_flags = (libc::IFF_TUN | libc::IFF_NO_PI) as libc::c_short;
    let fd = clone_device.as_fd().as_raw_fd();
    // SAFETY: the first call reads and writes `request` alone, and the others take integers.
    unsafe {
        check(libc::ioctl(fd, libc::TUNSETIFF as _, &raw mut request))?;
        check(libc::ioctl(fd, libc::TUNSETOWNER as _, libc::c_ulong::from(libc::geteuid())))?;
        check(libc::ioctl(fd, libc::TUNSETPERSIST as _, 1 as libc::c_ulong)).map(drop)
    }
}
