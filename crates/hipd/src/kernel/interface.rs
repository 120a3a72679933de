//! Making hip0, with the HIT and the routes.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv6Addr, UdpSocket};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use hip_control::config::Config;
use hip_control::identity::OwnHits;
use hip_esp::{Layout, beet};
use hip_syscalls::TunSteering;
use hip_wire::Hit;
use tun_rs::{DeviceBuilder, SyncDevice};

use super::alias_route::{AliasRoute, Link};
use super::guard;
use super::inventory::Inventory;
use super::routing::Routing;
use super::tunnel::{self, Plan, Tunnel};
use crate::dataplane::MAX_RUN_LEN;

/// IPv6's minimum.
pub(crate) const MIN_MTU: u16 = 1280;
/// An IPv6 header and a UDP header: the most that goes around ESP.
const OUTER_HEADERS_LEN: usize = 48;
/// Few paths beyond the first hop carry more, whatever the link does.
const ETHERNET_MTU: u32 = 1500;
const MAX_AUTO_THREADS: usize = 8;

pub(crate) struct Interface {
    name: String,
    own: OwnHits,
    routing: Routing,
    pub(crate) index: u32,
    pub(crate) mtu: u16,
    pub(crate) aliases: AliasRoute,
    pub(crate) tunnel: Tunnel,
}

impl Interface {
    /// The interface and its route last as long as its queues, of which there is at least one, stay open.
    ///
    /// `protect` runs once the name is ours, and before any application can use the HIT.
    pub(crate) fn create(
        name: &str,
        own: OwnHits,
        config: &Config,
        protect: impl FnOnce(),
    ) -> Result<(Self, Vec<SyncDevice>)> {
        let queues = open_queues(name, config).map_err(|error| cannot_create(name, &error))?;
        queues.iter().try_for_each(|queue| queue.set_nonblocking(true))?;
        let mut routing = Routing::open().context("cannot open a netlink socket")?;
        // Our guard would replace that daemon's, and so cut it off.
        let taken = routing
            .lookup(Hit::PREFIX.into(), None, None)
            .filter(|route| route.prefix_len == Hit::PREFIX_LEN);
        ensure!(
            taken.is_none(),
            "the HITs are routed to another interface already; does another hipd run here?"
        );
        protect();
        let mut interface = Self {
            name: name.into(),
            own,
            routing,
            index: queues[0].if_index()?,
            mtu: 0,
            aliases: AliasRoute::default(),
            tunnel: Tunnel::default(),
        };
        let inventory = interface.routing.inventory(Some(interface.index))?;
        interface.fit_mtu(&inventory, config)?;
        interface.enable_ipv6();
        // With no link-local address, the kernel sends no router solicitations into the tunnel.
        interface.routing.forgo_link_local_address(interface.index).ok();
        interface
            .routing
            .set_link_up(interface.index)
            .with_context(|| format!("cannot bring {name} up"))?;
        own.all().try_for_each(|hit| interface.add_hit_and_routes(hit))?;
        // A daemon that was killed may have left its tables and rules.
        guard::uncover_aliases();
        tunnel::clean_up();
        interface.maintain_aliases(config);
        Ok((interface, queues))
    }

    /// Follows the links' MTU, and puts the HIT back if a sysctl or a restart of the link took it.
    pub(crate) fn maintain(&mut self, inventory: &Inventory, config: &Config) -> Result<()> {
        self.fit_mtu(inventory, config)
            .with_context(|| format!("cannot set the MTU of {}", self.name))?;
        let is_up = inventory.link(self.index).is_some_and(|link| link.is_running);
        let is_lost = |&hit: &Hit| is_up && inventory.owner(IpAddr::V6(hit.into())).is_none();
        for hit in self.own.all().filter(is_lost) {
            self.enable_ipv6();
            self.add_hit_and_routes(hit)?;
        }
        if is_up {
            self.maintain_aliases(config);
        }
        Ok(())
    }

    pub(crate) fn maintain_tunnel(&mut self, plan: Plan) {
        let link = Link { name: &self.name, index: self.index, mtu: self.mtu };
        self.tunnel.maintain(&mut self.routing, &link, plan);
    }

    fn maintain_aliases(&mut self, config: &Config) {
        let link = Link { name: &self.name, index: self.index, mtu: self.mtu };
        self.aliases.maintain(&mut self.routing, &link, config.aliases);
    }

    /// For our own interface alone. If this fails and matters, adding the HIT says so.
    fn enable_ipv6(&self) {
        let switch = format!("/proc/sys/net/ipv6/conf/{}/disable_ipv6", self.name);
        if std::fs::read(&switch).is_ok_and(|value| !value.starts_with(b"0")) {
            std::fs::write(switch, "0").ok();
        }
    }

    fn add_hit_and_routes(&mut self, hit: Hit) -> Result<()> {
        let Self { name, routing, index, .. } = self;
        routing.add_address(*index, IpAddr::V6(hit.into()), 128).with_context(|| {
            format!("cannot give {name} the HIT; IPv6 must be in the kernel, and enabled by net.ipv6.conf.default.disable_ipv6=0")
        })?;
        wait_until_bindable(hit.into()).context("the HIT does not become usable")?;
        for prefix in [Hit::PREFIX, Hit::PREFIX_V1] {
            routing
                .route_hits_nowhere(prefix)
                .context("cannot add the unreachable route for HITs")?;
        }
        let prefix = if hit.is_v1() { Hit::PREFIX_V1 } else { Hit::PREFIX };
        match routing.route_hits_to(prefix, *index, hit) {
            Err(_)
                if routing
                    .lookup(prefix.into(), None, None)
                    .is_some_and(|route| route.interface == *index) =>
            {
                Ok(())
            }
            added => added.with_context(|| {
                format!("cannot route the HITs to {name}; does another hipd run here?")
            }),
        }
    }

    /// Sets the configured MTU, or else the greatest that the widest uplink carries with every suite.
    /// Narrower paths are dealt with for each peer.
    fn fit_mtu(&mut self, inventory: &Inventory, config: &Config) -> io::Result<()> {
        let routing = &mut self.routing;
        let layouts = || config.protocol.esp_suites.iter().copied().filter_map(Layout::of);
        let link_mtu = inventory
            .uplinks()
            .map(|(_, link)| link.mtu)
            .max()
            .unwrap_or(ETHERNET_MTU)
            .min(ETHERNET_MTU) as usize;
        let payload = layouts()
            .map(|layout| layout.max_payload(link_mtu.saturating_sub(OUTER_HEADERS_LEN)))
            .min();
        let mtu =
            config.mtu.unwrap_or((beet::HEADER_LEN + payload.unwrap_or(0)) as u16).max(MIN_MTU);
        // Between two networks there is no uplink to go by.
        let is_offline =
            config.mtu.is_none() && self.mtu != 0 && inventory.uplinks().next().is_none();
        if mtu == self.mtu || is_offline {
            return Ok(());
        }
        routing.set_link_number(self.index, libc::IFLA_MTU, mtu.into())?;
        self.mtu = mtu;

        // One large TCP packet then becomes one UDP send, and not one and a small remainder.
        let sealed_len =
            layouts().map(|layout| layout.sealed_len(usize::from(mtu) - beet::HEADER_LEN)).max();
        let segments = MAX_RUN_LEN / sealed_len.unwrap_or(mtu.into());
        // Kernels before 4.16 refuse, and only speed is lost.
        routing.set_link_number(self.index, libc::IFLA_GSO_MAX_SEGS, segments as u32).ok();
        Ok(())
    }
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

/// Even without duplicate address detection, the kernel finishes an address in the background.
pub(super) fn wait_until_bindable(address: Ipv6Addr) -> io::Result<()> {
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
