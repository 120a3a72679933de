//! Making the kernel match a plan. What is in place already causes no change, and so no notification.

use std::collections::{HashMap, HashSet};
use std::fs::{File, OpenOptions};
use std::io;
use std::iter::successors;
use std::net::{IpAddr, UdpSocket};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use ipnet::IpNet;

use crate::nftables::{Change, Nftables};
use crate::plan::{Features, Forwarding, Inputs, Plan, TABLES, is_own_rule, stopped};
use crate::rtnetlink::{Address, OWN_TABLE, Route, Routing, Target};
use crate::{Coverage, Inventory, SINK, Settings, Tunnel, conntrack, interface, sysctl};

/// How many routes are looked up in the kernel, to see that no other program's rule takes them.
const MAX_CHECKED_ROUTES: usize = 16;

pub struct Reconciler {
    routing: Routing,
    nftables: Nftables,
    /// /dev/net/tun, which a confined daemon could not open when a reload first needs the sink.
    clone_device: io::Result<File>,
    /// The contents of our tables. `None` if we do not know.
    tables: Option<[Vec<Change>; TABLES.len()]>,
    features: Features,
    /// The addresses that we have given hip0. The administrator may add others.
    addresses: Vec<Address>,
    forwarding: Forwarding,
    /// The sysctls that we found off and must turn off again.
    temporary_sysctls: HashSet<String>,
    /// What was routed after the last pass.
    coverage: Coverage,
}

/// What is wrong after a pass, each with its remedy.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    /// The settings conflict with the host's network.
    pub warnings: Vec<String>,
    /// A change failed. No traffic leaks because of it.
    pub problems: Vec<String>,
}

impl Reconciler {
    pub fn new() -> Result<Self> {
        Ok(Self {
            routing: Routing::open().context("cannot open a netlink socket")?,
            nftables: Nftables::open().map_err(without_nftables)?,
            clone_device: OpenOptions::new().read(true).write(true).open("/dev/net/tun"),
            tables: None,
            features: Features::ALL,
            addresses: Vec::new(),
            forwarding: Forwarding::default(),
            temporary_sysctls: HashSet::new(),
            coverage: Coverage::default(),
        })
    }

    /// The port number that notifications of our own changes to nftables carry.
    pub fn nftables_port(&self) -> io::Result<u32> {
        self.nftables.port()
    }

    /// Whether our tables are in the kernel, as far as we know.
    pub fn has_tables(&self) -> bool {
        self.tables.is_some()
    }

    /// Call it when another program has changed our tables. The next pass writes them again.
    pub fn invalidate_tables(&mut self) {
        self.tables = None;
    }

    pub fn coverage(&self) -> &Coverage {
        &self.coverage
    }

    /// Marks hip0 as ours and brings it up. It may have a former process's addresses.
    pub fn claim(&mut self, index: u32) -> io::Result<()> {
        self.addresses = Inventory::read(None)?.route_sources(index);
        self.routing.set_link_alias(index, interface::ALIAS)?;
        self.activate(index)
    }

    /// Brings up a link that we have made. If someone sets it down later, it stays down.
    fn activate(&mut self, index: u32) -> io::Result<()> {
        // This fails on a link without IPv6, which must come up all the same.
        self.routing.disable_link_local_address(index).ok();
        self.routing.set_link_up(index)
    }

    /// Fails only if nftables refuses the tables, and has then changed nothing that blocks.
    pub fn apply(&mut self, settings: &Settings, inventory: &Inventory) -> Result<Report> {
        let mut problems = Problems::default();
        let wants_sink = !settings.routes.is_empty() || settings.aliases.is_some();
        let mut fresh = None;
        if wants_sink && !inventory.link_named(SINK).is_some_and(|link| link.is_up) {
            problems.note("make the device hipd-block", self.make_sink(settings));
            fresh = Inventory::read(Some(&settings.interface)).ok();
        }
        let inventory = fresh.as_ref().unwrap_or(inventory);
        let coverage = Coverage::new(settings, inventory);
        self.forwarding.learn(inventory);
        let kept = self.keep_plain_connections(settings, inventory, &coverage);
        problems.note("keep the connections that arrived in clear", kept);

        let before = self.forwarding.clone();
        let inputs = |features| Inputs {
            settings,
            inventory,
            coverage: &coverage,
            sysctl: &sysctl::read,
            forwarding: &before,
            features,
        };
        let plan = self.set_best_tables(|features| Plan::new(&inputs(features)))?;
        if !self.features.nat {
            problems.0.push(
                "the kernel's nftables lacks NAT, which leases need; load nft_nat and nft_masq"
                    .into(),
            );
        }
        if let Some(link) = stopped::interface(&inputs(self.features)) {
            self.addresses = inventory.route_sources(link.index);
            self.set_addresses(&plan, link.index, inventory, &mut problems);
        }
        let mut leases = settings.routes.iter().filter_map(|route| route.lease);
        let has_new_lease = leases.any(|lease| self.addresses.iter().all(|old| old.ip() != lease));
        // Only with its rules in place is forwarding confined to the tunnel.
        if self.set_all(&plan, settings.tunnel.as_ref(), inventory, &mut problems) {
            set_sysctls(&plan.forwarding.to_enable(&inputs(self.features)), &mut problems);
        }
        if has_new_lease && !plan.addresses.is_empty() {
            conntrack::forget_unanswered(|destination| coverage.is_routed(destination)).ok();
        }
        if !wants_sink {
            problems.note("remove the device hipd-block", self.remove_sink(inventory));
        }
        if let Some(tunnel) = &settings.tunnel {
            problems.0.extend(self.check_routes(settings, tunnel, &plan, inventory));
        }
        self.coverage = coverage;
        Ok(Report { warnings: plan.warnings, problems: problems.0 })
    }

    /// Removes all that hipd leaves behind. Returns whether there was anything.
    pub fn clean_up(&mut self) -> Result<bool> {
        let (inventory, plan) = (Inventory::read(None)?, Plan::default());
        // Without the privilege, every table would seem to be absent.
        self.nftables.dump(libc::NFT_MSG_GETTABLE, |(), _| {}).or_else(|error| {
            match error.kind() {
                io::ErrorKind::PermissionDenied => Err(anyhow!("this needs root; use sudo")),
                _ => Ok(()),
            }
        })?;
        let was_blocked = TABLES.iter().any(|&table| self.nftables.has(table))
            || !inventory.own_routes().is_empty()
            || inventory.rules().iter().any(is_own_rule)
            || inventory.left_interface().is_some()
            || inventory.link_named(SINK).is_some();
        let mut problems = Problems::default();
        self.forwarding.learn(&inventory);
        self.set_all(&plan, None, &inventory, &mut problems);
        problems.note("remove the device hipd-block", self.remove_sink(&inventory));
        problems.note("remove the interface", interface::remove_left_interfaces(&|_| true));
        problems.note("remove the nftables tables", self.set_tables(&plan));
        problems.0.into_iter().next().map_or(Ok(was_blocked), |problem| Err(anyhow!(problem)))
    }

    /// Applies the plan, except for the tables, which are set before, and forwarding, which is enabled after.
    /// Returns whether the routing rules are in place.
    fn set_all(
        &mut self,
        plan: &Plan,
        tunnel: Option<&Tunnel>,
        inventory: &Inventory,
        problems: &mut Problems,
    ) -> bool {
        let disabled = self.forwarding.to_disable(&plan.forwarding, &sysctl::read);
        set_sysctls(&disabled.into_iter().map(|key| (key, 0)).collect::<Vec<_>>(), problems);
        self.forwarding.clone_from(&plan.forwarding);
        set_sysctls(&plan.sysctls, problems);
        self.set_temporary_sysctls(&plan.temporary_sysctls, problems);
        let mut fresh = None;
        if let Some(tunnel) = tunnel {
            problems.note("set the MTU", self.set_mtu(tunnel, inventory));
            // Removing an address also removes the routes that use it.
            if self.set_addresses(plan, tunnel.index, inventory, problems) {
                fresh = Inventory::read(None).ok();
            }
        }
        let present = fresh.as_ref().unwrap_or(inventory).own_routes();
        self.add_routes(plan, present, problems);
        let rules = self.set_rules(plan, inventory);
        let has_rules = rules.is_ok();
        problems.note("set the routing rules, which need Linux 4.17", rules);
        self.remove_routes(plan, present, problems);
        has_rules
    }

    fn set_best_tables(&mut self, plan_with: impl Fn(Features) -> Plan) -> Result<Plan> {
        let plan = plan_with(self.features);
        if self.tables.as_ref() == Some(&plan.tables) {
            return Ok(plan);
        }
        let mut refusal = io::ErrorKind::Unsupported.into();
        for features in Features::subsets() {
            let plan = plan_with(features);
            match self.set_tables(&plan) {
                Ok(()) => {
                    self.features = features;
                    return Ok(plan);
                }
                Err(error) => refusal = error,
            }
        }
        Err(without_nftables(refusal))
    }

    /// Replaces the tables in one transaction, so that no packet sees them half made.
    fn set_tables(&mut self, plan: &Plan) -> io::Result<()> {
        let mut changes = Vec::new();
        for (at, (table, wanted)) in TABLES.into_iter().zip(&plan.tables).enumerate() {
            if self.tables.as_ref().is_some_and(|tables| tables[at] == *wanted) {
                continue;
            }
            if !wanted.is_empty() {
                changes.extend(table.recreate().into_iter().chain(wanted.iter().cloned()));
            } else if self.nftables.has(table) {
                changes.extend(table.delete());
            }
        }
        self.nftables.commit(changes)?;
        self.tables = Some(plan.tables.clone());
        Ok(())
    }

    /// Someone who is logged in from a network when it becomes routed stays logged in.
    fn keep_plain_connections(
        &self,
        settings: &Settings,
        inventory: &Inventory,
        coverage: &Coverage,
    ) -> io::Result<()> {
        let present = inventory.own_routes().iter().filter(|route| route.table == OWN_TABLE);
        let is_blocked: HashMap<IpNet, bool> =
            present.map(|route| (route.network, route.target != Target::Throw)).collect();
        let was_bypassed = self.coverage.bypassed();
        if settings.routes().all(|(network, _)| is_blocked.get(&network) == Some(&true))
            && was_bypassed.iter().all(|network| coverage.bypassed().binary_search(network).is_ok())
        {
            return Ok(());
        }
        let was_routed = |remote: IpAddr| {
            let mut enclosing = successors(Some(IpNet::from(remote)), IpNet::supernet);
            self.coverage.is_routed(remote)
                || enclosing.find_map(|network| is_blocked.get(&network)) == Some(&true)
        };
        conntrack::keep_accepted(|local, remote| {
            inventory.is_outer_address(local) && coverage.is_routed(remote) && !was_routed(remote)
        })
    }

    fn make_sink(&mut self, settings: &Settings) -> io::Result<()> {
        let find = || -> io::Result<Option<u32>> {
            let inventory = Inventory::read(Some(&settings.interface))?;
            Ok(inventory.link_named(SINK).map(|link| link.index))
        };
        if find()?.is_none() {
            let clone_device = self.clone_device.as_ref().map_err(io::Error::kind)?;
            hip_syscalls::create_persistent_tun(clone_device, SINK)?;
        }
        self.activate(find()?.ok_or(io::ErrorKind::NotFound)?)
    }

    fn remove_sink(&mut self, inventory: &Inventory) -> io::Result<()> {
        inventory.link_named(SINK).map_or(Ok(()), |link| self.routing.remove_link(link.index))
    }

    fn set_mtu(&mut self, tunnel: &Tunnel, inventory: &Inventory) -> io::Result<()> {
        let Some(link) = inventory.link(tunnel.index) else { return Ok(()) };
        if link.mtu != u32::from(tunnel.mtu) {
            self.routing.set_link_number(link.index, libc::IFLA_MTU, tunnel.mtu.into())?;
        }
        if link.max_segments != tunnel.max_segments {
            self.routing.set_link_number(
                link.index,
                libc::IFLA_GSO_MAX_SEGS,
                tunnel.max_segments,
            )?;
        }
        Ok(())
    }

    fn set_temporary_sysctls(&mut self, wanted: &[String], problems: &mut Problems) {
        let ended = self.temporary_sysctls.iter().filter(|key| !wanted.contains(key));
        set_sysctls(&ended.map(|key| (key.clone(), 0)).collect::<Vec<_>>(), problems);
        self.temporary_sysctls.retain(|key| wanted.contains(key));
        for key in wanted.iter().filter(|key| sysctl::read(key) == Some(0)) {
            self.temporary_sysctls.insert(key.clone());
            set_sysctls(&[(key.clone(), 1)], problems);
        }
    }

    /// Returns whether any was removed.
    fn set_addresses(
        &mut self,
        plan: &Plan,
        link: u32,
        inventory: &Inventory,
        problems: &mut Problems,
    ) -> bool {
        let present: Vec<&Address> = inventory.addresses_on(link).collect();
        let same = |a: &Address, b: &Address| (a.prefix, a.is_global) == (b.prefix, b.is_global);
        let mut stale = std::mem::replace(&mut self.addresses, plan.addresses.clone());
        stale.retain(|old| !plan.addresses.iter().any(|new| same(old, new)));
        for address in &stale {
            problems
                .note("remove an old address", ignore_absent(self.routing.remove_address(address)));
        }
        // While hip0 is down no address is wanted, and its connections may yet go on.
        let lost = stale.iter().map(Address::ip).filter(|_| !plan.addresses.is_empty());
        let lost: Vec<IpAddr> = lost.collect();
        if !lost.is_empty() {
            conntrack::forget(|address| lost.contains(&address)).ok();
        }
        for new in &plan.addresses {
            if !present.iter().any(|old| same(old, new) && old.is_deprecated == new.is_deprecated) {
                let added =
                    self.routing.set_address(new).and_then(|()| wait_until_bindable(new.ip()));
                problems.note(&format!("give the interface the address {}", new.ip()), added);
            }
        }
        !stale.is_empty()
    }

    fn add_routes(&mut self, plan: &Plan, present: &[Route], problems: &mut Problems) {
        let present: HashMap<_, _> = present.iter().map(|route| (route.key(), route)).collect();
        for route in plan.routes.iter().filter(|route| present.get(&route.key()) != Some(route)) {
            problems.note("add a route", self.routing.set_route(route));
        }
    }

    fn remove_routes(&mut self, plan: &Plan, present: &[Route], problems: &mut Problems) {
        let wanted: HashSet<_> = plan.routes.iter().map(Route::key).collect();
        for route in present.iter().filter(|route| !wanted.contains(&route.key())) {
            problems.note("remove an old route", ignore_absent(self.routing.remove_route(route)));
        }
    }

    /// Stops at the first that fails, so that no lookup is added without its exceptions.
    fn set_rules(&mut self, plan: &Plan, inventory: &Inventory) -> io::Result<()> {
        let present = || inventory.rules().iter().filter(|rule| is_own_rule(rule));
        for rule in plan.rules.iter().filter(|&rule| !present().any(|old| old == rule)) {
            self.routing.add_rule(rule)?;
        }
        // The lookups are removed before their exceptions.
        let stale = present().rev().filter(|rule| !plan.rules.contains(rule));
        stale.into_iter().try_for_each(|rule| ignore_absent(self.routing.remove_rule(rule)))
    }

    /// Whether the kernel really sends our networks to hip0.
    fn check_routes(
        &mut self,
        settings: &Settings,
        tunnel: &Tunnel,
        plan: &Plan,
        inventory: &Inventory,
    ) -> Option<String> {
        let name = &settings.interface;
        if !inventory.link(tunnel.index).is_some_and(|link| link.is_up) {
            return Some(format!("{name} is down; run `ip link set {name} up`"));
        }
        let is_ours = |route: &&Route| {
            route.table == OWN_TABLE
                && route.target == Target::Link(tunnel.index)
                && route.network.prefix_len() > 1
        };
        let is_taken = |route: &&Route| {
            let address = route.network.addr();
            let hop = self.routing.lookup(address, None, None);
            !plan
                .routes
                .iter()
                .any(|to| to.target == Target::Throw && to.network.contains(&address))
                && hop.is_some_and(|hop| hop.interface != tunnel.index && !hop.is_local)
        };
        let taken = plan.routes.iter().filter(is_ours).take(MAX_CHECKED_ROUTES).find(is_taken)?;
        Some(format!(
            "another program's routing rule takes {}, so its traffic is blocked; see `ip rule`, and \
             give that rule a priority above 52",
            taken.network
        ))
    }
}

/// The failures of one pass, without repeats.
#[derive(Default)]
struct Problems(Vec<String>);

impl Problems {
    fn note(&mut self, task: &str, outcome: io::Result<()>) {
        let problem = outcome.err().map(|error| format!("cannot {task}: {error}"));
        self.0.extend(problem.filter(|problem| !self.0.contains(problem)));
    }
}

/// Skips a key that no longer exists because its link is gone.
fn set_sysctls(wanted: &[(String, u32)], problems: &mut Problems) {
    for (key, value) in wanted {
        if sysctl::read(key).is_some_and(|present| present != *value) {
            let written = sysctl::write(key, *value);
            // A container may not write there, and the guard tables do without this one.
            if !key.ends_with("use_oif_addrs_only") {
                problems.note(&format!("set net.{}={value}", key.replace('/', ".")), written);
            }
        }
    }
}

/// Another program may have removed it first.
fn ignore_absent(outcome: io::Result<()>) -> io::Result<()> {
    match outcome.as_ref().err().and_then(io::Error::raw_os_error) {
        Some(libc::ENOENT | libc::ESRCH | libc::ENODEV | libc::EADDRNOTAVAIL) => Ok(()),
        _ => outcome,
    }
}

/// Even without duplicate address detection, the kernel finishes an IPv6 address in the background.
fn wait_until_bindable(address: IpAddr) -> io::Result<()> {
    for _ in 0..2000 {
        if UdpSocket::bind((address, 0)).is_ok() {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    UdpSocket::bind((address, 0)).map(drop)
}

fn without_nftables(error: io::Error) -> anyhow::Error {
    let remedy = match error.kind() {
        io::ErrorKind::PermissionDenied => "this needs CAP_NET_ADMIN; use sudo",
        _ => "the kernel needs nf_tables, and for `routes` also nft_ct; load them with modprobe",
    };
    anyhow!("cannot set up nftables, without which traffic could pass in clear: {error}; {remedy}")
}
