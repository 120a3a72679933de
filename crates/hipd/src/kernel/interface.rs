//! Making hip0, with the HIT and the routes.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv6Addr, UdpSocket};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use hip_control::config::Config;
use hip_esp::{Layout, beet};
use hip_wire::Hit;
use netlink_packet_route::link::{AfSpecInet6, AfSpecUnspec, In6AddrGenMode, LinkAttribute};
use tun_rs::{DeviceBuilder, SyncDevice};

use super::routing::{Routing, Uplink};
use crate::dataplane::MAX_RUN_LEN;

/// IPv6's minimum.
pub(crate) const MIN_MTU: u16 = 1280;
/// An IPv6 header and a UDP header: the most that goes around ESP.
const OUTER_HEADERS_LEN: usize = 48;
/// Few paths beyond the first hop carry more, whatever the link does.
const ETHERNET_MTU: u32 = 1500;

pub(crate) struct Interface {
    index: u32,
    pub(crate) mtu: u16,
}

impl Interface {
    /// The interface and its route last as long as the device stays open.
    ///
    /// `protect` runs once the name is ours, and before any application can use the HIT.
    pub(crate) fn create(
        routing: &mut Routing,
        name: &str,
        hit: Hit,
        config: &Config,
        protect: impl FnOnce(),
    ) -> Result<(Self, SyncDevice)> {
        let open = |offload| {
            DeviceBuilder::new().name(name).offload(offload).inherit_enable_state().build_sync()
        };
        let device = open(config.offload.tun)
            .or_else(|_| open(false))
            .map_err(|error| cannot_create(name, &error))?;
        device.set_nonblocking(true)?;
        protect();
        let mut interface = Self { index: device.if_index()?, mtu: 0 };
        let index = interface.index;

        let uplinks = routing.uplinks()?;
        interface.fit_mtu(routing, &uplinks, config)?;
        // With no link-local address, the kernel sends no router solicitations into the tunnel.
        let no_link_local =
            AfSpecUnspec::Inet6(vec![AfSpecInet6::AddrGenMode(In6AddrGenMode::None)]);
        routing.set_link(index, vec![LinkAttribute::AfSpecUnspec(vec![no_link_local])]).ok();
        routing.set_link_up(index).with_context(|| format!("cannot bring {name} up"))?;
        let address = IpAddr::V6(hit.into());
        routing
            .add_address(index, address, 128)
            .with_context(|| format!("cannot give {name} the HIT; is IPv6 disabled?"))?;
        wait_until_bindable(hit.into()).context("the HIT does not become usable")?;

        for prefix in [Hit::PREFIX, Hit::PREFIX_V1] {
            routing
                .route_hits_nowhere(prefix)
                .context("cannot add the unreachable route for HITs")?;
        }
        routing.route_hits_to(Hit::PREFIX, index, hit).with_context(|| {
            format!("cannot route the HITs to {name}; does another hipd run here?")
        })?;
        Ok((interface, device))
    }

    /// Sets the configured MTU, or else the greatest that every uplink and every suite can carry.
    pub(crate) fn fit_mtu(
        &mut self,
        routing: &mut Routing,
        uplinks: &[Uplink],
        config: &Config,
    ) -> io::Result<()> {
        let layouts = || config.protocol.esp_suites.iter().copied().filter_map(Layout::of);
        let link_mtu =
            uplinks.iter().map(|uplink| uplink.mtu).fold(ETHERNET_MTU, u32::min) as usize;
        let payload = layouts()
            .map(|layout| layout.max_payload(link_mtu.saturating_sub(OUTER_HEADERS_LEN)))
            .min();
        let mtu =
            config.mtu.unwrap_or((beet::HEADER_LEN + payload.unwrap_or(0)) as u16).max(MIN_MTU);
        if mtu == self.mtu {
            return Ok(());
        }
        routing.set_link(self.index, vec![LinkAttribute::Mtu(mtu.into())])?;
        self.mtu = mtu;

        // One large TCP packet then becomes one UDP send, and not one and a small remainder.
        let sealed_len =
            layouts().map(|layout| layout.sealed_len(usize::from(mtu) - beet::HEADER_LEN)).max();
        let segments = MAX_RUN_LEN / sealed_len.unwrap_or(mtu.into());
        // Kernels before 4.16 refuse, and only speed is lost.
        routing.set_link(self.index, vec![LinkAttribute::GsoMaxSegs(segments as u32)]).ok();
        Ok(())
    }
}

/// Even without duplicate address detection, the kernel finishes an address in the background.
fn wait_until_bindable(address: Ipv6Addr) -> io::Result<()> {
    for _ in 0..2000 {
        if UdpSocket::bind((address, 0)).is_ok() {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    UdpSocket::bind((address, 0)).map(drop)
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
    anyhow!("cannot make the interface {name}: {error}; {remedy}")
}
