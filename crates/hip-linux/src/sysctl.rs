//! The settings under /proc/sys/net.

use std::{fs, io};

use crate::Routing;

/// A key is a path below /proc/sys/net. `None` if this kernel lacks it.
pub fn read(key: &str) -> Option<u32> {
    fs::read_to_string(format!("/proc/sys/net/{key}")).ok()?.trim().parse().ok()
}

/// A container's /proc/sys is read-only, but netlink reaches a link's IPv4 settings there too. It does not
/// always come first, since the kernel then leaves LRO on when forwarding begins.
pub(crate) fn write(key: &str, value: u32) -> io::Result<()> {
    fs::write(format!("/proc/sys/net/{key}"), value.to_string()).or_else(|error| {
        // The numbers are those of linux/ip.h.
        let (link, number) = match key.split('/').collect::<Vec<_>>()[..] {
            ["ipv4", "conf", link, "forwarding"] => (link, 1),
            ["ipv4", "conf", link, "src_valid_mark"] => (link, 24),
            _ => return Err(error),
        };
        Routing::open()?.set_ipv4_setting(link, number, value)
    })
}

/// The key of a setting for one link, or for `all`.
pub fn of_link(is_ipv4: bool, link: &str, name: &str) -> String {
    format!("{}/conf/{link}/{name}", if is_ipv4 { "ipv4" } else { "ipv6" })
}
