//! The fuzz targets. Each takes any bytes, and panics if a property fails. See fuzz/README.md.

mod advertisement;
mod capture;
mod config;
mod dataplane;
mod endpoints;
mod esp;
mod import;
mod input;
mod kernel;
mod keys;
mod networks;
mod packet;
mod requests;
mod websocket;

pub type Target = fn(&[u8]);

/// By the name of each one's folder in `corpus/`.
pub const TARGETS: &[(&str, Target)] = &[
    ("host", endpoints::host),
    ("server", endpoints::server),
    ("firewall", endpoints::firewall),
    ("packet", packet::run),
    ("esp", esp::run),
    ("ip", dataplane::run),
    ("sockets", sockets),
    ("websocket", websocket::run),
    ("networks", networks::run),
    ("config", config::run),
    ("keys", keys::run),
    ("capture", capture::run),
    ("advertisement", advertisement::run),
];

fn sockets(bytes: &[u8]) {
    let input = &mut input::Input(bytes);
    let parsers: [Target; 4] =
        [kernel::netlink, kernel::ancillary, requests::control, requests::scrape];
    input.pick(&parsers)(input.0)
}
