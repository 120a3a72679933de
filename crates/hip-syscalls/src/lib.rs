//! The Linux system calls of hipd and hipfw that no safe crate offers in the form that they need.
//!
//! All of the project's `unsafe` is here. The crate serves those programs alone, and promises no stable API.

mod control_message;
mod datagram;
mod readable;
mod steering;
mod tun;

use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{io, ptr};

#[doc(hidden)]
pub use control_message::ControlMessages;
pub use datagram::{Incoming, MAX_BATCH, Outgoing, receive_batch, send_batch};
pub use readable::Readable;
pub use steering::{TunSteering, keep_spis, steer_by_spi};
pub use tun::{create_persistent_tun, own_tun};

/// Has the allocator give each large block back to the kernel when it is freed.
///
/// glibc otherwise raises its threshold at the first such block, and keeps the later ones resident.
pub fn release_large_blocks() {
    // SAFETY: it takes two integers, and locks the allocator itself.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10)
    };
}

/// Lets the kernel evict the pages at these addresses again, after `mlockall`.
pub fn unlock_memory(addresses: Range<usize>) -> io::Result<()> {
    // SAFETY: the kernel checks the range, and neither reads nor changes what is in it.
    check(unsafe { libc::munlock(ptr::without_provenance(addresses.start), addresses.len()) })
        .map(drop)
}

/// Sets a socket option whose value is an `int`.
pub fn set_option(socket: impl AsFd, level: i32, name: i32, value: i32) -> io::Result<()> {
    set_option_words(socket, level, name, &[value as u32])
}

/// Sets a socket option whose value is a bit mask of 32-bit words, such as an ICMP filter.
pub fn set_option_words(socket: impl AsFd, level: i32, name: i32, words: &[u32]) -> io::Result<()> {
    let fd = socket.as_fd().as_raw_fd();
    // SAFETY: the kernel reads no more than the given length from `words`.
    let result = unsafe {
        libc::setsockopt(fd, level, name, words.as_ptr().cast(), size_of_val(words) as _)
    };
    check(result).map(drop)
}

/// Sends a whole Ethernet frame from an `AF_PACKET` socket, on the interface with this index.
pub fn send_frame(socket: impl AsFd, interface: u32, frame: &[u8]) -> io::Result<()> {
    let ether_type = frame.get(12..).and_then(<[u8]>::first_chunk);
    let address = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: u16::from_ne_bytes(*ether_type.ok_or(io::ErrorKind::InvalidInput)?),
        sll_ifindex: interface as i32,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    };
    let (fd, len) = (socket.as_fd().as_raw_fd(), size_of_val(&address) as libc::socklen_t);
    // SAFETY: the kernel reads no more than the given lengths from `frame` and `address`.
    let sent = unsafe {
        libc::sendto(fd, frame.as_ptr().cast(), frame.len(), 0, (&raw const address).cast(), len)
    };
    check(sent as libc::c_int).map(drop)
}

/// The supplementary groups of the process at the other end of a Unix socket.
pub fn peer_groups(socket: impl AsFd) -> io::Result<Vec<u32>> {
    let fd = socket.as_fd().as_raw_fd();
    let mut groups = vec![0u32; 1024];
    let mut len = size_of_val(&groups[..]) as libc::socklen_t;
    // SAFETY: the kernel writes no more than `len` bytes to `groups`.
    check(unsafe {
        libc::getsockopt(
            fd,
            libc::SOL_SOCKET,
            libc::SO_PEERGROUPS,
            groups.as_mut_ptr().cast(),
            &mut len,
        )
    })?;
    groups.truncate(len as usize / size_of::<u32>());
    Ok(groups)
}

/// Has the kernel kill the child when the thread that spawns it ends, however that happens.
pub fn kill_with_parent(command: &mut Command) -> &mut Command {
    // SAFETY: the hook makes one system call and touches no memory, as is required after a fork.
    unsafe {
        command.pre_exec(|| {
            check(libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong)).map(drop)
        })
    }
}

fn check(result: libc::c_int) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}
