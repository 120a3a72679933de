//! One host of the demo.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Result, bail};
use hip_config::identity;
use hip_control::client;
use hip_control::protocol::Request;
use hip_crypto::KeyAlgorithm;
use hip_linux::Routing;
use hip_wire::Hit;
use ipnet::IpNet;
use nix::net::if_::if_nametoindex;
use serde::de::DeserializeOwned;

use super::sandbox::Namespace;

const CABLE: &str = "eth0";

pub(super) struct Host {
    pub(super) name: &'static str,
    pub(super) address: Ipv4Addr,
    pub(super) hit: Hit,
    pub(super) namespace: Namespace,
    folder: PathBuf,
    daemon: Option<Child>,
}

impl Host {
    pub(super) fn new(name: &'static str, address: Ipv4Addr, parent: &Path) -> Result<Self> {
        let folder = parent.join(name);
        let hit = identity::create(&folder.join("identity.pem"), KeyAlgorithm::default())?.hit();
        Ok(Self { name, address, hit, namespace: Namespace::new()?, folder, daemon: None })
    }

    pub(super) fn plug_into(&self, other: &Self) -> Result<()> {
        self.namespace.run(|| Ok(Routing::open()?.add_veth(CABLE, other.namespace.as_fd())?))?;
        [self, other].into_iter().try_for_each(|host| {
            host.namespace.run(|| {
                let (mut routing, cable) = (Routing::open()?, if_nametoindex(CABLE)?);
                routing.set_link_up(if_nametoindex("lo")?)?;
                routing.set_link_up(cable)?;
                Ok(routing.join_network(cable, IpNet::new(host.address.into(), 24)?)?)
            })
        })
    }

    /// Loses the address before it has the next, as on a change of network.
    pub(super) fn move_to(&self, address: Ipv4Addr) -> Result<()> {
        self.namespace.run(|| {
            let (mut routing, cable) = (Routing::open()?, if_nametoindex(CABLE)?);
            routing.leave_network(cable, IpNet::new(self.address.into(), 24)?)?;
            Ok(routing.join_network(cable, IpNet::new(address.into(), 24)?)?)
        })
    }

    /// Returns once the daemon is ready.
    pub(super) fn start(&mut self, peer: &Self) -> Result<()> {
        let (config, log) = (self.folder.join("hipd.toml"), self.folder.join("hipd.log"));
        let Self { name, hit, address, .. } = peer;
        let peer = format!("[[peer]]\nname = '{name}'\nhit = '{hit}'\naddresses = ['{address}']\n");
        fs::write(&config, format!("identity = 'identity.pem'\nsocket = 'hipd.sock'\n{peer}"))?;

        // From the main thread, since the child is killed when the thread that made it ends.
        self.namespace.join()?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0("hipd").arg("--config").arg(config).stderr(File::create(&log)?);
        let daemon = self.daemon.insert(hip_syscalls::kill_with_parent(&mut command).spawn()?);
        for _ in 0..3000 {
            if self.folder.join("hipd.sock").exists() {
                return Ok(());
            }
            if daemon.try_wait()?.is_some() {
                break;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        bail!("{}'s daemon did not start:\n{}", self.name, fs::read_to_string(log)?.trim_end())
    }

    pub(super) fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        client::call(&self.folder.join("hipd.sock"), request)
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if let Some(daemon) = &mut self.daemon {
            daemon.kill().and_then(|()| daemon.wait()).ok();
        }
    }
}
