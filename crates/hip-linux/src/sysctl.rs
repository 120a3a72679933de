//! The settings under /proc/sys/net.

use std::{fs, io};

/// A key is a path below /proc/sys/net. `None` if this kernel lacks it.
pub fn read(key: &str) -> Option<u32> {
    fs::read_to_string(format!("/proc/sys/net/{key}")).ok()?.trim().parse().ok()
}

pub(crate) fn write(key: &str, value: u32) -> io::Result<()> {
    fs::write(format!("/proc/sys/net/{key}"), value.to_string())
}

/// The key of a setting for one link, or for `all`.
pub fn of_link(is_ipv4: bool, link: &str, name: &str) -> String {
    format!("{}/conf/{link}/{name}", if is_ipv4 { "ipv4" } else { "ipv6" })
}
